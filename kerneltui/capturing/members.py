"""The methods and class attributes that the copied code uses, from all of a class's bases."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FunctionType, MemberDescriptorType
from typing import TYPE_CHECKING, Any

from torch import nn

from kerneltui.capturing.functions import Owner, copy_function
from kerneltui.capturing.origins import NoSource, home_of, is_library, is_torchs, undecorated
from kerneltui.capturing.tracing import traced
from kerneltui.capturing.wrappers import modes_of

if TYPE_CHECKING:
    from kerneltui.capturing.values import Values

# Python and torch call these, so no code need mention them.
_IMPLIED = ("__call__", "__getitem__", "__len__", "__iter__", "setup_context", "_conv_forward")
_DECORATORS = {staticmethod: "staticmethod", classmethod: "classmethod"}


@dataclass
class Members:
    """The members of one class that the copied code uses."""

    texts: list[str] = field(default_factory=list)
    adopted: dict[str, Any] = field(default_factory=dict)


def base_of(kind: type) -> type:
    """The nearest base that is torch's own, or Python's. Its code is not copied."""
    return next(
        base
        for base in kind.__mro__
        if base.__module__ == "builtins" or (is_torchs(base) and home_of(base))
    )


def members_of(
    values: "Values",
    thing: Any,
    forward_as: str = "forward",
    given: Mapping[str, Any] | None = None,
) -> Members:
    """Of an object, or of a class that the code builds for itself.

    `given` are the arguments of `forward`, where they are known.
    """
    kind, also = (thing, ["__init__"]) if isinstance(thing, type) else (type(thing), [])
    base = base_of(kind)
    own = [c for c in kind.__mro__ if c not in base.__mro__ and c.__module__ != "typing"]
    gatherer = _Gatherer(values, own, thing if isinstance(thing, nn.Module) else None, given)
    wanted = {"forward", *also} | {
        name
        for name in values.document.mentioned
        if not name.startswith("__") and not hasattr(nn.Module, name)
    }
    for name in dict.fromkeys(name for holder in own for name in vars(holder)):
        holder = next(holder for holder in own if name in vars(holder))
        if name in wanted or (name in _IMPLIED and not is_library(holder)):
            gatherer.add(holder, name, forward_as if name == "forward" else name)
    return gatherer.members


class _Gatherer:
    def __init__(
        self,
        values: "Values",
        classes: list[type],
        module: nn.Module | None,
        given: Mapping[str, Any] | None,
    ) -> None:
        self._values, self._classes, self._module = values, classes, module
        self._given = given
        self._added: set[str] = set()
        self.members = Members()

    def add(self, holder: type, name: str, new_name: str) -> None:
        member = vars(holder)[name]
        if new_name in self._added or isinstance(member, MemberDescriptorType):
            return
        self._added.add(new_name)
        with self._values.leaving_out(name):
            self.members.texts.append(self._text(holder, member, new_name))

    def _text(self, holder: type, member: Any, name: str) -> str:
        decorator = _DECORATORS.get(type(member))
        if isinstance(member, property | functools.cached_property):
            decorator = "property"
            member = member.fget if isinstance(member, property) else member.func
        function = undecorated(member)
        if not isinstance(function, FunctionType):
            return f"{name} = {self._values.written(member, name)}"
        function = self._values.redirects.get((type(self._module), function), function)
        owner = Owner(
            inherited=functools.partial(self._inherited, holder),
            adopted=self.members.adopted if self._module is not None else None,
        )
        is_bound = not isinstance(member, staticmethod | classmethod)
        try:
            text = copy_function(self._values, function, name, owner if is_bound else None)
        except NoSource as cause:
            if self._module is None or function is not undecorated(type(self._module).forward):
                raise
            function, needed = traced(function, self._module, self._given, cause)
            self.members.adopted |= needed
            text = copy_function(self._values, function, name, owner)
        text = modes_of(getattr(member, "__func__", member)) + text
        return f"@{decorator}\n{text}" if decorator else text

    def _inherited(self, holder: type, name: str) -> str:
        for parent in self._classes[self._classes.index(holder) + 1 :]:
            if name in vars(parent) and not (is_library(parent) and name in _IMPLIED):
                new_name = f"{parent.__name__.lower()}_{name.strip('_')}"
                self.add(parent, name, new_name)
                return f"self.{new_name}"
        return f"super().{name}"
