"""The rules of `once` launches: what they make must hold for every input and every size."""

from collections.abc import Iterator

from kerneltui.plan.expressions import mentions
from kerneltui.plan.names import CAPACITIES, Slice, TensorMap, Value, as_slice
from kerneltui.plan.parse import Key
from kerneltui.plan.scope import Scope
from kerneltui.plan.steps import Step, is_ruled_out, running_turns
from kerneltui.records.problem import ProblemInfo, TensorInfo

_ONE_FOR_ALL = "A `once` launch serves every size"


def kept_scratch(scope: Scope, steps: tuple[Step, ...], info: ProblemInfo) -> tuple[str, ...]:
    """The scratch that `once` launches are given."""
    for index, launch in enumerate(scope.plan.launch):
        if launch.once and scope.following:
            _refuse_sized_conditions(scope, index)
    roles = {t.name: "an input" for t in info.inputs} | {t.name: "an output" for t in info.outputs}
    roles |= dict.fromkeys(info.checked_buffers, "a buffer that each call updates")
    given = set()
    for step in steps:
        if not step.once:
            continue
        for key, name in _tensors_given(scope, step):
            if name in roles:
                allowed = "a `once` launch takes only parameters, scalars and scratch"
                raise scope.fault(key, f"reaches {name}, {roles[name]}, and {allowed}")
            if name in scope.following:
                raise scope.fault(
                    key, f"reaches {name}, which follows the dynamic size. {_ONE_FOR_ALL}"
                )
            given.add(name)
    return tuple(name for name in scope.plan.scratch if name in given)


def _refuse_sized_conditions(scope: Scope, index: int) -> None:
    """Also of a launch that is skipped here, since it might run at another size."""
    launch, key = scope.plan.launch[index], ("launch", index)
    scope.refuse_size((*key, "when"), launch.when, _ONE_FOR_ALL)
    if is_ruled_out(scope, index):
        return
    count = launch.for_.get(launch.variable, 1)
    scope.refuse_size((*key, "for"), count, _ONE_FOR_ALL)
    pending = [("when", launch.when), *(("grid", side) for side in launch.grid)]
    varying = [(name, each) for name, each in pending if mentions(each, launch.variable)]
    for _, inner in scope.turns(index, scope.count((*key, "for"), count)):
        for name, expression in pending:
            inner.refuse_size((*key, name), expression, _ONE_FOR_ALL)
        pending = varying


def _tensors_given(scope: Scope, step: Step) -> Iterator[tuple[Key, str]]:
    launch, key = scope.plan.launch[step.index], ("launch", step.index)
    for side in launch.block:
        scope.refuse_size((*key, "block"), side, _ONE_FOR_ALL)
    scope.refuse_size((*key, "shared"), launch.shared, _ONE_FOR_ALL)
    pending = [((*key, "args", place), argument) for place, argument in enumerate(launch.args)]
    varying = [(place, each) for place, each in pending if mentions(each, launch.variable)]
    for _, inner, _ in running_turns(scope, step.index, step.turns):
        for place, argument in pending:
            inner.refuse_size(place, argument, _ONE_FOR_ALL)
            if not mentions(argument, *CAPACITIES):  # binding holds those to be numbers
                yield from ((place, name) for name in _behind(inner, inner.value(place, argument)))
        pending = varying


def _behind(scope: Scope, value: Value) -> Iterator[str]:
    """The tensor that an argument reaches, and the name of a tensor map that follows the size."""
    if isinstance(value, TensorInfo | Slice):
        yield as_slice(value).tensor
    elif isinstance(value, TensorMap):
        yield value.tensor
        yield from (name for name in scope.following if scope.names[name] is value)
