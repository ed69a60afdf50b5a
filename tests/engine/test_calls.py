"""The engine with real SDKs and a loopback server: budgets, faults and interruptions."""

import threading

import pytest

from kerneltui.app.control import send
from kerneltui.engine.budget import DEFAULT_CAP_TOKENS, DEFAULT_CAP_USD
from kerneltui.engine.caller import CallQueues
from kerneltui.engine.configuration import load_settings
from kerneltui.engine.transaction import Transaction
from kerneltui.records import commands
from kerneltui.records.search import State, Usage
from kerneltui.store.inbox import Inbox
from kerneltui.store.live import Live
from kerneltui.store.session import Session
from tests.engine.standins import STEP, asks_for_ideas, code_reply, competent, new_session, until
from tests.llm.server import OPENAI_KEY, Answer, ModelServer, Refusal

OPENAI, GEMINI = "openai:gpt-6.2-sol", "gemini:gemini-4-hydrogen"


async def test_branches_are_spread_over_the_models_and_every_call_is_billed(
    folder, gpu_box, server
):
    server.respond = competent
    session = await gpu_box.step(new_session(folder, models=(OPENAI, GEMINI)))
    assert session.status.state is State.DONE
    assert {c.author for c in session.candidates.values() if c.round == 1} == {OPENAI, GEMINI}
    assert session.usage.input_tokens == 100 * len(server.calls) == 700
    assert session.usage.usd > 0
    assert all(call.reserved == Usage() for call in session.calls.values())


async def test_one_search_mixes_servers_and_each_gets_its_own_key_and_price(
    folder, gpu_box, server, monkeypatch
):
    monkeypatch.setenv("KERNELTUI_LOCAL_API_KEY", "first-key")
    monkeypatch.setenv("KERNELTUI_SECOND_API_KEY", "second-key")
    server.respond = competent
    with ModelServer(competent) as second, ModelServer(competent) as third:
        flags = {
            "models": ["local:a", "second:a", "third:a"],
            "base_url": server.base_url,
            "servers": [f"second={second.base_url}", f"third={third.base_url}"],
            "prices": ["local=1,0", "second:a=2, 0"],
        }
        settings = load_settings({**flags, "rounds": 0, "branches": 3})
        session = await gpu_box.step(new_session(folder, **dict(settings)))
    keys = [call.headers["authorization"] for one in (server, second, third) for call in one.calls]
    assert keys == ["Bearer first-key", "Bearer second-key", "Bearer no-key"]
    assert [call.usage.usd for call in session.calls.values()] == [1e-4, 2e-4, 0]


async def test_a_command_writes_the_kernels(folder, gpu_box, tmp_path):
    (tmp_path / "a reply").write_text(code_reply(500))
    spec = f"cmd:cat '{tmp_path}/a reply'"
    session = await gpu_box.step(new_session(folder, models=(spec,), rounds=0))
    assert (session.best.author, session.settings.budget_tokens) == (spec, DEFAULT_CAP_TOKENS)


async def test_a_command_that_keeps_failing_pauses_with_its_words(folder, gpu_box):
    spec = "cmd:sh -c 'echo Please log in | tr a-z A-Z; exit 1'"
    session = await gpu_box.step(new_session(folder, models=(spec,)))
    assert session.status.state is State.PAUSED and "PLEASE LOG IN" in session.status.reason


@pytest.mark.parametrize(
    ("model", "caps"),
    [(OPENAI, (DEFAULT_CAP_USD, None)), ("openai:unheard-of", (None, DEFAULT_CAP_TOKENS))],
)
def test_a_paid_model_has_a_cap_from_the_start(folder, model, caps):
    settings = Session(new_session(folder, models=(model,))).settings
    assert (settings.budget_usd, settings.budget_tokens) == caps


async def test_a_budget_holds_even_if_every_call_costs_its_worst(folder, gpu_box, server):
    def dearest(call):
        tokens = {"input_tokens": len(call.prompt), "output_tokens": call.body["max_output_tokens"]}
        return Answer(code_reply(500), **tokens)

    server.respond = dearest
    new_session(folder, models=(OPENAI,), branches=8, rounds=0, budget_tokens=200_000)
    session = await gpu_box.step(folder)
    assert 140_000 < session.usage.tokens <= 200_000
    assert session.status.state is State.DONE
    assert "--budget-tokens" in session.status.reason

    send(folder, commands.ChangeSettings(changes={"budget_tokens": 2 * 10**6}), wake=False)
    session = await gpu_box.step(folder)
    assert len(session.candidates) == len(server.calls) == 8
    assert session.usage.tokens <= 2 * 10**6


async def test_no_call_starts_on_a_budget_of_nothing(folder, gpu_box, server):
    session = await gpu_box.step(new_session(folder, models=(OPENAI,), budget_usd=0))
    assert not server.calls
    assert "--budget-usd" in session.status.reason


@pytest.mark.parametrize("model", [OPENAI, GEMINI])
async def test_a_bad_key_pauses_and_resume_goes_on(folder, gpu_box, server, model):
    server.respond = lambda call: Refusal(401, {"message": f"bad key {OPENAI_KEY}"})
    session = await gpu_box.step(new_session(folder, models=(model,), rounds=0))
    assert session.status.state is State.PAUSED
    assert "key" in session.status.reason
    assert len(session.pending_calls) == 2
    assert OPENAI_KEY.encode() not in (folder / "session.db").read_bytes()

    server.respond = competent
    send(folder, commands.Resume(), wake=False)
    assert len((await gpu_box.step(folder)).candidates) == 2


