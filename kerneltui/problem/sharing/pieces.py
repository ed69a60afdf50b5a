"""Python files as the pieces that can be kept or left out, and what each name in them refers to."""

import ast
import re
import symtable
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import TypeGuard

from kerneltui.problem.source import parse_python

Chain = tuple[str, ...]  # a.b["c"] is ("a", "b", "c")
Branching = ast.If | ast.Try | ast.TryStar
Importing = ast.Import | ast.ImportFrom
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

INSTALLED = ""  # in the place of a file
STAR = "*"
_LONGEST_EXPRESSION = 200  # in a string, as for `eval`


@dataclass(frozen=True)
class Reference:
    """A top-level name of a file, or of the installed packages, and the members read from it."""

    file: str
    name: str  # empty for the module as a whole
    members: Chain = ()


@dataclass(eq=False)
class Piece:
    """A top-level statement, or one name of an import or of an assignment of several."""

    file: str
    statement: ast.stmt
    node: ast.AST  # the statement, an alias, or one of the values
    binds: frozenset[str]
    within: tuple[Branching, ...]

    @cached_property
    def code(self) -> list[ast.AST]:
        """What runs for it: itself, and the conditions that it stands under."""
        tests = [block.test for block in self.within if isinstance(block, ast.If)]
        caught = [h.type for b in self.within for h in getattr(b, "handlers", ()) if h.type]
        return [*tests, *caught, *([] if isinstance(self.node, ast.alias) else [self.node])]


