"""The Torch tab: the problem's own code, under what tracing it found."""

from functools import lru_cache

from rich.text import Text

from kerneltui.tui import safe
from kerneltui.tui.pages.page import Page
from kerneltui.tui.view import View


def reference_page(view: View) -> Page:
    origin, setup = view.session.origin, view.session.setup
    problem, info = origin.problem, setup.problem if setup else origin.info
    found = [
        *(f"{tensor.name}: {tensor.dtype}{list(tensor.shape)}" for tensor in info.tensors.values()),
        *(f"--set {name}={value}" for name, value in problem.overrides.items()),
        *(["these are the emulator's small shapes"] if info != origin.info else []),
        *(setup.notes if setup else ()),
    ]
    parts = ["\n".join(f"# {safe.one_line(fact)}" for fact in found), problem.text]
    parts += [f"# {name}\n{text}" for name, text in problem.files.items() if name != problem.main]
    text = safe.clean("\n\n".join(part.rstrip("\n") for part in parts))
    return Page(python_lines(text), text, note=problem.main)


@lru_cache(maxsize=2)
def python_lines(text: str) -> list[Text]:
    from rich.syntax import Syntax  # Pygments would delay the first paint

    coloured = Syntax("", "python", theme="ansi_dark").highlight(text.expandtabs(4))
    return list(coloured.split("\n"))
