"""What NVRTC reads beside the source: the plan's macros, CUDA's headers, and stand-ins."""

import functools
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kerneltui.compile import library
from kerneltui.compile.includes import REFUSAL, rewrite_includes
from kerneltui.records.problem import Scalar

FILE_NAME = "candidate.cu"

_STANDINS = Path(__file__).parent / "standins"
_C_HEADERS = ("assert", "float", "inttypes", "limits", "math", "stdbool", "stddef", "stdint")
_IN_THE_PRELUDE = (
    *(f"{name}.h" for name in (*_C_HEADERS, "stdio", "stdlib", "string")),
    *(f"c{name}" for name in (*_C_HEADERS, "stdio", "stdlib", "string")),
    *("cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h", "device_functions.h"),
    *("math_functions.h", "cudaTypedefs.h", "initializer_list"),
)
_IN_CUDA_STD = ("array", "bit", "functional", "limits", "tuple", "type_traits", "utility")
_ALGORITHM = """#pragma once
namespace std {
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& v, const T& low, const T& high) {
  return v < low ? low : high < v ? high : v;
}
}
"""
# NVRTC refuses the annotation, and makes every lambda device code anyway.
_DEVICE_LAMBDA = re.compile(r"(\]\s*)(?:__host__ +)?__device__(?=\s*[({])")
_OWN_TENSOR_MAP = re.compile(r"\bstruct\b[^;{]{0,80}\bCUtensorMap\w*\s*\{|\}\s*CUtensorMap\s*;")
_FLOAT32_RANGE = (1.2e-38, 3.4e38)


@dataclass(frozen=True)
class Unit:
    """The text and the headers that NVRTC is given."""

    text: str
    headers: dict[str, str]  # by the name that includes them


def translation_unit(source: str, macros: Mapping[str, Scalar]) -> Unit:
    """The macros come first, and each include hides them: `T` or `N` would break a header."""
    headers = {**standins(), **library.headers(), "cub/cub.cuh": _device_side_cub(source)}
    hidden = "".join(f"#undef {name}\n" for name in macros)

    def wrap(name: str) -> str:
        if name.startswith("kerneltui/") and name not in library.headers():
            return f"#error There is no {name}. The library has {', '.join(library.headers())}"
        if name not in headers and not _is_cuda_header(name):
            return f"{REFUSAL}; {name} is not among them"
        wrapper = f"kerneltui/{name}"
        headers[wrapper] = f"{hidden}#include <{name}>\n{definitions(macros)}"
        return f"#include <{wrapper}>"

    body = rewrite_includes(_DEVICE_LAMBDA.sub(r"\1", source), wrap)
    opening = "#include <prelude.h>\n"
    if not _OWN_TENSOR_MAP.search(source):
        opening += "#include <cuda.h>\n"
    return Unit(f'{opening}{definitions(macros)}#line 1 "{FILE_NAME}"\n{body}', headers)


@functools.cache
def standins() -> dict[str, str]:
    as_std = "#include <cuda/std/{}>\nnamespace std {{ using namespace cuda::std; }}\n"
    return {
        **dict.fromkeys(_IN_THE_PRELUDE, ""),
        **{name: as_std.format(name) for name in _IN_CUDA_STD},
        "algorithm": _ALGORITHM,
        **{path.name: path.read_text() for path in sorted(_STANDINS.glob("*.h"))},
    }


@functools.cache
def include_folders() -> tuple[Path, ...]:
    """NVIDIA's wheels first, and a toolkit for whatever they lack."""
    from cuda.pathfinder import find_nvidia_header_directory

    found = [find_nvidia_header_directory(library) for library in ("cudart", "cccl", "nvcc")]
    folders = [Path(folder) for folder in found if folder]
    folders += [toolkit / "include" / part for toolkit in _toolkits() for part in ("", "cccl")]
    return tuple(dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir()))


def toolkit_program(name: str) -> str | None:
    folders = [os.environ.get("PATH", ""), *(str(toolkit / "bin") for toolkit in _toolkits())]
    return shutil.which(name, path=os.pathsep.join(folders))


def _is_cuda_header(name: str) -> bool:
    return any((folder / name).is_file() for folder in include_folders())


def _device_side_cub(source: str) -> str:
    """CUB's own all-in-one header holds host code. This has the parts that the source names."""
    names = ["cub/thread/thread_operators.cuh", "cub/thread/thread_load.cuh", "cub/util_ptx.cuh"]
    for level, rest in sorted(set(re.findall(r"\b(Block|Warp)([A-Z]\w{1,40})", source))):
        names.append(f"cub/{level}/{level}{re.sub('(?=[A-Z])', '_', rest)}.cuh".lower())
    return "".join(f"#include <{name}>\n" for name in names if _is_cuda_header(name))


def _toolkits() -> Iterator[Path]:
    for folder in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
        if folder:
            yield Path(folder)


def definitions(macros: Mapping[str, Scalar]) -> str:
    return "".join(f"#define {name} {_literal(value)}\n" for name, value in macros.items())


def _literal(value: Scalar) -> str:
    size = abs(value)
    if isinstance(size, int):
        text = f"{size}ull" if size >= 2**63 else f"{size:d}"
    elif not math.isfinite(size):
        text = "INFINITY" if math.isinf(size) else "NAN"
    elif size == 0 or _FLOAT32_RANGE[0] < size < _FLOAT32_RANGE[1]:
        text = f"{size!r}f"  # a double would drag the arithmetic around it into float64
    else:
        text = repr(size)
    return f"(-{text})" if value < 0 else text
