"""A plan applied to one problem, one card and one point of its tuning space, for every size.

The judge evaluates the result at each size that it tries (resolve.py), and the exports print it.
"""

from collections.abc import Iterator, Sequence

from kerneltui.plan import symbols
from kerneltui.plan.errors import PlanError
from kerneltui.plan.expressions import Reader, Term
from kerneltui.plan.formulas import (
    CAPACITIES,
    ExpressionError,
    Formula,
    Size,
    Variable,
    is_integer,
    is_sized,
    operation,
    product,
)
from kerneltui.plan.names import problem_names
from kerneltui.plan.parse import Expression, Key, Plan, TensorMapPlan
from kerneltui.plan.resolve import (
    Lowered,
    LoweredLaunch,
    LoweredMap,
    Scope,
    Step,
    check_requirement,
    largest_sizes,
    needs_capacity,
    quoted,
    running_steps,
    running_turns,
    varies,
)
from kerneltui.plan.symbols import Symbol, TensorMap, View, formulas_in, leaves
from kerneltui.records.card import Card
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import DTYPE_BYTES, ProblemInfo, Scalar

_NOT_IN_A_MACRO = "One binary serves every size, so pass it to the kernel in `args`"
_DTYPE_ALIASES = {"float": "float32", "half": "float16", "double": "float64", "int": "int32"}
_ONE_FOR_ALL = "A `once` launch serves every size"


def lower(plan: Plan, tuned: TunedValues, info: ProblemInfo, card: Card) -> Lowered:
    """Raises PlanError for a declaration that is wrong at the largest sizes."""
    return _Lowering(plan, info, card).lowered(tuned)


