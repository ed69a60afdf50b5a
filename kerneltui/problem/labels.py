"""Other valid values for inputs that are not plain floats: labels, lengths, indices and masks."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.problem.kinds import Kind
from kerneltui.problem.operators import name_of, named_arguments, tensors_in
from kerneltui.problem.tracing import storage_of
from kerneltui.problem.uses import Use, Uses
from kerneltui.records.measurement import IGNORED_LABEL
from kerneltui.records.problem import ProblemInfo

Draw = Callable[[int], Mapping[str, Tensor]]
Variation = Callable[[Tensor], Tensor]  # from the values that the problem drew

_DRAWS = 6
_FURTHEST_POSITION = 4096  # past the given ones, where nothing limits them
_MOST_SHUFFLED = 1 << 24  # values that are ranked to draw distinct ones
_LARGEST = 1 << 26  # elements; a larger tensor that changes is data, and no labels
_MOST_SENTINELS = 2
_MOST_COUNTED = 4  # labels; in a mean of many, rounding would hide which of them count


def label_kinds(names: Sequence[str], draw: Draw, uses: Uses, info: ProblemInfo) -> list[Kind]:
    """One input is changed at a time, since the others may have to fit it."""
    if not names:
        return []
    with _RandomIntegers() as random:
        first = draw(1)
    ranges = {name: random.ranges.get(storage_of(first[name])) for name in names}
    draws = {name: [first[name]] for name in names}
    del first
    for seed in range(2, 1 + _DRAWS):
        drawn = draw(seed)
        for name in names:
            if seed == 2 or drawn[name].numel() <= _LARGEST // _DRAWS:
                draws[name].append(drawn[name])
    padded = {name for name in names if _padding(draws[name]) is not None}
    kinds = []
    for name in names:
        use, own = uses[name], draws[name]
        if (levels := _two_levels(own, use)) is not None:
            variations = Mask(own, levels).variations()
        elif own[0].numel() > _LARGEST and not _is_fixed(own):
            continue
        elif own[0].is_floating_point() and not all((t == t.round()).all() for t in own):
            variations = iter([("shuffled", _shuffled)])
        else:
            alone, beside_padding = len(names) == 1, bool(padded - {name})
            facts = (ranges[name], info, alone, beside_padding)
            variations = Labels(own, use, *facts).variations()
            if use.highest is None and use.reach:  # apart, since another use may not reach so far
                furthest = Labels(own, replace(use, highest=use.reach), *facts).at_its_highest()
                variations = itertools.chain(variations, [("as far as it can index", furthest)])
        for place, (words, variation) in enumerate(variations):
            kinds.append(
                Kind(
                    f"{name} {words}",
                    edit=partial(_vary, name, variation),
                    at_every_size=place == 0,
                    harsh=place > 0,  # equal labels make long sums and constant rows
                    partial=True,
                    watched=True,
                )
            )
    return kinds


def ignoring_kinds(name: str, base: Kind) -> list[Kind]:
    """With most of an input's labels ignored, and with all."""

    def ignoring(most_counted: int, given: Tensor) -> Tensor:
        ranks = torch.randperm(given.numel(), device=given.device).view(given.shape)
        return given.masked_fill(ranks >= min(most_counted, given.numel() // 2), IGNORED_LABEL)

    return [
        replace(
            base,
            name=f"{name} {words} {IGNORED_LABEL}",
            edit=partial(_vary, name, partial(ignoring, most_counted)),
            partial=True,
            watched=True,
        )
        for words, most_counted in (("mostly", _MOST_COUNTED), ("all", 0))
    ]


class Mask:
    """An input of two values, such as False and True, or -inf and 0."""

    def __init__(self, draws: Sequence[Tensor], levels: Tensor) -> None:
        self._levels = levels
        varies, first = not _is_fixed(draws), draws[0]
        is_square = first.dim() > 1 and first.shape[-1] == first.shape[-2] > 2
        self._is_symmetric = varies and is_square and all(torch.equal(t, t.mT) for t in draws)
        counts = torch.cat([(_with_an_axis(t) == levels[1]).sum(-1).flatten() for t in draws])
        self._is_fixed = not varies and first.dim() > 0
        self._is_one_hot = varies and first.dim() > 1 and bool((counts == 1).all())

    def variations(self) -> Iterator[tuple[str, Variation]]:
        if self._is_one_hot:
            return
        yield "at random", lambda given: self._values(_chance(given, 0.5))
        if self._is_fixed:  # the reference may need so many of each value
            yield "shuffled", _shuffled
        if not self._is_symmetric:
            yield "with padded and empty rows", self._padded
        for level in self._levels:
            yield f"all {level.item():g}", partial(torch.full_like, fill_value=level.item())

    def _padded(self, given: Tensor) -> Tensor:
        """Either value may be the one that hides, and either end the one that is padded."""
        rows = given.reshape(-1, given.shape[-1] if given.dim() else 1)
        count, width = rows.shape
        cuts = torch.randint(width + 1, (count, 1), device=given.device)
        cuts[2::4], cuts[3::4] = 0, width
        flipped = _chance(cuts, 0.5)
        flipped[2::4] = flipped[3::4] = False
        on = (torch.arange(width, device=given.device) >= cuts) ^ flipped
        return self._values(on).view(given.shape)

    def _values(self, on: Tensor) -> Tensor:
        if self._is_symmetric:
            on = on.triu() | on.triu().mT
        return torch.where(on, self._levels[1], self._levels[0])


class Labels:
    """An input of whole numbers, with what all its draws have in common."""

    def __init__(
        self,
        draws: Sequence[Tensor],
        use: Use,
        drawn_from: tuple[int, int] | None,
        info: ProblemInfo,
        alone: bool,
        beside_padding: bool,
    ) -> None:
        """`drawn_from` is the range of the `randint` that made it, if one did."""
        seen = torch.stack([_with_an_axis(draw).long() for draw in draws])
        padding = _padding(draws)
        # Padding that nothing tests for lies where another input says, so it cannot be moved.
        self._pinned = None if alone or padding in use.sentinels | use.tested else padding
        self._only_shrinks = beside_padding
        real = seen if padding is None else seen[seen != padding]
        least, most = map(int, real.aminmax()) if real.numel() else (0, 0)
        if drawn_from and drawn_from[0] <= least <= most <= drawn_from[1]:
            least, most = drawn_from
        steps, is_fixed = seen.diff(), _is_fixed(draws)
        rises = not drawn_from and seen.shape[-1] > 1 and bool((steps >= 0).all() & steps.any())
        is_count = rises and bool((steps == 1).all()) and use.is_number and not use.is_boundary
        room = most + _FURTHEST_POSITION if is_count else 1
        self._low = min(least, 0)
        self._high = max(most, room if use.highest is None else use.highest)
        self._high = min(self._high, _largest(draws[0].dtype))
        self._is_sorted = rises and not is_count and (seen.shape[-1] > 2 or use.is_boundary)
        self._distinct = 0 if drawn_from or self._is_sorted else _distinct_run(seen, padding)
        self._total = _total(seen, use, info)
        self._longest = _longest_part(seen, info) if self._is_sorted else None
        self._is_fixed = is_fixed and seen.shape[-1] > 1
        self._step = 1
        if (self._is_sorted or self._total) and not is_fixed and real.numel() >= 16:
            self._step = math.gcd(*real.flatten()[:4096].tolist()) or 1  # as of aligned offsets
        ends = seen[..., 0], seen[..., -1]
        self._kept_ends = (not ends[0].any(), bool((ends[1] == ends[1][0]).all()))
        named = use.sentinels | {n for n in use.tested if n <= self._high + 1}
        named |= {padding} if padding is not None and self._pinned is None else set()
        named = {n for n in named if _holds(draws[0].dtype, n)}
        self._inner = sorted(
            {self._low, self._high, *(n for n in named if self._low <= n <= self._high)}
        )
        outer = sorted(named.difference(self._inner), key=abs)
        self._outer = [] if self._is_sorted or self._total else outer[:_MOST_SENTINELS]
        # Few elements could miss these in every random draw.
        between = sorted(n for n in use.sentinels if self._low < n < self._high)
        may_be_equal = not (self._is_sorted or self._total or self._distinct)
        self._between = between[:_MOST_SENTINELS] if may_be_equal else []

    def variations(self) -> Iterator[tuple[str, Variation]]:
        yield "at random and at the ends of its range", partial(self._kept, self._scattered)
        if self._is_fixed and not self._is_sorted and not self._total:  # if our range is too wide
            yield "shuffled", partial(self._kept, _shuffled)
        yield "at its lowest", partial(self._kept, partial(self._from_end, self._low, 1))
        yield "at its highest", self.at_its_highest()
        for value in self._between:
            yield f"all {value}", partial(self._kept, partial(self._from_end, value, 0))
        for value in self._outer:
            yield f"all {value}", partial(torch.full_like, fill_value=value)

    def at_its_highest(self) -> Variation:
        return partial(self._kept, partial(self._from_end, self._high, -1))

    def _scattered(self, given: Tensor) -> Tensor:
        device, count, span = given.device, given.numel(), self._high - self._low + 1
        if self._distinct and count // self._distinct * span > _MOST_SHUFFLED:
            values = _shuffled(given.view(-1, self._distinct)).flatten()
        elif self._distinct:
            ranks = torch.rand(count // self._distinct, span, device=device)
            ranks[::2, [value - self._low for value in self._inner]] -= 1
            picked = ranks.topk(min(self._distinct, span), largest=False).indices
            values = _shuffled(picked + self._low).flatten()
            values = values if len(values) == count else given.flatten().clone()
        else:
            values = torch.randint(self._low, self._high + 1, (count,), device=device)
        special = self._outer if self._distinct else [*self._outer, *self._inner]
        if special:
            # One of few elements, as a batch's one position, takes its turns in other draws.
            chosen = count // 3 if count > 3 * len(special) else int(torch.randint(count + 1, ()))
            turns = (torch.arange(chosen) + torch.randint(len(special), ())) % len(special)
            places = torch.randperm(count, device=device)[:chosen]
            values[places] = torch.tensor(special)[turns].to(device)
        return values.view(given.shape)

    def _from_end(self, end: int, direction: int, given: Tensor) -> Tensor:
        counted = torch.arange(given.numel(), device=given.device) % max(self._distinct, 1)
        return (end + direction * counted).clamp(self._low, self._high).view(given.shape)

    def _kept(self, variation: Variation, drawn: Tensor) -> Tensor:
        """With the order, the sum and the padding that the problem's own draws have."""
        given = _with_an_axis(drawn).long()
        values = variation(given)
        if self._total:
            share = (values - self._low).double() / (self._high - self._low)
            cuts = (share * self._total).long().sort().values // self._step * self._step
            cuts[..., -1] = self._total
            values = cuts.diff(prepend=torch.zeros_like(cuts[..., :1]))
        elif self._is_sorted:
            values = self._sorted(values, given)
        elif self._only_shrinks:
            values = values.minimum(given) if not self._distinct else values
        if self._pinned is not None:
            values = values.where(given != self._pinned, given)
        return values.view(drawn.shape)

    def _sorted(self, values: Tensor, given: Tensor) -> Tensor:
        values = values.sort().values // self._step * self._step
        if self._kept_ends[0]:
            values[..., 0] = given[..., 0]
        if self._kept_ends[1]:
            values = values.minimum(given[..., -1:])
            values[..., -1] = given[..., -1]
        if self._longest and values.diff().max() > self._longest:
            parts = torch.cat((given[..., :1], _shuffled(given.diff())), -1)
            return parts.cumsum(-1)
        return values


class _RandomIntegers(TorchDispatchMode):
    """Finds what `randint` made, since a few draws show neither its range nor that it repeats."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.ranges: dict[int, tuple[int, int] | None] = {}  # by storage

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name, found = func(*args, **(kwargs or {})), name_of(func), None
        if name == "randint":
            given = named_arguments(func, args, kwargs)
            found = (given.get("low", 0), given["high"] - 1)
        elif name in ("_to_copy", "clone"):
            found = self.ranges.get(storage_of(args[0]))
        if not func.is_view and name not in ("index_put", "masked_fill", "fill"):
            self.ranges |= dict.fromkeys(map(storage_of, tensors_in(result)), found)
        return result


def _vary(name: str, variation: Variation, data: Mapping[str, Tensor]) -> None:
    data[name].copy_(variation(data[name]))


def _with_an_axis(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() else tensor[None]


def _chance(like: Tensor, share: float) -> Tensor:
    return torch.empty_like(like, dtype=torch.bool).bernoulli_(share)


def _shuffled(values: Tensor) -> Tensor:
    """Along the last axis."""
    return values.gather(-1, torch.rand(values.shape, device=values.device).argsort())


def _is_fixed(draws: Sequence[Tensor]) -> bool:
    return all(torch.equal(draws[0], draw) for draw in draws[1:])


def _two_levels(draws: Sequence[Tensor], use: Use) -> Tensor | None:
    first = draws[0]
    if first.dtype is torch.bool:
        return torch.tensor([False, True], device=first.device)
    if first.is_floating_point():
        low, high = min(t.min() for t in draws), max(t.max() for t in draws)
        is_two = low != high and all(((t == low) | (t == high)).all() for t in draws)
        return torch.stack((low, high)) if is_two else None
    is_two = use.highest is None and all(((t == 0) | (t == 1)).all() for t in draws)
    return torch.tensor([0, 1]).to(first) if is_two and first.dim() > 1 else None


def _padding(draws: Sequence[Tensor]) -> int | None:
    """The one negative value among labels or indices."""
    if draws[0].is_floating_point() or not draws[0].is_signed():
        return None
    negative = torch.cat([draw[draw < 0] for draw in draws])
    return int(negative[0]) if len(negative) and (negative == negative[0]).all() else None


def _distinct_run(seen: Tensor, padding: int | None) -> int:
    """How many successive elements never repeat a value: all, those of a row, or 0."""
    for run in (seen[0].numel(), seen.shape[-1]):
        values = seen.reshape(-1, run).sort().values
        repeats = values.diff() == 0
        if padding is not None:
            repeats &= values[:, 1:] != padding
        if run > 1 and not repeats.any():
            return run
    return 0


def _total(seen: Tensor, use: Use, info: ProblemInfo) -> int:
    """For the lengths of parts that always fill the first axis of another input, its length."""
    total = int(seen[0].sum())
    fills = any(tensor.shape[:1] == (total,) for tensor in info.inputs) and use.highest is None
    is_lengths = seen.dim() == 2 and 1 < seen.shape[1] != total and bool((seen >= 0).all())
    is_offsets = int(seen[0, ..., -1].max()) == total
    return total if fills and is_lengths and not is_offsets and (seen.sum(1) == total).all() else 0


def _longest_part(seen: Tensor, info: ProblemInfo) -> int | None:
    """A number among the inputs that promises how far offsets lie apart, as max_seqlen does."""
    longest, last = int(seen.diff().max()), int(seen.max())
    numbers = (n for name, n in info.scalars.items() if not name.startswith("self"))
    return min((n for n in numbers if type(n) is int and longest <= n < last), default=None)


def _largest(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return int(2 / torch.finfo(dtype).eps)
    return min(torch.iinfo(dtype).max, 2**62)


def _holds(dtype: torch.dtype, value: int) -> bool:
    return abs(value) <= _largest(dtype) and (value >= 0 or dtype.is_signed)
