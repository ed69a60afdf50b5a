"""A region's kernel on the emulator, as an operator for its pattern."""

import json
from collections.abc import Sequence

import torch
from torch import Tensor

from kerneltui.device.base import Device
from kerneltui.graph.operators import as_kernel
from kerneltui.graph.runtime.nodes import Pattern
from kerneltui.graph.runtime.rewriting import RegionKernel
from kerneltui.judge.messages import KernelJob
from kerneltui.plan.sizes import resolve_at
from kerneltui.records.sizes import Point


def emulated_kernel(name: str, pattern: str, job: KernelJob, device: Device) -> RegionKernel:
    stored, info = json.loads(pattern), job.plan.info
    dtypes = {each.name: getattr(torch, each.dtype) for each in (*info.inputs, *info.outputs)}

    def run(inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: dict[str, int]) -> None:
        point = Point(sizes[size] for size in info.dynamic.names) if info.dynamic else None
        resolved = resolve_at(job.plan, point)
        tensors = {n: t.contiguous() for n, t in zip(stored["operands"], inputs, strict=True)}
        tensors |= zip((each.name for each in info.outputs), outputs, strict=True)
        # The kernel has a GPU's types. On the CPU, torch keeps a norm's statistics in 16 bits.
        tensors = {n: t.to(dtypes.get(n, t.dtype)) for n, t in tensors.items()}
        tensors |= {s.name: torch.empty(s.nbytes, dtype=torch.uint8) for s in resolved.scratch}
        for zeroed in job.plan.zero:
            tensors[zeroed].zero_()
        program = device.load(resolved, job.build, {n: t.data_ptr() for n, t in tensors.items()})
        try:
            for launch in (*program.once, *program.launches):
                launch()
        finally:
            program.close()
        for each, output in zip(info.outputs, outputs, strict=True):
            output.copy_(tensors[each.name])

    return as_kernel(name, Pattern.load(stored), run)
