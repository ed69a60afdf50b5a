"""Searching one kernel's [tune] space within a time budget, for no tokens."""

import asyncio
import os
import time
from typing import TYPE_CHECKING

from kerneltui.engine.space import Space
from kerneltui.records.card import Card
from kerneltui.records.measurement import Timing, TunedValues, Verdict
from kerneltui.records.problem import ProblemInfo

if TYPE_CHECKING:
    from kerneltui.judge.opening import AnyJudge

_MOST_AT_ONCE = 8  # probes compile in parallel, but each is chosen on fewer timings
_MOST_CARDS = 16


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
