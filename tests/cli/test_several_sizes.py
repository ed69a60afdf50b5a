"""Two dynamic sizes through a whole search, and one size as the first release stored it."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import kerneltui
from kerneltui.engine.prompting import ideas_prompt
from kerneltui.records.errors import UserError
from kerneltui.store.session import Session
from tests.cli.test_ranges import cli, rows

TESTS = Path(__file__).parents[1]
RAGGED = TESTS / "export" / "cases" / "ragged"


def test_a_search_shows_each_point(in_process, tmp_path):
    folder = tmp_path / "s"
    flags = ["--at", "batch=1,context=40", "--at", "context=12,batch=8,weight=3"]
    flags += ["--seed-file", RAGGED / "kernel.cu", "--model", "none", "--rounds", 0, "--no-bank"]
    cli("run", RAGGED, *flags, "--device", "cpu", "--headless", "--session", folder)
    shown = json.loads(cli("show", folder, "--json"))
    assert shown["dynamic"] == {
        "ranges": [
            {"name": "context", "low": 1, "high": 40},
            {"name": "batch", "low": 1, "high": 8},
        ],
        "bounds": ["batch * context <= 120"],
        "timed": [[40, 1], [12, 8]],
        "weights": [1, 3],
    }
    assert [size["size"] for size in shown["candidates"][0]["sizes"]] == [[40, 1], [12, 8]]
    assert "emulated context×batch=40×1 context×batch=12×8 geomean" in rows(cli("show", folder))
    cli("report", folder, "-o", tmp_path / "report.md")
    assert "context=1..40, batch=1..8 where" in (tmp_path / "report.md").read_text()
    with Session(folder) as session:
        prompt = ideas_prompt(session, session.best, 2, ["memory"])
    for fact in (
        "x: float32 [batch * ((context + 3) // 4), 32]",
        "`batch` is dynamic",
        "as long as batch * context <= 120",
        "context×batch = 40×1, 12×8 (weight 3) and ranked by the weighted geometric mean",
    ):
        assert fact in prompt


def test_the_api_takes_lists(in_process):
    [result] = kerneltui.check(
        *(RAGGED, RAGGED / "kernel.cu"),
        device="cpu",
        dynamic=["batch=1..3", "context=2..9"],
        bound="batch <= context",
        sizes=[{"batch": 3, "context": 9}, {"batch": 1, "context": 2, "weight": 0.5}],
    )
    assert result.ok and [entry.size for entry in result.sizes] == [(1, 2), (3, 9)]


def test_points_are_listed_in_one_way():
    with pytest.raises(UserError, match="--sizes and --at both"):
        cli("describe", "rmsnorm_residual", "--sizes", "1", "--at", "tokens=2")


def test_a_released_dynamic_session_opens_whole(tmp_path):
    folder = shutil.copytree(TESTS / "engine" / "released" / "dynamic", tmp_path / "s")
    with closing(sqlite3.connect(folder / "session.db")) as database:
        [(stored,)] = database.execute("SELECT body FROM records WHERE kind = 'origin'")
    with Session(folder) as session:
        info, best = session.setup.problem, session.measurement(session.best.id)
        # A setup's key and a data set's problem_id are digests of this text.
        assert f'"dynamic":{session.origin.problem.dynamic.model_dump_json()}}}' in stored
    assert [tensor.axes[0] for tensor in info.tensors.values()] == ["rows + 2", "(rows + 3) // 2"]
    assert info.point_of({"x": (9, 8)}) == (7,)
    assert [size.size for size in best.sizes] == [(1,), (20,)]
    assert "#1 14.3 µs 14.2 µs 14.3 µs" in rows(cli("show", folder))
