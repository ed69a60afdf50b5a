"""The wording of NeedsGpu. A reason may go to a model provider, so it quotes only the candidate."""

import re

from kerneltui.compile.headers import FILE_NAME
from kerneltui.plan.errors import NeedsGpu

_CANDIDATE = re.escape(FILE_NAME)
_ERROR = re.compile(
    r"^(?P<file>[^:\n]*):(?P<line>\d+):(?:\d+:)? (?:fatal )?error: (?P<text>.*)", re.M
)
_USED_AT = re.compile(rf"^{_CANDIDATE}:(\d+):", re.MULTILINE)
# Our own headers name what they lack in a static_assert.
_OUR_ASSERTION = re.compile(r"static.assert\w* failed.*?[:'] \"?(?P<what>[\w\s:-]+)\"?$")
_LONGEST_QUOTE = 200


def cannot_run(what: str, line: int | None = None) -> NeedsGpu:
    place = f"line {line}: " if line else ""
    return NeedsGpu(f"{place}the emulator cannot run {what}", line)


def from_compiler(messages: str, own_folder: str) -> NeedsGpu:
    error = _ERROR.search(messages)
    if error and error["file"] == FILE_NAME:
        text = error["text"].removeprefix("#error ").replace("__kt::", "")[:_LONGEST_QUOTE]
        return cannot_run(f"this file: {text}", int(error["line"]))
    used_at = _USED_AT.search(messages)
    line = int(used_at[1]) if used_at else None
    if error and error["file"].startswith(own_folder):
        if assertion := _OUR_ASSERTION.search(error["text"]):
            return cannot_run(assertion["what"], line)
        return cannot_run("this use of CUDA's library", line)
    return cannot_run("this file: the host's C++ compiler failed on it")
