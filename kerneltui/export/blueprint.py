"""A lowered plan joined with its kernels' signatures, in the form that every export prints."""

import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from kerneltui.compile.launches import FIRST_TO_OVERLAP, SCALARS, mismatch
from kerneltui.compile.nvrtc import Binary
from kerneltui.compile.signature import Parameter
from kerneltui.plan import symbols
from kerneltui.plan.errors import PlanError
from kerneltui.plan.expressions import Term
from kerneltui.plan.formulas import FAIL, Formula, Size, is_known, operation
from kerneltui.plan.names import formula_of, view_of
from kerneltui.plan.resolve import (
    Lowered,
    LoweredLaunch,
    Scope,
    check_requirement,
    dim3,
    needs_capacity,
    varies,
)
from kerneltui.plan.sizes import random_sizes
from kerneltui.plan.symbols import Symbol, TensorMap, View
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemInfo
from kerneltui.records.sizes import Dynamic, Point

Sides = tuple[Formula, ...]

_MOST_SIZES_TRIED = 1 << 14  # on the lines from the corners
_RANDOM_DRAWS = 300


@dataclass(frozen=True)
class Range:
    """A dynamic size, and the axis of an input that tells it."""

    name: str
    low: int
    high: int
    tensor: str
    axis: int
    size: Formula  # of that axis's length, and of the sizes that were read before


@dataclass(frozen=True)
class Operand:
    """A tensor of the problem, or scratch."""

    name: str  # as the plan spells it
    dtype: str
    shape: Sides


@dataclass(frozen=True)
class Number:
    """An argument that is a number."""

    dtype: str  # of the kernel's parameter
    value: Formula


@dataclass(frozen=True)
class Pointer:
    """The address of `tensors[choice]`, plus `offset` bytes. None is a null pointer."""

    tensors: tuple[str | None, ...]
    choice: Formula = 0
    offset: Formula = 0


@dataclass(frozen=True)
class Descriptor:
    """The tensor map named `maps[choice]`, by value."""

    maps: tuple[str, ...]
    choice: Formula = 0


@dataclass(frozen=True)
class PointerTable:
    """Several addresses in one struct, by value."""

    pointers: tuple[Pointer, ...]


Argument = Number | Pointer | Descriptor | PointerTable


@dataclass(frozen=True)
class Launch:
    """Skipped if `when` is false or a side of `grid` is 0. Then nothing else may be evaluated."""

    kernel: str  # as the plan spells it
    symbol: str
    when: Formula
    grid: Sides
    block: Sides
    shared: Formula
    cluster: tuple[int, int, int] | None
    cooperative: bool
    overlap: bool  # to be ignored in the first launch that runs, which follows others' work
    arguments: tuple[Argument, ...]

    @property
    def flat_arguments(self) -> Iterator[Number | Pointer | Descriptor]:
        """With each table's pointers in its place."""
        for argument in self.arguments:
            yield from argument.pointers if isinstance(argument, PointerTable) else [argument]


@dataclass(frozen=True)
class Loop:
    """Launches that take turns, `count` times."""

    count: Formula
    launches: tuple[Launch, ...]


@dataclass(frozen=True)
class Blueprint:
    """The tensors and launches of a call, at every size."""

    dynamic: tuple[Range, ...]  # in the order in which they are read
    bounds: tuple[Formula, ...]
    inputs: tuple[Operand, ...]
    parameters: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    scratch: tuple[Operand, ...]
    kept: tuple[Operand, ...]  # the scratch that `once` fills, and that lives across calls
    zero: tuple[str, ...]  # cleared before each call
    tensor_maps: tuple[TensorMap[Formula], ...]
    once: tuple[Launch | Loop, ...]
    steps: tuple[Launch | Loop, ...]

    def tensors(self, steps: Iterable[Launch | Loop]) -> set[str]:
        """Those that these steps may be given, directly or through a tensor map."""
        mapped = {view.name: view.tensor for view in self.tensor_maps}
        names: set[str | None] = set()
        for launch in launches(steps):
            for argument in launch.flat_arguments:
                if isinstance(argument, Pointer):
                    names.update(argument.tensors)
                elif isinstance(argument, Descriptor):
                    names.update(mapped[name] for name in argument.maps)
        return {name for name in names if name}


