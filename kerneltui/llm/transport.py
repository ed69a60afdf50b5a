"""The HTTP client that each SDK is given. Like them, it loads at the first call."""

import functools
import json
import ssl
from contextlib import suppress
from importlib import import_module

import httpx2

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.provider import BadReply, ServerError

_CONNECT_S = 15.0
_LONGEST_ERROR_BYTES = 65_536
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length"}


@functools.cache
def trusted_certificates() -> ssl.SSLContext:
    """Loading them is slow, and each client would do it again."""
    return httpx2.create_ssl_context()


def http_client(endpoint: Endpoint, like: type = httpx2.AsyncClient) -> httpx2.AsyncClient:
    """`like` is the SDK's own client: older SDKs are built on httpx, and take no other."""
    library = httpx2 if issubclass(like, httpx2.AsyncClient) else import_module("httpx")
    client: httpx2.AsyncClient = library.AsyncClient(
        # A model may think in silence for minutes, so only the call's deadline limits reading.
        timeout=library.Timeout(None, connect=_CONNECT_S),
        verify=trusted_certificates(),
        # A request on a stale connection fails in a way that cannot be told from a billed one.
        limits=library.Limits(max_connections=None, max_keepalive_connections=0),
        follow_redirects=False,  # prompts and keys go to the configured address only
        trust_env=not endpoint.is_loopback,  # a proxy cannot reach this machine's own ports
        event_hooks={"response": [_require_stream]},
    )
    return client


def send_only(client: httpx2.AsyncClient, headers: dict[str, str]) -> None:
    """OpenAI's SDK adds the user's organisation and custom headers, which are for OpenAI alone."""

    async def replace_headers(request: httpx2.Request) -> None:
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        request.headers.update({**headers, "user-agent": "kerneltui"})

    client.event_hooks["request"].append(replace_headers)


async def _require_stream(response: httpx2.Response) -> None:
    """Failures are read here, since each SDK misreads some: an error under 200, an empty body."""
    if response.is_success and "event-stream" in response.headers.get("content-type", ""):
        return
    data = b""
    with suppress(Exception):  # the status says enough, and each library has its own errors
        async for chunk in response.aiter_bytes():
            data += chunk
            if len(data) > _LONGEST_ERROR_BYTES:
                break
    body = _error_in(data)
    if not body and response.is_success:
        raise BadReply("the answer is not an event stream; check the server's address")
    raise ServerError(body or data.decode(errors="replace"), response.status_code, response.headers)


def _error_in(data: bytes) -> object:
    try:
        body = json.loads(data)
        return (body[0] if isinstance(body, list) else body)["error"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
