"""A plan's expressions: interpreted from the syntax tree within limits, never given to `eval`."""

import ast
import difflib
import functools
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kerneltui.plan import limits
from kerneltui.plan.names import CAPACITIES, Slice, Value, as_slice
from kerneltui.records.problem import DTYPE_BYTES, Scalar, TensorInfo

_BINARY: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_UNARY: dict[type[ast.unaryop], Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda dividend, divisor: -(-dividend // divisor),
    "min": min,
    "max": max,
}
_TENSORS = (TensorInfo, Slice)
_ALLOWED = "arithmetic, comparisons, cdiv, min, max, .shape[i], .size(i), .numel() and .dim()"


@dataclass(frozen=True)
class Found:
    """What searches through one problem's names gave, so that a loop does not repeat them."""

    lists: dict[str, tuple[Value, ...]] = field(default_factory=dict)
    children: dict[str, bool] = field(default_factory=dict)


class ExpressionError(Exception):
    pass


class UnknownName(ExpressionError):
    """Looks for near names only when it is shown, since that is slow."""

    def __init__(self, name: str, names: Mapping[str, Value]) -> None:
        self.name, self._names = name, names

    def __str__(self) -> str:
        if self.name in CAPACITIES:
            return f"{self.name} is known only in a launch's grid and args"
        near = difflib.get_close_matches(self.name[:100], self._names, n=4, cutoff=0.5)
        return f"there is no name {self.name}; there are {', '.join(near or [*self._names][:12])}"


def evaluate(
    expression: Scalar | str | ast.expr, names: Mapping[str, Value], found: Found | None = None
) -> Value:
    if isinstance(expression, int | float):
        return _bounded(expression)
    try:
        tree = parse(expression) if isinstance(expression, str) else expression
        return _Interpreter(names, found or Found()).value(tree)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ExpressionError(str(error).replace("<lambda>", "cdiv")) from None


def mentions(expression: Scalar | str, *names: str) -> bool:
    """False for text that is no expression: evaluating it says what is wrong."""
    return isinstance(expression, str) and not _identifiers(expression).isdisjoint(names)


@functools.lru_cache(maxsize=4096)
def _identifiers(expression: str) -> frozenset[str]:
    try:
        parts = ast.walk(parse(expression))
    except ExpressionError:
        return frozenset()
    return frozenset(part.id for part in parts if isinstance(part, ast.Name))


@functools.lru_cache(maxsize=512)
def parse(expression: str) -> ast.expr:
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


def _bounded(number: object) -> Scalar:
    if not isinstance(number, int | float):
        raise ExpressionError("the result is not a real number")
    if isinstance(number, int) and number.bit_length() > limits.INTEGER_BITS:
        raise ExpressionError(f"a value is larger than the limit of {limits.INTEGER_BITS} bits")
    return number


class _Interpreter:
    def __init__(self, names: Mapping[str, Value], found: Found) -> None:
        self._names, self._found = names, found

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=None):
                return None
            case ast.Constant(value=int() | float() as number):
                return _bounded(number)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(self.value(item) for item in items)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._named(self._place(node))
            case ast.BinOp(op=op) if type(op) in _BINARY:
                return self._arithmetic(op, self._number(node.left), self._number(node.right))
            case ast.UnaryOp(op=op):
                return _bounded(_UNARY[type(op)](self._number(node.operand)))
            case ast.BoolOp():
                return self._logic(node)
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp():
                return self.value(node.body if self.value(node.test) else node.orelse)
            case ast.Call(keywords=[]):
                return self._call(node)
        raise self._forbidden(node)

    def _number(self, node: ast.expr) -> Scalar:
        value = self.value(node)
        if not isinstance(value, int | float):
            hint = "; use .numel() or .shape[i]" if isinstance(value, _TENSORS) else ""
            raise ExpressionError(f"{ast.unparse(node)} is not a number{hint}")
        return value

    def _arithmetic(self, op: ast.operator, left: Scalar, right: Scalar) -> Scalar:
        if isinstance(op, ast.Pow | ast.LShift) and right > limits.INTEGER_BITS:
            raise ExpressionError(f"an exponent is above the limit of {limits.INTEGER_BITS}")
        return _bounded(_BINARY[type(op)](left, right))

    def _logic(self, node: ast.BoolOp) -> Value:
        for operand in node.values[:-1]:
            if bool(value := self.value(operand)) == isinstance(node.op, ast.Or):
                return value
        return self.value(node.values[-1])

    def _comparison(self, node: ast.Compare) -> bool:
        left = self.value(node.left)
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right = self.value(operand)
            if not _COMPARISONS[type(op)](left, right):
                return False
            left = right
        return True

    def _call(self, node: ast.Call) -> Value:
        match node.func:
            case ast.Name(id=name) if name in _FUNCTIONS:
                return _bounded(_FUNCTIONS[name](*map(self._number, node.args)))
            case ast.Attribute(value=owner, attr="size" | "numel" | "dim" as method):
                match self.value(owner), method, node.args:
                    case TensorInfo() | Slice() as tensor, "size", [axis]:
                        return self._item(tensor.shape, self.value(axis), owner)
                    case TensorInfo() | Slice() as tensor, _, []:
                        size, rank = tensor.shape, len(tensor.shape)
                        return {"size": size, "numel": tensor.numel, "dim": rank}[method]  # type: ignore[return-value]
        raise self._forbidden(node)

    def _place(self, node: ast.expr) -> Value | str:
        """A value, or the spelling so far of a longer name such as `self.net[0]`."""
        match node:
            case ast.Name(id=name):
                spelling = name
            case ast.Attribute(value=parent, attr=attribute):
                owner = self._place(parent)
                if isinstance(owner, _TENSORS) and attribute in ("shape", "ndim"):
                    return owner.shape if attribute == "shape" else len(owner.shape)
                if not isinstance(owner, str):
                    raise self._forbidden(node)
                spelling = f"{owner}.{attribute}"
            case ast.Subscript(value=parent, slice=index):
                owner = self._place(parent)
                if isinstance(owner, _TENSORS):
                    return self._slice(as_slice(owner), index, parent)
                if not isinstance(owner, str):
                    return self._item(owner, self.value(index), parent)
                spelling = self._subscripted(owner, index)
            case _:
                return self.value(node)
        return self._names.get(spelling, spelling)

    def _subscripted(self, owner: str, index: ast.expr) -> str:
        if isinstance(index, ast.Constant) and isinstance(index.value, str):
            attribute = f"{owner}.{index.value}"  # as a ModuleDict's children are listed
            return attribute if self._is_child(attribute) else f"{owner}[{index.value!r}]"
        if (key := self._number(index)) >= 0:
            return f"{owner}[{key!r}]"
        raise ExpressionError(f"count the items of {owner} from 0")

    def _is_child(self, path: str) -> bool:
        if path not in self._found.children:
            parts = (f"{path}.", f"{path}[")
            is_listed = path in self._names or any(name.startswith(parts) for name in self._names)
            self._found.children[path] = is_listed
        return self._found.children[path]

    def _slice(self, whole: Slice, index: ast.expr, owner: ast.expr) -> Slice:
        shape, offset = whole.shape, whole.offset
        for part in index.elts if isinstance(index, ast.Tuple) else (index,):
            if isinstance(part, ast.Slice):
                raise ExpressionError("a slice takes whole leading axes, as in x[t], and no `:`")
            place = self._number(part)
            if not (shape and isinstance(place, int) and 0 <= place < shape[0]):
                has = f"its shape is {list(whole.shape)}, and items count from 0"
                raise ExpressionError(f"{ast.unparse(owner)} has no item {place}: {has}")
            shape = shape[1:]
            offset += place * math.prod(shape) * DTYPE_BYTES[whole.dtype]
        return Slice(whole.tensor, whole.dtype, shape, offset)

    def _item(self, items: Value, index: Value, owner: ast.expr) -> Value:
        if not isinstance(items, tuple):
            raise ExpressionError(f"{ast.unparse(owner)} cannot be indexed")
        if not isinstance(index, int) or not -len(items) <= index < len(items):
            raise ExpressionError(f"{ast.unparse(owner)} has no axis {index}: it is {list(items)}")
        return items[index]

    def _named(self, place: Value | str) -> Value:
        if not isinstance(place, str):
            return place
        if place not in self._found.lists:
            items: list[Value] = []
            while f"{place}[{len(items)}]" in self._names:
                items.append(self._names[f"{place}[{len(items)}]"])
            if not items:
                raise UnknownName(place, self._names)
            self._found.lists[place] = tuple(items)
        return self._found.lists[place]

    def _forbidden(self, node: ast.expr) -> ExpressionError:
        return ExpressionError(f"{ast.unparse(node)} is not allowed; only {_ALLOWED} are")
