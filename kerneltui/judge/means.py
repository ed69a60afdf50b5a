"""Joining the figures of a problem's timed sizes, of which a fixed problem has one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from kerneltui.judge.messages import Baselines
from kerneltui.records.measurement import Measurement, Setup, SizeResult, SizeSetup, Timing

Timed = TypeVar("Timed", Setup, SizeSetup)
Result = TypeVar("Result", Measurement, SizeResult)


def mean(times: Iterable[float | None], weights: Sequence[float]) -> float | None:
    """Geometric, and only if every size has one."""
    known = [time for time in times if time]
    if len(known) < len(weights):
        return None
    return known[0] if len(known) == 1 else math.exp(fmean(map(math.log, known), weights))


def means(tables: Sequence[Mapping[str, float]], weights: Sequence[float]) -> dict[str, float]:
    found = {name: mean((table.get(name) for table in tables), weights) for name in tables[0]}
    return {name: time for name, time in found.items() if time}


def mean_timing(timings: Sequence[Timing], weights: Sequence[float]) -> Timing:
    """Its interval is cautious: it takes every size to err the same way."""
    times = means([timing.model_dump(exclude={"samples"}) for timing in timings], weights)
    return Timing(**times, samples=sum(timing.samples for timing in timings))


def with_baselines(setup: Setup, readings: Sequence[Baselines]) -> Setup:
    if not setup.sizes:
        return _with(setup, readings[0])
    sizes = tuple(_with(size, reading) for size, reading in zip(setup.sizes, readings, strict=True))
    overall = Baselines(
        times=means([size.baselines_us for size in sizes], setup.weights),
        graph_times=means([size.graph_baselines_us for size in sizes], setup.weights),
        launch_bound=any(size.launch_bound for size in sizes),
    )
    return _with(setup.model_copy(update={"sizes": sizes}), overall)


def with_setups_baselines(measurement: Measurement, setup: Setup) -> Measurement:
    """Those that were not timed in turns with the candidate."""

    def joined(result: Result, own: Setup | SizeSetup) -> Result:
        graphs = own.graph_baselines_us | result.graph_baselines_us
        times = own.baselines_us | result.baselines_us
        return result.model_copy(update={"baselines_us": times, "graph_baselines_us": graphs})

    sizes = tuple(joined(*pair) for pair in zip(measurement.sizes, setup.sizes, strict=True))
    return joined(measurement, setup).model_copy(update={"sizes": sizes})


def _with(timed: Timed, reading: Baselines) -> Timed:
    return timed.model_copy(
        update={
            "baselines_us": timed.baselines_us | reading.times,
            "graph_baselines_us": timed.graph_baselines_us | reading.graph_times,
            "launch_bound": timed.launch_bound or reading.launch_bound,
        }
    )
