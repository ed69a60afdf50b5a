"""Hard budgets, and the output caps that go with them.

A call counts at its worst case from before it starts until its bill is known.
"""

import math
import shlex
from collections import Counter
from fractions import Fraction

from kerneltui.llm.prices import tariff_of
from kerneltui.llm.room import room_of
from kerneltui.records.errors import UserError
from kerneltui.records.search import Call, Usage
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session

DEFAULT_CAP_USD = 5.0
DEFAULT_CAP_TOKENS = 1_000_000
OVER_BUDGET = "It reached its budget"  # how that reason begins
_MARGIN = 1.25  # over the longest reply so far


def capped(settings: Settings, *more_models: str) -> Settings:
    """No paid model is ever called without a cap, or under a cap in dollars that cannot hold it."""
    settings = with_default_cap(settings, *more_models)
    specs = (*settings.models, *more_models)
    unpriced = [spec for spec in specs if not tariff_of(spec, settings).is_known]
    if unpriced and settings.budget_usd is not None:
        raise UserError(
            f"The price of {unpriced[0]} is not known, so the cap of ${settings.budget_usd:.2f} "
            f"could not hold it. State it with --price {shlex.quote(f'{unpriced[0]}=INPUT,OUTPUT')}"
            ", in dollars for a million tokens, or start a search with --budget-tokens alone."
        )
    return settings


def with_default_cap(settings: Settings, *more_models: str) -> Settings:
    tariffs = (tariff_of(spec, settings) for spec in (*settings.models, *more_models))
    paid = [tariff for tariff in tariffs if tariff.is_paid]
    if not paid or settings.budget_usd is not None or settings.budget_tokens is not None:
        return settings
    if any(tariff.is_known for tariff in paid):
        return settings.model_copy(update={"budget_usd": DEFAULT_CAP_USD})
    return settings.model_copy(update={"budget_tokens": DEFAULT_CAP_TOKENS})


class Ledger:
    """What a session's calls have cost or may cost, kept up to date without summing them again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.tokens = 0
        self._usd = Fraction()  # exact, so that a reserve comes back in full
        self._unpriced_input: Counter[str] = Counter()  # by model
        self._unpriced_output: Counter[str] = Counter()
        self._entries: dict[int, Call] = {}
        session.follow_calls(self._take)

    @property
    def usd(self) -> float:
        """A price that was stated late also counts for the calls before it."""
        late = (
            tariff_of(spec, self._session.settings).dearest(tokens, self._unpriced_output[spec])
            for spec, tokens in self._unpriced_input.items()
        )
        return float(self._usd) + sum(usage.usd or 0.0 for usage in late)

    def _take(self, call: Call) -> None:
        if earlier := self._entries.get(call.id):
            self._add(earlier, -1)
        self._add(call, 1)
        self._entries[call.id] = call

    def _add(self, call: Call, sign: int) -> None:
        for usage in (call.usage, call.reserved):
            # A session from elsewhere must not raise its budget with a negative bill.
            self.tokens += sign * max(usage.tokens, 0)
            if usage.usd is None:
                self._unpriced_input[call.model] += sign * max(usage.input_tokens, 0)
                self._unpriced_output[call.model] += sign * max(usage.output_tokens, 0)
            elif 0 < usage.usd < math.inf:
                self._usd += sign * Fraction(usage.usd)


class Budget:
    """What is left of a session's caps at one moment."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self.is_capped = settings.budget_usd is not None or settings.budget_tokens is not None
        self.tokens, self.usd = ledger.tokens, ledger.usd

    def commit(self, usage: Usage) -> None:
        self.tokens += usage.tokens
        self.usd += usage.usd or 0.0  # a model with no known price is held by the cap in tokens

    def objection(self, worst_case: Usage) -> str:
        """Why a call that could cost this much must not start; empty if it may."""
        usd, tokens = self._settings.budget_usd, self._settings.budget_tokens
        if usd is not None and worst_case.usd and self.usd + worst_case.usd > usd:
            return (
                f"{OVER_BUDGET}: ${self.usd:.2f} of ${usd:.2f} is used, and the next call "
                f"could cost ${worst_case.usd:.2f}. Resume with a higher --budget-usd to go on."
            )
        if tokens is not None and worst_case.tokens and self.tokens + worst_case.tokens > tokens:
            return (
                f"{OVER_BUDGET}: {self.tokens:,} of {tokens:,} tokens are used, and the "
                f"next call could take {worst_case.tokens:,}. Resume with a higher "
                "--budget-tokens to go on."
            )
        return ""


class OutputCaps:
    """The room that a session's calls get, and the least that is worth paying for."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._longest: Counter[str] = Counter()  # by model
        self._held_back: set[str] = set()  # their servers refused more than the usual cap
        session.follow_calls(self._take)

    def full(self, spec: str, longest: int = 0) -> int:
        """The user's cap, else the model's usual one until a reply has filled that."""
        room, longest = room_of(spec), max(longest, self._longest[spec])
        own = room.most if longest >= room.usual and spec not in self._held_back else room.usual
        return self._session.settings.max_output_tokens or own

    def least(self, spec: str) -> int:
        needed = max(room_of(spec).least, int(_MARGIN * self._longest[spec]))
        return min(needed, self.full(spec))

    def step_back(self, spec: str, refused: int) -> bool:
        """Whether a refused call may fit now. A server's context can be shorter than we think."""
        if refused > room_of(spec).usual:
            self._held_back.add(spec)
        return self.full(spec) < refused

    def _take(self, call: Call) -> None:
        self._longest[call.model] = max(self._longest[call.model], call.reply_tokens)
