"""A session arranged for display, and kept up to date."""

import gc
from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from kerneltui.app.sessions import current_status
from kerneltui.present.summary import speedup_of, strongest_baseline
from kerneltui.records.base import Record
from kerneltui.records.search import Call, Candidate, Idea, Judgement, State, Usage
from kerneltui.records.sizes import Dynamic
from kerneltui.store.folder import is_example
from kerneltui.store.lease import is_held
from kerneltui.store.live import Activity, Live
from kerneltui.store.session import Session


class Item(NamedTuple):
    """Something that the cursor can rest on."""

    kind: Literal["round", "idea", "candidate", "call"]
    id: int


TOP = Item("round", -1)  # above the kernels and ideas that descend from nothing


class Hierarchy:
    """One way of nesting a session's rows."""

    def __init__(self) -> None:
        self.parents: dict[Item, Item] = {}
        self.children: dict[Item, list[Item]] = defaultdict(list)

    def place(self, item: Item, parent: Item) -> None:
        if item not in self.parents:
            self.parents[item] = parent
            self.children[parent].append(item)

    def hide(self, item: Item) -> None:
        if item in self.parents and item in (siblings := self.children[self.parents[item]]):
            siblings.remove(item)

    def under(self, item: Item) -> Sequence[Item]:
        return self.children.get(item, ())

    def ancestors(self, item: Item) -> list[Item]:
        """The nearest first."""
        line = [item]
        while parent := self.parents.get(line[-1]):
            line.append(parent)
        return line[1:]

    def descendants(self, item: Item) -> list[Item]:
        rows = list(self.under(item))
        for row in rows:
            rows += self.under(row)
        return rows


