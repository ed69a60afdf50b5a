"""The kinds of input that suit one problem, from what its reference does."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from kerneltui.problem import kinds
from kerneltui.problem import operators as ops
from kerneltui.problem.kinds import Kind
from kerneltui.problem.uses import Axes, Axis, Use, Uses
from kerneltui.records.problem import ProblemInfo

Sides = tuple[set[Axis], set[Axis]]  # that are scaled in opposite ways

_MOST_GROUPS = 4  # of inputs that are drawn unlike the others
_FLOORED = {"div", "reciprocal", "rsqrt", "sqrt", "log", "log2", "log10", "addcdiv"}
_DECADES, _HALF_DECADES = 6, 2
_EPSILON_DECADES = (-10, -6)
_TAIL = 10  # there log(1 + exp(-x)) in float32 errs by 3e-4, which only `fp32` forbids
_LEAST_FACTOR = 0.01  # or the shift would leave the values few digits
_HIDDEN_DECAY = 5e-4


def float_kinds(
    info: ProblemInfo, uses: Uses, free: Sequence[str], plain: Collection[str]
) -> list[Kind]:
    """`free` are the inputs that we draw, and `plain` the tensors that have no structure either."""
    has_float16 = any(tensor.dtype == "float16" for tensor in info.inputs)
    found = [kinds.NORMAL, kinds.RAMPS, *kinds.SCALED]
    found.append(kinds.HUGE_HALF if has_float16 else kinds.HUGE)
    if free:
        found += [kinds.STRIPES, *_for_decisions(info, uses, free)]
        found += [kinds.OUTLIERS, *_unlike_each_other(free), kinds.ZERO_ROWS, kinds.ALL_ZEROS]
    if free and is_attentions_gradient(info):  # in 16 bits, it is noise on most other kinds
        found += kinds.MILD
    if free and not has_float16 and _FLOORED.intersection(info.ops):
        found.append(kinds.MINUTE)
    wide = {name for name in plain if not info.tensors[name].dtype.startswith("float8")}
    found += [*_mixed_units(info, uses, wide), *_tails(uses, wide), *_decays(info, uses, wide)]
    for name in [name for name in free if name in wide][:_MOST_GROUPS]:
        length = (1, *info.tensors[name].shape)[-1]
        line = uses[name].line or Axis(name, 1, length)
        is_masked = _can_be_masked(uses[name], info) and not _is_optimized(name, info, uses)
        if line.size > uses[name].picked and is_masked:
            edit = partial(_mask_the_head, line, uses[name].picked)
            found.append(Kind(f"{name} starting with -inf", edit=edit, watched=True))
    return found


def is_attentions_gradient(info: ProblemInfo) -> bool:
    """By autograd, or written out as dQ, dK and dV."""
    products = sum(name in ops.PRODUCTS for name in info.ops)
    if any("backward" in name and "attention" in name for name in info.ops):
        return True
    if "_softmax_backward_data" in info.ops:
        return products > 0
    shapes = {tensor.shape for tensor in info.inputs}
    are_gradients = len(info.outputs) == 3 and all(t.shape in shapes for t in info.outputs)
    return are_gradients and products in (4, 5, 6) and bool({"_softmax", "exp"} & set(info.ops))


def step_kinds(info: ProblemInfo, uses: Uses, unstructured: Sequence[str]) -> Iterator[Kind]:
    """For an optimizer's step, which divides by an epsilon plus a root, element by element.

    The epsilon shows only beside a minute root, and the step only in a minute weight.
    """
    tensors = (info.tensors[name] for name in unstructured)
    names = [
        tensor.name
        for tensor in tensors
        if tensor.shape in uses.epsilon_shapes and tensor.numel > 1 and "float8" not in tensor.dtype
    ]
    if len(names) > 1 and any("sqrt" in name or "pow" in name for name in info.ops):
        edit = partial(_shrink, names)
        yield Kind("zeros and minute values", edit=edit, harsh=True, partial=True, watched=True)


def _shrink(names: Sequence[str], data: Mapping[str, Tensor]) -> None:
    for name in names:
        powers = torch.empty_like(data[name], dtype=torch.float32).uniform_(*_EPSILON_DECADES)
        data[name].mul_(10**powers * torch.empty_like(powers).bernoulli_())


def _tails(uses: Uses, allowed: Collection[str]) -> Iterator[Kind]:
    """Where a softplus is minute, as a state space model's time step is, 1 + exp(x) loses it."""
    shifts: dict[str, float] = {}
    for factors in uses.terms.tails:
        names = [n for n, f in factors.items() if n in allowed and abs(f) >= _LEAST_FACTOR]
        if names and not shifts.keys() & names:
            shifts[names[0]] = _TAIL / factors[names[0]]
    if shifts:
        label = f"{_listed(list(shifts))} in the tail of log(1 + exp)"
        yield Kind(label, edit=partial(_shift, shifts), watched=True)


def _shift(shifts: Mapping[str, float], data: Mapping[str, Tensor]) -> None:
    for name, shift in shifts.items():
        data[name].add_(shift)


def _decays(info: ProblemInfo, uses: Uses, allowed: Collection[str]) -> Iterator[Kind]:
    """A weight's decay is most of its change only where the weight is huge."""
    starts = {step.start for step in uses.terms.steps.values() if 0 < step.decay < _HIDDEN_DECAY}
    names = sorted(n for n in starts if n in allowed and info.tensors[n].dtype == "float32")
    if names and not uses.summed:
        edit = partial(_enlarge, names)
        yield Kind(f"{_listed(names)} * 1e5", edit=edit, harsh=True, watched=True)