class Program:
    """Files that may import each other."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.trees = {name: parse_python(text, name) for name, text in files.items()}
        self.pieces = {
            name: list(_pieces(name, tree.body, ())) for name, tree in self.trees.items()
        }
        self._bindings: dict[tuple[str, str], list[Piece]] = {}
        for file, pieces in self.pieces.items():
            for piece in pieces:
                for name in piece.binds:
                    self._bindings.setdefault((file, name), []).append(piece)

    def bindings(self, file: str, name: str) -> list[Piece]:
        return self._bindings.get((file, name), [])

    def references(self, file: str, node: ast.AST) -> Iterator[Reference]:
        """All that this code reads from outside itself, with each import on the way."""
        outer, inner = global_names(node), list(imports_in(node))
        for chain in _chains(node):
            if chain[0] in outer:
                yield from self.resolved(file, chain)
            for statement, alias in inner:
                if bound_name(alias) == chain[0]:
                    yield from self._imported(file, statement, alias, chain[1:], ())
        for statement, alias in inner:  # it must be there, even if nothing reads it
            yield from self._imported(file, statement, alias, ("__name__",), ())

    def resolved(
        self, file: str, chain: Chain, seen: Sequence[Reference] = ()
    ) -> Iterator[Reference]:
        own = Reference(file, chain[0], chain[1:])
        if any((file, chain[0]) == (other.file, other.name) for other in seen):
            return
        yield own
        stars = [] if chain[0].startswith("__") else self.bindings(file, STAR)
        for piece in (*self.bindings(file, chain[0]), *stars):
            if isinstance(piece.node, ast.alias) and isinstance(piece.statement, Importing):
                rest = chain if STAR in piece.binds else chain[1:]
                found = list(self._imported(file, piece.statement, piece.node, rest, [*seen, own]))
                if STAR not in piece.binds:
                    yield from found
                elif any(self.bindings(other.file, other.name) for other in found):
                    yield from (Reference(file, STAR), *found)
                elif not self.bindings(file, chain[0]):
                    yield from (other for other in found if other.file == INSTALLED)

    def files_of(self, file: str, statement: Importing, alias: ast.alias) -> list[str]:
        """Those of ours that this import runs."""
        path = _module_path(file, statement, alias)
        path += (alias.name,) if isinstance(statement, ast.ImportFrom) else ()
        return [found for end in range(len(path) + 1) if (found := self._file(path[:end]))]

    def _imported(
        self,
        file: str,
        statement: Importing,
        alias: ast.alias,
        members: Chain,
        seen: Sequence[Reference],
    ) -> Iterator[Reference]:
        path = _module_path(file, statement, alias)
        if isinstance(statement, ast.Import) and not alias.asname:
            path = path[:1]
        elif isinstance(statement, ast.ImportFrom) and alias.name != STAR:
            members = (alias.name, *members)
        if path and not self._is_ours(path[:1]):
            yield Reference(INSTALLED, path[0], (*path[1:], *members))
            return
        while True:  # a package's member is one of its own names, or a module in it
            if (module := self._file(path)) and not members:
                yield Reference(module, "")
            elif module:
                yield from self.resolved(module, members, seen)
            if not members or not self._is_ours((*path, members[0])):
                return
            path, members = (*path, members[0]), members[1:]

    def _file(self, path: Chain) -> str | None:
        names = ("/".join([*path, "__init__.py"]), "/".join(path) + ".py")
        return next((name for name in names if name in self.trees), None)

    def _is_ours(self, path: Chain) -> bool:
        folder = "/".join(path) + "/"
        return bool(self._file(path)) or any(name.startswith(folder) for name in self.trees)


def is_script_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in (
        "__name__ == '__main__'",
        "'__main__' == __name__",
    )


def blocks_of(statement: Branching) -> list[list[ast.stmt]]:
    if isinstance(statement, ast.If):
        return [statement.body, statement.orelse]
    handlers = (handler.body for handler in statement.handlers)
    return [statement.body, *handlers, statement.orelse, statement.finalbody]


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def imports_in(node: ast.AST) -> Iterator[tuple[Importing, ast.alias]]:
    for part in ast.walk(node):
        if isinstance(part, Importing):
            yield from ((part, alias) for alias in part.names)


def chain_of(node: ast.AST) -> Chain:
    """Empty unless it is a name, with members that are spelled out."""
    match node:
        case ast.Name(id=name):
            return (name,)
        case (
            ast.Call(
                func=ast.Attribute(value=holder, attr="get"), args=[ast.Constant(str(name)), *_]
            )
            | ast.Attribute(value=holder, attr=name)
            | ast.Subscript(value=holder, slice=ast.Constant(str(name)))
        ) if start := chain_of(holder):
            return (*start, name)
    return ()


def global_names(node: ast.AST) -> set[str]:
    """A function's own variable is not the file's of the same name."""

    def read(table: symtable.SymbolTable) -> Iterator[str]:
        is_function = isinstance(table, symtable.Function)
        for symbol in table.get_symbols():
            if symbol.is_global() if is_function else symbol.is_referenced():
                yield symbol.get_name()
        for inner in table.get_children():
            yield from read(inner)

    deleted = {n.id for t in getattr(node, "targets", ()) for n in ast.walk(t) if _is_deleted(n)}
    try:
        return {*read(symtable.symtable(ast.unparse(node), "", "exec")), *deleted}
    except SyntaxError:  # Python says so when it runs the file
        return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def words_in(node: ast.AST) -> Iterator[str]:
    """The names of the members that it may read, as attributes, as keys or by `getattr`."""
    match node:
        case ast.Expr(value=ast.Constant()):  # a docstring
            return
        case ast.Dict(values=values):  # its keys are defined there, not read
            for value in values:
                yield from words_in(value)
            return
        case ast.Attribute(attr=word, ctx=ast.Load()):
            yield word
        case ast.Constant(value=str(text)) if len(text) <= _LONGEST_EXPRESSION:
            yield from (text, *re.findall(r"\w+", text))
    for child in ast.iter_child_nodes(node):
        yield from words_in(child)


def _is_deleted(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del)


def _chains(node: ast.AST) -> Iterator[Chain]:
    if chain := chain_of(node):
        yield chain
        for part in ast.walk(node):  # the default of a `get`
            for argument in part.args[1:] if isinstance(part, ast.Call) else ():
                yield from _chains(argument)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _chains(child)


def _module_path(file: str, statement: Importing, alias: ast.alias) -> Chain:
    if isinstance(statement, ast.Import):
        return tuple(alias.name.split("."))
    base = PurePosixPath(file).parts[: -statement.level] if statement.level else ()
    return (*base, *filter(None, (statement.module or "").split(".")))


def _pieces(file: str, body: list[ast.stmt], within: tuple[Branching, ...]) -> Iterator[Piece]:
    for statement in body:
        parts: list[tuple[ast.AST, Sequence[str]]]
        match statement:
            case ast.If() | ast.Try() | ast.TryStar():
                for block in blocks_of(statement)[is_script_guard(statement) :]:
                    yield from _pieces(file, block, (*within, statement))
                continue
            case ast.Import() | ast.ImportFrom():
                parts = [(alias, [bound_name(alias)]) for alias in statement.names]
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)) if len(
                names
            ) == len(values) and all(isinstance(name, ast.Name) for name in names):
                parts = [(v, list(_bound(n))) for n, v in zip(names, values, strict=True)]
            case _:
                parts = [(statement, list(_bound(statement)))]
        yield from (Piece(file, statement, node, frozenset(new), within) for node, new in parts)


def _bound(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.alias():
            yield bound_name(node)
        case ast.Name(id=name, ctx=ast.Store()):
            yield name
        case ast.Lambda():
            return
        case ast.comprehension():
            return
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _bound(child)
