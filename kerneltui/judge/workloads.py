"""A problem's workloads: one, or one for each point of a dynamic problem."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from kerneltui.device.base import Device
from kerneltui.judge.messages import Findings, Phase, Task, problem_phase
from kerneltui.judge.workload import Workload
from kerneltui.problem import stated
from kerneltui.problem.describe import describe
from kerneltui.problem.extents import check_point, failing_at
from kerneltui.records.sizes import Point

_COUNTS = {"bytes", "flops", "longest_reduction"}


class Workloads:
    """The top and the timed ones are kept. Any other lasts as long as its check."""

    def __init__(
        self, task: Task, findings: Findings, device: Device, announce: Callable[[Phase], None]
    ) -> None:
        self._problem = problem = task.problem
        self.dynamic = dynamic = problem.dynamic
        task, size = replace(task, problem=problem.at()), dynamic.top if dynamic else None
        self.top = Workload(task, findings, device, announce, findings.setup.problem, size)
        self._kept = {size: self.top}

    @property
    def timed(self) -> list[Workload]:
        return [self.at(size) for size in self.dynamic.timed] if self.dynamic else [self.top]

    @cached_property
    def captured_sizes(self) -> list[Point]:
        """The point at which the captured inputs fit, if there is one."""
        tensors, info = stated.captured_inputs(self.top.reference.problem), self.top.info
        if not tensors or not self.dynamic:
            return []
        point = info.point_of({name: tensor.shape for name, tensor in tensors.items()})
        return [point] if point and stated.fit(tensors, info.at(point)) else []

    def at(self, size: Point) -> Workload:
        if size in self._kept:
            return self._kept[size]
        assert self.dynamic
        top, problem = self.top, self._problem.at(size)
        doing = f"tracing the problem with {self.dynamic.spelled(size)}"
        top.announce(problem_phase(doing, top.task.timeout_s))
        with failing_at(self.dynamic, size):
            traced = describe(problem, top.device.torch_device)
        check_point(top.info, size, traced)
        info = top.info.at(size).model_copy(update=traced.model_dump(include=_COUNTS))
        task = replace(top.task, problem=problem)
        workload = Workload(task, top.findings, top.device, top.announce, info, size)
        workload.inputs.keep_structures_of(top.inputs)
        if size in self.dynamic.timed:
            self._kept[size] = workload
        return workload
