"""A function's own text, with each outer name that it reads bound in the new file."""

import ast
import copy
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from kerneltui.capturing.document import indented, listed
from kerneltui.capturing.origins import Unwritable, definition_of, is_installed, outer_values
from kerneltui.problem.editing import Edit, edited, replacing
from kerneltui.problem.source import parse_python

if TYPE_CHECKING:
    from kerneltui.capturing.values import Values


@dataclass
class Owner:
    """The module that a function is to be a method of."""

    adds_self: bool = False  # it was a plain function
    inherited: Callable[[str], str] | None = None  # spells `super().NAME`
    # Outer tensors and modules become its attributes, so that a plan can name them.
    adopted: dict[str, Tensor | nn.Module] | None = None


def copy_function(
    values: "Values", function: FunctionType, name: str, owner: Owner | None = None
) -> str:
    node, lines = definition_of(function)
    holder = function.__code__.co_qualname.rpartition(".")[0].rpartition(".")[2].lstrip("_")
    body = _body(node, lines)
    if holder.isidentifier():  # a private name belongs to the class that it was written in
        body = re.sub(r"\.(__\w+)\b(?<!__)", rf"._{holder}\1", body)
    tree = parse_python(body, function.__qualname__)
    _check_self_contained(tree, function)
    for part in ast.walk(tree):
        match part:
            case ast.Attribute(attr=word) | ast.Constant(value=str(word)):
                values.document.mentioned.add(word)
    parameters = _parameters(values, function, node.args)
    if owner and owner.adds_self:
        parameters.insert(0, "self")
    this = parameters[0] if parameters and parameters[0].isidentifier() else ""
    edits = list(_Binder(values, function, owner if this else None, this).edits(tree))
    return f"{listed(f'def {name}(', parameters, '):')}\n{indented(edited(body, edits))}"


class _Binder:
    def __init__(
        self, values: "Values", function: FunctionType, owner: Owner | None, this: str
    ) -> None:
        self._values, self._function, self._owner, self._this = values, function, owner, this
        self._outer = outer_values(function)
        self._locals: Collection[str] = function.__code__.co_varnames

    def edits(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr=name) if (
                self._owner and self._owner.inherited
            ):
                yield replacing(node, self._owner.inherited(name))
            case ast.Name() | ast.Attribute() if found := self._outer_value(node):
                yield replacing(node, self._bound(*found))
            case _:
                for child in ast.iter_child_nodes(node):
                    yield from self.edits(child)

    def _outer_value(self, node: ast.expr) -> tuple[str, Any] | None:
        """Looks through the user's own modules: `utils.helper` is `helper`."""
        if isinstance(node, ast.Name) and node.id in self._outer:
            return node.id, self._outer[node.id]
        if isinstance(node, ast.Attribute) and (found := self._outer_value(node.value)):
            holder = found[1]
            is_own = isinstance(holder, ModuleType) and not is_installed(holder)
            if is_own and hasattr(holder, node.attr):
                return node.attr, getattr(holder, node.attr)
        return None

    def _bound(self, name: str, value: Any) -> str:
        if (
            self._owner
            and self._owner.adopted is not None
            and isinstance(value, Tensor | nn.Module)
        ):
            self._owner.adopted[name] = value
            return f"{self._this}.{name}"
        try:
            return self._values.outer(name, value, self._function, self._locals)
        except Unwritable as cause:
            self._values.document.left_out[name] = str(cause)
            return name


def _body(node: ast.FunctionDef | ast.Lambda, lines: list[str]) -> str:
    if isinstance(node, ast.Lambda):
        return f"return {ast.unparse(node.body)}"
    first = node.body[0]
    start = min(part.lineno for part in (first, *getattr(first, "decorator_list", ()))) - 1
    margin = lines[first.lineno - 1].encode()[: first.col_offset].decode()
    own = lines[start : node.end_lineno]
    has_text_block = any(
        isinstance(part, ast.Constant | ast.JoinedStr) and part.lineno != part.end_lineno
        for statement in node.body
        if not isinstance(statement, ast.Expr)
        for part in ast.walk(statement)
    )
    if margin.strip() or has_text_block:  # moving its lines would change it
        return "\n".join(map(ast.unparse, node.body))
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
        own.insert(0, lines[start])
    return textwrap.dedent("".join(line.removeprefix(margin) for line in own)).rstrip()


def _parameters(values: "Values", function: FunctionType, arguments: ast.arguments) -> list[str]:
    """Without annotations, whose names the file would have to import; defaults by value."""
    arguments = copy.deepcopy(arguments)
    for part in ast.walk(arguments):
        if isinstance(part, ast.arg):
            part.annotation = None

    def default(value: Any) -> ast.expr:
        return ast.Name(values.written(value, "default").replace(" ", "\0"))  # not split below

    keywords = function.__kwdefaults__ or {}
    arguments.defaults = [default(value) for value in function.__defaults__ or ()]
    arguments.kw_defaults = [
        default(keywords[part.arg]) if part.arg in keywords else None
        for part in arguments.kwonlyargs
    ]
    return [part.replace("\0", " ") for part in ast.unparse(arguments).split(", ") if part]


def _check_self_contained(tree: ast.Module, function: FunctionType) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Global | ast.Nonlocal):
            raise Unwritable(
                f"{function.__qualname__} assigns the outer variable {node.names[0]}. "
                "Keep that state in the module, or pass it in"
            )
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", alias.name) or alias.name for alias in node.names]
            own = [n for n in names if n in sys.modules and not is_installed(sys.modules[n])]
            if own or (isinstance(node, ast.ImportFrom) and node.level):
                raise Unwritable(
                    f"{function.__qualname__} imports {names[0]} in its body. "
                    "Move that import to the top of its file"
                )
