"""Sizes, graph replays and the user's baseline in words and tables, alike for people and models."""

from collections.abc import Callable, Mapping, Sequence

from kerneltui.records.comparison import COMPILED, EAGER, MARK, Timed, Times, speedup_over
from kerneltui.records.measurement import LaunchReport, Measurement, Setup, Verdict
from kerneltui.records.problem import Dynamic, TensorInfo
from kerneltui.records.text import format_percent, format_time

Table = list[list[str]]  # the headings, and then the rows

MEAN = "geomean"


def range_text(dynamic: Dynamic) -> str:
    return f"{dynamic.name}={dynamic.low}..{dynamic.high}"


def shape_text(tensor: TensorInfo, dynamic: Dynamic | None) -> str:
    axes = (
        tensor.extents[axis].spelled(dynamic.name) if dynamic and axis in tensor.extents else str(n)
        for axis, n in enumerate(tensor.shape)
    )
    return f"[{', '.join(axes)}]"


def mean_notice(dynamic: Dynamic | None) -> str:
    if dynamic is None:
        return ""
    sizes = ", ".join(map(str, dynamic.timed))
    return (
        f"One kernel serves {range_text(dynamic)}. Headline times are geometric means over "
        f"{dynamic.name} = {sizes}."
    )


def launch_bound_notice(setup: Setup | None) -> str:
    sizes = [str(entry.size) for entry in setup.sizes if entry.launch_bound] if setup else []
    if not (setup and (setup.launch_bound or sizes)):
        return ""
    dynamic = setup.problem.dynamic
    where = f" at {dynamic.name} = {', '.join(sizes)}" if dynamic and sizes else ""
    return (
        f"Launch-bound{where}: eager torch takes longer to queue its work than the card to do "
        "it, so both sides are also timed as CUDA graph replays."
    )


def baseline_notice(name: str, measurement: Measurement | None) -> str:
    if measurement is None:
        return f"Your baseline {name} has not been measured yet."
    if measurement.verdict is not Verdict.OK:
        cause = measurement.reason.strip().partition("\n")[0][:300]
        return f"Your baseline {name} is no mark to beat. {measurement.verdict}: {cause}"
    return f"Your baseline {name} is the mark to beat: {speed_text(measurement)}."


def speed_text(measurement: Measurement) -> str:
    """Such as `41.2 µs (geomean), 185% of torch, 104% of your baseline`."""
    over_mark = speedup_over(measurement, MARK)
    return (
        f"{format_time(measurement.time_us)}{f' ({MEAN})' if measurement.sizes else ''}, "
        f"{format_percent(measurement.speedup)} of torch"
        + (f", {format_percent(over_mark)} of your baseline" if over_mark else "")
    )


def graph_text(timed: Timed) -> str:
    """Such as `12.0 µs; 250% of eager (30.0 µs)`. Empty if it was not replayed."""
    if not (own := timed.graph_us):
        return ""
    against = ", ".join(
        f"{format_percent(time_us / own)} of {name} ({format_time(time_us)})"
        for name, time_us in timed.graph_baselines_us.items()
    )
    return "; ".join(filter(None, (format_time(own), against)))


def launch_role(launch: LaunchReport) -> str:
    if launch.once:
        return "once, when the parameters change"
    return f"{launch.repeats:,} times a call" if launch.repeats > 1 else ""


def size_table(measurement: Measurement, dynamic: Dynamic | None) -> Table:
    """A row for each size, and their mean. Columns with no figure are left out."""
    if not (dynamic and measurement.sizes):
        return []
    results: list[Timed] = [*measurement.sizes, measurement]
    columns = {dynamic.name: [*(str(entry.size) for entry in measurement.sizes), MEAN]}
    for heading, (figure, show) in _FIGURES.items():
        if any(figures := [figure(result) for result in results]):
            columns[heading] = [show(value) if value else "–" for value in figures]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def times_table(corner: str, rows: Mapping[str, Times], dynamic: Dynamic | None) -> Table:
    """A row for each contender, and a column for each size that any of them has."""
    found = {size for times in rows.values() for size in times}
    sizes = [size for size in (*(dynamic.timed if dynamic else ()), None) if size in found]
    if not sizes:
        return []
    headings = [size_heading(size, dynamic) for size in sizes]
    body = (
        [name, *(format_time(times.get(size)) for size in sizes)]
        for name, times in rows.items()
        if times
    )
    return [[corner, *headings], *body]


def size_heading(size: int | None, dynamic: Dynamic | None) -> str:
    if dynamic is None:
        return "time"
    return MEAN if size is None else f"{dynamic.name}={size}"


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Labels to the left, and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
        for label, *figures in table
    ]


def _graph_over(baseline: str) -> Callable[[Timed], float | None]:
    def speedup(timed: Timed) -> float | None:
        time_us = timed.graph_baselines_us.get(baseline)
        return time_us / timed.graph_us if time_us and timed.graph_us else None

    return speedup


_FIGURES: dict[str, tuple[Callable[[Timed], float | None], Callable[[float], str]]] = {
    "time": (lambda timed: timed.timing and timed.timing.median_us, format_time),
    "of eager": (lambda timed: speedup_over(timed, EAGER), format_percent),
    "of compiled": (lambda timed: speedup_over(timed, *COMPILED), format_percent),
    "of baseline": (lambda timed: speedup_over(timed, MARK), format_percent),
    "of floor": (lambda timed: timed.floor_share, format_percent),
    "GB/s": (lambda timed: timed.gbps, "{:,.0f}".format),
    "graph": (lambda timed: timed.graph_us, format_time),
    "of eager's graph": (_graph_over(EAGER), format_percent),
    "of baseline's graph": (_graph_over(MARK), format_percent),
}
