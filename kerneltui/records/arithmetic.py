"""Whole-number formulas of the dynamic sizes, as the text that is stored and shown.

`batch * ((context + 15) // 16)` is one. A session can hold any text, so none is run as Python.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator

T = TypeVar("T")

LENGTH = "__length__"  # of an axis, in a formula that gives a size back

_LONGEST = 400
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<=": operator.le,
    "min": min,
    "max": max,
}


def fold(text: str, leaf: Callable[[str | int], T], apply: Callable[[str, T, T], T]) -> T:
    """`leaf` gets each name and number, and `apply` each operator. Raises ValueError."""

    def folded(node: ast.expr) -> T:
        match node:
            case ast.Name(name):
                return leaf(name)
            case ast.Constant(int(number)):
                return leaf(number)
            case ast.UnaryOp(ast.USub(), operand):
                return apply("-", leaf(0), folded(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return apply(_OPERATORS[type(sign)], folded(left), folded(right))
            case ast.Compare(left, [ast.LtE()], [right]) | ast.Compare(right, [ast.GtE()], [left]):
                return apply("<=", folded(left), folded(right))
            case ast.Call(ast.Name("min" | "max" as name), [left, right], []):
                return apply(name, folded(left), folded(right))
        raise ValueError(f"it cannot hold {ast.unparse(node)}")

    return folded(_parsed(text))


def evaluate(text: str, sizes: Mapping[str, int]) -> int:
    return fold(
        text,
        lambda leaf: sizes[leaf] if isinstance(leaf, str) else leaf,
        lambda sign, left, right: _FUNCTIONS[sign](left, right),
    )


def names_in(text: str) -> list[str]:
    """Each as often as it occurs."""
    return fold(text, lambda leaf: [leaf] if isinstance(leaf, str) else [], lambda _, a, b: a + b)


def tidy(text: str, values: Mapping[str, int | str] | None = None) -> str:
    """With `values` in the place of those names, and no needless terms. Raises ValueError."""

    def joined(sign: str, left: str, right: str) -> str:
        if (sign, left) in (("-", "0"), ("*", "-(1)")):
            return f"-({right})"
        if sign == "+" and re.fullmatch(r"-\(\w+\)", right):
            sign, right = "-", right[1:]
        if (sign, right) in (("+", "0"), ("-", "0"), ("*", "1"), ("//", "1")):
            return left
        if (sign, left) == ("*", "1"):
            return right
        return f"{sign}({left}, {right})" if sign.isalpha() else f"({left}) {sign} ({right})"

    spelled = fold(text, lambda leaf: str((values or {}).get(str(leaf), leaf)), joined)
    return ast.unparse(ast.parse(spelled))


def is_comparison(text: str) -> bool:
    return isinstance(_parsed(text), ast.Compare)


def solve(text: str, name: str) -> tuple[str, bool] | None:
    """The least `name` at which the formula is LENGTH, and whether it was rounded on the way."""
    node, solution, is_rounded = _parsed(text), LENGTH, False
    while isinstance(node, ast.BinOp) and names_in(text).count(name) == 1:
        is_left, sign = name in names_in(ast.unparse(node.left)), _OPERATORS[type(node.op)]
        node, rest = (node.left, node.right) if is_left else (node.right, node.left)
        other = f"({ast.unparse(rest)})"
        if sign == "+":
            solution = f"({solution} - {other})"
        elif sign == "*":
            solution = f"({solution} + {other} - 1)" if is_rounded else solution
            solution = f"({solution} // {other})"
        elif is_left and sign in ("-", "//"):
            solution = f"({solution} {'+' if sign == '-' else '*'} {other})"
            is_rounded |= sign == "//"
        else:
            return None
    return (tidy(solution), is_rounded) if isinstance(node, ast.Name) else None


@functools.lru_cache(1024)
def _parsed(text: str) -> ast.expr:
    if len(text) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST} characters")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(error.msg) from None


SizeFormula = Annotated[str, AfterValidator(tidy)]
