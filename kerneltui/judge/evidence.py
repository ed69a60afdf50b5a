"""A runnable's results on some draws of one kind, weighed against a precision class."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from kerneltui.judge import bounds, picks, ties
from kerneltui.judge.bounds import Bound
from kerneltui.judge.deviation import LEAST_SCALE, Deviation, deviation, has_nan, is_finite
from kerneltui.judge.workload import Workload
from kerneltui.problem.catalogue import is_attentions_gradient
from kerneltui.problem.hazards import Undefined
from kerneltui.problem.kinds import HUGE, Kind
from kerneltui.problem.operators import count_true
from kerneltui.problem.reference import Nudge
from kerneltui.problem.rounding import HALF_DTYPES
from kerneltui.problem.state import Tensors
from kerneltui.records.measurement import Precision, Trial

_FEWEST_KINDS, _FEWEST_STATED = 3, 2
_FEW_DISAGREEMENTS = 32
_LOGARITHMS = {"log", "log1p", "log2", "log10"}
_FLOAT32_NOISE = 1e-6  # on inputs, it errs about as much as float32 sums of their products
_NOISE_HEADROOM = 4
_UNEVEN_HEADROOM = 16
_FLIP_PAIRS, _FLIP_HEADROOM = 8, 2
_NEAR_OVERFLOW = 1e30  # a factor of such a result may be beyond float32
_STEP_ROUNDING = 2 * torch.finfo(torch.float32).eps  # four roundings, each at its worst
_STEP_SHARE = 0.1  # of the change; other draws check the update's own digits
_STEP_HEADROOM = 4
_FP8_WORST = 1e-6  # under its smallest step, which is 4e-6 of its largest value


@dataclass
class Evidence:
    """The draws are joined end to end: one small output can be near zero, or exact, by luck."""

    workload: Workload
    kind: Kind
    seeds: list[int]
    truth: Tensors
    open: Tensors = field(default_factory=dict)  # where the reference has no one answer
    _torch_errors: dict[Precision, dict[str, Deviation]] = field(default_factory=dict)
    _fused: dict[torch.dtype | None, Tensors] = field(default_factory=dict)
    _own_truth: Tensors = field(default_factory=dict)  # from before it followed a runnable

    def deviation(self, name: str, got: Tensor, truth: Tensor | None = None) -> Deviation:
        truth = self.truth[name] if truth is None else truth
        if (places := self.open.get(name)) is not None:
            got, truth = got.masked_fill(places, 0), truth.masked_fill(places, 0)
        least_scale = 1 if self.kind.absolute else LEAST_SCALE
        return deviation(got, truth, self.workload.findings.sentinels.get(name), least_scale)

    def bound(self, name: str, precision: Precision, error: Deviation | None = None) -> Bound:
        """Given an `error`, it stops widening once that fits, which mostly saves torch's runs."""
        workload, kind = self.workload, self.kind
        bound = bounds.EXACT
        if is_float := "float" in workload.checked[name].dtype:
            is_shifted = bool(kind.shift) or kind.harsh
            bound = bounds.floor(precision, workload.info.longest_reduction, is_shifted)
            is_strict = getattr(workload.reference.problem.module, "STRICT_FLOAT32", False)
            if is_strict and workload.checked[name].dtype == "float32" and not is_shifted:
                bound = min(bound, bounds.STRICT_FLOAT32)
            if "float8" in workload.checked[name].dtype and not workload.inputs.uses.summed:
                bound = bound._replace(worst=_FP8_WORST)
        strictest = workload.findings.strictest
        for yardstick in dict.fromkeys((strictest, precision)):
            if error and bound.holds(error.norm, error.worst):
                return bound
            if precision is Precision.FP16 and kind is HUGE:
                return bounds.UNBOUNDED
            torchs, times = self.torch_error(name, yardstick), bounds.headroom(yardstick)
            bound = bound.widened(times * torchs.norm, times * torchs.worst)
        # A product adds up all the values that a quantiser may round either way.
        amplifies = kind.harsh or bool(
            workload.inputs.uses.quantises and workload.inputs.uses.summed
        )
        if amplifies and is_float and error and not bound.holds(error.norm, error.worst):
            bound = bound.widened(*self._sensitivity(name))
        if is_float and error and not bound.holds(error.norm, error.worst):
            bound = self._widened_for_fusing(bound, name, precision)
            bound = self._widened_for_flips(bound, name, error)
        return bound

    def narrowed(self, bound: Bound, name: str, precision: Precision, error: Deviation) -> Bound:
        """A tensor's own size would drown a small update, so that is weighed by itself too."""
        workload, info = self.workload, self.workload.info
        uses, tensor = workload.inputs.uses, workload.checked[name]
        may_be_halved = precision in HALF_DTYPES and precision is not workload.findings.strictest
        if name not in uses.terms.steps or tensor.dtype != "float32" or may_be_halved:
            return bound
        # A kernel may add each term of a sum straight into the tensor.
        terms = [each.numel / max(1, tensor.numel) for each in info.inputs]
        rounding = _STEP_ROUNDING * math.sqrt(
            max(1, *terms, info.longest_reduction if uses.summed else 1)
        )
        if not rounding < error.norm <= bound.norm:
            return bound
        start = workload.data[uses.terms.steps[name].start]
        change = self.deviation(name, self.rerun(lambda: {name: start.float().clone()})[name])
        norm = rounding + _STEP_SHARE * change.norm
        if error.norm > norm:
            norm = max(norm, _STEP_HEADROOM * self.torch_error(name, precision).norm)
        return bound._replace(norm=min(norm, bound.norm))

    def torch_error(self, name: str, precision: Precision) -> Deviation:
        if precision not in self._torch_errors:
            # At the class of its own dtypes, the reference needs no further rounding.
            workload, errors = self.workload, {}
            rounding = Precision.FP32 if precision is workload.findings.strictest else precision
            results = self.rerun(partial(workload.reference.rounded, workload.data, rounding))
            # A quantiser's few values at a boundary, times 16, would let a wrong rounding in.
            uses = workload.inputs.uses
            settles = uses.quantises and not uses.summed and precision is Precision.FP32
            for each, truth in (self.truth | self._own_truth).items():
                if settles:
                    floor = bounds.floor(precision, 1, shifted=False)
                    truth = self._settled(each, results[each], truth, precision, floor.worst)
                errors[each] = self.deviation(each, results[each], truth)
            self._torch_errors[precision] = errors
        return self._torch_errors[precision][name]

    def is_open(self, name: str) -> bool:
        return name in self.open and bool(self.open[name].all())

    def overflowed(self, name: str, place: int) -> bool:
        """Whether an infinity there can be that of `log(exp(1000))`, which a kernel may avoid."""
        takes_a_log = bool(set(self.workload.info.ops) & _LOGARITHMS)
        return self.kind.is_large and takes_a_log and bool(self.truth[name][place].double().isinf())

    def leave_nans_open(self, got: Tensors) -> None:
        """Nothing is asked where the reference gives NaN. A NaN that was given may spread."""
        for name, truth in self.truth.items():
            if has_nan(truth):
                self.open[name] = truth.isnan()
                is_output = name not in self.workload.data
                if is_output and any(map(has_nan, self.workload.data.values())):
                    self.open[name] |= got[name].isnan()

    def leave_overflows_open(self, got: Tensors) -> None:
        """Past its type's range, a sum in another order gives inf - inf where torch gives inf.

        A product in another order, as in a parallel scan, overflows a little sooner than torch's.
        """
        for name, tensor in got.items():
            may_be_early = self.kind.is_large and tensor.dtype in (torch.float32, torch.bfloat16)
            if is_finite(tensor) if may_be_early else not has_nan(tensor):
                continue
            truth = self.truth[name]
            is_beyond = truth.abs() > torch.finfo(tensor.dtype).max
            if self.kind.is_large and (is_beyond & truth.isfinite()).any():
                is_near = truth.isfinite() & (truth.abs() > _NEAR_OVERFLOW)
                is_early = is_near & tensor.isinf() & (tensor != truth.to(tensor.dtype))
                places = tensor.isnan() | is_early  # a masked product spreads NaN anywhere
            else:
                places = tensor.isnan() & is_beyond & (truth.isfinite() | self.kind.is_large)
            if places.any():
                self._leave_open(name, places)

    def leave_close_draws_open(self, got: Tensors) -> None:
        """Beside huge logits, a sampler's noise is lost to a kernel that adds its logarithm."""
        whole = [name for name, tensor in got.items() if not tensor.is_floating_point()]
        is_sampler = bool(self.workload.inputs.uses.noise)
        if not is_sampler or all(torch.equal(got[name], self.truth[name]) for name in whole):
            return
        with suppress(Undefined):
            others = self.rerun(partial(self._nudged, None, ties.RunnerUp()))
            for name in whole:
                self._leave_open(name, others[name] != self.truth[name])

    def follow_picks(self, got: Tensors, precision: Precision) -> None:
        """Where `topk` or `sort` could as well have given the runnable's indices, they do.

        What depends on a tie among indices that no result shows is left open.
        """
        if not set(self.workload.info.ops) & set(picks.OPS):
            return
        errors = (self.deviation(name, tensor) for name, tensor in got.items())
        floor = bounds.floor(precision, 1, shifted=False)
        if all(floor.holds(e.norm, e.worst) if e.worst else not e.norm for e in errors):
            return
        whole = [tensor for tensor in got.values() if not tensor.is_floating_point()]

        def followed(first: bool) -> Tensors:
            turns = iter(range(len(self.seeds)))

            def run() -> Tensors:
                turn = next(turns)
                offers = [tensor.view(len(self.seeds), -1)[turn] for tensor in whole if len(tensor)]
                with picks.Following(offers, ties.NUDGE[precision], first):
                    return self.workload.truth(self.kind)

            return self.rerun(run)

        with suppress(Undefined):
            first, last = followed(True), followed(False)
            self._own_truth, self.truth = self.truth, first
            for name, tensor in first.items():
                differs = ~torch.isclose(tensor.double(), last[name].double(), 1e-6, 0)
                if differs.any():
                    self._leave_open(name, differs)

    def settle_ties(self, name: str, got: Tensor, precision: Precision, worst: float) -> None:
        """Takes a disagreeing element as true if the reference gives it on nudged inputs."""
        self._own_truth.setdefault(name, self.truth[name])
        self.truth[name] = self._settled(name, got, self.truth[name], precision, worst)

    def rerun(self, run: Callable[[], Tensors]) -> Tensors:
        results = []
        for seed in self.seeds:
            self.workload.fill(self.kind, seed)
            results.append(run())
        return joined(results)

    def _leave_open(self, name: str, places: Tensor) -> None:
        self.open[name] = places | self.open[name] if name in self.open else places

    def _settled(
        self, name: str, got: Tensor, truth: Tensor, precision: Precision, worst: float
    ) -> Tensor:
        scale = self.deviation(name, got, truth).scale
        disputed = ties.disagreeing(got, truth, worst, scale)
        if name in self.open:
            disputed &= ~self.open[name]
        for group in ties.nudges(self.workload.inputs.uses, precision):
            if not (before := count_true(disputed)):
                break
            for nudge, jitter in group:
                try:
                    nudged = self.rerun(partial(self._nudged, nudge, jitter))[name]
                except Undefined:
                    return truth
                settled = disputed & ~ties.disagreeing(got, nudged, worst, scale)
                truth = torch.where(settled, nudged, truth)
                disputed &= ~settled
            if count_true(disputed) > max(_FEW_DISAGREEMENTS, 0.9 * before):
                break
        return truth

    def _nudged(self, nudge: Nudge | None, mode: ties.Jitter | ties.RunnerUp | None) -> Tensors:
        with mode or nullcontext():
            return self.workload.truth(self.kind, nudge)

    def _widened_for_fusing(self, bound: Bound, name: str, precision: Precision) -> Bound:
        """torch may keep each step of a softmax, or of attention's gradient, in float32."""
        workload, kind = self.workload, self.kind
        half = HALF_DTYPES.get(precision) if is_attentions_gradient(workload.info) else None
        is_large_softmax = kind.is_large and any("softmax" in op for op in workload.info.ops)
        if not (half or is_large_softmax) or not workload.findings.has_float64:
            return bound
        if half not in self._fused:
            self._fused[half] = self.rerun(partial(workload.reference.fused, workload.data, half))
        truth = self._own_truth.get(name, self.truth[name])
        error = self.deviation(name, self._fused[half][name], truth)
        is_uneven = half and (kind.is_large or kind.pattern)  # a few rows carry all the error
        times = _UNEVEN_HEADROOM if is_uneven else bounds.headroom(precision)
        bound = bound.widened(times * error.norm, times * error.worst)
        if is_uneven and half is torch.float16:  # where errors can overflow, nothing is asked
            reach = truth.abs().max() + times * (self._fused[half][name] - truth).abs().max()
            if bound.is_loose or reach > torch.finfo(half).max:
                return bounds.UNBOUNDED
        return bound

    def _widened_for_flips(self, bound: Bound, name: str, error: Deviation) -> Bound:
        """On large values attention picks one key, and a 16-bit projection's rounding says which.

        torch's own run may have no such flip by luck, so the weights are rounded in other ways.
        """
        workload, kind = self.workload, self.kind
        weights = [
            tensor.name
            for tensor in workload.info.parameters
            if tensor.dtype in ("float16", "bfloat16")
            and workload.inputs.uses[tensor.name].is_multiplied
        ]
        picks_one = any("softmax" in op or "attention" in op for op in workload.info.ops)
        if not (weights and picks_one and error.is_finite and (kind.is_large or kind.harsh)):
            return bound

        def rounded_otherwise(seed: int, sign: int) -> Tensors:
            for each in weights:
                weight = workload.data[each]
                size = sign * torch.finfo(weight.dtype).eps / 2
                ties.shake(seed, size, each, moved := weight.float())
                weight.copy_(moved)
            return workload.truth(kind)

        truth = self._own_truth.get(name, self.truth[name])
        for seed, sign in itertools.product(range(_FLIP_PAIRS), (1, -1)):
            if bound.holds(error.norm, error.worst):
                break
            with suppress(Undefined):
                other = self._stored(name, self.rerun(partial(rounded_otherwise, seed, sign))[name])
                if (moved := self.deviation(name, other, truth)).is_finite:
                    bound = bound.widened(_FLIP_HEADROOM * moved.norm, _FLIP_HEADROOM * moved.worst)
        return bound

    def _sensitivity(self, name: str) -> Bound:
        """On a harsh draw a few elements carry all the error, so torch's can be small by luck."""
        truth, found = self._own_truth.get(name, self.truth[name]), bounds.EXACT
        for size in (_FLOAT32_NOISE, -_FLOAT32_NOISE):
            with suppress(Undefined):
                shaken = partial(self.workload.truth, self.kind, partial(ties.shake, 0, size))
                error = self.deviation(name, self._stored(name, self.rerun(shaken)[name]), truth)
                if error.is_finite:
                    found = found.widened(
                        _NOISE_HEADROOM * error.norm, _NOISE_HEADROOM * error.worst
                    )
        return found

    def _stored(self, name: str, result: Tensor) -> Tensor:
        """In float16, only the sums that cancel stay finite, and those set the error's scale."""
        if self.workload.checked[name].dtype != "float16":
            return result
        largest = torch.finfo(torch.float16).max
        return result.where(result.isinf(), result.clamp(-largest, largest)).half()


def joined(draws: list[Tensors]) -> Tensors:
    if len(draws) == 1:
        return {name: tensor.reshape(-1) for name, tensor in draws[0].items()}
    return {name: torch.cat([draw[name].reshape(-1) for draw in draws]) for name in draws[0]}


def draws_needed(workload: Workload) -> int:
    results = workload.checked.values()
    if sum(tensor.nbytes for tensor in results) > 1 << 25:
        return 1
    if min(tensor.numel for tensor in results) < 32:
        return 8
    return 2 if workload.info.held_bytes < 1 << 22 else 1


def shortfall(
    workload: Workload, usable: Counter[str], trials: Sequence[Trial], fewest: int | None = None
) -> str:
    """Why too few kinds have checked some result, if so. `usable` counts them by result."""
    fewest = fewest or (_FEWEST_STATED if workload.inputs.replaces_kinds else _FEWEST_KINDS)
    name = min(workload.checked, key=usable.__getitem__)
    if usable[name] >= fewest:
        return ""
    cause = next((f" (on '{t.kind}', {t.skipped})" for t in trials if t.skipped), "")
    return (
        f"only {usable[name]} of the kinds of input could check {name}, and a verdict needs "
        f"{fewest}{cause}; state more in get_input_kinds()"
    )