def launches(steps: Iterable[Launch | Loop]) -> Iterator[Launch]:
    for step in steps:
        yield from step.launches if isinstance(step, Loop) else [step]


def make_blueprint(plan: Lowered, binary: Binary) -> Blueprint:
    _check_requirements(plan)
    info = plan.info
    inputs, parameters, outputs = (
        _operands(view_of(tensor) for tensor in tensors)
        for tensors in (info.inputs, info.parameters, info.outputs)
    )
    maps = (view for entry in plan.tensor_maps for view in symbols.leaves(entry.symbol))
    return Blueprint(
        dynamic=tuple(_ranges(info)),
        bounds=tuple(_bounds(info.dynamic)) if info.dynamic else (),
        inputs=inputs,
        parameters=parameters,
        outputs=outputs,
        scratch=_operands(view for view in plan.scratch if view.tensor not in plan.kept),
        kept=_operands(view for view in plan.scratch if view.tensor in plan.kept),
        zero=plan.zero,
        tensor_maps=tuple(view for view in maps if isinstance(view, TensorMap)),
        once=tuple(_steps(plan, binary, once=True)),
        steps=tuple(_steps(plan, binary, once=False)),
    )


def _operands(views: Iterable[View[Formula]]) -> tuple[Operand, ...]:
    return tuple(Operand(view.tensor, view.dtype, view.shape) for view in views)


def _steps(plan: Lowered, binary: Binary, once: bool) -> Iterator[Launch | Loop]:
    chosen = (launch for launch in plan.launches if launch.written.once == once)
    for _, group in itertools.groupby(chosen, lambda launch: launch.first):
        members = list(group)
        if not (count := _count(members[0].count)):
            continue
        body = tuple(filter(None, (_launch(member, plan, binary) for member in members)))
        if not (members[0].written.for_ and body):
            yield from body
            continue
        if not (isinstance(count, int) or any(varies(member.when) for member in members)):
            # Where no launch of the body runs, the count need not have a value.
            whens = (symbols.number(member.when.symbol) for member in members)
            count = operation("if", operation("or", *whens), count, 0)
        yield Loop(count, body)


def _count(term: Term, least: int = 0) -> Formula:
    number = symbols.number(term.symbol)
    if not isinstance(number, int | float):
        return number
    return int(number) if number >= least and number % 1 == 0 else FAIL


def _launch(launch: LoweredLaunch, plan: Lowered, binary: Binary) -> Launch | None:
    """None if it never runs."""
    written, kernel = launch.written, binary.kernels[launch.written.kernel]
    when, shared = symbols.number(launch.when.symbol), _count(launch.shared)
    grid = (*map(_count, launch.grid), 1, 1)[:3]
    block = (*(_count(side, least=1) for side in launch.block), 1, 1)[:3]
    if not (when and all(grid)):
        return None
    if len(launch.args) != len(kernel.parameters):  # it ran at no size that the judge tried
        raise UserError(
            f"A launch gives {written.kernel} {len(launch.args)} arguments, and it takes "
            f"{len(kernel.parameters)}. Mend or remove that launch."
        )
    if not all(map(is_known, (*block, shared))):
        # These come first, for MAX_BLOCKS, and need not have a value where the grid is 0.
        for side, term in zip(grid, launch.grid, strict=False):
            if not (is_known(side) or needs_capacity(term)):
                when = operation("and", when, operation("!=", side, 0))
    return Launch(
        kernel=written.kernel,
        symbol=kernel.symbol,
        when=when,
        grid=grid,
        block=block,
        shared=shared,
        cluster=dim3(kernel.cluster) if kernel.cluster else None,
        cooperative=written.cooperative,
        overlap=written.overlap and plan.card.capability >= FIRST_TO_OVERLAP,
        arguments=tuple(map(_argument, (term.symbol for term in launch.args), kernel.parameters)),
    )


