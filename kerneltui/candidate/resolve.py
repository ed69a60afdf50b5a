"""A plan applied to one problem, one card and one point of its tuning space."""

import math
from dataclasses import dataclass

from kerneltui.candidate.errors import PlanError
from kerneltui.candidate.names import problem_names
from kerneltui.candidate.plan import Plan
from kerneltui.candidate.scope import Scope
from kerneltui.candidate.tensor_maps import resolve_tensor_map
from kerneltui.records.card import Card
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import ProblemInfo, Scalar, TensorInfo

Dim3 = tuple[int, int, int]

_MOST_THREADS = 1024
_MOST_THREADS_IN_Z = 64


@dataclass(frozen=True)
class Step:
    """A launch, less its grid and arguments, which can depend on the compiled kernel."""

    kernel: str
    block: Dim3
    shared: int
    cooperative: bool


@dataclass(frozen=True)
class Resolved:
    scope: Scope
    macros: dict[str, Scalar]
    scratch: tuple[TensorInfo, ...]
    zero: tuple[str, ...]
    steps: tuple[Step, ...]

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.kernel for step in self.steps))


def resolve(plan: Plan, tuned: TunedValues, info: ProblemInfo, card: Card) -> Resolved:
    scope = Scope(plan, problem_names(info, card))
    macros = _declare_macros(scope, tuned)
    scratch = []
    for name, entry in plan.scratch.items():
        shape = scope.counts(("scratch", name, "shape"), entry.shape)
        dtype = scope.dtype(("scratch", name, "dtype"), entry.dtype)
        scratch.append(TensorInfo(name=name, shape=shape, dtype=dtype))
        scope.declare(("scratch", name), scratch[-1])
    for name, view in plan.tensor_map.items():
        scope.declare(("tensor_map", name), resolve_tensor_map(scope, name, view))
    zero = [scope.tensor(("zero", place), name) for place, name in enumerate(plan.zero)]
    for tensor in zero:
        if tensor not in (*scratch, *info.outputs):
            raise plan.fault(("zero",), f"lists {tensor.name}, which is not an output or scratch")
    steps = tuple(_step(scope, index, card) for index in range(len(plan.launch)))
    return Resolved(scope, macros, tuple(scratch), tuple(tensor.name for tensor in zero), steps)


def allowed(plan: Plan, tuned: TunedValues, info: ProblemInfo, card: Card) -> bool:
    """Whether this point is worth compiling: `requires` holds and its launches are possible."""
    try:
        resolve(plan, tuned, info, card)
    except PlanError:
        return False
    return True


def dim3(sizes: tuple[int, ...]) -> Dim3:
    x, y, z = (*sizes, 1, 1, 1)[:3]
    return x, y, z


def _declare_macros(scope: Scope, tuned: TunedValues) -> dict[str, Scalar]:
    plan = scope.plan
    if unknown := [name for name in tuned if name not in plan.tune]:
        has = ", ".join(plan.tune) or "nothing"
        raise plan.fault(("tune",), f"has no {unknown[0]}; it has {has}")
    macros: dict[str, Scalar] = {}
    chosen = {name: tuned.get(name, values[0]) for name, values in plan.tune.items()}
    for section, entries in (("tune", chosen), ("define", plan.define)):
        for name, expression in entries.items():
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
        try:
            holds = scope.value(("requires", place), requirement)
        except PlanError:
            if so_far:
                continue
            raise
        if not holds:
            raise scope.plan.fault(("requires", place), f"does not hold here: {requirement}")


def _step(scope: Scope, index: int, card: Card) -> Step:
    launch, key = scope.plan.launch[index], ("launch", index)
    block = dim3(scope.counts((*key, "block"), launch.block, least=1))
    if math.prod(block) > _MOST_THREADS or block[2] > _MOST_THREADS_IN_Z:
        raise scope.plan.fault(
            (*key, "block"),
            f"is {list(block)}; the limit is {_MOST_THREADS} threads, {_MOST_THREADS_IN_Z} in z",
        )
    shared = scope.count((*key, "shared"), launch.shared)
    if shared > card.shared_max:
        complaint = f"is {shared} bytes; a block can have {card.shared_max} (SHARED_MAX)"
        raise scope.plan.fault((*key, "shared"), complaint)
    return Step(launch.kernel, block, shared, launch.cooperative)
