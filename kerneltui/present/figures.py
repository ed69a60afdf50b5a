"""Times, sizes and ratios in words and tables, alike for people and for models."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from kerneltui.present.names import baseline_name
from kerneltui.records.comparison import (
    COMPILED,
    EAGER,
    USER_BASELINE,
    Timed,
    Times,
    by_size,
    speedup_over,
    strongest,
    time_of,
)
from kerneltui.records.measurement import LaunchReport, Measurement, Precision, Setup, Timing
from kerneltui.records.sizes import Dynamic, Point, ascending

Table = list[list[str]]  # the headings, and then the rows

_MOST_ABREAST = 13  # sizes, with their mean

MEAN = "geomean"
EXTRA_MEMORY = "extra GPU memory"
MEMORY_KINDS = ("scratch", "packed weights")


def range_text(dynamic: Dynamic) -> str:
    bounds = f" where {' and '.join(dynamic.bounds)}" if dynamic.bounds else ""
    listed = ", at the listed points only" if dynamic.listed_only else ""
    return ", ".join(map(str, dynamic.ranges)) + bounds + listed


def timed_text(dynamic: Dynamic) -> str:
    """Such as `batch×tokens = 1×64, 8×512 (weight 3)`."""
    weights = ((point, dynamic.weight(point)) for point in dynamic.timed)
    points = (f"{point} (weight {w:g})" if w != 1 else str(point) for point, w in weights)
    return f"{dynamic.label} = {', '.join(points)}"


def mean_notice(dynamic: Dynamic | None) -> str:
    if dynamic is None:
        return ""
    return (
        f"One kernel serves {range_text(dynamic)}. Headline times are geometric means over "
        f"{timed_text(dynamic)}."
    )


def launch_bound_notice(setup: Setup | None) -> str:
    sizes = [str(entry.size) for entry in setup.sizes if entry.launch_bound] if setup else []
    if not (setup and (setup.launch_bound or sizes)):
        return ""
    dynamic = setup.problem.dynamic
    where = f" at {dynamic.label} = {', '.join(sizes)}" if dynamic and sizes else ""
    return (
        f"Launch-bound{where}: eager torch takes longer to queue its work than the GPU to do "
        "it, so both sides are also timed as CUDA graph replays."
    )


def speed_text(measurement: Measurement) -> str:
    """Such as `148 µs (geomean), 2.2× torch.compile, 54× eager torch`."""
    time = format_time(measurement.time_us) + (f" ({MEAN})" if measurement.sizes else "")
    return ", ".join([time, *speedup_texts(measurement)])


def speedup_texts(timed: Timed) -> list[str]:
    """Against the strongest baseline, and then against the user's and eager torch."""
    names = dict.fromkeys((strongest(timed.baselines_us) or EAGER, USER_BASELINE, EAGER))
    return [speedup_text(ratio, name) for name in names if (ratio := speedup_over(timed, name))]


def speedup_text(speedup: float, baseline: str) -> str:
    """Such as `2.2× torch.compile`. A small lead keeps its second decimal."""
    decimals = 0 if speedup >= 20 else 1
    figure = f"{speedup:.{decimals}f}×" if speedup >= 2 else format_factor(speedup)
    return f"{figure} {baseline_name(baseline)}"


def baselines_text(setup: Setup) -> str:
    return ", ".join(f"{name} {format_time(time)}" for name, time in setup.baselines_us.items())


def interval_text(timing: Timing) -> str:
    return f"{format_time(timing.low_us)} to {format_time(timing.high_us)}"


def graph_text(timed: Timed) -> str:
    """Such as `12.0 µs; 2.5× eager torch (30.0 µs)`. Empty if it was not replayed."""
    if not (own := timed.graph_us):
        return ""
    against = ", ".join(
        f"{speedup_text(time_us / own, name)} ({format_time(time_us)})"
        for name, time_us in timed.graph_baselines_us.items()
    )
    return "; ".join(filter(None, (format_time(own), against)))


def problem_notices(setup: Setup) -> list[str]:
    return list(filter(None, (mean_notice(setup.problem.dynamic), launch_bound_notice(setup))))


def checked_sizes(measurement: Measurement) -> str:
    sizes = {trial.size for trial in measurement.trials if not trial.skipped}
    return ", ".join(map(str, ascending(filter(None, sizes))))


def launch_role(launch: LaunchReport) -> str:
    if launch.once:
        return "once, when the parameters change"
    return f"{launch.repeats:,} times a call" if launch.repeats > 1 else ""


def once_text(measurement: Measurement) -> str:
    if not measurement.once_us:
        return ""
    counted = "counted in" if measurement.precision is Precision.PAPER else "apart from"
    return f"{format_time(measurement.once_us)} for new parameters, {counted} its time"


