"""Trying kernels in the whole model. One stays only if the model gets faster, and is as exact."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from kerneltui.graph.accuracy import STEPS, Accuracy, drift, losses
from kerneltui.graph.clock import time_call
from kerneltui.graph.runtime.applying import Applier, Report, compile_in_place, entry_modules
from kerneltui.graph.runtime.private import allow_for_models, fresh_compiler
from kerneltui.graph.steady import STEADY
from kerneltui.graph.subject import Subject
from kerneltui.records.card import Card
from kerneltui.records.model import Contribution, Run, Verification
from kerneltui.records.text import first_line

DEFAULT, GRAPHS = "default", "reduce-overhead"
_MOST_ERROR = 2  # times the original's own
_GRAPHS_GAIN = 1.02  # the least that pays for their memory, and for results that they overwrite


@dataclass(frozen=True)
class _Trial:
    run: Run
    error: float
    report: Report
    first_use: int = 1
    failure: str = ""


class _Training:
    """How far the loss strays from the original's in a short training run, with some kernels."""

    def __init__(
        self,
        subject: Subject,
        whole: Applier,
        accuracy: Accuracy,
        mode: str,
        say: Callable[[str], None],
    ) -> None:
        self._subject, self._whole, self._accuracy = subject, whole, accuracy
        self._mode, self._say = mode, say
        self.is_due = subject.train and any(p.requires_grad for p in subject.model.parameters())
        self.drift = functools.cache(self._drift)

    def fault(self, names: frozenset[str]) -> str:
        if not self.is_due:
            return ""
        # torch.compile can round exactly as eager torch does, which no kernel has to.
        rounding = max(self._accuracy.own_error, torch.finfo().eps)
        limit = _MOST_ERROR * max(self.drift(frozenset()), rounding)
        if (found := self.drift(names)) <= limit:
            return ""
        return (
            f"in {STEPS} steps the loss strays by {found:.1e} with it, and the limit is {limit:.1e}"
        )

    @functools.cached_property
    def _original(self) -> torch.Tensor:
        with self._accuracy.original(self._subject) as eager:
            return losses(eager)

    def _drift(self, names: frozenset[str]) -> float:
        self._say(f"training for {STEPS} steps with {_listed(names or None)}")
        original, steady = self._original, self._accuracy.is_random
        with _compiled(self._subject, self._whole, names or None, self._mode, steady):
            return drift(losses(self._subject), original)


def verify(
    subject: Subject,
    whole: Applier,
    candidates: Mapping[str, int],
    card: Card,
    say: Callable[[str], None],
) -> Verification:
    """`whole` has all the kernels. On the emulator only the error decides, and no time."""
    say("running the model in a wider type")
    accuracy = Accuracy(subject, whole.entries)
    limit = _MOST_ERROR * max(accuracy.own_error, torch.finfo().eps)
    with subject.undisturbed() as stepped:
        eager = time_call(subject)
    # `generate` makes such a step a CUDA graph in any mode, and the rest must not become one.
    modes = (DEFAULT,) if card.emulated or stepped else (DEFAULT, GRAPHS)

    @functools.cache
    def trial(names: frozenset[str] | None, mode: str) -> _Trial:
        """None is torch.compile, which `apply` can beat with no kernel, by its attention."""
        say(f"compiling the model with {_listed(names)}, in {mode} mode")
        return _tried(subject, whole, names, mode, accuracy)

    def fastest(names: frozenset[str] | None) -> str:
        handicap = {DEFAULT: 1, GRAPHS: 1 if names is None else _GRAPHS_GAIN}
        return min(modes, key=lambda mode: handicap[mode] * trial(names, mode).run.time_us)

    plain_mode = fastest(None)
    plain = trial(None, plain_mode)
    if plain.failure:
        raise RuntimeError(f"torch.compile fails on it: {plain.failure}")
    mode = fastest(frozenset(candidates))
    training = _Training(subject, whole, accuracy, mode, say)
    kept, causes, saved_us = _sifted(
        frozenset(candidates), lambda names: trial(names, mode), limit, card, training
    )
    if kept and not card.emulated and trial(kept, mode).run.time_us >= plain.run.time_us:
        causes |= dict.fromkeys(kept, "the model is no faster than under torch.compile")
        kept = frozenset()
    ours = trial(kept or None, mode := mode if kept else plain_mode)
    gains = {name: gain for name, gain in saved_us.items() if name in kept and gain < math.inf}
    return Verification(
        device=card.name,
        on_gpu=not card.emulated,
        eager=eager,
        compiled=plain.run,
        compiled_mode=plain_mode,
        ours=ours.run,
        mode=mode,
        own_error=accuracy.own_error,
        error=ours.error,
        drifts=(training.drift(kept), training.drift(frozenset()))
        if kept and training.is_due
        else None,
        kernels=tuple(
            Contribution(
                region=name, candidate=n, saved_us=gains.get(name), cause=causes.get(name, "")
            )
            for name, n in candidates.items()
        ),
        patience=ours.first_use or 1,
    )


