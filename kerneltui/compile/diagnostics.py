"""Reading NVRTC's log: errors for a person or a model to mend, and each kernel's resources."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kerneltui.compile import library
from kerneltui.compile.headers import FILE_NAME
from kerneltui.plan.errors import CandidateError, CompileError, PlanError

_HEADING = re.compile(
    r"^(?P<file>\S[^\n(]*)\((?P<line>\d+)\): (?P<level>[a-z ]*error|warning|remark|note)"
    r"(?: #[\w-]+)?: (?P<text>.*(?:\n[ \t]+\S.*)*)",
    re.MULTILINE,
)
_OVERFLOW = re.compile(
    r"\((?P<line>\d+)\): Error: Formal parameter space overflowed "
    r"\((?P<needed>\d+) bytes required, max (?P<most>\d+) bytes"
)
_NAME_MAP = "__nv_name_map"  # where NVRTC puts the kernel names that it was asked about
_MOST_ERRORS = 8
_LONGEST_ERROR = 700


@dataclass(frozen=True)
class Resources:
    """What one thread or block of a kernel uses, as ptxas reports it."""

    registers: int = 0
    spill_bytes: int = 0
    stack_bytes: int = 0
    shared_bytes: int = 0  # static


def failure(log: str, source: str, kernels: Collection[str]) -> CandidateError:
    if overflow := _OVERFLOW.search(log):
        needed, most = int(overflow["needed"]), int(overflow["most"])
        return CompileError(
            f"line {overflow['line']}: the kernel's parameters take {needed:,} bytes, and CUDA's "
            f"limit is {most:,} ({most // 8:,} pointers); divide them among several launches",
            int(overflow["line"]),
        )
    errors = [found for found in _HEADING.finditer(log) if found["level"].endswith("error")]
    in_source = [found for found in errors if found["file"] != _NAME_MAP]
    if errors and not in_source:
        cause = errors[0]["text"].split("\n")[0]
        return PlanError(
            f"launch.kernel: the plan launches {', '.join(kernels)}, and each must name one "
            f"__global__ function of this file, with any template arguments ({cause})"
        )
    if not errors:
        lines = [line for line in log.splitlines() if re.search("error|fatal", line, re.I)]
        return CompileError("\n".join(lines[:_MOST_ERRORS])[:3000] or "NVRTC gave no reason")
    lines = source.split("\n")
    described = [_describe(found, lines) for found in in_source[:_MOST_ERRORS]]
    if len(in_source) > _MOST_ERRORS:
        described.append((f"and {len(in_source) - _MOST_ERRORS} more errors", None))
    first_line = next((line for _, line in described if line), None)
    return CompileError("\n".join(text for text, _ in described), first_line)


def refuse_redefinition(log: str, macros: Collection[str]) -> None:
    """The compiler only warns, but then the plan and the kernel disagree about the value."""
    for found in _HEADING.finditer(log):
        name = re.match(r'incompatible redefinition of macro "(\w+)"', found["text"])
        if name and name[1] in macros and found["file"] == FILE_NAME:
            raise CompileError(
                f"line {found['line']}: the plan already defines {name[1]}; remove this #define",
                int(found["line"]),
            )


def resources(log: str, symbol: str) -> Resources:
    report = log.partition(f"Function properties for {symbol}\n")[2].partition("Compiling entry")[0]

    def number(unit: str) -> int:
        found = re.search(rf"(\d+) {unit}", report)
        return int(found[1]) if found else 0

    return Resources(
        registers=number("registers"),
        spill_bytes=number("bytes spill stores"),
        stack_bytes=number("bytes stack frame"),
        shared_bytes=number("bytes smem"),
    )


def performance_notes(log: str) -> tuple[str, ...]:
    """What ptxas gave up on, such as serialised `wgmma` or an ignored `setmaxnreg`."""
    return tuple(dict.fromkeys(re.findall(r"\(C75\d\d\) (Potential Performance Loss.*)", log)))


def _describe(error: re.Match[str], lines: list[str]) -> tuple[str, int | None]:
    """Of the source lines in the log, only the candidate's own are passed on."""
    message = error["text"].split("\n")[0][:_LONGEST_ERROR]
    if error["file"] == FILE_NAME:
        line: int | None = int(error["line"])
    else:
        line = _cause_of(error, lines)
        message = f"in {Path(error['file']).name}: {message}"
    if line is None or not 1 <= line <= len(lines):
        return message, None
    return f"line {line}: {message}\n    {lines[line - 1].strip()[:200]}", line


def _cause_of(error: re.Match[str], lines: list[str]) -> int | None:
    """The candidate's line behind an error in a header: where it is used, or else included."""
    notes = error.string[error.end("level") :].partition("\n\n")[0]
    if used_at := re.search(rf"(?:at line |{FILE_NAME}\()(\d+)(?: of {FILE_NAME}|\): note)", notes):
        return int(used_at[1])
    including = (n for n, line in enumerate(lines, 1) if error["file"] in library.used_by(line))
    return next(including, None)
