"""All the times of a candidate that has passed its checks, at each timed size."""

from collections.abc import Sequence
from dataclasses import replace

from kerneltui.judge import graphs, timing
from kerneltui.judge.checker import Checker, WrongResult
from kerneltui.judge.means import mean, mean_timing, means
from kerneltui.judge.messages import Goal
from kerneltui.judge.runnables import Kernels
from kerneltui.plan.sizes import at_size
from kerneltui.records.measurement import (
    LaunchReport,
    Measurement,
    Precision,
    SizeResult,
    Timing,
    Verdict,
)
from kerneltui.records.sizes import Point

_NO_GRAPH = "it has no time as a CUDA graph, because its work cannot be captured in one"


def measure(checkers: Sequence[Checker], goal: Goal) -> Measurement:
    """One checker for each timed size, smallest first. Raises WrongResult."""
    workload = checkers[0].workload
    is_emulated, is_dynamic = workload.device.card.emulated, workload.size is not None
    weights = workload.findings.setup.weights
    effort = timing.PROBE if goal.probe else timing.EMULATED if is_emulated else timing.USUAL
    results = _raced(checkers, effort, None if is_dynamic else goal.best)
    # The fastest of many readings tends to be a lucky one, so a challenger's first is discarded.
    own = mean_timing([result.timing for result in results], weights)
    retimed = bool(goal.best and not goal.probe and own.median_us < goal.best.median_us)
    if retimed:
        results = _raced(checkers, effort if is_emulated else timing.CAREFUL, None)
    launches: tuple[LaunchReport, ...] = ()
    warnings = []
    if not goal.probe:
        launches = _timed_launches(checkers, results)
        for place, checker in enumerate(checkers):
            if checker.workload.figures.launch_bound:
                results[place] = _with_replay(checker, results[place], len(checkers))
                warnings += [] if results[place].graph_us else [_NO_GRAPH]
    once_us = sum(launch.time_us or 0 for launch in launches if launch.once) or None
    if once_us and workload.findings.setup.precision is Precision.PAPER:
        results = [r.model_copy(update={"timing": _later(r.timing, once_us)}) for r in results]
    return Measurement(
        verdict=Verdict.OK,
        timing=mean_timing([result.timing for result in results], weights),
        retimed=retimed,
        baselines_us=means([result.baselines_us for result in results], weights),
        once_us=once_us,
        graph_us=mean((result.graph_us for result in results), weights),
        graph_baselines_us=means([result.graph_baselines_us for result in results], weights),
        sizes=tuple(results) if is_dynamic else (),
        launches=launches,
        warnings=tuple(warnings[:1]),
    )


def _raced(
    checkers: Sequence[Checker], effort: timing.Effort, best: Timing | None
) -> list[SizeResult]:
    results = []
    for checker in checkers:
        workload = checker.workload
        with at_size(workload.info.dynamic, workload.size):
            own, eager = timing.race(
                workload, checker.runnable, _shared(effort, len(checkers)), checker, best
            )
        # Beside emulated kernels torch's time wanders, which would scramble their percentages.
        baselines = {} if workload.device.card.emulated else {"eager": eager.median_us}
        results.append(
            SizeResult(size=workload.size or Point(), timing=own, baselines_us=baselines)
        )
    return results


def _with_replay(checker: Checker, result: SizeResult, size_count: int) -> SizeResult:
    workload, reached = checker.workload, checker.reached
    try:
        with at_size(workload.info.dynamic, workload.size):
            times = graphs.race(checker.runnable, _shared(timing.REPLAYS, size_count), checker)
    except WrongResult as wrong:
        if isinstance(checker.runnable, Kernels):
            raise type(wrong)(f"as a CUDA graph, {wrong.reason}") from None
        # A solution's launch on the default stream runs at the capture, and is not replayed.
        checker.forget_last_trial()
        checker.reached = reached
        return result
    if times is None:
        return result
    return result.model_copy(
        update={"graph_us": times[0], "graph_baselines_us": {"eager": times[1]}}
    )


def _timed_launches(
    checkers: Sequence[Checker], results: Sequence[SizeResult]
) -> tuple[LaunchReport, ...]:
    """At the largest timed size."""
    kernels, workload = checkers[-1].runnable, checkers[-1].workload
    if not isinstance(kernels, Kernels):
        return ()
    reports = kernels.program.reports
    times = [results[-1].timing.median_us]
    if len(reports) != 1:
        with at_size(workload.info.dynamic, workload.size):
            times = timing.time_each_launch(workload, kernels)
    return tuple(r.model_copy(update={"time_us": t}) for r, t in zip(reports, times, strict=True))


def _shared(effort: timing.Effort, size_count: int) -> timing.Effort:
    return replace(effort, seconds=effort.seconds / size_count)


def _later(own: Timing, by_us: float) -> Timing:
    times = own.model_dump(exclude={"samples"})
    return own.model_copy(update={name: time + by_us for name, time in times.items()})
