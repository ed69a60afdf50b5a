"""The HTTP client that both SDKs are given. Like them, it loads at the first call."""

import json

import httpx2

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.provider import ErrorInReply

# A model may think in silence for minutes, so only the call's deadline limits reading.
TIMEOUT = httpx2.Timeout(None, connect=15.0)
_LONGEST_ERROR_BYTES = 65_536


def http_client(endpoint: Endpoint) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        timeout=TIMEOUT,
        # A request on a stale connection fails in a way that cannot be told from a billed one.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        follow_redirects=False,  # prompts and keys go to the configured address only
        trust_env=not endpoint.is_loopback,  # a proxy cannot reach this machine's own ports
        event_hooks={"response": [_require_stream]},
    )


async def _require_stream(response: httpx2.Response) -> None:
    """Some servers send an error as a plain body under 200, which an SDK reads as no events."""
    if not response.is_success or "event-stream" in response.headers.get("content-type", ""):
        return
    data = b""
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > _LONGEST_ERROR_BYTES:
            break
    try:
        error = json.loads(data)["error"]
    except (ValueError, LookupError, TypeError, RecursionError):
        error = "the server's answer is not an event stream; check its address"
    raise ErrorInReply(error)
