"""Questions for the native libraries. Each runs in a process of its own, which may crash or hang.

`python -m kerneltui.cli.checkup.probes NAME` prints the answer as JSON.
"""

import ctypes
import json
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from kerneltui.device.select import has_driver
from kerneltui.records.text import first_line

Facts = dict[str, Any]

MARK = "kerneltui probe: "  # a library may print too

_NO_DEVICE = 100
_COMPUTE_MODE_ATTRIBUTE, _EXCLUSIVE_PROCESS = 20, 3
_CAPABILITY_ATTRIBUTES = (75, 76)  # major, minor
_HEADER_USES = {
    "cuda_fp16.h": "*out = __half2float(__float2half(*out));",
    "mma.h": "nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;",
    "cub/cub.cuh": "*out = sizeof(cub::BlockReduce<float, 32>::TempStorage);",
}


def driver() -> Facts:
    if not has_driver():
        return {"cuda": None, "cards": []}
    library = ctypes.CDLL("libcuda.so.1")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        check(library[function](ctypes.byref(answer), *arguments))
        return answer.value

    def check(status: int) -> None:
        if status:
            name = ctypes.c_char_p()
            library.cuGetErrorName(status, ctypes.byref(name))
            raise RuntimeError(name.value.decode() if name.value else f"CUDA error {status}")

    def card(device: int) -> Facts:
        name = ctypes.create_string_buffer(256)
        check(library.cuDeviceGetName(name, len(name), device))
        major, minor = (ask("cuDeviceGetAttribute", n, device) for n in _CAPABILITY_ATTRIBUTES)
        mode = ask("cuDeviceGetAttribute", _COMPUTE_MODE_ATTRIBUTE, device)
        return {
            "name": name.value.decode(),
            "capability": 10 * major + minor,
            "is_exclusive": mode == _EXCLUSIVE_PROCESS,
        }

    cards = []
    if (status := library.cuInit(0)) != _NO_DEVICE:
        check(status)
        cards = [card(ask("cuDeviceGet", index)) for index in range(ask("cuDeviceGetCount"))]
    version = ask("cuDriverGetVersion")
    return {"cuda": f"{version // 1000}.{version % 1000 // 10}", "cards": cards}


def torch() -> Facts:
    module = import_module("torch")
    sees_card = module.cuda.is_available()
    return {"version": module.__version__, "cuda": module.version.cuda, "sees_card": sees_card}


def cupy() -> Facts:
    module = import_module("cupy")
    built_for = import_module("cupy_backends.cuda.api.driver").get_build_version()
    return {"version": module.__version__, "cuda": str(built_for // 1000)}


def nvrtc() -> Facts:
    from kerneltui.compile import nvrtc as compiler
    from kerneltui.plan.errors import CandidateError

    facts: Facts = {"cuda": compiler.version(), "architectures": compiler.architectures()}
    arch = f"sm_{min(number for number in facts['architectures'] if number >= 75)}"

    def complaint(source: str) -> str:
        try:
            compiler.compile_source(source, {}, ["probe"], arch)
        except CandidateError as error:
            return first_line(error)
        return ""

    if broken := complaint("__global__ void probe() {}"):
        raise RuntimeError(broken)
    facts["headers"] = {
        header: complaint(f"#include <{header}>\n__global__ void probe(float* out) {{ {use} }}")
        for header, use in _HEADER_USES.items()
    }
    return facts


def host_compiler() -> Facts:
    from kerneltui.device.emulator import build, toolchain

    build.build("__global__ void probe() {}", {}, ["probe"], timeout_s=60)
    return {"identity": toolchain.identity(toolchain.host_compiler())}


def answer(probe: Callable[[], Facts]) -> Facts:
    try:
        return probe()
    except Exception as error:
        lines = [line for line in str(error).splitlines() if any(map(str.isalpha, line))]
        return {"error": lines[0].strip()[:300] if lines else type(error).__name__}


if __name__ == "__main__":
    print(MARK + json.dumps(answer(globals()[sys.argv[1]])))
