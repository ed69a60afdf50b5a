"""The top level of the file that is being written: its names, imports and definitions."""

import builtins
import itertools
import keyword
import re
import sys
import textwrap
from collections.abc import Collection, Hashable, Iterable, Sequence
from types import ModuleType

import torch

WIDTH = 100
_RESERVED = (
    *("self", "Model", "get_inputs", "get_init_inputs", "get_input_kinds", "get_exact_output"),
    *("EMULATOR_SHAPES", "DYNAMIC", "DYNAMIC_SIZES", "DYNAMIC_BOUND"),
    *("DYNAMIC_LISTED_ONLY", "DYNAMIC_SHAPES", "CAPTURED_INPUTS", "ModelNew"),
)
_USUAL_ALIASES = {"torch.nn.functional": "F", "numpy": "np"}


class Document:
    """The names, imports and definitions of the file that is being written."""

    def __init__(self, mentioned: Iterable[str] = (), keeps_all: bool = False) -> None:
        self.mentioned = set(mentioned)  # each attribute that the copied code may read
        self.keeps_all = keeps_all  # attributes that are not mentioned too
        self.left_out: dict[str, str] = {}  # a name -> why it could not be written
        self.constants: list[str] = []
        self.definitions: list[str] = []
        self._imports: set[str] = set()
        self._owners: dict[str, Hashable] = dict.fromkeys(_RESERVED)
        self.module(torch)
        self.module(torch.nn)

    def claim(self, wish: str, owner: Hashable, avoid: Collection[str] = ()) -> tuple[str, bool]:
        """A name for `owner` that nothing else has, and whether it is new."""
        wish = identifier(wish)
        for name in itertools.chain([wish], (f"{wish}_{n}" for n in itertools.count(2))):
            if name not in avoid and self._owners.get(name, owner) == owner:
                break
        is_new = name not in self._owners
        self._owners[name] = owner
        return name, is_new

    def release(self, name: str) -> None:
        del self._owners[name]

    def module(self, module: ModuleType, wish: str = "") -> str:
        path = module.__name__
        package, _, last = path.rpartition(".")
        name, _ = self.claim(wish or _USUAL_ALIASES.get(path, last), path)
        if package and name == last:
            self._imports.add(f"from {package} import {name}")
        else:
            self._imports.add(f"import {path}" if name == path else f"import {path} as {name}")
        return name

    def imported(self, module: ModuleType, member: str, wish: str = "") -> str:
        if module is builtins:
            return member
        if module.__name__.partition(".")[0] == "torch" and (not wish or "." in member):
            is_usual = module in (torch.nn, torch.nn.functional)
            return f"{self.module(module) if is_usual else module.__name__}.{member}"
        return self.member_of(module.__name__, member, wish)

    def member_of(self, path: str, member: str, wish: str = "") -> str:
        name, _ = self.claim(wish or member, (path, member))
        alias = "" if name == member else f" as {name}"
        self._imports.add(f"from {path} import {member}{alias}")
        return name

    def text(self, summary: str, sizes: Sequence[str], ending: Sequence[str]) -> str:
        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        standard = [line for line in imports if line.split()[1] in sys.stdlib_module_names]
        groups = (standard, [n for n in imports if n not in standard], sizes, self.constants)
        opening = [f'"""{summary}"""', *map("\n".join, groups)]
        if self.left_out:
            note = f"Left out, since the captured call does not use it: {', '.join(self.left_out)}."
            opening.append(textwrap.fill(note, WIDTH, initial_indent="# ", subsequent_indent="# "))
        return (
            "\n\n\n".join(["\n\n".join(filter(None, opening)), *self.definitions, *ending]) + "\n"
        )


def identifier(text: str) -> str:
    name = re.sub(r"\W+", "_", text) or "value"
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"


def indented(*lines: str) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def listed(opening: str, items: Sequence[str], closing: str) -> str:
    """On one line, if that leaves room for what goes before it."""
    line = f"{opening}{', '.join(items)}{closing}"
    if "\n" not in line and len(line) <= WIDTH - 24:
        return line
    if all(" " not in item for item in items):
        body = textwrap.wrap(
            ", ".join(items) + ",", WIDTH - 16, break_long_words=False, break_on_hyphens=False
        )
    else:
        body = [f"{item}," for item in items]
    return "\n".join([opening, indented(*body), closing])


def spelled_path(path: str) -> str:
    """`blocks.0.norm` as code within the model would reach it."""
    text = "self"
    for part in filter(None, path.split(".")):
        text = f"{text}.{part}" if part == identifier(part) else f"{text}._modules[{part!r}]"
    return text
