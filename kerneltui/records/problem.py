"""A problem as its files, and as what tracing it found."""

import math

from kerneltui.records.base import Record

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


class Dynamic(Record):
    """A constant of the problem that one kernel must serve over a whole range."""

    name: str
    low: int
    high: int
    timed: tuple[int, ...]  # ascending; candidates are ranked by the geometric mean over these


class ProblemSource(PythonSource):
    """A problem's files, with the flags that shape it."""

    name: str
    overrides: dict[str, str] = {}  # from --set: constant -> Python literal
    eval_mode: bool = False
    ignore_nan: bool = False  # a kernel may turn a NaN into a number
    dynamic: Dynamic | None = None

    def at(self, size: int) -> "ProblemSource":
        """The fixed problem at one size of its range."""
        assert self.dynamic
        overrides = self.overrides | {self.dynamic.name: str(size)}
        return self.model_copy(update={"overrides": overrides, "dynamic": None})


class Extent(Record):
    """The length of an axis, given the dynamic size."""

    scale: int = 1
    offset: int = 0
    divisor: int = 1

    def at(self, size: int) -> int:
        return (self.scale * size + self.offset) // self.divisor

    def spelled(self, name: str) -> str:
        text = name if self.scale == 1 else f"{self.scale} * {name}"
        if self.offset:
            text += f" {'+' if self.offset > 0 else '-'} {abs(self.offset)}"
        if self.divisor == 1:
            return text
        return f"{text if text == name else f'({text})'} // {self.divisor}"


class TensorInfo(Record):
    """A tensor's name, shape and type."""

    name: str  # as a plan spells it: "x", "self.net[0].weight", "out[1]"
    shape: tuple[int, ...]
    dtype: str
    extents: dict[int, Extent] = {}  # by axis: those that follow the dynamic size

    def at(self, size: int) -> "TensorInfo":
        shape = (
            self.extents[a].at(size) if a in self.extents else n for a, n in enumerate(self.shape)
        )
        return self.model_copy(update={"shape": tuple(shape)})

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * DTYPE_BYTES[self.dtype]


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
    longest_reduction: int = 1
    float_dtypes: tuple[str, ...] = ()  # every floating type that the reference computes in
    random_modules: tuple[str, ...] = ()  # what draws random numbers in `forward`
    needs_grad: bool = False  # `forward` calls autograd, and does not switch it on itself
    # Only inputs and outputs follow it, and some axis of an input gives it exactly (divisor 1).
    # The shapes and counts above are at its `high`.
    dynamic: Dynamic | None = None

    def at(self, size: int) -> "ProblemInfo":
        """With the shapes at another size, for plans. `bytes` and `flops` do not follow."""
        inputs, outputs = (tuple(t.at(size) for t in ts) for ts in (self.inputs, self.outputs))
        return self.model_copy(update={"inputs": inputs, "outputs": outputs})

    @property
    def held_bytes(self) -> int:
        """Of all its tensors, however little of them one call needs."""
        return sum(tensor.nbytes for tensor in self.tensors.values())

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
