"""Hard budgets: a call counts at its worst case from before it starts until its bill is known."""

from fractions import Fraction

from kerneltui.records.base import Record
from kerneltui.records.search import Call, Usage
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session


class Ledger:
    """What a session's calls have cost or may cost, kept up to date without summing them again."""

    def __init__(self, session: Session) -> None:
        self.tokens, self.usd = 0, Fraction()  # exact, so that a reserve comes back in full
        self._entries: dict[int, Call] = {}
        for call in session.calls.values():
            self._take(call)
        session.watch(self._take)

    def _take(self, record: Record) -> None:
        if isinstance(record, Call):
            if earlier := self._entries.get(record.id):
                self._add(earlier, -1)
            self._add(record, 1)
            self._entries[record.id] = record

    def _add(self, call: Call, sign: int) -> None:
        for usage in (call.usage, call.reserved):
            self.tokens += sign * usage.tokens
            if usage.usd:
                self.usd += sign * Fraction(usage.usd)


class Budget:
    """What is left of a session's caps at one moment."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self.is_capped = settings.budget_usd is not None or settings.budget_tokens is not None
        self.tokens, self.usd = ledger.tokens, float(ledger.usd)

    def commit(self, usage: Usage) -> None:
        self.tokens += usage.tokens
        self.usd += usage.usd or 0.0  # a model with no known price is held by the cap in tokens

    def objection(self, worst_case: Usage) -> str:
        """Why a call that could cost this much must not start; empty if it may."""
        usd, tokens = self._settings.budget_usd, self._settings.budget_tokens
        if usd is not None and worst_case.usd and self.usd + worst_case.usd > usd:
            return (
                f"It reached its budget: ${self.usd:.2f} of ${usd:.2f} is used, and the next call "
                f"could cost ${worst_case.usd:.2f}. Resume with a higher --budget-usd to go on."
            )
        if tokens is not None and worst_case.tokens and self.tokens + worst_case.tokens > tokens:
            return (
                f"It reached its budget: {self.tokens:,} of {tokens:,} tokens are used, and the "
                f"next call could take {worst_case.tokens:,}. Resume with a higher "
                "--budget-tokens to go on."
            )
        return ""
