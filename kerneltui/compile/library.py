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

_INCLUDE = re.compile(r'#\s*include\s*[<"](kerneltui/v\d+/\w+\.cuh)[>"]')

_DOCUMENTED = re.compile(
    r"^(?P<comment>(?:(?P<indent> *)///.*\n)+)"
    r"(?P<declaration>(?s:.)*?)(?:(?<=\))(?: const)? \{|(?P<opens> \{\n)|;\n)",
    re.MULTILINE,
)
_TAG = re.compile(r"\[sm_(\d+)\] ?")
_NOISE = re.compile(r"KT_FN |__host__ __device__ |detail::")


@functools.cache
def headers() -> dict[str, str]:
    """By the name that includes them."""
    paths = sorted(FOLDER.glob("kerneltui/*/*.cuh"))
    return {path.relative_to(FOLDER).as_posix(): path.read_text("utf-8") for path in paths}


def used_by(source: str) -> dict[str, str]:
    """The headers that a source includes, directly or not. Each comes after those that it needs."""

    def walk(text: str) -> Iterator[str]:
        for name in _INCLUDE.findall(text):
            if name in headers():
                yield from walk(headers()[name])
                yield name

    return {name: headers()[name] for name in walk(source)}


def reference(name: str, capability: int) -> str:
    """What a header of the latest version documents with `///`, as far as this GPU can compile it.

    A comment that opens with a tag such as `[sm_80]` needs that architecture or a newer one.
    """
    lines = []
    for entry in _DOCUMENTED.finditer(headers()[f"{LATEST}/{name}"]):
        comment = " ".join(entry["comment"].replace("///", "").split())
        if tag := _TAG.match(comment):
            if capability < int(tag[1]):
                continue
            comment = comment[tag.end() :]
        declaration = " ".join(_NOISE.sub("", entry["declaration"]).split())
        line = f"{entry['indent']}{declaration}{':' if entry['opens'] else ';'}"
        lines.append(f"{line}  // {comment}" if comment else line)
    return "\n".join(lines)
