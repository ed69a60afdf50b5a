"""Which of a plan's launches run at a size, how often, and in what blocks."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kerneltui.plan import limits
from kerneltui.plan.expressions import Term
from kerneltui.plan.formulas import Variable
from kerneltui.plan.parse import LaunchPlan
from kerneltui.plan.scope import Scope
from kerneltui.plan.symbols import leaves
from kerneltui.records.card import Card

Dim3 = tuple[int, int, int]

_MOST_THREADS = 1024
_MOST_THREADS_IN_Z = 64
_NODES_IN_A_CHARACTER = 4  # a short text can stand for a long formula, as `s.numel()` does


@dataclass(frozen=True)
class LoweredLaunch:
    """A launch of the plan at every size. Where it is skipped, its terms need have no values."""

    index: int  # in the plan
    written: LaunchPlan
    first: int  # the index of the first launch of its loop's body, or its own
    count: Term  # of its loop's turns; 1 without a loop
    when: Term
    grid: tuple[Term, ...]
    block: tuple[Term, ...]
    shared: Term
    args: tuple[Term, ...]


@dataclass(frozen=True)
class Step:
    """A launch that runs at one size. Its grid and arguments can depend on the compiled kernel."""

    launch: LoweredLaunch
    turns: int
    block: Dim3
    shared: int

    @property
    def index(self) -> int:
        return self.launch.index

    @property
    def kernel(self) -> str:
        return self.launch.written.kernel

    @property
    def cooperative(self) -> bool:
        return self.launch.written.cooperative

    @property
    def once(self) -> bool:
        return self.launch.written.once

    @property
    def overlap(self) -> bool:
        return self.launch.written.overlap


def dim3(sizes: tuple[int, ...]) -> Dim3:
    x, y, z = (*sizes, 1, 1, 1)[:3]
    return x, y, z


def varies(term: Term) -> bool:
    """Whether it can differ from turn to turn."""
    return Variable.STEP in term.mentions


def needs_capacity(term: Term) -> bool:
    return bool(term.mentions - {Variable.STEP})


def running_steps(scope: Scope, launches: Iterable[LoweredLaunch], card: Card) -> tuple[Step, ...]:
    """Nothing of a launch is evaluated after what skips it."""
    steps, repeats, characters = [], 0, 0
    for launch in launches:
        if not (varies(launch.when) or scope.scalar(launch.when)):
            continue
        turns = scope.count(launch.count)
        repeats += turns
        characters += turns * sum(map(_characters, (launch.when, *launch.grid, *launch.args)))
        _check_limits(scope, launch, repeats, characters)
        if any(running_turns(scope, launch, turns)):
            steps.append(Step(launch, turns, _block(scope, launch), _shared(scope, launch, card)))
    return tuple(steps)


def running_turns(
    scope: Scope, launch: LoweredLaunch, count: int
) -> Iterator[tuple[int, Scope, Dim3]]:
    """The turns at which a launch runs, each with its scope and its grid.

    Until the scope has the kernel's capacity, a side that depends on it is taken to be 1.
    """
    has_capacity = Variable.MAX_BLOCKS in scope.point
    pending = [(n, s) for n, s in enumerate(launch.grid) if has_capacity or not needs_capacity(s)]
    varying = [(place, side) for place, side in pending if varies(side)]
    grid = [1, 1, 1]
    for turn, inner in scope.turns(launch.written.variable, count):
        if varies(launch.when) and not inner.scalar(launch.when):
            continue
        for place, side in pending:
            grid[place] = inner.count(side)
        pending = varying
        if all(grid):
            yield turn, inner, dim3(tuple(grid))


def _characters(term: Term) -> int:
    """What each turn pays for it."""
    if varies(term):
        return max(len(str(term.written)), term.cost // _NODES_IN_A_CHARACTER)
    return max((len(leaf) for leaf in leaves(term.symbol) if isinstance(leaf, tuple)), default=1)


def _check_limits(scope: Scope, launch: LoweredLaunch, repeats: int, characters: int) -> None:
    for amount, most, what in (
        (repeats, limits.REPEATS, "launches"),
        (characters, limits.UNROLLED_CHARACTERS, "characters of unrolled expressions"),
    ):
        if amount > most:
            complaint = f"brings the plan to {amount:,} {what}, and the limit is {most:,}"
            raise scope.fault(("launch", launch.index, "for"), f"{complaint}; loop inside a kernel")


def _block(scope: Scope, launch: LoweredLaunch) -> Dim3:
    block = dim3(scope.counts(launch.block, least=1))
    if math.prod(block) > _MOST_THREADS or block[2] > _MOST_THREADS_IN_Z:
        limit = f"the limit is {_MOST_THREADS} threads, {_MOST_THREADS_IN_Z} in z"
        raise scope.fault(("launch", launch.index, "block"), f"is {list(block)}; {limit}")
    return block


def _shared(scope: Scope, launch: LoweredLaunch, card: Card) -> int:
    shared = scope.count(launch.shared)
    if shared > card.shared_max:
        complaint = f"is {shared} bytes; a block can have {card.shared_max} (SHARED_MAX)"
        raise scope.fault(launch.shared.key, complaint)
    return shared
