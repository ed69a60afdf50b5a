"""Launches that are ready to run: a resolved plan joined with its compiled kernels."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kerneltui.compile.arguments import Call, bind
from kerneltui.compile.nvrtc import Binary, Kernel
from kerneltui.plan.resolve import Resolved
from kerneltui.plan.steps import Dim3, Step, dim3
from kerneltui.records.card import Card
from kerneltui.records.measurement import LaunchReport

# How many blocks of a step fit on the card at once.
Capacity = Callable[[Step, Kernel], int]

FIRST_TO_OVERLAP = 90  # the capability from which a launch can start before the last has ended

_REGISTERS_PER_BLOCK = 65536


@dataclass(frozen=True)
class Launch:
    """A step with its compiled kernel, and its calls with their arguments."""

    step: Step
    kernel: Kernel
    calls: tuple[Call, ...]  # at least one

    @property
    def report(self) -> LaunchReport:
        resources = self.kernel.resources
        return LaunchReport(
            kernel=self.step.kernel,
            registers=resources.registers,
            spill_bytes=resources.spill_bytes,
            stack_bytes=resources.stack_bytes,
            shared_bytes=resources.shared_bytes + self.step.shared,
            grid=max((call.grid for call in self.calls), key=math.prod),
            block=self.step.block,
            repeats=len(self.calls),
            once=self.step.once,
        )


def make_launches(
    resolved: Resolved, binary: Binary, capacity: Capacity | None = None
) -> list[Launch]:
    """Those that run. Without `capacity`, the assumed one stands in for it."""
    launches, fault, card = [], resolved.scope.fault, resolved.plan.card
    for step in resolved.steps:
        kernel, key = binary.kernels[step.kernel], ("launch", step.index)
        if complaint := _too_large(step, kernel, card):
            raise fault(key, complaint)
        if step.overlap and card.capability >= FIRST_TO_OVERLAP and not kernel.can_wait:
            complaint = f"lets {step.kernel} start before the launch ahead of it has ended, so it "
            raise fault((*key, "overlap"), complaint + "must call cudaGridDependencySynchronize()")
        blocks = capacity(step, kernel) if capacity else assumed_capacity(kernel, card)
        if not blocks:
            raise fault(key, "does not fit on the card even once")
        clusters = blocks // math.prod(kernel.cluster)
        calls = bind(resolved.scope, step, kernel.parameters, blocks, clusters)
        most_blocks = blocks if capacity and step.cooperative else None
        for grid in dict.fromkeys(call.grid for call in calls):
            if complaint := _unfit_grid(grid, kernel, most_blocks):
                raise fault((*key, "grid"), complaint)
        if calls:
            launches.append(Launch(step, kernel, calls))
    return launches


def assumed_capacity(kernel: Kernel, card: Card) -> int:
    """MAX_BLOCKS where no card can be asked: one block for each multiprocessor, in clusters."""
    size = math.prod(kernel.cluster)
    return max(1, card.sm_count // size) * size


def stages(launches: Iterable[Launch]) -> list[list[tuple[Launch, Call]]]:
    """Every call in running order. A loop is one stage, and so is each other launch."""
    return [
        sorted(
            ((launch, call) for launch in body for call in launch.calls),
            key=lambda pair: pair[1].turn,
        )
        for _, body in itertools.groupby(launches, lambda launch: launch.step.launch.first)
    ]


def _unfit_grid(grid: Dim3, kernel: Kernel, most_blocks: int | None) -> str | None:
    if any(n % side for n, side in zip(grid, dim3(kernel.cluster), strict=True)):
        return f"is {list(grid)} blocks, not a multiple of the cluster {list(kernel.cluster)}"
    if most_blocks and math.prod(grid) > most_blocks:
        return f"is {list(grid)}, but only {most_blocks} (MAX_BLOCKS) fit at once"
    return None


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
