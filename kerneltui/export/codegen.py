"""A blueprint's parts as the Python that plan.py states them in."""

import ast
import re

from kerneltui.export.blueprint import Argument, Descriptor, Number, Operand, PointerTable, Sides
from kerneltui.plan.expressions import OPERATORS
from kerneltui.plan.formulas import FAIL, Formula, Operation, Size, Variable, is_known, variables
from kerneltui.records.arithmetic import LENGTH

_AT = "at.sizes[{!r}]"
_IMPORTABLE = {
    "math": "inf nan",
    "...runtime.formulas": "cdiv checked_index fail pick whole",
    "...runtime.records": (
        "Card Descriptor Launch Loop Number Operand Plan Pointer PointerTable Range TensorMap"
    ),
}
_NODES = {
    operator: node for node, operator in OPERATORS.items()
}  # `==` and not `is`, which is first


def python(formula: Formula, size: str = _AT) -> str:
    """It needs runtime/formulas.py, `inf` and `nan`. `size` spells a size, with {} for its name."""
    return ast.unparse(_syntax(formula, size))


def formula(number: Formula) -> str:
    return python(number) if is_known(number) else f"lambda at: {python(number)}"


def sides(numbers: Sides) -> str:
    text = _tuple(numbers, _AT)
    return text if all(map(is_known, numbers)) else f"lambda at: {text}"


def spelled_shape(operand: Operand) -> str:
    """For people: with the problem's own names for the dynamic sizes."""
    return _tuple(operand.shape, "{}")


def operand(tensor: Operand) -> str:
    fields = [repr(tensor.name), f"torch.{tensor.dtype}", sides(tensor.shape)]
    if variables(*tensor.shape):
        fields.append(repr(spelled_shape(tensor)))
    return f"Operand({', '.join(fields)})"


def argument(given: Argument) -> str:
    if isinstance(given, Number):
        return f"Number({given.dtype!r}, {formula(given.value)})"
    if isinstance(given, PointerTable):
        return "PointerTable((\n" + "".join(f"    {argument(p)},\n" for p in given.pointers) + "))"
    choice = f", choice={formula(given.choice)}" if given.choice != 0 else ""
    if isinstance(given, Descriptor):
        return f"Descriptor({given.maps!r}{choice})"
    offset = f", offset={formula(given.offset)}" if given.offset != 0 else ""
    return (
        f"Pointer({given.tensors!r}{choice}{offset})"
        if choice or offset
        else repr(given.tensors[0])
    )


def imports(body: str) -> str:
    """Those that plan.py's body needs."""
    used = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", body)))
    lines = {}
    for module, names in _IMPORTABLE.items():
        needed = [name for name in names.split() if name in used]
        line = f"from {module} import {', '.join(needed)}\n"
        if len(line) > 89:  # as the usual import sorters wrap it
            line = f"from {module} import (\n" + "".join(f"    {n},\n" for n in needed) + ")\n"
        lines[module] = line if needed else ""
    groups = (lines.pop("math"), "import torch\n", "".join(lines.values()))
    return "\n".join(filter(None, groups))


def _tuple(numbers: Sides, size: str) -> str:
    items = [python(number, size) for number in numbers]
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _deferred(option: Formula, syntax: ast.expr) -> ast.expr:
    """An option of `pick`, which is evaluated only if it is picked."""
    if option == FAIL:
        return ast.Name(FAIL.operator)
    nothing = ast.arguments([], [], None, [], [], None, [])
    return ast.Lambda(nothing, syntax) if isinstance(option, Operation) else syntax


def _syntax(formula: Formula, size: str) -> ast.expr:
    if isinstance(formula, Size):
        return ast.Name("length" if formula.name == LENGTH else size.format(formula.name))
    if isinstance(formula, Variable):
        return ast.Name(f"at.{formula}")
    if not isinstance(formula, Operation):
        literal = ast.Name(repr(formula).removeprefix("-"))
        return ast.UnaryOp(ast.USub(), literal) if repr(formula).startswith("-") else literal
    operator, parts = formula.operator, [_syntax(part, size) for part in formula.operands]
    match _NODES[operator]() if operator in _NODES else operator:
        case ast.operator() as node:
            return ast.BinOp(parts[0], node, parts[1])
        case ast.unaryop() as node:
            return ast.UnaryOp(node, parts[0])
        case ast.cmpop() as node:
            return ast.Compare(parts[0], [node], parts[1:])
        case ast.boolop() as node:
            return ast.BoolOp(node, parts)
        case "if":
            return ast.IfExp(*parts)
        case "pick":
            parts[1:] = map(_deferred, formula.operands[1:], parts[1:])
    return ast.Call(ast.Name(operator), parts, [])
