"""Loading a written problem, and holding it to the original."""

import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from kerneltui.capturing.draws import comparable
from kerneltui.capturing.model import Draft
from kerneltui.capturing.running import InputWatch, restored, run
from kerneltui.capturing.sizes import Axis, Runs
from kerneltui.capturing.subject import Subject
from kerneltui.problem.describe import describe
from kerneltui.problem.emulation import like_a_gpu
from kerneltui.problem.instance import Arguments, Problem
from kerneltui.problem.load import blamed_on, is_out_of_memory
from kerneltui.problem.operators import tensors_in
from kerneltui.problem.placement import placed_on
from kerneltui.problem.state import State, move
from kerneltui.problem.tracing import storage_of
from kerneltui.records.errors import UserError
from kerneltui.records.text import first_line

_META = torch.device("meta")
_FLOAT32_SLACK = 1e-5  # atomics add in any order
_DRAWS = 3
_PRODUCTS = re.compile("mm|conv|attention|rnn")


@dataclass(frozen=True)
class Original:
    """What the user's own code did with the example inputs."""

    results: dict[str, Any]
    watch: InputWatch
    state: set[int]  # the storages of the module's tensors that the call changes or replaces


@dataclass(frozen=True)
class VerifiedCopy:
    """A problem that computes what the original does."""

    files: dict[str, str]
    inputs: dict[str, Tensor]  # the examples, as a plan names them
    draw_fault: str | None  # what goes wrong on the inputs that it draws


def shape_probe(subject: Subject, draft: Draft) -> Runs:
    try:
        model = _built(draft, _META)[1]
    except UserError:  # `verify` says why
        return lambda lengths: False
    names = {id(tensor): name for name, tensor in subject.tensors.items()}

    def runs(lengths: Mapping[Axis, int]) -> bool:
        def resized(tensor: Tensor) -> Tensor:
            shape = [lengths.get((names[id(tensor)], a), n) for a, n in enumerate(tensor.shape)]
            like = torch.empty(shape, dtype=tensor.dtype, device=_META)
            return like.requires_grad_(subject.needs_grad and tensor.requires_grad)

        try:
            with (
                restored([model]),
                placed_on(_META),
                like_a_gpu(),
                torch.set_grad_enabled(subject.needs_grad),
            ):
                model(*pytree.tree_map_only(Tensor, resized, list(subject.inputs.values())))
        except Exception:  # whatever the user's code raises for a shape that it does not take
            return False
        return True

    return runs


def verify(subject: Subject, draft: Draft, original: Original) -> VerifiedCopy:
    """Raises UserError unless it computes what the original does, and with the same operators."""
    expected, state = original.results, original.state
    device = next((t.device for t in subject.tensors.values() if t.is_cuda), torch.device("cpu"))
    try:
        problem, model = _built(draft, device)
        with blamed_on(draft.source):
            model.load_state_dict(draft.holder.state_dict())
            held = State(draft.holder).tensors
            State(model).load({name: t for name, t in held.items() if storage_of(t) in state})
            with restored([model]):
                inputs = list(subject.inputs.values())
                got, watch = run(model, inputs, {}, subject.tensors, subject.needs_grad)
    except UserError as error:
        cause = error.__cause__ or error
        missing = draft.left_out.get(getattr(cause, "name", None) or "")
        failure = f"the written copy fails with {type(cause).__name__}: {cause}"
        raise subject.refusal(missing or _with_suspects(failure, draft)) from error
    if got.keys() != expected.keys() or (
        wrong := [n for n in got if not _same(got[n], expected[n])]
    ):
        what = "its outputs" if got.keys() != expected.keys() else wrong[0]
        raise subject.refusal(_with_suspects(f"the written copy differs from it in {what}", draft))
    if fault := _other_work(original.watch.ops, watch.ops):
        raise subject.refusal(_with_suspects(fault, draft))
    _check_judgeable(subject, draft)
    named = Arguments(model, inputs).tensors
    return VerifiedCopy(
        draft.source.files, named, _draw_fault(problem, model, expected, subject.needs_grad)
    )


def _built(draft: Draft, device: torch.device) -> tuple[Problem, nn.Module]:
    # The user may have imported the tables of an earlier capture, or go on to import these.
    names = [name.removesuffix(".py") for name in list(draft.source.files)[1:]]
    for name in names:
        sys.modules.pop(name, None)
    problem = Problem(draft.source, device)
    for name in names:
        sys.modules.pop(name, None)
    model = problem.build()
    move(model, device)
    return problem, model


def _other_work(original: Counter[str], copy: Counter[str]) -> str | None:
    """The copy is what kernels are timed against, so a slower one would flatter them all.

    It may do less only in what is no product: tracing works out constants once.
    """
    more, less = copy - original, original - copy
    if not more and not any(_PRODUCTS.search(name) for name in less):
        return None

    def listed(ops: Counter[str]) -> str:
        first = sorted(ops, key=lambda name: (not _PRODUCTS.search(name), -ops[name]))[:3]
        return ", ".join(f"{ops[name]} × {name}" for name in first) or "nothing"

    return (
        f"the written copy would not take the same time, since it runs {listed(more)} where the "
        f"original runs {listed(less)}"
    )


def _with_suspects(failure: str, draft: Draft) -> str:
    hooked = [
        path or "it"
        for path, module in draft.holder.named_modules()
        if module._forward_hooks or module._forward_pre_hooks
    ]
    suspects = [
        f"{path} has a forward hook, and hooks are not captured. Remove it" for path in hooked[:1]
    ]
    suspects += [f"{name} was left out: {cause}" for name, cause in draft.left_out.items()]
    otherwise = (
        "It may depend on a library's decorator, such as a cache, or on source that changed after "
        "its import"
    )
    return ". ".join([failure.strip().rstrip("."), *(suspects[:3] or [otherwise])])


def _same(got: Any, expected: Any) -> bool:
    if not isinstance(got, Tensor) or not isinstance(expected, Tensor):
        return isinstance(got, Tensor) == isinstance(expected, Tensor)  # only tensors are judged
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if not got.is_floating_point() or not got.numel():
        return torch.equal(got.to(expected.device), expected)
    slack = max(_FLOAT32_SLACK, torch.finfo(got.dtype).eps)
    got, expected = comparable(got).to(expected.device), comparable(expected)
    typical = expected.nan_to_num(0, 0, 0).abs().mean().item()
    return torch.allclose(got, expected, rtol=slack, atol=slack * typical, equal_nan=True)


def _check_judgeable(subject: Subject, draft: Draft) -> None:
    try:
        info = describe(draft.source)
    except UserError as error:
        raise subject.refusal(str(error)) from error
    if info.random_modules:
        raise subject.refusal(
            f"{info.random_modules[0]} draws random numbers, so no kernel could match it. "
            "Put the module in eval mode, or pass the noise as an input"
        )


def _draw_fault(
    problem: Problem, model: nn.Module, expected: Mapping[str, Any], grad: bool
) -> str | None:
    outputs = [value for name, value in expected.items() if name.startswith("output ")]
    for seed in range(_DRAWS):
        try:
            drawn = problem.draw(model, seed)
            bound = drawn.with_tensors(drawn.tensors)
            with restored([model]), torch.set_grad_enabled(grad):
                results = model(*bound.args, **bound.kwargs)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = first_line(error).rstrip(".")
            return f"forward fails on what get_inputs() draws: {cause}"
        if _has_nan(results) and not _has_nan(outputs):
            return "forward gives NaN on what get_inputs() draws"
    return None


def _has_nan(results: Any) -> bool:
    return any(comparable(tensor).isnan().any() for tensor in tensors_in(results))
