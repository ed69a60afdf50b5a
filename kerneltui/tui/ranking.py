"""The order of `Session.ranking`, kept up one result at a time: the screen cannot stop to sort."""

from bisect import insort
from collections.abc import Iterable

from kerneltui.store.session import Session


class Ranking:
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
