"""Any OpenAI-compatible server, through chat completions: the one API that they all get right."""

import httpx2
import openai
from openai.types.chat import ChatCompletionChunk

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.model import Request
from kerneltui.llm.provider import CUT_AT_LIMIT, REFUSED, Transcript, count
from kerneltui.llm.transport import TIMEOUT, http_client
from kerneltui.records.settings import Effort

_DUMMY_KEY = "no-key"  # given none, the SDK would send the user's OpenAI key
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length"}
_THOUGHTS = ("reasoning", "reasoning_content", "reasoning_details")
_FLAWS = {"length": CUT_AT_LIMIT, "content_filter": REFUSED}


class LocalProvider:
    def __init__(self, endpoint: Endpoint, effort: Effort | None) -> None:
        self._model = endpoint.model
        self._effort = effort
        self._key = endpoint.key or _DUMMY_KEY
        client = http_client(endpoint)
        client.event_hooks["request"].append(self._set_headers)
        self._client = openai.AsyncOpenAI(
            api_key=self._key,
            base_url=endpoint.url,
            max_retries=0,
            timeout=TIMEOUT,
            http_client=client,
        )
        self._completions = self._client.chat.completions  # imported on first use

    async def stream(self, request: Request, transcript: Transcript) -> None:
        chunks = await self._completions.create(
            model=self._model,
            messages=[{"role": "user", "content": request.prompt}],
            max_tokens=request.max_output_tokens,  # not every server knows the newer name
            reasoning_effort=self._effort or openai.omit,
            stream=True,
            stream_options={"include_usage": True},
        )
        async with chunks:
            async for chunk in chunks:
                _note(chunk, transcript)

    async def aclose(self) -> None:
        await self._client.close()

    async def _set_headers(self, request: httpx2.Request) -> None:
        """The SDK adds the user's OpenAI organisation and custom headers from the environment."""
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        request.headers["authorization"] = f"Bearer {self._key}"
        request.headers["user-agent"] = "kerneltui"


def _note(chunk: ChatCompletionChunk, transcript: Transcript) -> None:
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
