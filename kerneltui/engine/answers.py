"""What a model's reply becomes: ideas, a candidate, or a failed call.

An unlucky call costs one branch. A model that cannot answer at all would use up every round, so it
pauses the search.
"""

import re
from collections import defaultdict

from kerneltui.engine.prompting import retry_prompt
from kerneltui.engine.transaction import Transaction
from kerneltui.llm.edits import EditFailed
from kerneltui.llm.model import CallFailed, PromptRejected
from kerneltui.llm.replies import MalformedReply, code_so_far, parse_code, parse_ideas
from kerneltui.records.search import Call
from kerneltui.records.text import one_line, printable, redact
from kerneltui.store.session import Session

IDEAS_TRIES = 3  # for one seed in one round; without ideas the whole round would be lost
EDIT_TRIES = 3  # for one branch; the last asks for the whole file
MOST_IN_A_ROW = 3
_LONGEST_QUOTE = 120


class _NothingNew(MalformedReply):
    """The model works, and has run out of ideas."""


def take_reply(tx: Transaction, call: Call, text: str) -> str:
    """Returns why it is no answer at all, or else nothing."""
    text = redact(text)  # a source's digest must be that of the text as it is stored
    try:
        if call.kind == "ideas":
            _take_ideas(tx, call, text)
        else:
            parent = tx.session.candidates.get(call.parent or 0)
            source = parse_code(text, tx.session.tuned_source(parent) if parent else None)
            tx.candidate(
                source, call.model, call.round, idea=call.idea, parent=call.parent, call=call.id
            )
    except EditFailed as error:
        take_failure(tx, call, str(error), text)
        _ask_again(tx, call, str(error), code_so_far(text))
        return ""
    except MalformedReply as error:
        take_failure(tx, call, str(error), text)
        return "" if isinstance(error, _NothingNew) else str(error)
    tx.revise(call, state="answered", error="", reply=tx.text(text))
    return ""


def take_failure(tx: Transaction, call: Call, error: str, text: str) -> None:
    session = tx.session
    tx.revise(call, state="failed", error=error, reply=tx.text(text) if text else None)
    if call.kind != "ideas":
        return
    failures = 1 + sum(
        (other.kind, other.round, other.parent, other.state)
        == ("ideas", call.round, call.parent, "failed")
        for other in session.calls.values()
    )
    if failures < IDEAS_TRIES:
        prompt = retry_prompt(session.text(call.prompt), error)
        tx.call("ideas", call.round, prompt, parent=call.parent, count=call.count)


def _ask_again(tx: Transaction, call: Call, cause: str, edits: str) -> None:
    session = tx.session
    first = session.calls[call.retry_of or call.id]
    tries = 1 + sum(other.retry_of == first.id for other in session.calls.values())
    if tries < EDIT_TRIES:
        prompt = retry_prompt(session.text(first.prompt), cause, edits, tries + 1 == EDIT_TRIES)
        tx.call(
            call.kind,
            call.round,
            prompt,
            parent=call.parent,
            idea=call.idea,
            model=call.model,
            retry_of=first.id,
        )


def _take_ideas(tx: Transaction, call: Call, text: str) -> None:
    siblings = (idea for idea in tx.session.ideas.values() if idea.parent == call.parent)
    seen = {
        _gist(idea.title)
        for idea in siblings
        if idea.state != "proposed" or idea.round == call.round
    }
    for idea in parse_ideas(text):
        if _gist(idea.title) not in seen and len(tx.ideas) < call.count:
            seen.add(_gist(idea.title))
            written = (idea.title, idea.hypothesis, idea.category)
            tx.idea(call.round, call.parent, call.model, *written)
    if not tx.ideas:
        raise _NothingNew("Every idea in it repeats one that this kernel has already had.")


def _gist(title: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", title.casefold()))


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

    def take_reply(self, tx: Transaction, call: Call, text: str) -> None:
        """A program or a gateway may give its own complaint as the reply to every call."""
        if not (flaw := take_reply(tx, call, text)):
            self._streaks.pop(_streak_of(call), None)
        elif call.model not in _answered(_peers(tx.session, call)):
            said = one_line(printable(redact(text)), _LONGEST_QUOTE)
            self._count(call, f"{call.model} said {said!r}. {flaw}")

    def take_failure(self, tx: Transaction, call: Call, failure: CallFailed) -> None:
        """A call that its round cannot do without stays pending, and so is made again."""
        peers = _peers(tx.session, call)
        answered = _answered(peers)
        if not (isinstance(failure, PromptRejected) and call.model in answered):
            self._count(call, str(failure))  # else only this prompt is at fault
        if answered or (call.kind != "ideas" and any(peer.state == "pending" for peer in peers)):
            take_failure(tx, call, str(failure), failure.partial)
        else:
            tx.revise(call, error=str(failure))

    def pause(self, tx: Transaction, spec: str) -> None:
        """The round gets back the branches that the model lost, to be written after `resume`."""
        session = tx.session
        ideas, code = self._streaks.pop((spec, True), []), self._streaks.pop((spec, False), [])
        # Each failed call for ideas is followed by another, until its tries run out.
        asking = {call.parent for call in session.pending_calls.values() if call.kind == "ideas"}
        asking |= {idea.parent for idea in session.proposed_ideas}
        last_tries = {session.calls[number].parent: number for number in ideas}
        lost = {*code, *(number for seed, number in last_tries.items() if seed not in asking)}
        for call in (session.calls[number] for number in sorted(lost)):
            if call.state == "failed" and call.round == session.current_round:
                tx.revise(call, state="pending")
        fault = f"{max(len(ideas), len(code))} calls in a row failed. {self._causes[spec]}"
        tx.revise(session.steering, paused=True, fault=fault)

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
