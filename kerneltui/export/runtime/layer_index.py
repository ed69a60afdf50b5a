"""The attribute that tells a layer its place in a stack, as in which KV cache is its own.

No state_dict holds it, and a captured problem has that of the one layer that it was taken from.
"""

import re
from collections.abc import Iterator
from typing import NoReturn

from torch import nn

_NAME = re.compile(r"_?(layer|block)_?(idx|id|index|num|number)")


class UnknownIndex:
    """Stands in for an index, and raises at any use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.was_used = False

    def _refuse(self, *_: object) -> NoReturn:
        self.was_used = True
        raise ValueError(
            f"This call needs {self.name}, which load_state_dict does not bring. Build the model "
            f"with ModelNew.from_module(original), or set {self.name} yourself."
        )

    __index__ = __int__ = __float__ = __bool__ = __hash__ = __str__ = __format__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __and__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse


def is_index(name: str, value: object) -> bool:
    return type(value) is int and bool(_NAME.fullmatch(name))


def forget_index(model: nn.Module) -> list[UnknownIndex]:
    """Unless the model has several, and so is a stack itself."""
    places = list(_indices(model))
    if len({getattr(*place) for place in places}) > 1:
        return []
    unknown = [UnknownIndex(name) for _, name in places]
    for place, index in zip(places, unknown, strict=True):
        setattr(*place, index)
    return unknown


def _indices(model: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    for module in model.modules():
        yield from ((module, name) for name, value in vars(module).items() if is_index(name, value))
