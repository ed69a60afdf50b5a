"""A built candidate, loaded into this process. Its runner must start fast, so it imports little."""

import _ctypes
import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

# The sizes of the runtime's own arrays.
_MOST_THREADS = 1024
_MOST_SHARED_BYTES = 256 << 10

# As in runtime/state.h.
SLOT_BYTES = 1 << 32
SLOT_LEAD = 1 << 30
MOST_TENSORS = 1 << 14

Dim3 = tuple[int, int, int]


class _Kernel(ctypes.Structure):
    """As in include/runtime_calls.h."""

    _fields_ = (
        ("run_thread", ctypes.c_void_p),
        ("parameter_count", ctypes.c_uint64),
        ("parameter_sizes", ctypes.POINTER(ctypes.c_uint64)),
    )


class _Launch(ctypes.Structure):
    """As in runtime/state.h."""

    _fields_ = (
        ("kernel", ctypes.POINTER(_Kernel)),
        ("arguments", ctypes.POINTER(ctypes.c_char_p)),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("shared_bytes", ctypes.c_uint32),
        ("reverse", ctypes.c_uint32),
        ("tensors", ctypes.c_uint64),
        ("tensor_bytes", ctypes.POINTER(ctypes.c_uint64)),
        ("tensor_count", ctypes.c_uint32),
        ("watch_races", ctypes.c_uint32),
    )


class Party(ctypes.Structure):
    """A thread at one of its accesses, as in runtime/findings.h."""

    _fields_ = (
        ("site", ctypes.c_uint32),
        ("is_write", ctypes.c_uint32),
        ("thread", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
    )


class Finding(ctypes.Structure):
    """A stray access or a race, as in runtime/findings.h."""

    _fields_ = (
        ("kind", ctypes.c_uint64),
        ("region", ctypes.c_uint64),
        ("offset", ctypes.c_int64),
        ("last_offset", ctypes.c_int64),
        ("ours", Party),
        ("theirs", Party),
    )


class Answer(ctypes.Structure):
    """What came of some launches. It is plain bytes, since a kernel could forge it."""

    _fields_ = (
        ("nanoseconds", ctypes.c_uint64),
        ("is_out_of_memory", ctypes.c_bool),
        ("fault", ctypes.c_char * 400),
        ("finding", Finding),
    )

    @property
    def is_clean(self) -> bool:
        return not (self.is_out_of_memory or self.fault or self.finding.kind)


class Library:
    """None of the candidate's code runs until the first launch. One launch at a time."""

    def __init__(self, path: str, exports: Mapping[str, str]) -> None:
        """`exports` has each kernel's symbol, by its name in the plan."""
        self._library = library = ctypes.CDLL(path)
        self._run, self._release = library["__kt_launch"], library["__kt_release"]
        self._run.argtypes = (ctypes.POINTER(_Launch),)
        self._run.restype = ctypes.c_char_p
        self._finding = Finding.in_dll(library, "__kt_finding")
        self._kernels = {name: _Kernel.in_dll(library, symbol) for name, symbol in exports.items()}
        self._layout: tuple[Any, ...] = (0, None, 0)
        self._closed = False

    def lay_out(self, first_slot: int, sizes: Sequence[int]) -> None:
        """From now on, each access is checked against these tensors."""
        self._layout = (first_slot, (ctypes.c_uint64 * len(sizes))(*sizes), len(sizes))

    def launch(
        self,
        kernel: str,
        grid: Dim3,
        block: Dim3,
        shared: int,
        args: Sequence[bytes],
        reverse: bool,
        watch_races: bool,
    ) -> Answer:
        """Returns when the kernel has ended. `reverse` runs blocks and threads last to first."""
        if self._closed:
            raise ValueError("this module is closed")
        entry = self._kernels[kernel]
        sizes = entry.parameter_sizes[: entry.parameter_count]
        if sizes != (given := [len(arg) for arg in args]):
            raise ValueError(f"{kernel} takes arguments of {sizes} bytes, not {given}")
        if min(block) < 1 or math.prod(block) > _MOST_THREADS:
            raise ValueError(f"a block has 1 to {_MOST_THREADS} threads, not {block}")
        if not all(0 <= size < 2**31 for size in grid) or not 0 <= shared <= _MOST_SHARED_BYTES:
            raise ValueError(f"no GPU takes a grid of {grid} with {shared} bytes of shared memory")
        arguments = (ctypes.c_char_p * len(args))(*args)
        shape = (grid, block, shared, reverse)
        fault = self._run(
            _Launch(ctypes.pointer(entry), arguments, *shape, *self._layout, watch_races)
        )
        return Answer(0, fault is None, fault or b"", self._finding)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._release()
            _ctypes.dlclose(self._library._handle)
