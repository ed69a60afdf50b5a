"""One card: its model, its streams and graphs, and the cubins that are loaded on it."""

import ctypes
import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from . import driver
from .records import Card

_PORTABLE_CLUSTER = 8


class Unusable(Exception):
    """The kernel was not verified on this device, or does not load there."""


def card_of(device: torch.device) -> Card:
    """What is no GPU has a capability of 0."""
    if device.type != "cuda":
        return Card(device.type, 0, 0)
    found = torch.cuda.get_device_properties(device)
    return Card(found.name, 10 * found.major + found.minor, found.multi_processor_count)


class Gpu:
    """One GPU, as the launcher uses it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # The address of torch's current stream, without the cost of an object around it.
        self.stream = functools.partial(torch._C._cuda_getCurrentRawStream, device.index)

    def mark(self) -> object:
        """The point that the current stream has been given work up to."""
        return torch.cuda.current_stream(self._device).record_event()

    def borrow(self, tensors: Iterable[torch.Tensor], ready: object) -> None:
        """Lets the current stream read what another one allocated, and wrote before a mark."""
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(ready)  # type: ignore[arg-type]
        for tensor in tensors:
            tensor.record_stream(stream)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self._device)

    def flag(self) -> ctypes.c_int:
        """In the host's memory, where a kernel can set it."""
        pinned = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
        return ctypes.c_int.from_buffer(pinned.numpy().data)

    def graph(self, work: Callable[[], None], is_started_by_a_kernel: bool = False) -> "Graph":
        """Of what `work` gives the current stream. None of it runs now."""
        context, stream = _context(self._device.index), ctypes.c_void_p(self.stream())
        with driver.apart_from_capture(), _current(context), ExitStack() as cleanup:
            side = driver.ask("cuStreamCreate", ctypes.c_void_p, driver.STREAM_NON_BLOCKING)
            cleanup.callback(driver.call, "cuStreamDestroy_v2", side)
            driver.call("cuStreamBeginCapture_v2", side, driver.CAPTURE_MODE_RELAXED)
            try:
                with torch.cuda.stream(torch.cuda.ExternalStream(side.value, self._device)):  # type: ignore[no-untyped-call]
                    work()
            finally:
                driver.call("cuStreamEndCapture", side, ctypes.byref(nodes := ctypes.c_void_p()))
                cleanup.callback(driver.call, "cuGraphDestroy", nodes)
            flags = ctypes.c_uint64(driver.GRAPH_DEVICE_LAUNCH if is_started_by_a_kernel else 0)
            ready = driver.ask("cuGraphInstantiateWithFlags", ctypes.c_void_p, nodes, flags)
            graph = Graph(context, ready, work)
            driver.call("cuGraphUpload", ready, stream)
        return graph


class _Calls:
    """Calls of one driver function, prepared so that making them costs the host little."""

    def __init__(self, context: ctypes.c_void_p, function: str) -> None:
        self._context, self._function, self._stream = context, function, 0
        self._cuda, self._current = driver.library(), (ctypes.c_void_p * 1)()
        self._lock = threading.Lock()  # the arguments hold one caller's values at a time
        self.calls: list[tuple[object, ...]] = []

    def run(self, stream: int, fill: Callable[[Any], None] | None = None, given: Any = ()) -> None:
        """`fill` first writes what is given into the calls' arguments."""
        cuda = self._cuda
        with self._lock:
            if stream != self._stream:
                self._move_to(stream)
                self._stream = stream
            # The thread may be new, with no context yet, or may have another card's.
            cuda.cuCtxGetCurrent(self._current)
            if is_elsewhere := self._current[0] != self._context.value:
                driver.call("cuCtxPushCurrent_v2", self._context)
            try:
                if fill:
                    fill(given)
                for status in itertools.starmap(getattr(cuda, self._function), self.calls):
                    if status:
                        raise driver.DriverError("a launch", status)
            finally:
                if is_elsewhere:
                    driver.call("cuCtxPopCurrent_v2", None)

    def _move_to(self, stream: int) -> None:
        raise NotImplementedError


