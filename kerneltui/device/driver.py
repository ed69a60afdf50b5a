"""The few CUDA driver calls that neither torch nor CuPy offers."""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cuda

from kerneltui.compile.bindings import CudaError, call
from kerneltui.compile.nvrtc import Kernel
from kerneltui.plan.errors import PlanError
from kerneltui.plan.resolve import Dim3, Step, dim3
from kerneltui.plan.symbols import TensorMap
from kerneltui.records.problem import DTYPE_BYTES

_PORTABLE_CLUSTER = 8
_FIRST_WITH_CONTEXT_EVENTS = 12050  # CUDA 12.5, or driver 555
_TMA_FLOATS = ("float16", "bfloat16", "float32", "float64")


class OverlappingLaunch:
    """A programmatic dependent launch, which CuPy cannot make."""

    def __init__(self, function: int, grid: Dim3, step: Step, arguments: Sequence[bytes]) -> None:
        self._function = cuda.CUfunction(function)
        self._arguments = (ctypes.c_char_p * len(arguments))(*arguments)  # keeps them alive
        self._address = ctypes.addressof(self._arguments) if arguments else 0
        attribute = cuda.CUlaunchAttribute()
        attribute.id = (
            cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        )
        attribute.value.programmaticStreamSerializationAllowed = 1
        self._config, self._stream = _config(grid, step), 0
        self._config.attrs, self._config.numAttrs = [attribute], 1

    def start(self, stream: int) -> None:
        if stream != self._stream:
            self._config.hStream, self._stream = cuda.CUstream(stream), stream
        call(cuda.cuLaunchKernelEx, self._config, self._function, self._address, 0)


def allow_resources(function: int, kernel: Kernel, dynamic_shared: int) -> None:
    attribute, handle = cuda.CUfunction_attribute, cuda.CUfunction(function)
    limit = attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    if dynamic_shared > call(cuda.cuFuncGetAttribute, limit, handle):
        call(cuda.cuFuncSetAttribute, handle, limit, dynamic_shared)
    if math.prod(kernel.cluster) > _PORTABLE_CLUSTER:
        large = attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        call(cuda.cuFuncSetAttribute, handle, large, 1)


def blocks_per_sm(function: int, step: Step) -> int:
    occupancy = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor
    return int(call(occupancy, cuda.CUfunction(function), math.prod(step.block), step.shared))


def threads_per_sm() -> int:
    attribute = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR
    return int(call(cuda.cuDeviceGetAttribute, attribute, call(cuda.cuCtxGetDevice)))


def synchronize() -> None:
    call(cuda.cuCtxSynchronize)


def variable_address(function: int, name: str) -> int:
    """Of a variable in the function's module."""
    module = call(cuda.cuFuncGetModule, cuda.CUfunction(function))
    return int(call(cuda.cuModuleGetGlobal, module, name.encode()))


def write(address: int, content: bytes) -> None:
    call(cuda.cuMemcpyHtoD, address, content, len(content))


def read(address: int, size: int) -> bytes:
    content = bytearray(size)
    call(cuda.cuMemcpyDtoH, content, address, size)
    return bytes(content)


def clusters_at_once(function: int, step: Step, kernel: Kernel) -> int:
    config = _config(dim3(kernel.cluster), step)
    status, clusters = cuda.cuOccupancyMaxActiveClusters(cuda.CUfunction(function), config)
    return 0 if status else int(clusters)


@functools.lru_cache(maxsize=256)  # a loop passes the same ones again and again
def encode_tensor_map(view: TensorMap[int], address: int) -> bytes:
    size = DTYPE_BYTES[view.dtype]
    dtype = view.dtype.upper() if view.dtype in (*_TMA_FLOATS, "int32") else f"UINT{8 * size}"
    swizzle = f"{view.swizzle}B" if view.swizzle else "NONE"
    status, encoded = cuda.cuTensorMapEncodeTiled(
        getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{dtype}"),
        len(view.shape),
        address + view.offset * size,
        [cuda.cuuint64_t(extent) for extent in reversed(view.shape)],
        # The innermost stride is implied, but the driver refuses an empty list.
        [cuda.cuuint64_t(stride * size) for stride in reversed(view.strides[:-1] or (0,))],
        [cuda.cuuint32_t(side) for side in reversed(view.box)],
        [cuda.cuuint32_t(1) for _ in view.box],
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise PlanError(f"tensor_map: the driver refuses {view} ({status.name})")
    return ctypes.string_at(encoded.getPtr(), 128)


def is_exclusive_process(index: int) -> bool:
    call(cuda.cuInit, 0)
    attribute = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE
    mode = call(cuda.cuDeviceGetAttribute, attribute, call(cuda.cuDeviceGet, index))
    return int(mode) == int(cuda.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS)


def retain_context(index: int) -> bool:
    """Opens the context that torch will use, unless another process has the card to itself."""
    status, _ = cuda.cuDevicePrimaryCtxRetain(call(cuda.cuDeviceGet, index))
    # Drivers differ in which of the two they answer.
    if status.name in ("CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA_ERROR_INVALID_DEVICE"):
        return False
    if status:
        raise CudaError(f"cuDevicePrimaryCtxRetain: {status.name}")
    return True


def release_context(index: int) -> None:
    call(cuda.cuDevicePrimaryCtxRelease, call(cuda.cuDeviceGet, index))


@functools.cache
def has_context_events() -> bool:
    """Whether the driver has the two calls below."""
    return int(call(cuda.cuDriverGetVersion)) >= _FIRST_WITH_CONTEXT_EVENTS


def hold_all_streams_until(event: int) -> None:
    call(cuda.cuCtxWaitEvent, call(cuda.cuCtxGetCurrent), cuda.CUevent(event))


def record_after_all_streams(event: int) -> None:
    call(cuda.cuCtxRecordEvent, call(cuda.cuCtxGetCurrent), cuda.CUevent(event))


def _config(grid: Dim3, step: Step) -> Any:
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = step.block
    config.sharedMemBytes = step.shared
    return config
