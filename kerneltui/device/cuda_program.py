"""A cubin, loaded and launched through CuPy on the caller's memory and stream."""

import math
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cupy
import numpy

from kerneltui.candidate.arguments import Argument
from kerneltui.candidate.errors import PlanError
from kerneltui.candidate.launches import Launch, make_launches
from kerneltui.candidate.names import TensorMap
from kerneltui.candidate.nvrtc import Binary, Kernel
from kerneltui.candidate.resolve import Resolved, Step
from kerneltui.device import driver
from kerneltui.records.card import Card
from kerneltui.records.measurement import LaunchReport


class CudaProgram:
    def __init__(
        self,
        resolved: Resolved,
        binary: Binary,
        addresses: Mapping[str, int],
        card: Card,
        stream: Any = None,
    ) -> None:
        self._card = card
        self._stream = (
            cupy.cuda.Stream.null if stream is None else cupy.cuda.Stream.from_external(stream)
        )
        # CuPy remembers modules by path. A new one keeps __device__ variables from carrying over.
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(binary.cubin)
            module = cupy.RawModule(path=file.name)
            symbols = {name: kernel.symbol for name, kernel in binary.kernels.items()}
            self._kernels = {name: module.get_function(symbol) for name, symbol in symbols.items()}
            self._handles = {name: kernel.kernel.ptr for name, kernel in self._kernels.items()}
        launches = make_launches(resolved, binary, card, self._capacity)
        self.launches = [self._bound(launch, addresses) for launch in launches]
        self.reports = [self._report(launch) for launch in launches]

    def close(self) -> None:
        self.launches.clear()
        self._kernels.clear()
        cupy.clear_memo()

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

    def _bound(self, launch: Launch, addresses: Mapping[str, int]) -> Callable[[], None]:
        step, kernel = launch.step, self._kernels[launch.step.kernel]
        arguments = tuple(_for_cupy(argument, addresses) for argument in launch.arguments)
        options: dict[str, Any] = {"shared_mem": step.shared, "stream": self._stream}
        if step.cooperative:
            # RawKernel has this switch for a whole module only; its function has it for a call.
            kernel, options["enable_cooperative_groups"] = kernel.kernel, True

        def run() -> None:
            try:
                kernel(launch.grid, step.block, arguments, **options)
            except cupy.cuda.driver.CUDADriverError as error:
                driver.synchronize()  # raises if an earlier launch is the real cause
                raise PlanError(f"launch: the driver refuses {step.kernel}: {error}") from None

        return run


def _for_cupy(argument: Argument, addresses: Mapping[str, int]) -> Any:
    if isinstance(argument, TensorMap):
        encoded = driver.encode_tensor_map(argument, addresses[argument.tensor])
        return numpy.frombuffer(encoded, numpy.dtype([("words", "u8", 16)])).copy()
    if isinstance(argument, str):
        return numpy.uint64(addresses[argument])
    return numpy.frombuffer(argument, f"u{len(argument)}")[0]
