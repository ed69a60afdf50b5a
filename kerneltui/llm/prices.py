"""Dollars for tokens: the user's own price, else the list that ships with genai-prices."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kerneltui.llm.endpoint import COMMAND, HOSTED, bare_name, server_key, servers_of
from kerneltui.records.search import Usage
from kerneltui.records.settings import Price, Settings

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# Nobody can serve these on a machine of their own, so a server that offers one passes calls on.
_SOLD_ONLY = re.compile(r"claude-|gemini-|grok-|gpt-[3-9]|o[1-9](-|$)", re.I)


@dataclass(frozen=True)
class Tokens:
    """A call's tokens, by how they are billed."""

    input: int  # the cached parts included
    output: int  # reasoning included
    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class Tariff:
    """What one model's tokens cost."""

    stated: Price | None = None
    model: str = ""  # its name on the price list
    price_list: str | None = None  # a provider's id there
    url: str | None = None  # the list knows many providers by their address

    @property
    def is_paid(self) -> bool:
        return self.stated != FREE.stated

    @property
    def is_known(self) -> bool:
        """Whether usage comes with dollars. If not, only a cap in tokens can hold."""
        return self.usage(Tokens(0, 0)).usd is not None

    @property
    def bills_cache_writes(self) -> bool:
        quote = self._quote(Tokens(0, 0))
        return quote is not None and quote.model_price.cache_write_mtok is not None

    def usage(self, tokens: Tokens) -> Usage:
        usd: float | None
        if self.stated:
            usd = (tokens.input * self.stated[0] + tokens.output * self.stated[1]) / 1e6
        else:
            usd = float(quote.total_price) if (quote := self._quote(tokens)) else None
        return Usage(input_tokens=tokens.input, output_tokens=tokens.output, usd=usd)

    def rates(self) -> Price | None:
        """For a short prompt, with nothing cached."""
        input_, output = self.usage(Tokens(1000, 0)).usd, self.usage(Tokens(0, 1000)).usd
        if input_ is None or output is None:
            return None
        return round(1000 * input_, 9), round(1000 * output, 9)

    def dearest(self, input_tokens: int, output_tokens: int) -> Usage:
        """Writing input to a cache can cost more than plain input does."""
        plain = self.usage(Tokens(input_tokens, output_tokens))
        written = self.usage(Tokens(input_tokens, output_tokens, cache_write=input_tokens))
        return max(plain, written, key=lambda usage: usage.usd or 0.0)

    def _quote(self, tokens: Tokens) -> "PriceCalculation | None":
        import genai_prices

        cache_read = min(tokens.cache_read, tokens.input)
        usage = genai_prices.Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=cache_read,
            cache_write_tokens=min(tokens.cache_write, tokens.input - cache_read),
        )
        for model, seller in self._listings():
            try:
                quote = genai_prices.calc_price(usage, model, **seller)
            except LookupError:
                continue
            if quote.model_price.output_mtok is not None:
                return quote
        return None

    def _listings(self) -> list[tuple[str, dict[str, Any]]]:
        """The seller's own price comes first, and then the maker's."""
        listings: list[tuple[str, dict[str, Any]]] = []
        if self.url:
            listings.append((self.model, {"provider_api_url": self.url}))
        if self.price_list:
            listings.append((self.model, {"provider_id": self.price_list}))
        if _is_sold_only(self.model):
            name = bare_name(self.model)  # gateways write Anthropic's 4-5 as 4.5
            listings.append((name.replace(".", "-") if "claude" in name else name, {}))
        return listings


FREE = Tariff(stated=(0.0, 0.0))


def tariff_of(spec: str, settings: Settings) -> Tariff:
    """Needs no key. A server that takes none has nobody to bill, unless it passes calls on."""
    provider, _, model = spec.partition(":")
    stated = settings.prices.get(spec) or settings.prices.get(provider)
    if provider == COMMAND:
        return Tariff(stated)
    if provider == "openrouter" and model.endswith(":free"):
        return FREE
    if service := HOSTED.get(provider):
        return Tariff(stated, model, service.price_list, service.address())
    if model and (stated or server_key(provider) or _is_sold_only(model)):
        return Tariff(stated, model, url=servers_of(settings).get(provider))
    return FREE


def _is_sold_only(model: str) -> bool:
    return bool(_SOLD_ONLY.match(bare_name(model)))
