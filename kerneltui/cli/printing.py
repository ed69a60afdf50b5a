"""Printing JSON and tables."""

import json
import sys
from collections.abc import Iterable, Sequence

from kerneltui.records.text import printable, redact

_PIPED_WIDTH = 400


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Only the last column gives way in a narrow terminal."""
    from rich.console import Console  # only tables wait for it
    from rich.table import Column, Table
    from rich.text import Text

    fixed = [Column(heading, no_wrap=True) for heading in headings[:-1]]
    table = Table(*fixed, Column(headings[-1], overflow="fold"), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable("" if cell is None else str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def say(text: str, as_json: bool = False) -> None:
    """With --json, standard output holds the JSON alone."""
    print(printable(redact(text)), file=sys.stderr if as_json else sys.stdout, flush=True)
