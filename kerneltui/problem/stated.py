"""The kinds of input that a problem's file adds: its own draws, and the captured tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from kerneltui.problem import captured, kinds
from kerneltui.problem.instance import Problem
from kerneltui.problem.kinds import Kind
from kerneltui.problem.load import blamed_on
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemInfo

Make = Callable[[Callable[[], Any], int], Mapping[str, Tensor]]

CAPTURED = "captured inputs"
_REPLACE = "REPLACE_INPUT_KINDS"
_NAMED = {
    kind.name: kind
    for kind in (
        *(kinds.GIVEN, kinds.NORMAL, kinds.RAMPS, *kinds.SCALED, kinds.HUGE, kinds.HUGE_HALF),
        *(kinds.STRIPES, kinds.OUTLIERS, kinds.ZERO_ROWS, kinds.ALL_ZEROS, kinds.ZEROS),
        *(*kinds.EDGES, kinds.NANS, kinds.MINUTE, kinds.on_a_grid(())),
    )
}


def replaces_kinds(problem: Problem) -> bool:
    replaces = getattr(problem.module, _REPLACE, False)
    if not isinstance(replaces, bool):
        raise UserError(f"In {problem.source.main}, {_REPLACE} must be True or False.")
    return replaces


def stated_kinds(problem: Problem, built_in: Sequence[Kind], make: Make) -> list[Kind]:
    with blamed_on(problem.source):
        stated = dict(getattr(problem.module, "get_input_kinds", dict)())
    known = _NAMED | {kind.name: kind for kind in built_in}
    found = []
    for name, maker in stated.items():
        if callable(maker):
            own = f"{name} (stated)" if name in known else str(name)
            found.append(Kind(own, maker=partial(make, maker), at_every_size=True, partial=True))
        elif maker is None and name in known:
            found.append(known[name])
        else:
            raise UserError(
                f"In get_input_kinds(), {name!r} must map to a function like get_inputs, or be a "
                f"built-in kind mapped to None: {'; '.join(known)}."
            )
    return found


def captured_inputs(problem: Problem) -> dict[str, Tensor] | None:
    name = getattr(problem.module, captured.CONSTANT, None)
    return None if name is None else captured.load(name)


def fit(tensors: Mapping[str, Tensor], info: ProblemInfo) -> bool:
    found = {n: (tuple(t.shape), str(t.dtype)) for n, t in tensors.items()}
    return found == {t.name: (t.shape, f"torch.{t.dtype}") for t in info.inputs}


def captured_kinds(problem: Problem, info: ProblemInfo) -> list[Kind]:
    tensors = captured_inputs(problem)
    if tensors is None or not fit(tensors, info):
        return []
    return [Kind(CAPTURED, maker=lambda _: tensors, at_every_size=True, partial=True, private=True)]
