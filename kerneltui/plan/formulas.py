"""Numbers that are known only at a size or a turn of a loop, as trees to evaluate or to print.

A model wrote the expressions that they come from, so only a complaint holds any text of a plan's,
and no export prints one.
"""

import operator as op
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial, reduce
from typing import Any

from kerneltui.plan import limits
from kerneltui.records.problem import Scalar


@dataclass(frozen=True)
class Size:
    """A dynamic size of the problem."""

    name: str


class Variable(StrEnum):
    """A number that each launch has its own of."""

    STEP = "step"  # its loop's variable
    MAX_BLOCKS = "max_blocks"
    MAX_CLUSTERS = "max_clusters"


# The pieces of a message. A formula is shown as its value, and a tuple of them as a list.
Complaint = tuple[object, ...]


@dataclass(frozen=True)
class Operation:
    """An operator applied to formulas. Each means what it does in Python.

    `if` takes a test and two branches, `pick` an index and the options, and `fail` nothing: the
    plan is at fault if it is reached. These, `and` and `or` evaluate only the operands they need.
    `checked_index` takes an index and a length, and gives the index if it is in bounds. `whole`
    turns a count into an integer. The other functions are `cdiv`, `min` and `max`.
    """

    operator: str
    operands: tuple["Formula", ...] = ()
    complaint: Complaint = field(default=(), compare=False, repr=False)  # if it has no value

    @cached_property
    def variables(self) -> frozenset[Size | Variable]:
        return variables(*self.operands)

    @cached_property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self._inner), default=0)

    @cached_property
    def nodes(self) -> int:
        return len(self.operands) + sum(part.nodes for part in self._inner)

    @cached_property
    def cost(self) -> int:
        """The most nodes that one evaluation visits."""
        if self.operator in ("if", "pick"):
            return 1 + cost(self.operands[0]) + max(map(cost, self.operands[1:]))
        return 1 + sum(map(cost, self.operands))

    @cached_property
    def is_integer(self) -> bool:
        if self.operator in ("/", "**"):
            return False
        return self.operator == "whole" or all(map(is_integer, self.operands))

    @property
    def _inner(self) -> list["Operation"]:
        return [part for part in self.operands if isinstance(part, Operation)]


Formula = bool | int | float | Size | Variable | Operation
Point = Mapping[Size | Variable, int]

FAIL = Operation("fail")  # every failure equals it, whatever its complaint
TOO_COMPLEX = Operation("fail", complaint=("the plan is too complex; work it out in a kernel",))
CAPACITIES = {"MAX_BLOCKS": Variable.MAX_BLOCKS, "MAX_CLUSTERS": Variable.MAX_CLUSTERS}


class ExpressionError(Exception):
    """A formula has no value. The message is made only when it is shown, since that can be slow."""

    def __init__(self, *complaint: object, point: Point | None = None) -> None:
        self.complaint, self._point = complaint, point or {}

    def __str__(self) -> str:
        return "".join(str(self._shown(piece)) for piece in self.complaint)

    def _shown(self, piece: object) -> object:
        if isinstance(piece, tuple):
            return [*map(self._shown, piece)]
        try:
            return evaluate(piece, self._point) if isinstance(piece, Formula) else piece
        except (ExpressionError, KeyError):
            return "…"


def _with_small_exponent(function: Callable[[Any, Any], Any], left: Scalar, right: Scalar) -> Any:
    if right > limits.INTEGER_BITS:
        raise ValueError(f"an exponent is above the limit of {limits.INTEGER_BITS}")
    return function(left, right)


COMPARISONS = {"==": op.eq, "!=": op.ne, "<": op.lt, "<=": op.le, ">": op.gt, ">=": op.ge}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": op.add,
    "-": op.sub,
    "*": op.mul,
    "/": op.truediv,
    "//": op.floordiv,
    "%": op.mod,
    "&": op.and_,
    "|": op.or_,
    "^": op.xor,
    ">>": op.rshift,
    "neg": op.neg,
    "~": op.invert,
    "not": op.not_,
    "min": min,
    "max": max,
    "whole": int,
    **COMPARISONS,
    "**": partial(_with_small_exponent, op.pow),
    "<<": partial(_with_small_exponent, op.lshift),
    "cdiv": lambda dividend, divisor: -(-dividend // divisor),
}
_NEUTRAL = {"+": 0, "-": 0, "*": 1}


