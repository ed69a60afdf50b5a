"""Dollars for tokens, from the price list that ships with genai-prices. It is never updated."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kerneltui.llm.endpoint import HOSTED, local_key
from kerneltui.records.search import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


@dataclass(frozen=True)
class Tokens:
    input: int  # the cached parts included
    output: int  # reasoning included
    cache_read: int = 0
    cache_write: int = 0


def is_billed(spec: str) -> bool:
    """A compatible server that takes no key has nobody to bill."""
    provider = spec.partition(":")[0]
    return provider in HOSTED or (provider == "local" and bool(local_key()))


def usage_of(spec: str, tokens: Tokens) -> Usage:
    usd: float | None = 0.0
    if is_billed(spec):
        quote = _quote(spec, tokens)
        usd = float(quote.total_price) if quote else None
    return Usage(input_tokens=tokens.input, output_tokens=tokens.output, usd=usd)


def dearest_usage(spec: str, input_tokens: int, output_tokens: int) -> Usage:
    """Writing input to a cache can cost more than plain input does."""
    plain = usage_of(spec, Tokens(input_tokens, output_tokens))
    written = usage_of(spec, Tokens(input_tokens, output_tokens, cache_write=input_tokens))
    return max(plain, written, key=lambda usage: usage.usd or 0.0)


def bills_cache_writes(spec: str) -> bool:
    quote = _quote(spec, Tokens(0, 0))
    return quote is not None and quote.model_price.cache_write_mtok is not None


def _quote(spec: str, tokens: Tokens) -> "PriceCalculation | None":
    provider, _, model = spec.partition(":")
    if provider not in HOSTED:
        return None
    import genai_prices

    cache_read = min(tokens.cache_read, tokens.input)
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=cache_read,
        cache_write_tokens=min(tokens.cache_write, tokens.input - cache_read),
    )
    try:
        quote = genai_prices.calc_price(usage, model, provider_id=HOSTED[provider].price_list)
    except LookupError:
        return None
    return quote if quote.model_price.output_mtok is not None else None
