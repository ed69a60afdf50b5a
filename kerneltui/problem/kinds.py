"""A kind of input, and the kinds whose draws need no knowledge of the problem."""

import math
import random
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

Edit = Callable[[Mapping[str, Tensor]], None]

_FLAT_BITS = 12  # of the flat index, that one table of offsets covers


@dataclass(frozen=True, eq=False)
class Kind:
    """How to draw a problem's inputs: normal values, then a pattern, then an edit."""

    name: str
    scale: float = 1.0
    shift: float = 0.0
    own: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # an input's scale, shift
    pattern: Callable[[Tensor], None] | None = None  # changes each input's draw
    edit: Edit | None = None  # changes the inputs and parameters, once all are drawn
    given: bool = False  # from get_inputs()
    maker: Callable[[int], Mapping[str, Tensor]] | None = None  # the problem's own draw for a seed
    at_every_size: bool = False  # of a range, and not only at the main ones
    harsh: bool = False  # it looks for gross faults, and may amplify any rounding
    absolute: bool = False  # a result far below 1 may be nothing but rounding error
    partial: bool = False  # where the reference gives NaN, the other elements still count
    watched: bool = False  # it may hold values that the reference was never meant for
    private: bool = False  # its values are the user's, and must stay out of every message

    @property
    def is_ordinary(self) -> bool:
        """It tests a kernel's whole arithmetic, so a verdict can rest on it."""
        return not self.edit and not self.harsh

    @property
    def is_large(self) -> bool:
        """Some of its values are far above 1, so that a result can overflow."""
        return self.scale > 1 or bool(self.shift) or self is OUTLIERS or bool(self.own)

    def fill(self, tensor: Tensor, name: str = "") -> None:
        scale, shift = self.own.get(name, (self.scale, self.shift))
        tensor.normal_(shift, scale)
        if self.pattern and tensor.numel():
            self.pattern(tensor)


def _along(tensor: Tensor, axis: int, values: Tensor) -> Tensor:
    return values.to(tensor).view(-1, *[1] * (tensor.dim() - axis - 1))


def _add_ramps(tensor: Tensor) -> None:
    """Identically distributed data hides mixed-up axes and statistics merged wrongly."""
    tensor += 3 * torch.randn(()).item()
    for axis, size in enumerate(tensor.shape):
        height = (2 + 4 * torch.rand(()).item()) * (-1) ** int(torch.randint(2, ()))
        tensor += _along(tensor, axis, torch.linspace(-height, height, size, device=tensor.device))


def _add_stripes(tensor: Tensor) -> None:
    """Parts that a kernel interleaves have one mean under a ramp, but not under these."""
    for axis, size in enumerate(tensor.shape):
        tensor += _along(tensor, axis, torch.randn(size, device=tensor.device))
    flat, width = tensor.view(-1), 1 << _FLAT_BITS
    rows = len(flat) // width
    low, high = (_bit_offsets(count).to(tensor) for count in (min(width, len(flat)), rows + 1))
    if rows:
        flat[: rows * width].view(rows, width).add_(low).add_(high[:rows, None])
    flat[rows * width :] += low[: len(flat) % width] + high[rows]


def _bit_offsets(count: int) -> Tensor:
    offsets = torch.zeros(1)
    while len(offsets) < count:
        step = (0.5 + torch.rand(())) * (-1) ** int(torch.randint(2, ()))
        offsets = torch.cat((offsets - step, offsets + step))
    return offsets[:count]


def _add_outliers(tensor: Tensor) -> None:
    """As in a language model's activations. They all fit in float16."""
    if tensor.dim():
        tensor[..., int(torch.randint(tensor.shape[-1], ()))] *= 1000
    count = min(1 + tensor.numel() // 1024, 8)
    places = torch.randint(tensor.numel(), (count,)).to(tensor.device)
    values = (3e4 + 3e4 * torch.rand(count)) * torch.randn(count).sign()
    tensor.view(-1)[places] = values.to(tensor)


def _raise_edges(index: int, tensor: Tensor) -> None:
    for axis in range(tensor.dim()):
        edge = tensor.select(axis, index)
        edge.add_(edge.sign(), alpha=10)


def _scatter(values: Collection[float], tensor: Tensor) -> None:
    for value in values:
        places = torch.empty_like(tensor, dtype=torch.bool).bernoulli_(0.125 / len(values))
        tensor.masked_fill_(places, value)


def _zero_slices(tensor: Tensor) -> None:
    """The same ones in every input of one shape, as a padding token is."""
    luck = random.Random(torch.initial_seed())
    for axis, size in enumerate(tensor.shape):
        if size > 1:
            tensor.select(axis, luck.randrange(size)).zero_()
    tensor.view(-1)[: tensor.numel() // 4] = 0


def _clear(tensor: Tensor) -> None:
    tensor.zero_()


def _round_to_grid(thresholds: Collection[float], tensor: Tensor) -> None:
    """In some rows many elements share the maximum, and in the others a few."""
    top = 1.5 + torch.randint(2, (*tensor.shape[:-1], 1)[: tensor.dim()]).to(tensor)
    tensor.mul_(2).round_().div_(2).clamp_(-top, top).add_(0)  # adding 0 turns -0 into 0
    _scatter(thresholds, tensor)


def on_a_grid(thresholds: Collection[float]) -> Kind:
    pattern = partial(_round_to_grid, sorted(thresholds))
    return Kind("normal with ties", pattern=pattern, partial=True, watched=True)


# The one kind whose parameters are as they were built.
GIVEN = Kind("as given", given=True, at_every_size=True, partial=True)
REDRAWN = Kind("as given, with new parameters", given=True, partial=True)
NORMAL = Kind("normal", at_every_size=True)
RAMPS = Kind("offset and ramps", pattern=_add_ramps, at_every_size=True)
TINY = Kind("normal * 1e-3", scale=1e-3)
MINUTE = Kind("normal * 1e-8", scale=1e-8, harsh=True, absolute=True)  # as gradients are
HUGE = Kind("normal * 1e5", scale=1e5)
HUGE_HALF = Kind("normal * 1e4", scale=1e4, harsh=True)  # as large as float16 holds
SCALED = (
    Kind("normal * 100", scale=100),
    TINY,
    Kind("normal + 1000", shift=1000),
    Kind("normal - 1000", shift=-1000),
)
MILD = (Kind("normal * 0.5", scale=0.5), Kind("normal * 2", scale=2))
STRIPES = Kind("stripes", pattern=_add_stripes)
OUTLIERS = Kind("normal with outliers", pattern=_add_outliers, harsh=True)
ZERO_ROWS = Kind("rows of zeros", pattern=_zero_slices, harsh=True, partial=True, watched=True)
ALL_ZEROS = Kind("all zeros", pattern=_clear, harsh=True, absolute=True, partial=True, watched=True)
# A maximum that misses a few of many elements is nearly always right, unless one of them holds it.
EDGES = (
    Kind("extremes first", pattern=partial(_raise_edges, 0), at_every_size=True),
    Kind("extremes last", pattern=partial(_raise_edges, -1), at_every_size=True),
)
ZEROS = Kind("normal with zeros", pattern=partial(_scatter, [0]), partial=True, watched=True)
NANS = Kind("normal with NaNs", pattern=partial(_scatter, [math.nan]), partial=True)
