"""Faults in a kernel's use of memory, which make it wrong even where its result is right."""

from kerneltui.plan.errors import CandidateError
from kerneltui.records.measurement import Verdict
from kerneltui.records.problem import DTYPE_BYTES, TensorInfo


class MemoryFault(CandidateError):
    """An access out of bounds, or a data race."""

    verdict = Verdict.WRONG


class StrayAccess(MemoryFault):
    """One that a watched build has found. `line` counts that build's accesses, not lines."""


class StrayStore(StrayAccess):
    """Other memory may be damaged too."""


def with_line(reason: str, line: int | None) -> str:
    return f"{reason} (line {line})" if line else reason


def out_of_bounds(tensor: TensorInfo, offset: int, is_write: bool, last_offset: int = 0) -> str:
    """For accesses that do not fit in the tensor. The offsets are bytes from its start."""
    verb, size = "wrote" if is_write else "read", DTYPE_BYTES[tensor.dtype]
    if offset < 0:
        return f"it {verb} before the start of {tensor.name}, at element {offset // size}"
    first, last = max(offset // size, tensor.numel), last_offset // size
    elements = f"elements {first} to {last}" if last > first else f"element {first}"
    return f"it {verb} past the end of {tensor.name}: {elements} of {tensor.numel}"
