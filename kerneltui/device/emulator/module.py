"""Loading a built candidate into this process, and launching its kernels."""

import _ctypes
import ctypes
import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kerneltui.candidate.errors import KernelFault
from kerneltui.device.emulator.unit import export_name
from kerneltui.records.paths import cache_dir

# The sizes of the runtime's own arrays.
_MOST_THREADS = 1024
_MOST_SHARED_BYTES = 256 << 10

_Dim3 = tuple[int, int, int]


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
    )


class EmulatedModule:
    """The candidate runs in this process, and can crash or hang it. One launch at a time."""

    def __init__(self, path: Path, kernels: Sequence[str]) -> None:
        self._library = _load_private_copy(path)
        self._run = self._library["__kt_launch"]
        self._run.argtypes = (ctypes.POINTER(_Launch),)
        self._run.restype = ctypes.c_char_p
        self._kernels = {name: _Kernel.in_dll(self._library, export_name(name)) for name in kernels}
        self._closed = False

    def launch(
        self,
        kernel: str,
        grid: _Dim3,
        block: _Dim3,
        shared: int,
        args: Sequence[bytes],
        *,
        reverse: bool = False,
    ) -> None:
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
            raise ValueError(f"no card takes a grid of {grid} with {shared} bytes of shared memory")
        arguments = (ctypes.c_char_p * len(args))(*args)
        request = _Launch(ctypes.pointer(entry), arguments, grid, block, shared, reverse)
        fault = self._run(request)
        if fault is None:
            raise MemoryError("the emulator could not map its threads' stacks")
        if fault:
            raise KernelFault(reason := fault.decode(errors="replace"), _line(reason))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._library["__kt_release"]()
            _ctypes.dlclose(self._library._handle)


def _load_private_copy(path: Path) -> ctypes.CDLL:
    """Loaded twice under one name, a file would share its __device__ variables.

    The copy is made in the cache, because hardened machines let nothing run from /tmp.
    """
    folder = cache_dir().absolute() / "emulator"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as private:
        return ctypes.CDLL(str(shutil.copyfile(path, Path(private) / "candidate.so")))


def _line(reason: str) -> int | None:
    place = reason.partition(":")[0]
    return int(place.removeprefix("line ")) if place.startswith("line ") else None
