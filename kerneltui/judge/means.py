"""Joining the figures of a problem's timed sizes, of which a fixed problem has one."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import TypeVar

from kerneltui.judge.messages import Baselines
from kerneltui.records.measurement import Measurement, Setup, SizeResult, SizeSetup, Timing

Timed = TypeVar("Timed", Setup, SizeSetup)
Result = TypeVar("Result", Measurement, SizeResult)


def mean(times: Iterable[float | None]) -> float | None:
    """Geometric, and only if every size has one."""
    listed = list(times)
    known = [time for time in listed if time]
    if len(known) < len(listed):
        return None
    return known[0] if len(known) == 1 else geometric_mean(known)


def means(tables: Sequence[Mapping[str, float]]) -> dict[str, float]:
    found = {name: mean(table.get(name) for table in tables) for name in tables[0]}
    return {name: time for name, time in found.items() if time}


def mean_timing(timings: Sequence[Timing]) -> Timing:
    """Its interval is cautious: it takes every size to err the same way."""
    times = means([timing.model_dump(exclude={"samples"}) for timing in timings])
    return Timing(**times, samples=sum(timing.samples for timing in timings))


def with_baselines(setup: Setup, readings: Sequence[Baselines]) -> Setup:
    if not setup.sizes:
        return _with(setup, readings[0])
    sizes = tuple(_with(size, reading) for size, reading in zip(setup.sizes, readings, strict=True))
    overall = Baselines(
        times=means([size.baselines_us for size in sizes]),
        graph_times=means([size.graph_baselines_us for size in sizes]),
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
