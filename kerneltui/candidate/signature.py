"""A kernel's real parameters, read from a mangled name that NVRTC makes for us."""

import ctypes
import re
from dataclasses import dataclass
from functools import cached_property

from kerneltui.candidate.errors import PlanError


@dataclass(frozen=True)
class Parameter:
    type: str  # as the demangler spells it: "float const*"
    size: int

    @cached_property
    def is_pointer(self) -> bool:
        return "*" in re.sub(r"<.*>", "", self.type)

    @cached_property
    def base(self) -> str:
        """Without qualifiers, array bounds and one level of pointer."""
        bare = re.sub(r"\b(?:const|volatile|restrict)\b|\[\d+\]|\(\*\)", "", self.type)
        return " ".join(bare.strip().removesuffix("*").split())


def signature_probe(kernel: str) -> str:
    function = f"decltype({kernel})"
    return f"::kerneltui::signature<{function}, ::kerneltui::sizes<{function}>::type>"


def parameters(mangled_probe: str) -> tuple[Parameter, ...]:
    spelled = re.search(
        r"signature<void \((.*)\)(?: noexcept)?, kerneltui::bytes<(.*?)>", _demangle(mangled_probe)
    )
    if spelled is None:
        raise PlanError("the kernel's parameters cannot be read; use pointers and plain numbers")
    sizes = [int(size) for size in re.findall(r"\d+", spelled[2])]
    return tuple(map(Parameter, _split(spelled[1]), sizes))


def _demangle(name: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    text = ctypes.c_void_p(demangle(name.encode(), None, None, None))
    try:
        return ctypes.string_at(text).decode() if text else ""
    finally:
        ctypes.CDLL(None).free(text)


def _split(types: str) -> list[str]:
    parts, depth = [""], 0
    for character in types:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]
