"""Putting what the runtime found into words."""

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from kerneltui.compile.headers import FILE_NAME
from kerneltui.device.emulator.build import private_copy
from kerneltui.device.emulator.library import Answer, Finding, Party
from kerneltui.device.faults import MemoryFault, out_of_bounds, with_line
from kerneltui.plan.errors import KernelFault
from kerneltui.records.problem import DTYPE_BYTES, TensorInfo

# As in runtime/findings.h.
_STRAY, _CONTEST = 1, 3
_REGIONS = ("static shared memory", "dynamic shared memory", "a __device__ variable")
_VARIABLES = 2

_LOOKUP_SECONDS = 5


def raise_fault(answer: Answer) -> None:
    if answer.is_out_of_memory:
        raise MemoryError("the emulator could not map its threads' stacks")
    if reason := answer.fault.decode(errors="replace"):
        line = re.match(r"line ([0-9]+):", reason)
        raise KernelFault(reason, int(line[1]) if line else None)


def memory_fault(finding: Finding, tensors: Sequence[TensorInfo], library: bytes) -> MemoryFault:
    place = finding.region - len(_REGIONS)
    tensor = tensors[place] if 0 <= place < len(tensors) else None
    line = _line(library, finding.ours.site)
    if finding.kind != _STRAY:
        return MemoryFault(_race(finding, tensor, line, _line(library, finding.theirs.site)), line)
    if tensor:
        is_write = bool(finding.ours.is_write)
        reason = out_of_bounds(tensor, finding.offset, is_write, finding.last_offset)
    else:
        reason = (
            f"{_thread(finding.ours)} read outside {_region(finding)}, at byte {finding.offset}"
        )
    return MemoryFault(with_line(reason, line), line)


def _race(
    finding: Finding, tensor: TensorInfo | None, line: int | None, their_line: int | None
) -> str:
    ours, theirs = finding.ours, finding.theirs
    if tensor:
        where = f"element {finding.offset // DTYPE_BYTES[tensor.dtype]} of {tensor.name}"
    elif finding.region == _VARIABLES:
        where = _region(finding)
    else:
        where = f"byte {finding.offset} of {_region(finding)}"
    here, there = (f" at line {number}" if number else "" for number in (line, their_line))
    opening = f"it has a race on {where}: {_thread(ours)} {_verb(ours)} it{here}"
    if finding.kind == _CONTEST:
        return f"{opening} after several threads wrote different values to it{there}"
    if list(ours.block) != list(theirs.block):
        cure = "use an atomic, another launch, or __threadfence() and then a flag"
    else:
        cure = "use an atomic, or put __syncthreads() between them (in one warp, __syncwarp())"
    return (
        f"{opening}, {_thread(theirs)} {_verb(theirs)} it{there}, "
        f"and nothing orders the two; {cure}"
    )


def _region(finding: Finding) -> str:
    return _REGIONS[min(finding.region, _VARIABLES)]


def _thread(party: Party) -> str:
    return f"thread {tuple(party.thread)} of block {tuple(party.block)}"


def _verb(party: Party) -> str:
    return "wrote" if party.is_write else "read"


def _line(library: bytes, site: int) -> int | None:
    """addr2line comes with the linker. Without it, a reason has no line."""
    with suppress(OSError, subprocess.SubprocessError), private_copy(library) as path:
        command = ["addr2line", "--inlines", "--basenames", f"--exe={path}", hex(site)]
        places = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, timeout=_LOOKUP_SECONDS
        ).decode(errors="replace")
        if found := re.search(rf"^{re.escape(FILE_NAME)}:([0-9]+)", places, re.MULTILINE):
            return int(found[1]) or None
    return None
