"""Modules and other objects as classes: their own methods, under a constructor written afresh.

The original constructor's arguments are gone, and the object may have changed since it ran.
"""

import collections
import dataclasses
import enum
import itertools
import re
from collections.abc import Iterator
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from kerneltui.capturing.document import identifier, indented, listed
from kerneltui.capturing.draws import drawn_weight, grouped
from kerneltui.capturing.layers import attributes, rebuilt, required
from kerneltui.capturing.members import Members, base_of, members_of
from kerneltui.capturing.origins import is_torchs

if TYPE_CHECKING:
    from kerneltui.capturing.values import Values

_SIZE_ARGUMENT = re.compile(r"features|channels|_dim$|^[kv]dim$|(input|hidden)_size|_shape|num_emb")
_SMALLEST_SIZE = 8  # a smaller attribute equals a size by chance


class Classes:
    """Writes each class that the captured object needs."""

    def __init__(self, values: "Values") -> None:
        self._values, self._document = values, values.document
        self.in_model: set[type] = set()  # each gets defined along with an instance
        self.root: type | None = None  # the class that is written as Model
        self._members: dict[type, Members] = {}
        self._variants: dict[type, dict[str, str]] = {}  # a constructor's text -> its class
        self._draws: dict[tuple[object, ...], str] = {}

    def instance(self, thing: Any) -> str:
        kind = type(thing)
        base = self.base(kind)
        if kind not in self._members:
            self._members[kind] = members_of(self._values, thing)
        members = self._members[kind]
        arguments, lines = self.construction(thing, members.adopted)
        if kind is base_of(kind) and arguments is not None and not lines:
            return listed(f"{base}(", arguments, ")")
        variants = self._variants.setdefault(kind, {})
        key = repr((arguments, lines))
        if key not in variants:
            # Instances that are built differently share the methods of the first.
            first = next(iter(variants.values()), None)
            name, _ = self._document.claim(kind.__name__, (id(kind), key) if first else id(kind))
            variants[key] = name
            constructor = self.constructor(kind, arguments, lines, is_direct=not first)
            body = [constructor] if first else [constructor, *members.texts]
            self._document.definitions.append(class_text(name, first or base, kind, body))
        return f"{variants[key]}()"

    def named(self, kind: type) -> str:
        """A class that the code refers to by name."""
        if kind is self.root and kind not in self.in_model:
            return "Model"
        name, is_new = self._document.claim(kind.__name__, id(kind))
        if not is_new or kind in self.in_model:
            return name
        if made := self._made_by_a_call(kind, name):
            self._document.definitions.append(f"{name} = {made}")
        else:
            methods = members_of(self._values, kind).texts
            self._document.definitions.append(class_text(name, self.base(kind), kind, methods))
        return name

    def _made_by_a_call(self, kind: Any, name: str) -> str | None:
        """An enumeration or a record, whose methods Python wrote."""

        def call(home: ModuleType, maker: str, items: Any, *more: str) -> str:
            opening = f"{self._document.imported(home, maker)}("
            return listed(opening, [f'"{name}"', self._values.written(items, name), *more], ")")

        if issubclass(kind, enum.Enum):
            maker = next(
                (m for m in (enum.IntEnum, enum.StrEnum) if issubclass(kind, m)), enum.Enum
            )
            return call(enum, maker.__name__, {item.name: item.value for item in kind})
        if hasattr(kind, "_fields"):
            defaults = list(kind._field_defaults.values())
            more = [f"defaults={self._values.written(defaults, name)}"] if defaults else []
            return call(collections, "namedtuple", list(kind._fields), *more)
        if dataclasses.is_dataclass(kind):
            fields = [
                f.name if f.default is dataclasses.MISSING else (f.name, object, f.default)
                for f in dataclasses.fields(kind)
            ]
            return call(dataclasses, "make_dataclass", fields)
        return None

    def base(self, kind: type) -> str:
        base = base_of(kind)
        return "" if base is object else self._values.written(base, base.__name__)

    def construction(
        self, thing: Any, adopted: dict[str, Any]
    ) -> tuple[list[str] | None, list[str]]:
        """The arguments for its torch base class, if that can be built, and the lines after."""
        base = base_of(type(thing))
        arguments, made = self._base_arguments(thing, base)
        self._values.met += [vars(thing)] if hasattr(thing, "__dict__") else []
        read = {*self._document.mentioned, *adopted, *getattr(base, "__constants__", ())}
        lines: list[str] = []
        for name, value in (attributes(thing) | adopted).items():
            if name in made:
                continue
            if isinstance(thing, nn.Module) and (line := self._state(thing, name, value)):
                lines.append(line)
            elif name in read or arguments is None or self._document.keeps_all:
                with self._values.leaving_out(name):
                    lines.append(_assignment(name, self._attribute(thing, name, value)))
        return arguments, lines

    def constructor(
        self, kind: type, arguments: list[str] | None, lines: list[str], is_direct: bool = True
    ) -> str:
        if arguments is None:
            opening = ["nn.Module.__init__(self)"]
        elif base_of(kind) is object:
            opening = []
        elif is_direct:
            opening = [listed("super().__init__(", arguments, ")")]
        else:
            opening = [listed(f"{self.base(kind)}.__init__(", ["self", *arguments], ")")]
        return f"def __init__(self):\n{indented(*([*opening, *lines] or ['pass']))}"

    def _attribute(self, thing: Any, name: str, value: Any) -> str:
        if isinstance(value, MethodType) and value.__self__ is thing and value.__name__ != name:
            self._document.mentioned.add(value.__name__)
            return f"self.{value.__name__}"
        if type(value) is int and value >= _SMALLEST_SIZE:
            return self._values.sizes.of_weights(value)
        return self._values.written(value, name)

    def _state(self, module: nn.Module, name: str, value: Any) -> str | None:
        """The line that makes a submodule, a parameter or a buffer."""
        if value is None:
            return None
        if name in module._modules:
            return _assignment(name, self.instance(value))
        if name in module._parameters:
            return _assignment(name, self._parameter(module, name, value))
        if name in module._non_persistent_buffers_set or (
            isinstance(value, Tensor) and name not in attributes(module)
        ):
            table = self._values.written(value, name)
            return listed("self.register_buffer(", [f'"{name}"', table, "persistent=False"], ")")
        if name in module._buffers:
            table = self._values.tables.brief(value) or self._drawn(module, name, value)
            return listed("self.register_buffer(", [f'"{name}"', table], ")")
        return None

    def _parameter(self, module: nn.Module, name: str, value: Tensor) -> str:
        frozen = [] if value.is_floating_point() else ["requires_grad=False"]
        return listed("nn.Parameter(", [self._drawn(module, name, value), *frozen], ")")

    def _drawn(self, module: nn.Module, name: str, value: Tensor) -> str:
        """Alike for each layer of a stack, or each would need a class of its own."""
        key = (type(module), name, value.shape, value.dtype)
        if key not in self._draws:
            shape = [self._values.sizes.of_weights(size) for size in value.shape]
            self._draws[key] = drawn_weight(value, shape)
            if value.element_size() == 1 and value.dim() == 2 and not value.is_contiguous():
                # An FP8 product takes its weight by columns.
                self._draws[key] = f"{grouped(self._draws[key])}.t().contiguous().t()"
        return self._draws[key]

    def _base_arguments(self, thing: Any, base: type) -> tuple[list[str] | None, set[str]]:
        """And the attributes that they make."""
        if base is nn.Module or not issubclass(base, nn.Module):
            return [], set()
        if issubclass(base, nn.Sequential | nn.ModuleList | nn.ModuleDict):
            return self._children(thing, base), set(thing._modules)
        if issubclass(base, nn.ParameterList | nn.ParameterDict):
            items = {n: self._parameter(thing, n, p) for n, p in thing._parameters.items()}
            is_list = issubclass(base, nn.ParameterList)
            text = listed("[", list(items.values()), "]") if is_list else _table(items)
            return [text], set(attributes(thing))
        if (found := rebuilt(thing, base)) is None:
            return None, set()
        texts = [
            ("" if name in required(base) else f"{name}=") + self._argument(name, value)
            for name, value in found[0].items()
        ]
        return texts, found[1]

    def _argument(self, name: str, value: Any) -> str:
        if not _SIZE_ARGUMENT.search(name) or not isinstance(value, int | tuple):
            return self._values.written(value, name)
        sizes = [
            self._values.sizes.of_weights(n)
            for n in (value if isinstance(value, tuple) else [value])
        ]
        return sizes[0] if len(sizes) == 1 else listed("(", sizes, ")")

    def _children(self, container: nn.Module, base: type) -> list[str]:
        children = {
            name: "None" if child is None else self.instance(child)
            for name, child in container._modules.items()
        }
        if issubclass(base, nn.ModuleDict):
            return [_table(children)]
        if list(children) != [str(index) for index in range(len(children))]:
            return [f"{self._document.imported(collections, 'OrderedDict')}({_table(children)})"]
        items = list(_runs(list(children.values())))
        if issubclass(base, nn.Sequential):
            return items
        is_one_run = len(items) == 1 and items[0].startswith("*")
        return [items[0][1:] if is_one_run else listed("[", items, "]")]


def class_text(name: str, base: str, kind: type, body: list[str]) -> str:
    summary = (vars(kind).get("__doc__") or "").strip().partition("\n\n")[0]
    if summary and not is_torchs(kind) and not re.search(r'["\\]', summary):
        body = ['"""' + "\n".join(line.strip() for line in summary.split("\n")) + '"""', *body]
    heading = f"class {name}({base}):" if base else f"class {name}:"
    return heading + "\n" + indented("\n\n".join(body) or "pass")


def _assignment(name: str, text: str) -> str:
    return (
        f"self.{name} = {text}" if name == identifier(name) else f"setattr(self, {name!r}, {text})"
    )


def _table(items: dict[str, str]) -> str:
    return listed("{", [f"{name!r}: {text}" for name, text in items.items()], "}")


def _runs(items: list[str]) -> Iterator[str]:
    for item, run in itertools.groupby(items):
        count = len(list(run))
        yield item if count == 1 else f"*[{item} for _ in range({count})]"
