"""A problem as its files, and as what tracing it found."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import model_validator

from kerneltui.records.arithmetic import LENGTH, SizeFormula, evaluate, names_in, solve
from kerneltui.records.base import Record
from kerneltui.records.graph import Graph
from kerneltui.records.sizes import Dynamic, Point

Scalar = bool | int | float

DTYPE_BYTES = {
    "bool": 1,
    "int8": 1,
    "uint8": 1,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "int16": 2,
    "uint16": 2,
    "float16": 2,
    "bfloat16": 2,
    "int32": 4,
    "uint32": 4,
    "float32": 4,
    "int64": 8,
    "uint64": 8,
    "float64": 8,
}

RUNNING_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class PythonSource(Record):
    """A Python file with the neighbouring files that it imports, so that it can run anywhere."""

    main: str
    files: dict[str, str]  # relative path -> text

    @property
    def text(self) -> str:
        return self.files[self.main]


class ProblemSource(PythonSource):
    """A problem's files, with the flags that shape it."""

    name: str
    overrides: dict[str, str] = {}  # from --set: constant -> Python literal
    eval_mode: bool = False
    ignore_nan: bool = False  # a kernel may turn a NaN into a number
    dynamic: Dynamic | None = None

    def at(self, point: Point | None = None) -> "ProblemSource":
        """The fixed problem at one point of its ranges. None is the top."""
        if not self.dynamic:
            return self
        sizes = self.dynamic.named(point or self.dynamic.top)
        overrides = self.overrides | {name: str(size) for name, size in sizes.items()}
        return self.model_copy(update={"overrides": overrides, "dynamic": None})


class Reading(NamedTuple):
    """How an input's axis tells a dynamic size. Of sizes that round alike, it gives the least."""

    name: str
    tensor: str
    axis: int
    formula: str  # of LENGTH, and of the sizes that were read before


class TensorInfo(Record):
    """A tensor's name, shape and type."""

    name: str  # as a plan spells it: "x", "self.net[0].weight", "out[1]"
    shape: tuple[int, ...]
    dtype: str
    extents: dict[int, SizeFormula] = {}  # by axis: those that follow the dynamic sizes

    def at(self, sizes: Mapping[str, int]) -> "TensorInfo":
        lengths = {axis: evaluate(extent, sizes) for axis, extent in self.extents.items()}
        shape = tuple(lengths.get(axis, length) for axis, length in enumerate(self.shape))
        return self.model_copy(update={"shape": shape})

    @property
    def axes(self) -> list[str]:
        return [self.extents.get(axis, str(length)) for axis, length in enumerate(self.shape)]

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * DTYPE_BYTES[self.dtype]


def _readings(
    inputs: Sequence[TensorInfo], dynamic: Dynamic, known: set[str]
) -> Iterator[tuple[bool, Reading]]:
    """Each way to read one more size, after whether it is rounded."""
    corners = [dynamic.named(corner) for corner in dynamic.corners]
    for tensor, each in itertools.product(inputs, dynamic.ranges):
        for axis, extent in tensor.extents.items():
            if {*names_in(extent)} - known != {each.name}:
                continue
            if not (solution := solve(extent, each.name)):
                continue
            formula, is_rounded = solution
            try:
                told = [evaluate(formula, {**c, LENGTH: evaluate(extent, c)}) for c in corners]
            except ZeroDivisionError:  # another factor of the length can be 0
                continue
            # The least size that rounds alike must still lie within the range and the bounds.
            if min(told) < each.low:
                formula = f"max({formula}, {each.low})"
            for least, _, most in (bound.partition(" <= ") for bound in dynamic.bounds):
                if is_rounded and most == each.name and {*names_in(least)} <= known:
                    formula = f"max({formula}, {least})"
            yield is_rounded, Reading(each.name, tensor.name, axis, formula)


