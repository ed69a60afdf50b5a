"""A lowered plan, and its evaluation: which launches run at given sizes, and what they need."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from kerneltui.plan import limits
from kerneltui.plan.errors import PlanError
from kerneltui.plan.expressions import Term
from kerneltui.plan.formulas import ExpressionError, Formula, Point, Size, Variable, evaluate
from kerneltui.plan.names import view_of
from kerneltui.plan.parse import Expression, Key, LaunchPlan, Plan
from kerneltui.plan.symbols import Symbol, TensorMap, Value, View, leaves, value_at
from kerneltui.records.card import Card
from kerneltui.records.problem import DTYPE_BYTES, ProblemInfo, Scalar, TensorInfo

Dim3 = tuple[int, int, int]

_MOST_THREADS = 1024
_MOST_THREADS_IN_Z = 64
_NODES_IN_A_CHARACTER = 4  # a short text can stand for a long formula, as `s.numel()` does


@dataclass(frozen=True)
class Scope:
    """A plan, and values for the variables of its formulas."""

    plan: Plan
    point: Point
    variable: str = ""  # the plan's name for the loop that is being unrolled

    def turns(self, variable: str, count: int) -> Iterator[tuple[int, "Scope"]]:
        """Each turn of a loop, with a scope that holds it until the next."""
        point = dict(self.point)
        inner = replace(self, point=point, variable=variable)
        for turn in range(count):
            point[Variable.STEP] = turn
            yield turn, inner

    def fault(self, key: Key, complaint: str) -> PlanError:
        turn = f" (at {self.variable} = {self.point[Variable.STEP]})" if self.variable else ""
        return self.plan.fault(key, complaint + turn)

    def refuse_size(self, key: Key, term: Term, why: str) -> None:
        if term.size_read:
            raise self.fault(key, f"reads {term.size_read}, which follows the dynamic size. {why}")

    def value(self, term: Term) -> Value:
        try:
            return value_at(term.symbol, self.point)
        except ExpressionError as error:
            raise self.fault(term.key, f"= {quoted(term.written)}: {error}") from None

    def scalar(self, term: Term) -> Scalar:
        value = self.value(term)
        if not isinstance(value, int | float):
            raise self.fault(term.key, f"= {quoted(term.written)} is not a number")
        return value

    def count(self, term: Term, least: int = 0) -> int:
        value = self.scalar(term)
        if isinstance(value, float) and not value.is_integer():
            raise self.fault(term.key, f"is {value}, not a whole number; divide with cdiv or //")
        if value < least:
            raise self.fault(term.key, f"is {value}, and must be at least {least}")
        return int(value)

    def counts(self, terms: Iterable[Term], least: int = 0) -> tuple[int, ...]:
        return tuple(self.count(term, least) for term in terms)


def quoted(expression: Expression) -> str:
    text = str(expression)
    return f'"{text}"' if len(text) <= 120 else f'"{text[:120]}…"'


@dataclass(frozen=True)
class LoweredMap:
    """An entry of [tensor_map] at every size."""

    tensor: Term
    symbol: Symbol  # a tensor map for each tensor that `tensor` may turn out to be

    def check(self, scope: Scope) -> None:
        tensor, view = scope.value(self.tensor), value_at(self.symbol, scope.point)
        assert isinstance(tensor, View) and isinstance(view, TensorMap)
        if tensor.offset % DTYPE_BYTES[view.dtype]:
            raise scope.fault(self.tensor.key, f"does not start at a whole {view.dtype} element")
        end = tensor.offset + math.prod(tensor.shape) * DTYPE_BYTES[tensor.dtype]
        if complaint := _broken_rule(view, end):
            raise scope.fault(self.tensor.key[:2], complaint)


def _broken_rule(view: TensorMap[int], tensor_bytes: int) -> str | None:
    rank, size = len(view.shape), DTYPE_BYTES[view.dtype]
    if not 1 <= rank <= 5:
        return f"has {rank} axes, and TMA takes 1 to 5; give a `shape` that merges some"
    if len(view.box) != rank or len(view.strides) != rank:
        return f"needs one box size and one stride for each of the {rank} axes of {view.shape}"
    row = view.box[-1] * size
    last = view.offset + sum((n - 1) * s for n, s in zip(view.shape, view.strides, strict=True))
    rules = {
        "swizzle must be 0, 32, 64 or 128": view.swizzle in (0, 32, 64, 128),
        "no side of the box may exceed 256": max(view.box) <= 256,
        "no axis may exceed 2^32": max(view.shape) <= 2**32,
        "the last stride must be 1": view.strides[-1] == 1,
        "the outer strides and the offset must be multiples of 16 bytes": all(
            elements * size % 16 == 0 for elements in (*view.strides[:-1], view.offset)
        ),
        f"the box's last side is {row} bytes, and must be a multiple of 16": row % 16 == 0,
        f"the box's last side is {row} bytes, more than the swizzle": row <= (view.swizzle or row),
        f"the view reaches past the end of {view.tensor}": (last + 1) * size <= tensor_bytes,
    }
    return next((f"breaks a rule: {rule}" for rule, holds in rules.items() if not holds), None)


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
    index: int  # this and the rest are the launch's own
    kernel: str
    cooperative: bool
    once: bool
    overlap: bool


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
            block, shared, own = _block(scope, launch), _shared(scope, launch, card), launch.written
            flags = (own.cooperative, own.once, own.overlap)
            steps.append(Step(launch, turns, block, shared, launch.index, own.kernel, *flags))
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


@dataclass(frozen=True)
class Lowered:
    """A plan whose expressions have become formulas of the problem's dynamic sizes."""

    written: Plan
    info: ProblemInfo
    card: Card
    macros: dict[str, Scalar]
    requires: tuple[Term, ...]  # those that read a size; the others hold
    counts: tuple[tuple[Term, int], ...]  # of scratch and maps, that read a size, and their least
    scratch: tuple[View[Formula], ...]
    kept: tuple[str, ...]  # scratch that `once` launches fill, and the others only read
    zero: tuple[str, ...]
    tensor_maps: tuple[LoweredMap, ...]
    launches: tuple[LoweredLaunch, ...]  # less those whose `when` is false at every size

    @property
    def kernels(self) -> tuple[str, ...]:
        """Those of skipped launches too, so that one binary serves every size."""
        return self.written.kernels


