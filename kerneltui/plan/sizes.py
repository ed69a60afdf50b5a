"""The sizes of a dynamic problem at which a candidate is checked."""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kerneltui.plan.errors import CandidateError, PlanError
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import Plan
from kerneltui.plan.resolve import Lowered, Resolved, resolve
from kerneltui.records.card import Card
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import Dynamic, ProblemInfo

_SCANNED = 48  # sizes, in even ratios, between which a change of launches is looked for
_MOST_SWITCHES = 8


def resolve_at(plan: Lowered, size: int | None) -> Resolved:
    """At one size of the problem's range. None is the largest, or a fixed problem's only one."""
    dynamic = plan.info.dynamic
    return resolve(plan, {dynamic.name: size} if dynamic and size is not None else None)


def allowed(plan: Plan, tuned: TunedValues, info: ProblemInfo, card: Card) -> bool:
    """Whether this point is worth compiling: `requires` holds and its launches are possible."""
    try:
        lowered = lower(plan, tuned, info, card)
        for size in usual_sizes(info.dynamic) if info.dynamic else [None]:
            resolve_at(lowered, size)
    except PlanError:
        return False
    return True


def usual_sizes(dynamic: Dynamic) -> list[int]:
    """The ends, the timed sizes, and odd ones near each end and in the middle."""
    low, high = dynamic.low, dynamic.high
    odd = ((low + 1) | 1, math.isqrt(low * high) | 1, (high - 2) | 1)
    return sorted({low, high, *dynamic.timed, *(size for size in odd if low <= size <= high)})


def random_sizes(dynamic: Dynamic) -> list[int]:
    """One from anywhere, and two in which small sizes are as likely as large ones."""
    luck = random.SystemRandom()  # a worker's global generator is seeded with each draw
    return [
        luck.randint(dynamic.low, dynamic.high),
        *(_between(dynamic, luck.random()) for _ in range(2)),
    ]


def switching_sizes(plan: Lowered) -> list[int]:
    """Both sides of each size at which other launches run, where a gap between `when`s would be."""
    dynamic = plan.info.dynamic
    assert dynamic

    @functools.cache
    def running(size: int) -> tuple[bool, ...]:
        with at_size(dynamic, size):
            return resolve_at(plan, size).running

    scanned = sorted(
        {*usual_sizes(dynamic), *(_between(dynamic, n / _SCANNED) for n in range(_SCANNED))}
    )
    switches = (s for ends in itertools.pairwise(scanned) for s in _switches(running, *ends))
    return [size + side for size in itertools.islice(switches, _MOST_SWITCHES) for side in (-1, 0)]


@contextmanager
def at_size(dynamic: Dynamic | None, size: int | None) -> Iterator[None]:
    """Names the size in a candidate's fault."""
    try:
        yield
    except CandidateError as error:
        if dynamic:
            raise type(error)(f"with {dynamic.name}={size}, {error.reason}", error.line) from None
        raise


def _between(dynamic: Dynamic, share: float) -> int:
    size: int = round(dynamic.low * (dynamic.high / dynamic.low) ** share)
    return size


def _switches(running: Callable[[int], object], low: int, high: int) -> Iterator[int]:
    while (first := running(low)) != running(high):
        low += bisect.bisect_left(range(low, high), True, key=lambda size: running(size) != first)
        yield low
