"""The judge's speed and steadiness on a GPU. Run: python benchmarks/judge.py [--memory]"""

import asyncio
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from kerneltui.judge.judge import Judge
from kerneltui.judge.offspring import children
from kerneltui.problem.source import read_problem
from kerneltui.records.measurement import Measurement, Verdict
from kerneltui.records.paths import bundled_kernels
from kerneltui.records.processes import processes

PROBLEMS = ("matmul", "conv2d", "softmax", "layernorm", "conv_relu_pool")
REPEATED = {
    "matmul": "wgmma_three_halves.cu",
    "conv2d": "wgmma_row_walk.cu",  # its single calls scatter the most
    "softmax": "row_on_chip.cu",
    "layernorm": "grid_ring.cu",
    "conv_relu_pool": "wgmma_row_walk.cu",
    "gemv_int4": "mma_diagonal.cu",  # so short that 1% is five ticks of the clock
}
RELU = Path(__file__).parent.parent / "tests" / "judge" / "cases" / "relu"


def right(measurement: Measurement) -> Measurement:
    if measurement.verdict is not Verdict.OK:
        raise SystemExit(f"{measurement.verdict}: {measurement.reason}")
    return measurement


async def speed(name: str, judge: Judge) -> list[float]:
    """One kernel at a time, from source to verdict, with the best so far to beat."""
    seconds, best = [], None
    for path in sorted((bundled_kernels() / name).glob("*.cu")):
        start = time.perf_counter()
        timing = right(await judge.measure(path.read_text(), best=lambda best=best: best)).timing
        seconds.append(time.perf_counter() - start)
        best = timing if best is None or timing.beats(best) else best
        print(f"  {name}/{path.name}: {seconds[-1]:.2f} s")
    return seconds


async def steadiness(name: str, file_name: str, judge: Judge) -> None:
    source = (bundled_kernels() / name / file_name).read_text()
    times = [right(await judge.measure(source)).time_us for _ in range(21)]
    ratios = [before / after for before, after in itertools.pairwise(times)]
    within = sum(abs(ratio - 1) <= 0.01 for ratio in ratios)
    spread = f"{min(ratios):.2%} to {max(ratios):.2%}"
    print(f"{name}/{file_name} against itself: {within} of 20 within 1% ({spread})")


async def recovery(judge: Judge) -> None:
    plain = (RELU / "plain.cu").read_text()
    for name in ("wild_address.cu", "runs_for_minutes.cu"):
        fault = await judge.measure((RELU / name).read_text())
        start = time.perf_counter()
        right(await judge.measure(plain))
        print(f"after a {fault.verdict}, the next verdict took {time.perf_counter() - start:.2f} s")


async def memory(judge: Judge) -> None:
    import pynvml

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    plain = (RELU / "plain.cu").read_text()
    for number in range(201):
        right(await judge.measure(f"{plain}\n__device__ int unlike_the_others_{number};"))
        if number % 50 == 0:
            used = pynvml.nvmlDeviceGetMemoryInfo(card).used >> 20
            print(f"after {number} more candidates: host {resident_mib()} MiB, card {used} MiB")


def resident_mib() -> int:
    """Of this process and all its descendants."""
    family = {os.getpid()}
    while more := children(family) - family:
        family |= more
    return sum(found.resident_bytes for found in processes() if found.pid in family) >> 20


async def bundled() -> None:
    judges = {name: Judge(read_problem(name), "cuda") for name in REPEATED}
    setups = await asyncio.gather(*(judge.prepare() for judge in judges.values()))
    print(setups[0].card.label)
    seconds = []
    for name, judge in judges.items():
        async with judge:
            if name in PROBLEMS:
                seconds += await speed(name, judge)
            await steadiness(name, REPEATED[name], judge)
    print(f"median of {len(seconds)} kernels: {statistics.median(seconds):.2f} s")


async def main() -> None:
    if "--memory" not in sys.argv:  # which keeps only the recovery and the memory
        await bundled()
    async with Judge(read_problem(str(RELU)), "cuda", timeout_s=1) as small:
        await recovery(small)
        await memory(small)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["KERNELTUI_CACHE_DIR"] = empty_cache
        asyncio.run(main())
