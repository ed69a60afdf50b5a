"""Whatever is run on the workload's data to be checked or timed: a kernel, or torch itself."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from kerneltui.device.base import Program
from kerneltui.judge.buffers import POISONS, Buffer
from kerneltui.judge.messages import KernelJob
from kerneltui.judge.workload import Workload
from kerneltui.plan.errors import PlanError
from kerneltui.plan.sizes import resolve_at
from kerneltui.problem.rounding import EVERYWHERE, HALF_DTYPES
from kerneltui.problem.state import Tensors
from kerneltui.records.base import digest
from kerneltui.records.measurement import Precision

_EMULATOR_SCRATCH_BYTES = 1 << 30


class Runnable(ABC):
    """Something that computes the problem's results, to be checked or timed."""

    all_streams = False  # whether it could put work on a stream other than ours
    name = ""  # unlike any other runnable's
    kept: tuple[str, ...] = ()  # the scratch that `once` fills, and the call may only read
    running: tuple[bool, ...] = ()  # for each launch of a plan, whether it runs at this size
    scratch_bytes: int | None = None  # extra memory while a call runs
    packed_bytes: int | None = None  # extra memory that it keeps between calls

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.written: dict[str, Buffer] = {}  # its own outputs and scratch

    @abstractmethod
    def ready(self) -> Callable[[], Any]:
        """Prepares, untimed, for the data that is there now, and returns the call to time."""

    def once(self) -> None:  # noqa: B027 - only kernels have such work
        """The untimed work after `ready`, if the parameters have changed."""

    @abstractmethod
    def results(self, returned: Any) -> Tensors:
        """The outputs and the updated inputs of the last call."""


class Kernels(Runnable):
    """A candidate's launches, with its own outputs and scratch."""

    def __init__(self, workload: Workload, job: KernelJob, loaded: Program | None = None) -> None:
        """`loaded` is the same job at another size."""
        super().__init__(workload)
        self.name = digest(job.source, repr(job.tuned))
        device, resolved = workload.device, resolve_at(job.plan, workload.size)
        scratch_bytes = sum(tensor.nbytes for tensor in resolved.scratch)
        if scratch_bytes > (device.card.memory_bytes or _EMULATOR_SCRATCH_BYTES):
            raise PlanError(f"scratch: {scratch_bytes:,} bytes are more than the device has")
        for tensor in (*workload.info.outputs, *resolved.scratch):
            self.written[tensor.name] = Buffer(tensor, device.torch_device)
        buffers = workload.buffers | self.written
        addresses = {name: buffer.address for name, buffer in buffers.items()}
        self.program: Program = (
            loaded.at(resolved, addresses)
            if loaded
            else device.load(resolved, job.build, addresses)
        )
        self.kept, self.running = job.plan.kept, resolved.running
        # Its own __device__ variables stay allocated too, and could hold a copy of the weights.
        packed_bytes = sum(self.written[name].info.nbytes for name in self.kept)
        self.scratch_bytes = scratch_bytes - packed_bytes
        self.packed_bytes = packed_bytes + job.build.binary.global_bytes
        self._packed_for: int | None = None
        self._zeroed = [self.written[name].bytes for name in job.plan.zero]
        self._results = {name: buffers[name].tensor for name in workload.checked}
        self._poisons = itertools.cycle(POISONS)

    def ready(self) -> Callable[[], None]:
        pattern = next(self._poisons)
        is_packed = self._packed_for == self.workload.parameter_draw
        for name, buffer in self.written.items():
            if not (is_packed and name in self.kept):
                buffer.poison(pattern)
        return self._run

    def once(self) -> None:
        if self._packed_for != self.workload.parameter_draw:
            self._packed_for = self.workload.parameter_draw
            for launch in self.program.once:
                launch()

    def results(self, returned: None) -> Tensors:
        return self._results

    def clear(self) -> None:
        for zeroed in self._zeroed:
            zeroed.zero_()

    def _run(self) -> None:
        self.clear()
        for launch in self.program.launches:
            launch()


class Torch(Runnable):
    """The reference as a baseline: as it is, compiled (`function`), or at a lower precision."""

    def __init__(
        self,
        workload: Workload,
        function: Callable[..., Any] | None = None,
        precision: Precision | None = None,
        name: str = "eager",
    ) -> None:
        super().__init__(workload)
        self._function, self._precision, self.name = function, precision, name
        self._inputs = workload.reference.private_inputs(workload.data)

    def ready(self) -> Callable[[], Any]:
        reference = self.workload.reference
        reference.native.state.load(self.workload.data)
        for name in (*self.workload.info.updated_inputs, *reference.inputs.strides):
            self._inputs[name].copy_(self.workload.data[name])
        call = reference.native.bind(self._inputs, self._function)
        flags = EVERYWHERE if self._precision else reference.default_tf32

        def run() -> Any:
            with flags.applied(), self._autocast():
                return call()

        return run

    def results(self, returned: Any) -> Tensors:
        reference = self.workload.reference
        return reference.results(returned, self._inputs, reference.native.state.current)

    def _autocast(self) -> AbstractContextManager[Any]:
        half = HALF_DTYPES.get(self._precision) if self._precision else None
        return (
            torch.autocast(self.workload.device.torch_device.type, half) if half else nullcontext()
        )
