"""Tables of candidates and baselines, which shed columns to fit."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.text import Text
from textual import events

from kerneltui.present.figures import MEAN, format_error, format_factor, format_time
from kerneltui.present.names import baseline_name
from kerneltui.records.comparison import (
    EAGER,
    FLOOR,
    USER_BASELINE,
    Times,
    baselines,
    speedup_over,
    times_of,
)
from kerneltui.records.measurement import Measurement
from kerneltui.records.search import USER
from kerneltui.tui import safe, wording
from kerneltui.tui.panes.lines import Rows
from kerneltui.tui.safe import one_line
from kerneltui.tui.view import SessionView


class BaselineRow(NamedTuple):
    """A baseline's place in a table of candidates."""

    name: str
    time_us: float  # infinite for the user's, while it has no time


Entry = int | BaselineRow  # a candidate's id, or what it is measured against


class Column(NamedTuple):
    """A table's column, and how much room it needs."""

    name: str
    width: int
    needs: int = 0  # left out of a table narrower than this
    numeric: bool = False


_ID = Column("id", 8)
_TIME = Column("time", 9, numeric=True)
_LEAD = Column("speed-up", 9, numeric=True)  # over the strongest baseline
_OVER_EAGER = Column("vs eager", 9, numeric=True)
_OVER_BASELINE = Column("vs yours", 9, numeric=True)
_IDEA = Column("idea", 0)  # takes the width that is left
_IDEA_ROOM = 44  # it gets this much before any column that can be done without
_SIZE_WIDTH = 8


class CandidateTable(Rows[Entry]):
    """Rows of candidates. It stays where it was scrolled to, whatever is selected."""

    GRAPH = False  # whether its times at each size are those of CUDA graph replays
    KEEPS_CURSOR_IN_VIEW = False

    def __init__(self, view: SessionView, on_pick: Callable[[Entry], None]) -> None:
        super().__init__(on_pick)
        self.view = view
        self._baseline_times: dict[str, Times] = {}

    def redraw(self) -> None:
        raise NotImplementedError

    def columns(self) -> Sequence[Column]:
        raise NotImplementedError

    def column_title(self, name: str) -> Text:
        return Text(MEAN if name == "time" and self.view.dynamic else name)

    def draw_heading(self) -> Text:
        return self._lay_out({col.name: self.column_title(col.name) for col in self.columns()})

    def draw_empty(self) -> Text:
        return Text("Nothing has been timed yet.", "dim")

    def draw_row(self, row: Entry) -> Text:
        if isinstance(row, BaselineRow):
            return self._draw_baseline(row)
        view = self.view
        candidate, measurement = view.session.candidates[row], view.session.measurement(row)
        glyph, word, style = wording.standing(view, row)
        is_ranked = row in view.ranking.times
        times = times_of(measurement, graph=self.GRAPH) if measurement and is_ranked else {}
        return self._lay_out(
            {
                "id": Text.assemble((glyph, style), f" #{row}"),
                "round": Text(str(candidate.round), "dim"),
                **_time_cells(times),
                **({} if is_ranked else {"time": Text(word.removesuffix(" error"), style)}),
                "speed-up": wording.lead(view, row),
                "vs eager": self._over_eager(view.session.result(row) if is_ranked else None),
                "vs yours": wording.lead_over_baseline(view, row),
                "error": Text(format_error(measurement.error if measurement else None), "dim"),
                "verdict": Text(word.removesuffix(" error"), style),
                "author": Text(wording.author(candidate.author), "dim"),
                "idea": Text(wording.title(view, candidate)),
            }
        )

    def _baselines(self) -> list[BaselineRow]:
        """Fastest first. The rows that are drawn next take their figures from this look."""
        session = self.view.session
        self._baseline_times = (
            baselines(session.setup, session.user_baseline, graph=self.GRAPH)
            if session.setup
            else {}
        )
        names = list(self._baseline_times)
        if session.baseline and USER_BASELINE not in names:
            names.append(USER_BASELINE)
        found = (
            BaselineRow(name, self._baseline_times.get(name, {}).get(None, math.inf))
            for name in names
        )
        return sorted(found, key=lambda baseline: baseline.time_us)

    def _ranked(self) -> list[Entry]:
        ranking, times = self.view.ranking.order, self.view.ranking.times
        rows: list[Entry] = list(ranking)
        for baseline in reversed(self._baselines()):
            rows.insert(bisect_left(ranking, baseline.time_us, key=times.__getitem__), baseline)
        return rows

    def _draw_baseline(self, row: BaselineRow) -> Text:
        name, session = one_line(row.name), self.view.session
        cells = {
            "id": Text(name.removeprefix("max-")),
            **_time_cells(self._baseline_times.get(row.name, {})),
            "verdict": Text("limit" if name == FLOOR else "torch"),
            "idea": Text(baseline_name(name)),
        }
        ratios = {"speed-up": self.view.baseline, "vs eager": EAGER, "vs yours": USER_BASELINE}
        for column, against in ratios.items():
            if row.time_us < math.inf and (its := self._baseline_times.get(against, {}).get(None)):
                cells[column] = Text(format_factor(its / row.time_us))
        style = "cyan"
        if name == USER_BASELINE and session.baseline:
            _, word, style = wording.baseline_standing(self.view)
            own = session.baseline_measurement
            cells |= {
                "error": Text(format_error(own.error if own else None)),
                "verdict": Text(word.removesuffix(" error")),
                "author": Text(USER),
                "idea": Text(one_line(session.baseline.main)),
            }
            if session.user_baseline:  # beside the eager run that it was interleaved with
                cells["vs eager"] = self._over_eager(session.user_baseline)
            else:
                cells["time"] = cells["verdict"].copy()
        line = self._lay_out(cells)
        line.stylize(style)
        return line

    def _over_eager(self, measurement: Measurement | None) -> Text:
        speedup = measurement and speedup_over(measurement, EAGER, graph=self.GRAPH)
        return Text(format_factor(speedup) if speedup else "")

    def _size_columns(self) -> list[Column]:
        setup = self.view.session.setup
        sizes = [s.size for s in (setup.sizes if setup else ()) if s.launch_bound or not self.GRAPH]
        return [
            Column(name, max(_SIZE_WIDTH, len(name) + 1), numeric=True) for name in map(str, sizes)
        ]

    def _lay_out(self, cells: dict[str, Text]) -> Text:
        columns = [column for column in self.columns() if column.needs <= self.line_width]
        spare = self.line_width - sum(column.width + 1 for column in columns) + 1
        fitted = []
        for column in columns:
            cell, width = cells.get(column.name, Text()), column.width or max(spare, 1)
            if column.numeric:
                cell.pad_left(max(width - 1 - cell.cell_len, 0))
            cell.truncate(width, overflow="ellipsis", pad=True)
            fitted.append(cell)
        return Text(" ").join(fitted)


