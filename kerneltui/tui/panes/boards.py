"""The results pane's tables: the leaderboard, each size, graph replays and the best lineage."""

import math
from collections.abc import Sequence

from rich.text import Text
from textual import events

from kerneltui.records.comparison import EAGER
from kerneltui.tui import safe, wording
from kerneltui.tui.panes.table import CandidateTable, Column, Entry

_ID = Column("id", 10)
_TIME = Column("time", 8, numeric=True)
_PERCENT = Column("% torch", 8, numeric=True)
_OF_BASELINE = Column("% base", 7, numeric=True)
_IDEA = Column("idea", 0)  # takes the width that is left


class Leaderboard(CandidateTable):
    ORDERS = ("time", "id", "error", "verdict", "author", "idea")
    order = "time"
    descending = False

    def columns(self) -> Sequence[Column]:
        of_baseline = [_OF_BASELINE] if self.view.session.user_baseline else []
        more = _width(of_baseline)
        sizes_width = _width(self._size_columns())
        return (
            _ID,
            Column("round", 7, needs=76 + more + sizes_width, numeric=True),
            *self._size_columns(needs=70 + more + sizes_width),
            _TIME._replace(width=9) if self.view.dynamic else _TIME,
            _PERCENT,
            *of_baseline,
            Column("error", 8, needs=76 if of_baseline else 0, numeric=True),
            Column("verdict", 9),
            Column("author", 14, needs=96 + more + sizes_width),
            _IDEA._replace(needs=58),
        )

    def sort_by(self, column: str) -> None:
        """Sorting by the same column again turns the order round."""
        order = "id" if column == "round" else column if column in self.ORDERS else "time"
        self.descending = not self.descending if order == self.order else False
        self.order = order
        self.redraw()
        self.scroll_to_line(0)

    def sort_by_next(self) -> None:
        self.sort_by(self.ORDERS[(self.ORDERS.index(self.order) + 1) % len(self.ORDERS)])

    def redraw(self) -> None:
        rows = self._by_time() if self.order == "time" else self._by_column()
        self.set_rows(rows[::-1] if self.descending else rows)

    def column_title(self, name: str) -> Text:
        title = super().column_title(name) + ("▴▾"[self.descending] if name == self.order else "")
        title.apply_meta({"column": name})
        return title

    def on_click(self, event: events.Click) -> None:
        if column := event.style.meta.get("column"):
            self.sort_by(column)

    def _by_time(self) -> list[Entry]:
        unranked = self.view.session.candidates.keys() - self.view.ranking.times.keys()
        return [*self._ranked(), *sorted(unranked, reverse=True)]

    def _by_column(self) -> list[Entry]:
        return [*self._baselines(), *sorted(self.view.session.candidates, key=self._sort_key)]

    def _sort_key(self, number: int) -> tuple[float, str]:
        candidate = self.view.session.candidates[number]
        if self.order == "id":
            return number, ""
        if self.order == "author":
            return 0, candidate.author
        if self.order == "idea":
            return 0, wording.title(self.view, candidate).lower()
        measurement = self.view.session.measurement(number)
        if measurement is None:
            return math.inf, ""
        if self.order == "verdict":
            return 0, measurement.verdict
        error = measurement.error
        return math.inf if error is None or math.isnan(error) else error, ""


class Sizes(CandidateTable):
    """The ranked candidates at each timed size. If not all fit, the two ends stay."""

    def columns(self) -> Sequence[Column]:
        sizes = self._size_columns()
        while len(sizes) > 2 and _width([_ID, *sizes]) > self.line_width + 1:
            del sizes[len(sizes) // 2]
        taken = _width([_ID, *sizes, _TIME])
        return (_ID, *sizes, _TIME._replace(needs=taken - 1), _IDEA._replace(needs=taken + 8))

    def column_title(self, name: str) -> Text:
        dynamic = self.view.dynamic
        if name == "id" and dynamic:
            return safe.label(f"{dynamic.name} =")
        return super().column_title(name)

    def redraw(self) -> None:
        self.set_rows(self._ranked())


class Graphs(Sizes):
    """The same as CUDA graph replays, which rank nothing."""

    GRAPH = True

    def columns(self) -> Sequence[Column]:
        """There is a mean only if every size is launch-bound."""
        if self.view.dynamic is None:
            return (_ID, _TIME, _PERCENT, _IDEA)
        has_mean = None in self._baseline_times.get(EAGER, {})
        return [column for column in super().columns() if has_mean or column.name != "time"]

    def redraw(self) -> None:
        self.set_rows([*self._baselines(), *self.view.ranking.order])


class Lineage(CandidateTable):
    def columns(self) -> Sequence[Column]:
        return (
            Column("round", 6, numeric=True),
            Column("id", 7, needs=56),
            _IDEA,
            Column("author", 14, needs=96),
            _TIME,
            _PERCENT,
            *([_OF_BASELINE._replace(needs=64)] if self.view.session.user_baseline else []),
        )

    def redraw(self) -> None:
        session = self.view.session
        self.set_rows(
            [step.id for step in session.lineage(session.best.id)] if session.best else []
        )


def _width(columns: Sequence[Column]) -> int:
    return sum(column.width + 1 for column in columns)
