"""The header library that candidates include as `<kerneltui/v1/NAME.cuh>`.

Stored kernels must build as they did, so the code of a released version never changes, and a test
pins it. To change it, copy `v1` to `v2`, rename `v1` and `V1` in the copy and in the emulator's
stand-in, and point `LATEST` at it. Both versions are then shipped.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

FOLDER = Path(__file__).parent / "include"
LATEST = "kerneltui/v1"
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](kerneltui/v\d+/\w+\.cuh)[>"]', re.MULTILINE)


@functools.cache
def headers() -> dict[str, str]:
    """By the name that includes them."""
    paths = sorted(FOLDER.glob("kerneltui/*/*.cuh"))
    return {path.relative_to(FOLDER).as_posix(): path.read_text("utf-8") for path in paths}


def used_by(source: str) -> dict[str, str]:
    """The headers that a source includes, directly or not. Each comes after those that it needs."""

    def walk(text: str) -> Iterator[str]:
        for name in INCLUDE.findall(text):
            if name in headers():
                yield from walk(headers()[name])
                yield name

    return {name: headers()[name] for name in walk(source)}
