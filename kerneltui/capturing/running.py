"""Calling the user's code on the example inputs, and leaving no trace of the call."""

import copy
import itertools
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.problem.operators import tensors_in
from kerneltui.problem.placement import seed_everything
from kerneltui.problem.tracing import storage_of

_ALONG_DIM = ("index_select", "gather", "scatter", "index_add", "index_copy", "index_fill")
# What these make of indices are the same indices, or some of them.
_KEEPING = (
    "_to_copy",
    "clone",
    "clamp",
    "clamp_min",
    "masked_fill",
    "where",
    "index",
    "masked_select",
    "constant_pad_nd",
)
_FREE = ("empty", "new_empty", "_unsafe_view", "lift_fresh", "_record_function", "scalar_tensor")
_TORCHS_OWN = ("aten", "prim", "prims", "profiler")


@dataclass(frozen=True, order=True)
class IndexBound:
    """The axis that an input indexes, or on which it gives lengths."""

    length: int
    is_length: bool = False
    is_weight: bool = False


@dataclass
class IndexUse:
    """What a call did with one of its integer inputs."""

    bound: IndexBound | None = None
    compared: set[int] = field(default_factory=set)  # values that it looked for


class InputWatch(TorchDispatchMode):
    """Notes how the inputs are used, and keeps what is overwritten so that it can be put back."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uses = {name: IndexUse() for name in inputs}
        self.ops: Counter[str] = Counter()  # that do work
        self.foreign_ops: list[str] = []
        self.written: set[int] = set()  # storages that outlive the call
        self._names = {storage_of(t): name for name, t in inputs.items()}
        self._own = set(self._names)  # storages that did not exist before the call
        self._counts: set[int] = set()  # those that `arange` made
        self._overwritten: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema.arguments
        given = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
        for argument in schema:
            is_written = argument.alias_info and argument.alias_info.is_write
            if is_written or argument.name.startswith("running_"):
                theirs = [t for t in _dense(given.get(argument.name)) if not self._is_own(t)]
                self._overwritten += [(tensor, tensor.clone()) for tensor in theirs]
                self.written.update(map(storage_of, theirs if is_written else ()))
        result = func(*args, **kwargs)
        if func.namespace not in _TORCHS_OWN:
            self.foreign_ops.append(func.name())
        name = func.overloadpacket.__name__
        if not func.is_view and not name.startswith(_FREE):
            self.ops[name] += 1
        self._note_uses(name, given)
        source = self._source(given.get("self")) if name in _KEEPING else None
        for storage in set(map(storage_of, _dense(result))) - set(map(storage_of, _dense(given))):
            self._own.add(storage)
            self._names.pop(storage, None)  # a freed one's number can come again
            self._counts.discard(storage)
            if source:
                self._names[storage] = source
            if name == "arange":
                self._counts.add(storage)
        return result

    def _note_uses(self, name: str, given: dict[str, Any]) -> None:
        bounds = [
            (indices, IndexBound(table.shape[axis], is_weight=not self._is_own(table)))
            for indices, table, axis in _lookups(name, given)
        ]
        if name in ("lt", "ge", "gt", "le"):
            for count, lengths in itertools.permutations(
                _dense([given["self"], given["other"]]), 2
            ):
                if storage_of(count) in self._counts:
                    # `count < lengths`, however it is spelled; else they are positions.
                    is_length = (count is given["self"]) == (name in ("lt", "ge"))
                    bounds.append((lengths, IndexBound(max(count.shape, default=1), is_length)))
        for tensor, bound in bounds:
            if source := self._source(tensor):
                self.uses[source].bound = min(self.uses[source].bound or bound, bound)
        for operand, value in (
            ("target", "ignore_index"),
            ("indices", "padding_idx"),
            ("self", "other"),
        ):
            is_sought = value != "other" or name in ("eq", "ne")
            if (
                is_sought
                and type(given.get(value)) is int
                and (source := self._source(given.get(operand)))
            ):
                self.uses[source].compared.add(given[value])

    def _source(self, tensor: Any) -> str | None:
        """The integer input that it holds."""
        if not _dense(tensor) or not isinstance(tensor, Tensor):
            return None
        is_integer = not tensor.is_floating_point() and tensor.dtype != torch.bool
        return self._names.get(storage_of(tensor)) if is_integer else None

    def undo(self) -> None:
        with torch.inference_mode():
            for tensor, before in reversed(self._overwritten):
                tensor.copy_(before)

    def _is_own(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._own


def _lookups(name: str, given: dict[str, Any]) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Indices, the tensor that they index, and its axis."""
    if "embedding" in name and "weight" in given:
        yield given["indices"], given["weight"], 0
    elif name.startswith(_ALONG_DIM) and given["self"].dim():
        yield given["index"], given["self"], given["dim"]
    elif name.startswith("nll_loss"):
        yield given["target"], given["self"], min(1, given["self"].dim() - 1)
    elif name.startswith("index") and "indices" in given:
        yield from ((t, given["self"], n) for n, t in enumerate(given["indices"]) if t is not None)


def _dense(tree: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(tree) if tensor.layout == torch.strided]


def run(
    function: Callable[..., Any], args: Any, kwargs: Any, inputs: dict[str, Tensor], grad: bool
) -> tuple[dict[str, Any], InputWatch]:
    """On copies of the inputs. Returns, by name, each result and each input as it was left."""
    copies = {
        id(t): t.detach().clone().requires_grad_(grad and t.requires_grad) for t in inputs.values()
    }
    named = {name: copies[id(tensor)] for name, tensor in inputs.items()}
    args, kwargs = copy.deepcopy((args, kwargs), memo=copies)
    watch = InputWatch(named)
    seed_everything(0)
    torch.clear_autocast_cache()  # or only one of two calls would cast the weights
    try:
        with watch, torch.set_grad_enabled(grad):
            returned = function(*args, **kwargs)
        leaves = pytree.tree_leaves(pytree.tree_map_only(Tensor, Tensor.clone, returned))
    finally:
        watch.undo()
    return {f"output {number}": leaf for number, leaf in enumerate(leaves)} | named, watch


@contextmanager
def restored(things: Sequence[Any]) -> Iterator[None]:
    """Puts back what these lists, dicts and modules hold."""
    held: list[Any] = []
    for thing in things:
        for module in thing.modules() if isinstance(thing, nn.Module) else ():
            held += [vars(module), *vars(module).values()]
        held.append(thing)
    saved = [(thing, _contents(thing)) for thing in held if isinstance(thing, list | dict)]
    modules = (thing for thing in things if isinstance(thing, nn.Module))
    without_grad = [p for module in modules for p in module.parameters() if p.grad is None]
    try:
        yield
    finally:
        for parameter in without_grad:
            parameter.grad = None
        for thing, before in saved:
            if _identities(_contents(thing)) != _identities(before):
                thing.clear()
                if isinstance(thing, list):
                    thing.extend(item for _, item in before)
                else:
                    thing.update(before)


def _contents(thing: list[Any] | dict[Any, Any]) -> list[tuple[Any, Any]]:
    return list(enumerate(thing) if isinstance(thing, list) else thing.items())


def _identities(contents: list[tuple[Any, Any]]) -> list[tuple[Any, int]]:
    return [(key, id(item)) for key, item in contents]


@contextmanager
def undisturbed() -> Iterator[None]:
    """Loading and checking a problem seeds every generator and extends the import path."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    states, path = (random.getstate(), numpy.random.get_state()), list(sys.path)
    try:
        with torch.random.fork_rng(cards), torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        random.setstate(states[0])
        numpy.random.set_state(states[1])
        sys.path[:] = path
