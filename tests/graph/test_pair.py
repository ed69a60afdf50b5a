"""`run --train`: one operator's two passes as problems, as a search, and as a package."""

import copy
import functools
import json
import runpy
import warnings
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import kerneltui
from kerneltui.app.model import remote
from kerneltui.device.opening import open_device
from kerneltui.export.recompiling import compiled_again
from kerneltui.graph import accuracy, package
from kerneltui.graph.emulated import emulated_kernel
from kerneltui.graph.runtime.passes import differentiable
from kerneltui.graph.runtime.rewriting import RegionKernel
from kerneltui.graph.worker import Handler, load_package
from kerneltui.judge import workers
from kerneltui.judge.judge import Judge
from kerneltui.problem.source import read_problem
from kerneltui.records.choices import Save
from kerneltui.records.paths import bundled_training
from tests.conftest import InProcess
from tests.export import exports
from tests.graph import gated
from tests.graph.test_optimize import QUICK, command

NORMED = """import torch
from torch import nn

rows = 8


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16))

    def forward(self, x, residual):
        hidden = x + residual
        return self.net(hidden), hidden, hidden.argmax(-1)


def get_inputs():
    return [torch.randn(2, rows, 16), torch.randn(2, rows, 16)]
"""


NORM_KERNEL = """/* plan
[[launch]]
kernel = "normalize_pairs"
grid = [1]
block = [8]
args = ["x", "out[0]", "out[1]", "out[2]"]
*/
#include <cuda_bf16.h>
using bf16 = __nv_bfloat16;
__global__ void normalize_pairs(const bf16* x, bf16* out, float* means, float* scales) {
  const int row = threadIdx.x;
  const float a = x[2 * row], b = x[2 * row + 1], half = (a - b) / 2;
  means[row] = (a + b) / 2;
  scales[row] = rsqrtf(half * half + 1e-5f);
  out[2 * row] = half * scales[row];
  out[2 * row + 1] = -half * scales[row];
}
"""


def surveyed(folder, text, save=Save.PRODUCTS, dynamic=None, device="cpu"):
    (path := folder / "op.py").write_text(text)
    source = read_problem(str(path), dynamic=dynamic)
    survey, _, regions = Handler(lambda phase: None).survey_pair(source, save, device)
    return source, survey, regions


def loaded(region):
    exec(region.problem.text, problem := {})
    return problem


def as_its_reference(region):
    model, names = loaded(region)["Model"](), json.loads(region.pattern)["operands"]

    def call(tensors):
        given = dict(zip(names, tensors, strict=True))
        state = {n.removeprefix("self."): given.pop(n) for n in names if n.startswith("self.")}
        made = torch.func.functional_call(model, state, (), given)
        return list(made) if isinstance(made, tuple) else [made]

    return RegionKernel(region.name, None, call)


@pytest.mark.parametrize(
    ("save", "dynamic", "saved_floats"),
    [
        (Save.INPUTS, None, 0),
        (Save.PRODUCTS, None, 256),
        (Save.REDUCTIONS, "rows=1..32", None),
        (Save.ALL, None, 256 + 2 * 16),
    ],
)
def test_whatever_is_saved_the_two_problems_give_autograds_gradients(
    tmp_path, save, dynamic, saved_floats
):
    _, survey, regions = surveyed(tmp_path, NORMED, save, dynamic)
    assert [region.phase for region in regions] == ["forward", "backward"]
    assert dynamic or survey.pair.saved_bytes == 4 * saved_floats
    call = differentiable(*map(as_its_reference, regions), survey.pair.model_dump())
    model = runpy.run_path(str(tmp_path / "op.py"))["Model"]()
    inputs = [torch.randn(2, 5 if dynamic else 8, 16, requires_grad=True) for _ in range(2)]
    operands, upstream = [*inputs, *model.parameters()], [*torch.randn(2, *inputs[0].shape)]
    ours, theirs = call(operands), list(model(*inputs))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(results[:2], operands, upstream) for results in (ours, theirs))
    )


