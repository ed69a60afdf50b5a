"""A launch's grid and arguments, checked against the kernel's real signature."""

import math
import re
import struct
from dataclasses import dataclass

from kerneltui.candidate.names import TensorMap, Value
from kerneltui.candidate.resolve import Dim3, dim3
from kerneltui.candidate.scope import Scope
from kerneltui.candidate.signature import Parameter
from kerneltui.records.problem import Scalar, TensorInfo

# A scalar's bytes, a tensor's name (for its address), or a descriptor still to be encoded.
Argument = bytes | str | TensorMap

_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_TENSOR_MAP_BYTES = 128
_SCALARS = {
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


class _Mismatch(Exception):
    pass


@dataclass(frozen=True)
class Call:
    grid: Dim3
    arguments: tuple[Argument, ...]


def bind(
    scope: Scope, index: int, parameters: tuple[Parameter, ...], blocks: int, clusters: int
) -> Call:
    """`blocks` and `clusters` say how many of this launch fit on the card at once."""
    launch, key = scope.plan.launch[index], ("launch", index)
    scope = Scope(scope.plan, {**scope.names, "MAX_BLOCKS": blocks, "MAX_CLUSTERS": clusters})
    grid = dim3(scope.counts((*key, "grid"), launch.grid))
    if any(size > most for size, most in zip(grid, _MOST_BLOCKS, strict=True)):
        complaint = f"is {list(grid)}, and the limit is {list(_MOST_BLOCKS)}"
        raise scope.plan.fault((*key, "grid"), complaint)
    if len(launch.args) != len(parameters):
        takes = f"{len(parameters)}: ({', '.join(parameter.type for parameter in parameters)})"
        complaint = f"has {len(launch.args)} arguments, but {launch.kernel} takes {takes}"
        raise scope.plan.fault((*key, "args"), complaint)
    arguments = []
    for place, (expression, parameter) in enumerate(zip(launch.args, parameters, strict=True)):
        try:
            arguments.append(_convert(scope.value((*key, "args", place), expression), parameter))
        except _Mismatch as mismatch:
            complaint = f'= "{expression}" {mismatch}, but {launch.kernel} takes {parameter.type}'
            raise scope.plan.fault((*key, "args", place), complaint) from None
    return Call(grid, tuple(arguments))


def _convert(value: Value, parameter: Parameter) -> Argument:
    match value:
        case None if parameter.is_pointer:
            return bytes(8)
        case TensorInfo():
            if not (parameter.is_pointer and _suits(parameter.base, value.dtype)):
                raise _Mismatch(f"is a {value.dtype} tensor")
            return value.name
        case TensorMap():
            if parameter.is_pointer or parameter.size != _TENSOR_MAP_BYTES:
                raise _Mismatch("is passed by value, as `const __grid_constant__ CUtensorMap`")
            return value
        case int() | float() if parameter.type in _SCALARS:
            try:
                return _pack(value, _SCALARS[parameter.type], parameter.size)
            except (OverflowError, ValueError):
                raise _Mismatch(f"is {value}, which does not fit") from None
    raise _Mismatch("is a sequence" if isinstance(value, tuple) else f"is {value}")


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
    return _SCALARS.get(re.sub(r"fp8x[24]", "fp8", pointee))


def _pack(value: Scalar, dtype: str, size: int) -> bytes:
    if dtype in _FLOAT_FORMATS:
        return struct.pack(_FLOAT_FORMATS[dtype], float(value))
    if dtype == "bfloat16":
        bits = int.from_bytes(struct.pack("<f", float(value)), "little")
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        if math.isfinite(value) and rounded & 0x7FFF == 0x7F80:
            raise OverflowError
        return rounded.to_bytes(2, "little")
    if (
        value != int(value)
        or dtype.startswith("float")
        or (dtype == "bool" and value not in (0, 1))
    ):
        raise ValueError
    return int(value).to_bytes(size, "little", signed=dtype.startswith("int"))
