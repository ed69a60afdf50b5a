"""A plan's expressions: interpreted from the syntax tree within limits, never given to `eval`."""

import ast
import difflib
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from kerneltui.candidate import limits
from kerneltui.candidate.names import Value
from kerneltui.records.problem import Scalar, TensorInfo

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
_ALLOWED = "arithmetic, comparisons, cdiv, min, max, .shape[i], .size(i), .numel() and .dim()"


class ExpressionError(Exception):
    pass


def evaluate(expression: Scalar | str, names: Mapping[str, Value]) -> Value:
    if not isinstance(expression, str):
        return _bounded(expression)
    try:
        return _Interpreter(names).value(_parse(expression))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ExpressionError(str(error).replace("<lambda>", "cdiv")) from None


def _parse(expression: str) -> ast.expr:
    if len(expression) > limits.EXPRESSION_LENGTH:
        raise ExpressionError(f"longer than the limit of {limits.EXPRESSION_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(expression.split()), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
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
    def __init__(self, names: Mapping[str, Value]) -> None:
        self._names = names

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
            hint = "; use .numel() or .shape[i]" if isinstance(value, TensorInfo) else ""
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
                    case TensorInfo() as tensor, "size", [axis]:
                        return self._item(tensor.shape, self.value(axis), owner)
                    case TensorInfo() as tensor, _, []:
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
                if isinstance(owner, TensorInfo) and attribute in ("shape", "ndim"):
                    return owner.shape if attribute == "shape" else len(owner.shape)
                if not isinstance(owner, str):
                    raise self._forbidden(node)
                spelling = f"{owner}.{attribute}"
            case ast.Subscript(value=parent, slice=index):
                owner = self._place(parent)
                if not isinstance(owner, str):
                    return self._item(owner, self.value(index), parent)
                spelling = self._subscripted(owner, index)
            case _:
                return self.value(node)
        return self._names.get(spelling, spelling)

    def _subscripted(self, owner: str, index: ast.expr) -> str:
        if isinstance(index, ast.Constant) and isinstance(index.value, str):
            attribute = f"{owner}.{index.value}"  # as a ModuleDict's children are listed
            parts = (f"{attribute}.", f"{attribute}[")
            is_listed = any(name == attribute or name.startswith(parts) for name in self._names)
            return attribute if is_listed else f"{owner}[{index.value!r}]"
        if (key := self._number(index)) >= 0:
            return f"{owner}[{key!r}]"
        raise ExpressionError(f"count the items of {owner} from 0")

    def _item(self, items: Value, index: Value, owner: ast.expr) -> Value:
        if not isinstance(items, tuple):
            raise ExpressionError(f"{ast.unparse(owner)} cannot be indexed; pass it whole")
        if not isinstance(index, int) or not -len(items) <= index < len(items):
            raise ExpressionError(f"{ast.unparse(owner)} has no axis {index}: it is {list(items)}")
        return items[index]

    def _named(self, place: Value | str) -> Value:
        if not isinstance(place, str):
            return place
        items: list[Value] = []
        while f"{place}[{len(items)}]" in self._names:
            items.append(self._names[f"{place}[{len(items)}]"])
        if items:
            return tuple(items)
        if place in ("MAX_BLOCKS", "MAX_CLUSTERS"):
            raise ExpressionError(f"{place} is known only in a launch's grid and args")
        near = difflib.get_close_matches(place, self._names, n=4, cutoff=0.5)
        some = ", ".join(near or list(self._names)[:12])
        raise ExpressionError(f"there is no name {place}; there are {some}")

    def _forbidden(self, node: ast.expr) -> ExpressionError:
        return ExpressionError(f"{ast.unparse(node)} is not allowed; only {_ALLOWED} are")
