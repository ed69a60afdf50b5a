"""A problem's module, built on one device, and called on named tensors."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from kerneltui.problem.emulation import like_a_gpu
from kerneltui.problem.load import blamed_on, is_out_of_memory, load_module
from kerneltui.problem.operators import tensors_in
from kerneltui.problem.placement import placed_on, seed_everything
from kerneltui.problem.state import Tensors, is_scalar, move, plain_scalar
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource, PythonSource, Scalar

Made = TypeVar("Made")
CPU = torch.device("cpu")
BUILD_SEED = 0


class Arguments:
    """One result of `get_inputs()`, with its tensors and numbers named by `forward`."""

    def __init__(self, model: nn.Module, values: Any) -> None:
        signature = inspect.signature(model.forward)
        try:
            bound = signature.bind(*(values if isinstance(values, list | tuple) else [values]))
        except TypeError as error:
            raise UserError(f"The inputs do not suit forward{signature}: {error}.") from error
        bound.apply_defaults()
        paths, self._layout = pytree.tree_flatten_with_path(dict(bound.arguments))
        named = {f"{path[0].key}{pytree.keystr(path[1:])}": leaf for path, leaf in paths}  # type: ignore[attr-defined]
        if any(name.partition("[")[0] == "out" for name in named):
            raise UserError("forward has a parameter named out, a plan's name for the result.")
        self._signature = signature
        # Tensors are not held here, so that they can be freed.
        self._others = {n: None if isinstance(v, Tensor) else v for n, v in named.items()}
        self.tensors: Tensors = {n: v for n, v in named.items() if isinstance(v, Tensor)}
        self.requiring_grad = {name for name, t in self.tensors.items() if t.requires_grad}
        self.scalars: dict[str, Scalar | None] = {
            n: plain_scalar(v) for n, v in named.items() if is_scalar(v)
        }

    def pin(self, scalars: Mapping[str, Scalar | None]) -> None:
        """A number that is drawn at random must be the one that plans are given."""
        self._others |= {n: scalars[n] for n, own in self.scalars.items() if own != scalars[n]}

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> inspect.BoundArguments:
        leaves = [tensors.get(name, other) for name, other in self._others.items()]
        return inspect.BoundArguments(self._signature, pytree.tree_unflatten(leaves, self._layout))


class Problem:
    """The loaded file."""

    def __init__(
        self,
        source: ProblemSource,
        device: torch.device,
        symbols: Mapping[str, object] | None = None,
    ) -> None:
        self.source = source
        self.device = device
        with placed_on(CPU), like_a_gpu():
            self.module: ModuleType = load_module(source, source.overrides, symbols)
        for name, what in (("Model", "class Model(nn.Module)"), ("get_inputs", "get_inputs()")):
            if not callable(getattr(self.module, name, None)):
                raise UserError(f"{source.main} has no {name}. Define {what}, as KernelBench does.")

    def make(
        self, maker: Callable[[], Made], seed: int, author: PythonSource | None = None
    ) -> Made:
        """On the device, which is far quicker, unless the user's code only works on the CPU."""
        with blamed_on(author or self.source):
            try:
                seed_everything(seed)
                with placed_on(self.device):
                    return maker()
            except Exception as error:
                if self.device == CPU or is_out_of_memory(error):
                    raise
            seed_everything(seed)
            with placed_on(CPU):
                return maker()

    def build(
        self,
        model_class: Callable[..., Any] | None = None,
        author: PythonSource | None = None,
        seed: int = BUILD_SEED,
    ) -> nn.Module:
        """The reference or, given its class and file, another solution."""

        def construct() -> Any:
            arguments: Any = getattr(self.module, "get_init_inputs", list)() or []
            return (model_class or self.module.Model)(*arguments)

        model = self.make(construct, seed, author)
        if not isinstance(model, nn.Module):
            raise UserError(f"In {self.source.main}, the model must derive from torch.nn.Module.")
        if self.source.eval_mode:
            model.eval()
        if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
            # Lazy layers get their weights in their first call.
            arguments = self.draw(model, BUILD_SEED)
            bound = arguments.with_tensors(arguments.tensors)
            self.make(lambda: model(*bound.args, **bound.kwargs), BUILD_SEED, author)
        return model

    def draw(
        self, model: nn.Module, seed: int, maker: Callable[[], Any] | None = None
    ) -> Arguments:
        return Arguments(model, self.make(maker or self.module.get_inputs, seed))


class Instance:
    """A module on a device, ready to be called on named tensors."""

    def __init__(
        self,
        model: nn.Module,
        arguments: Arguments,
        device: torch.device,
        widen: bool = False,
        needs_grad: bool = False,
    ) -> None:
        self.model = model
        self.state = move(model, device, widen)
        self._arguments = arguments
        self._device = device
        self._needs_grad = needs_grad

    def bind(
        self, inputs: Mapping[str, Tensor], function: Callable[..., Any] | None = None
    ) -> Callable[[], Any]:
        """All the preparation is done here, so that the call can be timed."""
        # New aliases, since `forward` may call requires_grad_() on them.
        aliases = {name: t if t.requires_grad else t.detach() for name, t in inputs.items()}
        for name in self._arguments.requiring_grad:
            aliases[name].requires_grad_()
        bound = self._arguments.with_tensors(aliases)
        positional, keywords = bound.args, bound.kwargs
        forward = self.model if function is None else function

        def call() -> Any:
            if self._device.type == "cuda" and not self._needs_grad:
                return forward(*positional, **keywords)
            with ExitStack() as stack:
                if self._device.type != "cuda":
                    stack.enter_context(placed_on(self._device))
                    stack.enter_context(like_a_gpu())
                if self._needs_grad:
                    stack.enter_context(torch.enable_grad())
                return forward(*positional, **keywords)

        return call


def named_outputs(result: Any) -> Tensors:
    tensors = tensors_in(result)
    if not torch.is_grad_enabled():
        tensors = [tensor.detach() if tensor.requires_grad else tensor for tensor in tensors]
    if len(tensors) == 1:
        return {"out": tensors[0]}
    return {f"out[{index}]": tensor for index, tensor in enumerate(tensors)}
