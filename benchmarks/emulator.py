"""The emulator's CPU time to build a file and to run a thread. Exits 1 if a build is slow."""

import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kerneltui.device.emulator.build import build, host_compiler
from kerneltui.device.emulator.module import EmulatedModule
from kerneltui.device.emulator.toolchain import identity

BUILD_TARGET_S = 0.5
BLOCKS, THREADS, STEPS = 256, 256, 16

SOURCE = """
#include <cuda_fp16.h>
#define MINE x[blockIdx.x * blockDim.x + threadIdx.x]
__global__ void plain(float* x) { MINE = fmaxf(MINE, 0.f); }
__global__ void barrier(float* x) { for (int i = 0; i < STEPS; ++i) __syncthreads(); }
__global__ void shuffle(float* x) {
  for (int i = 0; i < STEPS; ++i) MINE = __shfl_xor_sync(~0u, MINE, i);
}
__global__ void half_fma(float* x) {
  half h = MINE;
  for (int i = 0; i < STEPS; ++i) h = __hfma(h, h, half(0.1f));
  MINE = h;
}
"""
STEPS_IN = {"plain": 1, "barrier": STEPS, "shuffle": STEPS, "half_fma": STEPS}


def cpu_seconds() -> float:
    """With the compiler's. The clock on the wall would also count a busy machine's other work."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def median_seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        start = cpu_seconds()
        action()
        times.append(cpu_seconds() - start)
    return statistics.median(times)


def nanoseconds_a_step(module: EmulatedModule, kernel: str) -> float:
    x = np.zeros(BLOCKS * THREADS, np.float32)
    args = [x.ctypes.data.to_bytes(8, "little")]
    seconds = median_seconds(
        lambda: module.launch(kernel, (BLOCKS, 1, 1), (THREADS, 1, 1), 0, args)
    )
    return seconds * 1e9 / x.size / STEPS_IN[kernel]


def main() -> int:
    def built() -> bytes:
        return build(SOURCE, {"STEPS": STEPS}, list(STEPS_IN), timeout_s=60)

    print(identity(host_compiler()))
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(built())
        module = EmulatedModule(Path(file.name), list(STEPS_IN))
    build_s = median_seconds(built)
    print(f"{'build':10}{build_s:6.2f} s (target {BUILD_TARGET_S} s)")
    for kernel in STEPS_IN:
        print(f"{kernel:10}{nanoseconds_a_step(module, kernel):6.1f} ns a thread")
    module.close()
    return int(build_s > BUILD_TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