class _Lowering:
    def __init__(self, plan: Plan, info: ProblemInfo, card: Card) -> None:
        self._plan, self._info, self._card = plan, info, card
        self._reader = Reader(problem_names(info, card), {each.variable for each in plan.launch})
        self._scope = Scope(plan, {Size(name): n for name, n in largest_sizes(info).items()})
        self._counts: list[tuple[Term, int]] = []

    def lowered(self, tuned: TunedValues) -> Lowered:
        plan, scope = self._plan, self._scope
        macros = self._macros(tuned)
        requires = self._terms(("requires",), plan.requires)
        for term in requires:
            check_requirement(scope, term)
        scratch = tuple(map(self._scratch, plan.scratch))
        maps = tuple(self._tensor_map(name, entry) for name, entry in plan.tensor_map.items())
        launches = tuple(filter(None, map(self._launch, range(len(plan.launch)))))
        kept = self._kept(
            [each for each in launches if each.written.once], {*_sized(scratch, maps)}
        )
        return Lowered(
            written=plan,
            info=self._info,
            card=self._card,
            macros=macros,
            requires=tuple(term for term in requires if term.size_read),
            counts=tuple(self._counts),
            scratch=scratch,
            kept=kept,
            zero=tuple(self._zeroed(term, kept) for term in self._terms(("zero",), plan.zero)),
            tensor_maps=maps,
            launches=launches,
        )

    def _terms(
        self, key: Key, items: Sequence[Expression], variables: dict[str, Variable] | None = None
    ) -> tuple[Term, ...]:
        return tuple(self._reader.term((*key, n), item, variables) for n, item in enumerate(items))

    def _check_unused(self, key: Key) -> None:
        if key[-1] in self._reader.names or key[-1] in ("self", "out", *CAPACITIES):
            complaint = "is already a name of the problem, the GPU or the plan; rename it"
            raise self._plan.fault(key, complaint)

    def _declare(self, key: Key, symbol: Symbol) -> None:
        self._check_unused(key)
        self._reader.names[str(key[-1])] = symbol

    def _macros(self, tuned: TunedValues) -> dict[str, Scalar]:
        plan = self._plan
        if unknown := [name for name in tuned if name not in plan.tune]:
            has = ", ".join(plan.tune) or "nothing"
            raise plan.fault(("tune",), f"has no {unknown[0]}; it has {has}")
        macros: dict[str, Scalar] = {}
        chosen = {name: tuned.get(name, values[0]) for name, values in plan.tune.items()}
        for section, entries in (("tune", chosen), ("define", plan.define)):
            for name, expression in entries.items():
                term = self._reader.term((section, name), expression)
                self._scope.refuse_size(term.key, term, _NOT_IN_A_MACRO)
                try:
                    macros[name] = self._scope.scalar(term)
                except PlanError:
                    self._check_requirements_so_far()  # an unmet one is the likelier cause
                    raise
                self._declare(term.key, macros[name])
        return macros

    def _check_requirements_so_far(self) -> None:
        for term in self._terms(("requires",), self._plan.requires):
            try:
                symbols.value_at(term.symbol, self._scope.point)
            except ExpressionError:
                continue
            check_requirement(self._scope, term)

    def _count(self, key: Key, expression: Expression, least: int = 0) -> Formula:
        term = self._reader.term(key, expression)
        largest, formula = self._scope.count(term, least), symbols.number(term.symbol)
        if not is_sized(formula):
            return largest
        self._counts.append((term, least))
        return formula if is_integer(formula) else operation("whole", formula)

    def _sides(self, key: Key, items: Sequence[Expression], least: int = 0) -> tuple[Formula, ...]:
        return tuple(self._count((*key, place), item, least) for place, item in enumerate(items))

    def _dtype(self, key: Key, name: str) -> str:
        dtype = _DTYPE_ALIASES.get(name, name)
        if dtype not in DTYPE_BYTES:
            raise self._plan.fault(key, f"= {quoted(name)} is not one of {', '.join(DTYPE_BYTES)}")
        return dtype

    def _scratch(self, name: str) -> View[Formula]:
        key, entry = ("scratch", name), self._plan.scratch[name]
        shape = self._sides((*key, "shape"), entry.shape)
        view = View(name, self._dtype((*key, "dtype"), entry.dtype), shape, 0)
        self._declare(key, view)
        return view

    def _tensor_map(self, name: str, entry: TensorMapPlan) -> LoweredMap:
        key = ("tensor_map", name)
        term = self._reader.term((*key, "tensor"), entry.tensor)
        self._scope.value(term)
        if not all(isinstance(leaf, View) for leaf in leaves(term.symbol)):
            raise self._plan.fault(term.key, f"= {quoted(entry.tensor)} is not a tensor")
        given_dtype = self._dtype((*key, "dtype"), entry.dtype) if entry.dtype else None
        given_shape = self._sides((*key, "shape"), entry.shape or (), least=1)
        given_strides = self._sides((*key, "strides"), entry.strides or ())
        offset = self._count((*key, "offset"), entry.offset)
        box = self._sides((*key, "box"), entry.box, least=1)
        swizzle = self._count((*key, "swizzle"), entry.swizzle)
        labels = (f"{name} ({n})" if n else name for n in range(len(leaves(term.symbol))))

        def mapped(tensor: Symbol) -> Symbol:
            assert isinstance(tensor, View)
            dtype = given_dtype or tensor.dtype
            size, shape = DTYPE_BYTES[dtype], tensor.shape
            if entry.shape is not None:
                shape = given_shape
            elif shape and size != DTYPE_BYTES[tensor.dtype]:  # as torch's `view` does
                row_bytes = product(shape[-1], DTYPE_BYTES[tensor.dtype])
                shape = (*shape[:-1], operation("//", row_bytes, size))
            strides = given_strides or tuple(product(*shape[n + 1 :]) for n in range(len(shape)))
            start = operation("+", operation("//", tensor.offset, size), offset)
            return TensorMap(
                next(labels), tensor.tensor, dtype, shape, strides, start, box, swizzle
            )

        lowered = LoweredMap(term, symbols.each(term.symbol, mapped))
        lowered.check(self._scope)
        self._declare(key, lowered.symbol)
        return lowered

    def _launch(self, index: int) -> LoweredLaunch | None:
        launches, key, term = self._plan.launch, ("launch", index), self._reader.term
        launch, first = launches[index], index
        step = dict.fromkeys(launch.for_, Variable.STEP)
        when = term((*key, "when"), launch.when, step)
        if launch.once:  # also one that is skipped at this size
            self._scope.refuse_size(when.key, when, _ONE_FOR_ALL)
        if not (varies(when) or when.size_read or self._scope.scalar(when)):
            return None
        if launch.for_:
            self._check_unused((*key, "for", launch.variable))
            kind = (launch.for_, launch.once)
            while first and (launches[first - 1].for_, launches[first - 1].once) == kind:
                first -= 1
        return LoweredLaunch(
            index=index,
            written=launch,
            first=first,
            count=term((*key, "for", launch.variable), launch.for_.get(launch.variable, 1)),
            when=when,
            grid=self._terms((*key, "grid"), launch.grid, step | CAPACITIES),
            block=self._terms((*key, "block"), launch.block),
            shared=term((*key, "shared"), launch.shared),
            args=self._terms((*key, "args"), launch.args, step | CAPACITIES),
        )

    def _kept(self, once: Sequence[LoweredLaunch], sized: set[str]) -> tuple[str, ...]:
        """The scratch that `once` launches fill. It must hold for every input and every size."""
        scope, info, given = self._scope, self._info, set()
        for launch in once:
            scope.refuse_size(launch.count.key[:3], launch.count, _ONE_FOR_ALL)
            if scope.count(launch.count):
                for side in launch.grid:
                    scope.refuse_size(side.key[:3], side, _ONE_FOR_ALL)
        roles = {t.name: "an input" for t in info.inputs}
        roles |= {t.name: "an output" for t in info.outputs}
        roles |= dict.fromkeys(info.checked_buffers, "a buffer that each call updates")
        for step in running_steps(scope, once, self._card):
            for key, name in _names_given(scope, step):
                if name in roles:
                    allowed = "a `once` launch takes only parameters, scalars and scratch"
                    raise scope.fault(key, f"reaches {name}, {roles[name]}, and {allowed}")
                if name in sized:
                    complaint = f"reaches {name}, which follows the dynamic size. {_ONE_FOR_ALL}"
                    raise scope.fault(key, complaint)
                given.add(name)
        return tuple(name for name in self._plan.scratch if name in given)

    def _zeroed(self, term: Term, kept: tuple[str, ...]) -> str:
        self._scope.refuse_size(("zero",), term, "List each tensor that any size needs cleared")
        view, outputs = self._scope.value(term), (tensor.name for tensor in self._info.outputs)
        if not isinstance(view, View) or view.is_slice:
            complaint = f"lists {term.written}, which is not a whole tensor"
        elif view.tensor not in self._plan.scratch and view.tensor not in outputs:
            complaint = f"lists {view.tensor}, which is not an output or scratch"
        elif view.tensor in kept:
            complaint = f"lists {view.tensor}, which a `once` launch fills for all later calls"
            complaint += "; clear it in that kernel"
        else:
            return view.tensor
        raise self._plan.fault(("zero",), complaint)


