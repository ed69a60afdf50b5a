"""Calls that succeed, through the real SDKs: what is sent, streamed and billed."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from kerneltui.llm.model import CallFailed, ReplyCut, Request
from kerneltui.llm.prices import Tokens, tariff_of
from kerneltui.records.settings import Settings
from tests.llm.server import KEYS, OPENAI_KEY, Answer, Refusal
from tests.llm.wire import BY_PATH

REQUEST = Request(1, "code", "Write a kernel: µs × 2.", max_output_tokens=500)

SENT = {
    "openai": {"max_output_tokens": 500, "reasoning": {"effort": "high"}, "store": False},
    "gemini": {
        "generation_config": {"max_output_tokens": 500, "thinking_level": "high"},
        "store": False,
    },
    "anthropic": {
        "max_tokens": 500,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
    },
    "azure": {"max_output_tokens": 500, "reasoning": {"effort": "high"}, "store": False},
    "openrouter": {
        "max_tokens": 500,
        "reasoning": {"effort": "high"},
        "provider": {"max_price": {"prompt": 5, "completion": 25}},
    },
    "local": {
        "max_tokens": 500,
        "reasoning_effort": "high",
        "stream_options": {"include_usage": True},
    },
}


async def test_what_is_sent(provider, connect, server):
    model = connect(provider, effort="high")
    await model.complete(REQUEST)
    [call] = server.calls
    assert call.prompt == REQUEST.prompt
    assert call.body["model"] == model.spec.partition(":")[2]
    assert {name: call.body[name] for name in SENT[provider]} == SENT[provider]
    assert not {"temperature", "top_p", "n", "stop"} & set(call.body)


async def test_no_effort_is_sent_unless_chosen(provider, connect, server):
    await connect(provider).complete(REQUEST)
    sent = json.dumps(server.calls[0].body)
    assert "effort" not in sent and "thinking" not in sent


SHARED = ["# A\n# B\n", "# C\n", "# D\n## d\n"]


@pytest.mark.parametrize(
    ("spec", "marked"),
    [("openai", SHARED), ("anthropic", SHARED), ("openai:gpt-5", []), ("azure", [])],
)
async def test_shared_sections_are_marked_for_caches_that_need_it(connect, server, spec, marked):
    prompt = "# A\n# B\n# C\n# D\n## d\n# Your task\n"
    await connect(spec).complete(replace(REQUEST, prompt=prompt))
    [call] = server.calls
    parts = (call.body.get("input") or call.body["messages"])[0]["content"]
    marks = {"prompt_cache_breakpoint", "cache_control"}
    assert [part["text"] for part in parts if marks & set(part)] == marked
    assert call.prompt == prompt


async def test_text_arrives_before_the_reply_ends(provider, connect, server):
    gate, seen = threading.Event(), []

    def on_text(text):
        seen.append(text)
        if text == "aé\u2028c":
            gate.set()

    server.script(Answer("aé\u2028c", piece=2, gate=gate))
    reply = await connect(provider, deadline_s=20).complete(REQUEST, on_text)
    assert (seen, reply.text) == (["aé", "aé\u2028c"], "aé\u2028c")


async def test_a_round_of_32_calls_is_in_flight_at_once(provider, connect, server):
    everyone = threading.Barrier(32)
    server.respond = lambda call: Answer(call.prompt, gate=everyone)
    model = connect(provider)
    prompts = [f"prompt {number}" for number in range(32)]
    replies = await asyncio.gather(*(model.complete(replace(REQUEST, prompt=p)) for p in prompts))
    assert [reply.text for reply in replies] == prompts


async def test_calls_beyond_the_limit_wait_and_a_cancelled_one_makes_room(
    provider, connect, server
):
    server.script(Answer(ending="hung"), Answer(ending="hung"))
    model = connect(provider, concurrency=2)
    started = asyncio.Queue()
    calls = [asyncio.create_task(model.complete(REQUEST, started.put_nowait)) for _ in range(3)]
    await started.get()
    await started.get()
    assert len(server.calls) == 2
    calls[0].cancel()
    assert (await calls[2]).text == "hello"
    calls[1].cancel()
    ends = await asyncio.gather(*calls[:2], return_exceptions=True)
    assert all(isinstance(end, asyncio.CancelledError) for end in ends)


@pytest.mark.parametrize(
    ("provider", "written"),
    [("openai", 100), ("gemini", 0), ("anthropic", 100), ("azure", 100), ("openrouter", 0)],
)
async def test_reasoning_and_cached_input_are_priced(provider, connect, server, written):
    counts = {"input_tokens": 1000, "output_tokens": 300, "reasoning_tokens": 200}
    server.script(Answer(**counts, cached_tokens=800, cache_write_tokens=written))
    model = connect(provider)
    usage = (await model.complete(REQUEST)).usage
    assert usage == tariff_of(model.spec, Settings()).usage(Tokens(1000, 300, 800, written))
    assert 0 < usage.usd < tariff_of(model.spec, Settings()).usage(Tokens(1000, 300)).usd


async def test_the_worst_case_covers_a_token_a_byte_and_cache_writes(provider, connect, server):
    request = replace(REQUEST, prompt="µ" * 50_000)
    server.script(Answer(input_tokens=100_010, output_tokens=500, cache_write_tokens=100_010))
    model = connect(provider)
    usage, worst = (await model.complete(request)).usage, model.worst_case(request)
    assert usage.tokens == 100_510 <= worst.tokens
    assert usage.usd <= worst.usd


@pytest.mark.parametrize("reported", [None, 0, -5, 10**30])
async def test_a_missing_or_absurd_bill_counts_at_its_worst(provider, connect, server, reported):
    server.script(Answer(input_tokens=reported))
    model = connect(provider)
    assert (await model.complete(REQUEST)).usage == model.worst_case(REQUEST)


LONG = replace(REQUEST, max_output_tokens=131_072)


async def test_gemini_goes_on_where_it_paused_and_each_part_is_billed(connect, server):
    first = Answer("one ", ending="paused", output_tokens=65_536)
    server.script(first, Refusal(503), Answer("two", input_tokens=65_636, output_tokens=65_536))
    model = connect("gemini")
    reply = await model.complete(LONG)
    assert (reply.text, reply.output_tokens) == ("one two", 131_072)
    assert [call.body.get("continuation_token") for call in server.calls] == [None, "more", "more"]
    assert {call.prompt for call in server.calls} == {LONG.prompt}
    assert reply.usage.input_tokens == 65_736 and reply.usage.usd <= model.worst_case(LONG).usd


async def test_gemini_does_not_go_on_past_the_cap(connect, server):
    server.respond = lambda call: Answer("more ", ending="paused")
    with pytest.raises(ReplyCut) as cut:
        await connect("gemini").complete(LONG)
    assert (len(server.calls), cut.value.usage.tokens, cut.value.partial) == (2, 240, "more more ")


async def test_a_part_that_fails_keeps_the_bill_of_those_before_it(connect, server):
    server.script(Answer("one", ending="paused"), Refusal(400))
    with pytest.raises(CallFailed) as failed:
        await connect("gemini").complete(LONG)
    assert failed.value.usage.tokens == 120


async def test_an_unknown_price_is_not_zero(connect):
    model = connect("openai:not-on-the-list")
    usage = (await model.complete(REQUEST)).usage
    assert (usage.tokens, usage.usd, model.worst_case(REQUEST).usd) == (120, None, None)


@pytest.mark.parametrize("own_key", ["", "or-stand-in-0123456789"])
async def test_a_compatible_server_learns_nothing_of_the_openai_account(
    connect, server, monkeypatch, own_key
):
    monkeypatch.setenv("KERNELTUI_LOCAL_API_KEY", own_key)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private\nAuthorization: private")
    usage = (await connect("local").complete(REQUEST)).usage
    headers = server.calls[0].headers
    assert headers["authorization"] == f"Bearer {own_key or 'no-key'}"
    assert OPENAI_KEY not in str(headers) and "private" not in str(headers)
    assert usage.usd == (None if own_key else 0)


@pytest.mark.parametrize("provider", KEYS)
async def test_a_hosted_provider_gets_its_own_key_alone(provider, connect, server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    await connect(provider).complete(REQUEST)
    headers = str(server.calls[0].headers)
    assert [name for name, key in KEYS.items() if key in headers] == [provider]
    assert ("org-private" in headers) == (provider == "openai")


async def test_an_older_claude_thinks_to_a_share_of_the_cap(connect, server):
    await connect("anthropic:claude-haiku-4-5-20251001", effort="high").complete(LONG)
    assert server.calls[0].body["thinking"] == {"type": "enabled", "budget_tokens": 78_643}
    assert "output_config" not in server.calls[0].body


async def test_openais_reasoning_models_get_the_newer_name_of_the_cap(connect, server):
    await connect("local:gpt-5").complete(REQUEST)
    body = server.calls[0].body
    assert body["max_completion_tokens"] == 500 and "max_tokens" not in body


@pytest.mark.parametrize(
    ("usage", "usd"),
    [({"cost": 0.25}, 0.25), ({"cost": 1e-5, "is_byok": True}, 0.001), ({"cost": -1}, 0.001)],
)
async def test_openrouters_own_bill_counts_if_it_is_the_whole(connect, server, usage, usd):
    server.script(Answer(more_usage=usage))
    assert (await connect("openrouter").complete(REQUEST)).usage.usd == pytest.approx(usd)


async def test_reasoning_that_is_only_in_the_total_is_billed(connect, server):
    server.script(Answer(more_usage={"total_tokens": 420}))
    assert (await connect("local").complete(REQUEST)).usage.output_tokens == 320


WATCHED_CALLS = """
import asyncio, pathlib, sys, threading

