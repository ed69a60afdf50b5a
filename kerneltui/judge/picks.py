"""`topk` and `sort` leave the order of equal values open, so a kernel may choose another."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.judge.deviation import LEAST_SCALE
from kerneltui.judge.ties import FLOAT32_STEPS
from kerneltui.problem.operators import named_arguments

OPS = ("topk", "sort", "kthvalue", "median")


class Following(TorchDispatchMode):
    """In each line, the reference takes a runnable's indices if they are as good as its own.

    Indices that are not among the results cannot be followed. There ties go to the `first` of the
    equal values, or else to the last.
    """

    def __init__(self, offered: Sequence[Tensor], tolerance: float, first: bool = True) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._offered, self._tolerance, self._first = offered, tolerance, first

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ not in OPS or isinstance(result, Tensor):
            return result
        given = named_arguments(func, args, kwargs)
        source, axis = args[0], given["dim"]
        if given.get("stable") or not source.dim():
            return result
        shape = result[1].shape
        values, indices = (t if t.dim() == source.dim() else t.unsqueeze(axis) for t in result)
        offers = [offer for offer in self._offered if offer.numel() == indices.numel()]
        if not offers and func.overloadpacket.__name__ in ("topk", "sort"):
            falling = given.get("largest", given.get("descending"))
            indices = self._order(source, axis, bool(falling)).narrow(axis, 0, indices.shape[axis])
        for offer in offers:
            picks = offer.long().reshape(indices.shape).clamp(0, source.shape[axis] - 1)
            picked = source.gather(axis, picks)
            fits = self._same(picked, values, axis, given.get("sorted", True))
            fits &= picks.sort(axis).values.diff(dim=axis).all(axis, keepdim=True)
            values, indices = picked.where(fits, values), picks.where(fits, indices)
        return values.reshape(shape), indices.reshape(shape)

    def _order(self, source: Tensor, axis: int, falling: bool) -> Tensor:
        if source.dtype is torch.float64:
            source = _ranks(source, axis)
        if self._first:
            return source.argsort(dim=axis, descending=falling, stable=True).contiguous()
        return source.argsort(dim=axis, descending=not falling, stable=True).flip(axis)

    def _same(self, picked: Tensor, values: Tensor, axis: int, in_order: bool) -> Tensor:
        if not in_order:
            picked, values = picked.sort(axis).values, values.sort(axis).values
        if not values.is_floating_point():
            return (picked == values).all(axis, keepdim=True)
        return torch.isclose(picked, values, self._tolerance, LEAST_SCALE).all(axis, keepdim=True)


def _ranks(source: Tensor, axis: int) -> Tensor:
    """Computed values share one if float32's rounding could swap them. Given ones must be equal."""
    values, order = source.sort(axis)
    before = values.roll(1, axis)
    is_computed = (values != values.float()) | (before != before.float())
    is_near = is_computed & torch.isclose(values, before, FLOAT32_STEPS, 0)
    is_tied = is_near | (values == before) | (values.isnan() & before.isnan())
    return torch.empty_like(order).scatter_(axis, order, (~is_tied).cumsum(axis))
