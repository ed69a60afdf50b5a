"""Running the reference in the kernel's place."""

import inspect
import threading
import warnings
from collections.abc import Sequence
from functools import cached_property
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .members import follow, put, steps_of
from .records import Plan
from .reference_spec import ReferenceSpec, built, read_reference


class FallbackWarning(UserWarning):
    """ModelNew ran the reference in place of the kernel. Given once for each cause."""


def warn_of_fallback(plan: Plan, cause: str, warned: set[str]) -> None:
    if cause not in warned:
        message = f"{plan.op_name} falls back to the reference: {cause}."
        warnings.warn(message, FallbackWarning, stacklevel=4)
        warned.add(cause)


class StandIn:
    """The reference as a function of the operator's tensors.

    A compiled graph has no model to fall back to, and only the operator sees a table's values.
    """

    def __init__(self, plan: Plan, reference: ModuleType) -> None:
        self._plan, self._reference = plan, reference
        self._lock = threading.Lock()  # the model holds one call's tensors at a time

    @cached_property
    def _model(self) -> nn.Module:
        model = built(self._reference, torch.device("cpu"))
        return model.eval() if self._plan.eval_mode else model

    @cached_property
    def _verified(self) -> ReferenceSpec:
        return read_reference(self._reference, self._plan.eval_mode, self._plan.needs_grad)

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        plan, count = self._plan, len(self._plan.inputs)
        verified = self._verified
        given = iter(tensors[:count])
        leaves = [next(given) if leaf is Tensor else leaf for leaf in verified.arguments.leaves]
        arguments = pytree.tree_unflatten(leaves, verified.arguments.layout)
        bound = inspect.BoundArguments(verified.signature, arguments)
        state = {o.name: t for o, t in zip(plan.parameters, tensors[count:], strict=True)}
        state |= {name: state[name].clone() for name in plan.updated_buffers}
        state |= {alias: state[name] for alias, name in plan.aliases.items()}
        with self._lock, torch.set_grad_enabled(plan.needs_grad):
            try:
                for name, tensor in state.items():
                    put(self._model, steps_of(name), tensor)
                result = pytree.tree_leaves(self._model(*bound.args, **bound.kwargs))
                newest = {
                    name: follow(self._model, steps_of(name)) for name in plan.checked_buffers
                }
            finally:
                for name in state:
                    put(self._model, steps_of(name), None)
        outputs = [
            leaf.detach().clone(memory_format=torch.contiguous_format)
            for leaf in result
            if isinstance(leaf, Tensor)
        ]
        for name, tensor in newest.items():
            if tensor is not state[name]:
                state[name].copy_(tensor.detach())
        return outputs