def _time_cells(times: Times) -> dict[str, Text]:
    return {str(size or "time"): Text(format_time(time_us)) for size, time_us in times.items()}


class Leaderboard(CandidateTable):
    """Every candidate and baseline, sorted by one column."""

    ORDERS = ("time", "id", "error", "verdict", "author", "idea")
    order = "time"
    descending = False

    def columns(self) -> Sequence[Column]:
        """The idea comes first in the claim on room. The column that it is sorted by stays."""
        view = self.view
        yours = view.session.user_baseline and view.baseline != USER_BASELINE
        extras = {
            "vs yours": [_OVER_BASELINE] if yours else [],
            "sizes": self._size_columns(),
            "vs eager": [_OVER_EAGER] if view.baseline != EAGER else [],
            "error": [Column("error", 8, numeric=True)],
            "round": [Column("round", 7, numeric=True)],
            "verdict": [Column("verdict", 11)],
            "author": [Column("author", 14)],
        }
        room = self.line_width - _IDEA_ROOM - _width([_ID, _TIME, _LEAD])
        for name, columns in extras.items():
            room -= _width(columns)
            if room < 0 and name not in (self.order, "vs yours"):
                columns.clear()
        ratios = (_LEAD, *extras["vs yours"], *extras["vs eager"])
        about = (*extras["error"], *extras["verdict"], *extras["author"])
        return (_ID, *extras["round"], *extras["sizes"], _TIME, *ratios, *about, _IDEA)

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


class SizeTable(CandidateTable):
    """The ranked candidates at each timed size. If not all fit, the two ends stay."""

    def columns(self) -> Sequence[Column]:
        sizes, dynamic = self._size_columns(), self.view.dynamic
        title = len(f"{dynamic.label} =") if dynamic else 0
        first = _ID._replace(width=max(_ID.width, min(title, self.line_width // 3)))
        while len(sizes) > 2 and _width([first, *sizes]) > self.line_width + 1:
            del sizes[len(sizes) // 2]
        taken = _width([first, *sizes, _TIME])
        return (first, *sizes, _TIME._replace(needs=taken - 1), _IDEA._replace(needs=taken + 8))

    def column_title(self, name: str) -> Text:
        dynamic = self.view.dynamic
        if name == "id" and dynamic:
            return safe.label(f"{dynamic.label} =")
        return super().column_title(name)

    def redraw(self) -> None:
        self.set_rows(self._ranked())


class GraphTable(SizeTable):
    """The same as CUDA graph replays, which rank nothing."""

    GRAPH = True

    def columns(self) -> Sequence[Column]:
        """There is a mean only if every size is launch-bound."""
        if self.view.dynamic is None:
            return (_ID, _TIME, _OVER_EAGER, _IDEA)
        has_mean = None in self._baseline_times.get(EAGER, {})
        return [column for column in super().columns() if has_mean or column.name != "time"]

    def redraw(self) -> None:
        self.set_rows([*self._baselines(), *self.view.ranking.order])


class LineageTable(CandidateTable):
    """The best candidate and its ancestors."""

    def columns(self) -> Sequence[Column]:
        return (
            Column("round", 6, needs=72, numeric=True),
            Column("id", 7),
            _IDEA,
            Column("author", 14, needs=96),
            _TIME,
            _LEAD,
        )

    def redraw(self) -> None:
        session = self.view.session
        self.set_rows(
            [step.id for step in session.lineage(session.best.id)] if session.best else []
        )


def _width(columns: Sequence[Column]) -> int:
    return sum(column.width + 1 for column in columns)