def _sized(scratch: Sequence[View[Formula]], maps: Sequence[LoweredMap]) -> Iterator[str]:
    """The names of those that follow a dynamic size."""
    yield from (view.tensor for view in scratch if is_sized(*view.shape))
    for entry in maps:
        if is_sized(*formulas_in(entry.symbol)):
            yield from (view.name for view in leaves(entry.symbol) if isinstance(view, TensorMap))


def _names_given(scope: Scope, step: Step) -> Iterator[tuple[Key, str]]:
    """The tensors and tensor maps that its arguments reach."""
    launch = step.launch
    for term in (*launch.block, launch.shared):
        scope.refuse_size(term.key[:3], term, _ONE_FOR_ALL)
    for term in launch.args:
        scope.refuse_size(term.key, term, _ONE_FOR_ALL)
    pending = [term for term in launch.args if not needs_capacity(term)]  # those must be numbers
    varying = [*filter(varies, pending)]
    for _, inner, _ in running_turns(scope, launch, step.turns):
        for term in pending:
            value = inner.value(term)
            items = value if isinstance(value, tuple) else (value,)
            yield from ((term.key, i.tensor) for i in items if isinstance(i, View | TensorMap))
            if isinstance(value, TensorMap):
                yield term.key, value.name
        pending = varying
