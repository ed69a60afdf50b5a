"""A plan's macros as C preprocessor lines."""

import math
from collections.abc import Mapping

from kerneltui.records.problem import Scalar

_FLOAT32_RANGE = (1.2e-38, 3.4e38)


def definitions(macros: Mapping[str, Scalar]) -> str:
    return "".join(f"#define {name} {_literal(value)}\n" for name, value in macros.items())


def _literal(value: Scalar) -> str:
    size = abs(value)
    if isinstance(size, int):
        text = f"{size}ull" if size >= 2**63 else f"{size:d}"
    elif not math.isfinite(size):
        text = "INFINITY" if math.isinf(size) else "NAN"
    elif size == 0 or _FLOAT32_RANGE[0] < size < _FLOAT32_RANGE[1]:
        text = f"{size!r}f"  # a double would drag the arithmetic around it into float64
    else:
        text = repr(size)
    return f"(-{text})" if value < 0 else text
