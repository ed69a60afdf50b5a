"""Which pieces of a program its entry points need. Nothing here runs it."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator

from kerneltui.problem.sharing.effects import ENVIRONMENT, OPERATORS, Effects
from kerneltui.problem.sharing.pieces import (
    INSTALLED,
    STAR,
    Definition,
    Importing,
    Piece,
    Program,
    Reference,
    chain_of,
    imports_in,
    words_in,
)
from kerneltui.problem.sharing.private import is_plain_word, is_private, members_of, private_strings
from kerneltui.records.text import is_secret_name

# Their settings reach a problem that never names them.
_AMBIENT_PACKAGES = ("torch", "triton", "numpy", "random", "sys", "warnings")
_AMBIENT_VARIABLES = re.compile(
    r"(PY)?TORCH|TRITON|CU[A-Z]+(_|$)|NV|OMP_|MKL_|HF_|TRANSFORMERS_|LD_|(PATH|CC|CXX|MAX_JOBS)$"
)
_RECORD_MAKERS = ("dict", "SimpleNamespace", "Namespace")


class Reach:
    """What is kept of a program."""

    def __init__(self, program: Program, mains: Iterable[str], roots: Iterable[Reference]) -> None:
        self.program, self.mains = program, set(mains)
        self.kept: set[Piece] = set()
        self.files: set[str] = set()
        self.acting: set[str] = set()  # files that must be run for what they change
        self.members: dict[tuple[str, str], set[str]] = {}  # by used name; "" for all of it
        self._words: set[str] = set()
        self._loaded: set[str] = set()
        self._opened: set[str] = set()  # modules whose members are looked up at run time
        self._effects: dict[Piece, set[tuple[str, str]]] = {}
        self._waiting: list[Piece] = []
        for main in self.mains:
            self.files.add(main)
            self._load(main)
        for root in roots:
            self._use(program.resolved(root.file, (root.name,)))
        while True:
            while self._waiting:
                self._follow(self._waiting.pop())
            for file in sorted(self._loaded):
                self._keep(
                    p for p in program.pieces[file] if p not in self.kept and self._is_due(p)
                )
            if not self._waiting:
                break

    def is_used(self, file: str, name: str) -> bool:
        return (file, name) in self.members

    def must_run(self, piece: Piece) -> bool:
        """An import that binds nothing of use, of a file that changes something that is."""
        waiting, seen = list(self._files_of(piece)), set()
        while waiting:
            if (file := waiting.pop()) not in seen:
                seen.add(file)
                waiting += [f for p in self.program.pieces[file] for f in self._files_of(p)]
        return not self.acting.isdisjoint(seen - {piece.file}) or (
            bool(seen) and self._is_tried(piece)
        )

    def unread_values(self, piece: Piece) -> Iterator[ast.expr]:
        """Text in the fields of a used class, dict or namespace that nothing reads."""
        record = getattr(piece.node, "value", piece.node)
        read = {
            member for name in piece.binds for member in self.members.get((piece.file, name), ())
        }
        read.discard("__name__")  # an import only needs it to be there
        fields = dict(members_of(record))
        is_plain = isinstance(record, ast.Dict) or _is_record(record)
        if read and is_plain and read <= fields.keys():  # and it is never handed on as a whole
            unread = (v for name, v in fields.items() if name not in read | self._words)
            yield from filter(_is_text, unread)
        if isinstance(piece.node, ast.Assign | ast.AnnAssign | ast.ClassDef):
            for node in _records_in(record):
                if not isinstance(node, ast.Call) or self._makes_a_record(piece.file, node):
                    named = members_of(node)
                    yield from (v for n, v in named if n not in self._words and is_private(n, v))

    def private_methods(self, piece: Piece) -> Iterator[ast.FunctionDef]:
        """A class keeps its methods, but not one that nothing calls and that leads to a key."""
        for method in piece.node.body if isinstance(piece.node, ast.ClassDef) else ():
            if not isinstance(method, ast.FunctionDef) or method.name in ("forward", *self._words):
                continue
            if not method.name.startswith("__") and self._leads_to_a_key(piece.file, method):
                yield method

    def _leads_to_a_key(self, file: str, method: ast.FunctionDef) -> bool:
        waiting: list[tuple[str, ast.AST]] = [(file, method)]
        seen: set[Piece] = set()
        while waiting:
            file, code = waiting.pop()
            if private_strings(code):
                return True
            for found in self.program.references(file, code):
                new = set(self.program.bindings(found.file, found.name)) - seen
                seen |= new
                own = (p for p in new if not isinstance(p.node, ast.alias | ast.ClassDef))
                waiting += [(p.file, p.statement) for p in own]
        return False

    def _makes_a_record(self, file: str, call: ast.Call) -> bool:
        found = self.program.resolved(file, chain_of(call.func) or ("",))
        classes = (p.node for f in found for p in self.program.bindings(f.file, f.name))
        return _is_record(call) or any(
            isinstance(kind, ast.ClassDef) and "__init__" not in ast.unparse(kind)
            for kind in classes
        )

    def _use(self, references: Iterable[Reference]) -> None:
        for found in references:
            key = (found.file, found.name)
            is_new = key not in self.members
            self.members.setdefault(key, set()).add(found.members[0] if found.members else "")
            if found.file == INSTALLED or not is_new:
                continue
            self.files.add(found.file)
            self._load(found.file)
            if not found.name:
                self._opened.add(found.file)
            pieces = self.program.bindings(*key)
            if found.name == STAR:
                pieces = [piece for piece in pieces if self._files_of(piece)]
            self._keep(pieces or self.program.bindings(found.file, "__getattr__"))

    def _keep(self, pieces: Iterable[Piece]) -> None:
        for piece in list(pieces):
            if piece not in self.kept:
                self.kept.add(piece)
                self._waiting.append(piece)

    def _follow(self, piece: Piece) -> None:
        self.files.update([piece.file, *self._files_of(piece)])
        if self._is_ours(piece) and STAR not in piece.binds:  # what it names must be there
            self._use(self.program.resolved(piece.file, (*piece.binds, "__name__")))
        for code in piece.code:
            self._words.update(words_in(code))
            self._use(self.program.references(piece.file, code))
            for statement, alias in imports_in(code):
                for file in self.program.files_of(piece.file, statement, alias):
                    self.files.add(file)
                    self._load(file)
            if re.search(r"(?<![\w.])(globals|eval|exec)\(|modules\[__name__", ast.unparse(code)):
                self._opened.add(piece.file)

    def _load(self, file: str) -> None:
        """Python runs it, so its effects count."""
        if file not in self._loaded:
            self._loaded.add(file)
            for piece in self.program.pieces[file]:
                self._effects[piece] = Effects(self.program).of(piece)
                for other in self._files_of(piece):
                    self._load(other)

    def _is_due(self, piece: Piece) -> bool:
        """Whether it is needed though no name leads to it."""
        if isinstance(piece.node, ast.alias) and not self._is_ours(piece):
            is_needed = (
                STAR in piece.binds or getattr(piece.statement, "module", "") == "__future__"
            )
            is_needed |= OPERATORS.name in self._words or self._is_tried(piece)
            is_plain = piece.file in self.mains and not piece.within
            return piece.file in self.files and (is_needed or is_plain)
        if piece.file in self._opened and (self._words & piece.binds or _is_setting(piece)):
            self._use(f for n in piece.binds for f in self.program.resolved(piece.file, (n,)))
            return True
        if isinstance(piece.node, ast.alias):
            if self.must_run(piece):
                self.files.update([piece.file, *self._files_of(piece)])
                self._keep_conditions(piece)
            return False
        if any(map(self._matters, self._effects[piece])) or self._is_bare_call(piece):
            self.acting.add(piece.file)
            self._use(Reference(piece.file, name) for name in piece.binds)
            return True
        is_step = self._is_tried(piece) and any(
            isinstance(n, ast.Call) for n in ast.walk(piece.node)
        )
        return (is_step and not private_strings(piece.node)) or self._is_check(piece)

    def _keep_conditions(self, piece: Piece) -> None:
        for code in piece.code:
            self._use(self.program.references(piece.file, code))

    def _matters(self, changed: tuple[str, str]) -> bool:
        file, name = changed
        if file == ENVIRONMENT:
            is_ambient = _AMBIENT_VARIABLES.match(name) and not is_secret_name(name)
            return bool(is_ambient) or name in self._words
        if file == INSTALLED and name in (*_AMBIENT_PACKAGES, *sys.stdlib_module_names):
            return name in _AMBIENT_PACKAGES
        return self.is_used(file, name)

    def _is_bare_call(self, piece: Piece) -> bool:
        """Such as `load_dotenv()`. What it changes is unknown, and it has nothing to give away."""
        match piece.node:
            case ast.Expr(value=ast.Call(func=function, args=[], keywords=[])):
                found = self.program.resolved(piece.file, chain_of(function) or ("",))
                return any(reference.file == INSTALLED for reference in found)
        return False

    def _is_tried(self, piece: Piece) -> bool:
        """If it raised, the `try` that it is in would go another way."""
        block = piece.within[-1] if piece.within else None
        if not isinstance(block, ast.Try) or piece.statement not in block.body:
            return False
        others = self.program.pieces[piece.file]
        return not isinstance(piece.node, Definition) and any(
            block in other.within and other in self.kept for other in others
        )

    def _is_check(self, piece: Piece) -> bool:
        """An assertion on used names alone, which `--set` must still meet."""
        if not isinstance(piece.node, ast.Assert | ast.Raise) or piece.file not in self.files:
            return False
        found = (f for code in piece.code for f in self.program.references(piece.file, code))
        read = [(f.file, f.name) for f in found if self.program.bindings(f.file, f.name)]
        return all(key in self.members for key in read) and bool(read or piece.within)

    def _files_of(self, piece: Piece) -> list[str]:
        if isinstance(piece.node, ast.alias) and isinstance(piece.statement, Importing):
            return self.program.files_of(piece.file, piece.statement, piece.node)
        return []

    def _is_ours(self, piece: Piece) -> bool:
        return bool(self._files_of(piece))


def _is_record(node: ast.AST) -> bool:
    if isinstance(node, ast.ClassDef):
        return not node.bases
    chain = chain_of(node.func) if isinstance(node, ast.Call) else ()
    return bool(chain) and chain[-1] in _RECORD_MAKERS


def _records_in(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _records_in(child)


def _is_text(value: ast.expr) -> bool:
    return any(isinstance(n, ast.Constant) and isinstance(n.value, str) for n in ast.walk(value))


def _is_setting(piece: Piece) -> bool:
    """A number, a flag or a short word, which a library may read from a module that it is given."""
    value = piece.node if isinstance(piece.node, ast.expr) else getattr(piece.node, "value", None)
    if not piece.binds or value is None or any(isinstance(n, ast.Call) for n in ast.walk(value)):
        return False
    constants = (node for node in ast.walk(value) if isinstance(node, ast.Constant))
    texts = (node for node in constants if isinstance(node.value, str | bytes))
    is_word = all(is_plain_word("", text) for text in texts)
    return is_word and not any(map(is_secret_name, piece.binds)) and not private_strings(value)
