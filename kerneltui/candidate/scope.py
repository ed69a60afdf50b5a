"""Evaluating a plan's keys, with each fault traced to its key and line."""

from collections.abc import Sequence
from dataclasses import dataclass

from kerneltui.candidate.expressions import ExpressionError, evaluate
from kerneltui.candidate.names import Value
from kerneltui.candidate.plan import Expression, Key, Plan
from kerneltui.records.problem import DTYPE_BYTES, Scalar, TensorInfo

_DTYPE_ALIASES = {"float": "float32", "half": "float16", "double": "float64", "int": "int32"}


@dataclass(frozen=True)
class Scope:
    plan: Plan
    names: dict[str, Value]

    def declare(self, key: Key, value: Value) -> None:
        if key[-1] in self.names or key[-1] in ("self", "out", "MAX_BLOCKS", "MAX_CLUSTERS"):
            raise self.plan.fault(key, "is already a name of the problem or the card; rename it")
        self.names[str(key[-1])] = value

    def value(self, key: Key, expression: Expression) -> Value:
        try:
            return evaluate(expression, self.names)
        except ExpressionError as error:
            raise self.plan.fault(key, f"= {_quoted(expression)}: {error}") from None

    def scalar(self, key: Key, expression: Expression) -> Scalar:
        value = self.value(key, expression)
        if not isinstance(value, int | float):
            raise self.plan.fault(key, f"= {_quoted(expression)} is not a number")
        return value

    def count(self, key: Key, expression: Expression, least: int = 0) -> int:
        value = self.scalar(key, expression)
        if isinstance(value, float) and not value.is_integer():
            raise self.plan.fault(key, f"is {value}, not a whole number; divide with cdiv or //")
        if value < least:
            raise self.plan.fault(key, f"is {value}, and must be at least {least}")
        return int(value)

    def counts(self, key: Key, items: Sequence[Expression], least: int = 0) -> tuple[int, ...]:
        return tuple(self.count((*key, place), item, least) for place, item in enumerate(items))

    def tensor(self, key: Key, expression: str) -> TensorInfo:
        value = self.value(key, expression)
        if not isinstance(value, TensorInfo):
            raise self.plan.fault(key, f"= {_quoted(expression)} is not a tensor")
        return value

    def dtype(self, key: Key, name: str) -> str:
        dtype = _DTYPE_ALIASES.get(name, name)
        if dtype not in DTYPE_BYTES:
            raise self.plan.fault(key, f"= {_quoted(name)} is not one of {', '.join(DTYPE_BYTES)}")
        return dtype


def _quoted(expression: Expression) -> str:
    text = str(expression)
    return f'"{text}"' if len(text) <= 120 else f'"{text[:120]}…"'