class ProblemInfo(Record):
    """Everything that a plan, a prompt or the floor needs to know about a problem."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    parameters: tuple[TensorInfo, ...] = ()  # the module's parameters and buffers
    scalars: dict[str, Scalar | None] = {}  # "scale", "self.ln.eps", "self.conv.stride[0]"
    aliases: dict[str, str] = {}  # a second name of a shared tensor -> its name above
    updated_inputs: tuple[str, ...] = ()  # changed by the reference, so checked like outputs
    updated_buffers: tuple[str, ...] = ()  # the module's own tensors that the reference changes
    checked_buffers: tuple[str, ...] = ()  # those of them that a kernel must change too
    bytes: int  # that must be read or written, each once; vetting leaves out what labels hide
    flops: int  # of matrix products, convolutions and attention
    ops: tuple[str, ...] = ()  # the traced operators in order, without views
    graph: Graph | None = None  # the first release stored none
    listing: tuple[str, ...] = ()  # the operators with their arguments, as lines to read
    longest_reduction: int = 1
    float_dtypes: tuple[str, ...] = ()  # every floating type that the reference computes in
    random_modules: tuple[str, ...] = ()  # what draws random numbers in `forward`
    needs_grad: bool = False  # `forward` calls autograd, and does not switch it on itself
    # Only inputs and outputs follow it, and the inputs' shapes tell the outputs'.
    # The shapes and counts above are at its `top`.
    dynamic: Dynamic | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        """The first release stored an extent as the three numbers of one formula."""
        if isinstance(fields, dict) and isinstance(dynamic := fields.get("dynamic"), dict):
            formula = "({scale} * {name} + {offset}) // {divisor}"
            for tensor in (*fields.get("inputs", ()), *fields.get("outputs", ())):
                for axis, old in tensor.get("extents", {}).items():
                    if isinstance(old, dict):
                        tensor["extents"][axis] = formula.format_map(dynamic | old)
        return fields

    def at(self, point: Point) -> "ProblemInfo":
        """With the shapes at another point, for plans. `bytes` and `flops` do not follow."""
        assert self.dynamic
        sizes = self.dynamic.named(point)
        inputs, outputs = (tuple(t.at(sizes) for t in ts) for ts in (self.inputs, self.outputs))
        return self.model_copy(update={"inputs": inputs, "outputs": outputs})

    @property
    def readings(self) -> list[Reading]:
        """Of each size that the inputs' shapes tell, in an order in which they can be read."""
        found: list[Reading] = []
        while self.dynamic:
            known = {reading.name for reading in found}
            if not (options := [*_readings(self.inputs, self.dynamic, known)]):
                break
            found.append(min(options, key=lambda pair: (pair[0], len(pair[1].formula)))[1])
        return found

    def point_of(self, shapes: Mapping[str, Sequence[int]]) -> Point | None:
        """The point that inputs of these shapes would be at, if the kernel must serve it."""
        assert self.dynamic
        sizes: dict[str, int] = {}
        try:
            for name, tensor, axis, formula in self.readings:
                sizes[name] = evaluate(formula, {**sizes, LENGTH: shapes[tensor][axis]})
            point = Point(sizes[name] for name in self.dynamic.names)
        except (LookupError, ZeroDivisionError):
            return None
        return point if self.dynamic.holds(point) else None

    @property
    def ignores_labels(self) -> bool:
        """It has a loss with an `ignore_index`, if only the default."""
        return any("nll_loss" in name or "cross_entropy" in name for name in self.ops)

    @property
    def held_bytes(self) -> int:
        """Of all its tensors, however little of them one call needs."""
        return sum(tensor.nbytes for tensor in self.tensors.values())

    @property
    def half_precision(self) -> str:
        """The precision class of the 16-bit type that the reference computes in, if it does."""
        classes = {"bfloat16": "bf16", "float16": "fp16"}
        return next((name for dtype, name in classes.items() if dtype in self.float_dtypes), "")

    @property
    def has_fp8(self) -> bool:
        dtypes = (*self.float_dtypes, *(tensor.dtype for tensor in self.tensors.values()))
        return any(dtype.startswith("float8") for dtype in dtypes)

    @property
    def unchecked_buffers(self) -> tuple[str, ...]:
        """The reference changes them, and a kernel need not."""
        return tuple(name for name in self.updated_buffers if name not in self.checked_buffers)

    @property
    def tensors(self) -> dict[str, TensorInfo]:
        return {tensor.name: tensor for tensor in (*self.inputs, *self.parameters, *self.outputs)}
