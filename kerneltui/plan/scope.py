"""Evaluating a plan's terms, with each fault traced to its key and line."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kerneltui.plan.errors import PlanError
from kerneltui.plan.expressions import Term
from kerneltui.plan.formulas import ExpressionError, Point, Variable
from kerneltui.plan.parse import Expression, Key, Plan
from kerneltui.plan.symbols import Value, value_at
from kerneltui.records.problem import Scalar


@dataclass(frozen=True)
class Scope:
    """A plan, and values for the variables of its formulas."""

    plan: Plan
    point: Point
    variable: str = ""  # the plan's name for the loop that is being unrolled

    def turns(self, variable: str, count: int) -> Iterator[tuple[int, "Scope"]]:
        """Each turn of a loop, with a scope that holds it until the next."""
        point = dict(self.point)
        inner = replace(self, point=point, variable=variable)
        for turn in range(count):
            point[Variable.STEP] = turn
            yield turn, inner

    def fault(self, key: Key, complaint: str) -> PlanError:
        turn = f" (at {self.variable} = {self.point[Variable.STEP]})" if self.variable else ""
        return self.plan.fault(key, complaint + turn)

    def refuse_size(self, key: Key, term: Term, why: str) -> None:
        if term.size_read:
            raise self.fault(key, f"reads {term.size_read}, which follows the dynamic size. {why}")

    def value(self, term: Term) -> Value:
        try:
            return value_at(term.symbol, self.point)
        except ExpressionError as error:
            raise self.fault(term.key, f"= {quoted(term.written)}: {error}") from None

    def scalar(self, term: Term) -> Scalar:
        value = self.value(term)
        if not isinstance(value, int | float):
            raise self.fault(term.key, f"= {quoted(term.written)} is not a number")
        return value

    def count(self, term: Term, least: int = 0) -> int:
        value = self.scalar(term)
        if isinstance(value, float) and not value.is_integer():
            raise self.fault(term.key, f"is {value}, not a whole number; divide with cdiv or //")
        if value < least:
            raise self.fault(term.key, f"is {value}, and must be at least {least}")
        return int(value)

    def counts(self, terms: Iterable[Term], least: int = 0) -> tuple[int, ...]:
        return tuple(self.count(term, least) for term in terms)


def quoted(expression: Expression) -> str:
    text = str(expression)
    return f'"{text}"' if len(text) <= 120 else f'"{text[:120]}…"'
