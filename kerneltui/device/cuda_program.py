"""A cubin, loaded and launched through CuPy on the caller's memory and stream."""

import functools
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cupy
import numpy

from kerneltui.compile.bindings import CudaError
from kerneltui.compile.launches import FIRST_TO_OVERLAP, Argument, Call, Launch, make_launches
from kerneltui.compile.nvrtc import Binary, Kernel
from kerneltui.device import driver
from kerneltui.device.schedule import Schedule, packed
from kerneltui.plan.errors import PlanError
from kerneltui.plan.resolve import Resolved, Step
from kerneltui.plan.symbols import TensorMap
from kerneltui.records.card import Card
from kerneltui.records.measurement import LaunchReport

_Bound = tuple[str, Callable[[Any], None]]  # a kernel's name, and its launch on a CuPy stream


class CudaProgram(Schedule[_Bound]):
    """A candidate that is loaded on a GPU."""

    def __init__(
        self,
        resolved: Resolved,
        binary: Binary,
        addresses: Mapping[str, int],
        card: Card,
        stream: Callable[[], int] = lambda: 0,
    ) -> None:
        """`stream` gives the handle of the stream that is current, and is asked at each call."""
        self._binary, self._card, self._stream = binary, card, stream
        # CuPy remembers modules by path. A new one keeps __device__ variables from carrying over.
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(binary.cubin)
            module = cupy.RawModule(path=file.name)
            symbols = {name: kernel.symbol for name, kernel in binary.kernels.items()}
            self._kernels = {name: module.get_function(symbol) for name, symbol in symbols.items()}
            self._handles = {name: kernel.kernel.ptr for name, kernel in self._kernels.items()}
        self._arrange(resolved, addresses)

    def close(self) -> None:
        for callables in (self.once, self.launches, self.parts):
            callables.clear()
        self._kernels.clear()
        cupy.clear_memo()

    def _launches(self, resolved: Resolved) -> list[Launch]:
        return make_launches(resolved, self._binary, self._capacity)

    def _capacity(self, step: Step, kernel: Kernel) -> int:
        function = self._handles[step.kernel]
        driver.allow_resources(function, kernel, step.shared)
        if kernel.cluster:
            return driver.clusters_at_once(function, step, kernel) * math.prod(kernel.cluster)
        return driver.blocks_per_sm(function, step) * self._card.sm_count

    def _report(self, launch: Launch) -> LaunchReport:
        blocks = driver.blocks_per_sm(self._handles[launch.step.kernel], launch.step)
        most = driver.threads_per_sm()
        occupancy = blocks * math.ceil(math.prod(launch.step.block) / 32) * 32 / most
        return launch.report.model_copy(update={"occupancy": occupancy})

    def _bind(
        self, launch: Launch, call: Call, addresses: Mapping[str, int], overlap: bool
    ) -> _Bound:
        step, grid = launch.step, call.grid
        values = [self._encoded(argument, addresses) for argument in call.arguments]
        if overlap and self._card.capability >= FIRST_TO_OVERLAP:
            early = driver.OverlappingLaunch(self._handles[step.kernel], grid, step, values)
            return step.kernel, lambda on: early.start(on.ptr)
        kernel, arguments = self._kernels[step.kernel], tuple(map(_for_cupy, values))
        if step.cooperative:
            # RawKernel has this switch for a whole module only; its function has it for a call.
            kernel = functools.partial(kernel.kernel, enable_cooperative_groups=True)
        block, shared = step.block, step.shared
        return step.kernel, lambda on: kernel(grid, block, arguments, shared_mem=shared, stream=on)

    def _encoded(self, argument: Argument, addresses: Mapping[str, int]) -> bytes:
        if isinstance(argument, TensorMap):
            return driver.encode_tensor_map(argument, addresses[argument.tensor])
        return packed(argument, addresses)

    def _runner(self, calls: Sequence[_Bound]) -> Callable[[], None]:
        current = self._stream

        def run() -> None:
            stream = _cupy_stream(current())
            for kernel, launch in calls:
                try:
                    launch(stream)
                except (cupy.cuda.driver.CUDADriverError, CudaError) as error:
                    driver.synchronize()  # raises if an earlier launch is the real cause
                    raise PlanError(f"launch: the driver refuses {kernel}: {error}") from None

        return run


@dataclass(frozen=True)
class _ForeignStream:
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle  # the protocol's version comes first


@functools.lru_cache(maxsize=64)
def _cupy_stream(handle: int) -> Any:
    return (
        cupy.cuda.Stream.from_external(_ForeignStream(handle)) if handle else cupy.cuda.Stream.null
    )


def _for_cupy(value: bytes) -> Any:
    if len(value) > 8:  # a tensor map or a table of pointers: CuPy passes one struct by value
        return numpy.frombuffer(value, numpy.dtype([("words", "u8", len(value) // 8)])).copy()
    return numpy.frombuffer(value, f"u{len(value)}")[0]
