"""The host time of one call of an exported one-kernel model. The target is 30 µs. Needs a GPU.

python benchmarks/export_overhead.py
"""

import importlib
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch

TARGET_US = 30
CALLS, BATCHES = 200, 25  # so few at a time that the card's queue never fills

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.act = torch.nn.PReLU(256)

    def forward(self, x):
        return self.act(x)

def get_inputs():
    return [torch.randn(8, 256)]
"""
KERNEL = """/* plan
[[launch]]
kernel = "prelu"
grid = ["x.shape[0]"]
block = ["x.shape[1]"]
args = ["x", "self.act.weight", "out"]
*/
__global__ void prelu(const float* x, const float* slope, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = x[i] > 0 ? x[i] : slope[threadIdx.x] * x[i];
}
"""


def host_us(function, *arguments):
    times = []
    for _ in range(BATCHES):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            function(*arguments)
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(times)


def exported(folder):
    problem, kernel = folder / "prelu.py", folder / "prelu.cu"
    problem.write_text(PROBLEM)
    kernel.write_text(KERNEL)
    command = ["export", problem, kernel, "-o", folder / "fast_prelu"]
    if subprocess.run([sys.executable, "-m", "kerneltui", *command]).returncode:
        sys.exit(2)
    sys.path.insert(0, str(folder))
    return importlib.import_module("fast_prelu")


@torch.no_grad()
def main():
    with tempfile.TemporaryDirectory() as folder:
        package = exported(Path(folder))
    warnings.simplefilter("error", package.FallbackWarning)
    model, x = package.ModelNew().cuda(), torch.randn(8, 256, device="cuda")
    whole, weight = host_us(model, x), model.act.weight
    parts = {
        "ModelNew": whole,
        "  its checks": host_us(package._gate.admit, model, (x,), {}),
        "  its operator": host_us(package.op, x, weight),
        "    allocating and launching": host_us(
            package._kernel._programs[x.device].run, (x, weight)
        ),
        "the reference": host_us(package.reference.Model().cuda(), x),
    }
    print(f"Host time of a call, on {torch.cuda.get_device_name()} with torch {torch.__version__}")
    for name, time_us in parts.items():
        print(f"{name:<30}{time_us:6.1f} µs")
    print(f"The target of {TARGET_US} µs is {'met' if whole <= TARGET_US else 'missed'}.")
    return int(whole > TARGET_US)


if __name__ == "__main__":
    sys.exit(main())
