"""Deciding whether a runnable is right, one kind of input at a time."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from kerneltui.judge import bounds, planting, ties
from kerneltui.judge.bounds import Bound
from kerneltui.judge.buffers import POISONS, first_broken, is_poison, place_in
from kerneltui.judge.deviation import Deviation, deviation, has_nan
from kerneltui.judge.evidence import Evidence, draws_needed, joined, shortfall
from kerneltui.judge.runnables import Kernels, Runnable
from kerneltui.judge.workload import GIVES_NAN, Workload, fresh_seed
from kerneltui.plan.errors import CandidateError
from kerneltui.problem.hazards import Undefined
from kerneltui.problem.kinds import GIVEN, NORMAL, Kind
from kerneltui.problem.operators import widened
from kerneltui.problem.parameters import disturb
from kerneltui.problem.state import Tensors
from kerneltui.records.measurement import Precision, Trial, Verdict

_MOST_PROBED = 8  # tables; an export guards the rest
_SMALL_UPDATE = (
    ", because the reference changes this tensor only slightly; is a small term, such as weight "
    "decay, missing?"
)


class WrongResult(CandidateError):
    """The candidate ran, and did not do what the reference does."""

    verdict = Verdict.WRONG


class StrayWrite(WrongResult):
    """Other memory may be damaged too."""


class Checker:
    """Checks one runnable in one workload, and keeps its trials."""

    def __init__(self, workload: Workload, runnable: Runnable) -> None:
        self.workload, self.runnable = workload, runnable
        self._allowed = workload.findings.setup.precision
        self._is_paper = self._allowed is Precision.PAPER
        self._calls = 0
        self.reached = self._allowed if self._is_paper else workload.findings.strictest
        self.trials: list[Trial] = []
        self._usable: Counter[str] = Counter()  # kinds that proved something, by result

    def try_kinds(self, every: bool) -> None:
        """Raises WrongResult at the first that fails."""
        if isinstance(self.runnable, Kernels) and self.runnable.program.once:
            self._try(GIVEN, "as given (first call)", {})  # the next call must do without `once`
        for kind in (GIVEN,) if self._is_paper else self.workload.kinds:
            if every or kind.at_every_size:
                self.try_kind(kind)
        if every and not self._is_paper:
            self._try_planting()

    def _try_planting(self) -> None:
        try:
            for trial in planting.trials(self.workload, self._run):
                self._note(trial)
        except planting.Hidden as hidden:
            self._note(Trial(kind=hidden.label, error=math.inf, bound=0))
            raise WrongResult(str(hidden)) from None

    def try_kind(self, kind: Kind) -> None:
        self._try(kind, kind.name, {})

    @property
    def shortfall(self) -> str:
        """Why its trials are too few to rest a verdict on, if they are."""
        return shortfall(self.workload, self._usable, self.trials, 1 if self._is_paper else None)

    def assumed_tables(self) -> tuple[str, ...]:
        """Those that no draw varies, unless the runnable follows them when they do change."""
        names = self.workload.unvaried
        read = [name for name in names[:_MOST_PROBED] if self._follows(name)]
        return tuple(name for name in names if name not in read)

    def audit(self, kind: Kind, seed: int, got: Tensors) -> None:
        """The full check, on what a timed call gave."""
        label = f"{kind.name} (timed)"
        self.trials[:] = [trial for trial in self.trials if trial.kind != label]
        self._try(kind, label, {seed: self._kept(got)})

    def forget_last_trial(self) -> None:
        del self.trials[-1:]

    def _note(self, trial: Trial) -> None:
        self.trials.append(trial.model_copy(update={"size": self.workload.size}))

    def _follows(self, table: str) -> bool:
        workload, seed = self.workload, fresh_seed()
        if workload.inputs.uses[table].is_boundary:  # shuffled offsets would be no offsets
            return False
        workload.fill(NORMAL, seed)
        before = {name: t.clone() for name, t in self._run(NORMAL, seed).items()}
        kind = replace(NORMAL, name=f"another {table}", edit=partial(disturb, table), watched=True)
        workload.fill(kind, seed)
        try:
            workload.truth(kind)
        except Undefined:
            return False
        after = self._run(kind, seed)
        floor = bounds.floor(self._allowed if not self._is_paper else Precision.BF16, 1, False)
        if all(deviation(after[name], before[name]).norm <= floor.norm for name in after):
            return False
        probe = Checker(workload, self.runnable)  # its failure is no fault
        try:
            probe._try(kind, kind.name, {seed: after})
        except WrongResult as wrong:
            if isinstance(wrong, StrayWrite):
                raise
            return False
        return not probe.trials[-1].skipped

    def _try(self, kind: Kind, label: str, given: dict[int, Tensors]) -> None:
        workload, truths, results, cause = self.workload, [], {}, ""
        for seed in [*given, *(fresh_seed() for _ in range(draws_needed(workload) - len(given)))]:
            workload.fill(kind, seed)
            try:
                truth = (
                    workload.reference.default(workload.data)
                    if self._is_paper
                    else workload.truth(kind)
                )
            except Undefined as undefined:
                cause = str(undefined)
                continue
            truths.append(truth)
            results[seed] = given.get(seed) or self._run(kind, seed)
        if not results:
            self._note(Trial(kind=label, skipped=cause))
            return
        evidence = Evidence(workload, kind, list(results), joined(truths))
        got = joined(list(results.values()))
        del truths, results, truth
        if not self._is_paper:
            if kind.partial:
                evidence.leave_nans_open(got)
            evidence.leave_overflows_open(got)
            evidence.leave_close_draws_open(got)
            evidence.follow_picks(got, self.reached)
        weigh = self._weigh_as_the_paper if self._is_paper else self._weigh
        trials = [weigh(evidence, label, name, got[name]) for name in workload.checked]
        if label == kind.name and kind.is_ordinary:
            weighed = zip(workload.checked, trials, strict=True)
            self._usable.update(name for name, trial in weighed if not trial.skipped)
        self._note(max(trials, key=lambda trial: (not trial.skipped, trial.error or 0)))

    def _run(self, kind: Kind, seed: int) -> Tensors:
        workload, runnable = self.workload, self.runnable
        call = runnable.ready()
        self._calls += 1
        changing = (
            *workload.info.updated_inputs,
            *workload.info.updated_buffers,
            *runnable.written,
        )
        buffers = workload.buffers | runnable.written
        for name, buffer in buffers.items():
            # Unlike patterns, or copying from past one end to past another would not show.
            pattern = POISONS[(self._calls + (name in runnable.written)) % len(POISONS)]
            buffer.seal(pattern, read_only=name not in changing)
        with workload.candidate_running(kind):
            runnable.once()
            for name in runnable.kept:
                buffers[name].freeze()
            returned = call()
        if broken := first_broken(buffers.values()):
            if stray := broken.stray_write():
                raise StrayWrite(f"on the input '{kind.name}', {stray}")
            if broken.info.name in runnable.kept:
                raise WrongResult(
                    f"on the input '{kind.name}', it changed {broken.info.name}, which a `once` "
                    "launch fills and later calls still need; the other launches may only read it"
                )
            raise WrongResult(self._changed_input(kind, seed, broken.info.name))
        return self._kept(runnable.results(returned))

    def _kept(self, results: Tensors) -> Tensors:
        """Copies of those that the next draw would overwrite."""
        workload = self.workload
        overwritten = results if draws_needed(workload) > 1 else workload.data
        return {n: widened(t.clone() if n in overwritten else t) for n, t in results.items()}

    def _changed_input(self, kind: Kind, seed: int, name: str) -> str:
        buffer = self.workload.buffers[name]
        after = buffer.tensor.reshape(-1).clone()
        self.workload.fill(kind, seed)
        before = buffer.tensor.reshape(-1)
        place = (
            int((after.view(torch.uint8) != buffer.bytes).byte().argmax()) // after.element_size()
        )
        values = "" if kind.private else f" from {_shown(before[place])} to {_shown(after[place])}"
        return (
            f"on the input '{kind.name}', it changed {place_in(buffer.info, place)}{values}; the "
            f"reference leaves {name} alone"
        )

    def _weigh(self, evidence: Evidence, label: str, name: str, got: Tensor) -> Trial:
        if evidence.is_open(name):
            cause = GIVES_NAN if has_nan(evidence.truth[name]) else "it is all ties or overflows"
            return Trial(kind=label, skipped=cause)
        error = evidence.deviation(name, got)
        jumps = ties.can_jump(
            self.workload.info, self.workload.inputs.uses, self.workload.checked[name]
        )
        hint = ""
        first, last = map(bounds.CLASSES.index, (self.reached, self._allowed))
        for place, precision in enumerate(bounds.CLASSES[first : last + 1], first):
            bound = evidence.bound(name, precision, error)
            if bound.is_loose:
                continue
            if jumps and not bound.holds(error.norm, error.worst):
                evidence.settle_ties(name, got, precision, bound.worst)
                error = evidence.deviation(name, got)
            usual, bound = bound, evidence.narrowed(bound, name, precision, error)
            hint = "" if bound == usual else _SMALL_UPDATE
            if bound.holds(error.norm, error.worst):
                return Trial(kind=label, error=error.norm, bound=bound.norm)
            self.reached = bounds.CLASSES[min(place + 1, last)]
        # However loose the bound, NaN is wrong where torch at this precision is finite.
        if bound.is_loose and (error.is_finite or bounds.UNBOUNDED.worst in bound):
            return Trial(kind=label, skipped=_why_loose(bound, precision))
        if evidence.overflowed(name, error.place) and got[error.place].isfinite():
            return Trial(kind=label, skipped="the reference overflows, even in float64")
        self._note(Trial(kind=label, error=error.norm, bound=bound.norm))
        mismatch = self._mismatch(evidence, label, name, got, error.place)
        raise WrongResult(mismatch + _excess(error, bound, precision) + hint)

    def _weigh_as_the_paper(self, evidence: Evidence, label: str, name: str, got: Tensor) -> Trial:
        tolerance = bounds.PAPER_TOLERANCE
        if has_nan(truth := evidence.truth[name]):
            return Trial(kind=label, skipped=GIVES_NAN)
        close = torch.isclose(got, truth.to(got.dtype), tolerance, tolerance)
        trial = Trial(kind=label, error=evidence.deviation(name, got).norm)
        if close.all():
            return trial
        self._note(trial)
        mismatch = self._mismatch(evidence, label, name, got, int(close.byte().argmin()))
        raise WrongResult(f"{mismatch}; the bound is allclose at {tolerance}")

    def _mismatch(self, evidence: Evidence, label: str, name: str, got: Tensor, place: int) -> str:
        info, shown = self.workload.checked[name], _shown(got[place])
        if evidence.kind.private:
            return f"on the input '{label}', {place_in(info, place)} is not the reference's value"
        if is_poison(got[place]):
            shown += " (the poison that it started with: perhaps never written, or not in `zero`)"
        update = " (the reference updates it in place)" if name in self.workload.data else ""
        expected = _shown(evidence.truth[name][place])
        element = place_in(info, place)
        return f"on the input '{label}', {element} is {shown}, expected {expected}{update}"


def _shown(element: Tensor) -> str:
    if element.dtype is torch.bool:
        return str(element.view(torch.uint8).item())
    return f"{element.item():.7g}" if element.is_floating_point() else str(element.item())


def _excess(error: Deviation, bound: Bound, precision: Precision) -> str:
    if not error.worst:
        return f"; {error.norm:.2%} of the elements differ, and the bound is {bound.norm:.2%}"
    tf32 = bounds.floor(Precision.TF32, 1, shifted=False)
    is_rounding = precision is Precision.FP32 and tf32.norm / 10 < error.norm <= tf32.norm
    hint = " (TF32 or float16 operands err by this much, and need a lower --precision)"
    return (
        f"; the relative error is {error.norm:.1e} overall and {error.worst:.1e} at that element, "
        f"and the {precision} bound is {bound.norm:.1e} and {bound.worst:.1e}"
        f"{hint if is_rounding else ''}"
    )


def _why_loose(bound: Bound, precision: Precision) -> str:
    if bounds.UNBOUNDED.worst in bound:
        return f"it is beyond the range of {precision}"
    return f"torch's own error at {precision} would widen the bound to {bound.norm:.0%}"
