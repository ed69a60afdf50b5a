"""The results pane: tables of candidates, and the plot. A tall one shows both."""

import asyncio
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from kerneltui.present.figures import format_count, format_factor
from kerneltui.present.names import baseline_name
from kerneltui.records.comparison import FLOOR, USER_BASELINE, baselines
from kerneltui.tui import wording
from kerneltui.tui.panes.tabbed import TabbedPane
from kerneltui.tui.panes.table import (
    BaselineRow,
    CandidateTable,
    Entry,
    GraphTable,
    Leaderboard,
    LineageTable,
    SizeTable,
)
from kerneltui.tui.safe import label
from kerneltui.tui.view import Item, SessionView

if TYPE_CHECKING:
    from kerneltui.tui.panes.plot import ProgressPlot

_ROOM_FOR_BOTH = 34  # lines


class Chart(Vertical, can_focus=True):
    """Holds the plot, which is loaded when it is first seen."""

    def __init__(self, view: SessionView) -> None:
        super().__init__()
        self._view = view
        self._legend = Static(markup=False)
        self._plot: ProgressPlot | None = None
        self._wanted = False

    def compose(self) -> ComposeResult:
        yield self._legend

    def redraw(self) -> None:
        figures = progress(self._view)
        if self._legend.content != figures.legend:
            self._legend.update(figures.legend, layout=False)
        if self._plot:
            self._plot.show(figures)
        elif not self._wanted:
            self._wanted = True
            self.call_after_refresh(self.run_worker, self._load)

    async def _load(self) -> None:
        module = await asyncio.to_thread(import_module, "kerneltui.tui.panes.plot")
        plot = module.ProgressPlot()
        await self.mount(plot)
        self._plot = plot
        self.redraw()


class ResultsPane(TabbedPane):
    """The pane with a tab for each table, and one for the plot."""

    TABS: Sequence[str] = ("Leaderboard", "Lineage", "Plot")

    def __init__(
        self, view: SessionView, on_pick: Callable[[Item], None], on_baseline: Callable[[], None]
    ) -> None:
        super().__init__()
        self.view = view
        self._on_pick, self._on_baseline = on_pick, on_baseline
        self._selected: int | None = None
        self.leaderboard = Leaderboard(view, self._picked)
        self.lineage = LineageTable(view, self._picked)
        self.chart = Chart(view)
        self._tables: dict[str, CandidateTable] = {
            "Leaderboard": self.leaderboard,
            "Sizes": SizeTable(view, self._picked),
            "Graphs": GraphTable(view, self._picked),
            "Lineage": self.lineage,
        }

    @property
    def table(self) -> CandidateTable | None:
        return self._tables.get(self.tab)

    @property
    def body(self) -> CandidateTable | Chart:
        return self.table or self.chart

    def compose(self) -> ComposeResult:
        for part in (*self._tables.values(), self.chart):
            part.display = part is self.body
            yield part

    def switch_to(self, tab: str) -> None:
        focused = self.has_focus_within
        super().switch_to(tab)
        self._arrange()
        self.show(None if self._selected is None else Item("candidate", self._selected))
        if focused:
            self.screen.set_focus(self.body)

    def redraw(self) -> None:
        self._offer_tabs()
        if self.table:
            self.table.redraw()
        if self.chart.display:
            self.chart.redraw()
        tally = f"{len(self.view.ranking.order):,} ranked of {len(self.view.session.candidates):,}"
        if self.view.ranking.order and self.tab != "Sizes" and not self.view.session.emulated:
            tally = f"× {wording.against(self.view)} · {tally}"
        if self.table is self.lineage:
            tally = format_count(len(self.lineage.rows), "step")
        if self.tab == "Graphs":
            tally = "as CUDA graph replays"
        self.set_note(f"emulated times · {tally}" if self.view.session.emulated else tally)

    def show(self, item: Item | None) -> None:
        before, self._selected = (
            self._selected,
            item.id if item and item.kind == "candidate" else None,
        )
        if self.table and not (
            self._selected == before and isinstance(self.table.current, BaselineRow)
        ):
            self.table.show_cursor_on(self._selected, scroll=False)

    def on_resize(self) -> None:
        self._arrange()

    def _offer_tabs(self) -> None:
        setup = self.view.session.setup
        idle = {"Sizes": not self.view.dynamic, "Graphs": not (setup and setup.launch_bound)}
        tabs = tuple(tab for tab in (*self._tables, "Plot") if tab == self.tab or not idle.get(tab))
        if tabs != self.TABS:
            self.TABS = tabs
            self.draw_tabs()

    def _arrange(self) -> None:
        for table in self._tables.values():
            table.display = table is self.table
        self.chart.display = self.table is None or self.size.height >= _ROOM_FOR_BOTH
        self.set_class(self.table is None, "plotting")
        self.chart.set_class(self.table is not None, "beneath")
        self.redraw()

    def _picked(self, entry: Entry) -> None:
        if isinstance(entry, int):
            self._on_pick(Item("candidate", entry))
        elif entry.name == USER_BASELINE:
            self._on_baseline()


class Progress(NamedTuple):
    """How a search has improved, in speed-ups over the strongest baseline."""

    of_round: dict[int, float]  # each round's own fastest, which may be a step back
    best_so_far: dict[int, float]
    levels: dict[str, float]  # the floor, the strongest baseline and the user's

    @property
    def limits(self) -> tuple[float, float]:
        """Of the axis. It spans the kernels, and a level only if that leaves them room."""
        heights = list(self.of_round.values()) or [1.0]
        low, high = min(heights), max(heights)
        reach = max(high - low, 0.05 * high)
        near = [level for level in self.levels.values() if low - reach <= level <= high + reach]
        low, high = min([low, *near]), max([high, *near])
        margin = max(0.1 * (high - low), 0.01 * high)
        return low - margin, high + margin

    @property
    def legend(self) -> Text:
        """A level that is off the plot has an arrow in place of its line."""
        low, high = self.limits
        legend = Text.assemble(("● best ○ round", "green"))
        for name, level in self.levels.items():
            sign = "↑" if level > high else "↓" if level < low else "⠒"
            about = f"floor {format_factor(level)}" if name == FLOOR else baseline_name(name)
            legend += Text.assemble("  ", label(f"{sign} {about}", level_colour(name)))
        return legend


def level_colour(name: str) -> str:
    return {FLOOR: "magenta", USER_BASELINE: "blue"}.get(name, "cyan")


def progress(view: SessionView) -> Progress:
    of_round: dict[int, float] = {}
    best_so_far: dict[int, float] = {}
    winners: list[int] = []
    for number in view.rounds:
        winner = view.fastest(Item("round", number))
        if winner is not None and (speedup := view.speedup(winner)):
            winners.append(winner)
            of_round[number] = speedup
        if so_far := view.speedup(view.ranking.first_of(winners)):
            best_so_far[number] = so_far
    setup = view.session.setup
    found = baselines(setup, view.session.user_baseline) if setup else {}
    times = {name: sizes[None] for name, sizes in found.items() if None in sizes}
    unit, names = times.get(view.baseline), (FLOOR, view.baseline, USER_BASELINE)
    return Progress(
        of_round, best_so_far, {n: unit / times[n] for n in names if unit and n in times}
    )
