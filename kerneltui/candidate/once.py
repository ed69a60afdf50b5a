"""The rules of `once` launches: what they make must hold for every input and every size."""

from collections.abc import Iterator

from kerneltui.candidate.expressions import mentions
from kerneltui.candidate.names import CAPACITIES, Slice, TensorMap, Value, as_slice
from kerneltui.candidate.plan import Expression, Key
from kerneltui.candidate.scope import Scope
from kerneltui.candidate.steps import Step, running_turns
from kerneltui.records.problem import ProblemInfo, TensorInfo

_ONE_FOR_ALL = "A `once` launch serves every size"


def kept_scratch(scope: Scope, steps: tuple[Step, ...], info: ProblemInfo) -> tuple[str, ...]:
    """The scratch that `once` launches are given."""
    _refuse_sized_conditions(scope)
    roles = {t.name: "an input" for t in info.inputs} | {t.name: "an output" for t in info.outputs}
    given = set()
    for step in steps:
        if not step.once:
            continue
        for key, name in _tensors_given(scope, step):
            if name in roles:
                allowed = "a `once` launch takes only parameters, scalars and scratch"
                raise scope.fault(key, f"is {name}, {roles[name]}, and {allowed}")
            if name in scope.following:
                raise scope.fault(key, f"is {name}, which follows the dynamic size. {_ONE_FOR_ALL}")
            given.add(name)
    return tuple(name for name in scope.plan.scratch if name in given)


def _refuse_sized_conditions(scope: Scope) -> None:
    """Also of a launch that is skipped here, since it might run at another size."""
    for index, launch in enumerate(scope.plan.launch):
        if launch.once:
            key, inner = ("launch", index), scope.with_names({launch.variable: 0})
            inner.refuse_size((*key, "when"), launch.when, _ONE_FOR_ALL)
            if mentions(launch.when, launch.variable) or scope.value((*key, "when"), launch.when):
                for name, sides in (("for", launch.for_.values()), ("grid", launch.grid)):
                    for side in sides:
                        inner.refuse_size((*key, name), side, _ONE_FOR_ALL)


def _tensors_given(scope: Scope, step: Step) -> Iterator[tuple[Key, str]]:
    launch, key = scope.plan.launch[step.index], ("launch", step.index)
    for side in launch.block:
        scope.refuse_size((*key, "block"), side, _ONE_FOR_ALL)
    scope.refuse_size((*key, "shared"), launch.shared, _ONE_FOR_ALL)
    pending: list[tuple[Key, Expression]] = [
        ((*key, "when"), launch.when),
        *(((*key, "grid"), side) for side in launch.grid),
        *(((*key, "args", place), argument) for place, argument in enumerate(launch.args)),
    ]
    varying = [each for each in pending if mentions(each[1], launch.variable)]
    for _, inner, _ in running_turns(scope, step.index, step.turns):
        for place, expression in pending:
            inner.refuse_size(place, expression, _ONE_FOR_ALL)
            # Binding refuses a tensor that is picked by capacity, so these are numbers.
            if place[2] == "args" and not mentions(expression, *CAPACITIES):
                yield from (
                    (place, name) for name in _behind(inner, inner.value(place, expression))
                )
        pending = varying


def _behind(scope: Scope, value: Value) -> Iterator[str]:
    """The tensor that an argument reaches, and the name of a tensor map that follows the size."""
    if isinstance(value, TensorInfo | Slice):
        yield as_slice(value).tensor
    elif isinstance(value, TensorMap):
        yield value.tensor
        yield from (name for name in scope.following if scope.names[name] is value)
