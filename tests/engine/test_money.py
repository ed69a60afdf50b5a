"""Caps hold, no money goes on calls that cannot succeed, and an outage uses up no round."""

import functools
import re

import pytest
import typer

from kerneltui.app.control import change_settings, send
from kerneltui.cli.headless import run_headless
from kerneltui.engine import caller, engine
from kerneltui.engine.configuration import load_settings
from kerneltui.llm.remote import Limits
from kerneltui.present.notices import forecast_notice, mode_notices
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.search import State
from kerneltui.store.session import Session
from tests.engine.standins import asks_for_ideas, competent, kernel, new_session
from tests.llm.server import Answer, Refusal

OPENAI, GEMINI = "openai:gpt-6.2-sol", "gemini:gemini-4-hydrogen"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    quick = functools.partial(Limits, attempts=2, first_wait_s=0.001)
    monkeypatch.setattr(caller, "Limits", quick)


def cap_of(call):
    config = call.body.get("generation_config", call.body)
    return config.get("max_output_tokens") or config["max_tokens"]


def thinker(tokens):
    """A model whose code takes this many tokens, reasoning included."""

    def respond(call):
        answer = competent(call)
        answer.input_tokens = len(call.prompt) // 3
        if not asks_for_ideas(call.prompt):
            answer.output_tokens = min(tokens, cap_of(call))
            answer.ending = "length" if tokens > cap_of(call) else "done"
        return answer

    return respond


def overwrite_settings(folder, **changes):
    with Session(folder, writable=True) as session:
        session.write(session.settings.model_copy(update=changes))


@pytest.mark.parametrize("key", ["", "a-key-0123456789"])
@pytest.mark.parametrize(
    ("model", "prices"), [("local:claude-opus-4-5", {}), ("local:x", {"local:x": (5, 25)})]
)
async def test_a_cap_in_dollars_holds_at_a_compatible_server(
    folder, gpu_box, server, monkeypatch, model, prices, key
):
    monkeypatch.setenv("KERNELTUI_LOCAL_API_KEY", key)
    server.respond = thinker(20_000)
    settings = {"base_url": server.base_url, "prices": prices, "budget_usd": 3, "rounds": 9}
    session = await gpu_box.step(new_session(folder, models=(model,), **settings))
    bill = (5 * session.usage.input_tokens + 25 * session.usage.output_tokens) / 1e6
    assert 1.5 < bill == pytest.approx(session.usage.usd) and bill <= 3
    assert "--budget-usd" in session.status.reason


@pytest.mark.parametrize(
    "flags",
    [
        {"models": ["openai:unheard-of"], "budget_usd": 1},
        {"models": ["openai:unheard-of"], "budget_usd": 1, "budget_tokens": 10**6},
        {"models": [OPENAI, "openai:unheard-of"]},
    ],
)
def test_a_cap_in_dollars_that_cannot_hold_is_refused(server, flags):
    with pytest.raises(UserError, match="--price openai:unheard-of=INPUT,OUTPUT"):
        load_settings(flags)
    settings = load_settings({**flags, "prices": ["openai:unheard-of=1.5, 8"]})
    assert settings.prices == {"openai:unheard-of": (1.5, 8)} and settings.budget_usd


def test_a_price_for_a_misspelt_model_is_refused(server):
    with pytest.raises(UserError, match="--price names openai:gpt,"):
        load_settings({"models": [OPENAI], "prices": ["openai:gpt=1,2"]})


async def test_a_model_with_no_price_cannot_join_under_a_cap_in_dollars(folder, gpu_box, server):
    server.respond = competent
    await gpu_box.step(new_session(folder, models=(OPENAI,), rounds=0))
    receipt = send(folder, commands.Branch(idea=1, model="openai:unheard-of"), wake=False)
    assert receipt.refused and "--price" in receipt.message