def _enlarge(names: Sequence[str], data: Mapping[str, Tensor]) -> None:
    for name in names:
        data[name].mul_(1e5)


def _can_be_masked(use: Use, info: ProblemInfo) -> bool:
    """In a product or a scan, honest kernels make NaN of -inf, through padding and differences."""
    selects = any(name in ops.SELECTING or "max_pool" in name for name in info.ops)
    is_elementwise = use.is_elementwise and not use.is_partly_read
    return bool(use.line) or (not use.enters_product and (selects or is_elementwise))


def _is_optimized(name: str, info: ProblemInfo, uses: Uses) -> bool:
    """Nothing masks a weight or a moment, and `w - decay * w` would make NaN of -inf."""
    decayed = {step.start for step in uses.terms.steps.values() if step.decay}
    return bool(decayed) and name in (*decayed, *info.updated_inputs) and not uses[name].line


def _for_decisions(info: ProblemInfo, uses: Uses, free: Sequence[str]) -> Iterator[Kind]:
    names = set(info.ops)
    if names & ops.SELECTING:
        yield from kinds.EDGES
    if names & {*ops.COMPARING, *ops.SIGNS}:
        yield kinds.ZEROS
    # Sums of values on a grid tie too, and there rounding would decide.
    ranked = [uses[name] for name in free if uses[name].is_ranked]
    if ranked and not any(use.is_mixed for use in ranked):
        yield kinds.on_a_grid({edge for use in ranked for edge in use.thresholds})
    if names & ops.NAN_TESTS:
        yield kinds.NANS


def _unlike_each_other(free: Sequence[str]) -> Iterator[Kind]:
    if len(free) < 2:
        return
    for bit in range(1 if len(free) == 2 else 2):
        lowered = [name for place, name in enumerate(free) if place >> bit & 1]
        own = dict.fromkeys(lowered, (1, -100))
        yield Kind(f"{_listed(lowered)} - 100, the rest + 100", shift=100, own=own, harsh=True)
    for start in range(min(len(free), _MOST_GROUPS)):
        raised = free[start::_MOST_GROUPS]
        own = dict.fromkeys(raised, (1, 1000))
        yield Kind(f"{_listed(raised)} + 1000, the rest * 0.01", scale=0.01, own=own, harsh=True)


def _mixed_units(info: ProblemInfo, uses: Uses, allowed: Collection[str]) -> Iterator[Kind]:
    """The result stays as it was, but not if small values share a scale with large ones."""
    dtypes = {*info.float_dtypes, *(tensor.dtype for tensor in info.tensors.values())}
    decades = _HALF_DECADES if "float16" in dtypes else _DECADES
    pairs = _balanced(uses.summed, allowed)
    first, last = _groups(pairs), _groups(pairs[::-1])
    if first:
        yield Kind("mixed units", edit=partial(_rescale, first, decades))
    if any(group not in first for group in last):
        yield Kind("mixed units, in later products", edit=partial(_rescale, last, decades))


def _balanced(
    summed: Sequence[tuple[Axes, Axes]], allowed: Collection[str]
) -> list[tuple[Axes, Axes]]:
    """The products in which both operands can be scaled, with no other product thrown off."""
    pairs, spoiled = list(dict.fromkeys(summed)), set[Axis]()

    def fits(left: Axes, right: Axes) -> bool:
        names = [{axis.tensor for axis in side} for side in (left, right)]
        is_known = left and right and not spoiled.intersection((*left, *right))
        return bool(is_known and not names[0] & names[1] and names[0] | names[1] <= set(allowed))

    while unfit := [pair for pair in pairs if not fits(*pair)]:
        spoiled.update(axis for pair in unfit for side in pair for axis in side)
        pairs = [pair for pair in pairs if pair not in unfit]
    return pairs


def _groups(pairs: Sequence[tuple[Axes, Axes]]) -> list[Sides]:
    """Products that share an operand share its units. No tensor is scaled along two axes."""
    groups: list[Sides] = []
    for left, right in pairs:
        met = [g for g in groups if g[0].intersection(left) or g[1].intersection(right)]
        joined = tuple(set(own).union(*(g[n] for g in met)) for n, own in enumerate((left, right)))
        groups = [*(g for g in groups if g not in met), (joined[0], joined[1])]
    chosen, taken = [], set[str]()
    for group in groups:
        names = [axis.tensor for side in group for axis in side]
        if len(set(names)) == len(names) and not taken.intersection(names):
            chosen.append(group)
            taken.update(names)
    return chosen


def _rescale(groups: Sequence[Sides], decades: int, data: Mapping[str, Tensor]) -> None:
    for left, right in groups:
        size = next(iter(left)).size
        powers = torch.linspace(-decades, decades, size)[torch.randperm(size), None]
        for side, sign in ((left, 1), (right, -1)):
            for axis in side:
                values = axis.of(data)
                values *= (10 ** (sign * powers)).to(values)


def _mask_the_head(line: Axis, picked: int, data: Mapping[str, Tensor]) -> None:
    """As after top-p filtering. It covers the first tile of any kernel, and leaves enough."""
    values = line.of(data)
    longest = min(max(1, line.size * 3 // 4), line.size - picked)
    shape = (len(values), 1, line.stride)
    lengths = torch.randint(min(line.size // 2, longest), longest + 1, shape, device=values.device)
    places = torch.arange(line.size, device=values.device)[:, None]
    values.masked_fill_(places < lengths, -math.inf)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"
