"""The baselines that are made from seed files, on the real judge."""

import shutil

import pytest

from kerneltui.app.originals import port_command
from kerneltui.judge.judge import Judge
from kerneltui.problem.describe import describe
from kerneltui.problem.sharing.sources import used_part
from kerneltui.records.problem import PythonSource
from tests.cli.test_porting import RUNNABLE
from tests.engine.standins import INFO, PROBLEM
from tests.problem.test_graph import problem

# The decorator makes it a kernel to the reader, and lets the CPU run it.
JITTED = """import torch
jit = lambda function: function
@jit
def work(x, weight, bias, eps):
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps)
"""


@pytest.mark.parametrize(
    "launcher",
    [
        "def norm(bias, rows, w, eps=1.0, spare=None):\n    return work(rows, w, bias, eps)",
        "def norm(out, x, gain, shift, eps):\n    out.copy_(work(x, gain, shift, eps))",
        "class Norm(torch.autograd.Function):\n    @staticmethod\n"
        "    def forward(ctx, x, normalized_shape, w, b, eps):\n"
        "        return work(x, w.view(normalized_shape), b, eps)",
    ],
    ids=["by name", "into out", "autograd"],
)
async def test_a_launcher_gets_the_problems_inputs_weights_and_numbers(launcher):
    mine = problem("return self.n(x)", "x=4, 32", "self.n = nn.LayerNorm(32, 0.01)")
    source = PythonSource(main="k.py", files={"k.py": JITTED + launcher})
    baseline = port_command(source, describe(mine)).baseline
    async with Judge(mine, "cpu") as judge:
        measurement = await judge.measure_baseline(used_part(baseline))
    assert measurement.verdict == "ok", measurement.reason


async def verdict_of(name, device):
    source = PythonSource(main=f"my_{name}", files={f"my_{name}": RUNNABLE[name]})
    async with Judge(PROBLEM, device) as judge:
        return await judge.measure_baseline(used_part(port_command(source, INFO).baseline))


async def test_the_emulator_leaves_a_cuda_original_to_a_gpu():
    assert (await verdict_of("bound.cu", "cpu")).verdict == "needs_gpu"


@pytest.mark.gpu
@pytest.mark.parametrize("name", RUNNABLE)
async def test_each_kind_of_original_is_right_on_a_gpu(name):
    if name == "triton.py":
        pytest.importorskip("triton")
    elif not (shutil.which("nvcc") and shutil.which("ninja")):
        pytest.skip("an extension needs nvcc and ninja")
    measurement = await verdict_of(name, "cuda")
    assert measurement.verdict == "ok", measurement.reason
