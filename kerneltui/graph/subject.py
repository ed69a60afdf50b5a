"""A whole model with its real call."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.capturing.running import restored
from kerneltui.device.base import Device
from kerneltui.problem.instance import CPU, Problem
from kerneltui.problem.operators import tensors_in
from kerneltui.problem.placement import seed_everything
from kerneltui.problem.state import move
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource
from kerneltui.records.sizes import Dynamic

Run = Callable[..., Any]

_HALVES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Case:
    """The inputs at one point of the model's dynamic sizes."""

    sizes: Mapping[str, int]
    weight: float
    draw: Callable[[int], Sequence[Any]]  # from a seed; 0 gives those that the search sees


@dataclass(frozen=True)
class Subject:
    """What `optimize` makes faster."""

    model: nn.Module
    cases: Sequence[Case]  # the largest first
    run: Run | None = None
    train: bool = False
    dynamic: Dynamic | None = None
    mode: TorchDispatchMode | None = None  # under which it runs
    timed_by: Device | None = None  # if it is one operator, whose host time a model would hide
    _gradients: dict[object, Tensor] = field(default_factory=dict)  # so that no timed call draws

    @property
    def device(self) -> torch.device:
        """Its GPU, if it has one. A loss has only its inputs there."""
        tensors = [*self.model.parameters()] or tensors_in(self.cases[-1].draw(0))
        return next((each.device for each in tensors if each.is_cuda), CPU)

    def call(self, inputs: Sequence[Any]) -> Any:
        """In training, that is the forward and the backward pass."""
        with torch.set_grad_enabled(self.train), self.mode or nullcontext():
            result = self.run(self.model, *inputs) if self.run else self.model(*inputs)
            if self.train:
                self.model.zero_grad()
                torch.autograd.backward(*self.upstream(result))
                # As an optimizer's step would, so that packing the weights again takes its time.
                torch.autograd.graph.increment_version([*self.model.parameters()])
        return result

    def upstream(self, result: Any) -> tuple[list[Tensor], list[Tensor]]:
        """The loss and 1, or else each result and the same random gradient for it every time."""
        loss = result.get("loss") if isinstance(result, Mapping) else None
        results = [
            each for each in tensors_in(result if loss is None else loss) if each.requires_grad
        ]
        if not results:
            raise UserError(
                "To train, the call must return a loss, or a tensor that needs gradients."
            )
        return results, [*map(self._gradient, results)]

    def _gradient(self, result: Tensor) -> Tensor:
        if (form := (result.shape, result.dtype, result.device)) not in self._gradients:
            seeded = torch.Generator(result.device).manual_seed(0)
            drawn = torch.randn(result.shape, generator=seeded, device=result.device)
            self._gradients[form] = drawn.to(result.dtype) if result.dim() else result.new_ones(())
        return self._gradients[form]

    @contextmanager
    def undisturbed(self) -> Iterator[list[nn.Module]]:
        """Within it the model is eager. Afterwards it is as it was, compiled or not.

        The list gets each module whose step `generate` would have compiled by itself.
        """
        stepped: list[nn.Module] = []

        def eager_step(module: nn.Module, _: Any) -> Run:
            stepped.append(module)
            return module.__call__

        gradients = [(parameter, parameter.grad) for parameter in self.model.parameters()]
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        try:
            with restored([self.model]):
                for module in self.model.modules():
                    vars(module).pop("_compiled_call_impl", None)
                    if hasattr(module, "get_compiled_call"):
                        module.get_compiled_call = partial(eager_step, module)  # type: ignore[assignment]
                yield stepped
        finally:
            for parameter, gradient in gradients:
                parameter.grad = gradient
            for buffer, values in buffers:
                if not torch.equal(buffer, values):
                    buffer.copy_(values)

    def entries(self) -> list[str]:
        """The classes of the outermost modules that the call enters."""
        if not self.run:
            return [type(self.model).__name__]
        found: dict[str, None] = {}
        inside: list[nn.Module] = []

        def enter(module: nn.Module, _: Any) -> None:
            if not inside:
                found[type(module).__name__] = None
            inside.append(module)

        def leave(*_: Any) -> None:
            inside.pop()

        modules = list(self.model.modules())
        hooks = [module.register_forward_pre_hook(enter) for module in modules]
        hooks += [module.register_forward_hook(leave) for module in modules]
        try:
            with self.undisturbed():
                self.call(self.cases[-1].draw(0))
        finally:
            for hook in hooks:
                hook.remove()
        if not found:
            raise UserError("run(model, ...) never calls the model or any module in it.")
        return list(found)


