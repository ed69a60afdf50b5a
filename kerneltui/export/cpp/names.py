"""What a plan's tensors and types are called in C++."""

import re
from collections.abc import Iterable

TYPES = {
    "bool": "bool",
    **{
        f"{sign}int{bits}": f"std::{sign}int{bits}_t"
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
}
TYPE_HEADERS = {
    "float8_e4m3fn": "cuda_fp8.h",
    "float8_e5m2": "cuda_fp8.h",
    "float16": "cuda_fp16.h",
    "bfloat16": "cuda_bf16.h",
}

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
    char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq"""
_MACROS = "errno i386 linux math_errhandling stderr stdin stdout unix"
_THE_LAUNCHERS_OWN = (
    "dim3 grid kernel known_tables max_blocks max_clusters prepared queue step stream workspace"
)


def word(text: str) -> str:
    """`self.net[0].weight` is `net_0_weight`."""
    return re.sub(r"[\W_]+", "_", text.removeprefix("self."), flags=re.ASCII).strip("_")


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """All differ. They are in lower case, where few macros lie in wait."""
    taken = set(f"{_KEYWORDS} {_MACROS} {_THE_LAUNCHERS_OWN}".split())
    found = {}
    for name in names:
        stem = word(name).lower()
        stem = spelling = stem if stem[:1].isalpha() else f"tensor_{stem}".rstrip("_")
        count = 1
        while spelling in taken:
            spelling = f"{stem}_{(count := count + 1)}"
        taken.add(spelling)
        found[name] = spelling
    return found
