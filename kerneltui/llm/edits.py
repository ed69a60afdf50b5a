"""Search-and-replace edits: finding them in a reply, and applying them to a file.

Only blanks are forgiven. An edit that could mean two places, or none, is refused with its cause.
"""

import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse, pairwise

from kerneltui.llm.fences import fenced_blocks
from kerneltui.records.text import one_line

OPENING = re.compile(r"^([ \t]*+)(?:<{5,}+ *+\w*+|[<-]{3,}+ *+SEARCH)>?[ \t]*+$", re.M | re.I)
DIVIDER = re.compile(r"^[ \t]*+={5,}+[ \t]*+$", re.M)
CLOSING = re.compile(r"^[ \t]*+(?:>{5,}+ *+\w*+|[>+]{3,}+ *+REPLACE)[ \t]*+$", re.M | re.I)
DIFFS = ("diff", "patch")  # as the language of a fenced block
_FENCE = re.compile(r"\s*+```[\w+]*+\s*+")
_GAP = "..."
_MOST_EDITS = 100

Lines = Sequence[str]


class EditFailed(ValueError):
    """The edits cannot be used. The message can be shown to the model."""


@dataclass(frozen=True)
class Edit:
    """Lines to find, and the lines to put in their place."""

    search: Lines
    replace: Lines


@dataclass(frozen=True)
class _Change:
    start: int
    end: int
    lines: Lines
    number: int


def span_of_edits(reply: str) -> tuple[int, int] | None:
    """From the first edit's start to the last one's end, or to the reply's if it has none."""
    if not (first := OPENING.search(reply)):
        return None
    *_, last = OPENING.finditer(reply)
    closing = CLOSING.search(reply, last.end())
    return first.start(), closing.end() if closing else len(reply)


def ends_inside_an_edit(reply: str) -> bool:
    openings = list(OPENING.finditer(reply))
    return bool(openings) and not CLOSING.search(reply, openings[-1].end())


def edits_in(reply: str) -> list[Edit]:
    """Its search-and-replace blocks, or else the hunks of its unified diffs."""
    _, *pieces = OPENING.split(reply)
    blocks = zip(pieces[::2], pieces[1::2], strict=True)
    edits = [_edit(number, *block) for number, block in enumerate(blocks, start=1)]
    if len(CLOSING.findall(reply)) > len(edits) > 0:
        raise EditFailed("An edit lacks its `<<<<<<< SEARCH` line.")
    return edits or list(_hunks(reply))


def apply_edits(source: str, edits: Sequence[Edit]) -> str:
    """All to the file as it is. If that fails, each to what the one before it left."""
    if len(edits) > _MOST_EDITS:
        raise EditFailed(f"There are more than {_MOST_EDITS} edits. Write the whole file.")
    lines, numbered = source.split("\n"), list(enumerate(edits, start=1))
    try:
        lines = _changed(lines, [_locate(lines, *each) for each in numbered])
    except EditFailed as error:
        try:
            for each in numbered:
                lines = _changed(lines, [_locate(lines, *each)])
        except EditFailed:
            raise error from None
    if (edited := "\n".join(lines)).split() == source.split():
        raise EditFailed("The edits change nothing.")
    return edited


def _edit(number: int, indent: str, text: str) -> Edit:
    body, *after = CLOSING.split(text, maxsplit=1)
    if not after:
        raise EditFailed(f"Edit {number} does not end with a `>>>>>>> REPLACE` line.")
    if len(halves := DIVIDER.split(body)) != 2:
        raise EditFailed(f"Edit {number} must have exactly one `=======` line.")
    kept = (filterfalse(_FENCE.fullmatch, half.split("\n")[1:-1]) for half in halves)
    return Edit(*([line.removeprefix(indent).rstrip() for line in half] for half in kept))


def _hunks(reply: str) -> Iterator[Edit]:
    """A model's line numbers are seldom right, so only a hunk's lines tell its place."""
    for block in fenced_blocks(reply):
        if block.language in DIFFS:
            text = re.sub(r"^(?:diff |index |--- |\+\+\+ |\\ ).*+\n?", "", block.text, flags=re.M)
            for hunk in filter(str.strip, re.split(r"^@@.*+\n?", text, flags=re.M)):
                marked = [(line[:1], re.sub("^[-+ ]", "", line)) for line in hunk.splitlines()]
                yield Edit(*([line for mark, line in marked if mark != other] for other in "+-"))


