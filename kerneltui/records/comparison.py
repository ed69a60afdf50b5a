"""Setting a measurement beside everything that it is compared with."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from kerneltui.records.measurement import Measurement, Setup, SizeResult, SizeSetup
from kerneltui.records.sizes import Point

EAGER = "eager"
COMPILED = ("compile", "max-autotune")
FLOOR = "floor"
USER_BASELINE = "baseline"  # the user's own, beside torch's in `baselines_us`

Timed = Measurement | SizeResult
Times = dict[Point | None, float]  # at each size, and under None overall
_Whole = TypeVar("_Whole", Measurement, Setup)
_Holder = TypeVar("_Holder", Measurement, Setup, SizeResult, SizeSetup)


def time_of(timed: Timed, *, graph: bool = False) -> float | None:
    """Here and below, `graph` asks for the times of CUDA graph replays."""
    if graph:
        return timed.graph_us
    return timed.timing.median_us if timed.timing else None


def speedup_over(timed: Timed, *names: str, graph: bool = False) -> float | None:
    """Against the fastest of these that was timed."""
    own, known = time_of(timed, graph=graph), _times_in(timed, graph)
    times = [known[name] for name in names if name in known]
    return min(times) / own if times and own else None


def strongest(baselines_us: Mapping[str, float]) -> str | None:
    """The key of the fastest baseline."""
    return min(baselines_us, key=baselines_us.__getitem__, default=None)


def by_size(measurement: Measurement) -> dict[Point | None, Timed]:
    """Each size, and then under None the whole."""
    sizes: dict[Point | None, Timed] = {entry.size: entry for entry in measurement.sizes}
    return sizes | {None: measurement}


def times_of(measurement: Measurement, *, graph: bool = False) -> Times:
    found = by_size(measurement).items()
    return {size: time for size, timed in found if (time := time_of(timed, graph=graph))}


def baselines(
    setup: Setup, user_baseline: Measurement | None, *, graph: bool = False
) -> dict[str, Times]:
    """All that candidates are set beside: torch's baselines, the user's, and the floor."""
    found: dict[str, Times] = defaultdict(dict)
    setups: dict[Point | None, Setup | SizeSetup] = {entry.size: entry for entry in setup.sizes}
    setups[None] = setup
    for size, entry in setups.items():
        for name, time_us in _times_in(entry, graph).items():
            found[name][size] = time_us
    if user_baseline:
        found[USER_BASELINE] = times_of(user_baseline, graph=graph)
    if not graph:
        found[FLOOR] = {size: entry.floor_us for size, entry in setups.items() if entry.floor_us}
    return {name: times for name, times in found.items() if times}


def compared(
    measurement: Measurement, setup: Setup | None, user_baseline: Measurement | None = None
) -> Measurement:
    """With the baselines that were timed apart from it, if they are of the same setup."""
    if not (measurement.timing and setup and measurement.setup == setup.key):
        return measurement
    card = measurement.card_id  # in a pool, times are compared within one card
    measurement = with_times_of(setup.by_card.get(card, setup), measurement)
    if user_baseline is None:
        return measurement
    return with_times_of(_as_baseline(user_baseline.by_card.get(card, user_baseline)), measurement)


def with_times_of(other: Setup | Measurement, own: _Whole) -> _Whole:
    """`own` with the baselines that only `other` has, overall and at each size."""
    others: Sequence[SizeSetup | SizeResult] = other.sizes
    theirs = {entry.size: entry for entry in others}
    sizes = tuple(_filled(entry, theirs.get(entry.size, entry)) for entry in own.sizes)
    return _filled(own, other).model_copy(update={"sizes": sizes})


def _times_in(holder: Timed | Setup | SizeSetup, graph: bool) -> dict[str, float]:
    return holder.graph_baselines_us if graph else holder.baselines_us


def _filled(own: _Holder, other: Timed | Setup | SizeSetup) -> _Holder:
    changes = {}
    for field in ("baselines_us", "graph_baselines_us"):
        ours, theirs = getattr(own, field), getattr(other, field)
        changes[field] = ours | {name: theirs[name] for name in theirs if name not in ours}
    return own.model_copy(update=changes)


def _as_baseline(user_baseline: Measurement) -> Measurement:
    def own_times(timed: Timed) -> dict[str, object]:
        return {
            "baselines_us": {USER_BASELINE: timed.timing.median_us} if timed.timing else {},
            "graph_baselines_us": {USER_BASELINE: timed.graph_us} if timed.graph_us else {},
        }

    sizes = tuple(entry.model_copy(update=own_times(entry)) for entry in user_baseline.sizes)
    return user_baseline.model_copy(update={**own_times(user_baseline), "sizes": sizes})