def _sifted(
    kept: frozenset[str],
    trial: Callable[[frozenset[str]], _Trial],
    limit: float,
    card: Card,
    training: _Training,
) -> tuple[frozenset[str], dict[str, str], dict[str, float]]:
    """Drops the worst kernels until there is none to drop. Gives the rest, causes and gains."""
    causes: dict[str, str] = {}
    saved_us: dict[str, float] = {}
    while kept:
        whole = trial(kept)
        if unused := [line for line in whole.report if not line.places]:
            worst, cause = {unused[0].name}, f"it is not used: {'; '.join(unused[0].causes)}"
        elif whole.error > limit:
            worst = {min(sorted(kept), key=lambda name: trial(kept - {name}).error)}
            excess = f"the model's error is {whole.error:.1e} with it, and the limit is {limit:.1e}"
            cause = f"the model fails with it: {whole.failure}" if whole.failure else excess
        elif not card.emulated and (idle := _useless(kept, trial, saved_us)):
            worst, cause = idle, "the model is no faster with it"
        elif cause := training.fault(kept):
            worst = {min(sorted(kept), key=lambda name: training.drift(kept - {name}))}
        else:
            break
        kept, causes = kept - worst, causes | dict.fromkeys(worst, cause)
    return kept, causes, saved_us


def _useless(
    kept: frozenset[str], trial: Callable[[frozenset[str]], _Trial], saved_us: dict[str, float]
) -> set[str]:
    """Some without which the model is as fast. It fills in `saved_us`.

    Each gain costs a compile of the whole model, so one that has been seen is not measured again.
    """

    def time_without(*names: str) -> float:
        return trial(kept - {*names}).run.time_us

    doubtful = [name for name in sorted(kept) if saved_us.get(name, 0) <= 0]
    saved_us |= {name: time_without(name) - time_without() for name in doubtful}
    idle = sorted((name for name in doubtful if saved_us[name] <= 0), key=time_without)
    return {*idle} if idle and time_without(*idle) <= time_without(idle[0]) else {*idle[:1]}


def _listed(names: frozenset[str] | None) -> str:
    return "torch.compile" if names is None else ", ".join(sorted(names)) or "no kernel"


@contextmanager
def _compiled(
    subject: Subject, whole: Applier, names: frozenset[str] | None, mode: str, steady: bool
) -> Iterator[Applier]:
    applier, chosen = whole.only(names or ()), None if mode == DEFAULT else mode
    allow_for_models()
    with subject.undisturbed(), fresh_compiler():
        if steady:
            applier.apply(subject.model, options=STEADY)
            for case in subject.cases:  # until a kernel has run, `apply` watches the calls itself
                subject.call(case.draw(0))
        elif names is not None:
            applier.apply(subject.model, chosen)
        else:
            for module in entry_modules(subject.model, applier.entries):
                compile_in_place(module, "inductor", chosen)
        yield applier


def _tried(
    subject: Subject, whole: Applier, names: frozenset[str] | None, mode: str, accuracy: Accuracy
) -> _Trial:
    try:
        with _compiled(subject, whole, names, mode, steady=False) as applier:
            run, error = time_call(subject), math.inf if accuracy.is_random else accuracy.error()
            report, first_use = applier.report(), applier.first_use
        if accuracy.is_random:
            with _compiled(subject, whole, names, mode, steady=True):
                error = accuracy.error()
    except RuntimeError as failure:  # CUDA graphs refuse a cache that grows
        if "CUDA error" in str(failure):
            raise
        return _Trial(Run(time_us=math.inf), math.inf, Report(), failure=first_line(failure, 200))
    return _Trial(run, error, report, first_use)
