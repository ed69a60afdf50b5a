"""Evaluating a plan's keys, with each fault traced to its key and line."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from kerneltui.plan.errors import PlanError
from kerneltui.plan.expressions import ExpressionError, Found, UnknownName, evaluate
from kerneltui.plan.names import CAPACITIES, Slice, Value, as_slice
from kerneltui.plan.parse import Expression, Key, Plan
from kerneltui.plan.size_reads import Following, size_read
from kerneltui.records.problem import DTYPE_BYTES, Scalar, TensorInfo

_DTYPE_ALIASES = {"float": "float32", "half": "float16", "double": "float64", "int": "int32"}


@dataclass(frozen=True)
class Scope:
    plan: Plan
    names: dict[str, Value]
    following: Following = field(default_factory=dict)
    variable: str = ""  # of the loop that is being unrolled
    found: Found = field(default_factory=Found, repr=False)

    def declare(self, key: Key, value: Value) -> None:
        if key[-1] in self.names or key[-1] in ("self", "out", *CAPACITIES):
            raise self.fault(
                key, "is already a name of the problem, the card or the plan; rename it"
            )
        self.names[str(key[-1])] = value

    def with_names(self, names: dict[str, Value]) -> "Scope":
        return replace(self, names=self.names | names)

    def turns(self, index: int, count: int) -> Iterator[tuple[int, "Scope"]]:
        """Each value of a launch's loop variable, with a scope that holds it until the next."""
        variable = self.plan.launch[index].variable
        inner = replace(self, names=dict(self.names), variable=variable)
        for turn in range(count):
            if variable:
                inner.names[variable] = turn
            yield turn, inner

    def fault(self, key: Key, complaint: str) -> PlanError:
        turn = f" (at {self.variable} = {self.names[self.variable]})" if self.variable else ""
        return self.plan.fault(key, complaint + turn)

    def size_read(self, expression: Expression) -> str | None:
        """The part of an expression that reads the dynamic size, if any does."""
        return size_read(expression, self.value_if_any, self.following)

    def refuse_size(self, key: Key, expression: Expression, why: str) -> None:
        if read := self.size_read(expression):
            raise self.fault(key, f"reads {read}, which follows the dynamic size. {why}")

    def value(self, key: Key, expression: Expression) -> Value:
        try:
            return evaluate(expression, self.names, self.found)
        except ExpressionError as error:
            cause = self._misplaced_variable(error) or error
            raise self.fault(key, f"= {_quoted(expression)}: {cause}") from None

    def value_if_any(self, expression: Expression | ast.expr, otherwise: Value = None) -> Value:
        try:
            return evaluate(expression, self.names, self.found)
        except ExpressionError:
            return otherwise

    def scalar(self, key: Key, expression: Expression) -> Scalar:
        value = self.value(key, expression)
        if not isinstance(value, int | float):
            raise self.fault(key, f"= {_quoted(expression)} is not a number")
        return value

    def count(self, key: Key, expression: Expression, least: int = 0) -> int:
        value = self.scalar(key, expression)
        if isinstance(value, float) and not value.is_integer():
            raise self.fault(key, f"is {value}, not a whole number; divide with cdiv or //")
        if value < least:
            raise self.fault(key, f"is {value}, and must be at least {least}")
        return int(value)

    def counts(self, key: Key, items: Sequence[Expression], least: int = 0) -> tuple[int, ...]:
        return tuple(self.count((*key, place), item, least) for place, item in enumerate(items))

    def tensor(self, key: Key, expression: str) -> Slice:
        value = self.value(key, expression)
        if not isinstance(value, TensorInfo | Slice):
            raise self.fault(key, f"= {_quoted(expression)} is not a tensor")
        return as_slice(value)

    def dtype(self, key: Key, name: str) -> str:
        dtype = _DTYPE_ALIASES.get(name, name)
        if dtype not in DTYPE_BYTES:
            raise self.fault(key, f"= {_quoted(name)} is not one of {', '.join(DTYPE_BYTES)}")
        return dtype

    def _misplaced_variable(self, error: ExpressionError) -> str | None:
        variables = {launch.variable for launch in self.plan.launch}
        if isinstance(error, UnknownName) and error.name in variables:
            return f"{error.name} is known only in when, grid and args of a launch with that `for`"
        return None


def _quoted(expression: Expression) -> str:
    text = str(expression)
    return f'"{text}"' if len(text) <= 120 else f'"{text[:120]}…"'
