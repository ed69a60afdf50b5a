"""Telling a call that was unlucky from a model that cannot answer at all.

The first costs one branch. The second would use up every round, so it pauses the search.
"""

from collections import defaultdict

from kerneltui.engine.answers import take_failure, take_reply
from kerneltui.engine.draft import Draft
from kerneltui.llm.model import CallFailed, PromptRejected
from kerneltui.records.search import Call
from kerneltui.records.text import one_line, printable, redact
from kerneltui.store.session import Session

MOST_IN_A_ROW = 3
_LONGEST_QUOTE = 120


class Setbacks:
    """The calls that each model has failed since its last reply."""

    def __init__(self) -> None:
        # Ideas are short, so a model can go on giving them while all its code is cut.
        self._streaks: dict[tuple[str, bool], list[int]] = defaultdict(list)
        self._causes: dict[str, str] = {}

    @property
    def failing(self) -> set[str]:
        """These models get no new call until those in flight have shown how it stands."""
        return {spec for (spec, _), calls in self._streaks.items() if len(calls) >= MOST_IN_A_ROW}

    def take_reply(self, draft: Draft, call: Call, text: str) -> None:
        """A program or a gateway may give its own complaint as the reply to every call."""
        if not (flaw := take_reply(draft, call, text)):
            self._streaks.pop(_streak_of(call), None)
        elif call.model not in _answered(_peers(draft.session, call)):
            said = one_line(printable(redact(text)), _LONGEST_QUOTE)
            self._count(call, f"{call.model} said {said!r}. {flaw}")

    def take_failure(self, draft: Draft, call: Call, failure: CallFailed) -> None:
        """A call that its round cannot do without stays pending, and so is made again."""
        peers = _peers(draft.session, call)
        answered = _answered(peers)
        if not (isinstance(failure, PromptRejected) and call.model in answered):
            self._count(call, str(failure))  # else only this prompt is at fault
        if answered or (call.kind != "ideas" and any(peer.state == "pending" for peer in peers)):
            take_failure(draft, call, str(failure), failure.partial)
        else:
            draft.revise(call, error=str(failure))

    def pause(self, draft: Draft, spec: str) -> None:
        """The round gets back the branches that the model lost, to be written after `resume`."""
        session = draft.session
        ideas, code = self._streaks.pop((spec, True), []), self._streaks.pop((spec, False), [])
        # Each failed call for ideas is followed by another, until its tries run out.
        asking = {call.parent for call in session.pending_calls.values() if call.kind == "ideas"}
        asking |= {idea.parent for idea in session.proposed_ideas}
        last_tries = {session.calls[number].parent: number for number in ideas}
        lost = {*code, *(number for seed, number in last_tries.items() if seed not in asking)}
        for call in (session.calls[number] for number in sorted(lost)):
            if call.state == "failed" and call.round == session.current_round:
                draft.revise(call, state="pending")
        fault = f"{max(len(ideas), len(code))} calls in a row failed. {self._causes[spec]}"
        draft.revise(session.steering, paused=True, fault=fault)

    def _count(self, call: Call, cause: str) -> None:
        self._streaks[_streak_of(call)].append(call.id)
        self._causes[call.model] = cause


def _streak_of(call: Call) -> tuple[str, bool]:
    return call.model, call.kind == "ideas"


def _peers(session: Session, call: Call) -> list[Call]:
    """The round's other calls for ideas, or for code."""
    return [
        other
        for other in session.calls.values()
        if (other.round, other.kind == "ideas") == (call.round, call.kind == "ideas")
        and other.id != call.id
    ]


def _answered(calls: list[Call]) -> set[str]:
    return {call.model for call in calls if call.state == "answered"}
