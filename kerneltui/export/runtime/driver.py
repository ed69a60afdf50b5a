"""The part of CUDA's driver interface that a launch needs. The values are those of cuda.h."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
COOPERATIVE = 2
PROGRAMMATIC_STREAM_SERIALIZATION = 6
L2_PROMOTION_128B = 2
CAPTURE_MODE_RELAXED = 2
STREAM_NON_BLOCKING = 1
GRAPH_DEVICE_LAUNCH = 4
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
MAP_TYPES = {
    torch.int32: 3,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bfloat16: 9,
}
UNSIGNED_MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # for every other dtype, by its size
MAP_BYTES = MAP_ALIGNMENT = 128


class DriverError(RuntimeError):
    """A call of CUDA's driver failed."""

    def __init__(self, what: str, status: int) -> None:
        name = ctypes.c_char_p()
        library().cuGetErrorName(status, ctypes.byref(name))
        super().__init__(f"{what} failed with {name.value.decode() if name.value else status}")


class LaunchAttribute(ctypes.Structure):
    """The driver's CUlaunchAttribute."""

    _fields_ = (("id", ctypes.c_int), ("value", ctypes.c_uint64 * 8))


class LaunchConfig(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", ctypes.c_uint),
    )

    def switch_on(self, attribute: int) -> None:
        self.attributes, self.attribute_count = ctypes.pointer(LaunchAttribute(attribute, (1,))), 1


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: Any) -> None:
    if status := getattr(library(), function)(*arguments):
        raise DriverError(function, status)


def ask(function: str, kind: Any, *arguments: Any) -> Any:
    """For the functions that answer through their first parameter."""
    answer = kind()
    call(function, ctypes.byref(answer), *arguments)
    return answer


@contextmanager
def apart_from_capture() -> Iterator[None]:
    """The first call may come while a CUDA graph is captured, which forbids allocating."""
    mode = ctypes.c_int(CAPTURE_MODE_RELAXED)
    call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
