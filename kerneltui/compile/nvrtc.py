"""Compiling a candidate with NVRTC, which needs no GPU."""

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kerneltui.compile import diagnostics, library
from kerneltui.compile.bindings import call
from kerneltui.compile.headers import FILE_NAME, include_folders, standins, translation_unit
from kerneltui.compile.signature import Parameter, parameters, signature_probe
from kerneltui.plan.errors import PlanError
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.problem import Scalar
from kerneltui.records.text import first_line

INSTALL_HINT = "Install kerneltui[cu13], or kerneltui[cu12] for a driver older than 580."

_OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--device-int128",
    "--ptxas-options=-v",
)
_VARIABLE = re.compile(
    r"^(?:\.visible |\.weak )?\.(?:global|const) [^=;\n]*?\.[a-z]+(?P<bits>\d+) "
    r"(?P<name>[\w$]+)(?:\[(?P<count>\d+)\])?",
    re.MULTILINE,
)
# The compiler's strings and tables, and the constants that CUDA's headers define.
_LIBRARY_NAME = re.compile(r"^(\$|__)|^_Z.*(4cuda|3cub|6thrust|18cooperative_groups|2nv)\d")


@dataclass(frozen=True)
class Kernel:
    """A compiled `__global__` function."""

    symbol: str
    parameters: tuple[Parameter, ...]
    resources: diagnostics.Resources
    most_threads: int | None  # from __launch_bounds__
    cluster: tuple[int, ...]  # from __cluster_dims__; empty without
    can_wait: bool  # for the launch before it, with griddepcontrol.wait


@dataclass(frozen=True)
class Binary:
    """A candidate's compiled device code."""

    cubin: bytes
    ptx: str
    kernels: dict[str, Kernel]  # by their names in the plan
    notes: tuple[str, ...]
    global_bytes: int  # of the candidate's own __device__ and __constant__ variables


def compile_source(
    source: str,
    macros: Mapping[str, Scalar],
    kernels: Sequence[str],
    arch: str,
    line_info: bool = False,
) -> Binary:
    with _compiled(source, macros, kernels, arch, line_info) as (program, log):
        ptx = _text(program, "PTX")
        return Binary(
            cubin=_read(program, "CUBIN"),
            ptx=ptx,
            kernels={kernel: _kernel(program, kernel, log, ptx) for kernel in kernels},
            notes=diagnostics.performance_notes(log),
            global_bytes=_global_bytes(ptx),
        )


def compile_to_ptx(
    source: str, macros: Mapping[str, Scalar], kernels: Sequence[str], arch: str
) -> str:
    """The PTX of `compile_source`, in about half its time."""
    with _compiled(source, macros, kernels, arch.replace("sm_", "compute_"), False) as (program, _):
        return _text(program, "PTX")


@contextmanager
def _compiled(
    source: str, macros: Mapping[str, Scalar], kernels: Sequence[str], arch: str, line_info: bool
) -> Iterator[tuple[Any, str]]:
    """NVRTC's program, and its log."""
    nvrtc = _library()
    unit = translation_unit(source, macros)
    program = call(
        nvrtc.nvrtcCreateProgram,
        unit.text.encode(errors="replace"),
        FILE_NAME.encode(),
        len(unit.headers),
        [text.encode() for text in unit.headers.values()],
        [name.encode() for name in unit.headers],
    )
    try:
        for kernel in kernels:
            call(nvrtc.nvrtcAddNameExpression, program, kernel.encode())
            call(nvrtc.nvrtcAddNameExpression, program, signature_probe(kernel).encode())
        options = [*_OPTIONS, f"--gpu-architecture={arch}", *(f"-I{d}" for d in include_folders())]
        # Beside a driver NVRTC caches its work, and a hit has no report of registers and spills.
        options += ["--no-cache"] if tuple(nvrtc.nvrtcVersion()[1:]) >= (12, 9) else []
        options += ["--generate-line-info"] if line_info else []
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = _text(program, "ProgramLog")
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION:
            raise PlanError(f"arch: NVRTC {version()} cannot compile for {arch}")
        if status:
            raise diagnostics.failure(log, source, kernels)
        diagnostics.refuse_redefinition(log, macros)
        yield program, log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def version() -> str:
    _, major, minor = _library().nvrtcVersion()
    return f"{major}.{minor}"


def architectures() -> list[int]:
    return list(call(_library().nvrtcGetSupportedArchs))


def compiler_identity() -> str:
    """Changes when anything but the candidate could change a binary."""
    texts = (*standins().values(), *library.headers().values())
    return digest(version(), *_OPTIONS, *map(str, include_folders()), *texts)


@functools.cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        cause = first_line(error)
        raise UserError(
            f"NVRTC, the CUDA compiler, is missing ({cause}). {INSTALL_HINT}"
        ) from error
    return nvrtc


def _read(program: Any, what: str) -> bytes:
    nvrtc = _library()
    buffer = bytes(call(getattr(nvrtc, f"nvrtcGet{what}Size"), program))
    call(getattr(nvrtc, f"nvrtcGet{what}"), program, buffer)
    return buffer


def _text(program: Any, what: str) -> str:
    return _read(program, what).rstrip(b"\0").decode(errors="replace")


def _global_bytes(ptx: str) -> int:
    return sum(
        int(found["bits"]) // 8 * int(found["count"] or 1)
        for found in _VARIABLE.finditer(ptx)
        if not _LIBRARY_NAME.search(found["name"])
        if ptx.count(found["name"]) > 1  # a constexpr that was folded is declared, and no more
    )


def _kernel(program: Any, name: str, log: str, ptx: str) -> Kernel:
    def lowered(expression: str) -> str:
        return str(call(_library().nvrtcGetLoweredName, program, expression.encode()).decode())

    symbol = lowered(name)
    heading, _, rest = ptx.partition(f".entry {symbol}(")[2].partition("{")
    body = rest.partition(".entry ")[0]
    reachable = ptx if re.search(r"\bcall\b", body) else body

    def directive(name: str) -> tuple[int, ...]:
        found = re.search(rf"\.{name} ([\d, ]+)", heading)
        return tuple(map(int, found[1].split(","))) if found else ()

    return Kernel(
        symbol=symbol,
        parameters=parameters(lowered(signature_probe(name))),
        resources=diagnostics.resources(log, symbol),
        most_threads=math.prod(bounds) if (bounds := directive("maxntid")) else None,
        cluster=directive("reqnctapercluster"),
        can_wait="griddepcontrol.wait" in reachable,
    )
