"""JSON objects in running text, with the slips that models make."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

# These two bound the work on any input.
_MOST_OBJECTS = 500
_LONGEST_OBJECT = 20_000

_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_COMMENT = r"//[^\n]*+"
_FLAT = rf"{_STRING}|{_COMMENT}|[^\"'{{}}]"
_START = re.compile(r"""\{\s*+(?:["']|//|\w++\s*+:)""")
_OBJECT = re.compile(rf"\{{(?:{_FLAT}|\{{(?:{_FLAT})*+\}})*+\}}", re.S)
_SLIP = re.compile(
    rf"(?P<string>{_STRING})|(?P<word>\w++)(?P<colon>\s*+:)?"
    rf"|{_COMMENT}|,(?=\s*+(?:{_COMMENT}\s*+)?[}}\]])",
    re.S,
)
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt\'])|[\\"]')
_MENDED_ESCAPES = {"\\": "\\\\", '"': '\\"', "\\'": "'"}


def objects_in(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Each object that nests one level at most, with its start and end, outer before inner."""
    for start in itertools.islice(_START.finditer(text), _MOST_OBJECTS):
        if found := _OBJECT.match(text, start.start(), start.start() + _LONGEST_OBJECT):
            try:
                fields = json.loads(_SLIP.sub(_mend, found[0]), strict=False)
            except (ValueError, RecursionError):
                continue
            yield found.start(), found.end(), fields


def _mend(slip: re.Match[str]) -> str:
    """Single quotes, stray backslashes and bare keys are mended; comments and last commas go."""
    if string := slip["string"]:
        inner = _ESCAPE.sub(lambda it: _MENDED_ESCAPES.get(it[0], it[0]), string[1:-1])
        return f'"{inner}"'
    if word := slip["word"]:
        return f'"{word}":' if slip["colon"] else word
    return ""
