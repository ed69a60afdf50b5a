"""From a compiled candidate, which is resolved for one size, to its blueprint for all of them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from kerneltui.compile.launches import FIRST_TO_OVERLAP
from kerneltui.compile.signature import Parameter
from kerneltui.export import symbolic
from kerneltui.export.blueprint import (
    Argument,
    Blueprint,
    Descriptor,
    Launch,
    Loop,
    Number,
    Operand,
    Pointer,
    Range,
    Sides,
    TensorMap,
)
from kerneltui.export.formulas import (
    FAIL,
    Formula,
    Variable,
    is_known,
    joined,
    operation,
    product,
    variables,
)
from kerneltui.export.symbolic import MapName, Symbol, View, fold
from kerneltui.judge.compiler import Compiled
from kerneltui.plan.expressions import ExpressionError, evaluate, mentions
from kerneltui.plan.names import problem_names
from kerneltui.plan.parse import Expression, LaunchPlan, TensorMapPlan
from kerneltui.plan.steps import dim3
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Setup
from kerneltui.records.problem import DTYPE_BYTES, ProblemInfo, TensorInfo

_CAPACITIES = {"MAX_BLOCKS": Variable.MAX_BLOCKS, "MAX_CLUSTERS": Variable.MAX_CLUSTERS}
_NAMED_TYPES = {
    "bool": "bool",
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
}
_MOST_SIZES_TRIED = 1 << 14


def draft_blueprint(compiled: Compiled, setup: Setup) -> Blueprint:
    _check_requirements(compiled, setup)
    return _Draft(compiled, setup).blueprint()


class _Draft:
    def __init__(self, compiled: Compiled, setup: Setup) -> None:
        self._resolved, self._kernels = compiled.resolved, compiled.job.build.binary.kernels
        self._info, self._card = setup.problem, setup.card
        self._names: dict[str, Symbol] = {**self._resolved.macros}
        for name, known in problem_names(self._info, self._card).items():
            assert isinstance(known, TensorInfo | int | float | None)
            self._names[name] = _view(known) if isinstance(known, TensorInfo) else known

    def blueprint(self) -> Blueprint:
        plan, info, kept = self._resolved.scope.plan, self._info, self._resolved.kept
        scratch = []
        for tensor in self._resolved.scratch:
            shape = self._counts(plan.scratch[tensor.name].shape)
            self._names[tensor.name] = View(tensor.name, tensor.dtype, shape)
            scratch.append(Operand(tensor.name, tensor.dtype, shape))
        tensor_maps = tuple(itertools.starmap(self._tensor_map, plan.tensor_map.items()))
        return Blueprint(
            dynamic=_range(info),
            inputs=_operands(info.inputs),
            parameters=_operands(info.parameters),
            outputs=_operands(info.outputs),
            scratch=tuple(operand for operand in scratch if operand.name not in kept),
            kept=tuple(operand for operand in scratch if operand.name in kept),
            zero=self._resolved.zero,
            tensor_maps=tensor_maps,
            once=tuple(self._steps(launch for launch in plan.launch if launch.once)),
            steps=tuple(self._steps(launch for launch in plan.launch if not launch.once)),
        )

    def _counts(self, items: Iterable[Expression], **more: Symbol) -> Sides:
        numbers = (symbolic.number(fold(item, self._names | more)) for item in items)
        return tuple(int(n) if isinstance(n, int | float) else n for n in numbers)

    def _tensor_map(self, name: str, plan: TensorMapPlan) -> TensorMap:
        view, known = fold(plan.tensor, self._names), self._resolved.scope.names[name]
        if not isinstance(view, View):
            raise UserError(
                f"The tensor map {name} picks its tensor by the dynamic size, so it cannot be "
                "exported. Declare a map for each tensor, and pick between those in `args`."
            )
        dtype: str = known.dtype  # type: ignore[union-attr]
        size = DTYPE_BYTES[dtype]
        shape = self._counts(plan.shape or ()) or view.shape
        if not plan.shape and size != DTYPE_BYTES[view.dtype]:
            row_bytes = product(shape[-1], DTYPE_BYTES[view.dtype])
            shape = (*shape[:-1], operation("//", row_bytes, size))
        dense = tuple(product(*shape[axis + 1 :]) for axis in range(len(shape)))
        strides = self._counts(plan.strides or ()) or dense
        offset, swizzle = self._counts((plan.offset, plan.swizzle))
        offset = operation("+", operation("//", view.offset, size), offset)
        self._names[name] = MapName(name)
        box = self._counts(plan.box)
        return TensorMap(name, view.tensor, dtype, shape, strides, offset, box, swizzle)

    def _steps(self, plans: Iterable[LaunchPlan]) -> Iterator[Launch | Loop]:
        for table, group in itertools.groupby(plans, lambda plan: plan.for_):
            body = [launch for plan in group if (launch := self._launch(plan))]
            if not (table and body):
                yield from body
                continue
            (count,) = self._counts(table.values())
            # Where no launch of the body runs, the count need not have a value.
            whens = [launch.when for launch in body]
            if not is_known(count) and Variable.STEP not in variables(*whens):
                count = operation("if", joined("or", *whens), count, 0)
            if count:
                yield Loop(count, tuple(body))

    def _launch(self, plan: LaunchPlan) -> Launch | None:
        """None if it never runs."""
        more: dict[str, Symbol] = {**_CAPACITIES, **dict.fromkeys(plan.for_, Variable.STEP)}
        names, kernel = self._names | more, self._kernels[plan.kernel]
        when = symbolic.truth(fold(plan.when, names))
        grid, block = (
            (*self._counts(sides, **more), 1, 1)[:3] for sides in (plan.grid, plan.block)
        )
        (shared,) = self._counts([plan.shared])
        if not (when and all(grid)):
            return None
        if len(plan.args) != len(kernel.parameters):  # it ran at no size that the judge tried
            raise UserError(
                f"A launch gives {plan.kernel} {len(plan.args)} arguments, and it takes "
                f"{len(kernel.parameters)}. Mend or remove that launch."
            )
        if not all(map(is_known, (*block, shared))):
            # These come first, for MAX_BLOCKS, and need not have a value where the grid is 0.
            for side, words in zip(grid, plan.grid, strict=False):
                if not (is_known(side) or mentions(words, *_CAPACITIES)):
                    when = operation("and", when, operation("!=", side, 0))
        symbols = (fold(argument, names) for argument in plan.args)
        return Launch(
            kernel=plan.kernel,
            symbol=kernel.symbol,
            when=when,
            grid=grid,
            block=block,
            shared=shared,
            cluster=dim3(kernel.cluster) if kernel.cluster else None,
            cooperative=plan.cooperative,
            overlap=plan.overlap and self._card.capability >= FIRST_TO_OVERLAP,
            arguments=tuple(map(_argument, symbols, kernel.parameters)),
            types=tuple(parameter.type for parameter in kernel.parameters),
        )


def _argument(symbol: Symbol, parameter: Parameter) -> Argument:
    options = symbolic.leaves(symbol)
    if parameter.is_pointer:
        tensors = [o.tensor if isinstance(o, View) else o for o in options]
        usable = tuple(dict.fromkeys(t for t in tensors if t is None or isinstance(t, str)))
        choice = symbolic.measured(
            symbol, lambda o: _place(usable, o.tensor if isinstance(o, View) else o)
        )
        is_sliced = any(map(_offset, options))
        return Pointer(usable, choice, symbolic.measured(symbol, _offset) if is_sliced else 0)
    if maps := tuple(dict.fromkeys(o for o in options if isinstance(o, MapName))):
        choice = symbolic.measured(symbol, partial(_place, maps))
        return Descriptor(tuple(view.name for view in maps), choice)
    whole = f"{'uint' if parameter.type.startswith('unsigned') else 'int'}{8 * parameter.size}"
    return Number(_NAMED_TYPES.get(parameter.type, whole), symbolic.number(symbol))


def _offset(symbol: Symbol) -> Formula:
    return symbol.offset if isinstance(symbol, View) else 0


def _place(options: Sequence[object], option: object) -> Formula:
    return options.index(option) if option in options else FAIL


def _view(tensor: TensorInfo) -> View:
    shape: list[Formula] = list(tensor.shape)
    for axis, extent in tensor.extents.items():
        length = operation("+", product(Variable.SIZE, extent.scale), extent.offset)
        shape[axis] = operation("//", length, extent.divisor) if extent.divisor > 1 else length
    return View(tensor.name, tensor.dtype, tuple(shape))


def _operands(tensors: Iterable[TensorInfo]) -> tuple[Operand, ...]:
    return tuple(Operand(tensor.name, tensor.dtype, _view(tensor).shape) for tensor in tensors)


def _range(info: ProblemInfo) -> Range | None:
    if not (dynamic := info.dynamic):
        return None
    axes = ((t, axis, e) for t in info.inputs for axis, e in t.extents.items() if e.divisor == 1)
    tensor, axis, extent = min(axes, key=lambda each: (abs(each[2].scale), abs(each[2].offset)))
    size = operation("-", Variable.SIZE, extent.offset)
    size = size if extent.scale == 1 else operation("//", size, extent.scale)
    return Range(dynamic.name, dynamic.low, dynamic.high, tensor.name, axis, size)


def _check_requirements(compiled: Compiled, setup: Setup) -> None:
    """The judge tries some sizes, and an export promises them all."""
    scope, info = compiled.resolved.scope, setup.problem
    sized = [requirement for requirement in scope.plan.requires if scope.size_read(requirement)]
    if not (info.dynamic and sized):
        return
    low, high = info.dynamic.low, info.dynamic.high
    following = {name: t for name, t in info.tensors.items() if t.extents}
    for size in range(low, high + 1, (high - low) // _MOST_SIZES_TRIED | 1):
        names = scope.names | {name: tensor.at(size) for name, tensor in following.items()}
        for requirement in sized:
            try:
                holds = evaluate(requirement, names)
            except ExpressionError:
                holds = False
            if not holds:
                raise UserError(
                    f"The plan requires `{requirement}`, which does not hold with "
                    f"{info.dynamic.name}={size}. Serve that size too, or narrow --dynamic."
                )
