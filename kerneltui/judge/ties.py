"""Where a reference jumps, as argmax does at a tie, rounding decides, and either side is right."""

import zlib
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from kerneltui.records.measurement import Precision
from kerneltui.records.problem import ProblemInfo, TensorInfo

_JUMPS = {
    *("argmax", "argmin", "sort", "topk", "kthvalue", "searchsorted", "bucketize", "threshold"),
    *("floor", "ceil", "round", "trunc", "frac", "remainder", "fmod", "floor_divide", "sign"),
    *("sgn", "heaviside", "hardshrink", "gt", "ge", "lt", "le", "eq", "ne"),
}
_INDEXING = {"gather", "index", "index_select", "embedding", "scatter"}
# Far more than a class's rounding, so that whatever rounding can flip, a nudge flips too.
NUDGE = {Precision.FP32: 1e-5, Precision.TF32: 4e-3, Precision.FP16: 4e-3, Precision.BF16: 3e-2}
_PAIRS = 16


def can_jump(info: ProblemInfo, output: TensorInfo) -> bool:
    ops = set(info.ops)
    picks_by_index = bool(ops & {"max", "min"} and ops & _INDEXING)
    return "float" not in output.dtype or picks_by_index or bool(ops & _JUMPS)


def nudges(precision: Precision) -> Iterator[list[partial[None]]]:
    """Opposite pairs of small random changes: one of each pair flips any two-way tie."""
    for seed in range(_PAIRS):
        yield [partial(_nudge, seed, sign * NUDGE[precision]) for sign in (1, -1)]


def disagreeing(got: Tensor, truth: Tensor, worst: float, scale: float) -> Tensor:
    if not got.is_floating_point():
        return got != truth
    return ~((got - truth).abs() <= worst * (truth.abs() + scale)) & (got != truth)


def _nudge(seed: int, size: float, name: str, tensor: Tensor) -> None:
    # With the same noise, two inputs of one shape would never change places.
    generator = torch.Generator(tensor.device).manual_seed(zlib.crc32(name.encode(), seed))
    noise = torch.randn(tensor.shape, device=tensor.device, generator=generator)
    tensor.addcmul_(tensor, noise, value=size)
