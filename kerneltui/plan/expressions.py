"""From the text of an expression to a symbol, within limits and never through `eval`.

Every branch is read. What is wrong in one becomes a failure, which is an error only if a size or
a turn of a loop reaches it.
"""

import ast
import difflib
import functools
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

from kerneltui.plan import limits, symbols
from kerneltui.plan.formulas import (
    CAPACITIES,
    TOO_COMPLEX,
    ExpressionError,
    Formula,
    Operation,
    Variable,
    bounded,
    fail,
    is_failure,
    is_sized,
    operation,
    product,
)
from kerneltui.plan.parse import Expression, Key
from kerneltui.plan.symbols import Prefix, Symbol, View, choose, formulas_in, truth
from kerneltui.records.problem import DTYPE_BYTES

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.USub: "neg",
    ast.Invert: "~",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
    ast.Is: "==",
    ast.IsNot: "!=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_ALLOWED = "arithmetic, comparisons, cdiv, min, max, len, .shape[i], .size(i), .numel() and .dim()"


@dataclass(frozen=True)
class Term:
    """A lowered expression, with its place in the plan for error messages."""

    key: Key
    written: Expression
    symbol: Symbol
    mentions: frozenset[Variable]  # in any branch
    size_read: str | None  # the part of it that reads a dynamic size, in any branch
    cost: int  # of one evaluation


@dataclass(frozen=True)
class _UnknownName:
    name: str
    names: Collection[str]

    def __str__(self) -> str:
        near = difflib.get_close_matches(self.name[:100], self.names, n=4, cutoff=0.5)
        return f"there is no name {self.name}; there are {', '.join(near or [*self.names][:12])}"


class _Spread(tuple[Symbol, ...]):
    """The items of `self.layers[:]`. What follows it in the name applies to each of them."""


