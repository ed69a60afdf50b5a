"""Anthropic's models, through the Messages API."""

import re

import anthropic
from anthropic.types import RawMessageStreamEvent, TextBlockParam

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.model import Request
from kerneltui.llm.provider import CUT_AT_LIMIT, REFUSED, Transcript, cached_parts, count
from kerneltui.llm.transport import http_client
from kerneltui.records.settings import Effort

_FLAWS = {
    "max_tokens": CUT_AT_LIMIT,
    "refusal": REFUSED,
    "model_context_window_exceeded": "the reply was cut at the end of the model's context",
}
# Up to 4.5, a model is given a number of tokens to think in. Later ones take an effort.
_THINKS_TO_A_BUDGET = re.compile(r"claude-(3|\w+-4(-[0-5])?(-\d{8})?$)")
_SHARE_OF_CAP = {"low": 0.1, "medium": 0.3, "high": 0.6}
_LEAST_THINKING_TOKENS = 1024


class AnthropicProvider:
    """One model at Anthropic's API."""

    def __init__(self, endpoint: Endpoint, effort: Effort | None) -> None:
        self._model = endpoint.model
        self._effort = effort
        client = http_client(endpoint, anthropic.DefaultAsyncHttpxClient)
        self._client = anthropic.AsyncAnthropic(
            api_key=endpoint.key,
            base_url=endpoint.url,
            max_retries=0,
            timeout=client.timeout,
            http_client=client,
        )
        self._messages = self._client.messages  # imported on first use

    async def stream(self, request: Request, transcript: Transcript) -> None:
        *shared, own = cached_parts(request.prompt)
        content: list[TextBlockParam] = [
            {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
            for text in shared
        ]
        events = await self._messages.create(
            model=self._model,
            messages=[{"role": "user", "content": [*content, {"type": "text", "text": own}]}],
            max_tokens=request.max_output_tokens,
            stream=True,
            extra_body=self._thinking(request.max_output_tokens),  # older SDKs lack the keywords
        )
        counts: dict[str, object] = {}
        async with events:
            async for event in events:
                _note(event, counts, transcript)

    async def aclose(self) -> None:
        await self._client.close()

    def _thinking(self, cap: int) -> dict[str, object]:
        if not self._effort:
            return {}
        if _THINKS_TO_A_BUDGET.match(self._model):
            tokens = max(int(cap * _SHARE_OF_CAP[self._effort]), _LEAST_THINKING_TOKENS)
            return {"thinking": {"type": "enabled", "budget_tokens": tokens}}
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": self._effort}}


def _note(event: RawMessageStreamEvent, counts: dict[str, object], transcript: Transcript) -> None:
    """The first event counts the input, and the last one the output."""
    match event.type:
        case "message_start" if event.message.usage:
            counts.update(event.message.usage, output_tokens=None)
        case "content_block_start":
            transcript.generating = True
        case "content_block_delta" if event.delta.type == "text_delta":
            transcript.write(event.delta.text)
        case "message_delta" if event.delta.stop_reason:
            counts.update((name, value) for name, value in event.usage or () if value is not None)
            read = count(counts.get("cache_read_input_tokens"))
            written = count(counts.get("cache_creation_input_tokens"))
            uncached = count(counts.get("input_tokens"))
            transcript.bill(uncached + read + written, counts.get("output_tokens"), read, written)
            transcript.end(event.delta.stop_reason, "end_turn", _FLAWS)
