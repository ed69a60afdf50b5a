"""A pool of real judges. Its two members share one card, so one card is enough."""

import asyncio
import subprocess
import sys

import pytest

from kerneltui.device.select import count_cards
from kerneltui.judge.messages import Task
from kerneltui.judge.pool.handles import local_handles
from kerneltui.judge.pool.pool import Pool
from kerneltui.records.comparison import compared
from kerneltui.records.measurement import CompileMode, Verdict
from tests.engine.standins import PROBLEM
from tests.judge.standin_handles import doubling

pytestmark = pytest.mark.gpu


def test_the_cards_are_counted_as_torch_counts_them(monkeypatch):
    count = "import torch; print(torch.cuda.device_count())"
    assert count_cards() == int(subprocess.check_output([sys.executable, "-c", count])) > 0
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert count_cards() == 0


async def test_two_judges_take_turns_on_one_card_and_a_crash_harms_neither():
    handles = local_handles(Task(PROBLEM, "cuda", None, None), ["cuda", "cuda:0"])
    sources = [doubling(blocks) for blocks in (8, 16, 32, 64)]
    wild = doubling(16).replace("out[index]", "out[index + (1LL << 40)]")
    async with Pool(PROBLEM, handles) as pool:
        crashed, wrong, *right = await asyncio.gather(
            *map(pool.measure, [wild, doubling(16, factor=3), *sources])
        )
        setup = await pool.baselines(CompileMode.DEFAULT)
        probe = await pool.probe(sources[0], {})
    print(setup.notes, [(m.card_id, m.time_us, m.warnings) for m in right])
    assert (crashed.verdict, wrong.verdict) == (Verdict.CRASH, Verdict.WRONG)
    assert {m.verdict for m in (*right, probe)} == {Verdict.OK}
    assert {m.card_id for m in (crashed, wrong, *right)} == set(setup.by_card) == {"cuda", "cuda:0"}
    for measurement in right:
        own = setup.by_card[measurement.card_id].baselines_us["compile"]
        assert compared(measurement, setup).baselines_us["compile"] == own
