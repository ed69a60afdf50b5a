"""The Torch tab: the problem's own code, under what tracing it found."""

from functools import lru_cache

from rich.text import Text

from kerneltui.plan.names import name_lines
from kerneltui.present.figures import problem_notices
from kerneltui.records.problem import PythonSource
from kerneltui.tui import safe
from kerneltui.tui.pages.page import Page
from kerneltui.tui.view import View


def reference_page(view: View) -> Page:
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
