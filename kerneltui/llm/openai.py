"""OpenAI's models, at OpenAI or on Azure, through the Responses API."""

import openai
from openai.types.responses import Response, ResponseInputContentParam, ResponseStreamEvent

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.model import Request
from kerneltui.llm.prices import Tariff
from kerneltui.llm.provider import CUT_AT_LIMIT, REFUSED, ServerError, Transcript, cached_parts
from kerneltui.llm.transport import http_client, send_only
from kerneltui.records.base import digest
from kerneltui.records.settings import Effort

_DUMMY_KEY = "no-key"  # given none, the SDK would send the user's OpenAI key
_SHORTEST_CACHED_CHARS = 4096  # about the 1,024 tokens below which nothing is cached
_FLAWS = {"max_output_tokens": CUT_AT_LIMIT, "content_filter": REFUSED}


def open_client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    key, client = endpoint.key or _DUMMY_KEY, http_client(endpoint, openai.DefaultAsyncHttpxClient)
    if endpoint.provider != "openai":
        azure = {"api-key": key} if endpoint.provider == "azure" else {}
        send_only(client, {"authorization": f"Bearer {key}", **azure})
    return openai.AsyncOpenAI(
        api_key=key,
        base_url=endpoint.url,
        max_retries=0,
        timeout=client.timeout,
        http_client=client,
    )


class OpenAIProvider:
    """One model at OpenAI, or one deployment on Azure."""

    def __init__(self, endpoint: Endpoint, effort: Effort | None) -> None:
        self._model = endpoint.model
        self._effort = effort
        # The models that charge for cache writes are the ones that cache up to a mark.
        listed = Tariff(None, endpoint.model, "openai")
        self._takes_cache_marks = endpoint.provider == "openai" and listed.bills_cache_writes
        self._client = open_client(endpoint)
        self._responses = self._client.responses  # imported on first use

    async def stream(self, request: Request, transcript: Transcript) -> None:
        events = await self._responses.create(
            model=self._model,
            input=[{"role": "user", "content": self._content(request.prompt)}],
            max_output_tokens=request.max_output_tokens,
            reasoning={"effort": self._effort} if self._effort else openai.omit,
            prompt_cache_key=digest(request.prompt[:_SHORTEST_CACHED_CHARS]),
            service_tier="default",  # a project's own default may cost more than the listed price
            store=False,
            stream=True,
        )
        async with events:
            async for event in events:
                _note(event, transcript)

    async def aclose(self) -> None:
        await self._client.close()

    def _content(self, prompt: str) -> list[ResponseInputContentParam]:
        *shared, own = cached_parts(prompt) if self._takes_cache_marks else [prompt]
        parts: list[ResponseInputContentParam] = [
            {"type": "input_text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}
            for text in shared
        ]
        return [*parts, {"type": "input_text", "text": own}]


def _note(event: ResponseStreamEvent, transcript: Transcript) -> None:
    match event.type:
        case "response.output_item.added":
            transcript.generating = True
        case "response.output_text.delta":
            transcript.write(event.delta)
        case "response.refusal.delta" | "response.refusal.done":
            transcript.flaw = REFUSED
        case "response.completed" | "response.incomplete" | "response.failed":
            _note_end(event.response, transcript)
        case "error":
            raise ServerError({"code": event.code, "message": event.message})


def _note_end(response: Response, transcript: Transcript) -> None:
    if usage := response.usage:
        cache = usage.input_tokens_details
        transcript.bill(
            usage.input_tokens,
            usage.output_tokens,
            cache_read=cache and cache.cached_tokens,
            cache_write=getattr(cache, "cache_write_tokens", 0),  # older SDKs may lack it
        )
    if response.error:
        raise ServerError({"code": response.error.code, "message": response.error.message})
    details = response.incomplete_details
    transcript.end((details and details.reason) or response.status, "completed", _FLAWS)
