"""Launches that are ready to run: a resolved plan, checked against its compiled kernels."""

import functools
import itertools
import math
import re
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kerneltui.compile.nvrtc import Binary, Kernel
from kerneltui.compile.signature import POINTER_BYTES, Parameter
from kerneltui.plan.expressions import Term
from kerneltui.plan.formulas import Formula, Variable
from kerneltui.plan.resolve import (
    Dim3,
    Resolved,
    Scope,
    Step,
    dim3,
    needs_capacity,
    quoted,
    running_turns,
    varies,
)
from kerneltui.plan.symbols import Symbol, TensorMap, Value, View
from kerneltui.records.card import Card
from kerneltui.records.measurement import LaunchReport
from kerneltui.records.problem import DTYPE_BYTES, Scalar

# How many blocks of a step fit on the card at once.
Capacity = Callable[[Step, Kernel], int]

FIRST_TO_OVERLAP = 90  # the capability from which a launch can start before the last has ended

_REGISTERS_PER_BLOCK = 65536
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
_LIBRARY_MAP = re.compile(r"kerneltui::v\d+::TensorMap<(.+), (\d+)>")
_FLOAT_FORMATS = {"float16": "<e", "float32": "<f", "float64": "<d"}


@dataclass(frozen=True, slots=True)
class Call:
    """One repeat of a launch."""

    grid: Dim3
    arguments: tuple[Argument, ...]
    turn: int  # its loop's variable


@dataclass(frozen=True)
class Launch:
    """A step with its compiled kernel, and its calls with their arguments."""

    step: Step
    kernel: Kernel
    calls: tuple[Call, ...]  # at least one

    @property
    def report(self) -> LaunchReport:
        resources = self.kernel.resources
        return LaunchReport(
            kernel=self.step.kernel,
            registers=resources.registers,
            spill_bytes=resources.spill_bytes,
            stack_bytes=resources.stack_bytes,
            shared_bytes=resources.shared_bytes + self.step.shared,
            grid=max((call.grid for call in self.calls), key=math.prod),
            block=self.step.block,
            repeats=len(self.calls),
            once=self.step.once,
        )


def make_launches(
    resolved: Resolved, binary: Binary, capacity: Capacity | None = None
) -> list[Launch]:
    """Those that run. Without `capacity`, the assumed one stands in for it."""
    launches, fault, card = [], resolved.scope.fault, resolved.plan.card
    for step in resolved.steps:
        kernel, key = binary.kernels[step.kernel], ("launch", step.index)
        if complaint := _too_large(step, kernel, card):
            raise fault(key, complaint)
        if step.overlap and card.capability >= FIRST_TO_OVERLAP and not kernel.can_wait:
            complaint = f"lets {step.kernel} start before the launch ahead of it has ended, so it "
            raise fault((*key, "overlap"), complaint + "must call cudaGridDependencySynchronize()")
        blocks = capacity(step, kernel) if capacity else assumed_capacity(kernel, card)
        if not blocks:
            raise fault(key, "does not fit on the GPU even once")
        clusters = blocks // math.prod(kernel.cluster)
        calls = _bind(resolved.scope, step, kernel.parameters, blocks, clusters)
        most_blocks = blocks if capacity and step.cooperative else None
        for grid in dict.fromkeys(call.grid for call in calls):
            if complaint := _unfit_grid(grid, kernel, most_blocks):
                raise fault((*key, "grid"), complaint)
        if calls:
            launches.append(Launch(step, kernel, calls))
    return launches


def assumed_capacity(kernel: Kernel, card: Card) -> int:
    """MAX_BLOCKS where no card can be asked: one block for each multiprocessor, in clusters."""
    size = math.prod(kernel.cluster)
    return max(1, card.sm_count // size) * size


def stages(launches: Iterable[Launch]) -> list[list[tuple[Launch, Call]]]:
    """Every call in running order. A loop is one stage, and so is each other launch."""
    return [
        sorted(
            ((launch, call) for launch in body for call in launch.calls),
            key=lambda pair: pair[1].turn,
        )
        for _, body in itertools.groupby(launches, lambda launch: launch.step.launch.first)
    ]


def _unfit_grid(grid: Dim3, kernel: Kernel, most_blocks: int | None) -> str | None:
    if any(n % side for n, side in zip(grid, dim3(kernel.cluster), strict=True)):
        return f"is {list(grid)} blocks, not a multiple of the cluster {list(kernel.cluster)}"
    if most_blocks and math.prod(grid) > most_blocks:
        return f"is {list(grid)}, but only {most_blocks} (MAX_BLOCKS) fit at once"
    return None


def _too_large(step: Step, kernel: Kernel, card: Card) -> str | None:
    threads, used = math.prod(step.block), kernel.resources
    if threads > (kernel.most_threads or threads):
        return f"has {threads} threads, but __launch_bounds__ allows {kernel.most_threads}"
    if threads * used.registers > _REGISTERS_PER_BLOCK:
        return (
            f"needs {threads} threads × {used.registers} registers, and a block has "
            f"{_REGISTERS_PER_BLOCK}; use fewer threads, or add __launch_bounds__({threads})"
        )
    if used.shared_bytes + step.shared > card.shared_max:
        return (
            f"needs {used.shared_bytes} static and {step.shared} dynamic bytes of shared memory, "
            f"and a block can have {card.shared_max} (SHARED_MAX)"
        )
    return None


def _bind(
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
        case TensorMap() if typed := _LIBRARY_MAP.fullmatch(parameter.type):
            return _unfit_map(given, SCALARS.get(typed[1]), int(typed[2]))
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


def _unfit_map(view: TensorMap[Formula], dtype: str | None, rank: int) -> str | None:
    """The library's main loops would wait for ever for a box of another size."""
    if view.dtype != dtype or len(view.shape) != rank:
        return f"is a {view.dtype} tensor map with {len(view.shape)} axes"
    box = [*[1] * (rank - 2), 64, 128 // DTYPE_BYTES[view.dtype]]
    if list(view.box) != box or view.swizzle != 128:
        return f"does not have box = {box} and swizzle = 128"
    return None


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
