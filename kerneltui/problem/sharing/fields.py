"""Text in a field of a record, such as a dataclass or a dict, that no code reads.

A run cannot tell what a branch for a GPU or for another size reads, so each string is followed
through the code, by the names that it is stored under. The code cannot tell what a library reads,
so `sources.read_part` confirms each finding by a run.
"""

import ast
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from kerneltui.problem.sharing.pieces import chain_of, global_names, words_in
from kerneltui.problem.sharing.private import is_plain_word
from kerneltui.problem.source import parse_python

# A place holds values: a global `name`, a local `function name`, every `.member` of a name, the
# arguments of every `method()` of a name, or one of these.
_READ = "<read>"
_LIBRARY = "<library>"  # which may read a record's plain words, such as "sdpa", on a GPU alone
_KEY, _ATTRIBUTE = "[]", "."  # the two ways to look a field up

_RECORD_MAKERS = ("SimpleNamespace", "Namespace", "replace", "_replace")
_CARRIERS = ("field", "getenv", "str", "copy", "deepcopy", "super", "isinstance")
_PLAIN_BASES = ("Module", "NamedTuple", "BaseModel", "BaseSettings")  # they read no field


class Text(NamedTuple):
    """Where a string stands. Trimming its file does not change this."""

    file: str
    line: int
    field: str


def unread_texts(
    files: Mapping[str, str], roots: Iterable[str], *, will_run: bool = True
) -> dict[Text, list[ast.expr]]:
    """`roots` are the global names that kerneltui reads.

    Unless a run will confirm them, they include no text of a record that a library is given.
    """
    walk = _Walk({name: parse_python(text, name) for name, text in files.items()}, roots)

    def is_read(text: Text, node: ast.expr, place: str) -> bool:
        return walk.flow.is_read(place, not will_run or is_plain_word(text.field, node))

    return {
        text: [node for node, _ in found]
        for text, found in walk.texts.items()
        if not any(is_read(text, *each) for each in found)
    }


class _Flow:
    """The places that each place's values may go to."""

    def __init__(self) -> None:
        self._next: dict[str, set[str]] = defaultdict(set)
        self._fields: dict[str, tuple[str, str]] = {}  # each one's record, and how it is looked up
        self._lookups: dict[tuple[str, str], str] = {}
        self._numbers = itertools.count()

    def link(self, place: str, *onward: str) -> str:
        self._next[place].update(onward)
        return place

    def fork(self, *onward: str) -> str:
        """A new place, which is named after the first that it leads to."""
        return self.link(f"{next(self._numbers)} {''.join(onward[:1])}", *onward)

    def field(self, name: str, record: str, lookup: str) -> str:
        place = self.fork(f".{name}")
        self._fields[place] = record, lookup
        return place

    def any_field(self, lookup: str, into: str) -> str:
        """A place for the records whose field is chosen at run time, and then goes to `into`."""
        place = self.fork()
        self._lookups[place, lookup] = into
        return place

    def follow_lookups(self) -> None:
        while found := [
            (field, into)
            for field, (record, lookup) in self._fields.items()
            for place in self._reached(record)
            if (into := self._lookups.get((place, lookup))) and into not in self._next[field]
        ]:
            for field, into in found:
                self.link(field, into)

    def is_read(self, place: str, by_libraries: bool) -> bool:
        reached = self._reached(place)
        records = (self._fields[field][0] for field in reached & self._fields.keys())
        is_handed = by_libraries and any(_LIBRARY in self._reached(each) for each in records)
        return is_handed or _READ in reached

    def _reached(self, place: str) -> set[str]:
        reached, waiting = set(), [place]
        while waiting:
            if (place := waiting.pop()) not in reached:
                reached.add(place)
                waiting += self._next[place]
        return reached


@dataclass(frozen=True)
class _Scope:
    file: str
    owner: str  # the module or class whose body this is, or that a method belongs to
    function: str = ""  # the outermost
    globals: frozenset[str] = frozenset()
    result: str = ""  # the place for what it returns; empty in the body of a module or class

    def variable(self, name: str) -> str:
        return f"{self.function} {name}" if self.function and name not in self.globals else name


