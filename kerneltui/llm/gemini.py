"""Google's models, through the Interactions API."""

import json

import httpx2
import pydantic
from google import genai
from google.genai import interactions, types

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.model import Request
from kerneltui.llm.provider import CUT_AT_LIMIT, ServerError, Transcript, count
from kerneltui.llm.transport import http_client, trusted_certificates
from kerneltui.records.settings import Effort

_FLAWS = dict.fromkeys(("incomplete", "requires_continuation", "budget_exceeded"), CUT_AT_LIMIT)
# Given keywords, the SDK builds a pydantic class at each call to turn them into a request, which
# doubles its cost. It takes any of its models that has a `body` as a finished request, and does
# not export its own class for one.
_Envelope: type[pydantic.BaseModel] = pydantic.create_model(
    "_Envelope",
    __base__=interactions.CreateModelInteraction.__bases__,
    body=(interactions.CreateModelInteraction, ...),
)


class GeminiProvider:
    """Makes one attempt through Google's SDK."""

    def __init__(self, endpoint: Endpoint, effort: Effort | None) -> None:
        self._model = endpoint.model
        self._effort = effort
        self._http = http_client(endpoint)
        # Left to the environment, the SDK may turn to Vertex and its metadata server, or record
        # calls to files.
        self._client = genai.Client(
            enterprise=False,
            api_key=endpoint.key,
            debug_config=genai.client.DebugConfig(client_mode=None),
            http_options=types.HttpOptions(
                base_url=endpoint.url,
                retry_options=types.HttpRetryOptions(attempts=1),
                httpx_async_client=self._http,
                client_args={"verify": trusted_certificates()},
                async_client_args={"ssl": trusted_certificates()},
            ),
        )
        self._create = self._client.aio.interactions.with_streaming_response.create

    async def stream(self, request: Request, transcript: Transcript) -> None:
        config: interactions.GenerationConfigParam = {
            "max_output_tokens": request.max_output_tokens
        }
        if self._effort:
            config["thinking_level"] = self._effort
        body = {
            "model": self._model,
            "input": request.prompt,
            "generation_config": config,
            "store": False,
            "stream": True,
        }
        if transcript.resumes:
            body["continuation_token"] = transcript.resumes
        async with self._create(
            request=_Envelope(body=body),
            automatic_continuation=False,  # each one is billed, so we count them ourselves
            timeout=self._http.timeout,
        ) as response:
            # The SDK's own reader builds a pydantic class for each event, which holds up the loop.
            async for event in httpx2.EventSource(response.http_response):
                if event.data not in ("", "[DONE]"):
                    _note(json.loads(event.data), transcript)

    async def aclose(self) -> None:
        await self._http.aclose()
        self._client.close()


def _note(event: object, transcript: Transcript) -> None:
    match event:
        case {"event_type": "step.start", "step": step}:
            transcript.generating = True
            if step.get("type") == "model_output":
                for content in step.get("content") or ():
                    transcript.write(content.get("text"))
        case {"event_type": "step.delta", "delta": {"type": "text", "text": text}}:
            transcript.write(text)
        case {"event_type": "interaction.completed", "interaction": interaction}:
            _note_usage(interaction.get("usage") or {}, transcript)
            transcript.end(interaction.get("status"), "completed", _FLAWS)
            if interaction.get("status") == "requires_continuation":
                transcript.continuation = interaction.get("continuation_token")
        case {"error": error} if error:
            raise ServerError(error)


def _note_usage(usage: dict[str, object], transcript: Transcript) -> None:
    """Thoughts are billed as output, but counted apart from it."""
    input_tokens = count(usage.get("total_input_tokens"))
    parts = count(usage.get("total_output_tokens")) + count(usage.get("total_thought_tokens"))
    output_tokens = count(count(usage.get("total_tokens")) - input_tokens) or parts
    transcript.bill(input_tokens, output_tokens, cache_read=usage.get("total_cached_tokens"))
