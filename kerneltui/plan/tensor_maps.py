"""A plan's TMA descriptors, checked against the hardware's rules before any driver sees them."""

import math
from dataclasses import dataclass

from kerneltui.plan.expressions import Term
from kerneltui.plan.scope import Scope
from kerneltui.plan.symbols import Symbol, TensorMap, View, value_at
from kerneltui.records.problem import DTYPE_BYTES


@dataclass(frozen=True)
class LoweredMap:
    """An entry of [tensor_map] at every size."""

    tensor: Term
    symbol: Symbol  # a tensor map for each tensor that `tensor` may turn out to be

    def check(self, scope: Scope) -> None:
        tensor, view = scope.value(self.tensor), value_at(self.symbol, scope.point)
        assert isinstance(tensor, View) and isinstance(view, TensorMap)
        if tensor.offset % DTYPE_BYTES[view.dtype]:
            raise scope.fault(self.tensor.key, f"does not start at a whole {view.dtype} element")
        end = tensor.offset + math.prod(tensor.shape) * DTYPE_BYTES[tensor.dtype]
        if complaint := _broken_rule(view, end):
            raise scope.fault(self.tensor.key[:2], complaint)


def _broken_rule(view: TensorMap[int], tensor_bytes: int) -> str | None:
    rank, size = len(view.shape), DTYPE_BYTES[view.dtype]
    if not 1 <= rank <= 5:
        return f"has {rank} axes, and TMA takes 1 to 5; give a `shape` that merges some"
    if len(view.box) != rank or len(view.strides) != rank:
        return f"needs one box size and one stride for each of the {rank} axes of {view.shape}"
    row = view.box[-1] * size
    last = view.offset + sum((n - 1) * s for n, s in zip(view.shape, view.strides, strict=True))
    rules = {
        "swizzle must be 0, 32, 64 or 128": view.swizzle in (0, 32, 64, 128),
        "no side of the box may exceed 256": max(view.box) <= 256,
        "no axis may exceed 2^32": max(view.shape) <= 2**32,
        "the last stride must be 1": view.strides[-1] == 1,
        "the outer strides and the offset must be multiples of 16 bytes": all(
            elements * size % 16 == 0 for elements in (*view.strides[:-1], view.offset)
        ),
        f"the box's last side is {row} bytes, and must be a multiple of 16": row % 16 == 0,
        f"the box's last side is {row} bytes, more than the swizzle": row <= (view.swizzle or row),
        f"the view reaches past the end of {view.tensor}": (last + 1) * size <= tensor_bytes,
    }
    return next((f"breaks a rule: {rule}" for rule, holds in rules.items() if not holds), None)
