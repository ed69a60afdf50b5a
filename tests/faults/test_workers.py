"""No process outlives an engine that is killed. The engines and workers here are real."""

import json
import os
import random
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from kerneltui.judge import nvidia_tools
from kerneltui.judge.offspring import children
from kerneltui.records.search import State
from kerneltui.store.folder import is_session
from kerneltui.store.session import Session
from tests.engine.standins import until

KERNELTUI = [sys.executable, "-m", "kerneltui"]
KERNEL = """/* plan
[[launch]]
kernel = "k"
grid = [16]
block = [256]
args = ["x", "out"]
*/
extern "C" __global__ void k(const float* x, float* out) {
    int i = blockIdx.x * 256 + threadIdx.x;
    out[i] = x[i] * 2;
    %s
}
"""
HANG = "while (*(volatile float*)(out + i) != 1e30f) {}"
# Each costs many seconds, so only a long run has them.
LONG_POINTS = int(os.environ.get("KILL_POINTS", 0)) // 10


def family_of(pid):
    family = {pid}
    while found := children(family) - family:
        family |= found
    return family


def about(pid, file):
    with suppress(OSError):
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    return ""


def is_alive(pid):
    return about(pid, "stat").rpartition(")")[2].split()[:1] not in ([], ["Z"])


def runs(engine, program):
    return any(about(pid, "comm").strip() == program for pid in family_of(engine.pid))


@asynccontextmanager
async def killed_at_the_end(*command):
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL) as engine:
        try:
            yield engine
            family = family_of(engine.pid)
        finally:
            engine.kill()
    await until(lambda: not any(map(is_alive, family)))


def search(problem, folder, *bodies):
    seeds = []
    for number, body in enumerate(bodies):
        folder.with_name(f"{number}.cu").write_text(KERNEL % body)
        seeds += ["--seed-file", folder.with_name(f"{number}.cu")]
    return [*KERNELTUI, "run", problem, "--session", folder, "--device", "cpu", "--no-bank", *seeds]


@pytest.mark.parametrize("stuck_in", ["compiler", "tool"])
async def test_what_a_worker_started_ends_too(stuck_in):
    command = [sys.executable, "-m", "tests.faults.stuck_worker", stuck_in]
    async with killed_at_the_end(*command) as engine:
        await until(lambda: runs(engine, "sleep"))


async def test_a_hung_kernel_ends_with_its_engine(problem, folder):
    async with killed_at_the_end(*search(problem, folder, HANG)) as engine:
        await until(lambda: is_session(folder))
        await until(lambda: any("candidate.so" in about(p, "maps") for p in family_of(engine.pid)))
    with Session(folder) as session:
        assert not session.measurements(1)


@pytest.mark.parametrize("seed", range(LONG_POINTS))
async def test_a_real_search_is_killed_and_goes_on(seed, problem, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELTUI_CACHE_DIR", str(tmp_path / "cache"))
    command = search(problem, folder, *(f"// {number}" for number in range(3)))
    async with killed_at_the_end(*command) as engine:
        await until(lambda: is_session(folder))
        if seed % 2:
            with suppress(subprocess.TimeoutExpired):
                engine.wait(random.Random(seed).uniform(0, 8))
        else:
            await until(lambda: runs(engine, "cc1plus"))
    resumed = subprocess.check_output([*KERNELTUI, "resume", folder, "--json"])
    assert json.loads(resumed)["state"] == State.DONE
    with Session(folder) as session:
        assert [[m.verdict for m in session.measurements(n)] for n in (1, 2, 3)] == [["ok"]] * 3


async def test_a_tool_that_takes_too_long_is_ended_with_its_target(tmp_path, monkeypatch):
    monkeypatch.setattr(nvidia_tools, "_SECONDS", 1)
    nvidia_tools._run(["/bin/sh", "-c", f"sleep 100 & echo $! > {tmp_path}/pid; wait"])
    await until(lambda: not is_alive(int((tmp_path / "pid").read_text())))
