"""A launch's grid and arguments, checked against the kernel's real signature."""

import functools
import math
import re
import struct
from dataclasses import dataclass

from kerneltui.compile.signature import POINTER_BYTES, Parameter
from kerneltui.plan.expressions import Term
from kerneltui.plan.formulas import Variable
from kerneltui.plan.scope import Scope, quoted
from kerneltui.plan.steps import Dim3, Step, needs_capacity, running_turns, varies
from kerneltui.plan.symbols import Symbol, TensorMap, Value, View
from kerneltui.records.problem import Scalar

# A scalar's bytes, a tensor's name or a slice (for its address), a descriptor to be encoded, or a
# table of pointers.
Argument = bytes | str | View[int] | TensorMap[int] | tuple["Argument", ...]

_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_TENSOR_MAP_BYTES = 128
SCALARS = {
    "bool": "bool",
    "char": "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "long long": "int64",
    "unsigned long": "uint64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double)[1-4](?:_\d+a)?")
_FLOAT_FORMATS = {"float16": "<e", "float32": "<f", "float64": "<d"}


@dataclass(frozen=True, slots=True)
class Call:
    """One repeat of a launch."""

    grid: Dim3
    arguments: tuple[Argument, ...]
    turn: int  # its loop's variable


def bind(
    scope: Scope, step: Step, parameters: tuple[Parameter, ...], blocks: int, clusters: int
) -> tuple[Call, ...]:
    """`blocks` and `clusters` say how many of this launch fit on the card at once."""
    launch, key = step.launch, ("launch", step.index)
    if len(launch.args) != len(parameters):
        takes = f"{len(parameters)}: ({', '.join(parameter.type for parameter in parameters)})"
        complaint = f"has {len(launch.args)} arguments, but {step.kernel} takes {takes}"
        raise scope.fault((*key, "args"), complaint)
    capacity = {Variable.MAX_BLOCKS: blocks, Variable.MAX_CLUSTERS: clusters}
    scope = Scope(scope.plan, dict([*scope.point.items(), *capacity.items()]))
    varying = [place for place, term in enumerate(launch.args) if varies(term)]
    calls: list[Call] = []
    arguments: dict[int, Argument] = {}
    for turn, inner, grid in running_turns(scope, launch, step.turns):
        if any(size > most for size, most in zip(grid, _MOST_BLOCKS, strict=True)):
            complaint = f"is {list(grid)}, and the limit is {list(_MOST_BLOCKS)}"
            raise inner.fault((*key, "grid"), complaint)
        for place in varying if calls else range(len(parameters)):
            arguments[place] = _argument(inner, step, launch.args[place], parameters[place])
        calls.append(Call(grid, tuple(arguments.values()), turn))
    return tuple(calls)


def mismatch(given: Symbol, parameter: Parameter) -> str | None:
    """Why a parameter cannot take this kind of thing, if it cannot."""
    match given:
        case View():
            suits = parameter.is_pointer and _suits(parameter.base, given.dtype)
            return None if suits else f"is a {given.dtype} tensor"
        case TensorMap():
            suits = not parameter.is_pointer and parameter.size == _TENSOR_MAP_BYTES
            return None if suits else "is passed by value, as `const __grid_constant__ CUtensorMap`"
        case tuple() if parameter.element:
            suits = len(given) * POINTER_BYTES == parameter.size
            return None if suits else f"has {len(given)} items"
        case tuple():
            return f"is a list, which needs a `kerneltui::PointerTable<T, {len(given)}>`"
        case None:
            return None if parameter.is_pointer else "is None"
    takes_a_number = not SCALARS.get(parameter.type, "float8").startswith("float8")
    return None if takes_a_number else f"is {given}"


def _argument(scope: Scope, step: Step, term: Term, parameter: Parameter) -> Argument:
    value = scope.value(term)
    if step.once and isinstance(value, View | TensorMap | tuple) and needs_capacity(term):
        raise scope.fault(term.key, "picks a tensor by MAX_BLOCKS, which a `once` launch cannot do")
    try:
        return _converted(value, parameter)
    except ValueError as cause:
        complaint = f"= {quoted(term.written)} {cause}, but {step.kernel} takes {parameter.type}"
        raise scope.fault(term.key, complaint) from None


def _converted(value: Value, parameter: Parameter) -> Argument:
    """Raises ValueError, with what is wrong with the value."""
    if cause := mismatch(value, parameter):
        raise ValueError(cause)
    match value:
        case View():
            return value if value.is_slice else value.tensor
        case TensorMap():
            return value
        case tuple() if element := parameter.element:
            for place, item in enumerate(value):
                if cause := mismatch(item, element):
                    raise ValueError(f"has an item {place} that {cause}")
            return tuple(_converted(item, element) for item in value)
        case int() | float():
            try:
                return _pack(value, SCALARS[parameter.type], parameter.size)
            except (OverflowError, ValueError):
                raise ValueError(f"is {value}, which does not fit") from None
    return bytes(POINTER_BYTES)  # a null pointer


@functools.lru_cache(maxsize=256)
def _suits(pointee: str, dtype: str) -> bool:
    element = _element_dtype(pointee)
    if element is None:  # void, or the kernel's own struct, which the judge's inputs will test
        return "*" not in pointee and not pointee.startswith("CUtensorMap")
    is_byte = pointee == "char" and dtype in ("bool", "uint8")
    return element == dtype or element.startswith("uint") or is_byte


def _element_dtype(pointee: str) -> str | None:
    if vector := _VECTOR.fullmatch(pointee):
        pointee = ("unsigned " if vector[1] else "") + vector[2].replace("longlong", "long")
    pointee = re.sub(r"^(__half|__nv_bfloat16)2?(_raw)?$", r"\1", pointee)
    return SCALARS.get(re.sub(r"fp8x[24]", "fp8", pointee))


def _pack(value: Scalar, dtype: str, size: int) -> bytes:
    if dtype in _FLOAT_FORMATS:
        return struct.pack(_FLOAT_FORMATS[dtype], float(value))
    if dtype == "bfloat16":
        bits = int.from_bytes(struct.pack("<f", float(value)), "little")
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        if math.isfinite(value) and rounded & 0x7FFF == 0x7F80:
            raise OverflowError
        return rounded.to_bytes(2, "little")
    if value != int(value) or (dtype == "bool" and value not in (0, 1)):
        raise ValueError
    return int(value).to_bytes(size, "little", signed=dtype.startswith("int"))
