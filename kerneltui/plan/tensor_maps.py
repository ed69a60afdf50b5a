"""A plan's TMA descriptors, checked against the hardware's rules before any driver sees them."""

import math

from kerneltui.plan.names import TensorMap
from kerneltui.plan.parse import TensorMapPlan
from kerneltui.plan.scope import Scope
from kerneltui.records.problem import DTYPE_BYTES


def resolve_tensor_map(scope: Scope, name: str, plan: TensorMapPlan) -> TensorMap:
    key = ("tensor_map", name)
    tensor = scope.tensor((*key, "tensor"), plan.tensor)
    dtype = scope.dtype((*key, "dtype"), plan.dtype or tensor.dtype)
    shape = tensor.shape
    if plan.shape is not None:
        shape = scope.counts((*key, "shape"), plan.shape, least=1)
    elif shape:  # another dtype rescales the last axis, as torch's `view` does
        shape = (*shape[:-1], shape[-1] * DTYPE_BYTES[tensor.dtype] // DTYPE_BYTES[dtype])
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    skipped, misaligned = divmod(tensor.offset, DTYPE_BYTES[dtype])
    if misaligned:
        raise scope.fault((*key, "tensor"), f"does not start at a whole {dtype} element")
    view = TensorMap(
        tensor=tensor.tensor,
        dtype=dtype,
        shape=shape,
        strides=scope.counts((*key, "strides"), plan.strides) if plan.strides else strides,
        offset=skipped + scope.count((*key, "offset"), plan.offset),
        box=scope.counts((*key, "box"), plan.box, least=1),
        swizzle=scope.count((*key, "swizzle"), plan.swizzle),
    )
    end = tensor.offset + tensor.numel * DTYPE_BYTES[tensor.dtype]
    if complaint := _broken_rule(view, end):
        raise scope.fault(key, complaint)
    return view


def follows_size(scope: Scope, view: TensorMap, plan: TensorMapPlan) -> bool:
    numbers = (*plan.box, plan.swizzle, *(plan.shape or ()), *(plan.strides or ()), plan.offset)
    return view.tensor in scope.following or any(map(scope.size_read, (plan.tensor, *numbers)))


def _broken_rule(view: TensorMap, tensor_bytes: int) -> str | None:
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
