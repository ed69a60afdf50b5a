"""The reference as it was verified, learned by running it once on tensors that hold no data."""

import inspect
import random
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, is_dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .placement import placed_on

_MODULE_INTERNALS = frozenset(vars(nn.Module()))


@dataclass(frozen=True)
class Layer:
    """A module's type and plain attributes, which the kernel has built in."""

    name: str
    kind: type
    settings: tuple[tuple[str, object], ...]
    entries: tuple[tuple[str, str, object], ...]  # of the attributes that are dicts or configs
    children: tuple[tuple[str, "Layer"], ...]
    child_count: int  # with those that are None


@dataclass(frozen=True)
class Tree:
    """Nested values, with `Tensor` standing for each tensor."""

    leaves: tuple[Any, ...]
    layout: pytree.TreeSpec

    @classmethod
    def of(cls, value: object) -> "Tree":
        leaves, layout = pytree.tree_flatten(value)
        return cls(tuple(Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves), layout)


@dataclass(frozen=True)
class Rehearsal:
    construction: str
    model: Layer
    signature: inspect.Signature  # of `forward`
    arguments: Tree  # all of `forward`'s, by name
    flat_call: int | None  # this many positional arguments are the first leaves as they stand
    result: Tree
    has_fixed_result: bool  # nothing in it but the tensors depends on the data
    side_effects: tuple[str, ...]  # the attributes that `forward` sets or adds to


def rehearse(reference: ModuleType, eval_mode: bool) -> Rehearsal:
    # A run that succeeds with `training` hidden shows that train() and eval() make no difference.
    for device, hide_mode in (("meta", True), ("meta", False), ("cpu", True)):
        with suppress(Exception):
            return _rehearse(reference, eval_mode, device, hide_mode)
    return _rehearse(reference, eval_mode, "cpu", hide_mode=False)


def init_inputs(reference: ModuleType) -> Sequence[Any]:
    return getattr(reference, "get_init_inputs", list)() or []


def inputs(reference: ModuleType) -> Sequence[Any]:
    drawn = reference.get_inputs()
    return drawn if isinstance(drawn, list | tuple) else [drawn]


def construction(model: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """The constructor's arguments, in a form that is equal whenever they build the same model."""
    arguments = by_name(inspect.signature(model), args, kwargs)
    leaves = pytree.tree_leaves(list(arguments.values()))
    described = [(v.dtype, v.shape) if isinstance(v, Tensor) else v for v in leaves]
    return re.sub(r" at 0x\w+", "", repr(described))


def by_name(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


@contextmanager
def seeded() -> Iterator[None]:
    """The host's generators start as they did under the judge, and are put back afterwards."""
    pythons, numpys = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(0)
            numpy.random.seed(0)
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(pythons)
        numpy.random.set_state(numpys)


@torch.no_grad()
def _rehearse(reference: ModuleType, eval_mode: bool, device: str, hide_mode: bool) -> Rehearsal:
    with placed_on(torch.device(device)), seeded():
        with seeded():
            init = init_inputs(reference)
            built = construction(reference.Model, init, {})
            model = reference.Model(*init).to(device)
        if eval_mode:
            model.eval()
        for module in model.modules() if hide_mode else ():
            if not _reads_mode_in_vain(module):
                del module.training
        layers = _layer(model, "self", with_mode=not hide_mode)
        args = pytree.tree_map_only(Tensor, lambda tensor: tensor.to(device), inputs(reference))
        signature = inspect.signature(model.forward)
        before = _attributes(model)
        arguments, result = Tree.of(by_name(signature, args, {})), Tree.of(model(*args))
    is_flat = all(map(pytree.tree_is_leaf, args)) and Tensor not in arguments.leaves[len(args) :]
    extras = [leaf for leaf in result.leaves if leaf is not Tensor and leaf is not None]
    is_fixed = not extras or (device == "meta" and _is_plain(extras))
    flat_call = len(args) if is_flat else None
    changed = tuple(
        name
        for name, (value, size) in _attributes(model).items()
        if name not in before or before[name][0] is not value or before[name][1] != size
    )
    return Rehearsal(built, layers, signature, arguments, flat_call, result, is_fixed, changed)


def _reads_mode_in_vain(module: nn.Module) -> bool:
    if not type(module).__module__.startswith("torch."):
        return False
    if isinstance(module, nn.modules.instancenorm._InstanceNorm):
        return not module.track_running_stats
    return isinstance(module, nn.modules.dropout._DropoutNd) and module.p == 0


def _attributes(model: nn.Module) -> dict[str, tuple[object, int]]:
    """Each with its length, if it is a container."""
    return {
        f"{owner}.{name}": (value, len(value) if isinstance(value, list | dict | set) else 0)
        for owner, module in model.named_modules(prefix="self")
        for name, value in {**vars(module), **module._buffers}.items()
        if name not in _MODULE_INTERNALS
    }


def _layer(module: nn.Module, name: str, with_mode: bool) -> Layer:
    attributes = {**vars(module), **module._parameters, **module._buffers, **module._modules}
    settings = tuple(
        (key, value.copy() if isinstance(value, list) else value)
        for key, value in attributes.items()
        if _is_plain(value) and (with_mode if key == "training" else key not in _MODULE_INTERNALS)
    )
    entries = tuple(
        (key, entry, value.copy() if isinstance(value, list) else value)
        for key, table in attributes.items()
        if key not in _MODULE_INTERNALS
        for entry, value in _entries(table).items()
        if isinstance(entry, str) and _is_plain(value)
    )
    children = tuple(
        (key, _layer(child, f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", with_mode))
        for key, child in module._modules.items()
        if child is not None
    )
    return Layer(name, type(module), settings, entries, children, len(module._modules))


def _entries(value: Any) -> Mapping[Any, object]:
    if is_dataclass(value) or isinstance(value, SimpleNamespace | Namespace):
        return getattr(value, "__dict__", {})
    return value if isinstance(value, dict) else {}


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    if inspect.isfunction(value):  # unless each model gets one of its own
        return "<" not in value.__qualname__
    if inspect.isbuiltin(value):
        return value.__self__ is None or inspect.ismodule(value.__self__)
    return value is None or isinstance(value, int | float | str | torch.dtype)
