"""Exported headers built into a library, and called from Python on a card or without one."""

import ctypes
import functools
import re
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest
import torch

from kerneltui.compile.headers import toolkit_program
from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.emulator.build import build
from kerneltui.device.emulator.module import EmulatedModule
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan

HERE = Path(__file__).parent
NVCC = toolkit_program("nvcc")
WITHOUT_A_CARD = ("-cudart=none", "-Xlinker=-Bsymbolic", str(HERE / "fake_runtime.cpp"))
ORDINARY, COOPERATIVE, OVERLAPPING = 0, 2, 6  # cudaLaunchAttributeID
INVALID_VALUE, INVALID_DEVICE = 1, 101  # cudaError_t

needs_nvcc = pytest.mark.skipif(not NVCC, reason="no nvcc")

Queued = namedtuple("Queued", "kernel grid block shared stream mode arguments")

# Lets Python call any of an export's functions with a list of 64-bit words.
_CALLER = """
#include <utility>
template <class Result, class... Parameters, std::size_t... at>
long long spread(Result (*function)(Parameters...), long long* words, std::index_sequence<at...>) {
  return function((Parameters)words[at]...);
}
template <class Result, class... Parameters>
long long call(Result (*function)(Parameters...), long long* words) {
  return spread(function, words, std::index_sequence_for<Parameters...>());
}
"""


def caller_source(headers):
    lines = [*(f'#include "{header}"' for header in headers), _CALLER]
    for header in headers:
        declared = r"inline \S+ (run|check_tables|prepare|workspace_bytes|prepared_bytes)\("
        for function in set(re.findall(declared, header.read_text())):
            lines.append(
                f'extern "C" long long {header.stem}_{function}(long long* words) '
                f"{{ return call(kerneltui_{header.stem}::{function}, words); }}"
            )
    return "\n".join(lines) + "\n"


def shared_library(folder, sources, *flags):
    paths = [folder / f"part_{place}.cu" for place in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source)
    library = folder / "program.so"
    command = [NVCC, "-shared", "-Xcompiler=-fPIC", *flags, *paths, "-o", library]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return library


def call(library, function, *arguments):
    words = [a.data_ptr() if isinstance(a, torch.Tensor) else a or 0 for a in arguments]
    entry = library[function]
    entry.restype = ctypes.c_longlong
    return entry((ctypes.c_longlong * len(words))(*words))


def aligned(tensor):
    """A copy at a multiple of 256 bytes, which torch gives only on a card."""
    room = torch.zeros(tensor.nbytes + 256, dtype=torch.uint8, device=tensor.device)
    start = -room.data_ptr() % 256
    return room[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)


def dirty_bytes(count, device="cpu"):
    return aligned(torch.full([count], 0xFF, dtype=torch.uint8, device=device))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
    )


class FakeCard:
    """Notes what is launched through fake_runtime.cpp and, given a folder, emulates it."""

    def __init__(self, verified, folder=None):
        setup, source = verified.setup, verified.source
        plan = lower(parse_plan(source), verified.tuned, setup.problem, setup.card)
        self._kernels = compile_source(source, plan.macros, plan.kernels, "sm_90a").kernels
        self._module, self.queued, self.result = None, [], 0
        if folder:
            emulated = folder / "emulated.so"
            emulated.write_bytes(build(source, plan.macros, plan.kernels, timeout_s=120))
            self._module = EmulatedModule(emulated, plan.kernels)

    def serve(self, library):
        self.queued, self.result = [], 0
        hook = ctypes.cast(self._callback, ctypes.c_void_p)
        ctypes.c_void_p.in_dll(library, "on_launch").value = hook.value
        return self

    @functools.cached_property
    def _callback(self):
        pointers = ctypes.POINTER(_Config), ctypes.c_int, ctypes.POINTER(ctypes.c_void_p)
        return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *pointers)(self._launch)

    def _launch(self, symbol, config, mode, addresses):
        found = re.search(r"6device\d+([a-z_]+)(?:ILi(\d))?", symbol.decode())
        name = {None: found[1], "1": "finish<1>", "2": "finish<T>"}[found[2]]
        sizes = [parameter.size for parameter in self._kernels[name].parameters]
        arguments = [ctypes.string_at(addresses[place], size) for place, size in enumerate(sizes)]
        grid, block, shared = tuple(config[0].grid), tuple(config[0].block), config[0].shared
        self.queued.append(Queued(name, grid, block, shared, config[0].stream, mode, arguments))
        if self._module:
            self._module.launch(name, grid, block, shared, arguments)
        return self.result
