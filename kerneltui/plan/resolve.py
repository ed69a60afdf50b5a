"""A plan applied to one problem, one card and one point of its tuning space."""

from dataclasses import dataclass

from kerneltui.plan.errors import PlanError
from kerneltui.plan.names import problem_names
from kerneltui.plan.once import kept_scratch
from kerneltui.plan.parse import Plan
from kerneltui.plan.scope import Scope
from kerneltui.plan.size_reads import from_the_end
from kerneltui.plan.steps import Step, resolve_steps
from kerneltui.plan.tensor_maps import follows_size, resolve_tensor_map
from kerneltui.records.card import Card
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import ProblemInfo, Scalar, TensorInfo

_NOT_IN_A_MACRO = "One binary serves every size, so pass it to the kernel in `args`"


@dataclass(frozen=True)
class Resolved:
    scope: Scope
    macros: dict[str, Scalar]
    scratch: tuple[TensorInfo, ...]
    zero: tuple[str, ...]
    steps: tuple[Step, ...]  # the launches that run
    kept: tuple[str, ...]  # scratch that `once` launches fill, and the others only read

    @property
    def kernels(self) -> tuple[str, ...]:
        """Those of skipped launches too, so that one binary serves every size."""
        return self.scope.plan.kernels

    @property
    def running(self) -> tuple[bool, ...]:
        """For each launch of the plan."""
        indices = {step.index for step in self.steps}
        return tuple(index in indices for index in range(len(self.scope.plan.launch)))


def resolve(plan: Plan, tuned: TunedValues, info: ProblemInfo, card: Card) -> Resolved:
    following = {
        t.name: from_the_end(t.extents, len(t.shape)) for t in info.tensors.values() if t.extents
    }
    scope = Scope(plan, problem_names(info, card), following)
    macros = _declare_macros(scope, tuned)
    scratch = tuple(_declare_scratch(scope, name) for name in plan.scratch)
    for name, entry in plan.tensor_map.items():
        view = resolve_tensor_map(scope, name, entry)
        if follows_size(scope, view, entry):
            following[name] = frozenset(range(-len(view.shape), 0))
        scope.declare(("tensor_map", name), view)
    steps = resolve_steps(scope, card)
    kept = kept_scratch(scope, steps, info)
    return Resolved(scope, macros, scratch, _zeroed(scope, info, kept), steps, kept)


def allowed(plan: Plan, tuned: TunedValues, info: ProblemInfo, card: Card) -> bool:
    """Whether this point is worth compiling: `requires` holds and its launches are possible."""
    try:
        resolve(plan, tuned, info, card)
    except PlanError:
        return False
    return True


def _declare_macros(scope: Scope, tuned: TunedValues) -> dict[str, Scalar]:
    plan = scope.plan
    if unknown := [name for name in tuned if name not in plan.tune]:
        has = ", ".join(plan.tune) or "nothing"
        raise plan.fault(("tune",), f"has no {unknown[0]}; it has {has}")
    macros: dict[str, Scalar] = {}
    chosen = {name: tuned.get(name, values[0]) for name, values in plan.tune.items()}
    for section, entries in (("tune", chosen), ("define", plan.define)):
        for name, expression in entries.items():
            scope.refuse_size((section, name), expression, _NOT_IN_A_MACRO)
            try:
                macros[name] = scope.scalar((section, name), expression)
            except PlanError:
                _check_requirements(scope, so_far=True)  # an unmet one is the likelier cause
                raise
            scope.declare((section, name), macros[name])
    _check_requirements(scope, so_far=False)
    return macros


def _check_requirements(scope: Scope, so_far: bool) -> None:
    for place, requirement in enumerate(scope.plan.requires):
        if so_far:
            holds = scope.value_if_any(requirement, otherwise=True)
        else:
            holds = scope.value(("requires", place), requirement)
        if not holds:
            raise scope.plan.fault(("requires", place), f"does not hold here: {requirement}")


def _declare_scratch(scope: Scope, name: str) -> TensorInfo:
    key, entry = ("scratch", name), scope.plan.scratch[name]
    shape = scope.counts((*key, "shape"), entry.shape)
    tensor = TensorInfo(name=name, shape=shape, dtype=scope.dtype((*key, "dtype"), entry.dtype))
    if axes := [axis for axis, side in enumerate(entry.shape) if scope.size_read(side)]:
        scope.following[name] = from_the_end(axes, len(shape))
    scope.declare(key, tensor)
    return tensor


def _zeroed(scope: Scope, info: ProblemInfo, kept: tuple[str, ...]) -> tuple[str, ...]:
    writable = {*scope.plan.scratch, *(tensor.name for tensor in info.outputs)}
    names = []
    for place, expression in enumerate(scope.plan.zero):
        tensor = scope.value(("zero", place), expression)
        if not isinstance(tensor, TensorInfo):
            raise scope.fault(("zero",), f"lists {expression}, which is not a whole tensor")
        if tensor.name not in writable:
            raise scope.fault(("zero",), f"lists {tensor.name}, which is not an output or scratch")
        if tensor.name in kept:
            complaint = f"lists {tensor.name}, which a `once` launch fills for all later calls"
            raise scope.fault(("zero",), f"{complaint}; clear it in that kernel")
        names.append(tensor.name)
    return tuple(names)
