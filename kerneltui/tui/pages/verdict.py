"""The Verdict tab: what the judge found, with each error linked to its line."""

import re

from rich.text import Text

from kerneltui.present.figures import checked_sizes, format_error
from kerneltui.present.status import OLDER_JUDGE_NOTICE
from kerneltui.records.measurement import Measurement, Trial
from kerneltui.tui import safe, wording
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.exchange import silence
from kerneltui.tui.pages.page import Page, facts, prose, remark, section
from kerneltui.tui.pages.speed import speed_sections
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
    measurement = view.session.result(item.id)
    if measurement is None:
        return remark("It has not been judged yet.")
    *_, style = wording.standing(view, item.id)
    jump = f"{key_for('look.next_error')} jumps to the line"
    lines = verdict_lines(view, measurement, style, _rank(view, item.id))
    return prose(lines, jump if fault_lines(measurement) else "")


def verdict_lines(view: View, measurement: Measurement, style: str, rank: str) -> list[Text]:
    headline = Text(measurement.verdict.replace("_", " "), f"bold {style}")
    if measurement.line:
        headline += _link(Text(f"  at line {measurement.line}"), measurement.line)
    warnings = [line for text in _warnings(measurement) for line in safe.lines(text, "yellow")]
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


def _warnings(measurement: Measurement) -> list[str]:
    warnings = list(measurement.warnings)
    if measurement.is_outdated:
        warnings.append(OLDER_JUDGE_NOTICE)
    if measurement.under_floor:
        warnings.append("Under the floor: faster than this card should allow. Doubt this time.")
    if measurement.emulated and measurement.timing:
        warnings.append("Emulated on the CPU: this time says nothing about a GPU.")
    return warnings


def _rank(view: View, candidate: int) -> str:
    best = view.session.best
    if not (best and view.session.timing(candidate)):
        return "none: it was not `ok` on this session's present device"
    rank = f"{view.ranking.order.index(candidate) + 1} of {len(view.ranking.order)}"
    return rank + f"; ties with #{best.id}, within the noise" * view.session.ties_with_best(
        candidate
    )


def _trial(trial: Trial) -> tuple[str, Text]:
    if trial.skipped or trial.error is None:
        return trial.kind, safe.label(f"skipped: {trial.skipped}" if trial.skipped else "–", "dim")
    within = trial.bound is None or trial.error <= trial.bound
    figure = Text(f"{format_error(trial.error):7}", "" if within else "red")
    bound = "" if trial.bound is None else f" {'≤' if within else '>'} {format_error(trial.bound)}"
    return trial.kind, Text.assemble(
        figure, (bound, "dim"), ("" if trial.size is None else f" at {trial.size}", "dim")
    )


def _conditions(view: View, measurement: Measurement) -> list[Text]:
    reached = f"; it met {measurement.reached}" if measurement.reached else ""
    return facts(
        ("device", measurement.device),
        ("precision", f"{measurement.precision}{reached}" if measurement.precision else ""),
        (view.dynamic.name if view.dynamic else "", checked_sizes(measurement)),
        ("timed", "twice, since it looked like a new best" * measurement.retimed),
        ("copied", "from an earlier candidate with the same binary" * measurement.repeat),
    )
