"""One package serves a whole range of sizes, and its loops and conditions follow the size."""

import dataclasses
import importlib
import itertools
import re

import pytest
import torch
from torch._dynamo.decorators import mark_unbacked
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from kerneltui.export.contents import package_files
from kerneltui.export.packaged import packaged
from kerneltui.records.measurement import SizeResult, SizeSetup, Timing, Trial
from tests.export import exports
from tests.export.exports import on_a_card_too
from tests.export.test_calls import compiled
from tests.export.test_fallback import one_warning

SIZES = (7, 40, 2, 4, 5, 23, 1)


@on_a_card_too
def test_every_size_gets_the_kernel(load, device):
    _, model, original = load("layered")
    for rows in (*SIZES, *SIZES):
        x = torch.randn(rows, 32, device=device)
        assert_close(model(x), original(x))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(41, 32), (99, 32), (0, 32)], "rows is outside 1..40"),
        ([(32,), (2, 3, 32)], "x is not torch.float32 of shape (rows, 32)"),
    ],
)
def test_other_sizes_get_the_reference(load, shapes, cause):
    package, model, original = load("layered")
    with one_warning(package, cause):
        for x in map(torch.randn, shapes):
            assert_close(model(x), original(x))


@on_a_card_too
def test_one_compiled_graph_serves_the_range(load, device):
    package, model, original = load("layered")
    backend = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    function = compiled(model, backend, dynamic=True)
    for rows in SIZES:
        x = torch.randn(rows, 32, device=device)
        assert_close(function(x), original(x))
        assert backend.frame_count == 1 + (rows == 1)  # torch gives a size of 1 its own graph
    assert all(package.op in [node.target for node in g.graph.nodes] for g in backend.graphs)
    with one_warning(package, "rows is outside"):
        x = torch.randn(50, 32, device=device)
        assert_close(function(x), original(x))


@on_a_card_too
def test_an_unbacked_size_shares_its_graph_with_one_and_is_checked_when_it_runs(load, device):
    _, model, original = load("layered")
    backend = CompileCounterWithBackend("aot_eager")
    function, inputs = compiled(model, backend), [torch.randn(n, 32).to(device) for n in (7, 1, 41)]
    for x in inputs:
        mark_unbacked(x, 0)
    for x in inputs[:2]:
        assert_close(function(x), original(x))
    with pytest.raises(ValueError, match="rows is outside"):
        function(inputs[2])
    assert backend.frame_count == 1


def test_torch_export_keeps_the_size_open(load):
    package, model, original = load("layered")
    rows = torch.export.Dim("rows", max=40)
    program = torch.export.export(model, (torch.randn(8, 32),), dynamic_shapes=(({0: rows},),))
    assert package.op in [node.target for node in program.graph.nodes]
    x = torch.randn(3, 32)
    assert_close(program.module()(x), original(x))


def test_only_launches_that_follow_the_plans_own_overlap(load):
    package, model, _ = load("layered")
    with exports.driver_of(package).recording() as launched:
        model(torch.randn(3, 32))
    overlap = [(package.runtime.driver.PROGRAMMATIC_STREAM_SERIALIZATION, 1)]
    assert [launch.kernel for launch in launched] == ["transpose"] * 3 + ["layer"] * 3
    assert [launch.attributes for launch in launched] == [[]] * 4 + [overlap] * 2


def test_the_schedules_of_old_sizes_are_dropped(load, monkeypatch):
    package, model, original = load("layered")
    monkeypatch.setattr(package.runtime.program, "_REMEMBERED_LAUNCHES", 10)
    for rows in range(10, 20):
        x = torch.randn(rows, 32)
        assert_close(model(x), original(x))
    assert len(exports.program_of(package, x.device)._sizes) <= 3


