"""Each way that a call can fail, through the real SDKs."""

import time
from email.utils import formatdate

import pytest

from kerneltui.llm.model import NO_USAGE, CallFailed, ModelUnavailable, Request, ServerBusy
from kerneltui.llm.replies import MAX_REPLY_CHARS
from tests.llm.server import KEYS, Answer, ModelServer, Refusal

REQUEST = Request(1, "code", "Write a kernel.", max_output_tokens=500)


@pytest.fixture(params=["openai", "gemini", "anthropic", "local"])
def provider(request):
    """One for each API. Azure and OpenRouter fail as the first and the last do."""
    return request.param


def error(message, code=None, **more):
    return {"message": message, "code": code, **more}


async def failure(model, kind):
    with pytest.raises(kind) as raised:
        await model.complete(REQUEST)
    assert str(raised.value).startswith(model.spec)
    return raised.value


SPOILED = {
    "closed early": (Answer("half", ending="closed"), "closed before its end"),
    "dropped": (Answer("half", ending="dropped"), "connection broke"),
    "hung up": (Refusal(0), "connection broke"),
    "not JSON": (Answer("half", ending="garbage"), "malformed"),
    "not a stream": (Refusal(200, raw="<html>Welcome</html>"), "not an event stream"),
    "failed": (Answer("half", "error", error("Oops", "server_error")), "Oops"),
    "overloaded midway": (Answer("half", "error", error("Overloaded", "503")), "Overloaded"),
    "gateway timeout": (Refusal(504, raw="<html>Time-out</html>"), "gateway timed out"),
}


@pytest.mark.parametrize(("response", "cause"), SPOILED.values(), ids=SPOILED)
async def test_a_spoiled_reply_is_not_bought_again_and_counts_at_its_worst(
    provider, connect, server, response, cause
):
    server.script(response)
    model = connect(provider)
    failed = await failure(model, CallFailed)
    assert cause in str(failed)
    assert failed.usage == model.worst_case(REQUEST)
    assert failed.partial == getattr(response, "text", "")
    assert len(server.calls) == 1
    assert (await model.complete(REQUEST)).text == "hello"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer("half", ending="length"), "cut at the output limit"),
        (Answer("", ending="length"), "cut at the output limit"),
        (Answer(" \n"), "empty"),
    ],
)
async def test_a_cut_or_empty_reply_keeps_its_bill(provider, connect, server, answer, cause):
    server.script(answer)
    failed = await failure(connect(provider), CallFailed)
    assert cause in str(failed)
    assert (failed.usage.tokens, failed.partial, len(server.calls)) == (120, answer.text, 1)


async def test_a_refusal(provider, connect, server):
    server.script(Answer("", ending="refusal"))
    assert "refused" in str(await failure(connect(provider), CallFailed))


async def test_the_deadline(provider, connect, server):
    server.script(Answer("half", ending="hung"))
    model = connect(provider, deadline_s=0.2)
    failed = await failure(model, CallFailed)
    assert "within 0.2 s" in str(failed)
    assert failed.usage == model.worst_case(REQUEST)


async def test_a_server_that_ignores_the_cap_is_cut_off(connect, server):
    server.script(Answer("x" * (MAX_REPLY_CHARS + 1), ending="hung", piece=100_000))
    failed = await failure(connect("local"), CallFailed)
    assert "ran past" in str(failed)
    assert len(failed.partial) == MAX_REPLY_CHARS


REJECTED = {
    "context": (Refusal(400, error("Too long", "context_length_exceeded")), "too large"),
    "over the rate by itself": (Refusal(429, error("Request too large for TPM")), "too large"),
    "policy": (Refusal(400, error("Flagged", "invalid_prompt")), "refused"),
    "in a stream": (Answer("", "error", error("Flagged", "invalid_prompt")), "refused"),
    "other": (Refusal(422, raw="nonsense"), "HTTP 422: nonsense"),
}


@pytest.mark.parametrize(("response", "cause"), REJECTED.values(), ids=REJECTED)
async def test_a_rejected_prompt_costs_a_branch_and_no_money(
    provider, connect, server, response, cause
):
    server.script(response)
    failed = await failure(connect(provider), CallFailed)
    assert cause in str(failed)
    assert (failed.usage, len(server.calls)) == (NO_USAGE, 1)


DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]
BLOCKED = {
    "bad key": (Refusal(401), "_API_KEY"),
    "Google's bad key": (Refusal(400, raw='[{"error": {"message": "API key not valid"}}]'), "_KEY"),
    "denied": (Refusal(403), "access was denied"),
    "no quota": (Refusal(429, error("Pay up", "insufficient_quota")), "quota is used up"),
    "daily quota": (Refusal(429, error("Exceeded", 429, details=DAILY)), "quota is used up"),
    "Gemini's daily quota": (Refusal(429, error("Over", "quota_exceeded")), "quota is used up"),
    "Gemini's billing": (Refusal(400, error("Enable it", "failed_precondition")), "its billing"),
    "Anthropic's": (Refusal(400, error("Your credit balance is too low")), "quota is used up"),
    "no quota, in a stream": (Answer("", "error", error("Pay", "insufficient_quota")), "quota"),
    "no credit, under 200": (Refusal(200, error("Add credits", 402)), "quota is used up"),
    "a long wait": (Refusal(429, headers={"Retry-After": "7200"}), "120 minutes"),
    "unknown model": (Refusal(404), "has no model"),
    "unknown model, as 400": (Refusal(400, error("No", "model_not_found")), "has no model"),
    "effort": (Refusal(400, error("Not here", "unsupported_parameter")), "Change --effort"),
    "redirect": (Refusal(307, headers={"Location": "/v1/responses"}), "redirects"),
}


