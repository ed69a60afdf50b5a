"""scripts/write_figures.py, on what `bench --json` really prints."""

import json
import platform
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from kerneltui.app import bench
from kerneltui.app.model import bench as model_bench
from kerneltui.app.model.results import optimized
from kerneltui.records.comparison import compared
from kerneltui.records.model import Contribution, Run, Verification
from kerneltui.store.session import Session
from tests.cli.test_ranges import SETUP, at_sizes, cli
from tests.tui import boards

ROOT = Path(__file__).parents[1]
PAGES = ("README.md", "docs/measurements.md")
main = runpy.run_path(ROOT / "scripts/write_figures.py")["main"]


@pytest.fixture
def result(monkeypatch):
    async def measured(name, *_):
        measurement = compared(at_sizes(10, 25, 640, graph_us=4), SETUP)
        return bench.BenchResult(name, SETUP, {"rows.cu": measurement})

    monkeypatch.setattr(bench, "_measure", measured)
    return json.loads(cli("bench", "softmax", "--json"))


@pytest.fixture
def write(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)

    def write(*lines):
        (tmp_path / "bench.jsonl").write_text("\n".join(map(json.dumps, lines)))
        main([str(tmp_path / "bench.jsonl"), "--root", str(tmp_path)])
        return [(tmp_path / page).read_text() for page in PAGES]

    return write


def with_kernel(result, **changes):
    return result | {"kernels": [result["kernels"][0] | changes]}


def test_a_whole_model_comes_first(result, write, monkeypatch, tmp_path):
    def measured(name, *_):
        with Session(boards.model(tmp_path / name, {"mlp": 4}, {"mlp": 500})) as session:
            runs = [Run(time_us=time_us, peak_bytes=10**9) for time_us in (9000, 3000, 2000)]
            verification = Verification(
                **dict(zip(("eager", "compiled", "ours"), runs, strict=True)),
                device=SETUP.card.name,
                on_gpu=True,
                own_error=0.01,
                error=0.009,
                compiled_mode="default",
                mode="default",
                kernels=[Contribution(region="mlp", candidate=1)],
            )
            peers = {"Liger": Run(time_us=2500)} if name == "train_llama" else {}
            found = replace(optimized(session), result=verification)
            return model_bench.ModelBench(found, peers, {})

    monkeypatch.setattr(model_bench, "bench_model", measured)
    lines = cli("bench", "vit", "train_llama", "--json").splitlines()
    readme, page = write(result, *map(json.loads, lines))
    assert "| `train_llama`, against Liger | 1.25× | 4.50× |" in readme
    assert readme.count("| over torch.compile |") == 1
    assert "| `train_llama`, against Liger | 1.25× | 2.00 | 3.00 | 9.00 | Liger 2.50 |" in page
    assert readme.index("| `vit` | 1.50× | 4.50× |") < readme.index("| `softmax`")
    assert "| `vit`, mlp | 4 | 1.50× | 500 | 750 | 400 |" in page


def test_it_leads_with_the_strongest_baseline(result, write):
    baselines = {"eager": 1413, "compile": 300, "max-autotune": 250}
    best = with_kernel(result, time_us=100, baselines_us=baselines, floor_share=0.5)
    other = best["kernels"][0] | {"candidate": "slow.cu", "time_us": 500}
    wrong = other | {"candidate": "wrong.cu", "verdict": "wrong", "time_us": None}
    readme, page = write(result, best | {"kernels": [other, wrong, *best["kernels"]]})
    assert "| `softmax` | 2.50× | 14.1× |" in readme
    assert "| `rows` | 2.50× | torch.compile (max-autotune) | 100 | 250 | 1413 | 50% |" in page
    assert "| `softmax` | `slow` 0.50× |" in page
    assert f"Python {platform.python_version()}" in " ".join(page.split())


def test_each_size_has_a_row_and_graphs_count_where_they_are_less_kind(result, write):
    _, page = write(result)
    assert "| 4096 | 1.56× | torch.compile | 640 | 1000 | 2000 | 84% |" in page
    sizes = result["kernels"][0]["sizes"]
    sizes[0] |= {"baselines_us": {"eager": 80}}
    assert "| 1, as CUDA graphs | 1.50× | torch.compile | 4.00 | 6.00 | 12.0 |" in write(result)[1]


def test_a_point_of_several_sizes_names_each(result, write):
    result["dynamic"] = {"ranges": [{"name": "batch"}, {"name": "context"}]}
    for timed in result["kernels"][0]["sizes"]:
        timed["size"] = [8, timed["size"]]
    _, page = write(result)
    assert "| batch × context |" in page and "| 8 × 4096 | 1.56× |" in page


def test_a_run_without_torch_compile_says_so_on_both_pages(result, write):
    for text in write(with_kernel(result, baselines_us={"eager": 200})):
        assert "`torch.compile` was not timed." in " ".join(text.split())


def test_only_the_section_with_new_results_changes(result, write):
    section = re.compile(r"(?s)<!-- bench:problems -->.*?<!-- /bench -->")
    for page, text in zip(PAGES, write(result), strict=True):
        before = (ROOT / page).read_text()
        assert text != before and section.split(text) == section.split(before)
    assert write(result) == write(result)


def test_unfit_results_are_refused_and_change_nothing(result, write, tmp_path):
    elsewhere = result | {"problem": "rnn", "device": "cuda (NVIDIA T4)"}
    for lines, cause in [
        ([], "no results"),
        ([result, {"ok": True}], "line 2 is not"),
        ([with_kernel(result, time_us="10")], "another type"),
        ([result, elsewhere], "different GPUs"),
        ([with_kernel(result, verdict="wrong")], "softmax has no correct kernel"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            write(*lines)
    assert all((tmp_path / page).read_text() == (ROOT / page).read_text() for page in PAGES)
