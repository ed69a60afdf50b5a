"""Vetting and baselines are kept between runs, but never for a problem that has changed."""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from kerneltui.device.cpu import Emulator
from kerneltui.device.cuda import Gpu
from kerneltui.judge import baselines, footprint, surroundings, warm, worker_client, workers
from kerneltui.judge.device_worker import Handler
from kerneltui.judge.judge import Judge
from kerneltui.judge.messages import Baselines, request_of
from kerneltui.judge.opening import open_judge
from kerneltui.problem import captured
from kerneltui.problem.source import read_problem
from kerneltui.records.card import Card
from kerneltui.records.measurement import CompileMode, Timing
from kerneltui.records.paths import cache_dir

RELU = Path(__file__).parent / "cases" / "relu"
PLAIN = (RELU / "plain.cu").read_text()
PROBLEM = f"""
import glob, torch, neighbour, installed, linked
CAPTURED_INPUTS = "{"0" * 32}"
rows = int(open("rows.txt").read())
class Model(torch.nn.Module):
    def forward(self, x):
        extra = len(glob.glob("parts/*.bin"))
        return x.relu() * (neighbour.SCALE * installed.SCALE * linked.SCALE + extra)
def get_inputs():
    return [torch.randn(rows, 64)]
"""
UNSEEN = "import os\nSCALE = 2 if os.path.exists('{}') else 1"  # Python reports no such look


@pytest.fixture
def asked(monkeypatch):
    """The methods that real workers were asked for, with their pids."""
    calls, call = [], workers.Worker.call

    def spy(worker, use):
        calls.append((request_of(use)[0], worker.pid))
        return call(worker, use)

    monkeypatch.setattr(workers.Worker, "call", spy)
    yield calls
    warm.stop()


async def test_a_warm_judge_follows_all_that_the_problem_reads(asked, tmp_path, monkeypatch):
    def write(name, text):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)

    async def check():
        asked.clear()
        async with Judge(read_problem("op.py"), "cpu", reuse=True, warm_seconds=60) as judge:
            verdict, check.setup = (await judge.measure(PLAIN)).verdict, await judge.prepare()
        return verdict, "vetted" if "vet" in dict(asked) else "kept"

    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "site-packages", tmp_path / "mine"]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
    write("op.py", PROBLEM)
    write("rows.txt", "16")
    write("neighbour.py", UNSEEN.format("flag"))
    write("mine/linked.py", UNSEEN.format("other flag"))
    write("site-packages/installed.py", "SCALE = 1")
    write("parts/readme", "")
    assert await check() == ("ok", "vetted")
    worker, first = dict(asked)["judge"], check.setup
    write("mine/kernel.cu", "// saved beside the modules")
    assert await check() == ("ok", "kept")
    assert (dict(asked)["judge"], check.setup) == (worker, first)

    for name, text, before in [
        ("op.py", PROBLEM.replace("relu", "abs"), PROBLEM),
        ("neighbour.py", "SCALE = 3", UNSEEN.format("flag")),
        ("site-packages/installed.py", "SCALE = 30", "SCALE = 1"),
        ("parts/new.bin", "", None),
        ("flag", "", None),
        ("other flag", "", None),
    ]:
        write(name, text)
        assert await check() == ("wrong", "vetted"), name
        write(name, before) if before else Path(name).unlink()
        assert (await check())[0] == "ok", name

    write("rows.txt", "32")
    assert await check() == ("ok", "vetted")
    assert check.setup.problem.inputs[0].shape == (32, 64)

    assert "not on this machine" in check.setup.notes[0]
    captured.path_of(captured.save({"x": torch.randn(32, 64)})).rename(captured.path_of("0" * 32))
    assert (await check(), check.setup.notes) == (("ok", "vetted"), ())

    os.kill(dict(asked)["judge"], 9)
    assert await check() == ("ok", "kept")


def test_a_footprint_notices_a_new_release_and_a_shadowing_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "addaudithook", lambda hook: None)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("triton-3.9.dist-info", "torch.py", "linked.pth"):
        stamps = footprint.Footprint().stamps
        (tmp_path / f"{name}.json").touch()
        assert footprint.is_unchanged(stamps)
        (tmp_path / name).touch()
        assert not footprint.is_unchanged(stamps)


def test_a_footprint_has_the_libraries_that_native_code_loaded(monkeypatch):
    monkeypatch.setattr(sys, "addaudithook", lambda hook: None)
    read = footprint.Footprint()
    read.add_mapped_files()
    assert any(path.endswith("libtorch_cpu.so") for _, path in read.stamps)


@pytest.fixture
def run(in_process, problem, monkeypatch):
    """What one run had to work out. torch.compile is a stand-in."""
    done, vet = [], Handler.vet
    with monkeypatch.context() as patch:
        patch.setattr(sys, "addaudithook", lambda hook: None)
        monkeypatch.setattr(footprint, "recording", footprint.Footprint())
    monkeypatch.setattr(Handler, "vet", lambda *args: done.append("vet") or vet(*args))
    monkeypatch.setattr(baselines, "load_compiler", lambda: None)

    async def run(mode="default", reading=None, source=None, **options):
        def time_compiled(worker, task, findings, name):
            done.append(name)
            if isinstance(reading, Exception):
                raise reading
            return [reading or Baselines({name: 3.0}, {})]

        done.clear()
        async with open_judge(source or problem("x.relu()"), "cpu", **options) as judge:
            await judge.prepare()
            with monkeypatch.context() as patch:
                patch.setattr(Handler, "time_compiled", time_compiled)
                patch.setattr(Card, "emulated", property(lambda card: False), raising=False)
                run.setup = await judge.baselines(CompileMode(mode))
        return done.copy()

    return run