def test_the_judge_accepts_a_backward_problem_whose_saved_tensors_follow_each_kind(
    tmp_path, in_process
):
    *_, (_, backward) = surveyed(tmp_path, NORMED, Save.REDUCTIONS)
    problem = loaded(backward)
    for draw in (problem["get_inputs"], *problem["get_input_kinds"]().values()):
        drawn = draw()
        [product] = [
            t
            for t in drawn
            if t.shape == (2, 8, 16)
            and any(
                s.shape == (2, 8, 1) and torch.allclose(s, t.mean(-1, True), 1e-3, 1e-3 * t.std())
                for s in drawn
            )
        ]
        rstd = (product.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
        assert any(s.shape == rstd.shape and torch.allclose(s, rstd, 1e-3) for s in drawn)
    (tmp_path / "backward.py").write_text(text := backward.problem.text)
    (tmp_path / "right.py").write_text(f"{text}\n\nclass ModelNew(Model):\n    pass\n")
    wrong = "def forward(self, *given):\n        return [1.01 * t for t in super().forward(*given)]"
    (tmp_path / "wrong.py").write_text(f"{text}\n\nclass ModelNew(Model):\n    {wrong}\n")
    files = (tmp_path / f"{name}.py" for name in ("backward", "right", "wrong"))
    assert [result.verdict for result in kerneltui.check(*files, device="cpu")] == ["ok", "wrong"]


LOSS = """def forward(self, logits, labels, gradient, amax, log, label_count):
        chances = (logits.float() - amax - log).exp()
        hits = torch.arange(logits.shape[1]) == labels[:, None]
        kept, scale = (labels != -100)[:, None], gradient / label_count
        return ({}).bfloat16()
"""


def test_a_long_rows_statistics_are_saved_and_its_gradient_is_judged_at_the_edges(
    tmp_path, in_process
):
    text = bundled_training()["train_cross_entropy"].read_text()
    _, survey, (_, backward) = surveyed(tmp_path, text.replace("4096, 128256", "4, 33000"))
    assert survey.pair.saved_bytes == 4 * (4 + 4 + 1)
    results = {
        "torch.where(kept, (chances - 1.0 * hits) * scale, 0)": "",
        "(chances - 1.0 * hits) * scale * kept": "only ignored labels",
        "torch.where(kept, (chances - 1.0 * hits) * scale + 0 * logits, 0)": "-inf",
        "torch.where(kept, (chances - 1.0 * hits * (labels[:, None] > 0)) * scale, 0)": "first",
    }
    files = [tmp_path / f"loss_{number}.py" for number in range(len(results) + 1)]
    # So that no other kind has those labels by chance.
    files[0].write_text(backward.problem.text.replace("< 0.1, -100)", "< 0, -100).clamp(min=1)"))
    for file, result in zip(files[1:], results, strict=True):
        file.write_text(
            f"import torch\nclass ModelNew(torch.nn.Module):\n    {LOSS.format(result)}"
        )
    for found, kind in zip(kerneltui.check(*files, device="cpu"), results.values(), strict=True):
        assert (found.verdict == "wrong") == bool(kind) and kind in found.reason, found.reason


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("nn.functional.dropout(x.sin() * self.weight)", "draws random numbers"),
        ("x.sin() * self.weight, x", "returns an input"),
    ],
)
def test_what_one_pair_of_kernels_cannot_do_is_refused(tmp_path, result, cause):
    with pytest.raises(kerneltui.UserError, match=cause):
        surveyed(tmp_path, gated.PROBLEM.replace("x.sin() * self.weight", result))


