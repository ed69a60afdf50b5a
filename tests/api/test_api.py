import dataclasses
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import kerneltui
from kerneltui.cli.sessions import show

RELU = Path(__file__).parent.parent / "judge/cases/relu"


def test_importing_loads_nothing_and_no_submodule_hides_a_function():
    code = """
import sys, kerneltui
assert not {"torch", "pydantic", "typer"} & set(sys.modules)
import kerneltui.app.check, kerneltui.app.capture
from kerneltui import *
assert all(callable(getattr(kerneltui, name)) for name in kerneltui.__all__)
assert not {"torch", "cupy", "openai", "textual"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_check_runs_inside_an_event_loop(in_process):
    files = [RELU / name for name in ("plain.cu", "identity.cu", "typo.cu")]
    right, wrong, broken = kerneltui.check(
        RELU / "problem.py", *files, device="cpu", dynamic="rows=1..4", sizes=[1, 4]
    )
    assert (right.ok, right.emulated, right.candidate) == (True, True, str(files[0]))
    assert [entry.size for entry in right.sizes] == [1, 4]
    assert right.interval_us[0] <= right.time_us <= right.interval_us[1]
    assert (wrong.ok, wrong.verdict, wrong.time_us) == (False, "wrong", None)
    assert broken.verdict == "compile_error" and broken.line
    with pytest.raises(dataclasses.FrozenInstanceError):
        wrong.verdict = "ok"


def test_check_takes_numpys_numbers_for_tunables(in_process):
    files = RELU / "problem.py", RELU / "tunable.cu"
    [result] = kerneltui.check(*files, device="cpu", define={"THREADS": numpy.int64(64)})
    assert result.ok and json.dumps(result.tuned) == '{"THREADS": 64}'


def test_search_runs_from_a_thread(in_process, tmp_path, capsys):
    lines = []
    with ThreadPoolExecutor() as thread:
        session = thread.submit(
            kerneltui.search,
            RELU / "problem.py",
            session=tmp_path / "s",
            seed_files=[RELU / "plain.cu"],
            overrides={"cols": 33},
            progress=lines.append,
            models=["none"],
            rounds=0,
            device="cpu",
        ).result()
    assert (session.state, session.path, session.running) == ("done", tmp_path / "s", False)
    assert session.best.source == (RELU / "plain.cu").read_text()
    assert any("#1 ok" in line for line in lines)
    assert not capsys.readouterr().out


def test_check_and_search_compare_with_the_users_baseline(in_process, tmp_path):
    mine = tmp_path / "mine.py"
    mine.write_text("import torch\n\nModelNew = torch.nn.ReLU\n")
    problem, kernel = RELU / "problem.py", RELU / "plain.cu"
    shared = {"baseline": str(mine), "device": "cpu"}
    [checked] = kerneltui.check(problem, kernel, **shared)
    session = kerneltui.search(
        problem, session=tmp_path / "s", seed_files=[kernel], models="none", rounds=0, **shared
    )
    for result in (checked, session.best):
        assert result.ok and result.speedup_baseline > 0
        assert result.speedup_baseline != result.speedup


@pytest.fixture
def interruptible():
    """A script's `make test &` starts with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_an_interrupt_stops_a_search_with_nothing_lost(in_process, interruptible, tmp_path):
    def interrupt_when_waiting(line):
        if line.startswith("Waiting for"):
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        kerneltui.search(
            RELU / "problem.py",
            session=tmp_path / "s",
            progress=interrupt_when_waiting,
            models="mailbox",
            device="cpu",
        )
    session = kerneltui.open_session(tmp_path / "s")
    assert (session.state, session.running, len(session.ideas)) == ("stopped", False, 1)


def test_a_session_mirrors_the_json_of_show(capsys):
    session = kerneltui.open_session("layernorm-mailbox")
    show(str(session.path), as_json=True)
    shown = json.loads(capsys.readouterr().out)
    assert session.best.id == shown["best"] and "__global__" in session.best.source
    for own, theirs in zip(
        (session.usage, *session.ideas, *session.candidates),
        (shown["usage"], *shown["ideas"], *shown["candidates"]),
        strict=True,
    ):
        fields = json.loads(json.dumps(dataclasses.asdict(own)))
        fields.pop("source", None)
        assert fields == {name: theirs[name] for name in fields}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: kerneltui.check("softmax"), "Name the files"),
        (lambda: kerneltui.check("softmax", ["a.cu"]), "one by one"),
        (lambda: kerneltui.check("softmax", "missing.cu"), "no file missing.cu"),
        (lambda: kerneltui.check("softmax", "a.cu", precision="fp8"), "one of: fp32"),
        (lambda: kerneltui.check("softmax", "a.cu", define={"N": [1]}), r"N=\[1\] is not a number"),
        (lambda: kerneltui.search("softmax", round=1), "Did you mean 'rounds'"),
        (lambda: kerneltui.open_session("nowhere"), "no session"),
    ],
)
def test_bad_input_raises_the_public_error(call, cause):
    with pytest.raises(kerneltui.UserError, match=cause):
        call()