def test_the_readme_and_the_test_cover_each_size(compiled_case):
    kernel, build = compiled_case("layered", "cpu")
    results = [
        SizeResult(size=size, timing=Timing(median_us=us, low_us=us, high_us=us, samples=9))
        for size, us in ((1, 4), (40, 10))
    ]
    setups = [SizeSetup(size=n, bytes=1, flops=1, baselines_us={"eager": 20}) for n in (1, 40)]
    figures = {"sizes": results, "once_us": 7, "graph_us": 5, "graph_baselines_us": {"eager": 15}}
    figures["trials"] = tuple(
        Trial(kind="normal", error=n / 100, bound=1, size=n) for n in (1, 9, 3)
    )
    kernel = dataclasses.replace(
        kernel,
        setup=kernel.setup.model_copy(update={"sizes": tuple(setups)}),
        measurement=kernel.measurement.model_copy(update=figures),
    )
    files = package_files([packaged(kernel, build)], "fast")
    for fact in (
        "| 1 | 4.0 µs | 20.0 µs (5.00×) |",
        "| 40 | 10.0 µs | 20.0 µs (2.00×) |",
        "| 15.0 µs | 3.00×, graph against graph |",
        "when they change | 7.0 µs |",
        "with rows = 1, 3, 9.",
        "|---|\n| normal, at 9 | 9.0e-02 | 1.0e+00 |\n\n",
        "| (rows * 32,) |",
        "--dynamic rows=1..40",
        "fast.repack()",
    ):
        assert fact in files["README.md"].decode()
    tested = re.findall(r"'rows': (\d+)", files["test_kernel.py"].decode())
    assert [*map(int, tested)] == [1, 3, 4, 5, 7, 16, 39, 40]


def test_the_packages_test_runs_the_problem_again_for_a_size(packages):
    package = packages("layered", "cpu")
    test = importlib.import_module(f"{package.__name__}.test_kernel")
    assert test.reference_at({"rows": 3}).get_inputs()[0].shape == (3, 32)
    assert package.reference.get_inputs()[0].shape == (40, 32)


def ragged(batch, pages, device="cpu"):
    return torch.randn(batch * pages, 32, device=device), torch.randn(batch + 1, device=device)


@on_a_card_too
@pytest.mark.parametrize("is_compiled", [False, True])
def test_two_sizes_are_read_from_the_shapes(load, device, is_compiled):
    package, model, original = load("ragged")
    backend = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    function = compiled(model, backend, dynamic=True) if is_compiled else model
    for shape in [(3, 4), (4, 3), (2, 6), (6, 2), (3, 10), (8, 4)] * 2:  # some share a product
        inputs = ragged(*shape, device)
        assert_close(function(*inputs), original(*inputs))
    assert backend.frame_count == is_compiled
    for shape, cause in {
        (8, 5): "batch * context <= 120 does not hold",
        (9, 2): "batch is outside 1..8",
        (2, 11): "context is outside 1..40",
    }.items():
        with one_warning(package, cause):
            inputs = ragged(*shape, device)
            assert_close(function(*inputs), original(*inputs))


def test_lengths_that_no_sizes_give_are_refused(load):
    package, _, _ = load("ragged")
    for rows, edges, cause in ((7, 3, "x is not"), (4, 1, "batch is"), (0, 3, "context is")):
        with pytest.raises(ValueError, match=cause):
            package.op(torch.randn(rows, 32), torch.randn(edges))


def test_the_packages_test_covers_two_ranges_within_the_bound(packages):
    package = packages("ragged", "cpu")
    test = importlib.import_module(f"{package.__name__}.test_kernel")
    listed = {(sizes["batch"], sizes["context"]) for sizes in test.POINTS[test.PLAN.folder]}
    assert {(1, 1), (8, 1), (1, 40), (3, 40), (8, 15), (8, 12), (3, 3)} <= listed
    drawn = list(itertools.islice(test.random_points(test.PLAN), 50))
    assert all(sizes["batch"] * sizes["context"] <= 120 for sizes in drawn) and len(drawn) == 50
    assert test.reference_at({"batch": 3, "context": 5}).get_inputs()[0].shape == (6, 32)
