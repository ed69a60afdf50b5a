"""Printing JSON and tables."""

import codecs
import io
import json
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from kerneltui.records.text import printable, redact

_PIPED_WIDTH, _NARROWEST = 400, 20
_GAP = "  "
_STAND_INS = {
    sign: plain
    for plain, signs in {
        "-": "–—−─━╴╶▁▂",
        "|": "│┃▌▐▏▕▎▊",
        "#": "█▇▆▉▓",
        "=": "▃▄▅▒▋▍▀",
        ".": "…·░○◌◐",
        "*": "★●•◆✎",
        "x": "×✗✘",
        "v": "✓✔▾▼↓",
        "^": "▴▲↑",
        ">": "›▸▶→≥↳",
        "<": "◂←≤",
        "~": "≈",
        "u": "µ",
        "!": "⚑",
    }.items()
    for sign in signs
}


def fit_encoding() -> None:
    """Outside UTF-8, a sign that cannot be written becomes ASCII of the same width."""
    codecs.register_error("stand-in", _stand_in)
    for stream in (sys.stdout, sys.stderr):  # the workbench draws on the second
        if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
            stream.reconfigure(errors="stand-in")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    from rich.cells import cell_len

    assert isinstance(error, UnicodeEncodeError)
    sign = error.object[error.start]
    kinds = {"BOX": "+", "BRAILLE": " " if sign == "\u2800" else "."}  # frames, and plots
    plain = _STAND_INS.get(sign) or kinds.get(unicodedata.name(sign, "").partition(" ")[0])
    bare = unicodedata.normalize("NFKD", sign)[0]  # of é, or of a superscript
    return plain or (bare if bare.isascii() else "?") * cell_len(sign), error.start + 1


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Only the last column gives way in a narrow terminal."""
    from rich.cells import cell_len, set_cell_size  # rich's own table takes a second for 2,000 rows

    table = [
        [" ".join(printable("" if cell is None else str(cell)).splitlines()) for cell in row]
        for row in (headings, *rows)
    ]
    widths = [max(cell_len(row[column]) for row in table) for column in range(len(headings) - 1)]
    margin = sum(widths) + len(_GAP) * len(widths)
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH
    room = max(columns - margin, _NARROWEST)
    for *fixed, last in table:
        folded = textwrap.wrap(last, room) if len(last) > room else [last]
        cells = [*map(set_cell_size, fixed, widths), f"\n{'':{margin}}".join(folded)]
        print(_GAP.join(cells).rstrip())


def say(text: str, as_json: bool = False) -> None:
    """With --json, standard output holds the JSON alone."""
    print(printable(redact(text)), file=sys.stderr if as_json else sys.stdout, flush=True)
