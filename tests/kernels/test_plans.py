"""What can be said of the bundled kernels without running them."""

import functools
import itertools

import pytest

from kerneltui.candidate.nvrtc import compile_source, version
from kerneltui.candidate.plan import parse_plan
from kerneltui.candidate.resolve import allowed, resolve
from kerneltui.problem.describe import describe
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.card import ASSUMED_GPU, Card
from kerneltui.records.paths import bundled_kernels

KERNELS = sorted(bundled_kernels().glob("*/*.cu"))
A100 = Card(name="A100", capability=80, sm_count=108, shared_max=166912)
L40S = Card(name="L40S", capability=89, sm_count=142, shared_max=101376)
BOUND_BY_LATENCY = {"rnn"}  # its products are too small for tensor cores to matter


@functools.cache
def full_size(problem):
    return describe(read_problem(problem))


def claims():
    for path in KERNELS:
        arch = parse_plan(path.read_text()).arch
        for target in [arch] if arch else ["sm_80", "sm_89"]:
            yield pytest.param(path, target, id=f"{path.parent.name}/{path.stem}-{target}")


@pytest.mark.parametrize(("path", "arch"), list(claims()))
def test_compiles_for_every_architecture_that_it_claims(path, arch):
    source = path.read_text()
    resolved = resolve(parse_plan(source), {}, full_size(path.parent.name), ASSUMED_GPU)
    binary = compile_source(source, resolved.macros, resolved.kernels, arch)
    if int(version().split(".")[0]) >= 13:  # older ones serialise one kernel's wgmma
        assert binary.notes == ()
    assert max(kernel.resources.stack_bytes for kernel in binary.kernels.values()) <= 128


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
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


@pytest.mark.parametrize("card", [A100, L40S], ids=lambda card: card.name)
@pytest.mark.parametrize("problem", bundled_names())
def test_older_cards_have_a_kernel_that_fits_as_it_is(problem, card):
    info = full_size(problem)
    sources = [path.read_text() for path in KERNELS if path.parent.name == problem]
    if info.flops and problem not in BOUND_BY_LATENCY:
        sources = [source for source in sources if "mma.sync.aligned" in source]
    plans = [plan for plan in map(parse_plan, sources) if plan.arch is None]
    assert any(allowed(plan, {}, info, card) for plan in plans)
