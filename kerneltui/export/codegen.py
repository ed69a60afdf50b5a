"""A blueprint's parts as the Python that plan.py states them in."""

import re

from kerneltui.export.blueprint import Argument, Descriptor, Number, Operand, Range, Sides
from kerneltui.export.formulas import Formula, is_known, python, variables

_IMPORTABLE = {
    "math": "inf nan",
    ".runtime.formulas": "cdiv fail pick",
    ".runtime.records": "Card Descriptor Launch Loop Number Operand Plan Pointer Range TensorMap",
}


def formula(number: Formula) -> str:
    return python(number) if is_known(number) else f"lambda at: {python(number)}"


def sides(numbers: Sides) -> str:
    text = _tuple(numbers, "at.{}")
    return text if all(map(is_known, numbers)) else f"lambda at: {text}"


def spelled_shape(operand: Operand, dynamic: Range | None) -> str:
    """For people: with the problem's own name for the dynamic size."""
    return _tuple(operand.shape, dynamic.name if dynamic else "")


def operand(tensor: Operand, dynamic: Range | None) -> str:
    fields = [repr(tensor.name), f"torch.{tensor.dtype}", sides(tensor.shape)]
    if variables(*tensor.shape):
        fields.append(repr(spelled_shape(tensor, dynamic)))
    return f"Operand({', '.join(fields)})"


def argument(given: Argument) -> str:
    if isinstance(given, Number):
        return f"Number({given.dtype!r}, {formula(given.value)})"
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


def _tuple(numbers: Sides, spelling: str) -> str:
    items = [python(number, spelling) for number in numbers]
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