async def test_each_baseline_is_timed_once_and_shown_only_when_asked_for(run):
    assert await run() == ["vet", "compile"]
    first = run.setup
    assert (await run(), run.setup) == ([], first)
    assert await run("max-autotune") == ["max-autotune"]
    assert (await run("off"), [*run.setup.baselines_us]) == ([], ["eager"])


async def test_nothing_is_kept_for_other_flags_devices_or_days(run, problem, monkeypatch):
    everything = await run()
    assert await run(precision="fp16") == everything
    assert await run(source=problem("x.relu()", ignore_nan=True)) == everything
    assert await run(fresh=True) == everything
    tomorrow = time.time() + 25 * 3600
    for change in (
        lambda patch: patch.setenv("KERNELTUI_FRESH", "1"),
        lambda patch: patch.setenv("NVIDIA_TF32_OVERRIDE", "0"),
        lambda patch: patch.setattr(surroundings, "_DRIVER", Path(__file__)),
        lambda patch: patch.setattr(Emulator, "identity", "another card"),
        lambda patch: patch.setattr(baselines, "is_as_fast_as_vetted", lambda workload: False),
        lambda patch: patch.setattr(time, "time", lambda: tomorrow),
    ):
        assert await run() == []
        with monkeypatch.context() as patch:
            change(patch)
            assert await run() == everything


async def test_a_woken_cards_rates_and_the_chosen_precision_make_no_difference(run, monkeypatch):
    await run()
    measured = worker_client.EMULATOR.model_copy(update={"copy_gbps": 3000})
    monkeypatch.setattr(worker_client, "EMULATOR", measured)
    assert await run(precision=run.setup.precision) == []


async def test_a_damaged_entry_is_made_again(run):
    everything = await run()
    for path in (cache_dir() / "vetted").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert await run() == everything


async def test_a_disturbed_time_is_not_kept_and_a_failure_only_briefly(run, monkeypatch):
    await run(reading=Baselines({"compile": 9.0}, {}, is_disturbed=True))
    assert await run(reading=RuntimeError("no gcc")) == ["compile"]
    assert (await run(), run.setup.notes) == ([], ("torch.compile gave no baseline: no gcc",))
    later = time.time() + 700
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await run(), run.setup.notes) == (["compile"], ())


@pytest.mark.parametrize(
    ("then", "now", "is_alike"),
    [(100, [102], True), (100, [110, 101], True), (100, [95, 95], False), (4, [4.4], True)],
)
@pytest.mark.parametrize("launch_bound", [False, True])
def test_eager_torch_tells_whether_the_card_is_as_it_was(
    then, now, is_alike, launch_bound, monkeypatch
):
    readings, times = iter(now), {"eager": then}

    def race(*_):
        return None, Timing(median_us=next(readings), low_us=0, high_us=0, samples=3)

    if launch_bound:
        monkeypatch.setattr(baselines.graphs, "race", lambda *_: (None, next(readings)))
    else:
        monkeypatch.setattr(baselines.timing, "race", race)
    monkeypatch.setattr(baselines, "Torch", lambda workload: None)
    figures = SimpleNamespace(launch_bound=launch_bound)
    setattr(figures, "graph_baselines_us" if launch_bound else "baselines_us", times)
    device = SimpleNamespace(card=SimpleNamespace(emulated=False))
    workload = SimpleNamespace(figures=figures, device=device)
    assert baselines.is_as_fast_as_vetted(workload) is is_alike


@pytest.mark.parametrize(
    ("used_gib", "total_gib", "is_exclusive", "stays"),
    [(1, 80, False, True), (3, 80, False, False), (1, 8, False, False), (1, 80, True, False)],
)
def test_a_context_is_kept_only_on_a_card_that_nobody_needs(
    used_gib, total_gib, is_exclusive, stays, monkeypatch
):
    gpu = object.__new__(Gpu)
    gpu.torch_device, gpu._sole, gpu._cache_filler = None, is_exclusive, "200 MB"
    memory = (total_gib - used_gib << 30, total_gib << 30)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: memory)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    assert gpu.rest() is stays
    assert is_exclusive or "_cache_filler" not in vars(gpu)


@pytest.mark.gpu
async def test_a_sleeping_worker_holds_little_of_the_card_and_leaves_it_to_others(asked):
    import pynvml

    from tests.judge.test_warm import ends

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)

    def used():
        return pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).used

    if used() > 1 << 29:
        pytest.skip("another process is on the card")
    problem, setups, pids = read_problem("softmax"), [], []
    for _ in range(2):
        asked.clear()
        async with Judge(problem, "cuda", reuse=True, warm_seconds=60) as judge:
            setups.append(await judge.baselines(CompileMode.DEFAULT))
        pids.append(dict(asked)["identity"])
        assert 0 < used() < 2 << 30
    assert not {"vet", "time_compiled"} & dict(asked).keys()
    assert pids[0] == pids[1] and setups[0] == setups[1] and "compile" in setups[0].baselines_us
    job = torch.empty(3 << 30, dtype=torch.uint8, device="cuda")
    assert await ends(pids[0])
    del job
    torch.cuda.empty_cache()
