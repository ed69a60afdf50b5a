"""The kernels that are bundled for whole models and for training."""

import asyncio

import pytest

import kerneltui
from kerneltui.app.model import bench, remote
from kerneltui.app.model.board import progress_of
from kerneltui.compile.launches import make_launches
from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.opening import open_device
from kerneltui.engine.bank.matching import seeds_for
from kerneltui.engine.bank.storage import read_bank
from kerneltui.graph import cutting, surveying
from kerneltui.graph.recording import record
from kerneltui.graph.regions import Cutter
from kerneltui.graph.subject import from_file
from kerneltui.judge.compiler import architecture
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.paths import bundled_kernels, bundled_models, bundled_training
from kerneltui.store.session import Session
from tests.conftest import InProcess
from tests.graph import gated
from tests.graph.test_pair import surveyed
from tests.tui import sample

KERNELS = sorted(bundled_kernels().glob("*/*/*/*.cu"))


def launches(source, info):
    plan = parse_plan(source)
    lowered = lower(plan, {}, info, ASSUMED_GPU)
    arch, _ = architecture(plan, ASSUMED_GPU)
    return make_launches(
        resolve(lowered), compile_source(source, lowered.macros, lowered.kernels, arch)
    )


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.stem)
def test_a_kernel_compiles_for_its_region(path):
    assert launches(path.read_text(), describe(read_problem(str(path.parent))))


@pytest.mark.parametrize(
    ("name", "sizes", "expected"),
    [
        ("llama_decode", ["prompt=2", "new_tokens=3", "cache=200"], {"step"}),
        ("llama_prefill", ["tokens=1024"], {"mlp", "self_attn"}),
    ],
)
def test_a_model_of_another_depth_and_epsilon_is_cut_into_regions_that_they_fit(
    name, sizes, expected, monkeypatch
):
    monkeypatch.setattr(surveying, "_times", lambda *_: {})
    source = read_problem(
        str(bundled_models()[name]), ["layers=2", "vocabulary=64", "eps=1e-5", *sizes]
    )
    device = open_device("cpu")
    cutter = Cutter(record(from_file(source, device.torch_device, train=False)), None)
    fitted = {
        entry.name.split("/")[2]
        for region in surveying._regions(cutter, cutter.usual_spans(), {}, device)
        for entry in seeds_for(region.info, read_bank().entries)
        if launches(entry.source, region.info) and 'EPSILON = "(1e-05)"' in entry.source
    }
    assert fitted == expected


@pytest.mark.parametrize("name", ["train_llama", "train_attention"])
def test_a_training_step_is_cut_into_the_regions_that_are_bundled_for_it(
    name, tmp_path, monkeypatch
):
    monkeypatch.setattr(surveying, "_times", lambda *_: {})
    monkeypatch.setattr(cutting, "_LAUNCH_BOUND_US", 0)  # as at its real length
    path, device = bundled_training()[name], open_device("cpu")
    if name == "train_attention":
        regions = surveyed(tmp_path, path.read_text().replace("2, 2048", "2, 24"))[2]
    else:
        source = read_problem(name, ["layers=2", "vocabulary=64", "eps=1e-5", "tokens=24"])
        cutter = Cutter(record(from_file(source, device.torch_device, train=True)), None)
        regions = surveying._regions(cutter, cutter.usual_spans(), {}, device)
    seeds = [seed for region in regions for seed in seeds_for(region.info, read_bank().entries)]
    folders = sorted(kernel.parent.name for kernel in path.parent.glob("*/*.cu"))
    assert sorted(seed.name.split("/")[2] for seed in seeds) == folders


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("train_rmsnorm", {"16384,": "5,", "1e-6": "1e-3"}),
        ("train_layernorm", {"16384,": "3,"}),
        ("train_cross_entropy", {"4096, 128256": "3, 33024"}),
    ],
)
def test_each_pass_of_a_bundled_operator_gets_a_right_kernel(name, changes, tmp_path, in_process):
    text = bundled_training()[name].read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    for region in surveyed(tmp_path, text)[2]:
        [seed] = seeds_for(region.info, read_bank().entries)
        assert seed.name.startswith(f"training/{name}/{region.name}/")
        (problem := tmp_path / f"{region.name}.py").write_text(region.problem.text)
        (kernel := tmp_path / "kernel.cu").write_text(seed.source)
        [result] = kerneltui.check(problem, kernel, device="cpu")
        assert result.verdict == "ok", result.reason


def test_a_namesake_in_the_working_folder_is_not_taken_for_a_bundled_model(tmp_path, monkeypatch):
    def refuse(source, *_):
        raise LookupError(source.text)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench, "new_optimization", refuse)
    (tmp_path / "vit").mkdir()
    for file in ("vit/problem.py", "resnet18"):
        (tmp_path / file).write_text(gated.PROBLEM)
    assert read_problem("vit").text == bundled_models()["vit"].read_text()
    with pytest.raises(LookupError, match="timm"):
        bench.bench_model("resnet18", "cpu", print)


def test_a_peer_is_timed_as_its_file_runs_it_or_left_out_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "ForkServer", InProcess)
    (tmp_path / "peer_Plain.py").write_text(gated.PROBLEM)
    (tmp_path / "peer_Absent.py").write_text(f"import no_such_library\n{gated.PROBLEM}")
    runs, causes = asyncio.run(bench._time_peers(sorted(tmp_path.glob("*.py")), True, "cpu"))
    assert [*runs] == ["Plain"] and runs["Plain"].time_us > 0
    assert "No module named 'no_such_library'. Install it" in causes["Absent"]


@pytest.mark.parametrize(("packed_us", "plain_us", "winner"), [(20, 30, 2), (400, 420, 1)])
def test_a_kernel_that_packs_wins_only_if_the_host_can_keep_up(
    packed_us, plain_us, winner, tmp_path
):
    made = sample.Sample(tmp_path / "region")
    made.candidate(sample.timed(packed_us, once_us=5))
    made.candidate(sample.timed(plain_us))
    made.flush()
    with Session(made.folder) as search:
        assert progress_of(search).best == winner
