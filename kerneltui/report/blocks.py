"""A document before it has a format. Every string in it is plain text, which a renderer escapes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["", "good", "bad", "quiet"]  # only ever repeats what the words say


@dataclass(frozen=True)
class Paragraph:
    """A run of text."""

    text: str
    kind: Literal["plain", "lead", "aside", "warning"] = "plain"


@dataclass(frozen=True)
class Tile:
    """One headline figure."""

    figure: str
    label: str


@dataclass(frozen=True)
class Tiles:
    """A row of headline figures."""

    tiles: Sequence[Tile]


@dataclass(frozen=True)
class Cell:
    """A table's cell, perhaps with a bar behind it."""

    text: str
    tone: Tone = ""
    bar: float | None = None  # from 0 to 1


@dataclass(frozen=True)
class Table:
    """Rows of cells under headings."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    words: frozenset[int]  # the columns that are not figures


@dataclass(frozen=True)
class Code:
    """A listing."""

    text: str
    language: Literal["cuda", "python", "diff", "text"]


@dataclass(frozen=True)
class PlotPoint:
    """A point of a plot, with the text that describes it."""

    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Series:
    """One curve or set of dots."""

    name: str
    points: Sequence[PlotPoint]
    style: Literal["steps", "dashed steps", "dots"] = "steps"


@dataclass(frozen=True)
class Plot:
    """Speed-up against rounds or tokens. Its figures are always in a table as well."""

    title: str
    across: Literal["round", "tokens"]
    series: Sequence[Series]
    levels: Sequence[tuple[str, float]] = ()


@dataclass(frozen=True)
class Fold:
    """Detail that a page keeps shut until it is wanted."""

    title: str
    remark: str
    blocks: Sequence["Block"]
    tone: Tone = ""


@dataclass(frozen=True)
class Section:
    """Blocks under a title."""

    title: str
    blocks: Sequence["Block"]


Block = Paragraph | Tiles | Table | Code | Plot | Fold | Section


def table(
    headings: Sequence[str], rows: Iterable[Sequence[str | Cell]], words: Iterable[int] = (0,)
) -> list[Block]:
    """Without the columns that are empty; with no rows, nothing."""
    cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    kept = [place for place in range(len(headings)) if any(row[place].text for row in cells)]
    if not kept:
        return []
    return [
        Table(
            [headings[place] for place in kept],
            [[row[place] for place in kept] for row in cells],
            frozenset(kept.index(place) for place in words if place in kept),
        )
    ]


def section(title: str, blocks: Sequence[Block]) -> list[Block]:
    """With no content, nothing."""
    return [Section(title, blocks)] if blocks else []


def asides(*texts: str) -> list[Block]:
    return [Paragraph(text, "aside") for text in texts if text]
