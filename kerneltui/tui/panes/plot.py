"""Best so far by round, between torch and the floor. Importing this loads NumPy, which is slow."""

from collections.abc import Sequence

from textual_plot import HiResMode, NumericAxisFormatter, PlotWidget

from kerneltui.tui.panes.results import Progress


class _Percents(NumericAxisFormatter):
    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        return [f"{tick:.0f}%" if tick >= 10 or not tick else f"{tick:.1f}%" for tick in ticks]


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
        lines = ((100.0, "cyan"), (progress.floor, "magenta"), (progress.baseline, "blue"))
        levels = [(level, colour) for level, colour in lines if level]
        for level, colour in levels:
            self.plot(ends, [level, level], colour, HiResMode.BRAILLE)
        best = list(progress.best_so_far.values())
        if rounds:
            self.plot(rounds, best, "green", HiResMode.BRAILLE)
            self.scatter(list(progress.of_round), list(progress.of_round.values()), "○", "green")
            self.scatter(rounds, best, "●", "green")
        heights = [*(level for level, _ in levels), *progress.of_round.values()]
        self.set_xlimits(-0.03 * ends[1], 1.03 * ends[1])
        self.set_ylimits(0, max(heights) * 1.08)
        self.set_xticks(range(0, ends[1] + 1, ends[1] // 10 + 1))
        # The reference lines are named by their own ticks, so the plot reads without colour.
        self.set_yticks(sorted({0, *(level for level, _ in levels), *best[-1:]}))
        self.set_y_formatter(_Percents())
