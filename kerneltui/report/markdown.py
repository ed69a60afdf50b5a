"""A document as CommonMark with tables, in which no text can become markup or a link."""

import re
from collections.abc import Iterator

from kerneltui.records.text import fenced, printable, redact
from kerneltui.report.blocks import Block, Code, Fold, Paragraph, Section, Table, Tiles

_MARKUP = re.compile(r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])|#(?!\d)")
_OPENS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")
# Sites turn addresses and @names into links even when they are escaped, but never in code.
_ADDRESS = re.compile(r"((?<![\w.+-])[\w.+-]*?(?:://|www\.|@)[\w./:@%+=?#-]*)", re.I)


def as_markdown(document: Section) -> str:
    return "\n\n".join(_rendered(document, 1)) + "\n"


def _rendered(block: Block, depth: int) -> Iterator[str]:
    match block:
        case Section() | Fold():
            yield f"{'#' * min(depth, 6)} {_text(block.title)}"
            if isinstance(block, Fold):
                yield _text(block.remark)
            for inner in block.blocks:
                yield from _rendered(inner, depth + 1)
        case Paragraph():
            yield f"> {_text(block.text)}" if block.kind == "warning" else _text(block.text)
        case Tiles() if block.tiles:
            yield "\n".join(f"- **{_text(t.figure)}** {_text(t.label)}" for t in block.tiles)
        case Table():
            yield _table(block)
        case Code():
            yield fenced(redact(printable(block.text)), block.language)


def _text(text: str) -> str:
    parts = _ADDRESS.split(" ".join(redact(printable(text)).split()))
    line = "".join(
        f"`{part}`" if place % 2 else _MARKUP.sub(r"\\\g<0>", part)
        for place, part in enumerate(parts)
    )
    return _OPENS_A_BLOCK.sub(r"\1\\", line)


def _table(table: Table) -> str:
    rule = ["---" if place in table.words else "--:" for place in range(len(table.headings))]
    body = ([_text(cell.text) for cell in row] for row in table.rows)
    rows = ([_text(heading) for heading in table.headings], rule, *body)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
