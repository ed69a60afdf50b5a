"""Which inputs and parameters a value is a sum of, and with what factors.

That shows where a small term stands beside a large one, which ordinary draws would hide.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from kerneltui.problem.operators import COPIES, tensors_in, written_by
from kerneltui.problem.tracing import storage_of

Factors = dict[str, float]  # by tensor; whatever else is added is left out

_TAILS = {"softplus": -1, "mish": -1, "log_sigmoid_forward": 1}  # where it is log(1 + minute)
_SLIGHT = 1e-2


class Step(NamedTuple):
    """A result that is a tensor times about 1, plus an update."""

    start: str
    decay: float


class Terms:
    """Follows one call of the reference."""

    def __init__(self) -> None:
        self.tails: list[Factors] = []  # of each x in a log(1 + exp(-x))
        self.steps: dict[str, Step] = {}  # by result
        self._given: dict[str, tuple[int, ...]] = {}  # their shapes
        self._sums: dict[int, Factors] = {}  # by storage
        self._exponents: dict[int, Factors] = {}

    def begin(self, tensors: Mapping[str, Tensor]) -> None:
        self._given = {name: t.shape for name, t in tensors.items() if t.is_floating_point()}
        self._sums = {storage_of(tensors[name]): {name: 1} for name in self._given}

    def note(self, func: Any, name: str, given: dict[str, Any], results: list[Tensor]) -> None:
        if name.startswith("_fused_adam"):  # it only steps its operands
            return
        results = written_by(func, given) or results
        for place, result in enumerate(results):
            own = _one_of_each(given, place) if name.startswith("_foreach_") else given
            self._note(name.removeprefix("_foreach_"), own, result)

    def end(self, outputs: Mapping[str, Tensor], updated: Mapping[str, Tensor]) -> None:
        for name, result in {**outputs, **updated}.items():
            for start, factor in self._of(result).items():
                is_decayed = factor != 1 and start not in updated
                is_step = start == name if name in updated else is_decayed
                if is_step and abs(1 - factor) < _SLIGHT and self._given[start] == result.shape:
                    self.steps[name] = Step(start, abs(1 - factor))
        self._sums.clear()
        self._exponents.clear()

    def _note(self, name: str, given: dict[str, Any], result: Tensor) -> None:
        operand, storage = given.get("self"), storage_of(result)
        if name in _TAILS:
            self.tails.append(self._sum((operand, _TAILS[name] * given.get("beta", 1))))
        elif name == "log1p" and isinstance(operand, Tensor):
            self.tails.append(self._exponents.get(storage_of(operand), {}))
        self._exponents[storage] = self._sum((operand, -1)) if name == "exp" else {}
        self._sums[storage] = self._factors(name, given) if result.is_floating_point() else {}

    def _factors(self, name: str, given: dict[str, Any]) -> Factors:
        first, second = given.get("self"), given.get("other", given.get("scalar"))
        alpha = given.get("alpha", 1)
        match name:
            case "add" | "sub":
                return self._sum((first, 1), (second, alpha if name == "add" else -alpha))
            case "rsub":
                return self._sum((first, -alpha), (second, 1))
            case "mul":
                return self._sum((first, self._number(second)), (second, self._number(first)))
            case "div" if number := self._number(second):
                return self._sum((first, 1 / number))
            case "neg" | "abs":  # a stable softplus takes the magnitude of its negative tail
                return self._sum((first, -1))
            case "lerp" if weight := self._number(given.get("weight")):
                return self._sum((first, 1 - weight), (given.get("end"), weight))
            case "addcmul" | "addcdiv" | "addmm" | "baddbmm":
                return self._sum((first, given.get("beta", 1)))
            case "convolution":
                return self._sum((given["bias"], 1))
            case "copy":
                return self._of(given["src"])
        return self._of(first) if name in COPIES else {}

    def _of(self, operand: object) -> Factors:
        return self._sums.get(storage_of(operand), {}) if isinstance(operand, Tensor) else {}

    def _sum(self, *terms: tuple[object, float]) -> Factors:
        total: Factors = {}
        for operand, times in terms:
            for name, factor in self._of(operand).items():
                total[name] = total.get(name, 0) + times * factor
        return {name: factor for name, factor in total.items() if factor}

    def _number(self, operand: object) -> float:
        """0 if it is none. A learning rate may be held in a tensor."""
        if isinstance(operand, Tensor) and operand.numel() == 1 and self._of(operand):
            return float(operand.item())
        return operand if isinstance(operand, int | float) else 0


def _one_of_each(given: dict[str, Any], place: int) -> dict[str, Any]:
    lists = {key: tensors_in(value) for key, value in given.items() if isinstance(value, list)}
    return given | {key: each[place] for key, each in lists.items() if place < len(each)}
