"""A plan's formulas as C++ that gives Python's results. `host::` is in templates/support.h."""

import functools
import math
from collections.abc import Mapping, Sequence

from kerneltui.plan.formulas import COMPARISONS, Formula, Operation, Size, Variable
from kerneltui.records.errors import UserError

Variables = Mapping[Size | Variable, str]

_ON_BITS = ("&", "|", "^", "~", "<<", ">>")
_FUNCTIONS = {
    "/": "divide",
    "//": "floor_div",
    "%": "mod",
    "**": "power",
    "<<": "shift_left",
    ">>": "shift_right",
    "cdiv": "cdiv",
    "checked_index": "checked_index",
    "min": "least",
    "max": "greatest",
}


def cpp(formula: Formula, variables: Variables) -> str:
    """As a whole argument or condition. Whole numbers have 64 bits."""
    if isinstance(formula, int) and not isinstance(formula, bool) and 0 <= formula < 2**64:
        return str(formula) if formula < 2**63 else f"{formula}ULL"
    text = _operand(formula, variables)
    return text[1:-1] if text.startswith("(") else text


def chosen(index: str, options: Sequence[str], otherwise: str) -> str:
    """Only the option that is chosen is evaluated."""
    cases = "".join(f"{index} == {place} ? {option} : " for place, option in enumerate(options))
    return f"({cases}{otherwise})"


def _operand(formula: Formula, variables: Variables) -> str:
    """A name, a call, or wholly in parentheses."""
    if isinstance(formula, Size | Variable):
        return variables[formula]
    if not isinstance(formula, Operation):
        return _literal(formula)
    operator, parts = formula.operator, [_operand(part, variables) for part in formula.operands]
    if operator in _ON_BITS:  # a power is a double here
        parts = [f"host::to<host::Int>({part})" for part in parts]
    if function := _FUNCTIONS.get(operator):
        return functools.reduce(lambda a, b: f"host::{function}({a}, {b})", parts)
    if operator in ("+", "-", "*", "&", "|", "^", *COMPARISONS):
        return f"({f' {operator} '.join(parts)})"
    if operator in ("and", "or") and _is_truth(formula):
        return f"({(' && ' if operator == 'and' else ' || ').join(parts)})"
    if operator in ("and", "or"):
        form = "({1} ? {0} : {1})" if operator == "and" else "({1} ? {1} : {0})"
        return functools.reduce(form.format, reversed(parts))
    if operator == "pick":
        return chosen(parts[0], parts[1:], "host::fail()")
    return {
        "whole": "host::to<host::Int>({0})",
        "if": "({0} ? {1} : {2})",
        "neg": "(-{0})",
        "~": "(~{0})",
        "not": "(!{0})",
        "fail": "host::fail()",
    }[operator].format(*parts)


def _is_truth(formula: Formula) -> bool:
    if not isinstance(formula, Operation):
        return isinstance(formula, bool)
    if formula.operator in ("and", "or"):
        return all(map(_is_truth, formula.operands))
    return formula.operator in ("not", *COMPARISONS)


def _literal(value: float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    size = abs(value)
    if isinstance(size, int) and size >= 2**63:
        raise UserError(f"The plan's {value} does not fit the 64 bits that C++ reckons with.")
    if isinstance(size, int):
        text = f"{size}LL"
    else:
        text = repr(size) if math.isfinite(size) else "HUGE_VAL" if size > 0 else "double(NAN)"
    return f"(-{text})" if value < 0 or repr(value) == "-0.0" else text
