"""Runs a candidate once in a process of its own, for NVIDIA's tools to watch."""

import pickle
import sys
from pathlib import Path

import torch

from kerneltui.candidate.plan import parse_plan
from kerneltui.candidate.resolve import resolve
from kerneltui.device.cuda_program import CudaProgram
from kerneltui.judge.messages import Findings, KernelJob, Task
from kerneltui.problem.kinds import GIVEN
from kerneltui.problem.reference import Reference


@torch.no_grad()
def replay(task: Task, findings: Findings, job: KernelJob) -> None:
    device = torch.device("cuda", int(task.device.partition(":")[2] or 0))
    torch.cuda.set_device(device)
    info, card = findings.setup.problem, findings.setup.card
    resolved = resolve(parse_plan(job.source), job.tuned, info, card)
    # No guard bands here: the sanitizer must see where each tensor really ends.
    tensors = {
        tensor.name: torch.zeros(tensor.shape, dtype=getattr(torch, tensor.dtype), device=device)
        for tensor in (*info.tensors.values(), *resolved.scratch)
    }
    Reference(task.problem, info, device).inputs.fill(tensors, GIVEN, seed=0)
    addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
    for launch in CudaProgram(resolved, job.build.binary, addresses, card).launches:
        launch()
    torch.cuda.synchronize()


if __name__ == "__main__":
    replay(*pickle.loads(Path(sys.argv[1]).read_bytes()))