def evaluate(formula: Formula, point: Point) -> Scalar:
    if not isinstance(formula, Operation):
        return formula if isinstance(formula, (int, float)) else point[formula]
    operands = formula.operands
    if function := _FUNCTIONS.get(formula.operator):
        try:
            return bounded(function(*[evaluate(operand, point) for operand in operands]))
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ExpressionError(str(error)) from None
    match formula.operator:
        case "if":
            return evaluate(operands[1 if evaluate(operands[0], point) else 2], point)
        case "and" | "or":
            for operand in operands:
                if bool(value := evaluate(operand, point)) == (formula.operator == "or"):
                    break
            return value
        case "pick":
            if _is_index(index := evaluate(operands[0], point), len(operands) - 1):
                return evaluate(operands[1 + int(index)], point)
        case "checked_index":
            if _is_index(index := evaluate(operands[0], point), evaluate(operands[1], point)):
                return index
    raise ExpressionError(*formula.complaint, point=point)


def bounded(number: object) -> Scalar:
    if isinstance(number, int):
        if number.bit_length() > limits.INTEGER_BITS:
            raise ExpressionError(f"a value is larger than the limit of {limits.INTEGER_BITS} bits")
    elif not isinstance(number, float):
        raise ExpressionError("the result is not a real number")
    return number


def fail(*complaint: object) -> Operation:
    return Operation("fail", complaint=complaint)


def operation(operator: str, *operands: Formula, complaint: Complaint = ()) -> Formula:
    """With whatever is known already worked out."""
    formula, first = Operation(operator, operands, complaint), operands[0]
    is_lazy = operator in ("if", "pick", "and", "or")
    for operand in operands[:1] if is_lazy else operands:
        if is_failure(operand):
            return operand
    if is_lazy and isinstance(first, int | float):
        return _decided(formula, first)
    if all(map(is_known, operands)):
        try:
            return evaluate(formula, {})
        except ExpressionError as error:
            return fail(*error.complaint)
    if operator in ("and", "or") and len(operands) == 1:
        return first
    if operator == "pick" and all(_is_int(n, place) for place, n in enumerate(operands[1:])):
        return operation("checked_index", first, len(operands) - 1, complaint=complaint)
    if operator in _NEUTRAL and _is_int(operands[1], _NEUTRAL[operator]):
        return first
    if operator in ("+", "*") and _is_int(first, _NEUTRAL[operator]):
        return operands[1]
    is_small = formula.depth <= limits.FORMULA_DEPTH and formula.nodes <= limits.LOWERING_STEPS
    return formula if is_small else TOO_COMPLEX


def product(*factors: Formula) -> Formula:
    """The known factors are multiplied out, and come last."""
    times: Callable[[Formula, Formula], Formula] = partial(operation, "*")
    known = reduce(times, [1, *filter(is_known, factors)])
    return reduce(times, (*(factor for factor in factors if not is_known(factor)), known))


def is_known(formula: object) -> bool:
    return isinstance(formula, (int, float))


def is_failure(formula: object) -> bool:
    return isinstance(formula, Operation) and formula.operator == "fail"


def is_integer(formula: Formula) -> bool:
    """Whether it never gives a float."""
    return formula.is_integer if isinstance(formula, Operation) else not isinstance(formula, float)


def cost(formula: Formula) -> int:
    return formula.cost if isinstance(formula, Operation) else 1


def variables(*formulas: Formula) -> frozenset[Size | Variable]:
    found = frozenset(formula for formula in formulas if isinstance(formula, Size | Variable))
    return found.union(*(part.variables for part in formulas if isinstance(part, Operation)))


def is_sized(*formulas: Formula) -> bool:
    return any(isinstance(variable, Size) for variable in variables(*formulas))


def _decided(formula: Operation, first: Scalar) -> Formula:
    """A lazy operation whose first operand is known."""
    operator, rest = formula.operator, formula.operands[1:]
    if operator == "if":
        return rest[0] if first else rest[1]
    if operator == "pick":
        return rest[int(first)] if _is_index(first, len(rest)) else fail(*formula.complaint)
    for place, operand in enumerate(formula.operands):
        if not is_known(operand):
            return operation(operator, *formula.operands[place:])
        if bool(operand) == (operator == "or"):
            break
    return operand


def _is_index(index: Scalar, length: Scalar) -> bool:
    return isinstance(index, int) and 0 <= index < length


def _is_int(formula: Formula, number: int) -> bool:
    return type(formula) is int and formula == number
