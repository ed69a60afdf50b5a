"""A list of tensors as one argument, in the judge and in each export."""

import ctypes
import os
import warnings

import pytest
import torch
from torch.testing import assert_close

from kerneltui.export.cpp.formats import export_header, export_kernelbench
from kerneltui.export.recompiling import compiled_again
from kerneltui.judge.judge import Judge
from kerneltui.problem.source import read_problem
from tests.export import exports
from tests.export.cpp import programs
from tests.export.exports import on_a_card_too

LAYERS = int(os.environ.get("LAYERS", 5))
PROBLEM = f"""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(
            torch.nn.Linear(32, 32, bias=layer != 1) for layer in range({LAYERS})
        )

    def forward(self, x):
        return torch.stack([layer(x) for layer in self.layers])

def get_inputs():
    return [torch.randn(32)]
"""
SOURCE = """/* plan
[define]
N = "len(self.layers[:].weight)"
[[launch]]
kernel = "all_layers"
grid = ["N"]
block = [32]
args = ["self.layers[:].weight", "self.layers[:].bias", "[x]", "out"]
*/
using Table = kerneltui::PointerTable<const float, N>;

__global__ void all_layers(const __grid_constant__ Table weights, Table biases,
                           kerneltui::PointerTable<const float, 1> x, float* out) {
  const int layer = blockIdx.x, row = threadIdx.x;
  float sum = biases[layer] ? biases[layer][row] : 0;
  for (int i = 0; i < 32; ++i) sum += weights[layer][row * 32 + i] * x[0][i];
  out[layer * 32 + row] = sum;
}
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "kernel.cu").write_text(SOURCE)
    return tmp_path / "kernel.cu"


@on_a_card_too
async def test_the_judge_runs_it_and_sees_a_stray_read(path, device, in_process):
    straying = SOURCE.replace("  out[", "  if (weights[2][1024 + row] == 12345) sum = 0;\n  out[")
    async with Judge(read_problem(str(path.parent)), device) as judge:
        right = await judge.measure(SOURCE)
        mixed_up = await judge.measure(SOURCE.replace("weights[layer]", "weights[0]"))
        stray = await judge.measure(straying)
    assert right.verdict == "ok" and not right.assumed, right.reason
    assert mixed_up.verdict == "wrong"
    assert stray.verdict != "ok" and "self.layers[2].weight" in stray.reason


@on_a_card_too
@torch.no_grad()
def test_a_package_follows_weights_that_move(path, device, in_process):
    card = exports.real_card() if device == "cuda" else exports.PRETEND_CARD
    kernel = exports.verified(path, card)
    package = exports.exported(kernel, path.with_name(f"tables_{device}"))
    if device == "cpu":
        exports.emulate(package, compiled_again(kernel), path.with_suffix(".so"))
    model, x = package.ModelNew().to(device), torch.randn(32, device=device)
    with warnings.catch_warnings(action="error", category=package.FallbackWarning):
        for _ in range(2):
            assert_close(model(x), package.reference.Model.forward(model, x))
            model.layers[3].weight = torch.nn.Parameter(torch.randn(32, 32, device=device))


@programs.needs_nvcc
def test_a_header_runs_it_and_a_solution_holds_it(path, in_process):
    kernel, folder = exports.verified(path), path.parent
    assert export_header(kernel, folder / "tables").caveats == []
    caller = programs.caller_source([folder / "tables" / "tables.cuh"])
    library = ctypes.CDLL(programs.shared_library(folder, [caller], *programs.WITHOUT_A_CARD))
    card = programs.FakeCard(kernel, folder).serve(library)
    names = {}
    exec(PROBLEM, names)
    model, x = names["Model"]().requires_grad_(False), programs.aligned(torch.randn(32))
    weights, out = [*map(programs.aligned, model.parameters())], programs.aligned(model(x) * 0)
    assert programs.call(library, "tables_run", x, *weights, out, None, None) == 0
    assert len(card.queued) == 1
    assert_close(out, model(x))
    assert export_kernelbench(kernel, folder / "solution").caveats == []
    assert f"host::PointerTable<{LAYERS}>" in (folder / "solution" / "model_new.py").read_text()
