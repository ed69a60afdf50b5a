"""What can be said of the bundled kernels without running them."""

import functools
import itertools
import re
from pathlib import Path

import pytest

from kerneltui.app.bench import _unfit
from kerneltui.compile.launches import make_launches
from kerneltui.compile.nvrtc import architectures, compile_source, version
from kerneltui.judge.compiler import architecture
from kerneltui.plan.errors import CompileError
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.plan.sizes import allowed
from kerneltui.problem.describe import describe
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.card import ASSUMED_GPU, EMULATOR, Card
from kerneltui.records.measurement import Precision, Setup, Verdict
from kerneltui.records.paths import bundled_kernels

KERNELS = sorted(bundled_kernels().glob("*/*.cu"))
T4 = Card(name="T4", capability=75, sm_count=40, shared_max=65536)
A100 = Card(name="A100", capability=80, sm_count=108, shared_max=166912)
L40S = Card(name="L40S", capability=89, sm_count=142, shared_max=101376)
H200 = Card(name="H200", capability=90, sm_count=132, shared_max=232448)
B200 = Card(name="B200", capability=100, sm_count=148, shared_max=232448)
RTX_5090 = Card(name="RTX5090", capability=120, sm_count=170, shared_max=101376)
CARDS = (T4, A100, L40S, H200, B200, RTX_5090)
BOUND_BY_LATENCY = {"rnn"}  # its products are too small for tensor cores to matter


@functools.cache
def full_size(problem):
    return describe(read_problem(problem))


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def claims():
    """Each kernel on the oldest card that it claims, and on those after Hopper."""
    for path in KERNELS:
        plan = parse_plan(path.read_text())
        cards = [card for card in CARDS if not architecture(plan, card)[1]]
        for card in cards:
            if card is cards[0] or card.capability > H200.capability:
                yield pytest.param(path, card, id=f"{name_of(path)}-{card.name}")


@pytest.mark.parametrize(("path", "card"), list(claims()))
def test_compiles_for_every_architecture_that_it_claims(path, card):
    if card.capability not in architectures():
        pytest.skip(f"NVRTC {version()} lacks sm_{card.capability}")
    source, info = path.read_text(), full_size(path.parent.name)
    plan = parse_plan(source)
    sized_for = card if allowed(plan, {}, info, card) else H200
    lowered = lower(plan, {}, info, sized_for)
    binary = compile_source(source, lowered.macros, lowered.kernels, architecture(plan, card)[0])
    assert make_launches(resolve(lowered), binary)
    if int(version().split(".")[0]) >= 13:  # older ones serialise one kernel's wgmma
        assert binary.notes == ()
    assert max(kernel.resources.stack_bytes for kernel in binary.kernels.values()) <= 128


@pytest.mark.parametrize("path", KERNELS, ids=name_of)
def test_arch_shuts_out_only_what_it_cannot_be_compiled_for(path):
    source = path.read_text()
    plan = parse_plan(source)
    if plan.arch == "sm_90a":
        assert re.search("wgmma.mma_async|kt::wgmma<", source)  # which no other architecture has
    elif plan.arch:
        lowered = lower(plan, {}, full_size(path.parent.name), H200)
        older = {"sm_80": "sm_75", "sm_90": "sm_89"}[plan.arch]
        with pytest.raises(CompileError):
            compile_source(source, lowered.macros, lowered.kernels, older)


def test_the_manual_lists_each_kernel_with_its_arch():
    listed, problem = {}, None
    row = r"^\| (?:`(\w+)` )?\| `(\w+)`(?: †)? \| (any|sm_\w+) \|"
    manual = Path(__file__).parents[2] / "docs" / "kernels.md"
    for first, kernel, arch in re.findall(row, manual.read_text(), re.MULTILINE):
        problem = first or problem
        listed[f"{problem}/{kernel}"] = arch
    assert listed == {name_of(path): parse_plan(path.read_text()).arch or "any" for path in KERNELS}


def test_bench_blames_no_kernel_for_a_card_that_it_does_not_fit():
    source = (bundled_kernels() / "layernorm" / "grid_ring.cu").read_text()

    def unfit(source, card):
        problem = full_size("layernorm")
        return _unfit(source, Setup(key="", card=card, problem=problem, precision=Precision.FP32))

    assert unfit(source, RTX_5090).verdict is Verdict.NEEDS_GPU
    assert unfit(source, B200) is None
    assert unfit(source.replace("NBLK <= 256", "NBLK < 0"), EMULATOR).verdict is Verdict.NEEDS_GPU
    assert unfit(source.replace("NBLK <= 256", "NBLK < 0"), RTX_5090) is None  # for the judge


@pytest.mark.parametrize("path", KERNELS, ids=name_of)
def test_requires_leaves_every_tuned_value_some_use(path):
    plan = parse_plan(path.read_text())
    info = full_size(path.parent.name)
    points = [dict(zip(plan.tune, p, strict=True)) for p in itertools.product(*plan.tune.values())]
    usable = {
        pair
        for point in points
        if allowed(plan, point, info, ASSUMED_GPU)
        for pair in point.items()
    }
    assert usable == {(name, value) for name, values in plan.tune.items() for value in values}


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
@pytest.mark.parametrize("problem", bundled_names())
def test_every_card_has_a_kernel_that_fits_as_it_is(problem, card):
    info = full_size(problem)
    sources = [path.read_text() for path in KERNELS if path.parent.name == problem]
    if info.flops and problem not in BOUND_BY_LATENCY and card is not T4:
        sources = [source for source in sources if re.search("mma.sync", source)]
    plans = [plan for plan in map(parse_plan, sources) if not architecture(plan, card)[1]]
    assert any(allowed(plan, {}, info, card) for plan in plans)
