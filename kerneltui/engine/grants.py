"""The choices that only the user may make: where keys and code go, what runs, what is spent.

A folder's settings file or a session may have come from anyone, so what it asks for is compared
with what the user has granted.
"""

from typing import Self

from kerneltui.engine.budget import DEFAULT_CAP_USD
from kerneltui.llm.endpoint import server_key_variable, servers_of
from kerneltui.llm.prices import tariff_of
from kerneltui.llm.specs import is_command
from kerneltui.records.base import Record
from kerneltui.records.settings import Price, Settings


class Grants(Record):
    """What some settings ask for, or what the user has agreed to."""

    servers: frozenset[tuple[str, str]] = frozenset()  # each name, which picks the key, and address
    commands: frozenset[str] = frozenset()  # their specs
    prices: frozenset[tuple[str, Price]] = frozenset()  # a low one would void the cap in dollars
    usd: float | None = None
    tokens: int | None = None

    @classmethod
    def of(cls, settings: Settings, *more_models: str) -> Self:
        return cls(
            servers=frozenset(servers_of(settings).items()),
            commands=frozenset(filter(is_command, (*settings.models, *more_models))),
            prices=frozenset(settings.prices.items()),
            usd=settings.budget_usd,
            tokens=settings.budget_tokens,
        )

    @classmethod
    def to_call(cls, spec: str, settings: Settings) -> Self:
        """The part of the settings that a call to this model would use."""
        whole, provider = cls.of(settings), spec.partition(":")[0]
        is_paid = tariff_of(spec, settings).is_paid
        return cls(
            servers=frozenset(server for server in whole.servers if server[0] == provider),
            commands=frozenset(filter(is_command, [spec])),
            prices=frozenset(price for price in whole.prices if price[0] in (spec, provider)),
            usd=whole.usd if is_paid else None,
            tokens=whole.tokens if is_paid else None,
        )

    def __or__(self, other: "Grants") -> "Grants":
        return Grants(
            servers=self.servers | other.servers,
            commands=self.commands | other.commands,
            prices=self.prices | other.prices,
            usd=max((usd for usd in (self.usd, other.usd) if usd is not None), default=None),
            tokens=max((n for n in (self.tokens, other.tokens) if n is not None), default=None),
        )

    def beyond(self, granted: "Grants") -> list[str]:
        """Each thing that is asked for and not granted, worded to follow "it would"."""
        wishes = [
            f"send your code, and any key in {server_key_variable(name)}, to {address}"
            for name, address in sorted(self.servers - granted.servers)
        ]
        wishes += [
            f"run the command {spec.partition(':')[2]!r}"
            for spec in sorted(self.commands - granted.commands)
        ]
        wishes += [
            f"count {spec} at ${price[0]:g} and ${price[1]:g} for a million tokens"
            for spec, price in sorted(self.prices - granted.prices)
        ]
        if (self.usd or 0) > (DEFAULT_CAP_USD if granted.usd is None else granted.usd):
            wishes.append(f"spend up to ${self.usd:,.2f}")
        # Beside a cap in dollars, a first cap in tokens can only lower the bill.
        only_narrows = self.usd is not None and granted.tokens is None
        if (self.tokens or 0) > (granted.tokens or 0) and not only_narrows:
            wishes.append(f"spend up to {self.tokens:,} tokens")
        return wishes
