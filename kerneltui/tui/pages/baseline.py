"""The user's baseline in the source pane: its verdict, or on any other tab its code."""

from rich.text import Text

from kerneltui.present.figures import format_percent, format_time
from kerneltui.records.comparison import compared
from kerneltui.tui import safe, wording
from kerneltui.tui.pages.page import Page, prose, remark
from kerneltui.tui.pages.reference import python_page
from kerneltui.tui.pages.verdict import verdict_lines
from kerneltui.tui.view import View


def baseline_page(view: View, tab: str) -> Page:
    session = view.session
    if session.baseline and tab != "Verdict":
        return python_page(session.baseline)
    if (measurement := session.baseline_measurement) is None:
        return remark("It has not been measured yet.")
    *_, style = wording.baseline_standing(view)
    lines = verdict_lines(view, compared(measurement, session.setup), style, rank="")
    return prose(lines, "the time to beat" if session.user_baseline else "not the time to beat")


def heading(view: View) -> Text:
    baseline, timed = view.session.baseline, view.session.user_baseline
    glyph, word, style = wording.baseline_standing(view)
    line = Text.assemble(("Baseline ", "bold"), (f"{glyph} {word}", style))
    if timed:
        time = "emulated " * timed.emulated + format_time(timed.time_us)
        line.append(f"  {time}  {format_percent(timed.speedup)} of torch")
    return Text.assemble(line, "  ", safe.label(baseline.main if baseline else "", "dim"))
