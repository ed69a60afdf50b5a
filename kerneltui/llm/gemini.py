"""Google's models, through the Interactions API."""

import warnings

from google import genai
from google.genai import interactions, types

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.model import Request
from kerneltui.llm.provider import CUT_AT_LIMIT, ServerError, Transcript, count
from kerneltui.llm.transport import TIMEOUT, http_client
from kerneltui.records.settings import Effort

_FLAWS = dict.fromkeys(("incomplete", "requires_continuation", "budget_exceeded"), CUT_AT_LIMIT)


class GeminiProvider:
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
            ),
        )
        self._interactions = self._client.aio.interactions  # imported on first use
        warnings.filterwarnings("ignore", "Interaction stopped before completion")

    async def stream(self, request: Request, transcript: Transcript) -> None:
        config: interactions.GenerationConfigParam = {
            "max_output_tokens": request.max_output_tokens
        }
        if self._effort:
            config["thinking_level"] = self._effort
        events = await self._interactions.create(
            model=self._model,
            input=request.prompt,
            generation_config=config,
            store=False,
            stream=True,
            automatic_continuation=False,  # each continuation would bill the input again
            timeout=TIMEOUT,
        )
        assert not isinstance(events, interactions.Interaction)  # http_client lets only streams by
        async with events:
            async for event in events:
                _note(event, transcript)

    async def aclose(self) -> None:
        await self._http.aclose()
        self._client.close()


def _note(event: interactions.InteractionSSEEvent, transcript: Transcript) -> None:
    match event.event_type:
        case "step.start":
            transcript.generating = True
            if event.step.type == "model_output":
                for content in event.step.content or ():
                    if content.type == "text":
                        transcript.write(content.text)
        case "step.delta" if event.delta.type == "text":
            transcript.write(event.delta.text)
        case "interaction.completed":
            if usage := event.interaction.usage:
                _note_usage(usage, transcript)
            transcript.end(event.interaction.status, "completed", _FLAWS)
        case "error":
            raise ServerError(event.error.model_dump() if event.error else "no reason given")


def _note_usage(usage: interactions.Usage, transcript: Transcript) -> None:
    """Thoughts are billed as output, but counted apart from it."""
    input_tokens = count(usage.total_input_tokens)
    parts = count(usage.total_output_tokens) + count(usage.total_thought_tokens)
    output_tokens = count(count(usage.total_tokens) - input_tokens) or parts
    transcript.bill(input_tokens, output_tokens, cache_read=usage.total_cached_tokens)
