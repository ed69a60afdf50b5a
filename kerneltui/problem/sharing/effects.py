"""What a top-level statement may change besides the names that it binds.

`SIZES.append(3)` and `torch.set_default_dtype(...)` define nothing, yet a problem may need them.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from kerneltui.problem.sharing.pieces import (
    INSTALLED,
    Chain,
    Definition,
    Piece,
    Program,
    Reference,
    chain_of,
    global_names,
)

ENVIRONMENT = "$"  # in the place of a file, for what code reaches by a string: a variable, a path
ANYTHING = Reference(INSTALLED, "torch")
OPERATORS = Reference(ENVIRONMENT, "ops")  # what `torch.ops` holds

_ONLY_REPORTS = ("print", "debug", "info", "warn", "warning", "error", "exception", "log", "write")
# A call whose result is kept is taken to change nothing, unless its name says so.
_CHANGES = re.compile(
    r"(pop|set|add|append|extend|update|register|load_|manual_seed|seed).*|.*[^_]_"
)
_REGISTERS = {"library", "Library", "custom_op", "triton_op", "load_inline", "load_library", "load"}


@dataclass(frozen=True)
class _Change:
    target: ast.expr
    call: ast.Call | None = None
    is_statement: bool = True


class Effects:
    """Finds what the statements of a program may change."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def of(self, piece: Piece) -> set[tuple[str, str]]:
        """Each as a file and a name. A member counts as the thing that holds it."""
        changed = list(self._changed(piece.file, piece.node, set()))
        if _registers_operators(self._program, piece):
            changed.append(OPERATORS)
        if isinstance(piece.node, ast.ClassDef):
            changed += self._watching_bases(piece.file, piece.node)
        return {(reference.file, reference.name) for reference in changed}

    def _changed(self, file: str, node: ast.AST, seen: set[object]) -> Iterator[Reference]:
        for change in _changes(node):
            yield from self._of_change(file, change, node, global_names(node), seen)
            yield from self._files_made(file, change)

    def _of_change(
        self, file: str, change: _Change, code: ast.AST, outer: set[str], seen: set[object]
    ) -> Iterator[Reference]:
        chain, call = _root(change.target), change.call
        if not chain or (call and chain[-1] in _ONLY_REPORTS):
            return
        if chain in (("exec",), ("globals",)):
            yield ANYTHING
        elif chain == ("setattr",) and call:
            yield from self._holders(file, call.args[:1], seen)
        is_change = change.is_statement or bool(_CHANGES.fullmatch(chain[-1]))
        if is_change and (not call or chain[1:]):  # `for layer in LAYERS: layer.eval()`
            yield from self._holders(file, _sources(code, chain[0]), seen)
        for found in self._program.resolved(file, chain) if chain[0] in outer else ():
            if found.file == INSTALLED:
                yield from _installed(found, change) if is_change else ()
                continue
            if call:
                arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
                yield from self._called(file, found, arguments, seen)
            if is_change and (found.members or not call):
                yield from self._held(found, seen)

    def _files_made(self, file: str, change: _Change) -> Iterator[Reference]:
        """As when a solution writes its CUDA source out. Other code names the same path."""
        match change.call:
            case ast.Call(ast.Attribute(path, "write_text" | "write_bytes" | "mkdir")):
                pass
            case ast.Call(ast.Attribute(attr="makedirs"), [path, *_]):
                pass
            case ast.Call(ast.Name("open"), [path, ast.Constant("w" | "wb" | "a"), *_]):
                pass
            case _:
                return
        for found in self._program.references(file, path):
            yield from (
                self._held(found, set()) if self._program.bindings(found.file, found.name) else ()
            )
        texts = (part.value for part in ast.walk(path) if isinstance(part, ast.Constant))
        yield from (Reference(ENVIRONMENT, str(text)) for text in texts)

    def _called(
        self, file: str, callee: Reference, arguments: list[ast.expr], seen: set[object]
    ) -> Iterator[Reference]:
        for piece in self._program.bindings(callee.file, callee.name):
            if not isinstance(piece.node, Definition):
                continue
            wanted = (*callee.members[:1], "__init__", "__post_init__")
            for function in ast.walk(piece.node):
                is_run = (
                    isinstance(piece.node, ast.FunctionDef)
                    or getattr(function, "name", "") in wanted
                )
                if isinstance(function, ast.FunctionDef) and is_run:
                    if _changes_an_argument(function):
                        yield from self._holders(file, arguments, seen)
                    if function not in seen:
                        seen.add(function)
                        yield from self._run(piece.file, function, seen)

    def _run(self, file: str, function: ast.FunctionDef, seen: set[object]) -> Iterator[Reference]:
        outer = global_names(function)
        for statement in function.body:
            for change in _changes(statement):
                yield from self._of_change(file, change, function, outer, seen)
                yield from self._files_made(file, change)
        for part in ast.walk(function):
            if isinstance(part, ast.Global):
                yield from (Reference(file, name) for name in part.names)

    def _holders(self, file: str, values: list[ast.expr], seen: set[object]) -> Iterator[Reference]:
        for value in values:
            if isinstance(value, ast.Tuple | ast.List):
                yield from self._holders(file, value.elts, seen)
            elif chain := _root(value):
                for found in self._program.resolved(file, chain):
                    yield from self._held(found, seen) if found.file != INSTALLED else ()

    def _held(self, found: Reference, seen: set[object]) -> Iterator[Reference]:
        """It, unless it is only an import, and what it is another name for."""
        pieces = self._program.bindings(found.file, found.name)
        if not pieces or not all(isinstance(piece.node, ast.alias) for piece in pieces):
            yield found
        for piece in set(pieces) - seen:
            seen.add(piece)
            value = getattr(piece.node, "value", None)
            if value and (chain_of(value) or isinstance(value, ast.Subscript)):
                yield from self._holders(piece.file, [value], seen)

    def _watching_bases(self, file: str, kind: ast.ClassDef) -> Iterator[Reference]:
        """A base class may keep a list of its subclasses."""
        for base in self._holders(file, kind.bases, set()):
            for piece in self._program.bindings(base.file, base.name):
                if re.search("__init_subclass__|metaclass=", ast.unparse(piece.node)):
                    hook = Reference(base.file, base.name, ("__init_subclass__",))
                    yield from (base, *self._called(file, hook, [], set()))
            yield Reference(ENVIRONMENT, "__subclasses__")


