"""A problem run on torch's symbolic shapes, for its tensors' lengths as formulas of its sizes."""

import functools
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._functorch import config
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch.fx.experimental.symbolic_shapes import DimDynamic, GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._sympy.functions import FloorDiv

from kerneltui.problem.emulation import like_a_gpu
from kerneltui.problem.instance import CPU, Problem, named_outputs
from kerneltui.problem.placement import placed_on
from kerneltui.problem.tracing import Trace, WholeLayers
from kerneltui.records.arithmetic import tidy
from kerneltui.records.problem import ProblemSource
from kerneltui.records.sizes import Point

Lengths = dict[tuple[str, int], str]  # by tensor and axis, or by a derived constant's name and 0

_NEEDS_VALUES = (
    GuardOnDataDependentSymNode,
    DataDependentOutputException,
    DynamicOutputShapeException,
)
_INFIX = {"Mod": "%", "PythonMod": "%", "FloorDiv": "//", "CleanDiv": "//"}


def symbolic_lengths(source: ProblemSource, point: Point, needs_grad: bool) -> Lengths:
    """As many as torch gets to. They are proposals, since each branch is taken as at `point`."""
    found: Lengths = {}
    for has_values in (False, True):  # `.item()` needs them, and they cost the weights' memory
        try:
            with _quietly():
                found.update(_lengths(source, point, needs_grad, has_values))
        except Exception as error:  # the plain traces passed, so the fault is not the problem's
            if isinstance(error.__cause__ or error, _NEEDS_VALUES):
                continue
        break
    return found


def _lengths(
    source: ProblemSource, point: Point, needs_grad: bool, has_values: bool
) -> Iterator[tuple[tuple[str, int], str]]:
    assert source.dynamic
    shapes = ShapeEnv(duck_shape=False, specialize_zero_one=False)
    names, sizes = {}, {}
    for name, size in source.dynamic.named(point).items():
        symbol = shapes.create_symbol(size, ConstantSource(name), DimDynamic.DYNAMIC)
        names[symbol], sizes[name] = name, shapes.create_symintnode(symbol, hint=size)

    def formulas(owners: Mapping[str, Any]) -> Iterator[tuple[tuple[str, int], str]]:
        for name, owner in owners.items():
            for axis, length in enumerate(owner.shape if torch.is_tensor(owner) else [owner]):
                if isinstance(length, torch.SymInt):
                    with suppress(ValueError):
                        upright = length.node.expr.replace(_is_negated_division, _rounded_up)
                        yield (name, axis), tidy(_spelled(upright, names))

    with config.patch(fake_tensor_propagate_real_tensors=has_values):
        mode = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
    # With guards, one `range(batch)` would turn batch into a number in every shape.
    with (
        mode,
        shapes.suppress_guards(),
        enable_python_dispatcher(),
        torch.set_grad_enabled(needs_grad),
    ):
        problem = Problem(source.at(point), CPU, sizes)
        yield from formulas({f"{name} =": value for name, value in vars(problem.module).items()})
        model = problem.build()
        arguments = problem.draw(model, seed=0)
        yield from formulas(arguments.tensors)
        bound = arguments.with_tensors(arguments.tensors)
        with placed_on(CPU), like_a_gpu(), WholeLayers(Trace()):
            outputs = named_outputs(model(*bound.args, **bound.kwargs))
        yield from formulas(outputs)


def _is_negated_division(expression: Any) -> bool:
    return isinstance(expression, FloorDiv) and expression.args[0].could_extract_minus_sign()


def _rounded_up(division: Any) -> Any:
    """So that `-(-n // 16)` becomes `(n + 15) // 16`."""
    dividend, divisor = division.args
    return -FloorDiv(divisor - 1 - dividend, divisor)


def _spelled(expression: Any, names: Mapping[Any, str]) -> str:
    """Raises ValueError for one that depends on values, or is not of whole numbers."""

    def spelled(*parts: Any) -> list[str]:
        return [f"({_spelled(part, names)})" for part in parts]

    kind, parts = type(expression).__name__, expression.args
    if expression.is_Integer or expression in names:
        return names.get(expression, str(expression))
    if kind == "Add":  # in the order in which people write them
        return " + ".join(sorted(spelled(*parts), key=lambda text: text.strip("(-)").isdigit()))
    if kind == "Mul":
        order = {f"({name})": place for place, name in enumerate(names.values())}
        factors = spelled(*parts[parts[0].is_Integer :])
        factors.sort(key=lambda text: order.get(text, len(order)))
        return " * ".join([*spelled(*parts[: parts[0].is_Integer]), *factors])
    if kind in _INFIX:
        return _INFIX[kind].join(spelled(*parts))
    if kind in ("Min", "Max"):
        return functools.reduce(lambda a, b: f"{kind.lower()}({a}, {b})", spelled(*parts))
    if kind == "Pow" and parts[1].is_Integer:
        return " * ".join(spelled(parts[0]) * int(parts[1]))
    if kind.endswith("ToInt") and type(parts[0]).__name__ == "IntTrueDiv":
        dividend, divisor = parts[0].args
        return "//".join(spelled(dividend + (divisor - 1 if kind == "CeilToInt" else 0), divisor))
    raise ValueError(kind)


@contextmanager
def _quietly() -> Iterator[None]:
    """torch logs each operator that fails on a fake tensor, and each value that it looks at."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)
