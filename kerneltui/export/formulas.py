"""Numbers that are known only when a kernel is called, as trees that any language can spell.

A model wrote the expressions that they come from, so a tree holds no text of a plan's.
"""

import ast
import math
from dataclasses import dataclass
from enum import StrEnum
from functools import partial, reduce

from kerneltui.plan.expressions import ExpressionError, evaluate


class Variable(StrEnum):
    SIZE = "size"  # the problem's dynamic size
    STEP = "step"  # a loop's variable
    MAX_BLOCKS = "max_blocks"
    MAX_CLUSTERS = "max_clusters"


@dataclass(frozen=True)
class Operation:
    """Each operator means what it does in Python.

    `if` takes a test and two branches, `pick` an index and the options, and `fail` nothing: the
    plan is at fault if it is reached. These, `and` and `or` evaluate only the operands they need.
    The functions are `cdiv`, `min` and `max`.
    """

    operator: str
    operands: tuple["Formula", ...] = ()


Formula = bool | int | float | Variable | Operation

FAIL = Operation("fail")

BINARY: dict[str, type[ast.operator]] = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "/": ast.Div,
    "//": ast.FloorDiv,
    "%": ast.Mod,
    "**": ast.Pow,
    "<<": ast.LShift,
    ">>": ast.RShift,
    "&": ast.BitAnd,
    "|": ast.BitOr,
    "^": ast.BitXor,
}
UNARY: dict[str, type[ast.unaryop]] = {"neg": ast.USub, "~": ast.Invert, "not": ast.Not}
COMPARISONS: dict[str, type[ast.cmpop]] = {
    "==": ast.Eq,
    "!=": ast.NotEq,
    "<": ast.Lt,
    "<=": ast.LtE,
    ">": ast.Gt,
    ">=": ast.GtE,
}
LOGIC: dict[str, type[ast.boolop]] = {"and": ast.And, "or": ast.Or}

_NEUTRAL = {"+": 0, "-": 0, "*": 1}


def is_known(formula: object) -> bool:
    return isinstance(formula, int | float)


def operation(operator: str, *operands: Formula) -> Formula:
    """With whatever is known already worked out."""
    if operator in ("if", "pick", *LOGIC):
        return _lazy(operator, *operands)
    if FAIL in operands:
        return FAIL
    if all(map(is_known, operands)):
        source = python(Operation(operator, operands))
        try:
            value = evaluate(source, {"inf": math.inf, "nan": math.nan})
        except ExpressionError:
            return FAIL
        assert isinstance(value, int | float)
        return value
    if operator in _NEUTRAL:
        for kept, other in (operands, operands[::-1])[: 1 if operator == "-" else 2]:
            if type(other) is int and other == _NEUTRAL[operator]:
                return kept
    return Operation(operator, operands)


def joined(operator: str, *operands: Formula) -> Formula:
    return reduce(partial(operation, operator), operands)


def product(*factors: Formula) -> Formula:
    known: Formula = 1
    unknown: Formula = 1
    for factor in factors:
        if is_known(factor):
            known = operation("*", known, factor)
        else:
            unknown = operation("*", unknown, factor)
    return operation("*", unknown, known) if known else 0


def variables(*formulas: Formula) -> set[Variable]:
    found = {formula for formula in formulas if isinstance(formula, Variable)}
    return found.union(*(variables(*f.operands) for f in formulas if isinstance(f, Operation)))


def python(formula: Formula, spelling: str = "at.{}") -> str:
    """It needs the functions of runtime/formulas.py, and `inf` and `nan`."""
    return ast.unparse(_syntax(formula, spelling))


def _lazy(operator: str, first: Formula, *rest: Formula) -> Formula:
    if first == FAIL:
        return FAIL
    if is_known(first):
        if operator == "pick":
            return rest[first] if isinstance(first, int) and 0 <= first < len(rest) else FAIL
        if operator == "if":
            return rest[0] if first else rest[1]
        return first if bool(first) == (operator == "or") else rest[0]
    if operator not in LOGIC and len(set(map(repr, rest))) == 1:  # by repr, since 1 == 1.0
        return rest[0]
    if operator == "pick" and repr(rest) == repr(tuple(range(len(rest)))):
        return first
    return Operation(operator, (first, *rest))


def _syntax(formula: Formula, spelling: str) -> ast.expr:
    if isinstance(formula, Variable):
        return ast.Name(spelling.format(formula))
    if not isinstance(formula, Operation):
        literal = ast.Name(repr(formula).removeprefix("-"))
        return ast.UnaryOp(ast.USub(), literal) if repr(formula).startswith("-") else literal
    operator, parts = formula.operator, [_syntax(part, spelling) for part in formula.operands]
    if operator in BINARY:
        return ast.BinOp(parts[0], BINARY[operator](), parts[1])
    if operator in UNARY:
        return ast.UnaryOp(UNARY[operator](), parts[0])
    if operator in COMPARISONS:
        return ast.Compare(parts[0], [COMPARISONS[operator]()], parts[1:])
    if operator in LOGIC:
        return ast.BoolOp(LOGIC[operator](), parts)
    if operator == "if":
        return ast.IfExp(*parts)
    if operator == "pick":
        nothing = ast.arguments([], [], None, [], [], None, [])
        for place, option in enumerate(formula.operands[1:], 1):
            if option == FAIL:
                parts[place] = ast.Name(FAIL.operator)
            elif isinstance(option, Operation):
                parts[place] = ast.Lambda(nothing, parts[place])
    return ast.Call(ast.Name(operator), parts, [])