def _argument(given: Symbol, parameter: Parameter) -> Argument:
    if parameter.is_pointer:
        return _pointer(given, parameter)
    symbol = _suiting(given, parameter)
    options = symbols.leaves(symbol)
    if element := parameter.element:
        length = parameter.size // element.size
        items = (symbols.each(symbol, partial(_item, place)) for place in range(length))
        return PointerTable(tuple(_pointer(item, element) for item in items))
    if maps := tuple(dict.fromkeys(view.name for view in options if isinstance(view, TensorMap))):
        places = {name: place for place, name in enumerate(maps)}
        choice = symbols.measured(symbol, lambda view: places[getattr(view, "name", "")])
        return Descriptor(maps, choice)
    return Number(SCALARS[parameter.type] if options else "int64", symbols.number(symbol))


def _pointer(given: Symbol, parameter: Parameter) -> Pointer:
    symbol = _suiting(given, parameter)
    options = symbols.leaves(symbol)
    tensors = tuple(dict.fromkeys(map(_tensor, options)))
    choice = symbols.measured(symbol, lambda leaf: tensors.index(_tensor(leaf)))
    if not any(map(_offset, options)):
        return Pointer(tensors, choice)
    # With one tensor, the offset fails wherever the choice would.
    return Pointer(tensors, choice if tensors[1:] else 0, symbols.measured(symbol, _offset))


def _suiting(symbol: Symbol, parameter: Parameter) -> Symbol:
    """It fails wherever the judge would refuse it."""
    return symbols.each(symbol, lambda leaf: FAIL if mismatch(leaf, parameter) else leaf)


def _item(place: int, table: Symbol) -> Symbol:
    return table[place] if isinstance(table, tuple) else FAIL


def _tensor(symbol: Symbol) -> str | None:
    return symbol.tensor if isinstance(symbol, View) else None


def _offset(symbol: Symbol) -> Formula:
    return symbol.offset if isinstance(symbol, View) else 0


def _ranges(info: ProblemInfo) -> Iterator[Range]:
    ranges = {each.name: each for each in info.dynamic.ranges} if info.dynamic else {}
    for name, tensor, axis, size in info.readings:
        yield Range(name, ranges[name].low, ranges[name].high, tensor, axis, formula_of(size))


def _bounds(dynamic: Dynamic) -> Iterator[Formula]:
    def is_at(point: Point) -> Formula:
        sizes = dynamic.named(point).items()
        return operation("and", *(operation("==", Size(name), size) for name, size in sizes))

    yield from map(formula_of, dynamic.bounds)
    if dynamic.listed_only:
        yield operation("or", *map(is_at, dynamic.timed))


def _check_requirements(plan: Lowered) -> None:
    """The judge tries some points, and an export promises them all."""
    if not ((dynamic := plan.info.dynamic) and plan.requires):
        return
    for point, term in itertools.product(filter(dynamic.holds, _many(dynamic)), plan.requires):
        sizes = dynamic.named(point).items()
        try:
            check_requirement(Scope(plan.written, {Size(name): n for name, n in sizes}), term)
        except PlanError:
            raise UserError(
                f"The plan requires `{term.written}`, which does not hold with "
                f"{dynamic.spelled(point)}. Serve that size too, or narrow --dynamic."
            ) from None


def _many(dynamic: Dynamic) -> Iterator[Point]:
    places = range(len(dynamic.ranges))
    lines = sorted({(corner.moved(n, 0), n) for corner in dynamic.corners for n in places})
    for line, place in lines:
        low, high = dynamic.ranges[place].low, dynamic.ranges[place].high
        stride = (high - low) * len(lines) // _MOST_SIZES_TRIED | 1
        yield from (line.moved(place, size) for size in range(low, high + 1, stride))
    luck = random.Random(0)
    for _ in range(_RANDOM_DRAWS):
        yield from random_sizes(dynamic, luck)
