"""Moving within a pane and between panes."""

from kerneltui.tui.panes.lines import Lines
from kerneltui.tui.workbench import Workbench


def lines(bench: Workbench, count: int) -> None:
    if isinstance(bench.focused, Lines):
        bench.focused.move(count)


def pages(bench: Workbench, count: int) -> None:
    if isinstance(bench.focused, Lines):
        bench.focused.move(count * max(bench.focused.page_height - 1, 1))


def sideways(bench: Workbench, direction: int) -> None:
    if isinstance(bench.focused, Lines):
        bench.focused.move_sideways(direction)


def reader(bench: Workbench, direction: int) -> None:
    bench.source.reader.move(direction * max(bench.source.reader.page_height // 2, 1))


def pane(bench: Workbench, direction: int) -> None:
    panes = list(bench.panes)
    bench.focus_pane(panes[(panes.index(bench.pane) + direction) % len(panes)])


def tab(bench: Workbench, direction: int) -> None:
    (bench.results if bench.pane is bench.results else bench.source).step_tab(direction)
