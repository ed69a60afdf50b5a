"""Launches that are ready to run: a resolved plan joined with its compiled kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from kerneltui.candidate.arguments import Argument, bind
from kerneltui.candidate.nvrtc import Binary, Kernel
from kerneltui.candidate.resolve import Dim3, Resolved, Step, dim3
from kerneltui.records.card import Card
from kerneltui.records.measurement import LaunchReport

# How many blocks of a step fit on the card at once.
Capacity = Callable[[Step, Kernel], int]

_REGISTERS_PER_BLOCK = 65536


@dataclass(frozen=True)
class Launch:
    step: Step
    kernel: Kernel
    grid: Dim3
    arguments: tuple[Argument, ...]

    @property
    def report(self) -> LaunchReport:
        resources = self.kernel.resources
        return LaunchReport(
            kernel=self.step.kernel,
            registers=resources.registers,
            spill_bytes=resources.spill_bytes,
            stack_bytes=resources.stack_bytes,
            shared_bytes=resources.shared_bytes + self.step.shared,
            grid=self.grid,
            block=self.step.block,
        )


def make_launches(
    resolved: Resolved, binary: Binary, card: Card, capacity: Capacity | None = None
) -> list[Launch]:
    """Without `capacity`, one block or cluster is taken to fit on each multiprocessor."""
    launches, fault = [], resolved.scope.plan.fault
    for index, step in enumerate(resolved.steps):
        kernel = binary.kernels[step.kernel]
        if complaint := _too_large(step, kernel, card):
            raise fault(("launch", index), complaint)
        size = math.prod(kernel.cluster)
        blocks = capacity(step, kernel) if capacity else max(1, card.sm_count // size) * size
        if not blocks:
            raise fault(("launch", index), "does not fit on the card even once")
        call = bind(resolved.scope, index, kernel.parameters, blocks, blocks // size)
        key = ("launch", index, "grid")
        if any(n % side for n, side in zip(call.grid, dim3(kernel.cluster), strict=True)):
            cluster = list(kernel.cluster)
            raise fault(
                key, f"is {list(call.grid)} blocks, not a multiple of the cluster {cluster}"
            )
        if capacity and step.cooperative and math.prod(call.grid) > blocks:
            raise fault(key, f"is {list(call.grid)}, but only {blocks} (MAX_BLOCKS) fit at once")
        if math.prod(call.grid):
            launches.append(Launch(step, kernel, call.grid, call.arguments))
    return launches


def _too_large(step: Step, kernel: Kernel, card: Card) -> str | None:
    threads, used = math.prod(step.block), kernel.resources
    if threads > (kernel.most_threads or threads):
        return f"has {threads} threads, but __launch_bounds__ allows {kernel.most_threads}"
    if threads * used.registers > _REGISTERS_PER_BLOCK:
        return (
            f"needs {threads} threads × {used.registers} registers, and a block has "
            f"{_REGISTERS_PER_BLOCK}; use fewer threads, or add __launch_bounds__({threads})"
        )
    if used.shared_bytes + step.shared > card.shared_max:
        return (
            f"needs {used.shared_bytes} static and {step.shared} dynamic bytes of shared memory, "
            f"and a block can have {card.shared_max} (SHARED_MAX)"
        )
    return None
