"""Changing parts of a Python file, and leaving the rest of its text as it is."""

import ast
import re
from collections.abc import Iterable

Place = tuple[int, int]  # a line and a byte, as `ast` counts them
Edit = tuple[Place, Place, str]  # from, to, and the new text


def replacing(node: ast.stmt | ast.expr, text: str) -> Edit:
    return (node.lineno, node.col_offset), _end(node), text


def following(node: ast.stmt, text: str) -> Edit:
    return _end(node), _end(node), text


def edited(text: str, edits: Iterable[Edit]) -> str:
    data = text.encode(errors="replace")
    offsets = [0, 0, *(found.end() for found in re.finditer(b"\n", data))]  # by line, from 1
    for (line, column), (last_line, last_column), new in sorted(edits, reverse=True):
        start, end = offsets[line] + column, offsets[last_line] + last_column
        data = data[:start] + new.encode(errors="replace") + data[end:]
    return data.decode()


def _end(node: ast.stmt | ast.expr) -> Place:
    assert node.end_lineno and node.end_col_offset
    return node.end_lineno, node.end_col_offset
