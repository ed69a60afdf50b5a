"""A session arranged for display, and kept up to date."""

import gc
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from kerneltui.records.base import Record
from kerneltui.records.search import Call, Candidate, Idea, Judgement, State, Usage
from kerneltui.search import control
from kerneltui.store.live import Activity, Live
from kerneltui.store.session import Session


class Item(NamedTuple):
    """Something that the cursor can rest on."""

    kind: Literal["round", "idea", "candidate", "call"]
    id: int


class View:
    def __init__(self, folder: Path, *, readonly: bool = False) -> None:
        self.session = _load(folder)
        self.is_example = control.is_example(folder)
        self.readonly = readonly or self.is_example
        self.live = Live(folder)
        self.text = lru_cache(maxsize=64)(self.session.text)
        self.status = self.session.status
        self.usage = Usage()
        self.engine_running = False
        self.activity = Activity()
        self.marked: int | None = None  # the candidate that diffs compare with
        self.parents: dict[Item, Item] = {}
        self.children: dict[Item, list[Item]] = defaultdict(list)
        self.candidate_of_call: dict[int, int] = {}
        self.ranking: list[int] = []
        self.lineage: set[Item] = set()  # the best candidate's ancestors, their ideas and rounds
        self.fastest: dict[Item, int] = {}  # of each idea and round
        self.unjudged: set[int] = set()
        session = self.session
        self._take([*session.ideas.values(), *session.candidates.values(), *session.calls.values()])
        self.poll()

    def poll(self) -> bool:
        """Take in what the engine has done, and say whether anything changed."""
        fresh = self.session.refresh()
        if fresh:
            self._take(fresh)
        before = (self.engine_running, self.activity, self.status)
        self.status = control.current_status(self.session)
        self.engine_running = control.is_running(self.session.folder)
        # A killed engine leaves its last activity behind.
        self.activity = self.live.activity() if self.engine_running else Activity()
        return bool(fresh) or before != (self.engine_running, self.activity, self.status)

    @property
    def rounds(self) -> list[int]:
        with_items = (item.id for item in self.children if item.kind == "round")
        return sorted({*self.session.rounds, *with_items})

    @property
    def emulated(self) -> bool:
        return bool(self.session.setup and self.session.setup.card.emulated)

    @property
    def halted(self) -> bool:
        """It has work to do, and will do none until it is resumed."""
        at_rest = self.status.state in (State.REVIEW, State.DONE) and not self.unjudged
        stuck = self.status.state in (State.PAUSED, State.FAILED) or self.session.steering.paused
        return stuck or not (self.engine_running or at_rest)

    @property
    def proposed(self) -> list[Idea]:
        return [idea for idea in self.session.ideas.values() if idea.state == "proposed"]

    def under(self, item: Item) -> list[Item]:
        """Its rows in the tree. A call has one only while it has nothing else to show."""
        children = self.children.get(item, ())
        return [child for child in children if child.kind != "call" or self.is_shown(child.id)]

    def is_shown(self, call: int) -> bool:
        record = self.session.calls[call]
        if record.kind == "ideas":
            return record.state != "answered"
        return call not in self.candidate_of_call

    def round_of(self, item: Item) -> int:
        while item.kind != "round":
            item = self.parents[item]
        return item.id

    def idea_of(self, item: Item) -> Idea | None:
        holder = item if item.kind == "idea" else self.parents.get(item)
        return self.session.ideas[holder.id] if holder and holder.kind == "idea" else None

    def subject(self, item: Item) -> Candidate | None:
        """The kernel that a row is about: itself, an idea's or a call's seed, a round's fastest."""
        session = self.session
        if item.kind == "round":
            number = self.fastest.get(item)
        elif item.kind == "candidate":
            number = item.id
        else:
            number = (session.ideas if item.kind == "idea" else session.calls)[item.id].parent
        return None if number is None else session.candidates[number]

    def successor(self, item: Item) -> Item:
        """A call that has been answered gives way to what it wrote."""
        if item.kind != "call" or self.is_shown(item.id):
            return item
        if (candidate := self.candidate_of_call.get(item.id)) is not None:
            return Item("candidate", candidate)
        ideas = (Item("idea", idea.id) for idea in self.proposed)
        return next(ideas, self.parents[item])

    def speedup(self, candidate: int | None) -> float | None:
        """Against eager torch, if it can be ranked."""
        if candidate is None or not self.session.timing(candidate):
            return None
        measurement = self.session.measurement(candidate)
        return measurement.speedup if measurement else None

    def ties_with_best(self, candidate: int) -> bool:
        best = self.session.best
        if best is None or best.id == candidate:
            return False
        mine, theirs = self.session.timing(candidate), self.session.timing(best.id)
        return bool(mine and theirs and not mine.beats(theirs) and not theirs.beats(mine))

    def centre_of_action(self, current: Item | None) -> Item | None:
        """Where someone who is only watching would look."""
        writing = [call for call in self.activity.calls if call in self.session.calls]
        calls = [Item("call", call) for call in writing if self.is_shown(call)]
        if calls:
            return current if current in calls else calls[0]
        if self.status.state is State.REVIEW and self.proposed:
            return Item("idea", self.proposed[0].id)
        if self.session.best:
            return Item("candidate", self.session.best.id)
        if self.session.candidates:
            return Item("candidate", max(self.session.candidates))
        return Item("round", self.rounds[-1]) if self.rounds else None

    def _take(self, records: Sequence[Record]) -> None:
        for record in records:
            match record:
                case Idea():
                    self._place(Item("idea", record.id), record.round, None)
                case Call():
                    self._place(Item("call", record.id), record.round, record.idea)
                case Candidate():
                    self._take_candidate(record)
                case Judgement():
                    self.unjudged.discard(record.candidate)
        if any(isinstance(record, Call) for record in records):
            self.usage = self.session.usage
        self._rank()

    def _take_candidate(self, candidate: Candidate) -> None:
        self._place(Item("candidate", candidate.id), candidate.round, candidate.idea)
        if candidate.call is not None:
            self.candidate_of_call[candidate.call] = candidate.id
        if not self.session.measurements(candidate.id):
            self.unjudged.add(candidate.id)

    def _place(self, item: Item, round_number: int, idea: int | None) -> None:
        if item not in self.parents:
            parent = Item("round", round_number) if idea is None else Item("idea", idea)
            self.parents[item] = parent
            self.children[parent].append(item)

    def _rank(self) -> None:
        ranking = self.session.ranking()
        self.ranking = [candidate.id for candidate in ranking]
        of_ideas = {candidate.idea: candidate.id for candidate in reversed(ranking)}
        of_rounds = {candidate.round: candidate.id for candidate in reversed(ranking)}
        self.fastest = {Item("round", number): best for number, best in of_rounds.items()}
        self.fastest |= {Item("idea", i): best for i, best in of_ideas.items() if i is not None}
        self.lineage = set()
        for ancestor in self.session.lineage(ranking[0].id) if ranking else ():
            item: Item | None = Item("candidate", ancestor.id)
            while item:
                self.lineage.add(item)
                item = self.parents.get(item)


def _load(folder: Path) -> Session:
    # Records hold no cycles. With thousands of them, the collector's passes would take as long
    # as the loading, and later stall the keys.
    gc.disable()
    try:
        return Session(folder)
    finally:
        gc.freeze()
        gc.enable()
