import re

import numpy as np
import pytest

from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.emulator.build import build
from kerneltui.device.emulator.module import EmulatedModule


class Kernels:
    """Launches with NumPy arrays as pointers, ints as `int` and floats as `float`."""

    def __init__(self, module):
        self.module = module

    def __call__(self, kernel, *args, grid=1, block=32, shared=0, reverse=False):
        raw = [raw_bytes(arg) for arg in args]
        self.module.launch(kernel, dim3(grid), dim3(block), shared, raw, reverse=reverse)


def raw_bytes(arg):
    if isinstance(arg, np.ndarray):
        return np.uint64(arg.ctypes.data).tobytes()
    if isinstance(arg, np.generic):
        return arg.tobytes()
    return (np.int32 if isinstance(arg, int) else np.float32)(arg).tobytes()


def dim3(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]


@pytest.fixture(scope="module")
def emulate(tmp_path_factory):
    """Builds a source. NVRTC sees it first, so that what is tested is real CUDA."""
    modules = []

    def emulate(source, kernels=None, macros=None):
        kernels = kernels or re.findall(r"__global__ void (\w+)", source)
        compile_source(source, macros or {}, kernels, "sm_90")
        path = tmp_path_factory.mktemp("emulated") / "candidate.so"
        path.write_bytes(build(source, macros or {}, kernels, timeout_s=120))
        modules.append(EmulatedModule(path, kernels))
        return Kernels(modules[-1])

    yield emulate
    for module in modules:
        module.close()


@pytest.fixture(scope="module")
def run(emulate, request):
    """The kernels in the test file's SOURCE, built once."""
    return emulate(request.module.SOURCE, getattr(request.module, "KERNELS", None))


@pytest.fixture(params=[False, True], ids=["forward", "reverse"])
def reverse(request):
    return request.param