@dataclass(frozen=True)
class Resolved:
    """What a plan needs and runs at one value of each size."""

    plan: Lowered
    scope: Scope
    scratch: tuple[TensorInfo, ...]
    steps: tuple[Step, ...]  # the launches that run

    @property
    def tensors(self) -> list[TensorInfo]:
        """All that a launch could be given, each once."""
        info = self.plan.info
        given = (_tensor(view_of(tensor), self.scope) for tensor in info.tensors.values())
        return [*given, *self.scratch]

    @property
    def running(self) -> tuple[bool, ...]:
        """For each launch of the plan."""
        indices = {step.index for step in self.steps}
        return tuple(index in indices for index in range(len(self.plan.written.launch)))


def resolve(plan: Lowered, sizes: Mapping[str, int] | None = None) -> Resolved:
    """Without sizes, at the top of the ranges. Raises PlanError."""
    chosen = sizes or largest_sizes(plan.info)
    scope = Scope(plan.written, {Size(name): size for name, size in chosen.items()})
    for term in plan.requires:
        check_requirement(scope, term)
    for term, least in plan.counts:
        scope.count(term, least)
    for entry in plan.tensor_maps:
        entry.check(scope)
    scratch = tuple(_tensor(view, scope) for view in plan.scratch)
    return Resolved(plan, scope, scratch, running_steps(scope, plan.launches, plan.card))


def largest_sizes(info: ProblemInfo) -> dict[str, int]:
    return info.dynamic.named(info.dynamic.top) if info.dynamic else {}


def check_requirement(scope: Scope, term: Term) -> None:
    if not scope.value(term):
        raise scope.fault(term.key, f"does not hold here: {term.written}")


def _tensor(view: View[Formula], scope: Scope) -> TensorInfo:
    shape = tuple(int(evaluate(side, scope.point)) for side in view.shape)
    return TensorInfo(name=view.tensor, shape=shape, dtype=view.dtype)
