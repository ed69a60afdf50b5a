"""Setting a measurement beside everything that it is compared with."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from kerneltui.records.measurement import Measurement, Setup, SizeResult, SizeSetup

EAGER = "eager"
COMPILED = ("compile", "max-autotune")
FLOOR = "floor"
MARK = "baseline"  # the user's own, beside torch's in `baselines_us`

Timed = Measurement | SizeResult
Times = dict[int | None, float]  # at each size, and under None overall
_Whole = TypeVar("_Whole", Measurement, Setup)
_Holder = TypeVar("_Holder", Measurement, Setup, SizeResult, SizeSetup)


def speedup_over(timed: Timed, *baselines: str) -> float | None:
    """Against the fastest of these that was timed."""
    times = [timed.baselines_us[name] for name in baselines if name in timed.baselines_us]
    return min(times) / timed.timing.median_us if times and timed.timing else None


def times_of(measurement: Measurement, *, graph: bool = False) -> Times:
    """With `graph`, as CUDA graph replays."""
    found: dict[int | None, Timed] = {entry.size: entry for entry in measurement.sizes}
    times = {
        size: timed.graph_us if graph else timed.timing and timed.timing.median_us
        for size, timed in (found | {None: measurement}).items()
    }
    return {size: time_us for size, time_us in times.items() if time_us}


def rivals(setup: Setup, mark: Measurement | None, *, graph: bool = False) -> dict[str, Times]:
    """All that candidates are set beside: torch's baselines, the user's, and the floor."""
    found: dict[str, Times] = defaultdict(dict)
    setups: dict[int | None, Setup | SizeSetup] = {entry.size: entry for entry in setup.sizes}
    setups[None] = setup
    for size, entry in setups.items():
        for name, time_us in (entry.graph_baselines_us if graph else entry.baselines_us).items():
            found[name][size] = time_us
    if mark:
        found[MARK] = times_of(mark, graph=graph)
    if not graph:
        found[FLOOR] = {size: entry.floor_us for size, entry in setups.items() if entry.floor_us}
    return {name: times for name, times in found.items() if times}


def compared(
    measurement: Measurement, setup: Setup | None, mark: Measurement | None = None
) -> Measurement:
    """With the baselines that were timed apart from it, if they are of the same setup."""
    if not (measurement.timing and setup and measurement.setup == setup.key):
        return measurement
    measurement = with_times_of(setup, measurement)
    return with_times_of(_as_baseline(mark), measurement) if mark else measurement


def with_times_of(other: Setup | Measurement, own: _Whole) -> _Whole:
    """`own` with the baselines that only `other` has, overall and at each size."""
    others: Sequence[SizeSetup | SizeResult] = other.sizes
    by_size = {entry.size: entry for entry in others}
    sizes = tuple(_filled(entry, by_size.get(entry.size, entry)) for entry in own.sizes)
    return _filled(own, other).model_copy(update={"sizes": sizes})


def _filled(own: _Holder, other: Timed | Setup | SizeSetup) -> _Holder:
    changes = {}
    for field in ("baselines_us", "graph_baselines_us"):
        ours, theirs = getattr(own, field), getattr(other, field)
        changes[field] = ours | {name: theirs[name] for name in theirs if name not in ours}
    return own.model_copy(update=changes)


def _as_baseline(mark: Measurement) -> Measurement:
    def own_times(timed: Timed) -> dict[str, object]:
        return {
            "baselines_us": {MARK: timed.timing.median_us} if timed.timing else {},
            "graph_baselines_us": {MARK: timed.graph_us} if timed.graph_us else {},
        }

    sizes = tuple(entry.model_copy(update=own_times(entry)) for entry in mark.sizes)
    return mark.model_copy(update={**own_times(mark), "sizes": sizes})
