"""The Diff tab: what a kernel changed, in one column or two, with the changed words marked."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from rich.text import Text

from kerneltui.records.search import Candidate
from kerneltui.tui import wording
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.page import Page, remark
from kerneltui.tui.pages.syntax import Listing
from kerneltui.tui.safe import clean
from kerneltui.tui.view import Item, SessionView

ROOM_FOR_TWO = 100  # columns
_CONTEXT_LINES = 3
_STYLES = {"+": "green", "-": "red", "@": "cyan", " ": "dim"}
_WORDS = re.compile(r"\w+|\s+|.")
_ALIKE = 0.5  # lines that share less are marked as a whole
_LONGEST_MARKED = 1000  # characters: comparing words takes quadratic time


class Line(NamedTuple):
    """A line of a diff."""

    sign: str  # a key of _STYLES
    text: str
    number: int = 0
    other: str = ""  # the line that it replaces, or that replaces it


class Piece(NamedTuple):
    """The part of a line that one row of the screen shows."""

    line: Line
    start: int
    end: int
    column: int


Block = list[tuple[Line | None, Line | None]]  # old beside new; all changed, or none


def diff_page(view: SessionView, item: Item, width: int) -> Page:
    if item.kind != "candidate":
        return remark("Select a candidate to see what it changed.")
    new = view.session.candidates[item.id]
    marked = view.marked not in (None, new.id)
    base = view.marked if marked else new.parent
    if base is None:
        return remark("It has no parent. Press m on another candidate to compare with that one.")
    old = view.session.candidates[base]
    texts = (view.text(old.source), view.text(new.source), _values(old), _values(new))
    whole = _diff(*texts, 0)
    if not whole.text:
        return remark(f"The same source and tuned values as #{base}.")
    abreast = width >= ROOM_FOR_TWO if view.side_by_side is None else view.side_by_side
    shown = _diff(*texts, width) if abreast else whole
    added, removed = (whole.text.count(f"\n{sign}") for sign in "+-")
    note = f"+{added} −{removed} against {'marked' if marked else 'its parent'} #{base}"
    note += f" · {key_for('look.split')} {'one column' if abreast else 'two columns'}"
    return Page(shown, shown.text, note=note, to_copy=whole.text)


def _values(candidate: Candidate) -> str:
    return wording.tuned_values(candidate.tuned) or "the defaults"


@lru_cache(maxsize=8)
def _diff(old: str, new: str, old_values: str, new_values: str, width: int) -> "Diff":
    """With a width, in two columns."""
    blocks = list(_blocks(old, new))
    if old_values != new_values:
        change = (Line("-", old_values, 0, new_values), Line("+", new_values, 0, old_values))
        blocks = [[(Line("@", "@ tuned values @@"), None)], [change], *blocks]
    rows = (_abreast(block, width) if width else _stacked(block) for block in blocks)
    return Diff([row for block in rows for row in block])


@lru_cache(maxsize=8)
def _blocks(old: str, new: str) -> tuple[Block, ...]:
    before, after = (clean(text).expandtabs(4).splitlines() for text in (old, new))
    blocks: list[Block] = []
    for hunk in SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT_LINES):
        (_, top, _, new_top, _), (_, _, end, _, new_end) = hunk[0], hunk[-1]
        place = f"@ -{top + 1},{end - top} +{new_top + 1},{new_end - new_top} @@"
        blocks.append([(Line("@", place), None)])
        for kind, i, i_end, j, j_end in hunk:
            gone, come = "  " if kind == "equal" else "-+"
            pairs = zip_longest(before[i:i_end], after[j:j_end])
            blocks.append(
                [
                    (
                        None if left is None else Line(gone, left, i + n, right or ""),
                        None if right is None else Line(come, right, j + n, left or ""),
                    )
                    for n, (left, right) in enumerate(pairs, 1)
                ]
            )
    return tuple(blocks)


Row = tuple[str, list[Piece]]


def _stacked(block: Block) -> Iterator[Row]:
    lines = [old for old, _ in block if old] + [new for _, new in block if new and new.sign == "+"]
    for line in lines:
        yield line.sign + line.text, [Piece(line, 0, len(line.text), 1)]


def _abreast(block: Block, width: int) -> Iterator[Row]:
    """A changed line that is too long for its half goes on in the next row."""
    margin, half = len("123+"), (width - 1) // 2
    room = max(half - margin, 1)
    for pair in block:
        if pair[0] and pair[0].sign == "@":
            yield from _stacked([pair])
            continue
        longest = max((len(line.text) for line in pair if line and line.sign != " "), default=0)
        for start in range(0, longest or 1, room):
            cells, pieces = [], []
            for line, column in zip(pair, (0, half + 1), strict=True):
                if line is None:
                    cells.append("")
                    continue
                label = "" if start else f"{str(line.number or '')[-3:]}{line.sign}"
                shown = line.text[start : start + room]
                if line.sign == " " and len(line.text) > room:
                    shown = shown[:-1] + "›"
                cells.append(label.rjust(margin) + shown)
                pieces.append(Piece(line, start, start + room, column + margin))
            yield f"{cells[0]:{half}}│{cells[1]}", pieces


class Diff(Listing):
    """The rows of a diff. Words are compared only in the rows that are looked at."""

    def __init__(self, rows: list[Row]) -> None:
        super().__init__("\n".join(text for text, _ in rows))
        self._pieces = [pieces for _, pieces in rows] or [[]]

    def _colour(self, lines: list[Text], first: int) -> None:
        for row, pieces in zip(lines, self._pieces[first:], strict=False):
            row.style = "dim"
            for line, start, end, column in pieces:
                if line.sign == " ":
                    continue
                row.stylize(f"not dim {_STYLES[line.sign]}", column - 1, column + end - start)
                for left, right in _changed_words(line.text, line.other):
                    if left < end and right > start:
                        shift = column - start
                        row.stylize("reverse", max(left, start) + shift, min(right, end) + shift)


def _changed_words(text: str, other: str) -> list[tuple[int, int]]:
    if not other or len(text) + len(other) > _LONGEST_MARKED:
        return []
    words = list(_WORDS.finditer(text))
    matcher = SequenceMatcher(None, [word[0] for word in words], _WORDS.findall(other))
    changes = (words[i:j] for kind, i, j, *_ in matcher.get_opcodes() if kind != "equal")
    spans = [(run[0].start(), run[-1].end()) for run in changes if run]
    spans = [(left, right) for left, right in spans if text[left:right].strip()]
    return spans if sum(right - left for left, right in spans) <= _ALIKE * len(text.strip()) else []
