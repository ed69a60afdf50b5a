"""A card in exclusive-process mode, with real workers and a stand-in for the driver."""

import asyncio
import fcntl

import pytest

from kerneltui.cli.checkup.launch import _KERNEL, _PROBLEM
from kerneltui.judge import worker_client
from kerneltui.judge.judge import Judge
from kerneltui.judge.workers import ForkServer
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.problem import ProblemSource
from tests.device import sole_card

PROBLEM = ProblemSource(name="twice", main="twice.py", files={"twice.py": _PROBLEM})


async def test_workers_judges_and_tools_hand_the_only_context_over(tmp_path, monkeypatch):
    def holders():
        return (tmp_path / "holders").read_text().split()

    async def is_right(judge):
        return (await judge.measure(_KERNEL)).verdict is Verdict.OK

    server = None

    def shared_server(module):  # one import of torch serves both judges
        nonlocal server
        server = server or ForkServer(sole_card.__name__)
        return server

    monkeypatch.setenv("SOLE_CARD", str(tmp_path))
    monkeypatch.setattr(worker_client, "ForkServer", shared_server)
    async with Judge(PROBLEM, "cpu") as judge:
        assert await is_right(judge) and await is_right(judge)
        assert len(holders()) == 1  # a worker that is alone keeps its context

        other = Judge(PROBLEM, "cpu", compiler=judge._compiler)
        assert await asyncio.gather(*map(is_right, [other, judge] * 3)) == [True] * 6
        assert len(set(holders())) >= 2

        async with judge._client.spare_worker() as spare:  # as torch.compile's baseline does
            arguments = judge._client.task, await judge._vetted()
            for _ in range(2):
                assert (await spare.call(lambda w: w.vet(*arguments))).setup.fault is None
                assert await is_right(judge)

        job = (await judge.build(_KERNEL, {})).job
        assert await judge._under_tool(sole_card.tool, job) == {"x": 4096}
        assert await is_right(judge)

        await judge._client.replace_worker()
        with (tmp_path / "context").open("w") as stranger:
            fcntl.lockf(stranger, fcntl.LOCK_EX)
            await judge._client._slot.call(lambda w: w.lose_patience())
            with pytest.raises(UserError, match="exclusive-process mode, and process 4242 has it"):
                await judge.measure(_KERNEL)
        assert await is_right(judge)
