"""The Verdict tab: what the judge found and timed, with each error linked to its line."""

import re

from rich.text import Text

from kerneltui.present import figures
from kerneltui.present.figures import (
    checked_sizes,
    format_error,
    format_factor,
    format_percent,
    format_time,
)
from kerneltui.present.names import baseline_name
from kerneltui.present.status import doubts_about
from kerneltui.records.measurement import Measurement, Timing, Trial
from kerneltui.records.text import first_line
from kerneltui.tui import safe, wording
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.exchange import silence
from kerneltui.tui.pages.page import Page, facts, prose, remark, section
from kerneltui.tui.view import Item, SessionView

_ERROR_PLACE = re.compile(r"^line (\d{1,7}): ?(.*)", re.M)  # as the judge begins each error
_SIZES_ABREAST = 4  # what the pane holds in a terminal of 80 columns


def fault_lines(measurement: Measurement | None) -> dict[int, str]:
    """The lines that its verdict names, in order, each with what is said of it."""
    if measurement is None:
        return {}
    found: dict[int, list[str]] = {}
    for line, message in _ERROR_PLACE.findall(measurement.reason):
        found.setdefault(int(line), []).append(message)
    if measurement.line:
        found.setdefault(measurement.line, [first_line(measurement.reason)])
    return {line: safe.one_line("; ".join(dict.fromkeys(found[line]))) for line in sorted(found)}


def verdict_page(view: SessionView, item: Item) -> Page:
    if item.kind == "call":
        return prose(safe.lines(silence(view, view.session.calls[item.id])))
    if item.kind != "candidate":
        return remark("Select a candidate to see its verdict.")
    measurement = view.session.result(item.id)
    if measurement is None:
        return remark("It has not been judged yet.")
    *_, style = wording.standing(view, item.id)
    jump = f"{key_for('look.next_error')} jumps to the line"
    lines = verdict_lines(view, measurement, style, _rank(view, item.id))
    return prose(lines, jump if fault_lines(measurement) else "")


def verdict_lines(view: SessionView, measurement: Measurement, style: str, rank: str) -> list[Text]:
    headline = Text(measurement.verdict.words, f"bold {style}")
    if measurement.line:
        headline += _link(Text(f"  at line {measurement.line}"), measurement.line)
    warnings = [line for text in doubts_about(measurement) for line in safe.lines(text, "yellow")]
    return [
        headline,
        *_reason(measurement.reason),
        *warnings,
        *speed_sections(view, measurement, rank),
        *section("Error on each kind of input", facts(*map(_trial, measurement.worst_trials))),
        *section("Judged", _conditions(view, measurement)),
    ]


def _reason(reason: str) -> list[Text]:
    lines = safe.lines(reason) if reason else []
    return [
        _link(line, int(place[1])) if (place := _ERROR_PLACE.search(line.plain)) else line
        for line in lines
    ]


def _link(text: Text, line: int) -> Text:
    text.stylize("red")
    text.apply_meta({"line": line})
    return text


def _rank(view: SessionView, candidate: int) -> str:
    best = view.session.best
    if not (best and view.session.timing(candidate)):
        return "none: it was not `ok` on this session's present device"
    rank = f"{view.ranking.order.index(candidate) + 1} of {len(view.ranking.order)}"
    is_tied = view.session.ties_with_best(candidate)
    return f"{rank}; ties with #{best.id}, within the noise" if is_tied else rank


def _trial(trial: Trial) -> tuple[str, Text]:
    if trial.skipped or trial.error is None:
        return trial.kind, safe.label(f"skipped: {trial.skipped}" if trial.skipped else "–", "dim")
    within = trial.bound is None or trial.error <= trial.bound
    figure = Text(f"{format_error(trial.error):7}", "" if within else "red")
    bound = "" if trial.bound is None else f" {'≤' if within else '>'} {format_error(trial.bound)}"
    return trial.kind, Text.assemble(
        figure, (bound, "dim"), ("" if trial.size is None else f" at {trial.size}", "dim")
    )


def _conditions(view: SessionView, measurement: Measurement) -> list[Text]:
    reached = f"; it met {measurement.reached}" if measurement.reached else ""
    return facts(
        ("device", measurement.device),
        ("precision", f"{measurement.precision}{reached}" if measurement.precision else ""),
        (view.dynamic.label if view.dynamic else "", checked_sizes(measurement)),
        ("timed", "twice, since it looked like a new best" if measurement.retimed else ""),
        ("copied", "from an earlier candidate with the same binary" if measurement.repeat else ""),
    )


def speed_sections(view: SessionView, measurement: Measurement, rank: str) -> list[Text]:
    if (timing := measurement.timing) is None:
        return []
    title = "Emulated time" if measurement.emulated else "Time"
    by_size = _sideways(figures.size_table(measurement, view.dynamic))
    title += ": the geometric mean" if by_size else ""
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
        ("of the floor", format_percent(share) if (share := measurement.floor_share) else ""),
    )


def _replays(view: SessionView, measurement: Measurement) -> list[Text]:
    if measurement.sizes:
        return _sideways(figures.size_table(measurement, view.dynamic, graph=True))
    if not (own := measurement.graph_us):
        return []
    return facts(("median", format_time(own)), *_against(measurement.graph_baselines_us, own))


def _against(baselines_us: dict[str, float], own_us: float) -> list[tuple[str, str]]:
    return [
        (baseline_name(name), f"{format_time(time)}  ({format_factor(time / own_us)})")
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
