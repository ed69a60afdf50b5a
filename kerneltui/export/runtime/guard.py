"""Decides, for each call of ModelNew, whether it is one that the kernel was verified for.

torch.compile traces all of this, and keeps each comparison as a guard of its graph.
"""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .fallback import warn_of_fallback
from .kernel import Kernel, needs_gradients
from .members import follow, steps_of
from .program import shares_memory
from .records import Plan
from .reference_spec import Layer, by_name, construction, read_reference

REFUSED = object()  # the reference must run


class FallbackGuard:
    """Runs the kernel for a call that it was verified for, and refuses any other."""

    def __init__(self, plan: Plan, kernel: Kernel, reference: ModuleType) -> None:
        self._plan, self._kernel, self._model_class = plan, kernel, reference.Model
        self._verified = read_reference(reference, plan.eval_mode, plan.needs_grad)
        self._parameters = [steps_of(operand.name) for operand in plan.parameters]
        names = [operand.name for operand in (*plan.inputs, *plan.parameters)]
        self._aliases = [(n, steps_of(n), names.index(first)) for n, first in plan.aliases.items()]
        self._updated = [(name, names.index(name)) for name in plan.mutated]
        self._has_sharing = bool(self._aliases or self._updated)
        self._takes_only_tensors = all(leaf is Tensor for leaf in self._verified.arguments.leaves)
        done = {".".join(("self", *steps_of(name))) for name in plan.checked_buffers}
        left_out = (name for name in self._verified.side_effects if name not in done)
        self._side_effects = (*plan.updated_buffers, *left_out)
        self._returns_one_tensor = self._verified.result.layout.is_leaf() and bool(plan.outputs)
        # A number in the result might follow the dynamic size.
        extras = any(
            leaf is not Tensor and leaf is not None for leaf in self._verified.result.leaves
        )
        self._has_fixed_result = self._verified.has_fixed_result and not (plan.dynamic and extras)

        # torch.compile runs these two while it traces, and leaves them out of the graph.
        @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
        def warn_once(cause: str) -> bool:
            warn_of_fallback(plan, cause, kernel.warned)
            return True

        @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
        def obstacle(place: int, device: torch.device) -> str:
            return kernel.variants[place].obstacle(device) or ""

        self._warn_once, self._obstacle = warn_once, obstacle

    def is_built_as_verified(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        return construction(self._model_class, args, kwargs) == self._verified.construction

    def settings_differ(self, model: nn.Module) -> str | None:
        return _layer_differs(model, self._verified.model)

    def run(self, model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The kernel's result, nested as the reference nests it, or else REFUSED."""
        if self._verified.is_detached and torch.is_grad_enabled():
            with torch.no_grad():
                return self.run(model, args, kwargs)
        tensors: list[Any] = []
        launch = None
        if not (cause := self._model_differs(model) or self._collect_inputs(args, kwargs, tensors)):
            for steps in self._parameters:
                tensors.append(follow(model, steps))
            if not torch.compiler.is_compiling():
                launch = self._kernel.guard_cache.find(tensors)
            cause = None if launch else self._tensors_differ(tensors)
        if self._has_sharing and not cause:
            cause = self._sharing_differs(model, tensors)
        outputs = cause or (launch or self._kernel.launcher(tensors))(tensors)
        if isinstance(outputs, str):
            self._warn_once(outputs)
            return REFUSED
        if self._returns_one_tensor:
            return outputs[0]
        result = self._verified.result
        leaves = [outputs.pop(0) if leaf is Tensor else leaf for leaf in result.leaves]
        return pytree.tree_unflatten(leaves, result.layout)

    def _tensors_differ(self, tensors: Sequence[Any]) -> str | None:
        return (
            self._kernel.mismatch(tensors)
            or self._kernel.obstacle(tensors, self._obstacle)
            or needs_gradients(tensors)
            or _context_differs()
        )

    def _model_differs(self, model: nn.Module) -> str | None:
        if not model._is_built_as_verified:
            return "the model was built with other arguments than get_init_inputs() gives"
        if not self._has_fixed_result:
            return "forward returns more than tensors"
        if type(model).__bases__ != (self._model_class,):
            return "the model is of a subclass, whose changes the kernel would pass by"
        if self._side_effects and not model.skip_buffer_updates:
            return (
                f"the kernel does not update {self._side_effects[0]}; if that does not "
                "matter, set model.skip_buffer_updates = True"
            )
        return _layer_differs(model, self._verified.model)

    def _collect_inputs(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], tensors: list[Any]
    ) -> str | None:
        verified, leaves = self._verified.arguments, args
        if kwargs or len(args) != self._verified.flat_call:
            leaves, layout = pytree.tree_flatten(by_name(self._verified.signature, args, kwargs))
            if layout != verified.layout:
                return "the arguments are not nested as get_inputs() nests them"
        if self._takes_only_tensors:
            tensors += leaves
            return None
        for place, leaf in enumerate(leaves):  # torch 2.9 cannot trace a zip of unequal lengths
            if (expected := verified.leaves[place]) is Tensor:
                tensors.append(leaf)
            elif type(leaf) is not type(expected) or leaf != expected:
                return f"an argument is not {expected!r}"
        return None

    def _sharing_differs(self, model: nn.Module, tensors: Sequence[Tensor]) -> str | None:
        for name, steps, index in self._aliases:
            if follow(model, steps) is not tensors[index]:
                return f"{name} is no longer the same tensor as {self._plan.aliases[name]}"
        for name, index in self._updated:
            if shares_memory(tensors, index):
                return f"{name} is updated in place, and shares its memory with another tensor"
        return None


def _context_differs() -> str | None:
    if torch._C._is_any_autocast_enabled():
        return "autocast is on"
    if torch._C._are_functorch_transforms_active():
        return "it is called within a torch.func transform"
    return None


def _layer_differs(module: nn.Module, layer: Layer) -> str | None:
    for name, expected in layer.settings:
        value = getattr(module, name, None)
        if type(value) is not type(expected) or value != expected:
            return f"{layer.name}.{name} is not {expected!r}"
    for name, key, expected in layer.entries:
        table = getattr(module, name, None)
        value = table.get(key) if isinstance(table, dict) else getattr(table, key, None)
        if type(value) is not type(expected) or value != expected:
            return f"{key} in {layer.name}.{name} is not {expected!r}"
    children = module._modules
    for name, inner in layer.children:
        child = children.get(name)
        if child is None or type(child) is not inner.kind:
            return f"{inner.name} is not a {inner.kind.__name__}"
        if child._forward_hooks or child._forward_pre_hooks:
            return f"{inner.name} has a hook, which the kernel would pass by"
        if "forward" in child.__dict__:
            return f"{inner.name}.forward has been replaced"
        if cause := _layer_differs(child, inner):
            return cause
    if len(children) != layer.child_count:
        return f"{layer.name} has gained a submodule"
    return None
