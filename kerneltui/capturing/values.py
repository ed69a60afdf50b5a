"""Python values as the expressions that make them again."""

import enum
import functools
import logging
import sys
import types
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from kerneltui.capturing.classes import Classes
from kerneltui.capturing.document import Document, listed
from kerneltui.capturing.draws import number
from kerneltui.capturing.functions import copy_function
from kerneltui.capturing.origins import (
    Unwritable,
    home_of,
    is_installed,
    is_library,
    is_torchs,
    undecorated,
)
from kerneltui.capturing.sizes import Sizes
from kerneltui.capturing.tables import LONGEST_LITERAL, Tables
from kerneltui.capturing.wrappers import Redirects, modes_of

TensorWriter = Callable[[Tensor], str]

_TORCH_CONSTANTS = torch.dtype | torch.memory_format | torch.layout


class Values:
    """Writes values as Python expressions."""

    def __init__(
        self, document: Document, sizes: Sizes, tables: Tables, redirects: Redirects
    ) -> None:
        self.redirects = redirects
        self.document, self.sizes, self.tables = document, sizes, tables
        self.classes = Classes(self)
        self.met: list[Any] = []  # containers, which a call could change
        self._open: list[int] = []

    def written(self, value: Any, hint: str, tensor: TensorWriter | None = None) -> str:
        """`hint` names what must be defined for it. Tensors keep their values by default."""
        if (text := _plain(value)) is not None:
            return text
        if isinstance(value, Tensor):
            return tensor(value) if tensor else self.tables.exact(value, hint)
        if isinstance(value, enum.Enum):
            return f"{self._callable(type(value), hint)}.{value.name}"
        if isinstance(value, ModuleType):
            return self._module(value, "")
        if isinstance(value, nn.Module) and value.state_dict():
            raise Unwritable(
                f"{hint} holds a {type(value).__name__} whose weights are not in the state_dict. "
                "Make it a submodule, as with nn.ModuleList"
            )
        with self._entered(value, hint):
            if isinstance(value, nn.Module):
                return self.classes.instance(value)
            if isinstance(value, tuple | list | set | frozenset | dict):
                self.met.append(value)
                return self._container(value, lambda item: self.written(item, hint, tensor))
            return self._callable(value, hint) if callable(value) else self._object(value, hint)

    def outer(self, name: str, value: Any, reader: FunctionType, avoid: Collection[str]) -> str:
        """The name, in the new file, of a global or enclosed variable that `reader` reads."""
        if isinstance(value, ModuleType):
            return self._module(value, name)
        module = sys.modules.get(reader.__module__)
        is_neighbour = (
            isinstance(value, FunctionType)
            and not is_torchs(value)
            and value.__globals__ is reader.__globals__
        )
        if not is_neighbour and (home := home_of(value)):
            return self.document.imported(*home, wish=name)
        if isinstance(undecorated(value), FunctionType):
            return self.function(value, name, avoid)
        if isinstance(value, type):
            return self.classes.named(value)
        is_theirs = module and is_installed(module) and vars(module).get(name) is value
        if module and is_theirs and _plain(value) is None:
            return self.document.imported(module, name)
        return self.constant(name, value, avoid)

    def constant(self, name: str, value: Any, avoid: Collection[str] = ()) -> str:
        plain = _plain(value)
        name, is_new = self.document.claim(name, plain or id(value), avoid)
        if is_new:
            with self._defining(name):
                text = self.written(value, name, functools.partial(self._outer_tensor, name))
                place = self.document.constants if plain else self.document.definitions
                place.append(f"{name} = {text}")
        return name

    def _outer_tensor(self, name: str, tensor: Tensor) -> str:
        if tensor.numel() > LONGEST_LITERAL:
            raise Unwritable(
                f"a helper function reads the outer tensor {name}, which no kernel could be given. "
                "Pass it as an argument, or make it a buffer of the module"
            )
        return self.tables.exact(tensor, name)

    def _module(self, module: ModuleType, wish: str) -> str:
        if not is_installed(module):
            raise Unwritable(
                f"your module {module.__name__} is used as a value. Name its members instead"
            )
        return self.document.module(module, wish)

    def _container(self, value: Any, write: Callable[[Any], str]) -> str:
        if isinstance(value, dict):
            items = [f"{write(key)}: {write(item)}" for key, item in value.items()]
            return listed("{", items, "}")
        items = [write(item) for item in value]
        if hasattr(value, "_fields"):
            return listed(f"{self._callable(type(value), '')}(", items, ")")
        if isinstance(value, tuple):
            return f"({items[0]},)" if len(items) == 1 else listed("(", items, ")")
        if isinstance(value, list):
            return listed("[", items, "]")
        return listed("{", sorted(items), "}") if items else "set()"

    def _callable(self, value: Any, hint: str) -> str:
        if home := home_of(value):
            return self.document.imported(*home)
        if isinstance(value, type):
            return self.classes.named(value)
        if isinstance(value, functools.partial):
            items = [self.written(item, hint) for item in (value.func, *value.args)]
            items += [f"{key}={self.written(item, key)}" for key, item in value.keywords.items()]
            return listed(f"{self.document.imported(functools, 'partial')}(", items, ")")
        if isinstance(value, types.MethodType):
            self.document.mentioned.add(value.__name__)
            return f"{self.written(value.__self__, hint)}.{value.__name__}"
        if isinstance(function := undecorated(value), FunctionType):
            is_lambda = function.__name__ == "<lambda>"
            return self.function(value, hint if is_lambda else function.__name__)
        if isinstance(value, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
            return f"torch.ops.{value}"
        if is_library(type(value)):
            raise Unwritable(
                f"{hint} is a {type(value).__name__}, which is not Python code. Pass the plain "
                "function"
            )
        return self.classes.instance(value)

    def function(self, decorated: Any, wish: str, avoid: Collection[str] = ()) -> str:
        function = undecorated(decorated)
        name, is_new = self.document.claim(wish, function, avoid)
        if is_new:
            with self._defining(name):
                self.document.definitions.append(
                    modes_of(decorated) + copy_function(self, function, name)
                )
        return name

    def _object(self, value: Any, hint: str) -> str:
        """A configuration, say: only what the code reads of it."""
        if isinstance(value, logging.Logger):
            return f"{self.document.module(logging)}.getLogger({value.name!r})"
        if isinstance(value, numpy.ndarray) and value.size <= LONGEST_LITERAL:
            rows = self.written(value.tolist(), hint)
            return f"{self.document.module(numpy)}.array({rows}, {value.dtype.name!r})"
        fields = {n: getattr(value, n) for n in self._read_of(value)}
        has_methods = any(isinstance(field, types.MethodType) for field in fields.values())
        if has_methods and not is_library(type(value)):
            return self.classes.instance(value)
        if not hasattr(value, "__dict__") and is_library(type(value)):
            raise Unwritable(
                f"{hint} is a {type(value).__name__}, which cannot be written as code. Use "
                "tensors, numbers and plain containers"
            )
        self.met.append(getattr(value, "__dict__", None))
        items = []
        for name, field in fields.items():
            with self.leaving_out(name):
                items.append(f"{name}={self.written(field, name)}")
        return listed(f"{self.document.imported(types, 'SimpleNamespace')}(", items, ")")

    def _read_of(self, value: Any) -> Iterator[str]:
        own = getattr(value, "__dict__", ()) if self.document.keeps_all else ()
        for name in sorted({*self.document.mentioned, *own}):
            if name.isidentifier() and not name.startswith("__") and hasattr(value, name):
                yield name

    @contextmanager
    def leaving_out(self, name: str) -> Iterator[None]:
        try:
            yield
        except Unwritable as cause:
            self.document.left_out[name] = str(cause)

    @contextmanager
    def _defining(self, name: str) -> Iterator[None]:
        try:
            yield
        except Unwritable:
            self.document.release(name)
            raise

    @contextmanager
    def _entered(self, value: Any, hint: str) -> Iterator[None]:
        if id(value) in self._open and not isinstance(value, type | FunctionType):
            raise Unwritable(f"{hint} refers back to what holds it. Remove that reference")
        self._open.append(id(value))
        try:
            yield
        finally:
            self._open.pop()


def _plain(value: Any) -> str | None:
    if isinstance(value, numpy.generic):
        value = value.item()
    if isinstance(value, enum.Enum):
        return None
    if isinstance(value, float):
        return number(value)
    if isinstance(value, str):
        return f'"{value}"' if value.isidentifier() else repr(value)
    if isinstance(value, torch.device):
        return f'torch.device("{value.type}")'
    if isinstance(value, int | complex | bytes | range | slice | _TORCH_CONSTANTS):
        return repr(value)
    return repr(value) if value is None or value is ... else None
