"""The reference as it was verified, learned by running it once on tensors that hold no data."""

import inspect
import random
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, is_dataclass, replace
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .layer_index import forget_index, is_index
from .placement import placed_on

MODULE_INTERNALS = frozenset(vars(nn.Module()))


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
class ReferenceSpec:
    """The reference's settings, arguments and result, as they were verified."""

    construction: str
    model: Layer
    signature: inspect.Signature  # of `forward`
    arguments: Tree  # all of `forward`'s, by name
    flat_call: int | None  # this many positional arguments are the first leaves as they stand
    result: Tree
    has_fixed_result: bool  # nothing in it but the tensors depends on the data
    side_effects: tuple[str, ...]  # the attributes that `forward` sets or adds to
    is_detached: bool  # `forward` needs autograd for itself, and no gradient flows back through it


def read_reference(
    reference: ModuleType, eval_mode: bool, needs_grad: bool = False
) -> ReferenceSpec:
    # A run that succeeds with `training` hidden shows that train() and eval() make no difference.
    for device in ("meta", "cpu"):
        for hide_mode in (True, False):
            try:
                with torch.set_grad_enabled(needs_grad):
                    return _read_reference(reference, eval_mode, device, hide_mode)
            except Exception as error:
                failure = error
    if not torch.cuda.is_available():
        raise failure
    with torch.set_grad_enabled(needs_grad):  # some operators, and autocast's casts, need a card
        with suppress(Exception):
            return _read_reference(reference, eval_mode, "cuda", hide_mode=True)
        return _read_reference(reference, eval_mode, "cuda", hide_mode=False)


def built(reference: ModuleType, device: torch.device, seed: int = 0) -> nn.Module:
    with placed_on(device), seeded(device, seed):
        model: nn.Module = reference.Model(*init_inputs(reference))
    return model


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
def seeded(device: torch.device, seed: int = 0) -> Iterator[None]:
    """The generators start as they did under the judge, and are put back afterwards."""
    pythons, numpys = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            random.seed(seed)
            numpy.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(pythons)
        numpy.random.set_state(numpys)


def _read_reference(
    reference: ModuleType, eval_mode: bool, device: str, hide_mode: bool
) -> ReferenceSpec:
    with placed_on(torch.device(device)), seeded(torch.device(device)):
        with seeded(torch.device(device)):
            init = init_inputs(reference)
            arguments_text = construction(reference.Model, init, {})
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
        after = _attributes(model)
        is_detached = torch.is_grad_enabled() and _is_detached(model, args)
        if _ignores_index(model, args):
            layers = _without_index(layers)
    is_flat = all(map(pytree.tree_is_leaf, args)) and Tensor not in arguments.leaves[len(args) :]
    extras = [leaf for leaf in result.leaves if leaf is not Tensor and leaf is not None]
    is_fixed = not extras or (device == "meta" and _is_plain(extras))
    flat_call = len(args) if is_flat else None
    changed = tuple(
        name
        for name, (value, size) in after.items()
        if name not in before or before[name][0] is not value or before[name][1] != size
    )
    return ReferenceSpec(
        arguments_text,
        layers,
        signature,
        arguments,
        flat_call,
        result,
        is_fixed,
        changed,
        is_detached,
    )


def _ignores_index(model: nn.Module, args: Sequence[Any]) -> bool:
    """Then one kernel serves every layer of a stack."""
    unknown = forget_index(model)
    with suppress(Exception):
        if unknown:
            model(*args)
            return not any(index.was_used for index in unknown)
    return False


def _without_index(layer: Layer) -> Layer:
    return replace(
        layer,
        settings=tuple(setting for setting in layer.settings if not is_index(*setting)),
        children=tuple((name, _without_index(child)) for name, child in layer.children),
    )


def _is_detached(model: nn.Module, args: Sequence[Any]) -> bool:
    def tracked(tensor: Tensor) -> Tensor:
        return tensor.detach().requires_grad_(tensor.is_floating_point()).clone()

    for weight in model.parameters():
        weight.requires_grad_(weight.is_floating_point())
    with suppress(RuntimeError):
        leaves = pytree.tree_leaves(model(*pytree.tree_map_only(Tensor, tracked, args)))
        return not any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves)
    return False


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
        if name not in MODULE_INTERNALS
    }


def _layer(module: nn.Module, name: str, with_mode: bool) -> Layer:
    attributes = {**vars(module), **module._parameters, **module._buffers, **module._modules}
    settings = tuple(
        (key, value.copy() if isinstance(value, list) else value)
        for key, value in attributes.items()
        if _is_plain(value) and (with_mode if key == "training" else key not in MODULE_INTERNALS)
    )
    entries = tuple(
        (key, entry, value.copy() if isinstance(value, list) else value)
        for key, table in attributes.items()
        if key not in MODULE_INTERNALS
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
