"""The Verdict tab: what the judge found, with each error linked to its line."""

import re

from rich.text import Text

from kerneltui.records.measurement import Measurement, Trial
from kerneltui.records.text import format_error, format_percent, format_time
from kerneltui.tui import safe, wording
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.exchange import silence
from kerneltui.tui.pages.page import Page, facts, prose, remark, section
from kerneltui.tui.view import Item, View

_ERROR_PLACE = re.compile(r"^line (\d{1,7}):", re.M)  # as the judge begins each error


def fault_lines(measurement: Measurement | None) -> list[int]:
    if measurement is None:
        return []
    named = {int(line) for line in _ERROR_PLACE.findall(measurement.reason)}
    return sorted(named | ({measurement.line} if measurement.line else set()))


def verdict_page(view: View, item: Item) -> Page:
    if item.kind == "call":
        return prose(safe.lines(silence(view, view.session.calls[item.id])))
    if item.kind != "candidate":
        return remark("Select a candidate to see its verdict.")
    measurement = view.session.measurement(item.id)
    if measurement is None:
        return remark("It has not been judged yet.")
    *_, style = wording.standing(view, item.id)
    headline = Text(measurement.verdict.replace("_", " "), f"bold {style}")
    if measurement.line:
        headline += _link(Text(f"  at line {measurement.line}"), measurement.line)
    warnings = [line for text in _warnings(measurement) for line in safe.lines(text, "yellow")]
    lines = [
        headline,
        *_reason(measurement.reason),
        *warnings,
        *section("Emulated time" if measurement.emulated else "Time", _speed(view, item.id)),
        *section("Error on each kind of input", facts(*map(_trial, measurement.trials))),
        *section("Judged", _conditions(measurement)),
    ]
    jump = f"{key_for('look.next_error')} jumps to the line"
    return prose(lines, jump if fault_lines(measurement) else "")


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


def _warnings(measurement: Measurement) -> list[str]:
    warnings = list(measurement.warnings)
    if measurement.under_floor:
        warnings.append("Under the floor: faster than this card should allow. Doubt this time.")
    if measurement.emulated and measurement.timing:
        warnings.append("Emulated on the CPU: this time says nothing about a GPU.")
    return warnings


def _speed(view: View, candidate: int) -> list[Text]:
    measurement, best = view.session.measurement(candidate), view.session.best
    if measurement is None or (timing := measurement.timing) is None:
        return []
    noise = f"{format_time(timing.low_us)} to {format_time(timing.high_us)}"
    rank = "none: it was not `ok` on this session's present device"
    if best and view.session.timing(candidate):
        rank = f"{view.ranking.order.index(candidate) + 1} of {len(view.ranking.order)}"
        rank += f"; ties with #{best.id}, within the noise" * view.session.ties_with_best(candidate)
    baselines = (
        (f"torch {name}", f"{format_time(time)}  ({format_percent(time / timing.median_us)})")
        for name, time in measurement.baselines_us.items()
    )
    return facts(
        ("median", f"{format_time(timing.median_us)} ({noise}, {timing.samples} samples)"),
        *baselines,
        ("rank", rank),
        ("memory", f"{measurement.gbps:,.0f} GB/s" if measurement.gbps else ""),
        ("compute", f"{measurement.tflops:,.1f} TFLOP/s" if measurement.tflops else ""),
        ("of the floor", format_percent(measurement.floor_share) * bool(measurement.floor_share)),
    )


def _trial(trial: Trial) -> tuple[str, Text]:
    if trial.skipped or trial.error is None:
        return trial.kind, safe.label(f"skipped: {trial.skipped}" if trial.skipped else "–", "dim")
    within = trial.bound is None or trial.error <= trial.bound
    figure = Text(f"{format_error(trial.error):7}", "" if within else "red")
    bound = "" if trial.bound is None else f" {'≤' if within else '>'} {format_error(trial.bound)}"
    return trial.kind, Text.assemble(figure, (bound, "dim"))


def _conditions(measurement: Measurement) -> list[Text]:
    reached = f"; it met {measurement.reached}" if measurement.reached else ""
    return facts(
        ("device", measurement.device),
        ("precision", f"{measurement.precision}{reached}" if measurement.precision else ""),
        ("timed", "twice, since it looked like a new best" * measurement.retimed),
        ("copied", "from an earlier candidate with the same binary" * measurement.repeat),
    )
