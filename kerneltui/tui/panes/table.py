"""A table of candidates and baselines, which sheds columns to fit."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.text import Text

from kerneltui.present.figures import MEAN, format_error, format_percent, format_time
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
from kerneltui.tui import wording
from kerneltui.tui.panes.rows import Rows
from kerneltui.tui.safe import one_line
from kerneltui.tui.view import View


class Baseline(NamedTuple):
    name: str
    time_us: float  # infinite for the user's, while it has no time


Entry = int | Baseline  # a candidate's id, or what it is measured against


class Column(NamedTuple):
    name: str
    width: int
    needs: int = 0  # left out of a table narrower than this
    numeric: bool = False


_SIZE_WIDTH = 8
_BASELINES = {
    FLOOR: "the card's limit",
    EAGER: "eager torch",
    "compile": "torch.compile",
    "max-autotune": "torch.compile, max-autotune",
}


class CandidateTable(Rows[Entry]):
    """It stays where it was scrolled to, and lights the selection only if that is in view."""

    GRAPH = False  # whether its times at each size are those of CUDA graph replays
    KEEPS_CURSOR_IN_VIEW = False

    def __init__(self, view: View, on_pick: Callable[[Entry], None]) -> None:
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
        if isinstance(row, Baseline):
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
                "% torch": self._over_eager(measurement)
                if self.GRAPH
                else wording.percent(view, row),
                "% base": wording.percent_of_baseline(view, row),
                "error": Text(format_error(measurement.error if measurement else None), "dim"),
                "verdict": Text(word.removesuffix(" error"), style),
                "author": Text(wording.author(candidate.author), "dim"),
                "idea": Text(wording.title(view, candidate)),
            }
        )

    def _baselines(self) -> list[Baseline]:
        """Fastest first. The rows that are drawn next take their figures from this look."""
        session = self.view.session
        self._baseline_times = (
            baselines(session.setup, session.user_baseline, graph=self.GRAPH)
            if session.setup
            else {}
        )
        names = [
            *self._baseline_times,
            *[USER_BASELINE] * bool(session.baseline and USER_BASELINE not in self._baseline_times),
        ]
        found = (
            Baseline(name, self._baseline_times.get(name, {}).get(None, math.inf)) for name in names
        )
        return sorted(found, key=lambda baseline: baseline.time_us)

    def _ranked(self) -> list[Entry]:
        ranking, times = self.view.ranking.order, self.view.ranking.times
        rows: list[Entry] = list(ranking)
        for baseline in reversed(self._baselines()):
            rows.insert(bisect_left(ranking, baseline.time_us, key=times.__getitem__), baseline)
        return rows

    def _draw_baseline(self, row: Baseline) -> Text:
        name, session = one_line(row.name), self.view.session
        cells = {
            "id": Text(name.removeprefix("max-")),
            **_time_cells(self._baseline_times.get(row.name, {})),
            "verdict": Text("limit" if name == FLOOR else "torch"),
            "idea": Text(_BASELINES.get(name, name)),
        }
        for column, against in (("% torch", EAGER), ("% base", USER_BASELINE)):
            if row.time_us < math.inf and (its := self._baseline_times.get(against, {}).get(None)):
                cells[column] = Text(format_percent(its / row.time_us))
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
                cells["% torch"] = self._over_eager(session.user_baseline)
        line = self._lay_out(cells)
        line.stylize(style)
        return line

    def _over_eager(self, measurement: Measurement | None) -> Text:
        speedup = measurement and speedup_over(measurement, EAGER, graph=self.GRAPH)
        return Text(format_percent(speedup) if speedup else "")

    def _size_columns(self, needs: int = 0) -> list[Column]:
        setup = self.view.session.setup
        sizes = [s.size for s in (setup.sizes if setup else ()) if s.launch_bound or not self.GRAPH]
        return [Column(str(size), _SIZE_WIDTH, needs, numeric=True) for size in sizes]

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
