"""Which of a plan's launches run, how often, and in what blocks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kerneltui.plan import limits
from kerneltui.plan.expressions import mentions
from kerneltui.plan.names import CAPACITIES
from kerneltui.plan.parse import LaunchPlan, Plan
from kerneltui.plan.scope import Scope
from kerneltui.records.card import Card

Dim3 = tuple[int, int, int]

_MOST_THREADS = 1024
_MOST_THREADS_IN_Z = 64


@dataclass(frozen=True)
class Loop:
    first: int  # the index of its body's first launch in the plan
    variable: str
    count: int


@dataclass(frozen=True)
class Step:
    """A launch, less its grid and arguments, which can depend on the compiled kernel."""

    index: int  # in the plan
    kernel: str
    block: Dim3
    shared: int
    cooperative: bool
    once: bool
    overlap: bool
    loop: Loop | None

    @property
    def turns(self) -> int:
        return self.loop.count if self.loop else 1


def dim3(sizes: tuple[int, ...]) -> Dim3:
    x, y, z = (*sizes, 1, 1, 1)[:3]
    return x, y, z


def resolve_steps(scope: Scope, card: Card) -> tuple[Step, ...]:
    """The launches that run. Nothing of the others is evaluated after what skips them."""
    steps, repeats, characters = [], 0, 0
    for index, launch in enumerate(scope.plan.launch):
        if is_ruled_out(scope, index):
            continue
        loop = _loop(scope, index)
        count = loop.count if loop else 1
        repeats += count
        characters += count * _characters_each_turn(launch)
        _check_limits(scope.plan, index, repeats, characters)
        if any(running_turns(scope, index, count)):
            block, shared = _block(scope, index), _shared(scope, index, card)
            flags = (launch.cooperative, launch.once, launch.overlap)
            steps.append(Step(index, launch.kernel, block, shared, *flags, loop))
    return tuple(steps)


def is_ruled_out(scope: Scope, index: int) -> bool:
    """Whether a launch's `when` is false, whatever its loop's variable."""
    launch = scope.plan.launch[index]
    if mentions(launch.when, launch.variable):
        return False
    return not scope.scalar(("launch", index, "when"), launch.when)


def running_turns(scope: Scope, index: int, count: int) -> Iterator[tuple[int, Scope, Dim3]]:
    """The turns at which a launch runs, each with its scope and its grid.

    Until the scope has the kernel's capacity, a side that depends on it is taken to be 1.
    """
    launch, key = scope.plan.launch[index], ("launch", index)
    unknown = [name for name in CAPACITIES if name not in scope.names]
    sides = [1 if mentions(side, *unknown) else side for side in launch.grid]
    when_varies = mentions(launch.when, launch.variable)
    varying = [place for place, side in enumerate(sides) if mentions(side, launch.variable)]
    grid: list[int] = []
    for turn, inner in scope.turns(index, count):
        if when_varies and not inner.scalar((*key, "when"), launch.when):
            continue
        grid = grid or list(inner.counts((*key, "grid"), sides))
        for place in varying:
            grid[place] = inner.count((*key, "grid", place), sides[place])
        if all(grid):
            yield turn, inner, dim3(tuple(grid))


def _loop(scope: Scope, index: int) -> Loop | None:
    launches = scope.plan.launch
    table, variable = launches[index].for_, launches[index].variable
    if not table:
        return None
    key = ("launch", index, "for", variable)
    scope.with_names({}).declare(key, 0)
    first, kind = index, (table, launches[index].once)
    while first and (launches[first - 1].for_, launches[first - 1].once) == kind:
        first -= 1
    return Loop(first, variable, scope.count(key, table[variable]))


def _characters_each_turn(launch: LaunchPlan) -> int:
    expressions = (launch.when, *launch.grid, *launch.args)
    return sum(len(str(each)) if mentions(each, launch.variable) else 1 for each in expressions)


def _check_limits(plan: Plan, index: int, repeats: int, characters: int) -> None:
    for amount, most, what in (
        (repeats, limits.REPEATS, "launches"),
        (characters, limits.UNROLLED_CHARACTERS, "characters of unrolled expressions"),
    ):
        if amount > most:
            complaint = f"brings the plan to {amount:,} {what}, and the limit is {most:,}"
            raise plan.fault(("launch", index, "for"), f"{complaint}; loop inside a kernel")


def _block(scope: Scope, index: int) -> Dim3:
    key = ("launch", index, "block")
    block = dim3(scope.counts(key, scope.plan.launch[index].block, least=1))
    if math.prod(block) > _MOST_THREADS or block[2] > _MOST_THREADS_IN_Z:
        limit = f"the limit is {_MOST_THREADS} threads, {_MOST_THREADS_IN_Z} in z"
        raise scope.fault(key, f"is {list(block)}; {limit}")
    return block


def _shared(scope: Scope, index: int, card: Card) -> int:
    key = ("launch", index, "shared")
    shared = scope.count(key, scope.plan.launch[index].shared)
    if shared > card.shared_max:
        raise scope.fault(
            key, f"is {shared} bytes; a block can have {card.shared_max} (SHARED_MAX)"
        )
    return shared
