"""Steps of a reference that give an answer on which no kernel can be judged."""

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.problem.operators import (
    NAN_TESTS,
    indices_in,
    name_of,
    named_arguments,
    tensors_in,
    widened,
)

_DIVISIONS = ("remainder", "fmod", "floor_divide", "div")


class Undefined(Exception):
    """The reference has no answer on this draw."""


class Watch(TorchDispatchMode):
    """Raises Undefined at a hazard that the reference does not meet on the problem's own inputs."""

    def __init__(self, usual: Collection[str], allow_nan: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._usual, self._allow_nan = usual, allow_nan

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Before the call, since on a GPU an index past the end ruins the process.
        for hazard in hazards(func, args, kwargs):
            if hazard not in self._usual:
                raise Undefined(f"the reference {hazard}")
        result = func(*args, **(kwargs or {}))
        if not self._allow_nan and _loses_nan(func, args, result):
            raise Undefined("the reference ranks, compares or rounds a NaN")
        return result


def hazards(func: Any, args: Any, kwargs: Any) -> Iterator[str]:
    name = name_of(func)
    for index, length in indices_in(name, args):
        low, high = map(int, index.aminmax()) if index.numel() else (0, -1)
        if high >= length or low < -length:
            yield f"indexes past an axis of {length}"
        elif low < 0:
            yield f"wraps a negative index round an axis of {length}"
    if name in ("select", "slice") and len(args) > 2:
        for bound in args[2:4]:
            if isinstance(bound, int) and bound < 0:
                yield f"wraps the index {bound} round axis {args[1]}"
    if _writes_twice(name, named_arguments(func, args, kwargs)):
        yield "writes twice to one place, in no set order"
    is_whole = name in _DIVISIONS and not any(t.is_floating_point() for t in tensors_in(args))
    if is_whole and isinstance(args[1], Tensor) and not args[1].all():
        yield "divides a whole number by zero"


def _writes_twice(name: str, given: dict[str, Any]) -> bool:
    if name == "scatter" and "src" in given and not given.get("reduce") and given["index"].dim():
        return not given["index"].sort(given["dim"]).values.diff(dim=given["dim"]).all()
    indices = []
    if name == "index_copy":
        indices = [given["index"]]
    elif (
        name in ("index_put", "_index_put_impl")
        and not given["accumulate"]
        and given["values"].dim()
    ):
        indices = [index for index in given["indices"] if index is not None]
    if not indices or any(index.dtype is torch.bool or not index.numel() for index in indices):
        return False
    places = torch.zeros((), dtype=torch.int64, device=given["self"].device)
    for index in indices:
        places = places * (2 * max(given["self"].shape, default=1)) + index.to(places)
    return len(torch.unique(places)) < places.numel()


def _loses_nan(func: Any, args: Any, result: Any) -> bool:
    """Whole numbers cannot show that the reference has made a NaN on the way to them."""
    name = name_of(func)
    has_only_indices = "max_pool" in name or "attention" in name or "embedding" in name
    if name in (*NAN_TESTS, "ne") or name.endswith("_like") or has_only_indices:
        return False
    if all(tensor.is_floating_point() for tensor in tensors_in(result)):
        return False
    floats = [widened(tensor) for tensor in tensors_in(args) if tensor.is_floating_point()]
    is_cast = name in ("_to_copy", "copy")
    return any(not t.isfinite().all() if is_cast else t.isnan().any() for t in floats)