def from_file(source: ProblemSource, device: torch.device, train: bool) -> Subject:
    top = Problem(source.at(), device)
    model = top.build()
    move(model, device, False)
    run = getattr(top.module, "run", None)
    if run is not None and not callable(run):
        raise UserError(f"In {source.main}, run must be a function, run(model, *inputs).")
    if not (dynamic := source.dynamic):
        return Subject(model, [Case({}, 1, _drawing(top))], run, train)
    cases = [
        Case(dynamic.named(at), dynamic.weight(at), _drawing(Problem(source.at(at), device)))
        for at in reversed(dynamic.timed)
    ]
    return Subject(model, cases, run, train, dynamic)


def from_live(model: nn.Module, inputs: Sequence[Any], run: Run | None, train: bool) -> Subject:
    """Other seeds shuffle the given inputs, which keeps them valid."""

    def shuffled(tensor: Tensor) -> Tensor:
        is_mask = tensor.numel() and not tensor.is_floating_point() and int(tensor.max()) <= 1
        if is_mask or not tensor.dim():
            return _copy(tensor)
        axis = 0 if tensor.dim() < 2 else -2 if tensor.is_floating_point() else -1
        order = torch.randperm(tensor.shape[axis]).to(tensor.device)
        return _copy(tensor).copy_(tensor.detach().index_select(axis, order))

    def draw(seed: int) -> Sequence[Any]:
        seed_everything(seed)
        with torch.no_grad():
            return list(pytree.tree_map_only(Tensor, shuffled if seed else _copy, list(inputs)))

    return Subject(getattr(model, "_orig_mod", model), [Case({}, 1, draw)], run, train)


def widened(subject: Subject) -> Subject:
    """A copy in float32 or, if it has no narrower weight, in float64. Its casts are widened too."""
    model = copy.deepcopy(subject.model)
    is_narrow = any(parameter.dtype in _HALVES for parameter in model.parameters())
    mode = _Widening(torch.float32 if is_narrow else torch.float64)

    def widen(tensor: Tensor) -> Tensor:
        return tensor.detach().to(mode.widened(tensor.dtype)).requires_grad_(tensor.requires_grad)

    def widen_case(case: Case) -> Case:
        return replace(case, draw=lambda s: pytree.tree_map_only(Tensor, widen, case.draw(s)))

    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = widen(tensor.data)
    return replace(
        subject, model=model, cases=[*map(widen_case, subject.cases)], mode=mode, _gradients={}
    )


class _Widening(TorchDispatchMode):
    def __init__(self, wide: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._wide = wide

    def widened(self, dtype: torch.dtype) -> torch.dtype:
        return self._wide if dtype in (*_HALVES, torch.float32) else dtype

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = pytree.tree_map_only(torch.dtype, self.widened, kwargs or {})
        if not (func.is_view or func._schema.is_mutable):
            args = pytree.tree_map_only(Tensor, lambda t: t.to(self.widened(t.dtype)), args)
        return func(*args, **kwargs)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _drawing(problem: Problem) -> Callable[[int], Sequence[Any]]:
    def draw(seed: int) -> Sequence[Any]:
        made = problem.make(problem.module.get_inputs, seed)
        inputs = list(made) if isinstance(made, list | tuple) else [made]
        return list(pytree.tree_map_only(Tensor, lambda t: t.to(problem.device), inputs))

    return draw
