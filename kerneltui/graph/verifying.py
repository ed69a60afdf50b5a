"""Trying kernels in the whole model. One stays only if the model gets faster, and is as exact."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from kerneltui.graph.accuracy import Accuracy
from kerneltui.graph.clock import time_call
from kerneltui.graph.runtime.applying import Applier, Report, compile_in_place, entry_modules
from kerneltui.graph.runtime.private import allow_for_models, fresh_compiler
from kerneltui.graph.subject import Subject
from kerneltui.records.card import Card
from kerneltui.records.model import Contribution, Run, Verification
from kerneltui.records.text import first_line

DEFAULT, GRAPHS = "default", "reduce-overhead"
_MOST_ERROR = 2  # times the original's own


@dataclass(frozen=True)
class _Trial:
    run: Run
    error: float
    report: Report
    first_use: int = 1
    failure: str = ""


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
    modes = (DEFAULT,) if card.emulated else (DEFAULT, GRAPHS)

    @functools.cache
    def trial(names: frozenset[str], mode: str) -> _Trial:
        say(f"compiling the model with {', '.join(sorted(names)) or 'no kernel'}, in {mode} mode")
        return _tried(subject, whole.only(names), mode, accuracy)

    def fastest(names: frozenset[str]) -> str:
        return min(modes, key=lambda mode: trial(names, mode).run.time_us)

    with subject.undisturbed():
        eager = time_call(subject)
    plain_mode = fastest(frozenset())
    plain = trial(frozenset(), plain_mode)
    if plain.failure:
        raise RuntimeError(f"torch.compile fails on it: {plain.failure}")
    mode = fastest(frozenset(candidates))
    kept, causes = _sifted(frozenset(candidates), lambda names: trial(names, mode), limit, card)
    if kept and not card.emulated and trial(kept, mode).run.time_us >= plain.run.time_us:
        causes |= dict.fromkeys(kept, "the model is no faster than under torch.compile")
        kept = frozenset()
    ours = trial(kept, mode := mode if kept else plain_mode)

    def saved_us(name: str) -> float | None:
        if card.emulated or name not in kept or (without := trial(kept - {name}, mode)).failure:
            return None
        return without.run.time_us - ours.run.time_us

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
        kernels=tuple(
            Contribution(
                region=name, candidate=n, saved_us=saved_us(name), cause=causes.get(name, "")
            )
            for name, n in candidates.items()
        ),
        patience=ours.first_use or 1,
    )


def _sifted(
    kept: frozenset[str], trial: Callable[[frozenset[str]], _Trial], limit: float, card: Card
) -> tuple[frozenset[str], dict[str, str]]:
    """Drops the worst kernel until there is none to drop. Gives the rest, and each cause."""
    causes: dict[str, str] = {}
    while kept:
        whole = trial(kept)
        if unused := [line for line in whole.report if not line.places]:
            worst, cause = unused[0].name, f"it is not used: {'; '.join(unused[0].causes)}"
        elif whole.error > limit:
            worst = min(sorted(kept), key=lambda name: trial(kept - {name}).error)
            excess = f"the model's error is {whole.error:.1e} with it, and the limit is {limit:.1e}"
            cause = f"the model fails with it: {whole.failure}" if whole.failure else excess
        elif card.emulated:
            break
        else:
            worst = min(sorted(kept), key=lambda name: trial(kept - {name}).run.time_us)
            if trial(kept - {worst}).run.time_us > whole.run.time_us:
                break
            cause = "the model is no faster with it"
        kept, causes[worst] = kept - {worst}, cause
    return kept, causes


def _tried(subject: Subject, applier: Applier, mode: str, accuracy: Accuracy) -> _Trial:
    chosen = None if mode == DEFAULT else mode
    allow_for_models()
    with subject.undisturbed(), fresh_compiler():
        if applier.kernels:
            applier.apply(subject.model, chosen)
        else:
            for module in entry_modules(subject.model, applier.entries):
                compile_in_place(module, "inductor", chosen)
        try:
            return _Trial(time_call(subject), accuracy.error(), applier.report(), applier.first_use)
        except RuntimeError as error:  # CUDA graphs refuse a cache that grows
            if "CUDA error" in str(error):
                raise
            return _Trial(Run(time_us=math.inf), math.inf, Report(), failure=first_line(error, 200))
