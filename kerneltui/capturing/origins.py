"""Where a function or a class comes from: the user's own code, or an installed library."""

import ast
import dis
import functools
import inspect
import itertools
import linecache
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from kerneltui.problem.source import parse_python

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# torch's functions are written in C, and name a private module as their own.
_HOMES = (torch, torch.nn, torch.nn.functional, torch.special, torch.linalg, torch.fft)


class Unwritable(Exception):
    """This value cannot be put in a file. That matters only if the call uses it."""


class NoSource(Unwritable):
    """Python has no source text for a function."""


def is_installed(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    if module.__name__.partition(".")[0] in ("torch", *sys.builtin_module_names):
        return True
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    return _is_installed_file(place)


def is_library(thing: Any) -> bool:
    """A function is judged by its code, since a decorator copies the other marks."""
    if isinstance(thing, FunctionType):
        file = thing.__code__.co_filename
        return _is_installed_file(file) or file.startswith("<frozen")
    return is_installed(sys.modules.get(getattr(thing, "__module__", None) or "builtins"))


def is_torchs(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "torch"


def home_of(thing: Any) -> tuple[ModuleType, str] | None:
    """The installed module that offers it, and its name there."""
    name = getattr(thing, "__name__", None)
    if not isinstance(name, str):
        return None
    if getattr(torch.Tensor, name, None) is thing:
        return torch, f"Tensor.{name}"
    parts = (getattr(thing, "__module__", None) or "").split(".")
    packages = (sys.modules.get(".".join(parts[: n + 1])) for n in range(len(parts)))
    for module in (*_HOMES, *packages):
        for spelling in (name, name.partition("_")[2]):  # torch.linalg.norm is `linalg_norm`
            if module and vars(module).get(spelling) is thing and is_installed(module):
                return module, spelling
    return None


def undecorated(function: Any) -> Any:
    """Without libraries' wrappers, such as no_grad and torch.compile. The user's own stay."""
    if isinstance(function, torch.jit.ScriptFunction):
        function = getattr(function, "_torchdynamo_inline", function)  # what it was made from
    while hasattr(function, "__wrapped__") and (
        not isinstance(function, FunctionType) or is_library(function)
    ):
        function = function.__wrapped__
    return function


def definition_of(function: FunctionType) -> tuple[ast.FunctionDef | ast.Lambda, list[str]]:
    """Its syntax tree, and the lines of its file or notebook cell."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines and code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        lines = sys.orig_argv[-len(sys.argv)].splitlines(keepends=True)
    found = [
        node
        for node in ast.walk(parse_python("".join(lines), code.co_filename))
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _defines(node, code)
    ]
    if not found:
        raise NoSource(
            f"Python has no source for {function.__qualname__}. Define it in a file or a notebook"
        )
    return found[-1], lines  # of lambdas within lambdas, the innermost


def outer_values(function: FunctionType) -> dict[str, Any]:
    """The globals and the variables of enclosing functions that it reads."""

    def names(code: CodeType) -> list[str]:
        own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
        return own + [
            name for inner in code.co_consts if inspect.iscode(inner) for name in names(inner)
        ]

    known = function.__globals__
    values = {name: known[name] for name in names(function.__code__) if name in known}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def _defines(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = (node.decorator_list[0] if node.decorator_list else node).lineno
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    # Several can share a line. Its own instructions lie within its body.
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    spans = [
        ((line or 0, column or 0), (last_line or 0, last_column))
        for line, last_line, column, last_column in code.co_positions()
        if last_column
    ]
    inside = [span for span in spans if start <= span[0] and span[1] <= end]
    return bool(inside) and all(span in inside or span[0] <= start <= span[1] for span in spans)


def _is_installed_file(name: str) -> bool:
    path = Path(name)
    return path.is_relative_to(_STANDARD_LIBRARY) or any(
        folder.name in ("site-packages", "dist-packages") or _is_listed(folder, inner.name)
        for inner, folder in itertools.pairwise([path, *path.parents])
    )


@functools.cache
def _is_listed(folder: Path, package: str) -> bool:
    """Whether pip put it in this folder, as `--target` does."""
    records = folder.glob("*.dist-info/RECORD") if folder.is_absolute() else ()
    return any(f"\n{package}/" in f"\n{record.read_text(errors='replace')}" for record in records)
