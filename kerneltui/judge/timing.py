"""Timing a runnable in turns with eager torch, on changing data, with its results checked."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from kerneltui.device.base import Part
from kerneltui.judge import bounds
from kerneltui.judge.checker import Checker
from kerneltui.judge.deviation import deviation
from kerneltui.judge.runnables import Kernels, Runnable, Torch
from kerneltui.judge.workload import Workload, fresh_seed
from kerneltui.problem.kinds import REDRAWN, Kind
from kerneltui.problem.operators import widened
from kerneltui.problem.state import Tensors
from kerneltui.records.measurement import Precision, Timing

_SAMPLE = 1 << 16
_HOPELESS = 1.5  # times the best
_BEATEN = 1.05  # times the best: it needs no finer reading
_FEWEST = 3
_FEWEST_TO_PAIR = 12  # fewer pairs than six have no 95% interval
_RESOLUTION_US = 0.1  # events tick in steps of 0.03


@dataclass(frozen=True)
class Effort:
    """How long a timing goes on."""

    least: int  # turns, unless they are very slow
    most: int
    seconds: float
    settled: float  # the interval's width, over the median, at which more turns add nothing
    audited: bool = True


PROBE = Effort(least=3, most=7, seconds=0.03, settled=0.02, audited=False)
USUAL = Effort(least=20, most=200, seconds=0.8, settled=0.006)
CAREFUL = Effort(least=30, most=300, seconds=1.0, settled=0.004)
REPLAYS = Effort(least=12, most=100, seconds=0.2, settled=0.01)
EMULATED = Effort(least=5, most=9, seconds=0.05, settled=0.05)


def summarise(times: list[float]) -> Timing:
    """The interval is from order statistics, so it assumes nothing about the noise."""
    ordered = sorted(_paired(times) if len(times) >= _FEWEST_TO_PAIR else times)
    margin = max(0, math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))))
    return Timing(
        median_us=statistics.median(ordered),
        low_us=ordered[margin],
        high_us=ordered[-1 - margin],
        samples=len(times),
    )


def race(
    workload: Workload,
    runnable: Runnable,
    effort: Effort,
    checker: Checker | None = None,
    best: Timing | None = None,
    eager: Runnable | None = None,
) -> tuple[Timing, Timing]:
    """The runnable's time and eager torch's. With an checker, it may raise WrongResult."""
    kind, eager = timing_kind(workload), eager or Torch(workload)
    times: dict[Runnable, list[float]] = {runnable: [], eager: []}
    start = time.monotonic()
    for turn in range(effort.most + 1):
        workload.fill(kind, seed := fresh_seed())
        calls = {each: each.ready() for each in (eager, runnable)}
        results = {}
        for each in (eager, runnable)[:: 1 if turn % 2 else -1]:
            if checker and each is runnable:
                with workload.candidate_running(kind):
                    each.once()
                    time_us, returned = workload.device.time(calls[each], each.all_streams)
            else:
                time_us, returned = workload.device.time(calls[each], runnable.all_streams)
            results[each] = each.results(returned)
            if turn:  # the first turn warms up
                times[each].append(time_us)
        is_last = turn == effort.most or _is_enough(times, effort, time.monotonic() - start, best)
        if checker:
            agrees = _agree(workload, checker, results[runnable], results.pop(eager))
            del returned
            if not agrees or (is_last and effort.audited):
                checker.audit(kind, seed, results[runnable])
        if is_last:
            break
    return summarise(times[runnable]), summarise(times[eager])


def time_each_launch(workload: Workload, kernels: Kernels) -> list[float]:
    """Each with a cold cache, so together they can exceed the whole."""
    kind, parts, runs = timing_kind(workload), kernels.program.parts, []
    for _ in range(_FEWEST):
        workload.fill(kind, fresh_seed())
        kernels.ready()
        with workload.candidate_running(kind):
            kernels.once()
            kernels.clear()
            runs.append([workload.device.time(part.run)[0] for part in parts])
    return by_launch(parts, [statistics.median(times) for times in zip(*runs, strict=True)])


def by_launch(parts: Sequence[Part], times: Sequence[float]) -> list[float]:
    """A part of several launches is shared out by what each of them takes alone."""
    timed = list(zip(parts, times, strict=True))
    alone = {
        place: max(us, _RESOLUTION_US) / count
        for part, us in timed
        if len(part.calls) == 1
        for place, count in part.calls.items()
    }
    totals = [0.0] * len(alone)
    for part, us in timed:
        weights = {place: count * alone[place] for place, count in part.calls.items()}
        for place, weight in weights.items():
            totals[place] += us * weight / sum(weights.values())
    return totals


def timing_kind(workload: Workload) -> Kind:
    if workload.findings.setup.precision is Precision.PAPER:
        return workload.inputs.kinds[0]
    return next(
        k for k in (*workload.inputs.kinds, REDRAWN) if k.name == workload.findings.timing_kind
    )


def _paired(times: list[float]) -> list[float]:
    """The mean of each two successive calls, of which one ran before its rival and one after.

    Single calls often fall into a fast and a slow group of about equal size. Their median lies in
    the gap, where a few calls more on one side move it far.
    """
    return [(first + second) / 2 for first, second in zip(times[::2], times[1::2], strict=False)]


def _is_enough(
    times: dict[Runnable, list[float]], effort: Effort, elapsed: float, best: Timing | None
) -> bool:
    own = next(iter(times.values()))
    if len(own) < _FEWEST:
        return False
    if (best and min(own) > _HOPELESS * best.high_us) or elapsed > 4 * effort.seconds + 1:
        return True
    if best and effort.audited and _BEATEN * max(own) < best.low_us:
        return True  # a new best is timed again, and this reading is discarded
    if len(own) < effort.least:
        return False
    timings = [summarise(each) for each in times.values()]
    if elapsed > effort.seconds or (best and timings[0].low_us > _BEATEN * best.high_us):
        return True
    return all(
        t.high_us - t.low_us < max(effort.settled * t.median_us, _RESOLUTION_US) for t in timings
    )


def _agree(workload: Workload, checker: Checker, got: Tensors, eager: Tensors) -> bool:
    """A quick look at random places. It only decides whether the full check is run."""
    reached = Precision.BF16 if checker.reached is Precision.PAPER else checker.reached
    floor = bounds.floor(reached, workload.info.longest_reduction, shifted=False)
    tolerance = floor.norm + 4 * workload.findings.eager_error
    for name, tensor in got.items():
        mine, theirs = widened(tensor).reshape(-1), widened(eager[name])
        if len(mine) > _SAMPLE:
            places = torch.randint(len(mine), (_SAMPLE,), device=mine.device)
            mine, theirs = mine[places], theirs[torch.unravel_index(places, theirs.shape)]
        if deviation(mine, theirs, workload.findings.sentinels.get(name)).norm > tolerance:
            return False
    return True
