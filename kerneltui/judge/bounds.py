"""How much error each precision class allows. docs/judge.md gives the reasons."""

import math
from typing import NamedTuple

from kerneltui.records.measurement import Precision

CLASSES = (Precision.FP32, Precision.TF32, Precision.FP16, Precision.BF16)  # strictest first
PAPER_TOLERANCE = 1e-2


class Bound(NamedTuple):
    """The most error that is allowed, overall and at the worst element."""

    norm: float
    worst: float

    def widened(self, norm: float, worst: float) -> "Bound":
        return Bound(max(self.norm, norm), max(self.worst, worst))

    def holds(self, norm: float, worst: float) -> bool:
        return norm <= self.norm and worst <= self.worst

    @property
    def is_loose(self) -> bool:
        """So wide that it would let wrong kernels in."""
        return self.norm > 0.1 or math.isinf(self.worst)


EXACT = Bound(0.0, 0.0)
UNBOUNDED = Bound(math.inf, math.inf)
STRICT_FLOAT32 = Bound(1e-4, 1e-3)  # which no rounding to 16 bits passes

_FLOORS = {
    Precision.FP32: Bound(1e-5, 1e-4),
    Precision.TF32: Bound(1e-3, 1e-2),
    Precision.FP16: Bound(1e-3, 1e-2),
    Precision.BF16: Bound(8e-3, 8e-2),
}
_FAR_FROM_ZERO = Bound(3e-3, 3e-2)
_SHORT_REDUCTION = 4096


def floor(precision: Precision, longest_reduction: int, shifted: bool) -> Bound:
    """Long sums round with a bias, and torch's own error can be tiny by luck."""
    growth = math.sqrt(max(1.0, longest_reduction / _SHORT_REDUCTION))
    bound = _FLOORS[precision].widened(*(growth * limit for limit in _FLOORS[Precision.FP32]))
    return bound.widened(*_FAR_FROM_ZERO) if shifted else bound


def laxness(precision: Precision) -> int:
    return (*CLASSES, Precision.PAPER).index(precision)


def headroom(precision: Precision) -> int:
    """Times the error of torch's run at this class. At 16, TF32 would let bfloat16 in."""
    return 16 if precision is Precision.FP32 else 4