async def test_a_stored_cap_that_cannot_hold_pauses_and_a_late_price_counts_all_calls(
    folder, gpu_box, server
):
    server.respond = thinker(20_000)
    await gpu_box.step(new_session(folder, models=("openai:unheard-of",), rounds=0))
    overwrite_settings(folder, budget_usd=1.0, rounds=1)
    session = await gpu_box.step(folder)
    assert session.status.state is State.PAUSED and "--price" in session.status.reason

    change_settings(folder, {"prices": ["openai=0,20"]})
    send(folder, commands.Resume(), wake=False)
    assert "$0.80 of $1.00 is used" in (await gpu_box.step(folder)).status.reason
    assert len(server.calls) == 2


async def test_a_server_that_turns_out_to_be_paid_gets_a_cap(folder, gpu_box, server, monkeypatch):
    server.respond = competent
    new_session(folder, models=("local:x",), base_url=server.base_url, rounds=0)
    monkeypatch.setenv("KERNELTUI_LOCAL_API_KEY", "a-key-0123456789")
    assert (await gpu_box.step(folder)).settings.budget_tokens == 1_000_000


@pytest.mark.parametrize("model", [OPENAI, GEMINI])
async def test_long_reasoning_fits_and_no_call_is_sent_without_room_for_it(
    folder, gpu_box, server, model
):
    server.respond = thinker(27_000 + 9_000)
    session = await gpu_box.step(new_session(folder, models=(model,), rounds=99, patience=0))
    assert {call.state for call in session.calls.values()} == {"answered", "pending"}
    assert not any(call.error for call in session.calls.values())
    assert min(map(cap_of, server.calls)) >= 45_000
    assert 4.2 < session.usage.usd <= 5


@pytest.mark.parametrize(("model", "cap"), [("gpt-4o", 16_384), ("gpt-4.1", 32_768)])
async def test_a_model_is_not_asked_for_more_than_it_takes(folder, gpu_box, server, model, cap):
    server.respond = competent
    await gpu_box.step(new_session(folder, models=(f"openai:{model}",), rounds=0))
    assert set(map(cap_of, server.calls)) == {cap}


async def test_a_cut_reply_gives_this_and_every_later_call_more_room(folder, gpu_box, server):
    server.respond = thinker(70_000)
    new_session(folder, models=(OPENAI,), branches=1, ideas=1, rounds=0)
    await gpu_box.step(folder)
    change_settings(folder, {"rounds": 1})
    assert len((await gpu_box.step(folder)).candidates) == 2
    assert list(map(cap_of, server.calls)) == [64_000, 128_000, 128_000, 128_000]


async def test_a_few_cut_replies_pause_the_search_and_cost_no_branch(folder, gpu_box, server):
    server.respond = thinker(36_000)
    new_session(folder, models=(OPENAI,), rounds=0, max_output_tokens=32_000)
    session = await gpu_box.step(folder)
    assert session.status.state is State.PAUSED and "--max-output-tokens" in session.status.reason
    assert list(map(cap_of, server.calls)) == [32_000] * 3

    change_settings(folder, {"max_output_tokens": 50_000})
    send(folder, commands.Resume(), wake=False)
    assert len((await gpu_box.step(folder)).candidates) == 2


async def test_a_budget_that_buys_no_kernel_is_a_failure(folder, gpu_box, server):
    session = await gpu_box.step(new_session(folder, models=(OPENAI,), budget_usd=0.2))
    assert (session.status.state, server.calls) == (State.FAILED, [])


CONTEXT = "This model's maximum context length is 32768 tokens. However, you requested 41000."
OUTAGES = {
    "rate limit": (Refusal(429), "HTTP 429"),
    "overload": (Refusal(503), "HTTP 503"),
    "gateway": (Refusal(504), "HTTP 504"),
    "hung up": (Refusal(0), "connection broke"),
    "context": (Refusal(400, {"message": CONTEXT}), "Lower --max-output-tokens"),
    "in the stream": (Answer("", "error", {"code": "server_error", "message": "Oops"}), "Oops"),
    "refusals": (Answer("", "refusal"), "refused"),
}


