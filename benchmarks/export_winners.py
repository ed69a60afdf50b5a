"""Judges and exports each bundled problem's fastest kernel, then tests and times the package.

Each package's own test runs in a process that cannot import kerneltui, and its time must be within
3% of the judge's. Needs an H100 or H200, or else a list of kernels that suit the card.

python benchmarks/export_winners.py [PROBLEM | PROBLEM/KERNEL]...
"""

import asyncio
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from kerneltui.device.opening import open_device
from kerneltui.export.package import export
from kerneltui.export.verified import Verified, check_measurement
from kerneltui.judge import timing
from kerneltui.judge.compiler import Compiler
from kerneltui.judge.judge import Judge
from kerneltui.judge.messages import Findings, Task
from kerneltui.judge.runnables import Runnable
from kerneltui.judge.workloads import Workloads
from kerneltui.problem.instance import Instance
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.errors import UserError
from kerneltui.records.paths import bundled_kernels

TARGET = 0.03
JUDGES_AT_ONCE, TESTS_AT_ONCE = 6, 4  # as many as the card's memory holds with ease

WINNERS = {
    "attention_fp16": "wgmma_flash",
    "conv2d": "space_to_depth_halves",
    "conv_relu_pool": "wgmma_row_walk",
    "gemv_int4": "mma_diagonal",
    "layernorm": "grid_ring",
    "matmul": "wgmma_three_halves",
    "matmul_fp16": "wgmma_persistent",
    "mlp_norm": "interleaved_norm",
    "paged_attention": "mma_even_shares",
    "rmsnorm_residual": "row_in_registers",
    "rnn": "cluster_exchange",
    "softmax": "cluster_registers",
}
# It does its imports while others are judged, and touches the card only when its input ends.
OWN_TEST = """
import importlib, sys, unittest
sys.modules["kerneltui"] = sys.modules["cupy"] = None
tests = importlib.import_module(f"{sys.argv.pop()}.test_kernel")
sys.stdin.read()
unittest.main(tests)
"""


@dataclass
class Export:
    name: str
    verified: Verified
    findings: Findings
    folder: Path
    test: subprocess.Popen


class Packaged(Runnable):
    """A package's ModelNew on the judge's own data."""

    def __init__(self, workload, package):
        super().__init__(workload)
        self._package, reference = package, workload.reference
        model = reference.problem.build(package.ModelNew)
        self._instance = Instance(model, reference.arguments, workload.device.torch_device)

    def ready(self):
        self._instance.state.load(self.workload.data)
        self._package.repack()  # the judge leaves the `once` launches out too
        return self._instance.bind(
            {t.name: self.workload.data[t.name] for t in self.workload.info.inputs}
        )

    def results(self, returned):
        return {}


async def judged_and_exported(name, root, compiler, places):
    path = bundled_kernels() / f"{name}.cu"
    problem, source = read_problem(str(path.parent)), path.read_text()
    async with places, Judge(problem, "cuda", compiler=compiler) as judge:
        measurement = check_measurement(await judge.measure(source), name)
        findings = await judge._vetted()
    verified = Verified(problem, source, {}, findings.setup, measurement, path.name)
    folder = root / name.replace("/", "_")
    await asyncio.to_thread(export, verified, folder)
    command = [sys.executable, "-c", OWN_TEST, folder.name]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return Export(name, verified, findings, folder, subprocess.Popen(command, cwd=root, **pipes))


async def export_all(names, root):
    compiler, places = Compiler(), asyncio.Semaphore(JUDGES_AT_ONCE)

    async def attempt(name):
        try:
            return await judged_and_exported(name, root, compiler, places)
        except UserError as error:
            print(f"{name}: {error}", flush=True)

    try:
        return [each for each in await asyncio.gather(*map(attempt, names)) if each]
    finally:
        await compiler.close()


def passes_its_test(exported):
    _, log = exported.test.communicate()
    if exported.test.returncode:
        print(f"{exported.name} fails its test:\n{log}", flush=True)
    return not exported.test.returncode


def times_us(exported, package, gpu):
    """The judge's and the package's, for each timed size."""
    task = Task(exported.verified.problem, "cuda", None, None)
    workloads = Workloads(task, exported.findings, gpu, announce=lambda phase: None)
    ours = [
        timing.race(a, Packaged(a, package), timing.USUAL)[0].median_us for a in workloads.timed
    ]
    measurement = exported.verified.measurement
    return [each.timing.median_us for each in measurement.sizes or [measurement]], ours


def report(label, judges, ours, remark=""):
    print(f"{label:<38}{judges:10.1f}{ours:10.1f}{ours / judges - 1:+10.1%}  {remark}", flush=True)


@torch.no_grad()
def main(names):
    start, met = time.monotonic(), 0
    names = [name if "/" in name else f"{name}/{WINNERS[name]}" for name in names]
    with tempfile.TemporaryDirectory() as root:
        exports = asyncio.run(export_all(names, Path(root)))
        sys.path.insert(0, root)
        packages = [importlib.import_module(each.folder.name) for each in exports]
        gpu = open_device("cuda")
        with gpu.exclusive(), ThreadPoolExecutor(TESTS_AT_ONCE) as pool:
            passed = list(pool.map(passes_its_test, exports))
    print(f"{gpu.card.name:<38}{'judge µs':>10}{'export µs':>10}{'change':>10}  its own test")
    for exported, package, has_passed in zip(exports, packages, passed, strict=True):
        warnings.simplefilter("error", package.FallbackWarning)
        with gpu.exclusive():
            judges, ours = times_us(exported, package, gpu)
        means = statistics.geometric_mean(judges), statistics.geometric_mean(ours)
        report(exported.name, *means, "passed" if has_passed else "FAILED")
        if dynamic := exported.verified.problem.dynamic:
            for size, *pair in zip(dynamic.timed, judges, ours, strict=True):
                report(f"  {dynamic.label}={size}", *pair)
        met += has_passed and abs(means[1] / means[0] - 1) <= TARGET
    seconds = time.monotonic() - start
    print(f"{met} of {len(names)} passed and are within {TARGET:.0%}. It took {seconds:.0f} s.")
    return int(met < len(names))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or bundled_names()))
