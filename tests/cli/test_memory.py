"""A kernel that keeps a second copy of the weights looks free nowhere."""

import json

import pytest

import kerneltui
from kerneltui.app.bench import BenchResult
from kerneltui.app.check import CheckedFile
from kerneltui.cli import bench, check
from kerneltui.engine import prompting
from tests.engine.test_older_judge import command
from tests.report.searches import Invented
from tests.tui.sample import GPU, timed

MEMORY = {"scratch_bytes": 4096, "packed_bytes": 33_554_432}
TEXT = "4.1 kB of scratch, 33.6 MB of packed weights"


@pytest.fixture
def search(tmp_path):
    search = Invented(tmp_path / "session")
    search.branch(search.idea(), timed(500, **MEMORY))
    return search.finish()


def test_a_session_states_it(search):
    assert TEXT in command("show", search) and "4.1 kB   33.6 MB" in command("show", search)
    assert TEXT in command("report", search)
    assert TEXT in prompting.ideas_prompt(search.session, search.session.best, 1, ["memory"])
    best = kerneltui.open_session(search.folder).best
    assert (best.scratch_bytes, best.packed_bytes, best.older_judge) == (*MEMORY.values(), False)
    assert json.loads(json.loads(command("dataset", search, "-o", "-"))["memory"]) == MEMORY


def test_check_and_bench_state_it():
    measurement = timed(500, **MEMORY)
    assert TEXT in "\n".join(check._verdict(CheckedFile("k.cu", measurement), GPU))
    assert "memory: not measured" in "\n".join(check._verdict(CheckedFile("k.cu", timed(500)), GPU))
    result = BenchResult("softmax", GPU, {"k.cu": measurement})
    assert list(bench._rows(result))[1][-2:] == ["4.1 kB", "33.6 MB"]
    assert MEMORY.items() <= bench._fields(result)["kernels"][0].items()