@pytest.mark.parametrize("spares_ideas", [False, True])
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(("response", "cause"), OUTAGES.values(), ids=OUTAGES)
async def test_an_outage_pauses_and_keeps_the_round(
    folder, gpu_box, server, response, cause, width, spares_ideas
):
    server.respond = competent
    shape = {"ideas": width, "branches": width, "seeds": width, "budget_usd": 50}
    await gpu_box.step(new_session(folder, [kernel(900)], models=(OPENAI,), rounds=0, **shape))
    change_settings(folder, {"rounds": 1})
    server.respond = lambda c: (
        competent(c) if spares_ideas and asks_for_ideas(c.prompt) else response
    )
    session = await gpu_box.step(folder)
    assert session.status.state is State.PAUSED and cause in session.steering.fault

    server.respond = competent
    send(folder, commands.Resume(), wake=False)
    session = await gpu_box.step(folder)
    assert sum(candidate.round == 1 for candidate in session.candidates.values()) == width**2


@pytest.mark.parametrize("spares_ideas", [False, True])
async def test_a_complaint_in_place_of_every_reply_pauses(folder, gpu_box, server, spares_ideas):
    def complains(call):
        is_spared = spares_ideas and asks_for_ideas(call.prompt)
        return competent(call) if is_spared else Answer("You have hit your limit.")

    server.respond = competent
    await gpu_box.step(new_session(folder, models=(OPENAI,), rounds=0))
    change_settings(folder, {"rounds": 1})
    server.respond = complains
    assert "You have hit your limit" in (await gpu_box.step(folder)).steering.fault

    server.respond = competent
    send(folder, commands.Resume(), wake=False)
    assert len((await gpu_box.step(folder)).candidates) == 2 + 4


async def test_one_prompt_that_is_too_long_costs_only_its_branch(folder, gpu_box, server):
    server.respond = lambda call: (
        Refusal(400, {"message": CONTEXT}) if server.calls[1:] else competent(call)
    )
    new_session(folder, models=(OPENAI,), rounds=0, branches=5, concurrency=1)
    assert (await gpu_box.step(folder)).status.state is State.DONE


async def test_a_server_with_no_room_for_a_larger_cap_keeps_the_usual_one(folder, gpu_box, server):
    server.script(Answer("and so on", ending="length"), Refusal(400, {"message": CONTEXT}))
    server.respond = competent
    new_session(folder, models=("local:x",), base_url=server.base_url, rounds=0, branches=1)
    assert (await gpu_box.step(folder)).best
    assert list(map(cap_of, server.calls)) == [32_000, 64_000, 32_000]


async def test_a_rate_limit_that_lets_other_calls_through_pauses_nothing(folder, gpu_box, server):
    server.script(Refusal(429, headers={"Retry-After": "0.5"}))
    server.respond = lambda call: Refusal(429) if len(server.calls) == 3 else competent(call)
    session = await gpu_box.step(new_session(folder, models=(OPENAI,), rounds=0))
    assert (session.status.state, len(session.candidates)) == (State.DONE, 2)


def test_an_outage_exits_with_1(folder, gpu_box, server, monkeypatch):
    monkeypatch.setattr(engine, "Engine", functools.partial(engine.Engine, make_judge=gpu_box))
    server.respond = lambda call: Refusal(503)
    new_session(folder, models=(OPENAI,))
    with pytest.raises(typer.Exit, check=lambda error: error.exit_code == 1):
        run_headless(folder, review=False, waits_for_mail=False, as_json=False)


def test_the_cost_of_a_round_is_told_before_any_call(folder):
    """Ten calls read 10,000 tokens at $2 a million. Two write 11,000 and eight 18,000, at $10."""
    new_session(folder, models=(OPENAI,), ideas=3, seeds=2)
    expected = "about $1.86 (266,000 tokens), so the budget buys about 2 rounds after round 0"
    assert expected in mode_notices(Session(folder))[-1]


async def test_the_forecast_follows_the_real_bills(folder, gpu_box, server):
    server.respond = thinker(2_000)
    session = await gpu_box.step(new_session(folder, models=(OPENAI,), repairs=0))
    round_1 = sum(call.usage.usd for call in session.calls.values() if call.round == 1)
    told = float(re.search(r"\$([\d.]+)", forecast_notice(session))[1])
    assert told == pytest.approx(round_1, abs=0.006)
