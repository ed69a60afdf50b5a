"""Best so far by round, on an axis that fits it. Importing this loads NumPy, which is slow."""

from collections.abc import Sequence

from textual_plot import HiResMode, NumericAxisFormatter, PlotWidget

from kerneltui.present.figures import format_factor
from kerneltui.tui.panes.results import Progress, level_colour


class _Factors(NumericAxisFormatter):
    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        return [format_factor(tick) for tick in ticks]


class ProgressPlot(PlotWidget, can_focus=False, inherit_bindings=False):
    """The plot of a search's `Progress`."""

    def __init__(self) -> None:
        super().__init__(allow_pan_and_zoom=False)
        self._progress: Progress | None = None

    def show(self, progress: Progress) -> None:
        if progress == self._progress:
            return
        self._progress = progress
        self.margin_top, self.margin_bottom, self.margin_left = 0, 1, 7
        self.clear()
        rounds = list(progress.best_so_far)
        ends = [0, max([*rounds, 1])]
        low, high = progress.limits
        levels = [(y, level_colour(name)) for name, y in progress.levels.items() if low < y < high]
        for level, colour in levels:
            self.plot(ends, [level, level], colour, HiResMode.BRAILLE)
        best = list(progress.best_so_far.values())
        if rounds:
            self.plot(rounds, best, "green", HiResMode.BRAILLE)
            self.scatter(list(progress.of_round), list(progress.of_round.values()), "○", "green")
            self.scatter(rounds, best, "●", "green")
        self.set_xlimits(-0.03 * ends[1], 1.03 * ends[1])
        self.set_ylimits(low, high)
        self.set_xticks(range(0, ends[1] + 1, ends[1] // 10 + 1))
        # The reference lines are named by their own ticks, so the plot reads without colour.
        self.set_yticks(sorted({*(level for level, _ in levels), *best[:1], *best[-1:]}))
        self.set_y_formatter(_Factors())
