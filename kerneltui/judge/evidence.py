"""A contender's results on some draws of one kind, weighed against a precision class."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from kerneltui.judge import bounds, picks, ties
from kerneltui.judge.arena import Arena, Undefined
from kerneltui.judge.bounds import Bound
from kerneltui.judge.deviation import Deviation, deviation
from kerneltui.problem.counting import count_true
from kerneltui.problem.kinds import HUGE, Kind
from kerneltui.problem.state import Tensors
from kerneltui.records.measurement import Precision

_FEW_DISAGREEMENTS = 32
_LOGARITHMS = {"log", "log1p", "log2", "log10"}


@dataclass
class Evidence:
    """The draws are joined end to end: one small output can be near zero, or exact, by luck."""

    arena: Arena
    kind: Kind
    seeds: list[int]
    truth: Tensors
    _torch_errors: dict[Precision, dict[str, Deviation]] = field(default_factory=dict)
    _own_truth: Tensors = field(default_factory=dict)  # from before it followed a contender's picks

    def deviation(self, name: str, got: Tensor) -> Deviation:
        return deviation(got, self.truth[name], self.arena.findings.sentinels.get(name))

    def bound(self, name: str, precision: Precision, error: Deviation | None = None) -> Bound:
        """Given an `error`, it stops widening once that fits, which mostly saves torch's runs."""
        arena = self.arena
        bound = bounds.EXACT
        if "float" in arena.checked[name].dtype:
            bound = bounds.floor(precision, arena.info.longest_reduction, bool(self.kind.shift))
        strictest = arena.findings.strictest
        for yardstick in dict.fromkeys((strictest, precision)):
            if error and bound.holds(error.norm, error.worst):
                return bound
            if precision is Precision.FP16 and self.kind is HUGE:
                return bounds.UNBOUNDED
            torchs, times = self.torch_error(name, yardstick), bounds.headroom(yardstick)
            bound = bound.widened(times * torchs.norm, times * torchs.worst)
        return bound

    def torch_error(self, name: str, precision: Precision) -> Deviation:
        if precision not in self._torch_errors:
            # At the class of its own dtypes, the reference needs no further rounding.
            rounding = Precision.FP32 if precision is self.arena.findings.strictest else precision
            results = self.rerun(partial(self.arena.reference.rounded, self.arena.data, rounding))
            self._torch_errors[precision] = {
                n: deviation(results[n], truth, self.arena.findings.sentinels.get(n))
                for n, truth in (self._own_truth or self.truth).items()
            }
        return self._torch_errors[precision][name]

    def overflowed(self, name: str, place: int) -> bool:
        """Whether an infinity there can be that of `log(exp(1000))`, which a kernel may avoid."""
        is_extreme = self.kind.scale > 1 or bool(self.kind.shift)
        takes_a_log = bool(set(self.arena.info.ops) & _LOGARITHMS)
        return is_extreme and takes_a_log and bool(self.truth[name][place].double().isinf())

    def follow_picks(self, got: Tensors, precision: Precision) -> None:
        """Where `topk` or `sort` could as well have given the contender's indices, they do."""
        if not set(self.arena.info.ops) & set(picks.OPS):
            return
        whole = {name: tensor for name, tensor in got.items() if not tensor.is_floating_point()}
        if all(torch.equal(tensor, self.truth[name]) for name, tensor in whole.items()):
            return
        offers = zip(*(t.view(len(self.seeds), -1) for t in whole.values() if len(t)), strict=True)

        def followed() -> Tensors:
            with picks.Following(next(offers), ties.NUDGE[precision]):
                return self.arena.truth(self.kind)

        with suppress(Undefined):
            self._own_truth, self.truth = self.truth, self.rerun(followed)

    def settle_ties(self, name: str, got: Tensor, precision: Precision, worst: float) -> None:
        """Takes a disagreeing element as true if the reference gives it on nudged inputs."""
        scale = self.deviation(name, got).scale
        open_places = ties.disagreeing(got, self.truth[name], worst, scale)
        for pair in ties.nudges(precision):
            if not (before := count_true(open_places)):
                return
            for nudge in pair:
                try:
                    nudged = self.rerun(partial(self.arena.truth, self.kind, nudge))[name]
                except Undefined:
                    return
                settled = open_places & ~ties.disagreeing(got, nudged, worst, scale)
                self.truth[name] = torch.where(settled, nudged, self.truth[name])
                open_places &= ~settled
            if count_true(open_places) > max(_FEW_DISAGREEMENTS, 0.9 * before):
                return

    def rerun(self, run: Callable[[], Tensors]) -> Tensors:
        results = []
        for seed in self.seeds:
            self.arena.fill(self.kind, seed)
            results.append(run())
        return joined(results)


def joined(draws: list[Tensors]) -> Tensors:
    if len(draws) == 1:
        return {name: tensor.reshape(-1) for name, tensor in draws[0].items()}
    return {name: torch.cat([draw[name].reshape(-1) for draw in draws]) for name in draws[0]}


def draws_needed(arena: Arena) -> int:
    results = arena.checked.values()
    if sum(tensor.nbytes for tensor in results) > 1 << 25:
        return 1
    if min(tensor.numel for tensor in results) < 32:
        return 8
    return 2 if arena.info.bytes < 1 << 22 else 1
