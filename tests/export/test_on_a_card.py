"""What only a card can show: streams, graphs, TMA, clusters and cooperative launches."""

import operator
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from torch.cuda import CUDAGraph
from torch.testing import assert_close

from kerneltui.records.paths import bundled_kernels
from tests.export import exports
from tests.export.test_calls import SHAPE, compiled, in_a_new_thread

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("device", ["cuda"])]

WITHOUT_KERNELTUI = """
import runpy, sys
sys.modules["kerneltui"] = sys.modules["cupy"] = None
runpy.run_module(f"{sys.argv.pop()}.test_kernel", run_name="__main__", alter_sys=True)
"""


@pytest.mark.parametrize(("case", "count"), [("layered", 4), ("ragged", 3)])
def test_a_package_passes_its_own_test_without_kerneltui(packages, device, case, count):
    folder = Path(packages(case, device).__file__).parent
    command = [sys.executable, "-c", WITHOUT_KERNELTUI, folder.name]
    done = subprocess.run(command, cwd=folder.parent, capture_output=True, text=True)
    assert done.returncode == 0 and f"Ran {count} tests" in done.stderr, done.stderr


def test_inductor_keeps_an_update_in_place(load, device):
    _, model, original = load("residual")
    x, residual = (torch.randn(8, 128, device=device) for _ in range(2))
    expected = residual.clone()
    assert_close(compiled(model, "inductor")(x, residual), original(x, expected))
    assert_close(residual, expected)


def test_gradients_are_the_references(load, device):
    package, model, _ = load("residual")
    x = torch.randn(8, 128, device=device, requires_grad=True)
    with torch.enable_grad(), pytest.warns(package.FallbackWarning, match="gradients"):
        model(x, torch.ones_like(x)).sum().backward()
    assert_close(x.grad, 2 * x + 1)


def test_it_runs_on_the_current_stream(load, device):
    _, model, original = load("scaled")
    x, values = torch.zeros(SHAPE, device=device), torch.randn(SHAPE, device=device)
    model(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # on any other stream, the kernel would still see zeros
        result = model(x.copy_(values))
    torch.cuda.synchronize()
    assert_close(result, original(values))


def replayed(model, *inputs):
    """The result of a graph that was captured before the inputs had their values."""
    static, graph = [torch.zeros_like(tensor) for tensor in inputs], CUDAGraph()
    with torch.cuda.graph(graph):
        result = model(*static)
    graph.replay()
    torch._foreach_copy_(static, inputs)
    graph.replay()
    return result


def test_it_is_captured_in_a_graph(load, device):
    _, model, original = load("scaled")
    x = torch.randn(SHAPE, device=device)
    model(x)
    assert_close(replayed(model, x), original(x))


@pytest.mark.parametrize("rows", [3, 29])
def test_a_graph_follows_the_weights(load, device, rows):
    package, model, original = load("layered")
    x, plain, frozen = torch.randn(rows, 32, device=device), *(CUDAGraph() for _ in range(2))
    model(x)
    with warnings.catch_warnings(action="ignore"), torch.cuda.graph(plain):
        packed_anew = model(x)
    with package.frozen_weights(), torch.cuda.graph(frozen):
        packed_before = model(x)
    before = original(x)
    for each in (model, original):
        each.net[2].weight.neg_()
    plain.replay()
    frozen.replay()
    assert_close((packed_anew, packed_before), (original(x), before))
    package.repack()
    frozen.replay()
    assert_close(packed_before, original(x))


def test_it_follows_an_optimizer_that_is_replayed_as_a_graph(load, device):
    package, model, _ = load("layered")
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
    optimizer, step = torch.optim.SGD(model.parameters(), lr=0.01), CUDAGraph()
    with torch.cuda.graph(step):
        optimizer.step()
    x, pairs = torch.randn(9, 32, device=device), []
    for _ in range(3):
        model(x), package.reference.Model.forward(model, x)
    torch.cuda._sleep(200_000_000)  # the host must run ahead of the card
    for _ in range(4):
        step.replay()
        pairs.append((model(x), package.reference.Model.forward(model, x)))
    assert not torch.cuda.current_stream().query()
    assert_close(*zip(*pairs, strict=True))


def test_torchs_own_graphs_follow_the_weights(load, device):
    _, model, original = load("layered")
    function = compiled(lambda x: model(x + 1) * 2, "inductor", mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(9, 32, device=device)
        assert_close(function(x), original(x + 1) * 2)
        for each in (model, original):
            each.net[2].weight.neg_()


def test_another_stream_waits_for_the_packing(load, device):
    _, model, original = load("layered")
    x = torch.randn(9, 32, device=device)
    model(x)
    for each in (model, original):
        each.net[2].weight.neg_()
    expected = original(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        model(x)
    assert_close(model(x), expected)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("matmul_fp16/wgmma_persistent", 0.1),
        ("softmax/cluster_registers", 1e-7),
        ("layernorm/resident_slices", 1e-4),
        ("rnn/step_launches", 1e-3),
    ],
    ids=["tensor maps", "clusters", "cooperative", "overlapping loop"],
)
@torch.no_grad()
def test_a_bundled_kernel(device, tmp_path, name, tolerance):
    card = exports.real_card()
    if card.capability != 90:
        pytest.skip("these kernels are for sm_90")
    kernel = exports.verified(bundled_kernels() / f"{name}.cu", card)
    package = exports.exported(kernel, tmp_path / name.replace("/", "_"))
    arguments = package.reference.get_init_inputs()
    model, original = (
        package.ModelNew(*arguments).cuda(),
        package.reference.Model(*arguments).cuda(),
    )
    model.load_state_dict(original.state_dict())
    with warnings.catch_warnings(action="error", category=package.FallbackWarning):
        warnings.simplefilter("ignore", package.RepackWarning)
        for call in (operator.call, in_a_new_thread, replayed):
            with torch.device(device):
                inputs = package.reference.get_inputs()
            got, expected = call(model, *inputs), original(*inputs)
            assert_close(
                got, expected, rtol=2e-3, atol=tolerance, msg=f"{call.__name__}: {{}}".format
            )


def test_the_very_first_call_can_be_captured(load, device):
    package, model, original = load("residual")
    package._kernel.variants[0].programs.clear()
    package._kernel.guard_cache._known.clear()
    x, residual = torch.randn(2, 8, 128, device=device)
    assert_close(replayed(model, x, residual), original(x, residual))


def test_it_follows_its_inputs_to_another_card(load, device):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    _, model, original = load("scaled")
    x = torch.randn(SHAPE, device="cuda:1")
    assert_close(model.to(x.device)(x), original.to(x.device)(x))
    assert torch.cuda.current_device() == 0
