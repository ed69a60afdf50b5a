"""The values of an example input that stand for "nothing here", such as -100, a pad id or -inf."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from kerneltui.capturing.draws import MASKING, comparable, levels_of
from kerneltui.capturing.places import Region, collapsed, parts_of, run_lengths, share_of
from kerneltui.capturing.running import IndexUse

_USUAL_SENTINELS = (-1, -100)
_MOST_SENTINELS = 3
_FEWEST_ZEROS = 4  # fewer are no pattern
_UNLIKELY = 1e-3
_GAP = 100  # between a masking value and the data


@dataclass(frozen=True)
class Mark:
    """One such value, and where it is."""

    word: str  # for the name of its mask
    value: float
    mask: Tensor  # with length 1 along each axis that does not matter
    parts: list[Region]


class Example:
    """An example input, as its marks and the data between them."""

    def __init__(self, tensor: Tensor, use: IndexUse) -> None:
        self.dtype, self.values, self.use = tensor.dtype, comparable(tensor), use
        levels = levels_of(self.values)
        is_two_valued = bool(levels and (levels[1] == 1 or levels[1] <= MASKING))
        self.is_mask = tensor.dtype is torch.bool or (is_two_valued and not use.bound)

    @cached_property
    def marks(self) -> list[Mark]:
        found = []
        for word, value, mask in self._special() if self.values.numel() > 1 else ():
            if mask.any() and not mask.all():
                mask = collapsed(mask)
                found.append(Mark(word, value, mask, parts_of(mask)))
        return [kept for mark in found if (kept := self._patterned(mark))]

    @property
    def marked(self) -> Tensor:
        places = torch.zeros((), dtype=torch.bool, device=self.values.device)
        for mark in self.marks:
            places = places | mark.mask
        return places.expand_as(self.values)

    def _special(self) -> Iterator[tuple[str, float, Tensor]]:
        values = self.values
        if self.is_mask:
            value = _masked_value(values)
            yield "masked", value, values == value
        elif values.is_floating_point():
            yield "zero", 0, values == 0
            if masking := _masking_value(values, self.dtype):
                yield "masked", masking, (values < masking / 2) & values.isfinite()
            yield "masked", -math.inf, values == -math.inf
            yield "infinite", math.inf, values == math.inf
            yield "unused", math.nan, values.isnan()
        else:
            for value in _sentinels(values, self.use):
                yield "ignored" if value else "zero", value, values == value

    def _patterned(self, mark: Mark) -> Mark | None:
        """Single zeros, as after a ReLU, are data."""
        if self.is_mask or not self.values.is_floating_point() or mark.value != 0:
            return mark
        parts = [
            part
            for part in mark.parts
            if share_of(part.mask) * self.values.numel() >= _FEWEST_ZEROS
            and (part.form != "scattered" or part.mask.shape[-1] < self.values.shape[-1])
        ]
        if len(parts) == len(mark.parts):
            return mark
        mask = torch.zeros_like(mark.mask)
        for part in parts:
            mask |= part.mask
        return Mark(mark.word, 0, collapsed(mask), parts) if parts else None


def _masked_value(mask: Tensor) -> float:
    """Of a mask's two values, the one that means "masked". No line is usually masked throughout."""
    if (low := mask.amin().item()) < 0:
        return low
    has_true, has_false = bool(mask.any(-1).all()), bool((mask == 0).any(-1).all())
    if has_true != has_false:
        return int(has_false)
    return int(mask.dtype is torch.bool and share_of(mask) < 0.5)


def _masking_value(values: Tensor, dtype: torch.dtype) -> float | None:
    """Such as -1e9, to which a score may have been added."""
    finite = values.nan_to_num(0, 0, 0)
    low = finite.amin().item()
    if low > MASKING or finite.masked_fill_(finite < low / 2, 0).abs_().amax() * _GAP > -low:
        return None
    least = torch.finfo(dtype).min
    return least if low < 0.99 * least else max(least, float(f"{low:.0e}"))


def _sentinels(values: Tensor, use: IndexUse) -> list[int]:
    kind = torch.iinfo(values.dtype)
    # A loop over experts looks for every value.
    sought = sorted(use.compared) if len(use.compared) <= _MOST_SENTINELS else []
    found = [value for value in sought if kind.min <= value <= kind.max]
    low = int(values.amin())
    if low in _USUAL_SENTINELS and not ((values > low) & (values < 0)).any():
        found.append(low)
    is_index = use.bound and not use.bound.is_length
    if low == 0 and values.dim() == 1 and not is_index:  # empty sequences
        found.append(0)
    if not any((values == value).any() for value in found):
        found += _pad_ids(values)
    return list(dict.fromkeys(found))


def _pad_ids(values: Tensor) -> list[int]:
    """The value that ends or starts lines in longer runs than chance gives."""
    if values.dim() > 2 or bool((values.long().diff() >= 0).all()):  # sorted data has runs too
        return []
    excess: dict[int, int] = {}
    span = max(2, int(values.amax()) - int(values.amin()) + 1)
    for axis, side in ((a, side) for a in range(values.dim()) for side in ("left", "right")):
        ends = values.select(axis, 0 if side == "left" else -1).flatten()
        value = int(ends.mode().values)
        runs = run_lengths(values == value, axis, side)
        elsewhere = int((values == value).count_nonzero()) - int(runs.sum())
        chance = max(1 / span, elsewhere / (values.numel() - int(runs.sum()) + 1))
        repeats, usual = int((runs - 1).clamp(min=0).sum()), len(ends) * chance**2 / (1 - chance)
        if repeats > max(1, 4 * usual + math.log(_UNLIKELY, chance)):
            excess[value] = repeats
    return sorted(excess, key=lambda value: -excess[value])[:1]
