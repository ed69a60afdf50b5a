"""The rules of `once` launches: what they make must hold for every input and every size."""

from collections.abc import Collection, Iterator, Sequence

from kerneltui.plan.parse import Key
from kerneltui.plan.scope import Scope
from kerneltui.plan.steps import (
    LoweredLaunch,
    Step,
    needs_capacity,
    running_steps,
    running_turns,
    varies,
)
from kerneltui.plan.symbols import TensorMap, View
from kerneltui.records.card import Card
from kerneltui.records.problem import ProblemInfo

ONE_FOR_ALL = "A `once` launch serves every size"


def kept_scratch(
    scope: Scope,
    launches: Sequence[LoweredLaunch],
    sized: Collection[str],
    info: ProblemInfo,
    card: Card,
) -> tuple[str, ...]:
    """The scratch that these `once` launches are given. `sized` names what follows a size."""
    for launch in launches:
        scope.refuse_size(launch.count.key[:3], launch.count, ONE_FOR_ALL)
        if scope.count(launch.count):
            for side in launch.grid:
                scope.refuse_size(side.key[:3], side, ONE_FOR_ALL)
    roles = {t.name: "an input" for t in info.inputs} | {t.name: "an output" for t in info.outputs}
    roles |= dict.fromkeys(info.checked_buffers, "a buffer that each call updates")
    given = set()
    for step in running_steps(scope, launches, card):
        for key, name in _names_given(scope, step):
            if name in roles:
                allowed = "a `once` launch takes only parameters, scalars and scratch"
                raise scope.fault(key, f"reaches {name}, {roles[name]}, and {allowed}")
            if name in sized:
                complaint = f"reaches {name}, which follows the dynamic size. {ONE_FOR_ALL}"
                raise scope.fault(key, complaint)
            given.add(name)
    return tuple(name for name in scope.plan.scratch if name in given)


def _names_given(scope: Scope, step: Step) -> Iterator[tuple[Key, str]]:
    """The tensors and tensor maps that its arguments reach."""
    launch = step.launch
    for term in (*launch.block, launch.shared):
        scope.refuse_size(term.key[:3], term, ONE_FOR_ALL)
    for term in launch.args:
        scope.refuse_size(term.key, term, ONE_FOR_ALL)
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