class SessionView:
    """A session with what the panes need of it: its tree, its ranking and its activity."""

    def __init__(self, folder: Path, *, readonly: bool = False) -> None:
        self.session = _load(folder)
        self.is_example = is_example(folder)
        self.readonly = readonly or self.is_example
        self.live = Live(folder)
        self.text = lru_cache(maxsize=64)(self.session.text)
        self.status = self.session.status
        self.usage = Usage()
        self.engine_running = False
        self.activity = Activity()
        self.marked: int | None = None  # the candidate that diffs compare with
        self.side_by_side: bool | None = None  # of diffs; None: where there is room
        self.by_round = Hierarchy()
        self.by_descent = Hierarchy()  # with each idea under its seed
        self.seeded: set[Item] = set()  # what an idea descends from
        self.baseline = strongest_baseline(self.session)  # what speed-ups are against
        self.ranking = Ranking(self.session)
        self.lineage: set[Item] = set()  # the best candidate's ancestors, their ideas and rounds
        self.unjudged: set[int] = set()
        self._new_seeds: list[Item] = []
        self._candidate_of_call: dict[int, int] = {}
        self._fastest: dict[Item, int | None] = {}
        self._leader: object = None
        self._counted: dict[int, Usage] = {}  # each call's part in `usage`
        session = self.session
        self._take([*session.ideas.values(), *session.candidates.values(), *session.calls.values()])
        self.poll()

    def poll(self) -> bool:
        """Take in what the engine has done, and say whether anything changed."""
        fresh = self.session.refresh()
        if fresh:
            self._take(fresh)
        before = (self.engine_running, self.activity, self.status)
        self.status = current_status(self.session)
        self.engine_running = is_held(self.session.folder)
        # A killed engine leaves its last activity behind.
        self.activity = self.live.activity() if self.engine_running else Activity()
        return bool(fresh) or before != (self.engine_running, self.activity, self.status)

    @property
    def rounds(self) -> list[int]:
        with_items = (item.id for item in self.by_round.children if item.kind == "round")
        return sorted({*self.session.rounds, *with_items})

    @property
    def dynamic(self) -> Dynamic | None:
        return self.session.shapes.dynamic

    @property
    def halted(self) -> bool:
        """It has work to do, and will do none until it is resumed."""
        at_rest = self.status.state in (State.REVIEW, State.DONE) and not self.unjudged
        stuck = self.status.state in (State.PAUSED, State.FAILED) or self.session.steering.paused
        return stuck or not (self.engine_running or at_rest)

    def candidates_under(self, item: Item) -> list[int]:
        return sorted(row.id for row in self.by_round.descendants(item) if row.kind == "candidate")

    def fastest(self, item: Item) -> int | None:
        """Of an idea or a round."""
        if item not in self._fastest:
            self._fastest[item] = self.ranking.first_of(self.candidates_under(item))
        return self._fastest[item]

    def round_of(self, item: Item) -> int:
        return [item, *self.by_round.ancestors(item)][-1].id

    def idea_of(self, item: Item) -> Idea | None:
        ideas = (row.id for row in (item, *self.by_round.ancestors(item)) if row.kind == "idea")
        return self.session.ideas.get(next(ideas, 0))

    def subject(self, item: Item) -> Candidate | None:
        """The kernel that a row is about: itself, an idea's or a call's seed, a round's fastest."""
        session = self.session
        if item.kind == "round":
            number = self.fastest(item)
        elif item.kind == "candidate":
            number = item.id
        else:
            number = (session.ideas if item.kind == "idea" else session.calls)[item.id].parent
        return None if number is None else session.candidates[number]

    def successor(self, item: Item) -> Item:
        """A call that has been answered gives way to what it wrote."""
        if item.kind != "call" or self._is_shown(item.id):
            return item
        if (candidate := self._candidate_of_call.get(item.id)) is not None:
            return Item("candidate", candidate)
        ideas = (Item("idea", idea.id) for idea in self.session.proposed_ideas)
        return next(ideas, self.by_round.parents[item])

    def speedup(self, candidate: int | None) -> float | None:
        """Against the strongest baseline, if it can be ranked."""
        return speedup_of(self.session, candidate, self.baseline)

    def centre_of_action(self, current: Item | None) -> Item | None:
        """Where someone who is only watching would look."""
        writing = [call for call in self.activity.calls if call in self.session.calls]
        if self.status.state is State.WAITING:
            writing = list(self.session.pending_calls)
        calls = [Item("call", call) for call in writing if self._is_shown(call)]
        if calls:
            return current if current in calls else calls[0]
        if self.status.state is State.REVIEW and self.session.proposed_ideas:
            return Item("idea", self.session.proposed_ideas[0].id)
        if self.session.best:
            return Item("candidate", self.session.best.id)
        if self.session.candidates:
            return Item("candidate", max(self.session.candidates))
        return Item("round", self.rounds[-1]) if self.rounds else None

    def _take(self, records: Sequence[Record]) -> None:
        judged = [record.candidate for record in records if isinstance(record, Judgement)]
        for record in records:
            match record:
                case Idea():
                    self._place(Item("idea", record.id), record, None)
                case Call():
                    self._take_call(record)
                case Candidate():
                    self._take_candidate(record)
        while self._new_seeds:
            self.seeded.update(self.by_descent.ancestors(self._new_seeds.pop()))
        self.unjudged.difference_update(judged)
        self._rank(judged)
        self.baseline = strongest_baseline(self.session)

    def _take_call(self, call: Call) -> None:
        item = Item("call", call.id)
        if self._is_shown(call.id):
            self._place(item, call, call.idea)
        else:
            self._hide(item)
        before, self._counted[call.id] = self._counted.get(call.id), call.usage
        if before is None or before == Usage():
            self.usage += call.usage
        elif before != call.usage:  # rare, and a sum cannot be taken back
            self.usage = sum(self._counted.values(), Usage())

    def _take_candidate(self, candidate: Candidate) -> None:
        self._place(Item("candidate", candidate.id), candidate, candidate.idea)
        if candidate.call is not None:
            self._candidate_of_call[candidate.call] = candidate.id
            self._hide(Item("call", candidate.call))
        if not self.session.measurements(candidate.id):
            self.unjudged.add(candidate.id)

    def _is_shown(self, call: int) -> bool:
        """A call has a row only while it has nothing else to show for itself."""
        record = self.session.calls[call]
        if record.kind == "ideas":
            return record.state != "answered"
        return call not in self._candidate_of_call

    def _place(self, item: Item, record: Idea | Call | Candidate, idea: int | None) -> None:
        holder = Item("round", record.round) if idea is None else Item("idea", idea)
        parent = self.session.candidates.get(record.parent or 0)
        if parent and item.kind == "candidate" and parent.id >= item.id:
            parent = None  # only in a damaged session
        origin = Item("candidate", parent.id) if parent else TOP
        # An edit, a repair or a tuning stays with its parent's idea, and sits under the parent.
        is_idea = isinstance(record, Idea) or (isinstance(record, Call) and record.kind == "ideas")
        revises = parent and not is_idea and (parent.idea, parent.round) == (idea, record.round)
        self.by_round.place(item, origin if revises else holder)
        self.by_descent.place(item, origin if revises or idea is None else holder)
        if is_idea and origin not in self.seeded:
            self.seeded.add(origin)
            self._new_seeds.append(origin)

    def _hide(self, item: Item) -> None:
        self.by_round.hide(item)
        self.by_descent.hide(item)

    def _rank(self, judged: list[int]) -> None:
        session = self.session
        self.ranking.update(judged)
        for number in judged:
            for item in self.by_round.ancestors(Item("candidate", number)):
                self._fastest.pop(item, None)
        if (leader := (session.setup, session.best)) != self._leader:
            self._leader = leader
            self._fastest.clear()
            line = session.lineage(session.best.id) if session.best else ()
            steps = [Item("candidate", step.id) for step in line]
            self.lineage = {
                item for step in steps for item in (step, *self.by_round.ancestors(step))
            }


def _load(folder: Path) -> Session:
    # Records hold no cycles. With thousands of them, the collector's passes would take as long
    # as the loading, and later stall the keys.
    gc.disable()
    try:
        return Session(folder)
    finally:
        gc.freeze()
        gc.enable()


class Ranking:
    """The order of `Session.ranking`, kept up result by result: a screen cannot stop to sort."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._setup: str | None = None
        self._by_time: list[int] = []
        self.times: dict[int, float] = {}
        self.order: list[int] = []  # the best, and then the others, fastest first

    def update(self, judged: Iterable[int]) -> None:
        session = self._session
        if session.setup and session.setup.key != self._setup:
            self._setup, self._by_time, self.times = session.setup.key, [], {}
            judged = session.candidates
        for number in judged:
            if self.times.pop(number, None) is not None:
                self._by_time.remove(number)
            if timing := session.timing(number):
                self.times[number] = timing.median_us
                insort(self._by_time, number, key=lambda other: (self.times[other], other))
        self.order = self._by_time.copy()
        if session.best and session.best.id in self.times:
            self.order.remove(session.best.id)
            self.order.insert(0, session.best.id)

    def first_of(self, candidates: Iterable[int]) -> int | None:
        ranked = [(n != self.order[0], self.times[n], n) for n in candidates if n in self.times]
        return min(ranked)[-1] if ranked else None
