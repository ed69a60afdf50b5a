"""Functions that are copied into a captured problem, for its `get_inputs` to call."""

import torch
from torch import Tensor


def padding(
    shape: tuple[int, ...], axis: int, side: str, shares: tuple[float, float, float]
) -> Tensor:
    """True at one end of each line, never all along it. `shares` are the least, mean and most."""
    (least, mean, most), length = shares, shape[axis]
    draw = torch.rand(*shape[:axis], 1, *shape[axis + 1 :])
    if draw.numel() > 1:
        draw = draw.masked_fill(draw == draw.min(), 0)
    share = least + (most - least) * draw ** ((most - mean) / (mean - least))
    fewest = torch.where(draw == draw.max(), 1, int(least > 0))
    count = (share * length).round().maximum(fewest).clamp(max=length - 1)
    at = torch.ones(shape, dtype=torch.int32).cumsum(axis)
    return at <= count if side == "left" else at > length - count


def scattered(shape: tuple[int, ...], share: float, in_each_line: bool = False) -> Tensor:
    """True in about this share of the places, but never all along the last axis."""
    draw = torch.rand(shape)
    lowest = draw.amin(-1, keepdim=True) if in_each_line else draw.min()
    return (draw <= lowest.clamp(min=share)) & (draw < draw.amax(-1, keepdim=True))


def joined(first: Tensor, second: Tensor, axis: int) -> Tensor:
    """True where either is, but only the first in a line that the two would fill."""
    both = first | second
    return torch.where(both.all(axis, keepdim=True), first, both)


def distinct(count: int, end: int) -> Tensor:
    """Indices below `end`, which repeat only if there are too few."""
    return torch.randperm(max(count, end))[:count] % end


def offsets(total: int, empty: Tensor) -> Tensor:
    """From 0 to `total` in random steps, which are 0 where `empty` is True."""
    weights = (torch.rand(empty.shape) + 0.01).masked_fill(empty, 0).double().cumsum(0)
    least = (~empty).cumsum(0).clamp(max=total)
    ends = least + (weights / weights[-1] * (total - least[-1])).round().long()
    return torch.cat([ends.new_zeros(1), ends])


def unused_slots(table: Tensor, lengths: Tensor, pages: int, page_size: int) -> Tensor:
    """True for each slot of a paged cache that no sequence reaches."""
    at, end = torch.arange(table.shape[1] * page_size), pages * page_size
    slots = table[:, at // page_size].long() * page_size + at % page_size
    slots = slots.where(at < lengths.view(-1, 1), end).flatten()
    return torch.ones(end + 1, dtype=torch.bool).index_fill(0, slots, False)[:end]
