"""Stands in for libcuda and for torch's streams. It reads each launch as the driver would."""

import ctypes
from contextlib import contextmanager
from typing import NamedTuple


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

    def cuLaunchKernelEx(self, config, function, cells, extra):
        assert self.contexts == [77]
        config, (name, kernel) = config._obj, self._kernels[function.value - 1]
        sizes = [parameter.size for parameter in kernel.parameters]
        arguments = [ctypes.string_at(*cell) for cell in zip(cells, sizes, strict=True)]
        attributes = [(a.id, a.value[0]) for a in config.attributes[: config.attribute_count]]
        launch = (name, tuple(config.grid), tuple(config.block), config.shared, arguments)
        self.launched.append(Launched(*launch, attributes, config.stream or 0))
        if self._emulated:
            self._emulated.launch(*launch)

    def cuModuleGetFunction(self, answer, module, symbol):
        symbols = [kernel.symbol for _, kernel in self._kernels]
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
