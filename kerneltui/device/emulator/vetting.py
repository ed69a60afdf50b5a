"""Refusing a candidate that needs a GPU, or that could reach the host: by its text and symbols."""

import re
import struct
from collections.abc import Sequence

from kerneltui.device.emulator.refusals import cannot_run
from kerneltui.device.emulator.tokens import Token, group_end

_NEEDS_HARDWARE = {
    "inline PTX or other asm": r"asm|__asm|__asm__",
    "tensor cores": r"wmma|__[bdhi]mma_\w+",
    "clusters": r"__cluster\w+|this_cluster|cluster_group",
    "TMA": r"CUtensorMap\w*",
    "shared-memory addresses for PTX": r"__cvta_\w+",
    "8-bit floats": r"__nv_\w*fp8\w+",
    "a directive that a macro wrote": r"#",
    "a stray quotation mark": r"['\"]",
}
_REFUSED = re.compile("|".join(f"({pattern})" for pattern in _NEEDS_HARDWARE.values()))
_RUNS_ON_LOADING = re.compile(r"_*(constructor|destructor)_*")

_MATH = (
    "a?(sin|cos|tan)h?|atan2|sincos|cbrt|sqrt|hypot|pow|erfc?|[lt]gamma|exp(2|10|m1)?"
    "|log(2|10|1p|b)?|ilogb|ldexp|frexp|scalbn|modf|ceil|floor|trunc|nearbyint|l{0,2}r(int|ound)"
    "|fabs|copysign|fdim|fma|fmax|fmin|fmod|remainder|nextafter"
)
_COMPILER_SUPPORT = (
    "mem(cpy|move|set|cmp)|bcmp|_GLOBAL_OFFSET_TABLE_|__tls_get_addr|_TLS_MODULE_BASE_"
    "|__(popcount|clz|ctz)di2|__u?(div|mod|divmod|mul)ti[34]|__powi[sd]f2"
    "|__fix(uns)?[sd]fti|__float(un)?ti[sd]f"
)
_RUNTIME = (
    r"_ZN4__kt\d+\w+|threadIdx|blockIdx|blockDim|gridDim|__ubsan_handle_type_mismatch_v1"
    r"|__tsan_(init|vptr_(read|update)|mem(cpy|move|set))"
    r"|__tsan_(volatile_|unaligned_)?(read|write)(1|2|4|8|16|_range)"
)
_ALLOWED = re.compile(f"({_MATH})f?|{_COMPILER_SUPPORT}|{_RUNTIME}")

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<40xQ12xH")  # where the section table is, and its length
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, linked section
_SYMBOL = struct.Struct("<I2xH16x")  # offset of the name, section
_SYMBOL_TABLE = 2


def vet(tokens: Sequence[Token]) -> None:
    """Of preprocessed code, which must not reach the host's assembler."""
    for index, token in enumerate(tokens):
        if (refused := _REFUSED.fullmatch(token.text)) and refused.lastindex:
            raise cannot_run(list(_NEEDS_HARDWARE)[refused.lastindex - 1], token.line)
        if _opens_attribute(tokens, index):
            _vet_attribute(tokens[index : group_end(tokens, index)])


def _opens_attribute(tokens: Sequence[Token], index: int) -> bool:
    before = tokens[index - 1].text if index else ""
    return before in ("__attribute__", "__attribute") or before == tokens[index].text == "["


def _vet_attribute(tokens: Sequence[Token]) -> None:
    """The string in `section`, `alias` or `symver` is pasted into the assembly as it stands."""
    for token in tokens:
        if '"' in token.text or _RUNS_ON_LOADING.fullmatch(token.text):
            raise cannot_run("an attribute that is meant for the host", token.line)


def check_symbols(object_file: bytes) -> None:
    """What a compiled candidate asks of the linker, so that it cannot call the C library."""
    if not object_file.startswith(_ELF64_LITTLE_ENDIAN):
        raise cannot_run("anything on this system: it needs 64-bit Linux")
    for name in _undefined_symbols(object_file):
        if not _ALLOWED.fullmatch(name):
            raise cannot_run(f"code that uses {name[:80]}, which the file does not define")


def _undefined_symbols(elf: bytes) -> list[str]:
    table_at, count = _HEADER.unpack_from(elf)
    count = count or _SECTION.unpack_from(elf, table_at)[2]  # too many for the header's field
    sections = [_SECTION.unpack_from(elf, table_at + i * _SECTION.size) for i in range(count)]
    names = []
    for kind, offset, size, link in sections:
        if kind != _SYMBOL_TABLE:
            continue
        for name_at, section in _SYMBOL.iter_unpack(elf[offset : offset + size]):
            if name_at and not section:
                start = sections[link][1] + name_at
                names.append(elf[start : elf.index(0, start)].decode(errors="replace"))
    return names
