"""Telling a call that was unlucky from a model that cannot answer at all.

The first costs one branch. The second would use up every round, so it pauses the search.
"""

from collections import defaultdict

from kerneltui.llm.model import CallFailed, PromptRejected
from kerneltui.records.search import Call
from kerneltui.search.answers import take_failure
from kerneltui.search.draft import Draft

MOST_IN_A_ROW = 3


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

    def note_reply(self, call: Call) -> None:
        self._streaks.pop(_streak_of(call), None)

    def take_failure(self, draft: Draft, call: Call, failure: CallFailed) -> None:
        """A call that its round cannot do without stays pending, and so is made again."""
        peers = [
            other
            for other in draft.session.calls.values()
            if other.round == call.round and other.id != call.id and _is_like(other, call)
        ]
        answered = {other.model for other in peers if other.state == "answered"}
        if not (isinstance(failure, PromptRejected) and call.model in answered):
            self._streaks[_streak_of(call)].append(call.id)  # else only this prompt is at fault
            self._causes[call.model] = str(failure)
        if answered or (call.kind != "ideas" and any(peer.state == "pending" for peer in peers)):
            take_failure(draft, call, str(failure), failure.partial)
        else:
            draft.revise(call, error=str(failure))

    def pause(self, draft: Draft, spec: str) -> None:
        """The round gets back the branches that the model lost, to be written after `resume`."""
        session = draft.session
        ideas, code = self._streaks.pop((spec, True), []), self._streaks.pop((spec, False), [])
        for call in (session.calls[number] for number in sorted(set(code))):
            if call.state == "failed" and call.round == session.current_round:
                draft.revise(call, state="pending")
        fault = f"{max(len(ideas), len(code))} calls in a row failed. {self._causes[spec]}"
        draft.revise(session.steering, paused=True, fault=fault)


def _streak_of(call: Call) -> tuple[str, bool]:
    return call.model, call.kind == "ideas"


def _is_like(one: Call, other: Call) -> bool:
    return (one.kind == "ideas") == (other.kind == "ideas")