def test_both_passes_are_searched_verified_and_trained(
    tmp_path, monkeypatch, in_process, no_code_generation, server
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(remote, "ForkServer", InProcess)
    monkeypatch.setattr(workers, "ForkServer", InProcess)
    with FakeTensorMode():  # torch 2.11 with no GPU crashes if the thread that first did this ends
        pass
    monkeypatch.setattr(accuracy, "STEPS", 10)
    Path("op.py").write_text(gated.PROBLEM)
    server.respond = gated.answer
    found = kerneltui.search_training(
        "op.py", models=["local:any"], base_url=server.base_url, **QUICK
    )
    assert found.state == "done", found.reason
    assert sorted(kernel.region for kernel in found.result.kept) == ["backward", "forward"]
    assert 0 < found.result.drifts[0] < 1e-6
    assert "it keeps nothing besides its inputs" in command("show", str(found.session))
    assert "--save needs --train" in command("run", "op.py", "--save", "all", code=2)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    @functools.cache
    def exported(device):
        folder = tmp_path_factory.mktemp("pair")
        source, survey, regions = surveyed(
            folder, gated.PROBLEM, dynamic="rows=1..32", device=device
        )
        card, kernels = exports.PRETEND_CARD if device == "cpu" else exports.real_card(), []
        for region in regions:
            (own := folder / region.name).mkdir()
            (own / "problem.py").write_text(region.problem.text)
            (own / "kernel.cu").write_text(gated.KERNELS[region.name])
            kernels.append((region, exports.verified(own / "kernel.cu", card)))
        package.export(kernels, (), None, folder / "fast_op", operator=(source, survey.pair))
        fast = load_package(folder / "fast_op")
        for region, kernel in kernels if device == "cpu" else ():
            module = getattr(fast.regions, region.name)
            exports.emulate(module, compiled_again(kernel), folder / f"{region.name}.so")
        return fast

    return exported


@pytest.fixture
def models(packages, device):
    """ModelNew and the original, with equal weights. A fallback fails the test."""
    fast = packages(device)
    original = fast.reference.Model().to(device)
    with warnings.catch_warnings(action="error", category=fast.FallbackWarning):
        yield fast.ModelNew.from_module(copy.deepcopy(original)), original


def assert_trains_alike(models, use, rows=8):
    found = []
    for model in models:
        torch.manual_seed(0)
        model.zero_grad()
        x = torch.randn(rows, 16, device=model.weight.device, requires_grad=True)
        found.append((use(model, x), x.grad, model.weight.grad))
    torch.testing.assert_close(*found)


def plain(model, x):
    (y := model(x)).backward(torch.randn_like(x))
    return y


USES = {
    "plain": plain,
    "accumulated": lambda model, x: [plain(model, x * scale) for scale in (1, 2)],
    "shared weights": lambda model, x: plain(lambda x: model(model(x)), x),
    "frozen": lambda model, x: plain(model.requires_grad_(False), x),
    "constant input": lambda model, x: plain(model, x.detach()),
    "expanded gradient": lambda model, x: model(x).sum().backward(),
    "strided": lambda model, x: model(x.T.contiguous().T).backward(x.new_empty(16, 8).normal_().T),
    "result changed": lambda model, x: plain(lambda x: model(x).mul_(2), x),
    "checkpointed": lambda m, x: plain(lambda x: checkpoint(m, x, use_reentrant=False), x),
    "reentrant": lambda m, x: plain(lambda x: checkpoint(m, x, use_reentrant=True), x),
}


@exports.on_a_card_too
@pytest.mark.parametrize("use", USES)
def test_the_package_is_differentiable_in_eager_torch(models, use, device):
    assert "Passes" in type(models[0](torch.ones(8, 16, device=device)).grad_fn).__name__
    assert_trains_alike(models, USES[use])


@exports.on_a_card_too
def test_it_is_differentiable_under_torch_compile(models, device):
    mode = "reduce-overhead" if device == "cuda" else None
    models[0].compile(fullgraph=True, mode=mode)
    for rows in (8, 5, 3, 3, 3):
        assert_trains_alike(models, plain, rows)
    with torch.profiler.profile() as profile:
        assert_trains_alike(models, plain, 7)
    assert mode or any("kerneltui::backward" in event.name for event in profile.events())


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_both_passes_are_replayed_in_cuda_graphs(models):
    example = torch.randn(8, 16, device="cuda", requires_grad=True)
    assert_trains_alike(
        [torch.cuda.make_graphed_callables(models[0], (example,)), models[1]], plain
    )


@exports.on_a_card_too
def test_it_is_right_in_distributed_data_parallel(models, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    wrapped = {model: nn.parallel.DistributedDataParallel(model) for model in models}
    try:
        for _ in range(2):  # the second step fails if a gradient was missed in the first
            assert_trains_alike(models, lambda model, x: plain(wrapped[model], x))
    finally:
        distributed.destroy_process_group()


@exports.on_a_card_too
def test_torch_runs_under_autocast_and_outside_the_range(models, device):
    with pytest.warns(UserWarning, match="autocast is on"), torch.autocast(device):
        assert_trains_alike(models, plain)
    with pytest.warns(UserWarning, match="rows is outside 1..32"):
        assert_trains_alike(models, plain, rows=33)


@exports.on_a_card_too
def test_a_gradient_penalty_is_refused(models, device):
    x = torch.randn(8, 16, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="cannot be differentiated again"):
        torch.autograd.grad(models[0](x).sum(), x, create_graph=True)


async def test_an_emulated_kernel_has_a_gpus_types_and_gives_the_cpus(tmp_path, in_process):
    text = (
        "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n"
        "        return torch.layer_norm(x, [2])\n"
        "def get_inputs():\n    return [torch.randn(8, 2).bfloat16()]\n"
    )
    forward = surveyed(tmp_path, text, Save.ALL)[2][0]
    async with Judge(forward.problem, "cpu") as judge:
        built = await judge.build(NORM_KERNEL, {})
    kernel = emulated_kernel("forward", forward.pattern, built.job, open_device("cpu"))
    x = torch.randn(8, 2).bfloat16()
    expected = torch.native_layer_norm(x, [2], None, None, 1e-5)
    torch.testing.assert_close(tuple(kernel.call([x])), expected)
