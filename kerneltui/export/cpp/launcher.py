"""A blueprint as the parameters and the statements of C++ functions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kerneltui.export.blueprint import (
    Argument,
    Blueprint,
    Descriptor,
    Launch,
    Loop,
    Number,
    Operand,
    Pointer,
    PointerTable,
    launches,
)
from kerneltui.export.cpp.arithmetic import chosen, cpp
from kerneltui.export.cpp.names import TYPES, identifiers
from kerneltui.plan.formulas import Formula, Size, Variable, is_known, variables
from kerneltui.plan.symbols import TensorMap
from kerneltui.records.measurement import IGNORED_LABEL
from kerneltui.records.problem import DTYPE_BYTES, ProblemInfo, TensorInfo

Steps = Sequence[Launch | Loop]

_WIDTH = 92
_MAP_TYPES = ("float16", "bfloat16", "float32", "float64", "int32")  # the rest travel as bits
_NARROW_FLOATS = {
    "float16": "__double2half(host::to<double>({}))",
    "bfloat16": "__float2bfloat16(host::to<float>({}))",
}


@dataclass(frozen=True)
class Parameter:
    """A tensor among the parameters of the header's functions."""

    operand: Operand
    name: str
    type: str
    role: str


class Launcher:
    """Prints the host functions of a header, statement by statement."""

    def __init__(
        self, blueprint: Blueprint, info: ProblemInfo, tables: Sequence[str], labels: Sequence[str]
    ) -> None:
        self._blueprint, self._info, self._tables, self._labels = blueprint, info, tables, labels
        given = (*blueprint.inputs, *blueprint.parameters, *blueprint.outputs)
        inner = [o.name for o in (*blueprint.scratch, *blueprint.kept)]
        inner += [view.name for view in blueprint.tensor_maps]
        sizes = info.dynamic.names if info.dynamic else []
        spaced = [f" {name}" for name in sizes]  # unlike any tensor's name
        self._names = identifiers([*(o.name for o in given), *spaced, *inner])
        self.sizes = {name: self._names[f" {name}"] for name in sizes}
        self._variables: dict[Size | Variable, str] = {v: str(v) for v in Variable}
        self._variables |= {Size(name): spelled for name, spelled in self.sizes.items()}
        every = launches((*blueprint.once, *blueprint.steps))
        self.kernels = list(dict.fromkeys(launch.kernel for launch in every))
        each_call, once = blueprint.tensors(blueprint.steps), blueprint.tensors(blueprint.once)
        self.run_parameters = [self._parameter(o, each_call) for o in given]
        self.prepare_parameters = [self._parameter(o, once) for o in blueprint.parameters]
        by_name = {parameter.operand.name: parameter for parameter in self.run_parameters}
        self.table_parameters = [by_name[name] for name in tables]

    def total_bytes(self, operands: Sequence[Operand]) -> str:
        return "\n         + ".join(f"host::padded({self._bytes(o)})" for o in operands) or "0"

    def refusals(self) -> Iterator[str]:
        """Conditions under which the kernel does not serve the sizes."""
        for size in self._blueprint.dynamic:
            name = self.sizes[size.name]
            yield f"{name} < {size.low} || {name} > {size.high}"
        yield from (f"!({self._cpp(bound)})" for bound in self._blueprint.bounds)

    def run(self) -> Iterator[str]:
        blueprint = self._blueprint
        made = (*blueprint.outputs, *blueprint.scratch)
        yield from self._opening(blueprint.steps, self.run_parameters, made)
        yield from self.table_checks(may_have_changed=False)
        for operand in blueprint.inputs:
            if operand.name in self._labels:
                labels = f"{self._names[operand.name]}, {self._bytes(operand)}"
                yield f"host::refuse_label({IGNORED_LABEL}, {labels}, stream);"
        yield from self._carved("prepared", blueprint.kept)
        yield from self._carved("workspace", blueprint.scratch)
        yield from self._work(blueprint.steps, made)

    def prepare(self) -> Iterator[str]:
        blueprint = self._blueprint
        yield from self._opening(blueprint.once, self.prepare_parameters, ())
        yield from self.table_checks(may_have_changed=True)
        yield from self._carved("prepared", blueprint.kept)
        yield from self._work(blueprint.once, blueprint.kept)

    def table_checks(self, may_have_changed: bool) -> Iterator[str]:
        for place, table in enumerate(self.table_parameters):
            again = str(may_have_changed).lower()
            yield f"known_tables[{place}].require({table.name}, stream, {again});"

    def _parameter(self, operand: Operand, used: set[str]) -> Parameter:
        blueprint, name = self._blueprint, operand.name
        is_used = name in used or name in blueprint.zero
        if operand in blueprint.outputs:
            role, is_written = "output", True
        elif name in (*self._info.updated_inputs, *self._info.checked_buffers):
            role, is_written = "updated in place", True
        elif name in self._info.updated_buffers:
            role, is_written = "may be changed, and how was not checked", True
        else:
            role, is_written = "input" if operand in blueprint.inputs else "parameter", False
        pointer = f"{'' if is_written else 'const '}{TYPES[operand.dtype]}*"
        if name in self._tables:
            role = "must hold the problem's own values" + ("" if is_used else ", or be null")
        elif name in self._labels:
            role += f", with no label of {IGNORED_LABEL}"
        elif not is_used:
            role = "not used, so it may be null"
        return Parameter(operand, self._names[name], pointer, role)

    def _opening(
        self, steps: Steps, parameters: Sequence[Parameter], made: Sequence[Operand]
    ) -> Iterator[str]:
        zeroed = {operand.name for operand in made if operand.name in self._blueprint.zero}
        used = self._blueprint.tensors(steps) | zeroed
        always, tensors = [], self._info.tensors
        for parameter in parameters:
            tensor, name = tensors[parameter.operand.name], parameter.name
            if tensor.name not in used:
                yield f"(void){name};"
            elif self._can_be_empty(tensor):  # then it has no address
                size = self._bytes(parameter.operand)
                yield f"if ({size} > 0) host::require_aligned({{{name}}});"
            else:
                always.append(name)
        if always:
            yield from _wrapped("host::require_aligned({", always, "});")

    def _can_be_empty(self, tensor: TensorInfo) -> bool:
        dynamic = self._info.dynamic
        corners = [tensor.at(dynamic.named(point)) for point in dynamic.corners] if dynamic else []
        return not all(each.numel for each in (tensor, *corners))

    def _carved(self, buffer: str, operands: Sequence[Operand]) -> Iterator[str]:
        if operands:
            yield f"const void* {buffer}Left = {buffer};"
        for operand in operands:
            part = f"host::take({buffer}Left, {self._bytes(operand)})"
            yield f"[[maybe_unused]] void* const {self._names[operand.name]} = {part};"

    def _work(self, steps: Steps, made: Sequence[Operand]) -> Iterator[str]:
        arguments = [argument for launch in launches(steps) for argument in launch.arguments]
        used = {name for a in arguments if isinstance(a, Descriptor) for name in a.maps}
        for view in self._blueprint.tensor_maps:
            if view.name in used:
                yield from self._tensor_map(view)
        for operand in made:
            if operand.name in self._blueprint.zero:
                yield f"queue.zero({self._names[operand.name]}, {self._bytes(operand)});"
        for step in steps:
            yield from self._loop(step) if isinstance(step, Loop) else self._launch(step)

    def _tensor_map(self, view: TensorMap[Formula]) -> Iterator[str]:
        """A function, since it need not be valid at sizes where its launches are skipped."""
        size = DTYPE_BYTES[view.dtype]
        dtype = view.dtype.upper() if view.dtype in _MAP_TYPES else f"UINT{8 * size}"
        lists = {"shape": view.shape, "strides": view.strides, "box": view.box}
        shape, strides, box = (
            f"/*{label}*/ {{{', '.join(map(self._count, sides))}}}"
            for label, sides in lists.items()
        )
        arguments = [
            *(self._names[view.tensor], f"CU_TENSOR_MAP_DATA_TYPE_{dtype}", str(size)),
            *(shape, strides, f"/*offset*/ {self._count(view.offset)}"),
            *(box, f"/*swizzle*/ {self._count(view.swizzle)}"),
        ]
        call = _wrapped("return host::tensor_map(", arguments, ");")
        yield from _block(f"const auto {self._names[view.name]} = [&] ", call, "};")

    def _loop(self, loop: Loop) -> Iterator[str]:
        count = self._count(loop.count)
        count = count if count.isdecimal() else f"host::Int({count})"
        body = (line for launch in loop.launches for line in self._launch(launch))
        yield from _block(f"for (host::Int step = 0; step < {count}; ++step) ", body)

    def _launch(self, launch: Launch) -> Iterator[str]:
        values = (*launch.grid, *(part for a in launch.flat_arguments for part in _formulas(a)))
        body = [*self._kernel(launch)]
        for capacity in (Variable.MAX_BLOCKS, Variable.MAX_CLUSTERS):
            if capacity in variables(*values):
                body.append(f"const host::Int {capacity} = kernel.{capacity}();")
        grid, arguments = self._dims(launch.grid), list(map(self._argument, launch.arguments))
        if _is_open(launch.grid):  # where it is empty, the arguments need not have values
            call = _wrapped("queue.launch(", ["kernel", "grid", *arguments], ");")
            body += _block(f"if (const dim3 grid = {grid}; host::volume(grid)) ", call)
        else:
            body += _wrapped("queue.launch(", ["kernel", grid, *arguments], ");")
        opening = "" if is_known(launch.when) else f"if ({self._cpp(launch.when)}) "
        first, *rest = _block(opening, body)
        yield from (f"{first}  // {launch.kernel}", *rest)

    def _kernel(self, launch: Launch) -> Iterator[str]:
        mode = (
            "cooperative" if launch.cooperative else "overlapping" if launch.overlap else "ordinary"
        )
        function = f"device::kerneltui_kernel_{self.kernels.index(launch.kernel)}()"
        arguments = [function, f"/*block*/ {self._dims(launch.block)}"]
        if launch.shared or launch.cluster or mode != "ordinary":
            arguments += [f"/*shared*/ {self._count(launch.shared)}", f"host::{mode}"]
        if launch.cluster:
            arguments.append(f"/*cluster*/ {self._dims(launch.cluster)}")
        return _wrapped("const host::Kernel kernel(", arguments, ");")

    def _argument(self, argument: Argument) -> str:
        if isinstance(argument, Number):
            form = _NARROW_FLOATS.get(argument.dtype, f"host::to<{TYPES[argument.dtype]}>({{}})")
            return form.format(self._cpp(argument.value))
        if isinstance(argument, PointerTable):
            pointers = ", ".join(map(self._argument, argument.pointers))
            return f"host::PointerTable<{len(argument.pointers)}>{{{{{pointers}}}}}"
        if isinstance(argument, Descriptor):
            maps = [f"{self._names[name]}()" for name in argument.maps]
            if isinstance(argument.choice, int):
                return maps[argument.choice]
            return chosen(f"({self._cpp(argument.choice)})", maps, "(host::fail(), CUtensorMap{})")
        # The bytes of a plain nullptr need not be zeros.
        names = [self._names[name] if name else "(void*)nullptr" for name in argument.tensors]
        if isinstance(argument.choice, int):
            address = names[argument.choice]
        else:
            address = f"host::pick({self._cpp(argument.choice)}, {{{', '.join(names)}}})"
        return f"host::at({address}, {self._cpp(argument.offset)})" if argument.offset else address

    def _bytes(self, operand: Operand) -> str:
        """Each side is checked alone, since two negative ones would make a fine product."""
        known = DTYPE_BYTES[operand.dtype]
        for side in operand.shape:
            known *= side if isinstance(side, int) else 1
        sides = [self._count(side) for side in operand.shape if not isinstance(side, int)]
        return " * ".join([*sides, str(known)])

    def _dims(self, sides: Sequence[Formula]) -> str:
        while len(sides) > 1 and sides[-1] == 1:
            sides = sides[:-1]
        return f"{'host::dims' if _is_open(sides) else 'dim3'}({', '.join(map(self._cpp, sides))})"

    def _count(self, formula: Formula) -> str:
        is_known = isinstance(formula, int) and formula >= 0
        return self._cpp(formula) if is_known else f"host::count({self._cpp(formula)})"

    def _cpp(self, formula: Formula) -> str:
        return cpp(formula, self._variables)


def _is_open(sides: Sequence[Formula]) -> bool:
    return not all(isinstance(side, int) and 0 <= side < 2**31 for side in sides)


def _formulas(argument: Number | Pointer | Descriptor) -> tuple[Formula, ...]:
    if isinstance(argument, Number):
        return (argument.value,)
    return (
        (argument.choice,)
        if isinstance(argument, Descriptor)
        else (argument.choice, argument.offset)
    )


def _block(opening: str, body: Iterable[str], closing: str = "}") -> Iterator[str]:
    yield from (f"{opening}{{", *(f"  {line}" for line in body), closing)


def _wrapped(opening: str, items: Sequence[str], closing: str) -> Iterator[str]:
    line = opening + items[0]
    for item in items[1:]:
        if len(line) + len(item) > _WIDTH:
            yield f"{line},"
            line = f"    {item}"
        else:
            line += f", {item}"
    yield line + closing
