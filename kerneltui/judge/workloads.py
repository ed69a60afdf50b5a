"""A problem's workloads: one, or one for each size of a dynamic problem."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from kerneltui.device.base import Device
from kerneltui.judge.messages import Findings, Phase, Task, problem_phase
from kerneltui.judge.workload import Workload
from kerneltui.problem import stated
from kerneltui.problem.describe import describe

_COUNTS = {"bytes", "flops", "longest_reduction"}


class Workloads:
    """The largest and the timed ones are kept. Any other lasts as long as its check."""

    def __init__(
        self, task: Task, findings: Findings, device: Device, announce: Callable[[Phase], None]
    ) -> None:
        self._problem = problem = task.problem
        self.dynamic = dynamic = problem.dynamic
        if dynamic:
            task = replace(task, problem=problem.at(dynamic.high))
        size = dynamic.high if dynamic else None
        self.top = Workload(task, findings, device, announce, findings.setup.problem, size)
        self._kept = {size: self.top}

    @property
    def timed(self) -> list[Workload]:
        return [self.at(size) for size in self.dynamic.timed] if self.dynamic else [self.top]

    @cached_property
    def captured_sizes(self) -> list[int]:
        """The size of the range at which the captured inputs fit, if there is one."""
        tensors, info = stated.captured_inputs(self.top.reference.problem), self.top.info
        if not tensors or not self.dynamic:
            return []
        sizes = {
            (tensors[tensor.name].shape[axis] - extent.offset) // extent.scale
            for tensor in info.inputs
            for axis, extent in tensor.extents.items()
            if extent.divisor == 1 and tensor.name in tensors and axis < tensors[tensor.name].dim()
        }
        inside = (size for size in sizes if self.dynamic.low <= size <= self.dynamic.high)
        return [size for size in inside if stated.fit(tensors, info.at(size))]

    def at(self, size: int) -> Workload:
        if size in self._kept:
            return self._kept[size]
        assert self.dynamic
        top, problem = self.top, self._problem.at(size)
        doing = f"tracing the problem with {self.dynamic.name}={size}"
        top.announce(problem_phase(doing, top.task.timeout_s))
        info = top.info.at(size).model_copy(update=describe(problem).model_dump(include=_COUNTS))
        task = replace(top.task, problem=problem)
        workload = Workload(task, top.findings, top.device, top.announce, info, size)
        workload.inputs.keep_structures_of(top.inputs)
        if size in self.dynamic.timed:
            self._kept[size] = workload
        return workload