def _locate(lines: Lines, number: int, edit: Edit) -> _Change:
    search, replace = _trimmed(edit.search), _trimmed(edit.replace)
    gaps = [place for place, line in enumerate(search) if line.strip() == _GAP]
    head, tail = (search[: gaps[0]], search[gaps[0] + 1 :]) if gaps else (search, [])
    try:
        if any(line.strip() == _GAP for line in replace):
            raise EditFailed("has `...` in its REPLACE part, where every line must be written out")
        if not _trimmed(head) or gaps[1:] or (gaps and not tail):
            raise EditFailed("needs lines to search for, with at most one `...` between them")
        if not search[1:] and not _loosely(lines, search):
            return _within_a_line(lines, number, search[0].strip(), "\n".join(replace).strip())
        exact = _exactly(lines, head)
        start, end = _only(exact or _loosely(lines, head), lines, head)
        if tail:
            rest = lines[end:]
            ends = _exactly(rest, tail)[:1] if exact else []
            end += _only(ends or _loosely(rest, tail), rest, tail)[1]
    except EditFailed as error:
        raise EditFailed(f"Edit {number} {error}.") from None
    written, found = _indent(search[0]), _indent(lines[start])
    if edit.search[0].strip() and edit.search[-1].strip():  # its blank lines are then its own
        replace = edit.replace
    shifted = [found + line.removeprefix(written) if line else line for line in replace]
    return _Change(start, end, replace if exact else shifted, number)


def _exactly(lines: Lines, wanted: Lines) -> list[tuple[int, int]]:
    return _places(list(enumerate(lines)), wanted, str.rstrip)


def _loosely(lines: Lines, wanted: Lines) -> list[tuple[int, int]]:
    """Whatever the indentation, the blank lines and the width of each gap."""
    filled = [(place, line) for place, line in enumerate(lines) if line.strip()]
    return _places(filled, list(filter(str.strip, wanted)), _squeezed)


def _places(
    lines: Sequence[tuple[int, str]], wanted: Lines, key: Callable[[str], str]
) -> list[tuple[int, int]]:
    """The first two, as the first line and the one after the last."""
    text = "\n".join(["", *(key(line) for _, line in lines), ""])
    sought, places = "\n".join(["", *map(key, wanted), ""]), list[tuple[int, int]]()
    found = text.find(sought)
    while found >= 0 and len(places) < 2:
        at = text.count("\n", 0, found)
        places.append((lines[at][0], lines[at + len(wanted) - 1][0] + 1))
        found = text.find(sought, found + 1)
    return places


def _squeezed(line: str) -> str:
    return " ".join(line.split())


def _within_a_line(lines: Lines, number: int, old: str, new: str) -> _Change:
    """Never within a name or a number: `N = 1` is not in `BN = 128`."""
    before = r"(?<![\w.])" if re.match(r"\w", old) else ""
    after = r"(?![\w.])" if re.match(r"\w", old[-1]) else ""
    pattern = re.compile(before + re.escape(old) + after)
    places = [(at, m.start()) for at, line in enumerate(lines) for m in pattern.finditer(line)]
    at, column = _only(places, lines, [old])
    return _Change(at, at + 1, [lines[at][:column] + new + lines[at][column + len(old) :]], number)


def _only(places: Sequence[tuple[int, int]], lines: Lines, wanted: Lines) -> tuple[int, int]:
    if len(places) == 1:
        return places[0]
    if places:
        raise EditFailed(
            f"searches for lines that occur more than once, starting {_quoted(wanted[0])}. "
            "Add neighbouring lines until they occur only once"
        )
    known = set(map(_squeezed, lines))
    for line in map(_squeezed, wanted):
        if line and line not in known:
            near = difflib.get_close_matches(line[:200], (other[:200] for other in known), n=1)
            hint = f". The nearest is {_quoted(near[0])}" if near else ""
            raise EditFailed(f"searches for a line that is not there: {_quoted(line)}{hint}")
    raise EditFailed(
        f"searches for lines that do not follow each other like that, starting {_quoted(wanted[0])}"
    )


def _changed(lines: Lines, changes: list[_Change]) -> list[str]:
    changes, result = sorted(changes, key=lambda change: change.start), list(lines)
    for first, second in pairwise(changes):
        if second.start < first.end:
            raise EditFailed(f"Edits {first.number} and {second.number} overlap. Join them.")
    for change in reversed(changes):
        result[change.start : change.end] = change.lines
    return result


def _trimmed(lines: Lines) -> Lines:
    filled = [place for place, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _quoted(line: str) -> str:
    return f"`{one_line(line, 160)}`"
