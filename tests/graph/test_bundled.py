"""The kernels that are bundled for whole models."""

import pytest

from kerneltui.app.model.board import progress_of
from kerneltui.compile.launches import make_launches
from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.opening import open_device
from kerneltui.engine.bank.matching import seeds_for
from kerneltui.engine.bank.storage import read_bank
from kerneltui.graph import surveying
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
from kerneltui.records.paths import bundled_kernels, bundled_models
from kerneltui.store.session import Session
from tests.tui import sample

KERNELS = sorted(bundled_kernels().glob("models/*/*/*.cu"))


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