from kerneltui.llm.model import Request
from kerneltui.llm.specs import check_spec, default_specs, open_model
from kerneltui.records.settings import Settings

port, strays, sdk_threads = int(sys.argv[1]), [], set()

def watch(event, arguments):
    if event == "import" and arguments[0] in ("openai", "google.genai", "anthropic"):
        sdk_threads.add(threading.current_thread())
    elif event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if tuple(address[:2]) != ("127.0.0.1", port):
            strays.append(address)
            raise OSError("stopped before it was sent")

async def call(spec, base_url=f"http://127.0.0.1:{port}/v1"):
    check_spec(spec, Settings(base_url=base_url))
    model = open_model(spec, Settings(base_url=base_url), mailbox=pathlib.Path())
    print((await model.complete(Request(1, "code", "hi", 10))).text)
    await model.aclose()

sys.addaudithook(watch)
for spec in (*default_specs(), "local:tiny", "azure:x", "openrouter:x"):
    asyncio.run(call(spec))
assert not strays, strays
assert sdk_threads and threading.main_thread() not in sdk_threads
"""


def test_sdks_load_off_the_event_loop_and_contact_only_the_server(server):
    distractions = {
        "GOOGLE_GENAI_USE_VERTEXAI": "true",
        "GOOGLE_GENAI_USE_ENTERPRISE": "true",
        "GOOGLE_CLOUD_PROJECT": "project",
        "GOOGLE_VERTEX_BASE_URL": f"{server.url}/vertex",
        "GOOGLE_GENAI_CLIENT_MODE": "record",
        "HTTP_PROXY": server.url,
        "NO_PROXY": "",
        "no_proxy": "",
    }
    done = subprocess.run(
        [sys.executable, "-c", WATCHED_CALLS, str(server.server_port)],
        env={**os.environ, **distractions},
        capture_output=True,
        text=True,
    )
    assert (done.stdout.split(), done.stderr) == (["hello"] * 6, "")
    paths = [call.path for call in server.calls]
    assert sorted(paths) == sorted(BY_PATH)
