"""A launch's grid and arguments, checked against the kernel's real signature."""

import functools
import math
import re
import struct
from dataclasses import dataclass

from kerneltui.compile.signature import Parameter
from kerneltui.plan.expressions import mentions
from kerneltui.plan.names import CAPACITIES, Slice, TensorMap, Value
from kerneltui.plan.scope import Scope
from kerneltui.plan.steps import Dim3, Step, running_turns
from kerneltui.records.problem import Scalar, TensorInfo

# A scalar's bytes, a tensor's name or a slice (for its address), or a descriptor to be encoded.
Argument = bytes | str | Slice | TensorMap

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
    launch, key = scope.plan.launch[step.index], ("launch", step.index)
    if len(launch.args) != len(parameters):
        takes = f"{len(parameters)}: ({', '.join(parameter.type for parameter in parameters)})"
        complaint = f"has {len(launch.args)} arguments, but {launch.kernel} takes {takes}"
        raise scope.fault((*key, "args"), complaint)
    scope = scope.with_names({"MAX_BLOCKS": blocks, "MAX_CLUSTERS": clusters})
    varying = [place for place, each in enumerate(launch.args) if mentions(each, launch.variable)]
    calls: list[Call] = []
    arguments: dict[int, Argument] = {}
    for turn, inner, grid in running_turns(scope, step.index, step.turns):
        if any(size > most for size, most in zip(grid, _MOST_BLOCKS, strict=True)):
            complaint = f"is {list(grid)}, and the limit is {list(_MOST_BLOCKS)}"
            raise inner.fault((*key, "grid"), complaint)
        for place in varying if calls else range(len(parameters)):
            arguments[place] = _argument(inner, step.index, place, parameters[place])
        calls.append(Call(grid, tuple(arguments.values()), turn))
    return tuple(calls)


def tensor_of(argument: Argument) -> str | None:
    """The name of the tensor that an argument points into."""
    if isinstance(argument, bytes):
        return None
    return argument if isinstance(argument, str) else argument.tensor


def _argument(scope: Scope, index: int, place: int, parameter: Parameter) -> Argument:
    launch, key = scope.plan.launch[index], ("launch", index, "args", place)
    expression = launch.args[place]
    try:
        argument = _convert(scope.value(key, expression), parameter)
    except _Mismatch as mismatch:
        complaint = f'= "{expression}" {mismatch}, but {launch.kernel} takes {parameter.type}'
        raise scope.fault(key, complaint) from None
    if launch.once and tensor_of(argument) and mentions(expression, *CAPACITIES):
        raise scope.fault(key, "picks a tensor by MAX_BLOCKS, which a `once` launch cannot do")
    return argument


def _convert(value: Value, parameter: Parameter) -> Argument:
    match value:
        case None if parameter.is_pointer:
            return bytes(8)
        case TensorInfo() | Slice():
            if not (parameter.is_pointer and _suits(parameter.base, value.dtype)):
                raise _Mismatch(f"is a {value.dtype} tensor")
            return value if isinstance(value, Slice) else value.name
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
