"""The kinds of input that every candidate is given."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Kind:
    name: str
    scale: float = 1.0
    shift: float = 0.0
    ramps: bool = False
    edge: int | None = None  # the index along each axis that holds the extremes
    zeros: float = 0.0  # the share of elements that are exactly 0
    given: bool = False  # from get_inputs()
    maker: Callable[[], Any] | None = None  # the problem's own, in place of a normal draw

    def fill(self, tensor: Tensor) -> None:
        tensor.normal_(self.shift, self.scale)
        if self.edge is not None and tensor.numel():
            for axis in range(tensor.dim()):
                edge = tensor.select(axis, self.edge)
                edge.add_(edge.sign(), alpha=10)
        if self.zeros:
            tensor.masked_fill_(
                torch.empty_like(tensor, dtype=torch.bool).bernoulli_(self.zeros), 0
            )
        if self.ramps:
            # Identically distributed data hides mixed-up axes and statistics merged wrongly.
            tensor += 3 * torch.randn(()).item()
            for axis, size in enumerate(tensor.shape):
                height = (2 + 4 * torch.rand(()).item()) * (-1) ** int(torch.randint(2, ()))
                ramp = torch.linspace(-height, height, size, device=tensor.device)
                tensor += ramp.to(tensor.dtype).view(size, *[1] * (tensor.dim() - axis - 1))


GIVEN = Kind("as given", given=True)  # the one kind whose parameters are as they were built
REDRAWN = Kind("as given, with new parameters", given=True)
NORMAL = Kind("normal")
RAMPS = Kind("offset and ramps", ramps=True)
TINY = Kind("normal * 1e-3", scale=1e-3)
HUGE = Kind("normal * 1e5", scale=1e5)
BUILT_IN = (
    GIVEN,
    NORMAL,
    RAMPS,
    Kind("normal * 100", scale=100),
    TINY,
    Kind("normal + 1000", shift=1000),
    Kind("normal - 1000", shift=-1000),
    HUGE,
)
# A maximum that misses a few of many elements is nearly always right, unless one of them holds it.
EDGES = (Kind("extremes first", edge=0), Kind("extremes last", edge=-1))
ZEROS = Kind("normal with zeros", zeros=0.125)
_SELECTING_OPS = {"max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "topk"}
_SORTING_OPS = {"sort", "kthvalue", "median"}
_COMPARING_OPS = {"gt", "ge", "lt", "le", "eq", "ne", "sign", "sgn", "heaviside", "count_nonzero"}


def kinds_for(ops: Collection[str]) -> tuple[Kind, ...]:
    """Zeros tell `>` from `>=`, but in a ranking they would be ties that the problem lacks."""
    if _SELECTING_OPS.intersection(ops):
        return (*BUILT_IN, *EDGES)
    if _COMPARING_OPS.intersection(ops) and not _SORTING_OPS.intersection(ops):
        return (*BUILT_IN, ZEROS)
    return BUILT_IN
