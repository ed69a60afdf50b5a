"""A plan's expressions, worked out as far as they can be before the kernel is called.

This follows plan/expressions.py case by case. What is an error there is `FAIL` here, since
it may lie in a branch that is never taken.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from kerneltui.export import formulas
from kerneltui.export.formulas import FAIL, Formula, Variable, joined, operation, product
from kerneltui.plan.expressions import parse
from kerneltui.plan.parse import Expression
from kerneltui.records.problem import DTYPE_BYTES

_OPERATORS: dict[type[ast.AST], str] = {
    **{node: name for name, node in formulas.BINARY.items()},
    **{node: name for name, node in formulas.UNARY.items()},
    **{node: name for name, node in formulas.COMPARISONS.items()},
    ast.Is: "==",
    ast.IsNot: "!=",
}


@dataclass(frozen=True)
class View:
    """A tensor, or a leading slice of one."""

    tensor: str
    dtype: str
    shape: tuple[Formula, ...]
    offset: Formula = 0  # in bytes


@dataclass(frozen=True)
class MapName:
    name: str


@dataclass(frozen=True)
class Choice:
    """One of several things that are not all numbers. `operator` is `if` or `pick`."""

    operator: str
    selector: Formula
    options: tuple["Symbol", ...]


@dataclass(frozen=True)
class _Spelling:
    """The start of a longer name, such as `self.net[0]`."""

    text: str


Symbol = Formula | None | View | MapName | Choice | _Spelling | tuple["Symbol", ...]


def fold(expression: Expression, names: Mapping[str, Symbol]) -> Symbol:
    return _Folder(names).value(parse(expression)) if isinstance(expression, str) else expression


def number(symbol: Symbol) -> Formula:
    return measured(symbol, lambda leaf: leaf if isinstance(leaf, Formula) else FAIL)


def truth(symbol: Symbol) -> Formula:
    return measured(symbol, lambda leaf: leaf if isinstance(leaf, Formula) else bool(leaf))


def measured(symbol: Symbol, measure: Callable[[Symbol], Formula]) -> Formula:
    result = _each(symbol, measure)
    assert isinstance(result, Formula)
    return result


def leaves(symbol: Symbol) -> list[Symbol]:
    """Everything that it may turn out to be."""
    if isinstance(symbol, Choice):
        return [leaf for option in symbol.options for leaf in leaves(option)]
    return [] if symbol == FAIL else [symbol]


def _each(symbol: Symbol, function: Callable[[Symbol], Symbol]) -> Symbol:
    if isinstance(symbol, Choice):
        options = (_each(option, function) for option in symbol.options)
        return _chosen(symbol.operator, symbol.selector, *options)
    return FAIL if symbol == FAIL else function(symbol)


def _chosen(operator: str, selector: Formula, *options: Symbol) -> Symbol:
    numbers = [option for option in options if isinstance(option, Formula)]
    if len(numbers) == len(options):
        return operation(operator, selector, *numbers) if options else FAIL
    place = operation(operator, selector, *range(len(options)))
    if isinstance(place, int):
        return options[place]
    return FAIL if place == FAIL else Choice(operator, selector, options)


class _Folder:
    def __init__(self, names: Mapping[str, Symbol]) -> None:
        self._names = names

    def value(self, node: ast.expr) -> Symbol:
        match node:
            case ast.Constant(value=None | int() | float() as constant):
                return constant
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(map(self.value, items))
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return _each(self._place(node), self._named)
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                return operation(_OPERATORS[type(op)], *map(self._number, (node.left, node.right)))
            case ast.UnaryOp(op=ast.UAdd()):
                return self._number(node.operand)
            case ast.UnaryOp(op=op):
                return operation(_OPERATORS[type(op)], self._number(node.operand))
            case ast.BoolOp():
                return reduce(partial(_logic, node.op), map(self.value, node.values))
            case ast.Compare():
                sides = [self.value(side) for side in (node.left, *node.comparators)]
                return joined("and", *map(_compared, node.ops, sides, sides[1:]))
            case ast.IfExp():
                branches = map(self.value, (node.body, node.orelse))
                return _chosen("if", truth(self.value(node.test)), *branches)
            case ast.Call(keywords=[]):
                return self._call(node)
        return FAIL

    def _number(self, node: ast.expr) -> Formula:
        return number(self.value(node))

    def _call(self, node: ast.Call) -> Symbol:
        arguments = [self._number(argument) for argument in node.args]
        match node.func, len(arguments):
            case ast.Name(id="cdiv" | "min" | "max" as name), count if count >= 2:
                return FAIL if name == "cdiv" and count > 2 else operation(name, *arguments)
            case ast.Attribute(value=owner, attr=method), _:
                return _each(self.value(owner), partial(_method, method, arguments))
        return FAIL

    def _place(self, node: ast.expr) -> Symbol:
        match node:
            case ast.Name(id=name):
                return self._spelled(name)
            case ast.Attribute(value=parent, attr=attribute):
                return _each(self._place(parent), partial(self._attribute, attribute))
            case ast.Subscript(value=parent, slice=ast.Constant(value=str(key))):
                return _each(self._place(parent), partial(self._keyed, key))
            case ast.Subscript(value=parent, slice=index):
                owner = self._place(parent)
                for part in index.elts if isinstance(index, ast.Tuple) else [index]:
                    owner = _each(owner, partial(self._indexed, self._number(part)))
                return owner
        return self.value(node)

    def _spelled(self, text: str) -> Symbol:
        return self._names.get(text, _Spelling(text))

    def _attribute(self, attribute: str, owner: Symbol) -> Symbol:
        if isinstance(owner, View) and attribute in ("shape", "ndim"):
            return owner.shape if attribute == "shape" else len(owner.shape)
        return self._spelled(f"{owner.text}.{attribute}") if isinstance(owner, _Spelling) else FAIL

    def _keyed(self, key: str, owner: Symbol) -> Symbol:
        if not isinstance(owner, _Spelling):
            return FAIL
        text = f"{owner.text}[{key!r}]"
        is_listed = any(name.startswith(text) for name in self._names)
        return self._spelled(text) if is_listed else self._attribute(key, owner)

    def _indexed(self, index: Formula, owner: Symbol) -> Symbol:
        if isinstance(owner, _Spelling):
            found = map(re.compile(rf"{re.escape(owner.text)}\[(\d+)\]").match, self._names)
            count = max((int(match[1]) + 1 for match in found if match), default=0)
            items = (self._spelled(f"{owner.text}[{place}]") for place in range(count))
            return _chosen("pick", index, *items)
        if isinstance(owner, View) and owner.shape:
            shape = owner.shape[1:]
            skipped = product(index, *shape, DTYPE_BYTES[owner.dtype])
            return View(owner.tensor, owner.dtype, shape, operation("+", owner.offset, skipped))
        return _item(owner, index) if isinstance(owner, tuple) else FAIL

    def _named(self, place: Symbol) -> Symbol:
        if not isinstance(place, _Spelling):
            return place
        items: list[Symbol] = []
        while (name := f"{place.text}[{len(items)}]") in self._names:
            items.append(self._names[name])
        return tuple(items) or FAIL


def _item(items: tuple[Symbol, ...], index: Formula) -> Symbol:
    if index is not Variable.STEP:
        from_the_end = operation("+", index, len(items))
        index = operation("if", operation("<", index, 0), from_the_end, index)
    return _chosen("pick", index, *items)


def _method(method: str, arguments: list[Formula], owner: Symbol) -> Symbol:
    match owner, method, arguments:
        case View(shape=shape), "size", [axis]:
            return _item(shape, axis)
        case View(shape=shape), "size", []:
            return shape
        case View(shape=shape), "numel", []:
            return product(*shape)
        case View(shape=shape), "dim", []:
            return len(shape)
    return FAIL


def _logic(op: ast.boolop, left: Symbol, right: Symbol) -> Symbol:
    is_or = isinstance(op, ast.Or)
    if isinstance(left, Formula) and isinstance(right, Formula):
        return operation("or" if is_or else "and", left, right)
    return _chosen("if", truth(left), *((left, right) if is_or else (right, left)))


def _compared(op: ast.cmpop, left: Symbol, right: Symbol) -> Formula:
    return measured(left, lambda one: measured(right, partial(_comparison, op, one)))


def _comparison(op: ast.cmpop, left: Symbol, right: Symbol) -> Formula:
    if isinstance(op, ast.In | ast.NotIn):
        if not isinstance(right, tuple):
            return FAIL
        found = (_compared(ast.Eq(), left, item) for item in right)
        is_in = joined("or", False, *found)
        return is_in if isinstance(op, ast.In) else operation("not", is_in)
    operator = _OPERATORS[type(op)]
    if isinstance(left, Formula) and isinstance(right, Formula):
        return operation(operator, left, right)
    if operator not in ("==", "!="):
        return FAIL
    is_equal: Formula = left == right
    if isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right):
        pairs = map(partial(_compared, ast.Eq()), left, right)
        is_equal = joined("and", True, *pairs)
    return is_equal if operator == "==" else operation("not", is_equal)
