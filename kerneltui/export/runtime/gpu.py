"""One card: whether it is the verified model, its streams, and the cubin loaded on it."""

import ctypes
import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from . import driver
from .records import Card

_PORTABLE_CLUSTER = 8


class Unusable(Exception):
    """The kernel was not verified on this device, or does not load there."""


class Gpu:
    """One GPU, as the launcher uses it."""

    def __init__(self, device: torch.device, card: Card) -> None:
        if device.type != "cuda":
            raise Unusable(f"the tensors are on {device}, and it was verified on {card.name}")
        found = torch.cuda.get_device_properties(device)
        actual = Card(found.name, 10 * found.major + found.minor, found.multi_processor_count)
        if actual != card:
            raise Unusable(f"{device} is {actual}, and it was verified on {card}")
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


class Module:
    """A cubin in a card's primary context, which is the one that torch uses."""

    def __init__(self, index: int, card: Card, cubin: bytes, symbols: Iterable[str]) -> None:
        self._sm_count = card.sm_count
        self._capacities: dict[object, int] = {}
        with driver.apart_from_capture():
            ordinal = driver.ask("cuDeviceGet", ctypes.c_int, index)
            self.context = driver.ask("cuDevicePrimaryCtxRetain", ctypes.c_void_p, ordinal)
            with self._current():
                module = driver.ask("cuModuleLoadData", ctypes.c_void_p, cubin)
                find = functools.partial(driver.ask, "cuModuleGetFunction", ctypes.c_void_p, module)
                self.functions = {symbol: find(symbol.encode()) for symbol in symbols}

    def capacity(
        self, symbol: str, block: tuple[int, ...], shared: int, cluster: tuple[int, ...] | None
    ) -> int:
        """How many blocks fit on the card at once. Asking also lets the function have them."""
        key = symbol, block, shared
        if key not in self._capacities:
            with self._current():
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
    def _current(self) -> Iterator[None]:
        driver.call("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            driver.call("cuCtxPopCurrent_v2", None)


def is_capturing(stream: int) -> bool:
    status = ctypes.c_int()
    if stream:  # the default stream cannot be captured
        driver.call("cuStreamIsCapturing", ctypes.c_void_p(stream), ctypes.byref(status))
    return bool(status.value)
