"""The leaderboard and the best lineage: tables of candidates that shed columns to fit."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.text import Text
from textual import events

from kerneltui.records.text import format_error, format_percent, format_time
from kerneltui.tui import wording
from kerneltui.tui.panes.rows import Rows
from kerneltui.tui.safe import one_line
from kerneltui.tui.view import View


class Baseline(NamedTuple):
    name: str
    time_us: float


Entry = int | Baseline  # a candidate's id, or what it is measured against


class Column(NamedTuple):
    name: str
    width: int
    needs: int = 0  # left out of a table narrower than this
    numeric: bool = False


_TIME = Column("time", 8, numeric=True)
_PERCENT = Column("% torch", 8, numeric=True)
_IDEA = Column("idea", 0)  # takes the width that is left
_BASELINES = {
    "floor": "the card's limit",
    "eager": "eager torch",
    "compile": "torch.compile",
    "max-autotune": "torch.compile, max-autotune",
}


class CandidateTable(Rows[Entry]):
    """It stays where it was scrolled to, and lights the selection only if that is in view."""

    COLUMNS: Sequence[Column] = ()
    KEEPS_CURSOR_IN_VIEW = False

    def __init__(self, view: View, on_pick: Callable[[Entry], None]) -> None:
        super().__init__(on_pick)
        self.view = view

    def redraw(self) -> None:
        raise NotImplementedError

    def column_title(self, name: str) -> Text:
        return Text(name)

    def draw_heading(self) -> Text:
        return self._lay_out({col.name: self.column_title(col.name) for col in self.COLUMNS})

    def draw_empty(self) -> Text:
        return Text("Nothing has been timed yet.", "dim")

    def draw_row(self, row: Entry) -> Text:
        if isinstance(row, Baseline):
            return self._draw_baseline(row)
        view = self.view
        candidate, measurement = view.session.candidates[row], view.session.measurement(row)
        glyph, word, style = wording.standing(view, row)
        return self._lay_out(
            {
                "id": Text.assemble((glyph, style), f" #{row}"),
                "round": Text(str(candidate.round), "dim"),
                "time": Text(wording.ranked_time(view, row)),
                "% torch": wording.percent(view, row),
                "error": Text(format_error(measurement.error if measurement else None), "dim"),
                "verdict": Text(word.removesuffix(" error"), style),
                "author": Text(wording.author(candidate.author), "dim"),
                "idea": Text(wording.title(view, candidate)),
            }
        )

    def _draw_baseline(self, row: Baseline) -> Text:
        setup = self.view.session.setup
        eager = setup.baselines_us.get("eager") if setup else None
        name = one_line(row.name)
        line = self._lay_out(
            {
                "id": Text(name.removeprefix("max-")),
                "time": Text(format_time(row.time_us)),
                "% torch": Text(format_percent(eager / row.time_us) if eager else ""),
                "verdict": Text("limit" if name == "floor" else "torch"),
                "idea": Text(_BASELINES.get(name, name)),
            }
        )
        line.stylize("cyan")
        return line

    def _lay_out(self, cells: dict[str, Text]) -> Text:
        columns = [column for column in self.COLUMNS if column.needs <= self.line_width]
        spare = self.line_width - sum(column.width + 1 for column in columns) + 1
        fitted = []
        for column in columns:
            cell, width = cells.get(column.name, Text()), column.width or max(spare, 1)
            if column.numeric:
                cell.pad_left(max(width - 1 - cell.cell_len, 0))
            cell.truncate(width, overflow="ellipsis", pad=True)
            fitted.append(cell)
        return Text(" ").join(fitted)


class Leaderboard(CandidateTable):
    COLUMNS = (
        Column("id", 10),
        Column("round", 7, needs=76, numeric=True),
        _TIME,
        _PERCENT,
        Column("error", 8, numeric=True),
        Column("verdict", 9),
        Column("author", 14, needs=96),
        _IDEA._replace(needs=58),
    )
    ORDERS = ("time", "id", "error", "verdict", "author", "idea")
    order = "time"
    descending = False

    def sort_by(self, column: str) -> None:
        """Sorting by the same column again turns the order round."""
        order = {"% torch": "time", "round": "id"}.get(column, column)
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
        title = Text(name + ("▴▾"[self.descending] if name == self.order else ""))
        title.apply_meta({"column": name})
        return title

    def on_click(self, event: events.Click) -> None:
        if column := event.style.meta.get("column"):
            self.sort_by(column)

    def _baselines(self) -> list[Baseline]:
        setup = self.view.session.setup
        times = {**setup.baselines_us, "floor": setup.floor_us} if setup else {}
        found = (Baseline(name, time) for name, time in times.items() if time)
        return sorted(found, key=lambda baseline: baseline.time_us)

    def _by_time(self) -> list[Entry]:
        ranking, times = self.view.ranking.order, self.view.ranking.times
        rows: list[Entry] = list(ranking)
        for baseline in reversed(self._baselines()):
            rows.insert(bisect_left(ranking, baseline.time_us, key=times.__getitem__), baseline)
        return rows + sorted(self.view.session.candidates.keys() - times.keys(), reverse=True)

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


class Lineage(CandidateTable):
    COLUMNS = (
        Column("round", 6, numeric=True),
        Column("id", 7, needs=56),
        _IDEA,
        Column("author", 14, needs=96),
        _TIME,
        _PERCENT,
    )

    def redraw(self) -> None:
        session = self.view.session
        self.set_rows(
            [step.id for step in session.lineage(session.best.id)] if session.best else []
        )
