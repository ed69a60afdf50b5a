"""`ModelNew.from_module`: a model that takes the place of one in the user's program."""

import copy
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .placement import placed_on
from .records import Plan
from .reference_spec import MODULE_INTERNALS, init_inputs, inputs, seeded

_CPU, _META = torch.device("cpu"), torch.device("meta")
_CALL_HOOKS = [name for name in MODULE_INTERNALS if "forward" in name or "backward" in name]
_TOLERANCE = 1e-3  # both sides run the same operators, whose order of summing may vary


class _Mismatch(Exception):
    pass


class Adoption:
    """Builds a `ModelNew` that shares an original's weights and attributes."""

    def __init__(
        self, plan: Plan, reference: ModuleType, differs: Callable[[nn.Module], str | None]
    ) -> None:
        """`differs` says why the kernel would never run for a model."""
        self._plan, self._reference, self._differs = plan, reference, differs
        self._alike = {reference.Model}  # the classes that were seen to compute the same

    def adopt(self, model_class: type[nn.Module], original: nn.Module) -> nn.Module:
        original = getattr(original, "_orig_mod", original)  # under torch.compile
        if not isinstance(original, nn.Module):
            raise TypeError(f"from_module takes a torch.nn.Module, not {type(original).__name__}.")
        model = self._skeleton(model_class)
        try:
            _take_over(model, original, "self")
            if cause := self._differs(model):
                raise _Mismatch(cause)
            _take_modes(model, original)
            if type(original) not in self._alike:
                self._compare(model, original)
        except _Mismatch as cause:
            raise ValueError(
                f"{self._plan.op_name} cannot take the place of this {type(original).__name__}: "
                f"{cause}. Capture and export that module."
            ) from None
        return model

    def _skeleton(self, model_class: type[nn.Module]) -> nn.Module:
        def build(device: torch.device) -> nn.Module:
            with placed_on(device), seeded(device):
                model = model_class(*init_inputs(self._reference))
            return model.eval() if self._plan.eval_mode else model

        with suppress(Exception):  # a constructor may need real values
            return build(_META)
        return build(_CPU)

    def _compare(self, model: nn.Module, original: nn.Module) -> None:
        """Like members do not prove like code, so both run once on the problem's inputs."""
        state = (*model.parameters(), *model.buffers())
        device = state[0].device if state else _CPU
        with placed_on(_CPU), seeded(_CPU):
            drawn = inputs(self._reference)
        forward = self._reference.Model.forward
        try:
            expected = self._results(model, device, drawn, lambda twin, a: forward(twin, *a))
        except Exception:  # the weights are not where the reference can run
            return
        names = list(inspect.signature(forward).parameters)[1:]
        try:
            got = self._results(original, device, drawn, lambda twin, a: _call(twin, names, a))
        except Exception as error:
            raise _Mismatch(f"it fails on the problem's inputs ({error})") from error
        if device != _META:
            if len(got) != len(expected) or not all(map(_is_close, got, expected)):
                raise _Mismatch("it gives another result than the problem's code")
            self._alike.add(type(original))

    def _results(
        self, module: nn.Module, device: torch.device, drawn: Any, call: Callable[..., Any]
    ) -> list[Tensor]:
        """From a copy that shares only the parameters, so that no cache or counter moves."""
        twin = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
        arguments = pytree.tree_map_only(Tensor, lambda t: t.to(device, copy=True), drawn)
        with torch.set_grad_enabled(self._plan.needs_grad), seeded(device):
            leaves = pytree.tree_leaves((call(twin, arguments), arguments))
        return [leaf.detach() for leaf in leaves if isinstance(leaf, Tensor)]


def _call(module: nn.Module, names: list[str], arguments: list[Any]) -> Any:
    """By name where it can, since a captured `forward` leaves out what its call did not give."""
    try:
        named = dict(zip(names[: len(arguments)], arguments, strict=True))
        inspect.signature(module.forward).bind(**named)
    except (TypeError, ValueError):
        return module.forward(*arguments)
    return module.forward(**named)


def _is_close(got: Tensor, expected: Tensor) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    rounding = torch.finfo(got.dtype).eps if got.is_floating_point() else 0
    got, expected = (tensor.float().nan_to_num(0, 0, 0) for tensor in (got, expected))
    return bool((got - expected).norm() <= max(_TOLERANCE, rounding) * expected.norm())


def _take_over(ours: nn.Module, theirs: nn.Module, name: str) -> None:
    if "forward" in vars(theirs):
        raise _Mismatch(f"{name}.forward has been replaced")
    for key in (*theirs._parameters, *theirs._buffers, *theirs._modules):
        if getattr(theirs, key) is not None and getattr(ours, key, None) is None:
            raise _Mismatch(f"the problem has no {name}.{key}")
    for table in (ours._parameters, ours._buffers):
        for key, own in table.items():
            table[key] = _tensor(own, _member(theirs, key, own), f"{name}.{key}")
    _take_attributes(ours, theirs, name)
    for key, child in ours._modules.items():
        other = _member(theirs, key, child)
        if child is not None:
            if other is None or not _is_copy_of(type(child), type(other)):
                raise _Mismatch(f"{name}.{key} is not a {type(child).__name__}")
            _take_over(child, other, f"{name}.{key}")


def _member(module: nn.Module, key: str, own: object) -> Any:
    """Capture makes a member of each global tensor or module that the code uses."""
    if own is None or hasattr(module, key):
        return getattr(module, key, None)
    files = (sys.modules.get(kind.__module__) for kind in type(module).__mro__)
    return next((getattr(file, key) for file in files if hasattr(file, key)), None)


def _take_modes(ours: nn.Module, theirs: nn.Module) -> None:
    ours.training = theirs.training
    for key, child in ours.named_children():
        if (other := theirs._modules.get(key)) is not None:  # eval() never reaches a global
            _take_modes(child, other)


def _take_attributes(ours: nn.Module, theirs: nn.Module, name: str) -> None:
    own = vars(ours)
    for key in _CALL_HOOKS:
        own[key] = copy.copy(vars(theirs)[key])
    registered = {*ours._parameters, *ours._buffers, *ours._modules}
    for key in {*own, *vars(theirs)} - MODULE_INTERNALS - registered - {"_compiled_call_impl"}:
        if isinstance(own.get(key), Tensor):
            own[key] = _tensor(own[key], getattr(theirs, key, None), f"{name}.{key}")
        elif hasattr(theirs, key) and not _is_same_routine(own.get(key), getattr(theirs, key)):
            value = getattr(theirs, key)
            own[key] = value.copy() if type(value) in (list, dict) else value


def _tensor(own: Tensor | None, other: Any, name: str) -> Any:
    if own is not None and not (
        isinstance(other, Tensor) and (other.dtype, other.shape) == (own.dtype, own.shape)
    ):
        raise _Mismatch(f"{name} is not {own.dtype} of shape {tuple(own.shape)}")
    return other


def _is_copy_of(ours: type, theirs: type) -> bool:
    """The problem's file has its own copy of a user's class, with a number if there are several."""
    if ours.__module__.startswith("torch."):
        return ours is theirs
    return bool(re.fullmatch(rf"{re.escape(theirs.__name__)}(_\d+)?", ours.__name__))


def _is_same_routine(ours: Any, theirs: Any) -> bool:
    return inspect.isroutine(ours) and ours.__name__ == getattr(theirs, "__name__", None)
