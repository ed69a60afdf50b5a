"""Calling the user's code on the example inputs, and leaving no trace of the call."""

import copy
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.problem.placement import seed_everything
from kerneltui.problem.tracing import storage_of

_ALONG_DIM = ("index_select", "gather", "scatter", "index_add", "index_copy", "index_fill")
_COPIES = ("_to_copy", "clone")


class Watch(TorchDispatchMode):
    """Notes what the inputs index, and keeps what is overwritten so that it can be put back."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.indexed: dict[str, tuple[int, bool]] = {}  # -> the axis's length; is it a weight's
        self.foreign_ops: list[str] = []
        self._names = {storage_of(t): name for name, t in inputs.items()}
        self._own = set(self._names)  # storages that did not exist before the call
        self._overwritten: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema.arguments
        given = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
        for argument in schema:
            is_written = argument.alias_info and argument.alias_info.is_write
            if is_written or argument.name.startswith("running_"):
                theirs = (t for t in _dense(given.get(argument.name)) if not self._is_own(t))
                self._overwritten += [(tensor, tensor.clone()) for tensor in theirs]
        result = func(*args, **kwargs)
        if func.namespace not in ("aten", "prim", "prims", "profiler"):
            self.foreign_ops.append(func.name())
        name = func.overloadpacket.__name__
        operands = set(map(storage_of, _dense(given)))
        for storage in set(map(storage_of, _dense(result))) - operands:
            self._own.add(storage)
            self._names.pop(storage, None)  # a freed one's number can come again
            if name in _COPIES and (source := self._names.get(next(iter(operands), 0))):
                self._names[storage] = source
        for indices, table, axis in _lookups(name, given):
            if (
                not indices.is_floating_point()
                and indices.dtype != torch.bool
                and (source := self._names.get(storage_of(indices)))
            ):
                found = (table.shape[axis], not self._is_own(table))
                self.indexed[source] = min(self.indexed.get(source, found), found)
        return result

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
    leaves = pytree.tree_leaves(tree)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.layout == torch.strided]


def run(
    function: Callable[..., Any], args: Any, kwargs: Any, inputs: dict[str, Tensor]
) -> tuple[dict[str, Any], Watch]:
    """On copies of the inputs. Returns, by name, each result and each input as it was left."""
    copies = {id(tensor): tensor.detach().clone() for tensor in inputs.values()}
    named = {name: copies[id(tensor)] for name, tensor in inputs.items()}
    args, kwargs = copy.deepcopy((args, kwargs), memo=copies)
    watch = Watch(named)
    seed_everything(0)
    try:
        with watch:
            returned = function(*args, **kwargs)
        leaves = pytree.tree_leaves(pytree.tree_map_only(Tensor, Tensor.clone, returned))
    finally:
        watch.undo()
    return {f"output {number}": leaf for number, leaf in enumerate(leaves)} | named, watch


@contextmanager
def restored(things: Iterable[Any]) -> Iterator[None]:
    """Puts back what these lists, dicts and modules hold."""
    held: list[Any] = []
    for thing in things:
        for module in thing.modules() if isinstance(thing, nn.Module) else ():
            held += [vars(module), *vars(module).values()]
        held.append(thing)
    saved = [(thing, _contents(thing)) for thing in held if isinstance(thing, list | dict)]
    try:
        yield
    finally:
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
    cards = range(torch.cuda.device_count() * torch.cuda.is_initialized())  # type: ignore[no-untyped-call]
    states, path = (random.getstate(), numpy.random.get_state()), list(sys.path)
    try:
        with torch.random.fork_rng(cards), torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        random.setstate(states[0])
        numpy.random.set_state(states[1])
        sys.path[:] = path
