"""A real pool of stand-in judges."""

import asyncio

import pytest

from kerneltui.judge.pool import membership
from kerneltui.judge.pool.pool import FAULTS_IN_A_ROW, TRIES
from kerneltui.records.comparison import USER_BASELINE, compared
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Verdict
from tests.engine.standins import A100, PROBLEM, kernel, until
from tests.judge.standin_handles import handles, pool_of


def measure_all(pool, count, **options):
    return asyncio.gather(*(pool.measure(kernel(100 + n), **options) for n in range(count)))


def runs(cards):
    return sum(len(card.ran) for card in cards)


async def test_each_card_runs_one_candidate_while_the_rest_are_compiled_ahead():
    cards = handles(3, gate=asyncio.Event())
    async with pool_of(cards) as pool:
        work = measure_all(pool, 10)
        await until(lambda: sum(card.built for card in cards) == 10)
        assert [card.running for card in cards] == [1, 1, 1]
        cards[0].gate.set()
        assert [m.time_us for m in await work] == list(range(100, 110))
    assert runs(cards) == 10
    assert not any(card.is_open for card in cards)


async def test_a_stuck_card_holds_up_only_its_own_candidate():
    stuck, free = cards = handles(2)
    stuck.gate = asyncio.Event()
    async with pool_of(cards) as pool:
        work = measure_all(pool, 10)
        await until(lambda: len(free.ran) == 9)
        stuck.gate.set()
        await work
    assert len(stuck.ran) == 1


async def test_a_candidate_is_compared_only_with_times_from_its_own_card():
    cards = handles(2)
    cards[1].slowness = 2
    async with pool_of(cards) as pool:
        measurements = await measure_all(pool, 2)
        setup = await pool.baselines(CompileMode.DEFAULT)
        mark = await pool.measure_baseline(PROBLEM)
    assert {m.card_id: compared(m, setup, mark).baselines_us for m in measurements} == {
        "cuda:0": {"eager": 1000, "compile": 400, USER_BASELINE: 300},
        "cuda:1": {"eager": 2000, "compile": 800, USER_BASELINE: 600},
    }
    assert "eager torch takes 100% longer on cuda:1 than on cuda:0" in setup.notes[-1]


@pytest.mark.parametrize("oddity", [{"model": A100}, {"software": "torch 1.0"}])
async def test_the_commonest_kind_of_card_is_used_and_the_rest_are_named(oddity):
    odd, *alike = cards = handles(3)
    vars(odd).update(oddity)
    async with pool_of(cards) as pool:
        measurements = await measure_all(pool, 6)
        setup = await pool.prepare()
        assert (pool.card_count, odd.is_open) == (2, False)
    assert {m.card_id for m in measurements} == set(setup.by_card) == {c.name for c in alike}
    assert setup.notes[0].startswith(f"cuda:0 is left out: it is {odd.model.name} (")
    assert setup.notes[0].endswith("ranked only on H100 (132 SMs)")


async def test_twins_on_two_cards_are_run_once():
    async def measure_and_keep():
        measurement = await pool.measure(kernel(), known=known)
        known.setdefault(measurement.fingerprint, measurement)
        return measurement.repeat

    cards, known = handles(3), {}
    async with pool_of(cards) as pool:
        repeats = await asyncio.gather(*(measure_and_keep() for _ in cards))
    assert (repeats, runs(cards)) == ([False, True, True], 1)


async def test_a_card_that_keeps_failing_is_left_out_and_no_candidate_suffers():
    broken, _ = cards = handles(2)
    broken.broken = True
    async with pool_of(cards) as pool:
        measurements = [await pool.measure(kernel(100 + number)) for number in range(10)]
        await until(lambda: not broken.is_open)
        assert "cuda:0 is left out: it keeps failing" in (await pool.prepare()).notes[-1]
    assert {(m.verdict, m.card_id) for m in measurements} == {(Verdict.OK, "cuda:1")}
    assert len(broken.ran) == FAULTS_IN_A_ROW


async def test_a_candidate_that_fails_everywhere_costs_no_card():
    async with pool_of(handles(2)) as pool:
        for _ in range(2 * FAULTS_IN_A_ROW):
            assert (await pool.measure(kernel(1, "unjudged"))).verdict is Verdict.UNJUDGED
        await measure_all(pool, 2)
        assert pool.card_count == 2


@pytest.mark.parametrize("count", [1, 4])
async def test_a_job_that_keeps_killing_workers_ends_unjudged(count):
    cards = handles(count)
    async with pool_of(cards) as pool:
        deadly = await pool.measure(kernel(remark="deadly"))
        assert (deadly.verdict, runs(cards)) == (Verdict.UNJUDGED, TRIES)
        assert deadly.setup == (await pool.prepare()).key
        await until(lambda: pool.card_count == count)
        assert (await pool.measure(kernel())).verdict is Verdict.OK


async def test_a_replacement_times_its_own_baselines_before_any_candidate():
    [card] = cards = handles(1)
    async with pool_of(cards) as pool:
        await pool.baselines(CompileMode.DEFAULT)
        card.slowness = 3
        card.die()
        await until(lambda: card.openings == 2)
        assert (await pool.measure(kernel())).baselines_us == {"eager": 3000, "compile": 1200}


async def test_a_card_that_is_slow_to_come_joins_later(monkeypatch):
    monkeypatch.setattr(membership, "GRACE_S", 0)
    late, _ = cards = handles(2)
    late.arrival = asyncio.Event()
    async with pool_of(cards) as pool:
        assert (await pool.measure(kernel())).card_id == "cuda:1"
        late.arrival.set()
        await until(lambda: pool.card_count == 2)
        assert {m.card_id for m in await measure_all(pool, 2)} == {"cuda:0", "cuda:1"}


async def test_vetting_must_fail_on_every_card_to_fail_the_pool():
    cards = handles(2)
    cards[0].vetting_fault = Verdict.UNJUDGED
    async with pool_of(cards) as pool:
        assert list((await pool.prepare()).by_card) == ["cuda:1"]
    async with pool_of(handles(2, vetting_fault=Verdict.UNJUDGED)) as pool:
        assert (await pool.prepare()).fault is Verdict.UNJUDGED
        assert (await pool.measure(kernel())).verdict is Verdict.UNJUDGED


async def test_jobs_that_wait_for_the_last_card_end_when_it_cannot_come_back():
    async def refuse():
        raise UserError("no GPU came free")

    [card] = cards = handles(1, gate=asyncio.Event())
    async with pool_of(cards) as pool:
        work = asyncio.gather(*(pool.measure(kernel(n)) for n in (1, 2, 3)), return_exceptions=True)
        await until(lambda: card.running)
        card.open = refuse
        card.die()
        card.gate.set()
        assert set(map(repr, await work)) == {"UserError('No GPU can be used: no GPU came free.')"}
    with pytest.raises(UserError, match="no GPU came free"):
        async with pool_of(cards) as pool:
            await pool.card()


async def test_cancelled_jobs_give_their_cards_back():
    cards = handles(2, gate=asyncio.Event())
    async with pool_of(cards) as pool:
        work = measure_all(pool, 5)
        await until(lambda: all(card.running for card in cards))
        work.cancel()
        await until(lambda: not any(card.running for card in cards))
        cards[0].gate.set()
        assert {m.card_id for m in await measure_all(pool, 2)} == {"cuda:0", "cuda:1"}
        with pytest.raises(asyncio.CancelledError):
            await work
    assert runs(cards) == 4
