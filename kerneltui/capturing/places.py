"""Where in a tensor some value lies: in a triangle, at the ends of lines, in rows, or anywhere."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

_BEYOND_CHANCE = 3  # times as many places as scattering would give
_FEW_LINES = 3  # in so few, a long run proves little
_MOST_PARTS = 5
_UNLIKELY = 0.01
_SHORTEST_EDGE = 4  # of a triangle that starts on no usual diagonal


@dataclass(frozen=True)
class Region:
    """Some of the places. `mask` has length 1 along each axis that does not matter."""

    form: Literal["triu", "tril", "left", "right", "scattered"]
    mask: Tensor
    axis: int = 0  # of padding
    diagonal: int = 0  # of a triangle
    among: float = 1  # the share of all places that the other parts leave


def collapsed(mask: Tensor) -> Tensor:
    """With length 1 along each axis on which it does not change."""
    for axis in reversed(range(mask.dim())):
        first = mask.narrow(axis, 0, 1)
        if torch.equal(mask, first.expand_as(mask)):
            mask = first
    return mask.contiguous()


def parts_of(mask: Tensor) -> list[Region]:
    """The patterns that chance does not explain, and last whatever they leave."""
    parts = list(_triangles(mask))
    left = mask.clone()
    for part in parts:
        left &= ~part.mask
    candidates = list(_candidates(mask)) if left.any() else []
    while candidates and len(parts) < _MOST_PARTS:
        best = max(candidates, key=lambda part: int((left & part.mask).count_nonzero()))
        if not (left & best.mask).any():
            break
        parts.append(best)
        left &= ~best.mask
    if not left.any():
        return parts
    return [*parts, Region("scattered", left, among=share_of(left | ~mask))]


def share_of(mask: Tensor) -> float:
    return int(mask.count_nonzero()) / mask.numel()


def run_lengths(mask: Tensor, axis: int, side: str) -> Tensor:
    """How many places in a row are set at that end of each line. A full line counts as 0."""
    from_end = mask if side == "left" else mask.flip(axis)
    return from_end.view(torch.uint8).argmin(axis, keepdim=True)


def _triangles(mask: Tensor) -> Iterator[Region]:
    if mask.dim() < 2 or min(mask.shape[-2:]) < 2:
        return
    rows, columns = mask.shape[-2:]
    matrices = mask.reshape(-1, rows, columns)
    kept = ~matrices.all(0)
    row_numbers = torch.arange(rows, device=mask.device)[kept.any(1)]
    first, last = (run_lengths(~kept, 1, side).flatten()[row_numbers] for side in ("left", "right"))
    highest = int((columns - 1 - last - row_numbers).max())
    lowest = int((first - row_numbers).min())
    full = torch.ones_like(kept).view(*[1] * (mask.dim() - 2), rows, columns)
    for edge, part in (
        (highest, Region("triu", full.triu(highest + 1), diagonal=highest + 1)),
        (lowest, Region("tril", full.tril(lowest - 1), diagonal=lowest - 1)),
    ):
        # A corner of ragged padding is a triangle too, but its edge touches it in one place.
        along = kept.diagonal(edge)
        is_causal = edge in (0, columns - rows)
        fewest = 2 if is_causal else max(_SHORTEST_EDGE, 0.75 * len(along))
        by_chance = share_of(mask) ** (len(matrices) * int(part.mask.count_nonzero()))
        if along.sum() >= fewest and by_chance < _UNLIKELY:
            yield part


def _candidates(mask: Tensor) -> Iterator[Region]:
    """The coarsest come first, and so win a tie."""
    axes, share = [axis for axis, length in enumerate(mask.shape) if length > 1], share_of(mask)
    for count in reversed(range(len(axes))):
        for whole in itertools.combinations(axes, count):
            core = mask.all(whole, keepdim=True) if whole else mask
            by_chance = share ** math.prod(mask.shape[axis] for axis in whole)
            if whole and share_of(core) <= _BEYOND_CHANCE * by_chance:
                continue
            yield from _paddings(core)
            if whole:
                yield Region("scattered", core)


def _paddings(mask: Tensor) -> Iterator[Region]:
    for axis in reversed([axis for axis, length in enumerate(mask.shape) if length > 1]):
        length = mask.shape[axis]
        at = torch.arange(length, device=mask.device).view(-1, *[1] * (mask.dim() - axis - 1))
        left, right = (run_lengths(mask, axis, side) for side in ("left", "right"))
        full = int(mask.all(axis).count_nonzero())
        lines, marked = left.numel() - full, int(mask.count_nonzero())
        between = marked - full * length - int((left + right).sum())
        gaps = mask.numel() - marked - lines  # between one unmarked place and the next
        if not gaps and left.any() and right.any():  # one place in each line, anywhere
            continue
        by_chance = (lines + _FEW_LINES) * between / max(1, gaps)  # a run at an end is one more gap
        if left.sum() > _BEYOND_CHANCE * by_chance:
            yield Region("left", at < left, axis)
        if right.sum() > _BEYOND_CHANCE * by_chance:
            yield Region("right", at >= length - right, axis)