class _Walk:
    """Fills a flow from a program's code. What it does not know counts as a read."""

    def __init__(self, trees: Mapping[str, ast.Module], roots: Iterable[str]) -> None:
        self.flow = flow = _Flow()
        self.texts: dict[Text, list[tuple[ast.expr, str]]] = defaultdict(list)
        self._handed = flow.fork(_READ, _LIBRARY)
        self._modules = {PurePosixPath(file).stem for file in trees}
        self._called = {"forward", *(word for tree in trees.values() for word in words_in(tree))}
        defined = [pair for tree in trees.values() for pair in _definitions(tree)]
        counts = Counter(name for name, _ in defined)
        self._own = {name: node for name, node in defined if counts[name] == 1}
        for file, tree in trees.items():
            module = PurePosixPath(file).stem
            self._scope = _Scope(file, flow.link(module, f".{module}", "globals"))
            self._visit(tree, _READ)
        for root in roots:
            flow.link(root, _READ, *([flow.any_field(_KEY, _READ)] if root.isupper() else []))
        flow.link("get_init_inputs", *self._parameters("Model").values())
        for maker in ("get_inputs", "get_input_kinds"):
            flow.link(maker, flow.any_field(_KEY, _READ), _LIBRARY)
        flow.follow_lookups()

    def _visit_all(self, nodes: Iterable[ast.AST | None], into: str) -> None:
        for node in filter(None, nodes):
            self._visit(node, into)

    def _visit(self, node: ast.AST, into: str) -> None:
        """Notes that the value of `node` goes to the place `into`."""
        flow = self.flow
        match node:
            case ast.Constant(str() | bytes()) | ast.JoinedStr():
                self._text(node, into)
            case ast.Name(name):
                flow.link(self._scope.variable(name), into)
            case ast.Attribute(record, "__dict__"):
                self._visit(record, self._as_dict(into))
            case ast.Attribute(record, name) | ast.Subscript(record, ast.Constant(str(name))):
                flow.link(f".{name}", into)
                self._visit(record, self._handed if name in ("items", "values") else _READ)
            case ast.Subscript(record, key):
                self._visit(record, flow.fork(into, flow.any_field(_KEY, into)))
                self._visit(key, _READ)
            case ast.Call():
                self._call(node, into)
            case ast.Dict(keys, values):
                self._dict(zip(keys, values, strict=True), into)
            case ast.List() | ast.Tuple() | ast.BinOp() | ast.Lambda() | ast.Starred():
                self._visit_all(ast.iter_child_nodes(node), into)
            case ast.IfExp(test, one, other):
                self._visit(test, _READ)
                self._visit_all([one, other], into)
            case ast.BoolOp(values=[*tested, last]):
                self._visit_all(tested, flow.fork(_READ, into))
                self._visit(last, into)
            case _:
                self._statement(node)

    def _statement(self, node: ast.AST) -> None:
        match node:
            case (
                ast.Expr(ast.Constant())
                | ast.AnnAssign(value=None)
                | ast.Assign(value=ast.Call(ast.Name("namedtuple")))
            ):
                pass  # these name fields, and read none
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                for target, value in zip(targets, values, strict=True):
                    self._visit(value, self._target(target))
            case ast.Assign(targets, value):
                self._visit(value, self.flow.fork(*map(self._target, targets)))
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._visit(value, self._target(target))
            case ast.Return(ast.expr() as value):
                self._visit(value, self._scope.result)
            case ast.FunctionDef():
                self._function(node)
            case ast.ClassDef():
                self._class(node)
            case ast.alias(name, str(other)):
                self.flow.link(name, self._scope.variable(other))
            case _:
                self._visit_all(ast.iter_child_nodes(node), _READ)
        match node:
            case (
                ast.For(target, value)
                | ast.comprehension(target, value)
                | ast.NamedExpr(target, value)
            ):
                self._visit(value, self._target(target))

    def _text(self, node: ast.Constant | ast.JoinedStr, into: str) -> None:
        if getattr(node, "value", True):
            field = into.rpartition(" ")[2].lstrip(".")
            self.texts[Text(self._scope.file, node.lineno, field)].append((node, into))
        for part in getattr(node, "values", ()):
            if isinstance(part, ast.FormattedValue):
                self._visit_all([part.value, part.format_spec], into)
        for word in words_in(node):  # it may name a field, as for `attrgetter` or `eval`
            self.flow.link(f".{word}", into)

    def _target(self, target: ast.expr) -> str:
        """The place that an assignment fills."""
        flow, scope = self.flow, self._scope
        match target:
            case ast.Name(name) if scope.result:
                return scope.variable(name)
            case ast.Name(name):
                return flow.link(flow.field(name, scope.owner, _ATTRIBUTE), scope.variable(name))
            case ast.Attribute(record, name):
                return flow.field(name, self._record(record), _ATTRIBUTE)
            case ast.Subscript(record, ast.Constant(str(name))) if "environ" not in chain_of(
                record
            ):
                return flow.field(name, self._record(record), _KEY)
        self._visit(target, _READ)
        return self._handed

    def _record(self, node: ast.expr) -> str:
        """The place of a record that is being changed."""
        self._visit(node, _READ)
        match chain_of(node):
            case ("self",):
                return self._scope.owner
            case (name,):
                return self._scope.variable(name)
            case (*_, name):
                return f".{name}"
        return _LIBRARY

    def _dict(self, items: Iterable[tuple[ast.expr | None, ast.expr]], into: str) -> None:
        for key, value in items:
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                self._visit(value, self.flow.field(key.value, into, _KEY))
            else:
                self._visit_all([key], _READ)
                self._visit(value, into)

    def _as_dict(self, into: str) -> str:
        return self.flow.any_field(_ATTRIBUTE, self.flow.field("", into, _KEY))

    def _call(self, call: ast.Call, into: str) -> None:
        flow, name = self.flow, _last_name(call.func)
        base: ast.expr | None = getattr(call.func, "value", None)
        match name, [*filter(None, [base]), *call.args]:
            case "get" | "pop" | "getattr", [record, ast.Constant(str(key)), *defaults]:
                self._visit_all([ast.Attribute(record, key), *defaults], into)
            case "get" | "pop" | "getattr", [record, key, *defaults]:
                found = flow.any_field(_ATTRIBUTE if name == "getattr" else _KEY, into)
                self._visit(record, flow.fork(_READ, into, found))
                self._visit(key, _READ)
                self._visit_all(defaults, into)
            case _ if name in self._own and (not base or _last_name(base) in self._modules):
                self._own_call(name, call, into)
            case "vars" | "asdict" | "_asdict" | "globals", records:
                self._visit_all([call.func, *records], self._as_dict(into))
            case "dict" | "update", _:
                into = self._record(base) if base else into
                self._dict([(ast.Constant(k.arg), k.value) for k in call.keywords], into)
                self._visit_all(call.args, into)
            case _, values if name in _CARRIERS:
                self._visit_all([*values, *(each.value for each in call.keywords)], into)
            case _ if name in (*_RECORD_MAKERS, "__init__") or name[:1].isupper():
                made = into if name in _RECORD_MAKERS else _LIBRARY
                self._visit(call.func, flow.fork(_READ, into))
                self._visit_all(call.args, flow.fork(into, made))
                for each in call.keywords:
                    field = flow.field(each.arg, made, _ATTRIBUTE) if each.arg else made
                    self._visit(each.value, field)
            case _:
                self._visit(call.func, flow.fork(_READ, into))
                methods = (name, "forward") if base and _last_name(base) == "self" else (name,)
                given = flow.fork(self._handed, *(f"{method}()" for method in methods))
                self._visit_all(call.args, given)
                for each in call.keywords:
                    self._visit(each.value, given if each.arg else flow.any_field(_KEY, _READ))

    def _own_call(self, name: str, call: ast.Call, into: str) -> None:
        flow, parameters = self.flow, self._parameters(name)
        flow.link(name, into)
        rest = parameters.pop("**", name)
        is_spread = any(isinstance(value, ast.Starred) for value in call.args)
        places = [] if is_spread else [*parameters.values()]
        for value, place in itertools.zip_longest(call.args, places[: len(call.args)]):
            self._visit(value, place or flow.fork(self._handed, *parameters.values()))
        for each in call.keywords:
            if each.arg:
                self._visit(
                    each.value, parameters.get(each.arg) or flow.field(each.arg, rest, _KEY)
                )
            else:
                self._visit(each.value, rest)
                for parameter, place in parameters.items():
                    flow.link(f".{parameter}", place)

    def _parameters(self, name: str) -> dict[str, str]:
        """The place of each argument of one of the program's functions or classes."""
        node, scope = self._own.get(name), name
        if isinstance(node, ast.ClassDef):
            methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
            if "__init__" not in methods:
                bases = {_last_name(base) for base in node.bases} - {name}
                inherited = {k: v for base in bases for k, v in self._parameters(base).items()}
                fields = (each.target for each in node.body if isinstance(each, ast.AnnAssign))
                names = map(_last_name, fields)
                return inherited | {each: self.flow.field(each, name, _ATTRIBUTE) for each in names}
            node, scope = methods["__init__"], f"{name}.__init__"
        if isinstance(node, ast.FunctionDef):
            given = node.args
            ordered = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs)
            places = {a.arg: f"{scope} {a.arg}" for a in ordered if a and a.arg != "self"}
            if given.vararg:  # the positions that follow are all its own
                places = {each: self.flow.link(at, self._handed) for each, at in places.items()}
            return places | ({"**": f"{scope} {given.kwarg.arg}"} if given.kwarg else {})
        words = filter(str.isidentifier, words_in(node)) if node else ()  # of a namedtuple
        return {each: self.flow.field(each, name, _ATTRIBUTE) for each in words}

    def _function(self, function: ast.FunctionDef) -> None:
        outer, given = self._scope, function.args
        self._visit_all(function.decorator_list, _READ)
        is_method = not outer.result and outer.owner not in self._modules
        if outer.function:
            inner = replace(outer, result=self._handed)
        else:
            name = f"{outer.owner}.{function.name}" if is_method else function.name
            result = self.flow.fork(f".{function.name}", _READ if is_method else name)
            inner = _Scope(outer.file, outer.owner, name, frozenset(global_names(function)), result)
        defaults = [
            *zip(
                reversed([*given.posonlyargs, *given.args]), reversed(given.defaults), strict=False
            ),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        for parameter, default in defaults:
            self._visit_all([default], inner.variable(parameter.arg))
        names = (each.arg for each in ast.walk(given) if isinstance(each, ast.arg))
        self.flow.link(f"{function.name}()", *(inner.variable(n) for n in names if n != "self"))
        if is_method:
            self.flow.link(outer.owner, inner.variable("self"), inner.variable("cls"))
        self._scope = inner
        self._visit_all(function.body, _READ)
        self._scope = outer

    def _class(self, kind: ast.ClassDef) -> None:
        outer = self._scope
        self._visit_all([*kind.decorator_list, *kind.keywords], _READ)
        self._visit_all(kind.bases, kind.name)
        is_librarys = any(_last_name(b) not in (*_PLAIN_BASES, *self._own) for b in kind.bases)
        self.flow.link(kind.name, *([_LIBRARY] if is_librarys else []))
        self._scope = replace(outer, owner=kind.name, result="")
        for node in kind.body:
            name = node.name if isinstance(node, ast.FunctionDef) else "__"
            if is_librarys or name.startswith("__") or name in self._called:
                self._visit(node, _READ)
        self._scope = outer


def _definitions(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    for node in tree.body:
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                yield name, node
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("namedtuple"), [_, fields])):
                yield name, fields


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))
