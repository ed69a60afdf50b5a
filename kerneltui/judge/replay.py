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
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve


def run(replay: Replay) -> None:
    runtime.setDevice(replay.card_index)
    job, info, card = replay.job, replay.setup.problem, replay.setup.card
    resolved = resolve(parse_plan(job.source), job.tuned, info, card)
    addresses = {}
    for tensor in (*info.tensors.values(), *resolved.scratch):
        # No pool and no guard bands: the sanitizer must see where each tensor really ends.
        address = addresses[tensor.name] = runtime.malloc(max(tensor.nbytes, 1))
        if tensor.name in replay.files:
            data = numpy.fromfile(replay.files[tensor.name], numpy.uint8)
            runtime.memcpy(address, data.ctypes.data, data.nbytes, runtime.memcpyHostToDevice)
        else:
            runtime.memset(address, 0, tensor.nbytes)
    program = CudaProgram(resolved, job.build.binary, addresses, card)
    for launch in (*program.once, *program.launches):
        launch()
    runtime.deviceSynchronize()


if __name__ == "__main__":
    run(pickle.loads(Path(sys.argv[1]).read_bytes()))
