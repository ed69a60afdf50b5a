"""Planting a NaN or an infinity, which a kernel must pass on where torch does.

Hiding one would hide a run that has diverged. Nothing is asked of the other results, since honest
kernels spread 0 * NaN through padding and masks, each in its own way.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kerneltui.judge import picks
from kerneltui.judge.buffers import place_in
from kerneltui.judge.deviation import has_nan
from kerneltui.judge.workload import Workload, fresh_seed
from kerneltui.problem import operators
from kerneltui.problem.hazards import Undefined
from kerneltui.problem.kinds import NORMAL, Kind
from kerneltui.problem.operators import count_true
from kerneltui.problem.state import Tensors
from kerneltui.records.measurement import Trial

Run = Callable[[Kind, int], Tensors]  # the runnable, on the data that is there now

NAN_CURE = (
    "A NaN must reach the output. If fmaxf, fminf or `a > b ? a : b` drops it, use "
    "`a > b || a != a ? a : b`, PTX's max.NaN.f32 or __hmax2_nan. Or pass --ignore-nan"
)
_INFINITY_CURE = (
    "Splitting, scaling or offsetting an infinite operand makes inf - inf: take an exact path when "
    "an operand is not finite"
)
_MOST_TENSORS = 4
_MOST_PLANTS = 64
_SMALL_BYTES = 1 << 24
_SUSPECTS = 3
_LARGE = 1e3


class Hidden(Exception):
    """The runnable lost what was planted."""

    def __init__(self, label: str, reason: str) -> None:
        super().__init__(f"on the input '{label}', {reason}")
        self.label = label


@dataclass(frozen=True)
class _Planting:
    """A normal draw with a value at some flat places of one tensor."""

    label: str
    name: str
    places: Sequence[int]
    value: float
    seed: int

    def fill(self, workload: Workload) -> Kind:
        def plant(data: Mapping[str, Tensor]) -> None:
            flat = data[self.name].view(-1)
            values = torch.full((len(self.places),), self.value).to(flat)
            places = torch.tensor(self.places).to(flat.device)
            bits = getattr(torch, f"int{8 * flat.element_size()}")  # FP8 cannot be indexed
            flat.view(bits)[places] = values.view(bits)

        kind = replace(NORMAL, name=self.label, edit=plant)
        workload.fill(kind, self.seed)
        return kind


def trials(workload: Workload, run: Run) -> Iterator[Trial]:
    """Raises Hidden."""
    if not any("float" in tensor.dtype for tensor in workload.checked.values()):
        return
    info, inputs = workload.info, workload.inputs
    floats = [
        tensor.name
        for tensor in (*info.inputs, *info.parameters)
        if "float" in tensor.dtype and tensor.numel and inputs.uses[tensor.name].is_read
        if inputs.structures[tensor.name].name in ("", "probabilities", "log-probabilities")
    ]
    given = [n for n in floats if n not in inputs.parameters.as_built or n in workload.checked]
    given = _some(given, _MOST_TENSORS)
    weights = _some([name for name in floats if name in inputs.parameters.trainable], 1)
    found = []
    if not workload.task.problem.ignore_nan:
        found += [(f"NaN in {name}", name, _try_nans) for name in given]
        found += [("NaN in a parameter", name, _try_nans) for name in weights]
    # Where an exponential follows, honest kernels make NaN of an infinity.
    if not any(name in operators.SOFTMAXES or "attention" in name for name in info.ops):
        multiplied = [n for n in given if inputs.uses[n].is_multiplied]
        wide = [name for name in multiplied if not operators.is_fp8(workload.data[name])]
        found += [(f"infinity in {name}", name, _try_infinities) for name in wide]
    for label, name, attempt in found:
        try:
            if attempt(workload, run, label, name):
                yield Trial(kind=label)
        except Undefined as undefined:
            yield Trial(kind=label, skipped=str(undefined))


def _try_nans(workload: Workload, run: Run, label: str, name: str) -> bool:
    """Whether one reached a result. One NaN shows how many can be planted and stay apart."""
    size, share = workload.data[name].numel(), 0.0
    count, is_small = 1, workload.info.held_bytes < _SMALL_BYTES
    for turn in range(16 if is_small else 2):
        places = random.Random(seed := fresh_seed()).sample(range(size), count)
        reached = _check_nans(workload, run, _Planting(label, name, places, math.nan, seed))
        share = max(share, reached / count)
        if count * (turn + 1) >= _MOST_PLANTS and share:
            break
        count = max(1, min(_MOST_PLANTS, size // 4, int(0.25 / max(share, 1e-9))))
    return bool(share)


def _check_nans(workload: Workload, run: Run, planting: _Planting) -> float:
    """Returns the share of a result that the reference makes NaN."""
    kind = planting.fill(workload)
    reached = _nans(workload, kind)
    if not reached:
        return 0
    got = run(kind, planting.seed)
    lost = {name: mask & got[name].isfinite() for name, mask in reached.items()}
    share = max(count_true(mask) / mask.numel() for mask in reached.values())
    if len(planting.places) == 1:
        # A ranking may put a NaN in another place than torch does.
        is_ranked = bool(set(workload.info.ops) & set(picks.OPS))
        is_moved = is_ranked and any(has_nan(got[name]) for name in reached)
        if not is_moved and all(torch.equal(lost[name], mask) for name, mask in reached.items()):
            _blame(workload, planting, got, lost)
        return share
    del got, reached
    for name, mask in lost.items():
        for place in _some_places(mask):
            _check_nans(workload, run, _cause_of(workload, planting, name, place))
    return share


def _nans(workload: Workload, kind: Kind) -> Tensors:
    """Where torch has them. An updated tensor counts only if no output has one."""
    masks = {name: result.isnan() for name, result in workload.torchs_own(kind).items()}
    masks = {name: mask for name, mask in masks.items() if mask.any()}
    return {name: mask for name, mask in masks.items() if name not in workload.data} or masks


def _cause_of(workload: Workload, planting: _Planting, name: str, place: int) -> _Planting:
    """The one NaN, of many, that reaches this place of a result."""
    while (count := len(planting.places)) > 1:
        first = replace(planting, places=planting.places[: count // 2])
        result = workload.torchs_own(first.fill(workload))[name]
        is_first = bool(result.reshape(-1)[place].isnan())
        planting = first if is_first else replace(planting, places=planting.places[count // 2 :])
    return planting


def _blame(workload: Workload, planting: _Planting, got: Tensors, lost: Tensors) -> None:
    """Unless no result depends on the element, and torch has only spread 0 * NaN."""
    got = {name: got[name].clone() for name in lost}
    largest = min(_LARGE, torch.finfo(workload.data[planting.name].dtype).max)
    low, usual, high = (
        workload.torchs_own(replace(planting, value=value).fill(workload))
        for value in (-largest, 0.5, largest)
    )
    for name, mask in lost.items():
        moved = ~(low[name].isclose(usual[name]) & high[name].isclose(usual[name]))
        moved &= ~(low[name].isnan() | usual[name].isnan() | high[name].isnan())
        for place in _some_places(mask & moved):
            source = place_in(workload.info.tensors[planting.name], planting.places[0])
            raise Hidden(
                planting.label,
                f"{place_in(workload.checked[name], place)} is {got[name].reshape(-1)[place]:.7g}, "
                f"where torch passes on the NaN in {source}. {NAN_CURE}",
            )


def _try_infinities(workload: Workload, run: Run, label: str, name: str) -> bool:
    # Anywhere else, honest algebra such as factoring out a zero point can make it NaN.
    is_exact = workload.inputs.uses.has_plain_product and len(workload.inputs.uses.summed) == 1
    is_reached = False
    for value in (math.inf, -math.inf):
        seed = fresh_seed()
        places = [random.Random(seed).randrange(workload.data[name].numel())]
        kind = _Planting(label, name, places, value, seed).fill(workload)
        expected = {n: t for n, t in workload.torchs_own(kind).items() if t.is_floating_point()}
        infinite = {name: result.isinf() for name, result in expected.items()}
        if not any(mask.any() for mask in infinite.values()):
            continue
        is_reached, got = True, run(kind, seed)
        for output, mask in infinite.items():
            lost = mask & (got[output] != expected[output] if is_exact else got[output].isfinite())
            # A weight that rounds to 0 in a lower precision makes NaN.
            if count_true(lost) > 0.01 * count_true(mask):
                place = _some_places(lost)[0]
                own, torchs = (each[output].reshape(-1)[place] for each in (got, expected))
                element = place_in(workload.checked[output], place)
                raise Hidden(
                    label, f"{element} is {own:.7g}, expected {torchs:g}. {_INFINITY_CURE}"
                )
    return is_reached


def _some(names: list[str], count: int) -> list[str]:
    return names if len(names) <= count else random.SystemRandom().sample(names, count)


def _some_places(mask: Tensor) -> list[int]:
    """Flat ones, from different parts of it."""
    parts = mask.reshape(-1).view(torch.uint8).tensor_split(_SUSPECTS)
    starts = [sum(map(len, parts[:place])) for place in range(len(parts))]
    found = zip(starts, parts, strict=True)
    return [start + int(part.argmax()) for start, part in found if len(part) and part.any()]
