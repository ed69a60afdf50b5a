"""Runs a candidate once in a process of its own, for NVIDIA's tools to watch.

It loads no torch, which is very slow to start under those tools.
"""

import pickle
import sys
from pathlib import Path

import numpy
from cupy.cuda import runtime

from kerneltui.device.cuda_program import CudaProgram
from kerneltui.judge.messages import Replay
from kerneltui.plan.sizes import resolve_at


def run(replay: Replay) -> None:
    runtime.setDevice(replay.card_index)
    job, resolved = replay.job, resolve_at(replay.job.plan, replay.size)
    addresses = {}
    for tensor in resolved.tensors:
        # No pool and no guard bands: the sanitizer must see where each tensor really ends.
        address = addresses[tensor.name] = runtime.malloc(max(tensor.nbytes, 1))
        if tensor.name in replay.files:
            data = numpy.fromfile(replay.files[tensor.name], numpy.uint8)
            runtime.memcpy(address, data.ctypes.data, data.nbytes, runtime.memcpyHostToDevice)
        else:
            runtime.memset(address, 0, tensor.nbytes)
    program = CudaProgram(resolved, job.build.binary, addresses, job.plan.card)
    for launch in program.once:
        launch()
    runtime.deviceSynchronize()
    runtime.profilerStart()
    for launch in program.launches:
        launch()
    runtime.deviceSynchronize()
    runtime.profilerStop()


if __name__ == "__main__":
    run(pickle.loads(Path(sys.argv[1]).read_bytes()))
