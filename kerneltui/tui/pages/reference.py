"""The Python of a search: the problem, under what tracing it found, and the user's baseline."""

from functools import lru_cache

from rich.text import Text

from kerneltui.plan.names import name_lines
from kerneltui.present.figures import problem_notices, speed_text
from kerneltui.present.status import baseline_role
from kerneltui.records.comparison import compared
from kerneltui.records.problem import PythonSource
from kerneltui.tui import safe, wording
from kerneltui.tui.pages.page import Page, prose, remark
from kerneltui.tui.pages.verdict import verdict_lines
from kerneltui.tui.view import SessionView


def reference_page(view: SessionView) -> Page:
    origin, setup = view.session.origin, view.session.setup
    problem, info = origin.problem, setup.problem if setup else view.session.info
    found = [
        *name_lines(info.model_copy(update={"scalars": {}})),
        *(problem_notices(setup) if setup else ()),
        *(f"--set {name}={value}" for name, value in problem.overrides.items()),
        *(["these are the emulator's small shapes"] if info.tensors != origin.info.tensors else []),
        *(setup.notes if setup else ()),
    ]
    return python_page(problem, "\n".join(f"# {safe.one_line(fact)}" for fact in found))


def python_page(source: PythonSource, preface: str = "") -> Page:
    """The main file, and then those that it imports."""
    parts = [preface, source.text]
    parts += [f"# {name}\n{text}" for name, text in source.files.items() if name != source.main]
    text = safe.clean("\n\n".join(part.rstrip("\n") for part in parts if part))
    return Page(python_lines(text), text, note=source.main)


@lru_cache(maxsize=2)
def python_lines(text: str) -> list[Text]:
    from rich.syntax import Syntax  # Pygments would delay the first paint

    coloured = Syntax("", "python", theme="ansi_dark").highlight(text.expandtabs(4))
    return list(coloured.split("\n"))


def baseline_page(view: SessionView, tab: str) -> Page:
    session = view.session
    if session.baseline and tab != "Verdict":
        return python_page(session.baseline)
    if (measurement := session.baseline_measurement) is None:
        return remark("It has not been measured yet.")
    *_, style = wording.baseline_standing(view)
    lines = verdict_lines(view, compared(measurement, session.setup), style, rank="")
    return prose(lines, baseline_role(measurement))


def baseline_heading(view: SessionView) -> Text:
    baseline, timed = view.session.baseline, view.session.user_baseline
    glyph, word, style = wording.baseline_standing(view)
    line = Text.assemble(("Baseline ", "bold"), (f"{glyph} {word}", style))
    if timed:
        speed = speed_text(compared(timed, view.session.setup))
        line.append(f"  {'emulated ' if timed.emulated else ''}{safe.one_line(speed)}")
    return Text.assemble(line, "  ", safe.label(baseline.main if baseline else "", "dim"))
