"""All that touches the card: CuPy loads and launches, and the driver answers the rest."""

import ctypes
import functools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy
import torch

from .records import Card, Launch, TensorMap

# The values of cuda.h's enumerations.
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
L2_PROMOTION_128B = 2
CAPTURE_MODE_RELAXED = 2
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
MAP_TYPES = {
    torch.int32: 3,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bfloat16: 9,
}
UNSIGNED_MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # for every other dtype, by its size

_PORTABLE_CLUSTER = 8
_MAP_BYTES, _MAP_ALIGNMENT = 128, 128
_REMEMBERED = 64  # streams of a card, and addresses of a tensor map
_AS_IT_IS = nullcontext()


class Unusable(Exception):
    """The kernel was not verified on this device, or does not load there."""


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class Gpu:
    """A cubin, loaded on one card. Call its methods within `current()`."""

    def __init__(self, device: torch.device, card: Card, cubin: bytes) -> None:
        if device.type != "cuda":
            raise Unusable(f"the tensors are on {device}, and it was verified on {card.name}")
        found = torch.cuda.get_device_properties(device)
        actual = Card(found.name, 10 * found.major + found.minor, found.multi_processor_count)
        if actual != card:
            raise Unusable(f"{device} is {actual}, and it was verified on {card}")
        import cupy

        self._index, self._sm_count = device.index, card.sm_count
        self._module, self._context = cupy.cuda.Module(), ctypes.c_void_p()
        try:
            with self.current(), _apart_from_capture():
                self._module.load(cubin)
                _driver("cuCtxGetCurrent", ctypes.byref(self._context))
        except cupy.cuda.driver.CUDADriverError as error:
            raise Unusable(f"the driver does not load kernel.cubin ({error})") from error
        # Asking torch for a stream's address is quick; making the objects around it is not.
        self._streams = functools.lru_cache(_REMEMBERED)(
            lambda address: cupy.cuda.Stream.from_external(torch.cuda.current_stream())
        )

    def current(self) -> AbstractContextManager[object]:
        is_current = torch._C._cuda_getDevice() == self._index
        return _AS_IT_IS if is_current else torch.cuda.device(self._index)

    def stream(self) -> object:
        return self._streams(torch._C._cuda_getCurrentRawStream(self._index))

    def prepare(self, launch: Launch) -> tuple[Callable[..., None], int]:
        """CuPy's function, and how many blocks of this launch fit on the card at once."""
        with _apart_from_capture():  # the driver loads a function when it is first asked for
            function = self._module.get_function(launch.symbol)
        handle, count = ctypes.c_void_p(function.ptr), ctypes.c_int()
        _driver("cuFuncGetAttribute", ctypes.byref(count), MAX_DYNAMIC_SHARED_SIZE_BYTES, handle)
        if launch.shared > count.value:
            _driver("cuFuncSetAttribute", handle, MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared)
        if not launch.cluster:
            size = math.prod(launch.block), ctypes.c_size_t(launch.shared)
            _driver(
                "cuOccupancyMaxActiveBlocksPerMultiprocessor", ctypes.byref(count), handle, *size
            )
            return function, count.value * self._sm_count
        if math.prod(launch.cluster) > _PORTABLE_CLUSTER:
            _driver("cuFuncSetAttribute", handle, NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        config = LaunchConfig(launch.cluster, launch.block, launch.shared)
        _driver("cuOccupancyMaxActiveClusters", ctypes.byref(count), handle, ctypes.byref(config))
        return function, count.value * math.prod(launch.cluster)

    def encoder(self, view: TensorMap) -> Callable[[int], object]:
        """From the tensor's address to its descriptor, in the form that CuPy passes by value."""
        size, rank = view.dtype.itemsize, len(view.shape)
        element = MAP_TYPES.get(view.dtype, UNSIGNED_MAP_TYPES[size])
        layout = (
            (ctypes.c_uint64 * rank)(*reversed(view.shape)),
            (ctypes.c_uint64 * rank)(*(stride * size for stride in reversed(view.strides[:-1]))),
            (ctypes.c_uint32 * rank)(*reversed(view.box)),
            (ctypes.c_uint32 * rank)(*[1] * rank),
        )
        options = (0, SWIZZLES[view.swizzle], L2_PROMOTION_128B, 0)  # no interleave; zero fill
        words = numpy.dtype([("words", "u8", _MAP_BYTES // 8)])

        @functools.lru_cache(_REMEMBERED)
        def encode(address: int) -> object:
            room = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT)
            start = -ctypes.addressof(room) % _MAP_ALIGNMENT
            target, base = ctypes.byref(room, start), ctypes.c_void_p(address + view.offset * size)
            _driver("cuCtxSetCurrent", self._context)  # a new thread has none yet
            _driver("cuTensorMapEncodeTiled", target, element, rank, base, *layout, *options)
            return numpy.frombuffer(room.raw, words, count=1, offset=start).copy()

        return encode


@contextmanager
def _apart_from_capture() -> Iterator[None]:
    """The first call may come while a CUDA graph is captured, which forbids allocating."""
    mode = ctypes.c_int(CAPTURE_MODE_RELAXED)
    _driver("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        yield
    finally:
        _driver("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _driver(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise RuntimeError(f"{function} failed with CUDA error {status}")
