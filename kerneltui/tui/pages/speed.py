"""A verdict's times: against each baseline, at each size, and as CUDA graph replays."""

from rich.text import Text

from kerneltui.present import figures
from kerneltui.present.figures import format_percent, format_time
from kerneltui.records.measurement import Measurement, Timing
from kerneltui.tui import safe
from kerneltui.tui.pages.page import facts, section
from kerneltui.tui.view import View

_SIZES_ABREAST = 4  # what the pane holds in a terminal of 80 columns


def speed_sections(view: View, measurement: Measurement, rank: str) -> list[Text]:
    if (timing := measurement.timing) is None:
        return []
    title = "Emulated time" if measurement.emulated else "Time"
    by_size = _sideways(figures.size_table(measurement, view.dynamic))
    title += ": the geometric mean" * bool(by_size)
    return [
        *section("At each size", by_size),
        *section(title, _overall(measurement, timing, rank)),
        *section("Launch-bound: as CUDA graph replays", _replays(view, measurement)),
        *section(f"Its {figures.EXTRA_MEMORY}", [Text(figures.memory_text(measurement))]),
    ]


def _overall(measurement: Measurement, timing: Timing, rank: str) -> list[Text]:
    noise = figures.interval_text(timing)
    return facts(
        ("median", f"{format_time(timing.median_us)} ({noise}, {timing.samples} samples)"),
        *_against(measurement.baselines_us, timing.median_us),
        ("rank", rank),
        ("once", figures.once_text(measurement)),
        ("in a loop", figures.loop_text(measurement)),
        ("memory", f"{measurement.gbps:,.0f} GB/s" if measurement.gbps else ""),
        ("compute", f"{measurement.tflops:,.1f} TFLOP/s" if measurement.tflops else ""),
        ("of the floor", format_percent(measurement.floor_share) * bool(measurement.floor_share)),
    )


def _replays(view: View, measurement: Measurement) -> list[Text]:
    if measurement.sizes:
        return _sideways(figures.size_table(measurement, view.dynamic, graph=True))
    if not (own := measurement.graph_us):
        return []
    return facts(("median", format_time(own)), *_against(measurement.graph_baselines_us, own))


def _against(baselines_us: dict[str, float], own_us: float) -> list[tuple[str, str]]:
    return [
        (figures.baseline_name(name), f"{format_time(time)}  ({format_percent(time / own_us)})")
        for name, time in baselines_us.items()
    ]


def _sideways(table: figures.Table) -> list[Text]:
    """With a column for each size, which suits a narrow pane."""
    sizes = [row for row in table[1:] if row[0] != figures.MEAN]
    lines = []
    for start in range(0, len(sizes), _SIZES_ABREAST):
        rows = list(zip(table[0], *sizes[start : start + _SIZES_ABREAST], strict=True))
        for place, (row, text) in enumerate(zip(rows, figures.aligned(rows), strict=True)):
            lines.append(Text(safe.clean(text), "" if place else "bold"))
            lines[-1].stylize("dim", 0, len(row[0]))
    return lines
