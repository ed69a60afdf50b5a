"""A compiled candidate's launches, as the source of the fields of the runtime's `Launch`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy

from kerneltui.candidate.arguments import Argument, bind
from kerneltui.candidate.names import TensorMap
from kerneltui.candidate.resolve import Dim3, Step, dim3
from kerneltui.candidate.signature import Parameter
from kerneltui.export.formulas import formula
from kerneltui.judge.compiler import Compiled
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError

_FLOATS = ("float", "double", "__half")
_BFLOAT16 = "__nv_bfloat16"  # NumPy has none, so its bits are passed


@dataclass(frozen=True)
class Written:
    step: Step
    symbol: str
    cluster: Dim3 | None
    grid: tuple[str, ...]
    arguments: tuple[tuple[str | TensorMap, str], ...]  # each with the plan's own words, if other
    tensors: frozenset[str]


def written_launches(compiled: Compiled, card: Card) -> Iterator[Written]:
    scope = compiled.resolved.scope
    for index, (step, plan) in enumerate(
        zip(compiled.resolved.steps, scope.plan.launch, strict=True)
    ):
        kernel = compiled.job.build.binary.kernels[step.kernel]
        # Any capacity will do: whatever depends on it becomes a formula.
        size = math.prod(kernel.cluster)
        clusters = max(1, card.sm_count // size)
        call = bind(scope, index, kernel.parameters, clusters * size, clusters)
        sides = zip((*plan.grid, 1, 1), call.grid, strict=False)
        arguments = []
        for words, argument, parameter in zip(
            plan.args, call.arguments, kernel.parameters, strict=True
        ):
            source = _argument(argument, parameter, formula(words, scope))
            is_news = isinstance(words, str) and words != argument
            arguments.append((source, " ".join(str(words).split()) if is_news else ""))
        passed = (a.tensor if isinstance(a, TensorMap) else a for a in call.arguments)
        yield Written(
            step=step,
            symbol=kernel.symbol,
            cluster=dim3(kernel.cluster) if kernel.cluster else None,
            grid=tuple(formula(words, scope) or str(side) for words, side in sides),
            arguments=tuple(arguments),
            tensors=frozenset(name for name in passed if isinstance(name, str)),
        )


def _argument(argument: Argument, parameter: Parameter, open_form: str | None) -> str | TensorMap:
    if open_form and (not isinstance(argument, bytes) or parameter.is_pointer):
        raise UserError("A plan that picks a tensor by MAX_BLOCKS cannot be exported. Name one.")
    if open_form and parameter.type == _BFLOAT16:
        raise UserError("A bfloat16 made from MAX_BLOCKS cannot be exported. Pass it as a float.")
    if isinstance(argument, TensorMap):
        return argument
    if isinstance(argument, str):
        return repr(argument)
    is_unsigned = parameter.type.startswith(("unsigned", "bool", _BFLOAT16)) or parameter.is_pointer
    kind = "float" if parameter.type in _FLOATS else "uint" if is_unsigned else "int"
    dtype = f"{kind}{8 * len(argument)}"
    value = numpy.frombuffer(argument, dtype)[0].item()
    literal = repr(value) if math.isfinite(value) else f"float('{value}')"
    return f"Number({dtype!r}, {open_form or literal})"
