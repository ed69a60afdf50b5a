"""The judge's real processes."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from kerneltui.judge.judge import Judge
from kerneltui.judge.messages import Phase
from kerneltui.judge.workers import WorkerLost
from kerneltui.problem.source import read_problem
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.errors import UserError

RELU = Path(__file__).parent / "cases" / "relu"
PLAIN, TUNABLE, ENDLESS = (
    (RELU / f"{n}.cu").read_text() for n in ("plain", "tunable", "runs_for_minutes")
)
SPY = """
import os
assert "OPENAI_API_KEY" not in os.environ
print("this must not reach standard output")
"""


def descendants(pid):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue
    found = {pid}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {pid}


async def test_a_judges_life(monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-workers")
    relu = read_problem(str(RELU))
    relu = relu.model_copy(update={"files": {relu.main: relu.text + SPY}})
    before = descendants(os.getpid())
    async with Judge(relu, "cpu", timeout_s=60) as judge:
        first = await judge.measure(PLAIN)
        assert first.verdict == "ok", first.reason
        assert first.emulated and first.device == "cpu (emulated)"

        async def once_running():
            running = asyncio.Event()
            task = asyncio.create_task(
                judge.measure(ENDLESS, on_stage=lambda s: s == "judging" and running.set())
            )
            await running.wait()
            return task

        endless = await once_running()
        endless.cancel()
        with pytest.raises(asyncio.CancelledError):
            await endless
        assert (await judge.measure(PLAIN)).verdict == "ok"

        endless = await once_running()
        for pid in descendants(os.getpid()) - before:  # as the system does when memory runs out
            os.kill(pid, signal.SIGKILL)
        assert (await endless).verdict == "unjudged"
        assert (await judge.measure(TUNABLE)).verdict == "ok"
        started = descendants(os.getpid()) - before
    assert started
    assert not [pid for pid in started if Path(f"/proc/{pid}").exists()]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("ended_by", "blamed"),
    [(signal.SIGSEGV, True), (signal.SIGKILL, False), (signal.SIGTERM, False)],
)
def test_a_worker_that_is_ended_from_outside_is_no_crash(ended_by, blamed):
    assert WorkerLost(Phase("running", candidate_runs=True), -ended_by).candidates_fault is blamed


async def test_what_was_seen_is_not_judged_again(in_process):
    async with Judge(read_problem(str(RELU)), "cpu") as judge:
        first = await judge.measure(TUNABLE)
        known = {first.fingerprint: first}
        commented = await judge.measure(f"// the same\n{TUNABLE}", known=known)
        other_plan = await judge.measure(TUNABLE, {"THREADS": 64}, known=known)
    assert (commented.repeat, commented.timing) == (True, first.timing)
    assert (other_plan.repeat, other_plan.verdict) == (False, "ok")


async def test_a_challenger_is_timed_again_and_a_hopeless_one_briefly(in_process):
    async with Judge(read_problem(str(RELU)), "cpu") as judge:
        timing = (await judge.measure(PLAIN)).timing

        def best(time_us):
            return lambda: timing.model_copy(update={"median_us": time_us, "high_us": time_us})

        challenger = await judge.measure(PLAIN, best=best(1e9))
        hopeless = await judge.measure(PLAIN, best=best(1e-3))
    assert (challenger.retimed, hopeless.retimed) == (True, False)
    assert hopeless.timing.samples == 3 < challenger.timing.samples


async def test_compiling_alone_finds_plan_faults_and_the_architecture(in_process):
    async with Judge(read_problem(str(RELU)), "cpu") as judge:
        info = await judge.describe()
        sources = [
            PLAIN,
            PLAIN.replace(', "out"', ""),
            PLAIN.replace("/* plan", '/* plan\narch = "sm_100a"'),
        ]
        results = [await judge.compile_only(source, {}, info, ASSUMED_GPU) for source in sources]
        ptx, _ = await judge.listing(PLAIN, {}, info, ASSUMED_GPU)
    assert [result.verdict for result in results] == ["needs_gpu", "plan_error", "needs_gpu"]
    assert results[0].launches[0].registers > 0
    assert "sm_100a" in results[2].reason
    assert ".entry run" in ptx


async def test_a_missing_host_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "/no/such/compiler")
    async with Judge(read_problem(str(RELU)), "cpu") as judge:
        with pytest.raises(UserError, match="/no/such/compiler"):
            await judge.prepare()


def test_a_misspelt_device_is_refused():
    with pytest.raises(UserError, match="cuda:N"):
        Judge(read_problem(str(RELU)), "gpu")
