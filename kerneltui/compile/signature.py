"""A kernel's real parameters, read from a mangled name that NVRTC makes for us."""

import ctypes
import re
from dataclasses import dataclass
from functools import cached_property

from kerneltui.plan.errors import PlanError

POINTER_BYTES = 8

_PROBE = re.compile(r"(?P<head>_ZN9kerneltui9signatureIFv)(?P<types>.+)ENS_5bytesI(?P<sizes>.*)")
_REPEATED_TYPE = re.compile(r"[a-t]|[v-y]|S[0-9A-Z]*_(?!I)")  # built in, or met before
_LONGEST_NAME = 1024  # that libstdc++ demangles
_UNREADABLE = (
    "the kernel's parameters cannot be read; use fewer types, or pointers and plain numbers"
)


@dataclass(frozen=True)
class Parameter:
    """A parameter of a compiled kernel."""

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

    @cached_property
    def element(self) -> "Parameter | None":
        """Of a table of pointers, the type of each."""
        table = re.fullmatch(r"kerneltui::PointerTable<(.+), \d+>", self.type)
        return Parameter(f"{table[1]}*", POINTER_BYTES) if table else None


def signature_probe(kernel: str) -> str:
    function = f"decltype({kernel})"
    return f"::kerneltui::signature<{function}, ::kerneltui::sizes<{function}>::type>"


def parameters(mangled_probe: str) -> tuple[Parameter, ...]:
    """The demangler gives up on a long name, so it is shown each distinct type only once."""
    parts = _PROBE.fullmatch(mangled_probe)
    if parts is None:
        raise PlanError(_UNREADABLE)
    known, rest, types = parts["head"], parts["types"], []
    spelled: dict[str, str] = {}
    while rest:
        repeated = _REPEATED_TYPE.match(rest)
        code = repeated[0] if repeated else _first_type(known, rest)
        if code not in spelled:
            spelled[code] = _last_type(known + code)
        if not repeated:  # later types refer back to it
            known += code
        types.append(spelled[code])
        rest = rest[len(code) :]
    return tuple(map(Parameter, types, map(int, re.findall(r"Lm(\d+)E", parts["sizes"]))))


def _first_type(known: str, rest: str) -> str:
    """The shortest start of `rest` that is a whole type, with any template arguments."""
    for end in range(1, min(len(rest), _LONGEST_NAME) + 1):
        if rest[end : end + 1] != "I" and _last_type(known + rest[:end]):
            return rest[:end]
    raise PlanError(_UNREADABLE)


def _last_type(opening: str) -> str:
    """Of a probe that is cut off after some parameters. Empty if it ends within one."""
    spelled = re.search(r"signature<void \((.*)\)>", _demangle(f"{opening}EEEvv"))
    return _split(spelled[1])[-1] if spelled else ""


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