def _changes(node: ast.AST) -> Iterator[_Change]:
    """In the code that runs with it, which a function's body does not."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Lambda():
            return
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            for decorator in node.decorator_list:
                yield _Change(decorator, ast.Call(decorator, [], []), is_statement=False)
            children = list(node.body) if isinstance(node, ast.ClassDef) else []
        case ast.Expr(value=ast.Call() as call):
            yield _Change(call.func, call)
            children = list(ast.iter_child_nodes(call))
        case ast.Call():
            yield _Change(node.func, node, is_statement=False)
        case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
            yield _Change(node)
    for child in children:
        yield from _changes(child)


def _root(node: ast.expr) -> Chain:
    """`a.b[i].c()` is within `a.b`."""
    match node:
        case _ if chain := chain_of(node):
            return chain
        case ast.Call(func=holder):
            return _root(holder)
        case ast.Subscript(value=holder):
            return (*start, "[]") if (start := _root(holder)) else ()
        case ast.Attribute(value=holder, attr=name):
            start = _root(holder)
            return (*start, name) if start and start != ("globals",) else start
    return ()


def _sources(code: ast.AST, name: str) -> list[ast.expr]:
    """What the variable of a loop is taken from."""
    loops = (part for part in ast.walk(code) if isinstance(part, ast.For | ast.comprehension))
    return [loop.iter for loop in loops if name in re.findall(r"\w+", ast.unparse(loop.target))]


def _changes_an_argument(function: ast.FunctionDef) -> bool:
    names = {part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)}
    changes = (change for part in function.body for change in _changes(part) if change.is_statement)
    return any(
        (chain := _root(change.target))
        and (chain == ("setattr",) or (chain[1:] and chain[0] in names - {"self", "cls"}))
        for change in changes
    )


def _installed(found: Reference, change: _Change) -> Iterator[Reference]:
    if found.name != "os":
        yield found
    elif found.members[:1] in (("environ",), ("putenv",)):
        code = change.call or change.target
        for part in ast.walk(code):
            if isinstance(part, ast.Constant | ast.keyword):
                yield Reference(ENVIRONMENT, str(getattr(part, "arg", part.value)))
    elif found.members == ("chdir",):
        yield ANYTHING


def _registers_operators(program: Program, piece: Piece) -> bool:
    running = [change.target for change in _changes(piece.node)]
    return any(
        found.file == INSTALLED
        and found.name == "torch"
        and found.members != ("load",)
        and _REGISTERS.intersection(found.members)
        for target in running
        if (chain := _root(target))
        for found in program.resolved(piece.file, chain)
    )