@pytest.mark.parametrize(("response", "cause"), BLOCKED.values(), ids=BLOCKED)
async def test_what_the_user_must_mend_pauses_at_once(provider, connect, server, response, cause):
    server.script(response)
    model = connect(provider)
    failed = await failure(model, ModelUnavailable)
    assert cause in str(failed)
    assert (failed.usage, len(server.calls)) == (NO_USAGE, 1)
    assert (await model.complete(REQUEST)).text == "hello"


async def test_no_server(provider, connect, server):
    model = connect(provider, first_wait_s=600, longest_wait_s=600)  # a retry would hang the test
    server.__exit__()
    failed = await failure(model, ModelUnavailable)
    assert f"cannot reach {server.url}" in str(failed)
    assert failed.usage == NO_USAGE


async def test_a_server_that_restarts_is_waited_for(connect, server, monkeypatch):
    model = connect("local")
    await model.complete(REQUEST)
    server.__exit__()
    restarted = []

    async def restart(seconds):
        restarted.append(ModelServer(lambda _: Answer("back"), server.server_port).__enter__())

    monkeypatch.setattr("kerneltui.llm.remote.sleep", restart)
    assert (await model.complete(REQUEST)).text == "back"
    restarted[0].__exit__()


@pytest.fixture
def waits(monkeypatch):
    waits = []

    async def note(seconds):
        waits.append(seconds)

    monkeypatch.setattr("kerneltui.llm.remote.sleep", note)
    return waits


BUSY = {
    "Retry-After": (Refusal(429, headers={"Retry-After": "7"}), 7),
    "in ms": (Refusal(429, headers={"Retry-After": "3", "Retry-After-Ms": "2500"}), 2.5),
    "in the body": (Refusal(429, error("Slow", 429, details=[{"retryDelay": "34s"}])), 34),
    "nonsense": (Refusal(503, headers={"Retry-After": "nan"}), 0),
    "a proxy's page": (Refusal(502, raw="<html>Bad gateway</html>"), 0),
    "no body": (Refusal(500, raw=""), 0),
    "overloaded": (Answer("", "error", {"type": "overloaded_error", "message": "Overloaded"}), 0),
    "a fault before any output": (Answer("", "error", error("Oops", "server_error")), 0),
    "in a stream": (Answer("", "error", error("Try again in 1.5s", "rate_limit_exceeded")), 1.5),
}


@pytest.mark.parametrize(("response", "asked_s"), BUSY.values(), ids=BUSY)
async def test_a_busy_server_is_asked_again_when_it_says(
    provider, connect, server, waits, response, asked_s
):
    server.script(response)
    reply = await connect(provider).complete(REQUEST)
    assert (reply.text, reply.usage.tokens, len(server.calls)) == ("hello", 120, 2)
    assert len(waits) == 1 and asked_s < waits[0] <= asked_s + 0.001


async def test_retry_after_as_a_date(provider, connect, server, waits):
    when = int(time.time()) + 200
    server.script(Refusal(503, headers={"Retry-After": formatdate(when, usegmt=True)}))
    await connect(provider).complete(REQUEST)
    assert when - time.time() <= waits[0] < 201


async def test_only_our_retries_are_made(provider, connect, server, waits):
    server.respond = lambda _: Refusal(500)
    failed = await failure(connect(provider, attempts=4, first_wait_s=1), ServerBusy)
    assert "gave up retrying (HTTP 500" in str(failed)
    assert (failed.usage, len(server.calls)) == (NO_USAGE, 4)
    assert all(most / 2 <= wait <= most for wait, most in zip(waits, (1, 2, 4), strict=True))


async def test_no_wait_passes_the_deadline(provider, connect, server, waits):
    server.script(Refusal(429, headers={"Retry-After": "200"}))
    failed = await failure(connect(provider, deadline_s=100), ServerBusy)
    assert (failed.usage, waits) == (NO_USAGE, [])


@pytest.mark.parametrize("status", [400, 401, 403, 500])
@pytest.mark.parametrize("padding", [0, 285])
@pytest.mark.parametrize("provider", [*KEYS, "local"])
async def test_no_part_of_a_key_is_in_an_error(
    provider, connect, server, monkeypatch, status, padding
):
    key = KEYS.get(provider, "or-stand-in-0123456789")
    if provider == "local":
        monkeypatch.setenv("KERNELTUI_LOCAL_API_KEY", f"{key}\n")
    server.respond = lambda _: Refusal(status, error("x" * padding + f"\x1b[2J{key}"))
    failed = await failure(connect(provider), (CallFailed, ModelUnavailable))
    assert key[:6] not in str(failed) and "\x1b" not in str(failed)
    assert failed.__cause__ is None and failed.__suppress_context__
