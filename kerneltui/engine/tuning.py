"""A kernel's [tune] space, and searching it by the timings so far, for no tokens."""

import asyncio
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, islice, product
from statistics import fmean
from typing import TYPE_CHECKING

from kerneltui.plan.errors import PlanError
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.sizes import allowed
from kerneltui.records.card import Card
from kerneltui.records.measurement import Timing, TunedValues, Verdict
from kerneltui.records.problem import ProblemInfo, Scalar

if TYPE_CHECKING:
    from kerneltui.judge.opening import AnyJudge

Point = tuple[Scalar, ...]

_ASSIGNMENT = re.compile(
    r"\b([A-Za-z_]\w*)\s*=\s*(true|false|-?\d{1,18}(?:\.\d+)?(?:e[-+]?\d{1,2})?)\b", re.I
)
_MOST_CONSIDERED = 4096  # points looked at for one move; a space may be astronomically large
# In the log of the time: a value that was never timed is hoped to gain this much.
_HOPE = -0.05
_PER_STEP = 0.01  # near values first
_FAILURE = 0.5
_MOST_AT_ONCE = 8  # probes compile in parallel, but each is chosen on fewer timings
_MOST_CARDS = 16


class Space:
    """The points of one kernel's [tune] table, with those that were tried."""

    def __init__(self, source: str, info: ProblemInfo, card: Card) -> None:
        """A source with no readable plan has an empty space."""
        self._info, self._card = info, card
        self._times: dict[Point, float | None] = {}  # None: it failed
        self._taken: set[Point] = set()
        try:
            self._plan = parse_plan(source)
            self.values: dict[str, list[Scalar]] = dict(self._plan.tune)
        except PlanError:
            self.values = {}

    def complete(self, tuned: TunedValues) -> TunedValues:
        return {name: tuned.get(name, values[0]) for name, values in self.values.items()}

    def without_defaults(self, tuned: TunedValues) -> TunedValues:
        return {name: value for name, value in tuned.items() if value != self.values[name][0]}

    def take(self, tuned: TunedValues) -> None:
        """This point is not to be proposed again."""
        self._taken.add(self._point(tuned))

    def record(self, tuned: TunedValues, time_us: float | None) -> None:
        self.take(tuned)
        self._times[self._point(tuned)] = time_us

    def next_move(self, start: TunedValues, fixed: TunedValues | None = None) -> TunedValues | None:
        """The most promising of the smallest changes that lead to an untried, allowed point."""
        origin = self.complete({**start, **(fixed or {})})
        free = [name for name in self.values if name not in (fixed or {})]
        effects = self._effects()

        def promise(move: TunedValues) -> float:
            return sum(self._score(effects, name, origin[name], to) for name, to in move.items())

        for size in range(1, len(free) + 1):
            moves = islice(self._moves(origin, free, size), _MOST_CONSIDERED)
            for move in sorted(moves, key=promise):
                if self._is_open(origin | move):
                    return move
        return None

    def _is_open(self, tuned: TunedValues) -> bool:
        if self._point(tuned) in self._taken:
            return False
        if allowed(self._plan, tuned, self._info, self._card):
            return True
        self.take(tuned)
        return False

    def _moves(self, origin: TunedValues, free: list[str], size: int) -> Iterator[TunedValues]:
        for names in combinations(free, size):
            others = ([v for v in self.values[name] if v != origin[name]] for name in names)
            for values in product(*others):
                yield dict(zip(names, values, strict=True))

    def _effects(self) -> dict[tuple[str, Scalar], float]:
        """For each value of each macro, the mean log time of the points that had it."""
        logs = {point: math.log(time) for point, time in self._times.items() if time}
        failure = max(logs.values(), default=0.0) + _FAILURE
        samples = defaultdict(list)
        for point in self._times:
            for pair in zip(self.values, point, strict=True):
                samples[pair].append(logs.get(point, failure))
        return {pair: fmean(values) for pair, values in samples.items()}

    def _score(
        self, effects: Mapping[tuple[str, Scalar], float], name: str, old: Scalar, new: Scalar
    ) -> float:
        """The expected change in the log of the time."""
        here = effects.get((name, old), 0.0)
        if (name, new) in effects:
            return effects[name, new] - here
        # An untimed value follows the trend of the timed ones on the way to it.
        between = [v for v in self.values[name] if min(old, new) < v < max(old, new)]
        trend = [effects[name, v] - here for v in between if (name, v) in effects]
        return _HOPE + _PER_STEP * len(between) + (fmean(trend) if trend else 0.0)

    def _point(self, tuned: TunedValues) -> Point:
        return tuple(self.complete(tuned).values())


def parse_assignments(text: str) -> TunedValues:
    """Every NAME=VALUE in a text. A later one wins."""
    return {name: _scalar(value.lower()) for name, value in _ASSIGNMENT.findall(text)}


def _scalar(text: str) -> Scalar:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if text.lstrip("-").isdigit() else float(text)


async def tune(
    judge: "AnyJudge",
    source: str,
    info: ProblemInfo,
    card: Card,
    budget_s: float,
    start: TunedValues | None = None,
    fixed: TunedValues | None = None,
) -> TunedValues:
    """The fastest point found, as its differences from the plan's defaults.

    No probe begins after `budget_s`. A probe only samples the result, so the caller must give
    the winner the full check.
    """
    space = Space(source, info, card)
    best = space.complete({**(start or {}), **(fixed or {})})
    best_timing: Timing | None = None
    deadline = time.monotonic() + budget_s
    width = max(min(_MOST_AT_ONCE, os.cpu_count() or 1), min(judge.card_count, _MOST_CARDS))
    points = [best] if space.values else []
    space.take(best)
    while time.monotonic() < deadline:
        while len(points) < width and (move := space.next_move(best, fixed)):
            points.append(best | move)
            space.take(points[-1])
        if not points:
            break
        probes = await asyncio.gather(*(judge.probe(source, point) for point in points))
        for point, probe in zip(points, probes, strict=True):
            timing = probe.timing if probe.verdict is Verdict.OK else None
            space.record(point, timing.median_us if timing else None)
            if timing and (best_timing is None or timing.beats(best_timing)):
                best, best_timing = point, timing
        points = []
    return space.without_defaults(best)
