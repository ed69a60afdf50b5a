"""Printing JSON and tables."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from kerneltui.records.text import printable, redact

_PIPED_WIDTH, _NARROWEST = 400, 20
_GAP = "  "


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
