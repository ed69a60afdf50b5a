"""A lowered plan, evaluated at given sizes."""

from collections.abc import Mapping
from dataclasses import dataclass

from kerneltui.plan.formulas import Formula, Size, evaluate
from kerneltui.plan.lower import Lowered, check_requirement, largest_sizes
from kerneltui.plan.names import view_of
from kerneltui.plan.scope import Scope
from kerneltui.plan.steps import Step, running_steps
from kerneltui.plan.symbols import View
from kerneltui.records.problem import TensorInfo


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
        given = (_tensor(view_of(tensor, info), self.scope) for tensor in info.tensors.values())
        return [*given, *self.scratch]

    @property
    def running(self) -> tuple[bool, ...]:
        """For each launch of the plan."""
        indices = {step.index for step in self.steps}
        return tuple(index in indices for index in range(len(self.plan.written.launch)))


def resolve(plan: Lowered, sizes: Mapping[str, int] | None = None) -> Resolved:
    """A size that is not given is at its largest. Raises PlanError."""
    chosen = {**largest_sizes(plan.info), **(sizes or {})}
    scope = Scope(plan.written, {Size(name): size for name, size in chosen.items()})
    for term in plan.requires:
        check_requirement(scope, term)
    for term, least in plan.counts:
        scope.count(term, least)
    for entry in plan.tensor_maps:
        entry.check(scope)
    scratch = tuple(_tensor(view, scope) for view in plan.scratch)
    return Resolved(plan, scope, scratch, running_steps(scope, plan.launches, plan.card))


def _tensor(view: View[Formula], scope: Scope) -> TensorInfo:
    shape = tuple(int(evaluate(side, scope.point)) for side in view.shape)
    return TensorInfo(name=view.tensor, shape=shape, dtype=view.dtype)
