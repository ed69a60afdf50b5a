"""The host time that an export adds to a one-kernel call. The target is 30 µs. Needs a GPU.

It also gives the card's time for the check of packed weights and of tables.

python benchmarks/export_overhead.py
"""

import importlib
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path

import torch

from kerneltui.device.opening import open_device
from kerneltui.export.package import export
from kerneltui.export.verified import Verified
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.measurement import Measurement, Precision, Setup, Verdict
from kerneltui.records.paths import bundled_kernels

TARGET_US = 30
CALLS, BATCHES = 100, 15  # so few at a time that the card's queue never fills

# A bundled kernel, and what it makes the host do.
CASES = [
    ("gemv_int4/warp_rows", "two weights"),
    ("gemv_int4/warp_rows", PACKED := "as if it packed both"),
    ("gemv_int4/warp_rows", TABLE := "as if one were a table"),
    ("rmsnorm_residual/two_pass", "a dynamic size, an update in place"),
    ("matmul_fp16/wgmma_persistent", "three tensor maps"),
]
PACKING = """[[launch]]
kernel = "pack"
once = true
grid = [1]
block = [1]
args = ["self.packed", "self.scales"]
"""


def unjudged(name, kind, card):
    """Judging would take most of the time, and would change nothing that a call does."""
    path = bundled_kernels() / f"{name}.cu"
    problem = read_problem(str(path.parent))
    setup = Setup(key=name, card=card, problem=describe(problem), precision=Precision.BF16)
    source, assumed = path.read_text(), ("self.scales",) if kind == TABLE else ()
    if kind == PACKED:
        source = source.replace("[[launch]]", f"{PACKING}[[launch]]", 1)
        source += "__global__ void pack(const void*, const void*) {}\n"
    return Verified(
        problem, source, {}, setup, Measurement(verdict=Verdict.OK, assumed=assumed), name
    )


def host_us(function, calls):
    """`calls` has each call's arguments. They are timed in batches."""
    times = []
    for first in range(0, len(calls), CALLS):
        batch = calls[first : first + CALLS]
        torch.cuda.synchronize()
        start = time.perf_counter()
        for arguments in batch:
            function(*arguments)
        times.append((time.perf_counter() - start) / len(batch) * 1e6)
    return statistics.median(times)


def card_us(model, inputs):
    """Of calls that are queued ahead of the card."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(40_000_000)
    start.record()
    for _ in range(CALLS):
        model(*inputs)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / CALLS * 1e3


def bare_launch(package, operands):
    """What any one-kernel call costs: its output's allocation, and the driver's launch."""
    kernel, device = package._kernel, operands[0].device
    (recipe,), schedule = kernel.variants[0].programs[device]._sizes[kernel.point(operands)]
    (make, shape, dtype), (arguments,) = recipe, schedule.launches.calls
    launch = schedule.launches._cuda.cuLaunchKernelEx
    return lambda: (make(shape, dtype=dtype, device=device), launch(*arguments))


def measure(package):
    """ModelNew, a bare launch, the operator alone, the card, and ModelNew at unseen sizes."""
    warnings.simplefilter("error", package.FallbackWarning)
    with torch.device("cuda"):
        model = package.ModelNew(*package.reference.get_init_inputs())
        inputs = package.reference.get_inputs()
    as_built = package.runtime.reference_spec.built(package.reference, torch.device("cpu"))
    model.load_state_dict(as_built.state_dict())  # for the table
    weights = (operand.name.removeprefix("self.") for operand in package.PLANS[0].parameters)
    operands = [*inputs, *(attrgetter(name)(model) for name in weights)]
    count = CALLS * BATCHES
    times = [host_us(model, [inputs] * count)]
    times.append(host_us(bare_launch(package, operands), [()] * count))
    times.append(host_us(package.op, [operands] * count))
    times.append(card_us(model, inputs))
    if package.PLANS[0].dynamic:
        times.append(host_us(model, [[t[:size] for t in inputs] for size in range(1, count + 1)]))
    return times


@torch.no_grad()
def main():
    gpu = open_device("cuda")
    cases = [case for case in CASES if gpu.card.capability == 90 or "wgmma" not in case[0]]
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor() as pool:
        folders = [Path(root, f"package_{number}") for number in range(len(cases))]
        # Each compiles while the next one is traced.
        list(pool.map(export, (unjudged(*case, gpu.card) for case in cases), folders))
        sys.path.insert(0, root)
        packages = [importlib.import_module(folder.name) for folder in folders]
    with gpu.exclusive():
        rows = [measure(package) for package in packages]
        torchs = host_us(torch.neg, [[torch.ones(8, device="cuda")]] * CALLS * BATCHES)
    print(f"Host µs of a call, on {gpu.card.name} with torch {torch.__version__}")
    print(f"{'':<68}{'ModelNew':>10}{'bare':>10}{'op':>10}{'the card':>10}{'new size':>10}")
    for (name, kind), times in zip(cases, rows, strict=True):
        print(f"{f'{name} ({kind})':<68}", *(f"{each:10.1f}" for each in times), sep="")
    print(f"{'torch.neg, for scale':<68}{torchs:10.1f}")
    added, whole = max(times[0] - times[1] for times in rows), max(times[0] for times in rows)
    print(
        f"ModelNew adds at most {added:.1f} µs to a bare launch, and takes {whole:.1f} µs in all."
    )
    return int(added > TARGET_US)


if __name__ == "__main__":
    sys.exit(main())
