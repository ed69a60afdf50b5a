"""OpenRouter and any compatible server, through chat completions: the API that all get right."""

import math
import re

from openai.types.chat import ChatCompletionChunk

from kerneltui.llm.endpoint import Endpoint, bare_name
from kerneltui.llm.model import Request
from kerneltui.llm.openai import open_client
from kerneltui.llm.prices import Tariff
from kerneltui.llm.provider import CUT_AT_LIMIT, REFUSED, Transcript, count
from kerneltui.records.settings import Effort

_THOUGHTS = ("reasoning", "reasoning_content", "reasoning_details")
_FLAWS = {"length": CUT_AT_LIMIT, "content_filter": REFUSED}
# These refuse `max_tokens`, and not every server knows the newer name.
_OPENAI_REASONER = re.compile(r"gpt-[5-9]|o[1-9](-|$)")


class ChatProvider:
    """One model at a server with OpenAI's chat completions."""

    def __init__(self, endpoint: Endpoint, effort: Effort | None) -> None:
        self._model = endpoint.model
        self._effort = effort
        self._client = open_client(endpoint)
        self._completions = self._client.chat.completions  # imported on first use

    async def stream(self, request: Request, transcript: Transcript) -> None:
        chunks = await self._completions.create(
            model=self._model,
            messages=[{"role": "user", "content": request.prompt}],
            stream=True,
            stream_options={"include_usage": True},
            extra_body=self._options(request),
        )
        async with chunks:
            async for chunk in chunks:
                self._note(chunk, transcript)

    async def aclose(self) -> None:
        await self._client.close()

    def _options(self, request: Request) -> dict[str, object]:
        is_openais = _OPENAI_REASONER.match(bare_name(self._model))
        cap = {"max_completion_tokens" if is_openais else "max_tokens": request.max_output_tokens}
        return {**cap, **({"reasoning_effort": self._effort} if self._effort else {})}

    def _note(self, chunk: ChatCompletionChunk, transcript: Transcript) -> None:
        for choice in (chunk.choices or [])[:1]:
            if choice.delta:
                # A first chunk that holds only the role can come before the model has begun.
                if any(getattr(choice.delta, name, None) for name in _THOUGHTS):
                    transcript.generating = True
                transcript.write(choice.delta.content)
                if choice.delta.refusal:
                    transcript.flaw = REFUSED
            if choice.finish_reason:
                transcript.end(choice.finish_reason, "stop", _FLAWS)
        if (usage := chunk.usage) and transcript.ended:  # an earlier count is only a running total
            # Some servers count reasoning in the total alone.
            rest = count(usage.total_tokens) - count(usage.prompt_tokens)
            output = rest if rest > count(usage.completion_tokens) else usage.completion_tokens
            cache = usage.prompt_tokens_details
            transcript.bill(usage.prompt_tokens, output, cache_read=cache and cache.cached_tokens)


class OpenRouterProvider(ChatProvider):
    """One model at OpenRouter, which picks among sellers with prices of their own."""

    def __init__(self, endpoint: Endpoint, effort: Effort | None, tariff: Tariff) -> None:
        super().__init__(endpoint, effort)
        self._tariff = tariff

    def _options(self, request: Request) -> dict[str, object]:
        options: dict[str, object] = {"max_tokens": request.max_output_tokens}
        if self._effort:
            options["reasoning"] = {"effort": self._effort}
        if rates := self._tariff.rates():  # a dearer seller would pass the budget
            options["provider"] = {"max_price": {"prompt": rates[0], "completion": rates[1]}}
        return options

    def _note(self, chunk: ChatCompletionChunk, transcript: Transcript) -> None:
        super()._note(chunk, transcript)
        cost = getattr(chunk.usage, "cost", None)
        # With the user's own key for the seller, the cost is only OpenRouter's fee.
        is_whole = not getattr(chunk.usage, "is_byok", False)
        if is_whole and isinstance(cost, int | float) and 0 <= cost < math.inf:
            transcript.usd = cost
