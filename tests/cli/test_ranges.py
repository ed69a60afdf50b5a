"""Sizes, graph replays and the user's baseline, in the commands' tables and JSON."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kerneltui.app import bench
from kerneltui.cli.main import app
from kerneltui.engine.consent import Consent
from kerneltui.records.comparison import compared
from kerneltui.records.errors import UserError
from kerneltui.store.session import Session
from tests.tui.ranged import SETUP, at_sizes, ranged
from tests.tui.sample import WRONG

RELU = Path(__file__).parent.parent / "judge" / "cases" / "relu"


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def rows(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_show_sets_each_size_beside_the_baselines(tmp_path):
    shown = rows(cli("show", ranged(tmp_path / "s")))
    at = shown.index("# round idea verdict geomean vs your baseline vs eager torch error what")
    assert shown[at + 1].startswith("2 1 1 ok 50.0 µs 1.60× 4.00×")
    assert shown[at + 2] == "– ok 80.0 µs 1.00× 2.50× 1.0e-07 your baseline, mine.py"
    for expected in (
        "by size tokens=1 tokens=64 tokens=4096 geomean",
        "#2 10.0 µs 25.0 µs 500 µs 50.0 µs",
        "compile 20.0 µs 50.0 µs 1000 µs 100 µs",
        "as graphs tokens=1",
        "baseline 8.0 µs",
        "in a loop: step × 256",
        "It beats your baseline.",
    ):
        assert expected in shown


def test_show_gives_them_as_json(tmp_path):
    shown = json.loads(cli("show", ranged(tmp_path / "s"), "--json"))
    assert shown["dynamic"] == {"name": "tokens", "low": 1, "high": 4096, "timed": [1, 64, 4096]}
    assert (shown["launch_bound"], shown["baseline"]["time_us"]) == (True, 80)
    best = shown["candidates"][1]
    assert (best["speedup_baseline"], best["once_us"]) == (1.6, 77)
    smallest = best["sizes"][0]
    assert (smallest["size"], smallest["speedup"], smallest["graph_us"]) == (1, 4, 4)
    assert smallest["baselines_us"] == {"eager": 40, "compile": 20, "baseline": 16}
    assert smallest["graph_baselines_us"] == {"eager": 12, "compile": 6, "baseline": 8}


def test_a_wrong_baseline_says_so_and_is_compared_with_nothing(tmp_path):
    folder = ranged(tmp_path / "s", WRONG)
    assert "mine.py is not the time to beat. wrong: On input +1000" in cli("show", folder)
    assert json.loads(cli("show", folder, "--json"))["candidates"][1]["speedup_baseline"] is None


def test_bench_gives_each_size_its_share_of_the_copy_rate(monkeypatch):
    async def measured(name, *_):
        measurement = compared(at_sizes(10, 25, 640, graph_us=4), SETUP)
        return bench.BenchResult(name, SETUP, {"rows.cu": measurement})

    monkeypatch.setattr(bench, "_measure", measured)
    shown = rows(cli("bench", "softmax"))
    assert "tokens=4096 640 µs 3.12× 1.56× 16% 84%" in shown
    assert shown[shown.index("as graphs 4.0 µs 3.00× 1.50×") - 1].startswith("tokens=1 10.0 µs")
    largest = json.loads(cli("bench", "softmax", "--json"))["kernels"][0]["sizes"][-1]
    assert largest["copy_share"] == pytest.approx(2**31 / 640e3 / 4000)
    assert largest["speedup_compiled"] == 1000 / 640


def test_describe_names_the_axes_that_follow(in_process):
    flags = ("--dynamic", "tokens=2..100", "--sizes", "2,50")
    described = json.loads(cli("describe", "rmsnorm_residual", *flags, "--json"))
    assert described["dynamic"] == {"name": "tokens", "low": 2, "high": 100, "timed": [2, 50]}
    assert described["inputs"][0]["dynamic_axes"] == {"0": "tokens"}
    assert "dynamic_axes" not in described["parameters"][0]


def test_a_second_range_for_one_size_is_refused():
    with pytest.raises(UserError, match="a is given two ranges"):
        cli("describe", "softmax", "--dynamic", "a=1..4", "--dynamic", "a=2..4")


@pytest.mark.parametrize(("result", "verdict"), [("x.relu()", "ok"), ("x.abs()", "wrong")])
def test_check_compares_with_a_baseline_only_if_it_is_right(in_process, tmp_path, result, verdict):
    mine = tmp_path / "mine.py"
    mine.write_text(
        f"import torch\nclass ModelNew(torch.nn.Module):\n  def forward(self, x): return {result}\n"
    )
    files = (RELU / "problem.py", RELU / "plain.cu")
    line = json.loads(cli("check", *files, "--baseline", mine, "--device", "cpu", "--json"))
    assert (line["verdict"], line["baseline"]["verdict"]) == ("ok", verdict)
    mark_us = line["baseline"]["time_us"]
    assert line["speedup_baseline"] == (mark_us / line["time_us"] if verdict == "ok" else None)


def test_a_cluster_is_kept_for_this_machine_until_it_is_left(tmp_path):
    with Session(ranged(tmp_path / "s")) as session:
        consent = Consent(session.origin.id, session.folder)
    cli("configure", session.folder, "--ray", "127.0.0.1:6379", "--no-start")
    cli("open", session.folder, "--device", "cuda:0,1")
    assert (consent.ray, consent.device) == ("127.0.0.1:6379", "cuda:0,1")
    cli("open", session.folder, "--ray", "off")
    assert (consent.ray, consent.device) == (None, "cuda:0,1")
