"""A module's tensors and numbers, named as its `forward` would spell them."""

import keyword
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from kerneltui.problem.operators import is_fp8
from kerneltui.records.problem import Scalar

Tensors = dict[str, Tensor]

_LONGEST_SEQUENCE = 64
_NUMPY_SCALARS = numpy.bool_ | numpy.integer | numpy.floating


@dataclass(frozen=True)
class _Slot:
    tensor: Tensor
    get: Callable[[], object]
    put: Callable[[Tensor], None]


class State:
    """Parameters, buffers and plain tensor attributes alike."""

    def __init__(self, model: nn.Module) -> None:
        self.scalars: dict[str, Scalar | None] = {}
        self.aliases: dict[str, str] = {}
        self.tensors: Tensors = {}
        self._slots: dict[str, _Slot] = {}
        self._names: dict[int, str] = {}
        self._visit_module(model, "self", (model,))

    def load(self, values: Mapping[str, Tensor]) -> None:
        """Copies in place, which keeps cuDNN's packed RNN weights packed."""
        for name, tensor in self.tensors.items():
            if name in values:
                tensor.copy_(values[name])
        for name in self.rebound():
            self._slots[name].put(self._slots[name].tensor)

    def current(self, name: str) -> Any:
        """What the attribute holds now. `forward` may have pointed it at another tensor."""
        return self._slots[name].get()

    def substitute(self, name: str, tensor: Tensor) -> None:
        """Under each of its names, until the next `load`."""
        for slot in self._slots.values():
            if slot.tensor is self.tensors[name]:
                slot.put(tensor)

    def rebound(self) -> list[str]:
        """The attributes that `forward` has pointed at other tensors."""
        return [name for name, slot in self._slots.items() if slot.get() is not slot.tensor]

    def convert_plain(self, convert: Callable[[Tensor], Tensor]) -> None:
        """`Module.to` skips the tensors that are neither parameters nor buffers."""
        for slot in self._slots.values():
            if (converted := convert(slot.tensor)) is not slot.tensor:
                slot.put(converted)

    def _visit_module(self, module: nn.Module, name: str, ancestors: tuple[nn.Module, ...]) -> None:
        for attribute, value in _attributes(module):
            spelled = _spelled(name, attribute)
            if not isinstance(value, nn.Module):
                access = partial(getattr, module, attribute), partial(setattr, module, attribute)
                self._visit_value(value, spelled, *access)
            elif not any(value is ancestor for ancestor in ancestors):
                self._visit_module(value, spelled, (*ancestors, value))
        if isinstance(module, nn.Sequential):  # its named children can also be reached by index
            for index, (attribute, child) in enumerate(module._modules.items()):
                if child is not None and attribute != str(index):
                    self._visit_module(child, f"{name}[{index}]", (*ancestors, child))

    def _visit_value(
        self, value: Any, name: str, get: Callable[[], object], put: Callable[[Tensor], None]
    ) -> None:
        if isinstance(value, Tensor):
            self._slots[name] = _Slot(value, get, put)
            if (first := self._names.setdefault(id(value), name)) == name:
                self.tensors[name] = value
            else:
                self.aliases[name] = first
        elif is_scalar(value):
            self.scalars[name] = plain_scalar(value)
        elif isinstance(value, dict) or _is_a_config(value):
            is_dict = isinstance(value, dict)
            for key, item in (value if is_dict else vars(value)).items():
                if isinstance(key, str) and is_scalar(item):
                    spelled = f"{name}[{key!r}]" if is_dict else _spelled(name, key)
                    self.scalars[spelled] = plain_scalar(item)
        elif isinstance(value, tuple | list) and len(value) <= _LONGEST_SEQUENCE:
            items: Any = value
            for index, item in enumerate(value):
                if isinstance(value, list) or not isinstance(item, Tensor):
                    access = partial(items.__getitem__, index), partial(_put_item, items, index)
                    self._visit_value(item, f"{name}[{index}]", *access)


def move(model: nn.Module, device: torch.device, widen: bool = False) -> State:
    def convert(tensor: Tensor) -> Tensor:
        # FP8 stays as it is, or a cast to a weight's type would no longer round.
        is_widened = widen and tensor.is_floating_point() and not is_fp8(tensor)
        return tensor.to(device, torch.float64 if is_widened else None)

    model._apply(convert)  # type: ignore[no-untyped-call]
    State(model).convert_plain(convert)
    return State(model)


def is_scalar(value: object) -> bool:
    return value is None or isinstance(value, int | float | _NUMPY_SCALARS)


def plain_scalar(value: Any) -> Scalar | None:
    plain: Scalar | None = value.item() if isinstance(value, _NUMPY_SCALARS) else value
    return plain


def _is_a_config(value: object) -> bool:
    is_record = is_dataclass(value) or isinstance(value, SimpleNamespace | Namespace)
    return is_record and hasattr(value, "__dict__")


def _attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    is_torchs = type(module).__module__.startswith("torch.")
    for attribute, value in vars(module).items():
        is_internal = attribute.startswith("_") and (is_torchs or attribute in _MODULE_INTERNALS)
        if not is_internal and attribute != "training":
            yield attribute, value
    for table in (module._parameters, module._buffers, module._modules):
        yield from table.items()


def _spelled(owner: str, attribute: str) -> str:
    if attribute.isdigit():
        return f"{owner}[{attribute}]"
    if attribute.isidentifier() and not keyword.iskeyword(attribute):
        return f"{owner}.{attribute}"
    return f"{owner}[{attribute!r}]"


def _put_item(items: list[Any], index: int, tensor: Tensor) -> None:
    items[index] = tensor


_MODULE_INTERNALS = frozenset(vars(nn.Module()))
