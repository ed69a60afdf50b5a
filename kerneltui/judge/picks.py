"""`topk` and `sort` leave the order of equal values open, so a kernel may choose another."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.judge.deviation import LEAST_SCALE

OPS = ("topk", "sort", "kthvalue", "median")


class Following(TorchDispatchMode):
    """In each line, the reference takes a contender's indices if they are as good as its own."""

    def __init__(self, offered: Sequence[Tensor], tolerance: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._offered, self._tolerance = offered, tolerance

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ not in OPS or isinstance(result, Tensor):
            return result
        schema = func._schema.arguments
        given = {argument.name: argument.default_value for argument in schema}
        given |= dict(zip(given, args, strict=False)) | (kwargs or {})
        source, axis = args[0], given["dim"]
        if given.get("stable") or not source.dim():
            return result
        shape = result[1].shape
        values, indices = (t if t.dim() == source.dim() else t.unsqueeze(axis) for t in result)
        for offer in self._offered:
            if offer.numel() == indices.numel():
                picks = offer.long().reshape(indices.shape).clamp(0, source.shape[axis] - 1)
                picked = source.gather(axis, picks)
                fits = self._same(picked, values, axis, given.get("sorted", True))
                fits &= picks.sort(axis).values.diff(dim=axis).all(axis, keepdim=True)
                values, indices = picked.where(fits, values), picks.where(fits, indices)
        return values.reshape(shape), indices.reshape(shape)

    def _same(self, picked: Tensor, values: Tensor, axis: int, in_order: bool) -> Tensor:
        if not in_order:
            picked, values = picked.sort(axis).values, values.sort(axis).values
        if not values.is_floating_point():
            return (picked == values).all(axis, keepdim=True)
        return torch.isclose(picked, values, self._tolerance, LEAST_SCALE).all(axis, keepdim=True)
