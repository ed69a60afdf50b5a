"""Stands in for libcuda and for torch's streams. It reads each launch as the driver would."""

import ctypes
import functools
import re
import tempfile
import weakref
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.emulator.build import build
from kerneltui.device.emulator.module import EmulatedModule
from kerneltui.export.recompiling import SENTRY

SENTRY_KERNELS = ("remember", "run_if_changed", "spoil_if_changed")


@functools.cache
def emulated_sentry():
    """Here a graph's handle is the address of a flag, which starting it sets."""
    start = "__device__ int cudaGraphLaunch(u64 graph, u64) { return (*(int*)graph)++; }"
    source = re.sub(r"extern .* cudaGraphLaunch.*", start, SENTRY.read_text())
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(build(source, {}, SENTRY_KERNELS, timeout_s=120))
        module = EmulatedModule(Path(file.name), SENTRY_KERNELS)
    return module, compile_source(source, {}, SENTRY_KERNELS, "sm_90").kernels


class PretendGraph:
    def __init__(self, work, started_by_kernels):
        self.work, self.flag, self._others = work, ctypes.c_int(), started_by_kernels
        self.handle = ctypes.addressof(self.flag)

    def run(self, stream):
        self.work()
        for graph in list(self._others):
            if graph.flag:
                graph.flag.value = 0
                graph.work()


class Launched(NamedTuple):
    kernel: str
    grid: tuple
    block: tuple
    shared: int
    arguments: list
    attributes: list
    stream: int


class PretendDriver:
    def __init__(self, emulated, binary):
        self._emulated, self._kernels = emulated, list(binary.kernels.items())
        self.launched, self.borrowed, self.contexts = [], [], []
        self.current_stream, self.capturing = 0, False
        self.sentry_launches, self._started_by_kernels = [], weakref.WeakSet()

    @contextmanager
    def recording(self, emulated=True):
        """The launches that are made within it."""
        module, self.launched = self._emulated, []
        self._emulated = module if emulated else None
        try:
            yield self.launched
        finally:
            self._emulated, self.launched = module, []

    def stream(self):
        return self.current_stream

    def mark(self):
        return self.current_stream, len(self.launched)

    def borrow(self, tensors, ready):
        self.borrowed.append((self.current_stream, ready))

    def synchronize(self):
        pass

    def flag(self):
        return ctypes.c_int()

    def graph(self, work, is_started_by_a_kernel=False):
        graph = PretendGraph(work, self._started_by_kernels)
        if is_started_by_a_kernel:
            self._started_by_kernels.add(graph)
        return graph

    def _launch_sentry(self, name, config, cells):
        module, kernels = emulated_sentry()
        sizes = [parameter.size for parameter in kernels[name].parameters]
        arguments = [ctypes.string_at(*cell) for cell in zip(cells, sizes, strict=True)]
        self.sentry_launches.append(name)
        module.launch(name, tuple(config.grid), tuple(config.block), 0, arguments)

    def cuLaunchKernelEx(self, config, function, cells, extra):
        assert self.contexts == [77]
        if function.value > len(self._kernels):
            name = SENTRY_KERNELS[function.value - len(self._kernels) - 1]
            self._launch_sentry(name, config._obj, cells)
            return
        config, (name, kernel) = config._obj, self._kernels[function.value - 1]
        sizes = [parameter.size for parameter in kernel.parameters]
        arguments = [ctypes.string_at(*cell) for cell in zip(cells, sizes, strict=True)]
        attributes = [(a.id, a.value[0]) for a in config.attributes[: config.attribute_count]]
        launch = (name, tuple(config.grid), tuple(config.block), config.shared, arguments)
        self.launched.append(Launched(*launch, attributes, config.stream or 0))
        if self._emulated:
            self._emulated.launch(*launch)

    def cuModuleGetFunction(self, answer, module, symbol):
        symbols = [*(kernel.symbol for _, kernel in self._kernels), *SENTRY_KERNELS]
        answer._obj.value = symbols.index(symbol.decode()) + 1

    def cuDevicePrimaryCtxRetain(self, answer, device):
        answer._obj.value = 77

    def cuCtxGetCurrent(self, answer):
        answer[0] = self.contexts[-1] if self.contexts else None

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context.value)

    def cuCtxPopCurrent_v2(self, answer):
        self.contexts.pop()

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, answer, *launch):
        answer._obj.value = 1

    def cuStreamIsCapturing(self, stream, answer):
        answer._obj.value = self.capturing

    def _succeed(self, *arguments):
        return 0

    cuDeviceGet = cuModuleLoadData = cuThreadExchangeStreamCaptureMode = _succeed
    cuFuncGetAttribute = cuFuncSetAttribute = _succeed
