"""A candidate's source, changed just enough to mean under nvcc, in a namespace, what it did."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kerneltui.compile import library
from kerneltui.compile.headers import translation_unit
from kerneltui.compile.includes import REFUSAL, rewrite_includes
from kerneltui.export.cpp.declarations import (
    Declaration,
    declarations,
    directives,
    without_prose,
)
from kerneltui.records.problem import Scalar

_INCLUDE = re.compile(r'^[ \t]*(#[ \t]*include[ \t]*[<"]([\w./+-]+)[>"])', re.MULTILINE)
_ERROR = re.compile(r"#if .*\n#error .*\n#endif\n")
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
# Not where it only declares what the compiler provides, such as __nvvm_get_smem_pointer.
_C_LINKAGE = re.compile(r'\bextern\s*(" ")(?!\s*(?:\{\s*)?(?:(?!__global__)[^;{])*;)')
_SPACES = frozenset(f"__{s}__" for s in ("device", "global", "host", "constant", "shared"))
_NOT_AN_ENTITY = re.compile(
    r"(?:using|typedef|static_assert|enum|struct|class|union|namespace|template|friend\s+class)\b"
)
_FUNCTION = re.compile(r"[^=\[]*?(?:(\w+)\s*(?:<[^()]*>\s*)?\(|\boperator\b)")
_VARIABLE = re.compile(r"\w[^=\[,]*?[\s*>]\w+\s*(\[|[=,]|$)")
# CUDA's functions that sources overload for vectors. In a namespace, that would hide them.
_BUILT_IN = re.compile(
    r"min|max|abs|(?:fabs|fmin|fmax|fma|exp2?|log2?|r?sqrt|tanh|erf|pow|floor|ceil|round)f?"
    r"|atomic(?:Add|Sub|Min|Max|Exch|CAS)|make_(?:float|double|u?int)[234]"
    r"|__(?:expf|ldg|ldcs|stcs|shfl(?:_up|_down|_xor)?_sync)"
)


@dataclass(frozen=True)
class DeviceCode:
    """A candidate's source, ready to go into a C++ header."""

    text: str
    library: str  # the library's headers that it includes, which come before the plan's macros
    headers: tuple[str, ...]  # its includes, which must come before the namespace
    macros: tuple[str, ...]  # all that it, or its plan, defines or undefines
    overloads: tuple[str, ...]  # CUDA's functions that it adds to
    flags: tuple[str, ...]  # that nvcc needs to accept what NVRTC does
    foreign_conditions: tuple[str, ...]  # what its #if lines ask of the compiler


def device_code(source: str, plan_macros: Mapping[str, Scalar]) -> DeviceCode:
    source = re.sub(r"\r\n?", "\n", source).removeprefix("\ufeff")
    text, headers = _without_includes(source)
    used = library.used_by("".join(f"#include <{name}>" for name in headers))
    # The export has its own test of the architecture, and an include may lie in a branch.
    library_text, needed = _without_includes(_ERROR.sub("", "\n".join(used.values())))
    bodies = _definitions(text)
    # A macro for a specifier, such as `DEV`, opens a declaration; the others stand alone.
    spaces = _with_macros_for(_SPACES, bodies)
    standing_alone = frozenset(name for name, body in bodies.items() if "{" in body or ";" in body)
    outline = list(declarations(text, standing_alone))
    code = without_prose(text)
    edits = [(d.start, d.start, "__device__ ") for d in outline if _lacks_a_space(d, spaces)]
    edits += [(*found.span(), "") for found in _PRAGMA_ONCE.finditer(code)]
    edits += [(*found.span(1), '"C++"') for found in _C_LINKAGE.finditer(code)]
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    functions = (_FUNCTION.match(d.head) for d in outline if not d.is_member)
    names = sorted({found[1] for found in functions if found and found[1]})
    macros = tuple(dict.fromkeys([*plan_macros, *bodies, *_definitions(library_text)]))
    return DeviceCode(
        text=text.strip("\n"),
        library=library_text,
        headers=tuple(name for name in dict.fromkeys((*headers, *needed)) if name not in used),
        macros=macros,
        overloads=tuple(filter(_BUILT_IN.fullmatch, names)),
        flags=tuple(_flags(code)),
        foreign_conditions=tuple(sorted(set(_conditions(text)) - set(macros))),
    )


def _without_includes(source: str) -> tuple[str, tuple[str, ...]]:
    code = without_prose(source)
    includes = [found for found in _INCLUDE.finditer(source) if code[found.start(1)] == "#"]
    # One that the judge refuses lies in a branch that was not taken, so it can go.
    allowed = translation_unit(source, {}).headers
    names = [found[2] for found in includes if f"kerneltui/{found[2]}" in allowed]
    for found in reversed(includes):
        source = source[: found.start()] + source[found.end() :].removeprefix("\n")
    # As for the judge, no other spelling of a directive may read a file.
    disarmed = rewrite_includes(source, lambda name: REFUSAL)
    headers = tuple(name for name in dict.fromkeys(names) if name != "prelude.h")
    return disarmed if REFUSAL in disarmed else source, headers


def _definitions(source: str) -> dict[str, str]:
    bodies: dict[str, str] = {}
    for directive, rest in directives(source):
        if directive in ("define", "undef") and (found := re.match(r"\s*(\w+)", rest)):
            bodies[found[1]] = bodies.get(found[1], "") + rest[found.end() :]
    return bodies


def _with_macros_for(words: frozenset[str], bodies: Mapping[str, str]) -> frozenset[str]:
    more = {name for name, body in bodies.items() if words.intersection(re.findall(r"\w+", body))}
    return words if more <= words else _with_macros_for(words | more, bodies)


def _lacks_a_space(declaration: Declaration, spaces: frozenset[str]) -> bool:
    """NVRTC takes whatever has no annotation for the device's, and nvcc for the host's."""
    head = declaration.head
    words = set(re.findall(r"\w+", head))
    if words & spaces or _NOT_AN_ENTITY.match(head) or not re.match(r"[\w~]", head):
        return False
    if _FUNCTION.match(head):
        return not re.search(r"=\s*(?:default|delete)\s*$", head)
    variable = _VARIABLE.match(head)
    if declaration.is_member or not variable:
        return False
    return variable[1] == "[" or not words & {"const", "constexpr"}


def _flags(code: str) -> Iterator[str]:
    if re.search(r"(?<!::)\bstd::(?!u?int\w*_t\b|size_t\b)|\busing\s+namespace\s+std\b", code):
        yield "--expt-relaxed-constexpr"
    if re.search(r"\]\s*(?:__host__\s+)?__device__\s*[({]", code):
        yield "--extended-lambda"


def _conditions(source: str) -> Iterator[str]:
    for directive, rest in directives(source):
        if directive.startswith(("if", "elif")):
            asked = re.sub(r"__has_include\s*\(.*?\)|\bdefined\b", "", rest)
            yield from re.findall(r"\b[A-Za-z_]\w*", asked)
