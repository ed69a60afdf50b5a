"""The engine with a real pool of stand-in judges."""

import asyncio

import pytest

from kerneltui.app.control import send
from kerneltui.engine.engine import Engine
from kerneltui.engine.judge_queue import COMPILE_TRIES
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.search import State
from kerneltui.store.session import Session
from tests.engine.standins import STEP, kernel, new_session, until
from tests.judge.standin_handles import StandInHandle, handles, pool_of


def with_seeds(folder, count):
    sources = [kernel(900 - number) for number in range(count)]
    return new_session(folder, sources, models=("none",), rounds=0, bank=False)


async def step(folder, cards):
    with Session(folder, writable=True) as session:
        await Engine(session, STEP, lambda *_: pool_of(cards)).run()
    return Session(folder)


async def test_a_long_queue_fills_every_card_and_is_compiled_only_so_far_ahead(folder):
    cards = handles(8, gate=asyncio.Event())
    engine = asyncio.create_task(step(with_seeds(folder, 200), cards))
    await until(lambda: all(card.running for card in cards))
    assert 2 * len(cards) <= sum(card.built for card in cards) < 100
    cards[0].gate.set()
    session = await engine
    assert [len(session.measurements(number)) for number in session.candidates] == [1] * 200
    assert session.status.state is State.DONE


async def test_each_later_pool_times_torch_compile_on_its_own_cards(folder):
    with_seeds(folder, 1)
    for number in range(1, COMPILE_TRIES + 3):
        send(folder, commands.AddKernel(source=kernel(number)), wake=False)
        session = await step(folder, [StandInHandle(f"card {number}", slowness=number)])
    for number in range(1, COMPILE_TRIES + 3):
        assert session.result(number + 1).baselines_us["compile"] == 400 * number


async def test_losing_every_card_pauses_the_search_and_costs_no_candidate(folder):
    async def refuse():
        raise UserError("the node is gone")

    [card] = cards = handles(1, gate=asyncio.Event())
    engine = asyncio.create_task(step(with_seeds(folder, 3), cards))
    await until(lambda: card.running)
    card.open = refuse
    card.die()
    card.gate.set()
    with pytest.raises(UserError, match="the node is gone"):
        await engine
    assert Session(folder).status.state is State.PAUSED
    session = await step(folder, handles(2))
    verdicts = [m.verdict for number in session.candidates for m in session.measurements(number)]
    assert verdicts == [Verdict.OK] * 3