def loop_text(measurement: Measurement) -> str:
    loops = (launch for launch in measurement.launches if launch.repeats > 1 and not launch.once)
    return ", ".join(f"{launch.kernel} × {launch.repeats:,}" for launch in loops)


def memory_cells(measurement: Measurement) -> list[str]:
    """One for each of MEMORY_KINDS. It is empty if that was not measured."""
    counts = (measurement.scratch_bytes, measurement.packed_bytes)
    return ["" if count is None else format_bytes(count) for count in counts]


def memory_text(measurement: Measurement) -> str:
    """Such as `4.2 MB of scratch, 33.6 MB of packed weights`."""
    cells = zip(memory_cells(measurement), MEMORY_KINDS, strict=True)
    return ", ".join(f"{cell} of {kind}" for cell, kind in cells if cell) or "not measured"


def launch_lines(measurement: Measurement) -> list[str]:
    """What its time leaves unsaid: graph replays, `once` launches, loops and memory."""
    texts = {
        "as a CUDA graph": graph_text(measurement),
        "once": once_text(measurement),
        "in a loop": loop_text(measurement),
        EXTRA_MEMORY: memory_text(measurement),
    }
    return [f"{label}: {text}" for label, text in texts.items() if text]


def size_table(measurement: Measurement, dynamic: Dynamic | None, *, graph: bool = False) -> Table:
    """A row for each size, and their mean. Rows and columns with no figure are left out."""
    if not (dynamic and measurement.sizes):
        return []
    rows = {
        str(size or MEAN): _figures(timed, graph) for size, timed in by_size(measurement).items()
    }
    rows = {size: row for size, row in rows.items() if row["graph" if graph else "time"]}
    columns = {name: None for row in rows.values() for name in row}
    shown = [name for name in columns if any(row[name] for row in rows.values())]
    body = [[size, *(row[name] or "–" for name in shown)] for size, row in rows.items()]
    return [[dynamic.label, *shown], *body] if body else []


def size_lines(measurement: Measurement, dynamic: Dynamic | None) -> list[str]:
    """Its `size_table`, and that of its graph replays."""
    tables = (size_table(measurement, dynamic, graph=graph) for graph in (False, True))
    return [line for table in tables for line in aligned(table)]


def times_table(corner: str, rows: Mapping[str, Times], dynamic: Dynamic | None) -> Table:
    """A row for each contender, and a column for each size. Many sizes become the rows."""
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
    table = [[corner, *headings], *body]
    return [*map(list, zip(*table, strict=True))] if len(sizes) > _MOST_ABREAST else table


def size_heading(size: Point | None, dynamic: Dynamic | None) -> str:
    if dynamic is None:
        return "time"
    return MEAN if size is None else f"{dynamic.label}={size}"


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Labels to the left, and figures to the right. A row may end early."""
    widths = [max(map(len, column)) for column in zip_longest(*table, fillvalue="")]
    return [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip()
        for label, *figures in table
    ]


def _figures(timed: Timed, graph: bool) -> dict[str, str]:
    time_us = time_of(timed, graph=graph)
    ratios = {
        "vs eager": speedup_over(timed, EAGER, graph=graph),
        "vs compiled": speedup_over(timed, *COMPILED, graph=graph),
        "vs baseline": speedup_over(timed, USER_BASELINE, graph=graph),
    }
    return {
        "graph" if graph else "time": format_time(time_us) if time_us else "",
        **{name: format_factor(ratio) if ratio else "" for name, ratio in ratios.items()},
        "of floor": format_percent(timed.floor_share) if timed.floor_share and not graph else "",
        "GB/s": f"{timed.gbps:,.0f}" if timed.gbps and not graph else "",
    }


def format_time(time_us: float | None) -> str:
    if time_us is None:
        return "–"
    if time_us >= 1e6:
        return f"{time_us / 1e6:.2f} s"
    if time_us >= 1e4:
        return f"{time_us / 1e3:.1f} ms"
    if time_us < 0.05:  # the floor of a tiny size
        return "<0.1 µs"
    return f"{time_us:.0f} µs" if time_us >= 100 else f"{time_us:.1f} µs"


def format_bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def format_percent(ratio: float | None) -> str:
    if ratio is None:
        return "–"
    return f"{ratio:.0%}" if ratio >= 0.1 else f"{ratio:.1%}"


def format_error(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}" if error else "0"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_factor(ratio: float | None) -> str:
    if ratio is None:
        return "–"
    return f"{ratio:.1f}×" if ratio >= 10 else f"{ratio:.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"
