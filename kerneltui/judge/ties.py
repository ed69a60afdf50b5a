"""Where a reference jumps, as argmax does at a tie, rounding decides, and either side is right."""

import math
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.problem import operators as ops
from kerneltui.problem.reference import Nudge
from kerneltui.problem.uses import Uses
from kerneltui.records.measurement import Precision
from kerneltui.records.problem import ProblemInfo, TensorInfo

_JUMPS = {
    *("argmax", "argmin", "sort", "topk", "kthvalue", "sign", "sgn", "heaviside"),
    *(*ops.THRESHOLDS, *ops.ROUNDING, *ops.COMPARING),
}
_INDEXING = {*ops.GATHERING, "scatter"}
# Far more than a class's rounding, so that whatever rounding can flip, a nudge flips too.
NUDGE = {Precision.FP32: 1e-5, Precision.TF32: 4e-3, Precision.FP16: 4e-3, Precision.BF16: 3e-2}
_PAIRS = 16
FLOAT32_STEPS = 1e-6  # a few of them, as a share of a value


def can_jump(info: ProblemInfo, uses: Uses, output: TensorInfo) -> bool:
    names = set(info.ops)
    picks_by_index = bool(names & {"max", "min"} and names & _INDEXING)
    return "float" not in output.dtype or picks_by_index or uses.quantises or bool(names & _JUMPS)


class Jitter(TorchDispatchMode):
    """Moves each value that is about to be rounded on its own. A nudge moves many together."""

    def __init__(self, seed: int, size: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seed, self._size, self._count = seed, size, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, source = kwargs or {}, args[0] if args else None
        if isinstance(source, Tensor) and not func._schema.is_mutable:
            result = kwargs.get("dtype") or source.dtype
            if ops.rounds(ops.name_of(func), source.dtype, result):
                self._count += 1
                shake(self._seed, self._size, str(self._count), moved := source.clone())
                # A cast after `round` truncates, and must not take every value a step down.
                args = (moved.where(source != source.round(), source), *args[1:])
        return func(*args, **kwargs)


class RunnerUp(TorchDispatchMode):
    """In softmax(x) / noise, drops a row's largest if x - log(noise) in float32 could lose it."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._logits: Tensor | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name, logits = func(*args, **(kwargs or {})), ops.name_of(func), self._logits
        if name == "_softmax" and result.numel() and result.dim() and result.shape[-1] > 1:
            self._logits = args[0]
        elif name == "div" and logits is not None and getattr(args[1], "shape", 0) == logits.shape:
            largest, places = result.topk(2)
            lead = -largest.log().diff()
            is_close = lead < FLOAT32_STEPS * logits.amax(-1, keepdim=True).abs()
            result.scatter_(-1, places[..., :1], largest[..., :1].masked_fill(is_close, 0))
        return result


def nudges(uses: Uses, precision: Precision) -> Iterator[list[tuple[Nudge | None, Jitter | None]]]:
    """Opposite pairs of small random changes: one of each pair flips any two-way tie."""
    sizes = (NUDGE[precision], -NUDGE[precision])
    for seed in range(_PAIRS):
        changes: list[tuple[Nudge | None, Jitter | None]] = [
            (partial(_nudge, uses, seed, size), None) for size in sizes
        ]
        if uses.quantises:
            changes += [(None, Jitter(seed, size)) for size in sizes]
        yield changes


def disagreeing(got: Tensor, truth: Tensor, worst: float, scale: float) -> Tensor:
    if not got.is_floating_point():
        return got != truth
    return ~((got - truth).abs() <= worst * (truth.abs() + scale)) & (got != truth)


def shake(seed: int, size: float, name: str, tensor: Tensor) -> None:
    # With the same noise, two inputs of one shape would never change places.
    generator = torch.Generator(tensor.device).manual_seed(zlib.crc32(name.encode(), seed))
    noise = torch.randn(tensor.shape, device=tensor.device, generator=generator)
    tensor.mul_(noise.to(tensor.dtype).mul_(size).add_(1))


def _nudge(uses: Uses, seed: int, size: float, name: str, tensor: Tensor) -> None:
    use = uses[name]
    if use.is_mixed or not use.is_ranked:
        shake(seed, size, name, tensor)
        return
    # Equal values get equal noise, since no rounding can part a tie that is exact in the input.
    noise = tensor.double().view(torch.int64) >> 24
    for factor in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D):
        noise = (noise ^ (noise >> 31) ^ seed) * factor
    factors = 1 + noise.double() * (size * math.sqrt(3) / 2**63)
    for threshold in use.thresholds:
        factors.masked_fill_(tensor == threshold, 1)
    tensor.mul_(factors)
