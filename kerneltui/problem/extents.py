"""How each axis of a problem follows its dynamic size, found by tracing it at several."""

import bisect
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from kerneltui.records.errors import UserError
from kerneltui.records.problem import Dynamic, Extent, ProblemInfo, TensorInfo

Traced = Callable[[int], ProblemInfo]


def with_extents(dynamic: Dynamic, trace: Traced) -> ProblemInfo:
    """The problem at the top of its range."""

    @functools.cache
    def traced(size: int) -> ProblemInfo:
        with failing_at(dynamic, size):
            info = trace(size)
        if size != dynamic.high:
            _check_alike(dynamic, size, info, traced(dynamic.high))
        return info

    def following(tensor: TensorInfo) -> TensorInfo:
        axes = range(len(tensor.shape))
        found = {axis: _extent(dynamic, traced, tensor.name, axis) for axis in axes}
        return tensor.model_copy(update={"extents": {a: e for a, e in found.items() if e.scale}})

    top = traced(dynamic.high)
    inputs, outputs = (tuple(map(following, tensors)) for tensors in (top.inputs, top.outputs))
    if not any(extent.divisor == 1 for tensor in inputs for extent in tensor.extents.values()):
        raise UserError(
            f"No input's shape tells what {dynamic.name} is, so it cannot be dynamic. Name a "
            "constant that get_inputs() uses as a size."
        )
    return top.model_copy(update={"inputs": inputs, "outputs": outputs, "dynamic": dynamic})


@contextmanager
def failing_at(dynamic: Dynamic, size: int) -> Iterator[None]:
    """Names the size in a problem's fault."""
    try:
        yield
    except UserError as error:
        fix = " If it is never that small, start the range higher." if size == dynamic.low else ""
        raise UserError(f"With {dynamic.name}={size}: {error}{fix}") from error


def _check_alike(dynamic: Dynamic, size: int, info: ProblemInfo, top: ProblemInfo) -> None:
    def fixed_parts(of: ProblemInfo) -> Mapping[str, object]:
        calls = {
            t.name: (t.dtype, len(t.shape), t.name in of.updated_inputs)
            for t in (*of.inputs, *of.outputs)
        }
        return {**calls, **{tensor.name: tensor for tensor in of.parameters}, **of.scalars}

    here, there = fixed_parts(info), fixed_parts(top)
    for name in (*there, *here):
        if repr(here.get(name)) != repr(there.get(name)):  # a NaN equals itself as text
            raise UserError(
                f"{name} is not the same with {dynamic.name}={size} as with {dynamic.high}. Only "
                "the lengths of inputs and outputs can follow a dynamic size: build the module "
                "for the largest, and read the size from an input's shape."
            )


def _extent(dynamic: Dynamic, traced: Traced, name: str, axis: int) -> Extent:
    def length(size: int) -> int:
        return traced(size).tensors[name].shape[axis]

    low, high = dynamic.low, dynamic.high
    sizes = [low, low + 1, high - 1, high, (low + high) // 2, low + (high - low) * 5 // 17]
    lengths = {size: length(size) for size in sizes}
    scale = lengths[low + 1] - lengths[low]
    extent = Extent(scale=scale, offset=lengths[low] - scale * low)
    if not _fits(extent, lengths) and lengths[high] > lengths[low]:
        extent = _stepped(length, range(low, high + 1))
    if not _fits(extent, lengths) or extent.scale < 0:
        seen = ", ".join(f"{lengths[size]} at {size}" for size in sorted(lengths))
        raise UserError(
            f"Axis {axis} of {name} follows {dynamic.name} in no way that a kernel can be given "
            f"({seen}). It must be a * {dynamic.name} + b, or ({dynamic.name} + b) // c."
        )
    return extent


def _stepped(length: Callable[[int], int], sizes: range) -> Extent:
    """As after a strided convolution. Two places where the length rises give the stride."""
    least = length(sizes.start)
    first, second = (
        sizes.start + bisect.bisect_left(sizes, least + rise, key=length) for rise in (1, 2)
    )
    divisor = max(1, second - first) if second in sizes else len(sizes)
    return Extent(offset=(least + 1) * divisor - first, divisor=divisor)


def _fits(extent: Extent, lengths: Mapping[int, int]) -> bool:
    return all(extent.at(size) == length for size, length in lengths.items())
