"""The text that the host compiler is given: our headers, the macros, the candidate, its exports."""

import re
from collections.abc import Mapping, Sequence

from kerneltui.compile import library
from kerneltui.compile.headers import FILE_NAME, definitions
from kerneltui.compile.includes import rewrite_includes
from kerneltui.device.emulator.shared_memory import STATIC
from kerneltui.records.base import digest
from kerneltui.records.problem import Scalar

CANDIDATE_BEGINS = "__kt_candidate_begins"

_STANDINS = {
    r"cuda_fp16\.h(pp)?": "half.h",
    r"cuda_bf16\.h(pp)?|cuda_fp8\.h|mma\.h": "bfloat16.h",
    r"cuda_pipeline(_primitives)?\.h": "pipeline.h",
    r"cooperative_groups(/\w+)?\.h": "cooperative_groups.h",
    r"math_constants\.h": "math_constants.h",
}
# What these declare is in prelude.h or standard_library.h, or is refused where it is used.
_COVERED = re.compile(
    r"[a-z_]+|cuda/std/\w+|(assert|float|inttypes|limits|math|std\w+|string)\.h"
    r"|(cuda|cuda_runtime(_api)?|cudaTypedefs|(device|vector|math|sm_\d+)_\w+)\.h"
)
_EMULATED = re.compile(r"kerneltui/v\d+/(ptx|vec|tiles|sm80)\.cuh")
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if\w*|elif|else|endif)\b(.*)", re.MULTILINE)
_GIVES_UP = re.compile(r"\b(__trap|assert|printf)\b|#\s*error")
_NEWEST_ARCH = 900
_OLDER_ARCHS = (800, 700, 610)  # before clusters, before cp.async, before tensor cores


def translation_unit(
    source: str, macros: Mapping[str, Scalar], kernels: Sequence[str], arch: int
) -> str:
    """The headers are moved to the top, where no macro of the plan or the file can break them."""
    headers = ["prelude.h"]
    if re.search(r"\bstd\b", source):
        headers.append("standard_library.h")

    def replace(name: str) -> str:
        found = [ours for theirs, ours in _STANDINS.items() if re.fullmatch(theirs, name)]
        headers.extend(found)
        if name in library.headers() and _EMULATED.fullmatch(name):
            headers.append(name)
            return ""
        if name == "mma.h":
            return "namespace nvcuda {}"  # a file may open it and still have a path without wmma
        if found or _COVERED.fullmatch(name):
            return ""
        return f"#error <{name}> has no stand-in"

    body = rewrite_includes(source, replace)
    exports = {export_name(kernel): " ".join(kernel.split()) for kernel in kernels}
    return "".join(
        [
            f"#define __CUDA_ARCH__ {arch}\n",
            f"#define __shared__ {STATIC}\n",  # only the candidate's own tokens are rewritten
            *(f'#include "{header}"\n' for header in dict.fromkeys(headers)),
            "#undef __shared__\n",
            *(f"__KT_EXPORT({symbol})\n" for symbol in exports),
            f"{CANDIDATE_BEGINS}\n",
            definitions(macros),
            f'#line 1 "{FILE_NAME}"\n{body}\n',
            *(f"__KT_BIND({symbol}, {kernel})\n" for symbol, kernel in exports.items()),
        ]
    )


def export_name(kernel: str) -> str:
    return f"__kt_kernel_{digest(kernel)}"


def architectures(source: str) -> tuple[int, ...]:
    """Values of __CUDA_ARCH__ to try. An older one could leave a kernel empty, and so wrong,
    unless the file has code for older cards."""
    return (_NEWEST_ARCH, *_OLDER_ARCHS) if _has_portable_branch(source) else (_NEWEST_ARCH,)


def _has_portable_branch(source: str) -> bool:
    pieces = _CONDITIONAL.split(source)
    tests_arch: list[bool] = []  # for each conditional that is open
    for directive, condition, code in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if directive.startswith("if"):
            tests_arch.append(bool(re.search(r"__CUDA_ARCH__\s*[<>=]", condition)))
        elif directive == "endif":
            del tests_arch[-1:]
        elif tests_arch and tests_arch[-1]:
            code = re.sub(r"//.*|/\*[\s\S]*?\*/", "", code)
            if code.strip() and not _GIVES_UP.search(code):
                return True
    return False
