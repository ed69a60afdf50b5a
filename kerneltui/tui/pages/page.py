"""A page, and the few shapes that pages are built from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from kerneltui.tui import safe


@dataclass(frozen=True)
class Page:
    """What one tab shows."""

    lines: Sequence[Text]
    text: str  # what is copied and searched; line for line with `lines`
    wrap: bool = False
    numbered: bool = False
    faults: frozenset[int] = frozenset()  # line numbers to flag
    heat: Mapping[int, float] = field(default_factory=dict)  # each line's share of the stalls
    remarks: Mapping[int, Text] = field(default_factory=dict)  # beside these lines
    to_copy: str = ""  # if that is not `text`
    note: str = ""  # for the pane's bottom border
    growing: bool = False  # a model is still writing it


def prose(lines: Iterable[Text], note: str = "", *, growing: bool = False) -> Page:
    body = list(lines)
    return Page(body, "\n".join(line.plain for line in body), True, note=note, growing=growing)


def remark(text: str) -> Page:
    """Why there is nothing to show."""
    return Page(safe.lines(text, "dim"), "", wrap=True)


def section(title: str, body: Iterable[Text]) -> list[Text]:
    """Nothing at all, if the body is empty."""
    lines = list(body)
    return [Text(), safe.label(title, "bold blue"), *lines] if lines else []


def facts(*pairs: tuple[str, str | Text | None]) -> list[Text]:
    """Labels and values in two columns. Empty values are left out."""
    shown = [(safe.one_line(name), value) for name, value in pairs if value]
    width = max((len(name) for name, _ in shown), default=0) + 2
    return [
        Text.assemble(
            (name.ljust(width), "dim"), safe.one_line(value) if isinstance(value, str) else value
        )
        for name, value in shown
    ]