class Launches(_Calls):
    """Launches of a module's kernels. Each parameter is read from a cell, given by its address."""

    def __init__(self, module: "Module") -> None:
        super().__init__(module.context, "cuLaunchKernelEx")
        self._functions = module.functions
        self._configs: list[driver.LaunchConfig] = []

    def add(self, symbol: str, config: driver.LaunchConfig, cells: Sequence[int]) -> None:
        self._configs.append(config)
        parameters = (ctypes.c_void_p * len(cells))(*cells)
        self.calls.append((ctypes.byref(config), self._functions[symbol], parameters, None))

    def _move_to(self, stream: int) -> None:
        for config in self._configs:
            config.stream = stream


class Graph(_Calls):
    """A CUDA graph that is ready to launch. Its launches take turns, whatever their streams."""

    def __init__(self, context: ctypes.c_void_p, ready: Any, work: object) -> None:
        super().__init__(context, "cuGraphLaunch")
        self.handle: int = ready.value
        self._queue, self._work = ctypes.c_void_p(), work  # `work` holds what the launches use
        self.calls.append((ready, self._queue))
        weakref.finalize(self, _destroy, ready).atexit = False

    def _move_to(self, stream: int) -> None:
        self._queue.value = stream


class Module:
    """A cubin in a card's primary context, which is the one that torch uses."""

    def __init__(self, index: int, card: Card, cubin: bytes, symbols: Iterable[str]) -> None:
        self._sm_count = card.sm_count  # the verified card's, so that any other gets its launches
        self._capacities: dict[object, int] = {}
        with driver.apart_from_capture():
            self.context = _context(index)
            with _current(self.context):
                module = driver.ask("cuModuleLoadData", ctypes.c_void_p, cubin)
                find = functools.partial(driver.ask, "cuModuleGetFunction", ctypes.c_void_p, module)
                self.functions = {symbol: find(symbol.encode()) for symbol in symbols}

    def capacity(
        self, symbol: str, block: tuple[int, ...], shared: int, cluster: tuple[int, ...] | None
    ) -> int:
        """How many blocks fit on the card at once. Asking also lets the function have them."""
        key = symbol, block, shared
        if key not in self._capacities:
            with _current(self.context):
                self._capacities[key] = self._ask(self.functions[symbol], block, shared, cluster)
        return self._capacities[key]

    def _ask(
        self, function: object, block: tuple[int, ...], shared: int, cluster: tuple[int, ...] | None
    ) -> int:
        def count(question: str, *arguments: object) -> int:
            return int(driver.ask(question, ctypes.c_int, *arguments).value)

        if shared > count("cuFuncGetAttribute", driver.MAX_DYNAMIC_SHARED_SIZE_BYTES, function):
            driver.call(
                "cuFuncSetAttribute", function, driver.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared
            )
        if not cluster:
            size = math.prod(block), ctypes.c_size_t(shared)
            per_sm = count("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, *size)
            return per_sm * self._sm_count
        if math.prod(cluster) > _PORTABLE_CLUSTER:
            driver.call("cuFuncSetAttribute", function, driver.NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        config = ctypes.byref(driver.LaunchConfig(cluster, block, shared))
        return count("cuOccupancyMaxActiveClusters", function, config) * math.prod(cluster)


@contextmanager
def _current(context: ctypes.c_void_p) -> Iterator[None]:
    driver.call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        driver.call("cuCtxPopCurrent_v2", None)


def _context(index: int) -> Any:
    ordinal = driver.ask("cuDeviceGet", ctypes.c_int, index)
    return driver.ask("cuDevicePrimaryCtxRetain", ctypes.c_void_p, ordinal)


def _destroy(graph: ctypes.c_void_p) -> None:
    """The driver waits with it until its launches have ended."""
    with driver.apart_from_capture():
        driver.library().cuGraphExecDestroy(graph)


def is_capturing(stream: int) -> bool:
    status = ctypes.c_int()
    if stream:  # the default stream cannot be captured
        driver.call("cuStreamIsCapturing", ctypes.c_void_p(stream), ctypes.byref(status))
    return bool(status.value)