async def test_a_missing_key_pauses_with_its_name(folder, gpu_box):
    session = await gpu_box.step(new_session(folder, models=(OPENAI,)))
    assert session.status.state is State.PAUSED
    assert "OPENAI_API_KEY" in session.status.reason


@pytest.mark.parametrize("model", [OPENAI, GEMINI])
async def test_a_cut_refused_empty_or_malformed_reply_costs_one_branch(
    folder, gpu_box, server, model
):
    cut = Answer(code_reply(1), ending="length")
    server.script(cut, Answer("", ending="refusal"), Answer(code_reply(500)))
    server.script(Answer("Prose alone."), Answer(""))
    server.respond = competent
    new_session(folder, models=(model,), branches=5, rounds=0, concurrency=1, max_output_tokens=99)
    session = await gpu_box.step(folder)
    assert sorted(call.state for call in session.calls.values()) == ["answered"] + ["failed"] * 4
    assert (len(session.candidates), session.status.state) == (1, State.DONE)


async def test_after_a_stop_only_the_unanswered_call_is_made_again(folder, gpu_box, server):
    server.script(Answer(code_reply(500)), Answer("```cuda\n// thinking", ending="hung"))
    server.respond = competent
    async with gpu_box.running(new_session(folder, models=(OPENAI,), rounds=0), STEP) as session:
        await until(lambda: session.best)  # judged while the other is still being written
        await until(lambda: Live(folder).partial_reply(next(iter(session.pending_calls))))
    assert session.status.state is State.STOPPED

    session = await gpu_box.step(folder)
    assert (len(server.calls), gpu_box.asked.count("measure")) == (3, 2)
    # The broken-off try may have been billed, so it still counts against the budget.
    assert sorted(call.reserved.usd > 0 for call in session.calls.values()) == [False, True]


async def test_each_model_takes_its_oldest_calls_up_to_its_own_limit(folder, gpu_box, server):
    gate = threading.Event()
    server.respond = lambda call: Answer(code_reply(500), gate=gate)
    new_session(folder, models=(OPENAI, GEMINI), branches=7, rounds=0, concurrency=2)
    async with gpu_box.running(folder, STEP) as session:
        await until(lambda: len(server.calls) == 4)
        started = [call.id for call in session.calls.values() if call.reserved != Usage()]
        gate.set()
        await until(lambda: session.status.state is State.DONE)
    assert (started, len(server.calls)) == ([1, 2, 3, 4], 7)


def test_a_call_waits_in_one_queue_and_only_while_it_is_pending(folder):
    with Session(new_session(folder), writable=True) as session:
        tx = Transaction(session)
        calls = [tx.call("code", 0, "prompt", parent=None, model=OPENAI) for _ in range(4)]
        tx.commit()
        queues, tx = CallQueues(session), Transaction(session)
        tx.revise(calls[0], reserved=Usage(input_tokens=1))
        tx.revise(calls[1], state="cancelled")
        tx.revise(calls[2], model=GEMINI)
        tx.commit()
    waiting = {spec: list(queue) for spec, queue in queues.by_model.items()}
    assert waiting == {OPENAI: [1, 4], GEMINI: [3]}


async def test_cancel_abandons_the_calls_in_flight(folder, gpu_box, server):
    gate = threading.Event()
    server.respond = lambda call: Answer(code_reply(500), gate=gate)
    new_session(folder, models=(OPENAI,))
    async with gpu_box.running(folder, STEP) as session:
        await until(lambda: len(server.calls) == 2)
        await until(lambda: list(Live(folder).activity().began) == [1, 2])
        Inbox(folder).post(commands.Cancel())
        await until(lambda: session.status.state is State.PAUSED)
        gate.set()
    assert [call.state for call in session.calls.values()] == ["cancelled"] * 2
    assert not session.candidates


@pytest.mark.parametrize("kind", ["ideas", "code"])
async def test_a_round_whose_calls_were_cancelled_is_not_spent(folder, gpu_box, kind):
    new_session(folder, models=("mailbox",), rounds=1, ideas=1, branches=1)
    replies = {"code": code_reply(500), "ideas": '[{"title": "Tile it", "hypothesis": "Why"}]'}
    cancelled = False
    for _ in range(8):
        session = await gpu_box.step(folder)
        for call in session.pending_calls.values():
            if (call.round, call.kind, cancelled) == (1, kind, False):
                cancelled = True
                Inbox(folder).post(commands.Cancel())
                await gpu_box.step(folder)
                Inbox(folder).post(commands.Resume())
            else:
                answer = folder / "mailbox" / f"{call.id:04d}-{call.kind}.answer.md"
                answer.write_text(replies[call.kind])
        if session.status.state is State.DONE:
            break
    assert cancelled
    assert [candidate.round for candidate in session.candidates.values()] == [0, 1]


async def test_prompts_share_their_opening_and_stay_bounded_at_round_50(folder, gpu_box, server):
    server.respond = competent
    new_session(folder, models=(OPENAI,), rounds=50, ideas=1, branches=1, patience=0)
    session = await gpu_box.step(folder)
    assert max(session.rounds) == 50
    asked = [call.prompt for call in server.calls]
    for is_ideas in (False, True):
        alike = [prompt for prompt in asked if asks_for_ideas(prompt) == is_ideas]
        assert len({prompt[: prompt.index("The kernels of eager")] for prompt in alike}) == 1
    halfway = max(map(len, asked[: len(asked) * 2 // 3]))
    assert max(map(len, asked)) < 1.03 * halfway