@functools.lru_cache(maxsize=512)
def _parse(expression: str) -> ast.expr:
    """The tree is shared, and must not be changed."""
    if len(expression) > limits.EXPRESSION_LENGTH:
        raise ExpressionError(f"longer than the limit of {limits.EXPRESSION_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(expression.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ExpressionError(
            "not a Python expression (write `and`, `a if c else b`, and self.net[0].weight)"
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(limits.EXPRESSION_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ExpressionError(f"nested deeper than the limit of {limits.EXPRESSION_DEPTH}")
    return tree


class Reader:
    """Lowers the expressions of one plan, and limits the work that they take together."""

    def __init__(self, names: dict[str, Symbol], loop_variables: Collection[str] = ()) -> None:
        self.names, self._loop_variables = names, loop_variables
        self._steps_left = limits.LOWERING_STEPS

    def term(
        self, key: Key, written: Expression, variables: Mapping[str, Variable] | None = None
    ) -> Term:
        """`variables` are the names that only this expression knows."""
        self._variables = variables or {}
        self._mentions: set[Variable] = set()
        self._size_read: str | None = None
        try:
            symbol = self._value(_parse(written)) if isinstance(written, str) else bounded(written)
            self._spend(sum(f.nodes for f in formulas_in(symbol) if isinstance(f, Operation)))
        except ExpressionError as error:
            symbol = fail(*error.complaint)
        mentions = frozenset(self._mentions)
        return Term(key, written, symbol, mentions, self._size_read, symbols.cost(symbol))

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise ExpressionError(*TOO_COMPLEX.complaint)

    def _each(self, symbol: Symbol, function: Callable[[Symbol], Symbol]) -> Symbol:
        def counted(leaf: Symbol) -> Symbol:
            self._spend(1)
            if not isinstance(leaf, _Spread):
                return function(leaf)
            found = (self._each(item, function) for item in leaf)
            return _Spread(i for one in found for i in (one if isinstance(one, _Spread) else [one]))

        return symbols.each(symbol, counted)

    def _value(self, node: ast.expr) -> Symbol:
        symbol = self._node(node)
        numbers = [*formulas_in(symbol, of_tensors=False)]
        self._spend(len(numbers))
        if self._size_read is None and is_sized(*numbers):
            self._size_read = ast.unparse(node)
        return symbol

    def _node(self, node: ast.expr) -> Symbol:
        match node:
            case ast.Constant(value=None | int() | float() as constant):
                return None if constant is None else bounded(constant)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return _listed(tuple(map(self._value, parts)))
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return symbols.each(self._each(self._place(node), self._named), _listed)
            case ast.BinOp(op=op) if type(op) in OPERATORS:
                return operation(OPERATORS[type(op)], *map(self._number, (node.left, node.right)))
            case ast.UnaryOp(op=ast.UAdd()):
                return self._number(node.operand)
            case ast.UnaryOp(op=op):
                return operation(OPERATORS[type(op)], self._number(node.operand))
            case ast.BoolOp(op=op):
                return _logic(OPERATORS[type(op)], [*map(self._value, node.values)])
            case ast.Compare():
                sides = [self._value(side) for side in (node.left, *node.comparators)]
                return operation("and", *map(self._compared, node.ops, sides, sides[1:]))
            case ast.IfExp():
                test = truth(self._value(node.test))
                return choose("if", test, self._value(node.body), self._value(node.orelse))
            case ast.Call(keywords=[]):
                return self._call(node)
        return _forbidden(node)

    def _call(self, node: ast.Call) -> Symbol:
        if isinstance(node.func, ast.Name) and node.func.id == "len" and len(node.args) == 1:
            no_list = fail("len takes a shape or a list, as in len(self.layers[:].weight)")
            items = self._value(node.args[0])
            return self._each(items, lambda one: len(one) if isinstance(one, tuple) else no_list)
        numbers = [*map(self._number, node.args)]
        match node.func:
            case ast.Name(id="cdiv") if len(numbers) != 2:
                return fail("cdiv takes two numbers")
            case ast.Name(id="min" | "max" as name) if len(numbers) < 2:
                return fail(f"{name} takes two numbers or more")
            case ast.Name(id="cdiv" | "min" | "max" as name):
                return operation(name, *numbers)
            case ast.Attribute(value=owner, attr="size" | "numel" | "dim") as method:
                return self._each(self._value(owner), partial(self._method, node, method, numbers))
        return _forbidden(node)

    def _number(self, node: ast.expr) -> Formula:
        def checked(leaf: Symbol) -> Formula:
            if isinstance(leaf, Formula):
                return leaf
            hint = "; use .numel() or .shape[i]" if isinstance(leaf, View) else ""
            return fail(_Source(node), f" is not a number{hint}")

        return symbols.measured(self._value(node), checked)

    def _method(
        self, call: ast.Call, method: ast.Attribute, axes: list[Formula], tensor: Symbol
    ) -> Symbol:
        match tensor, method.attr, axes:
            case View(shape=shape), "size", [axis]:
                return self._item(shape, axis, method.value)
            case View(shape=shape), "size" | "dim", []:
                return shape if method.attr == "size" else len(shape)
            case View(shape=shape), "numel", []:
                self._spend(len(shape))
                return product(*shape)
        return _forbidden(call)

    def _place(self, node: ast.expr) -> Symbol:
        """As `_node`, but it may be the start of a name."""
        match node:
            case ast.Name(id=name) if name in self._variables:
                self._mentions.add(self._variables[name])
                return self._variables[name]
            case ast.Name(id=name):
                return self._looked_up(name)
            case ast.Attribute(value=parent):
                return self._each(self._place(parent), partial(self._attribute, node))
            case ast.Subscript(value=parent, slice=index):
                owner = self._place(parent)
                parts = index.elts if isinstance(index, ast.Tuple) else [index]
                return self._each(
                    owner, partial(self._subscript, node, [*map(self._number, parts)])
                )
            case ast.Call():  # x.size()[1] reads only that axis
                return self._node(node)
        return self._value(node)

    def _looked_up(self, text: str) -> Symbol:
        return self.names.get(text, Prefix(text))

    def _attribute(self, node: ast.Attribute, owner: Symbol) -> Symbol:
        if isinstance(owner, View) and node.attr in ("shape", "ndim"):
            return owner.shape if node.attr == "shape" else len(owner.shape)
        if isinstance(owner, Prefix):
            return self._looked_up(f"{owner.text}.{node.attr}")
        return _forbidden(node)

    def _subscript(self, node: ast.Subscript, indices: list[Formula], owner: Symbol) -> Symbol:
        match owner, node.slice:
            case View() as tensor, _:
                self._spend(len(indices) * len(tensor.shape))
                return _slice(tensor, indices, node)
            case Prefix(text=text), ast.Constant(value=str(key)):
                child = f"{text}.{key}"  # as a ModuleDict's children are listed
                return self._looked_up(child if child in self._lengths else f"{text}[{key!r}]")
            case Prefix() | tuple(), ast.Tuple():
                return fail(_Source(node.slice), " is not a number")
            case Prefix(text=text), ast.Slice(lower, upper, step):
                ends = [self._number(end) if end else None for end in (lower, upper, step)]
                return self._spread(text, ends)
            case Prefix(text=text), _:
                return self._member(text, indices[0])
            case tuple() as items, _:
                return self._item(items, indices[0], node.value)
        return fail(_Source(node.value), " cannot be indexed")

    def _spread(self, owner: str, ends: list[Formula | None]) -> Symbol:
        fixed = [end for end in ends if end is None or (isinstance(end, int) and end >= 0)]
        if len(fixed) < len(ends) or fixed[2] == 0:
            return fail(f"a range of {owner} takes fixed whole numbers, which count from 0")
        if owner not in self._lengths:
            return fail(_UnknownName(owner, self.names))
        self._spend(len(places := range(self._lengths[owner])[slice(*fixed)]))
        members = _Spread(self._looked_up(f"{owner}[{place}]") for place in places)
        return members or fail(f"{owner} has no numbered items in that range")

    def _member(self, owner: str, index: Formula) -> Symbol:
        if isinstance(index, int | float):
            if index < 0:
                return fail(f"count the items of {owner} from 0")
            return self._looked_up(f"{owner}[{index + 0!r}]")
        self._spend(length := self._lengths.get(owner, 0))
        has = f"]; {owner} has {length} items, which count from 0"
        complaint = (f"there is no name {owner}[", index, has)
        members = (self._looked_up(f"{owner}[{place}]") for place in range(length))
        return choose("pick", index, *members, complaint=complaint)

    def _item(self, items: tuple[Symbol, ...], index: Formula, owner: ast.expr) -> Symbol:
        self._spend(length := len(items))
        shown = items if all(isinstance(item, Formula) for item in items) else f"{length} long"
        complaint = (_Source(owner), " has no axis ", index, ": it is ", shown)
        if index is not Variable.STEP:  # it may count from the end
            shifted = operation("+", index, length)
            checked = operation("checked_index", shifted, 2 * length, complaint=complaint)
            index = operation("%", checked, length)
        return choose("pick", index, *items, complaint=complaint)

    @functools.cached_property
    def _lengths(self) -> dict[str, int]:
        """For each name and each start of one, how many numbered items it has."""
        lengths = dict.fromkeys(self.names, 0)
        for name in self.names:
            for part in re.finditer(r"\[(\d+)\]|[.\[]", name):
                owner = name[: part.start()]
                lengths[owner] = max(lengths.get(owner, 0), int(part[1] or -1) + 1)
        return lengths

    def _named(self, place: Symbol) -> Symbol:
        if not isinstance(place, Prefix):
            return place
        items: list[Symbol] = []
        while (name := f"{place.text}[{len(items)}]") in self.names:
            items.append(self.names[name])
        self._spend(len(items))
        if items:
            return tuple(items)
        if place.text in self._loop_variables:
            where = "in when, grid and args of a launch with that `for`"
            return fail(f"{place.text} is known only {where}")
        if place.text in CAPACITIES:
            return fail(f"{place.text} is known only in a launch's grid and args")
        return fail(_UnknownName(place.text, self.names))

    def _compared(self, op: ast.cmpop, left: Symbol, right: Symbol) -> Formula:
        def with_right(one: Symbol) -> Formula:
            return symbols.measured(right, partial(self._comparison, op, one))

        return symbols.measured(left, with_right)

    def _comparison(self, op: ast.cmpop, left: Symbol, right: Symbol) -> Formula:
        self._spend(1)
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, tuple):
                return fail("`in` needs a shape or a list on its right")
            is_in = operation("or", False, *(self._compared(ast.Eq(), left, i) for i in right))
            return is_in if isinstance(op, ast.In) else operation("not", is_in)
        operator = OPERATORS[type(op)]
        if isinstance(left, Formula) and isinstance(right, Formula):
            return operation(operator, left, right)
        if isinstance(left, View) and isinstance(right, View) and operator in ("==", "!="):
            if left.tensor == right.tensor:
                left, right = (*left.shape, left.offset), (*right.shape, right.offset)
            else:
                return operator == "!="
        if isinstance(left, tuple) and isinstance(right, tuple):
            # The first items that differ decide it, and otherwise the lengths do.
            result = operation(operator, len(left), len(right))
            for pair in reversed([*zip(left, right, strict=False)]):
                same = self._compared(ast.Eq(), *pair)
                result = operation("if", same, result, self._compared(op, *pair))
            return result
        if operator in ("==", "!="):
            return (left is right) == (operator == "==")
        return fail(f"`{operator}` compares two numbers or two shapes")


@dataclass(frozen=True)
class _Source:
    """A part of an expression, spelled only if a message needs it."""

    node: ast.expr

    def __str__(self) -> str:
        return ast.unparse(self.node)


def _forbidden(node: ast.expr) -> Formula:
    return fail(_Source(node), f" is not allowed; only {_ALLOWED} are")


def _listed(symbol: Symbol) -> Symbol:
    """A list fails if any of its items does."""
    return next(filter(is_failure, symbol), tuple(symbol)) if isinstance(symbol, tuple) else symbol


def _logic(operator: str, operands: list[Symbol]) -> Symbol:
    numbers = [operand for operand in operands if isinstance(operand, Formula)]
    if len(numbers) == len(operands):
        return operation(operator, *numbers)
    result = operands[-1]
    for left in reversed(operands[:-1]):
        result = choose(
            "if", truth(left), *((left, result) if operator == "or" else (result, left))
        )
    return result


def _slice(whole: View[Formula], indices: list[Formula], node: ast.Subscript) -> Symbol:
    if any(isinstance(part, ast.Slice) for part in (node.slice, *getattr(node.slice, "elts", ()))):
        return fail("a slice takes whole leading axes, as in x[t], and no `:`")
    shape, offset = whole.shape, whole.offset
    for index in indices:
        has = (": its shape is ", whole.shape, ", and items count from 0")
        complaint = (_Source(node.value), " has no item ", index, *has)
        if not shape:
            return fail(*complaint)
        place, shape = operation("checked_index", index, shape[0], complaint=complaint), shape[1:]
        offset = operation("+", offset, product(place, *shape, DTYPE_BYTES[whole.dtype]))
    return offset if is_failure(offset) else View(whole.tensor, whole.dtype, shape, offset, True)
