"""The problem file that a definition and its workloads amount to."""

import ast
import keyword
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kerneltui.problem.definitions import stored
from kerneltui.problem.definitions.axes import Axes, Row, row_of
from kerneltui.problem.definitions.draws import random_input
from kerneltui.problem.definitions.schema import (
    Definition,
    Given,
    Operand,
    Stored,
    VariableAxis,
    Workload,
    read_definition,
)
from kerneltui.problem.dynamic import MOST_TIMED, WEIGHT
from kerneltui.records.errors import UserError
from kerneltui.records.problem import DTYPE_BYTES, PythonSource, Scalar
from kerneltui.records.sizes import Point, ascending

_EMULATED_BYTES = 1 << 18
_OWN_NAMES = {
    *("self", "out", "torch", "run", "generate", "made", "workload", "workload_at", "unpacked"),
    *("results", "Model", "get_inputs", "OUTPUTS", "EMULATOR_SHAPES", "isinstance", "zip"),
    *("dict", "list", "tuple", "float", "__debug__"),
}
_MODEL = """

OUTPUTS = {{{outputs}}}


class Model(torch.nn.Module):
    def forward(self, {inputs}):
        results = run({inputs})
        if isinstance(results, dict):
            results = [results[name] for name in OUTPUTS]
        elif not isinstance(results, (tuple, list)):
            results = [results]
        results = [each.to(dtype) for each, dtype in zip(results, OUTPUTS.values(), strict=True)]
        return {returned}

"""


def problem_files(path: Path, fixed: Mapping[str, str]) -> PythonSource:
    """`fixed` are the values of `--set`."""
    definition, workloads = read_definition(path)
    try:
        _check_operands(definition, workloads)
        return _Writer(path, _fitted_to_reference(definition), workloads, fixed).source()
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


class _Writer:
    def __init__(
        self,
        path: Path,
        definition: Definition,
        workloads: Sequence[Workload],
        fixed: Mapping[str, str],
    ) -> None:
        self._path, self._definition = path, definition
        self._set = {
            name: value
            for name in (*definition.axes, *definition.inputs)
            if (value := _number(fixed.get(self._spelled(name), ""))) is not None
        }
        self._workloads = self._chosen(workloads)
        lengths = {n: int(value) for n, value in self._set.items() if n in definition.axes}
        variable = [n for n, axis in definition.axes.items() if isinstance(axis, VariableAxis)]
        self._rows = [
            row_of(definition, {n: w.axes[n] for n in variable if n in w.axes} | lengths)
            for w in self._workloads
        ]
        self._axes = Axes(definition, self._rows, in_steps=False)
        self._types = {
            name: {w.source(name).type for w in self._workloads} for name in definition.inputs
        }
        self._is_generated = any("custom" in types for types in self._types.values())
        self._looked_up = self._axes.hidden if self._is_generated else []
        self._has_tables = bool(self._looked_up) or any(
            "safetensors" in types for types in self._types.values()
        )
        bounds = self._axes.bounds()
        self._is_listed = bounds is None or self._has_tables or self._generates_indices()
        if not self._is_listed:
            self._axes = Axes(definition, self._rows, in_steps=True)
        self._keys = [n for n in (*variable, *self._axes.sizes) if n in definition.axes]
        self._keys = [n for n in dict.fromkeys(self._keys) if n not in self._axes.hidden]

    def source(self) -> PythonSource:
        lines = [*self._opening(), "", *self._constants(), *self._dynamic()]
        text = "\n".join([*lines, self._model(), *self._get_inputs(), ""])
        files = {"problem.py": text, "definition.py": self._definition.reference}
        if self._has_tables:
            files[f"{stored.MODULE}.py"] = self._tables()
        return PythonSource(main="problem.py", files=files)

    def _spelled(self, name: str) -> str:
        is_taken = name in _OWN_NAMES or keyword.iskeyword(name) or name.startswith("DYNAMIC")
        is_taken |= name == WEIGHT and name in self._definition.axes
        return f"{name}_" if is_taken else name

    def _python(self, formula: str) -> str:
        return re.sub(r"\w+", lambda word: self._spelled(word[0]), formula)

    def _chosen(self, workloads: Sequence[Workload]) -> Sequence[Workload]:
        """Those that have a value which is set. If none has, all take that value."""
        for name, value in self._set.items():
            pairs = ((workload, _given(workload, name)) for workload in workloads)
            workloads = [w for w, n in pairs if n is not None and _same(n, value)] or workloads
        return workloads

    def _opening(self) -> Iterator[str]:
        definition = self._definition
        operands = (*definition.inputs.items(), *definition.outputs.items())
        about = [
            "\n".join(filter(None, (definition.name, definition.description))),
            "\n".join(f"{name}: {each.description}" for name, each in operands if each.description),
            "\n".join(f"It holds that {text}." for text in definition.constraints),
        ]
        docstring = ast.Expr(ast.Constant("\n\n".join(filter(None, about)) + "\n"))
        yield from (ast.unparse(ast.Module([docstring], [])), "", "import torch")
        if self._is_generated:
            yield f"from definition import {definition.custom_inputs_entrypoint} as generate"
        yield "from definition import run"
        if self._has_tables:
            yield f"from {stored.MODULE} import unpacked, workload_at"

    def _constants(self) -> Iterator[str]:
        largest = self._points().index(ascending(self._points())[-1])
        for name, column in self._axes.sizes.items():
            yield f"{self._spelled(name)} = {column[largest]}"
        for name, formula in self._axes.formulas.items():
            yield f"{self._spelled(name)} = {self._python(formula)}"
        for name in self._scalars():
            value = self._scalar(name)
            text = repr(value) if math.isfinite(value) else f'float("{value}")'
            yield f"{self._spelled(name)} = {text}"

    def _scalars(self) -> list[str]:
        """The numbers among the inputs that no generator makes."""
        return [
            name
            for name, operand in self._definition.inputs.items()
            if operand.shape is None or "scalar" in self._types[name]
            if "custom" not in self._types[name] or name in self._workloads[0].axes
        ]

    def _scalar(self, name: str) -> Scalar:
        if name in self._set:
            return self._set[name]
        values = Counter(v for w in self._workloads if (v := _given(w, name)) is not None)
        dtype = self._definition.inputs[name].dtype
        unstated = True if dtype == "bool" else 1 if "int" in dtype else 0.5
        usual = values.most_common(1)[0][0] if values else unstated
        if not all(_same(value, usual) for value in values):
            listed = ", ".join(str(value) for value, _ in values.most_common(4))
            raise UserError(
                f"The number {name} differs between workloads ({listed}), and a kernel is judged "
                f"for one value. Choose those with one, as in --set {self._spelled(name)}={usual}."
            )
        return usual

    def _points(self) -> list[Point]:
        columns = self._axes.sizes.values()
        return [Point(column[n] for column in columns) for n in range(len(self._rows))]

    def _dynamic(self) -> Iterator[str]:
        if not self._axes.sizes:
            return
        names, weights = [*map(self._spelled, self._axes.sizes)], _weights(self._points())
        columns = zip(names, self._axes.sizes.values(), strict=True)
        yield f"\nDYNAMIC = {[f'{name}={min(own)}..{max(own)}' for name, own in columns]}"
        yield "DYNAMIC_SIZES = ["
        for point, weight in weights.items():
            listed = dict(zip(names, point, strict=True)) | ({WEIGHT: weight} if weight > 1 else {})
            yield f"    {listed},"
        yield "]"
        if self._is_listed:
            yield "DYNAMIC_LISTED_ONLY = True  # other sizes may have no valid inputs"
        elif bounds := self._axes.bounds():
            yield f"DYNAMIC_BOUND = {[*map(self._python, bounds)]}"
        yield "DYNAMIC_SHAPES = {"
        for name, operand in self._tensors():
            if all(shape := self._axes.shape(operand)):
                yield f"    {name!r}: {[self._python(str(length)) for length in shape]},"
        yield "}"
        held = dict(zip(self._points(), map(self._held_bytes, self._rows), strict=True))
        by_bytes = sorted(weights, key=held.__getitem__)
        small = [p for p in by_bytes if held[p] <= held[by_bytes[0]] + _EMULATED_BYTES][-1]
        yield f"EMULATOR_SHAPES = {dict(zip(names, small, strict=True))}"

    def _generates_indices(self) -> bool:
        """A generator of offsets or indices is written for its workloads' sizes."""
        inputs = self._definition.inputs.items()
        return any(o.shape and "int" in o.dtype and "custom" in self._types[n] for n, o in inputs)

    def _tensors(self) -> Iterator[tuple[str, Operand]]:
        """By the names that a plan gives them."""
        inputs, outputs = self._definition.inputs, self._definition.outputs
        yield from ((self._spelled(name), each) for name, each in inputs.items() if each.shape)
        for place, each in enumerate(outputs.values()):
            yield f"out[{place}]" if len(outputs) > 1 else "out", each

    def _held_bytes(self, row: Row) -> int:
        return sum(math.prod(_shape(o, row)) * DTYPE_BYTES[o.dtype] for _, o in self._tensors())

    def _model(self) -> str:
        outputs = self._definition.outputs
        return _MODEL.format(
            outputs=", ".join(f"{name!r}: torch.{each.dtype}" for name, each in outputs.items()),
            inputs=", ".join(map(self._spelled, self._definition.inputs)),
            returned="tuple(results)" if len(outputs) > 1 else "results[0]",
        )

    def _get_inputs(self) -> Iterator[str]:
        yield "def get_inputs():"
        if self._has_tables:
            yield f"    workload = workload_at({', '.join(map(self._spelled, self._keys))})"
        if self._is_generated:
            known = [n for n in self._definition.axes if n not in self._looked_up]
            values = [f"{name!r}: {self._spelled(name)}" for name in (*known, *self._scalars())]
            values += [f"{name!r}: workload[{name!r}]" for name in self._looked_up]
            yield f"    made = generate({{{', '.join(values)}}}, torch.empty(0).device)"
        yield "    return ["
        for name, operand in self._definition.inputs.items():
            yield f"        {self._input(name, operand)},  # {name}"
        yield "    ]"

    def _input(self, name: str, operand: Operand) -> str:
        if name in self._scalars():
            return self._spelled(name)
        types, axes = self._types[name], [*map(self._spelled, operand.shape or ())]
        unpacked = f"unpacked(workload[{name!r}], [{', '.join(axes)}], torch.{operand.dtype})"
        if types == {"safetensors"}:
            return unpacked
        by_role = not self._workloads[0].is_traced
        drawn = (
            f"made[{name!r}]" if "custom" in types else random_input(name, operand, axes, by_role)
        )
        return (
            f"{unpacked} if {name!r} in workload else {drawn}" if "safetensors" in types else drawn
        )

    def _tables(self) -> str:
        blobs, timed, rows = stored.Blobs(self._path), _weights(self._points()), []
        for workload, row, point in zip(self._workloads, self._rows, self._points(), strict=True):
            if point not in timed:
                continue
            values: dict[str, int | bytes] = {name: row[name] for name in self._looked_up}
            for name, operand in self._definition.inputs.items():
                if isinstance(source := workload.source(name), Stored):
                    values[name] = blobs.packed(name, source, _shape(operand, row), operand.dtype)
            rows.append((tuple(row[name] for name in self._keys), values))
        return stored.tables_text(rows)


def _check_operands(definition: Definition, workloads: Iterable[Workload]) -> None:
    for name, operand in (*definition.inputs.items(), *definition.outputs.items()):
        if operand.dtype not in DTYPE_BYTES:
            raise UserError(f"{name} is {operand.dtype}, a type that kerneltui cannot judge.")
        for axis in operand.shape or ():
            if axis not in definition.axes and not re.fullmatch("0|[1-9][0-9]{0,11}", axis):
                raise UserError(f"The shape of {name} has {axis!r}, which is not among the axes.")
        if operand.shape is None and name in definition.axes:
            raise UserError(f"{name} is both an axis and a number among the inputs. Rename one.")
    if numbers := [name for name, operand in definition.outputs.items() if operand.shape is None]:
        raise UserError(f"The output {numbers[0]} is a Python number, and a kernel writes tensors.")
    if not any(operand.shape is not None for operand in definition.inputs.values()):
        raise UserError("No input is a tensor, so a kernel that stores the result would pass.")
    for name, source in (pair for workload in workloads for pair in workload.inputs.items()):
        if source.type == "custom" and not definition.custom_inputs_entrypoint:
            raise UserError(
                f"{name!r} is a custom input, and there is no custom_inputs_entrypoint."
            )


def _fitted_to_reference(definition: Definition) -> Definition:
    """Operands go by position. Where the JSON's keys were sorted, `run` still has their order."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(definition.reference)
    except (SyntaxError, ValueError, RecursionError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise UserError(f"Its reference{line} is not valid Python: {error.args[0]}.") from None
    if any(getattr(node, "attr", "").startswith("float4") for node in ast.walk(tree)):
        raise UserError("Its reference computes in FP4, a type that kerneltui cannot judge.")
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for name in filter(None, ("run", definition.custom_inputs_entrypoint)):
        if name not in functions:
            raise UserError(f"Its reference defines no {name}().")
    returned = getattr(getattr(functions["run"].body[-1], "value", None), "elts", [])
    orders = {
        "inputs": [parameter.arg for parameter in functions["run"].args.args],
        "outputs": [ast.unparse(result) for result in returned],
    }
    for field, names in orders.items():
        if sorted(names) == sorted(operands := getattr(definition, field)):
            definition = definition.model_copy(update={field: {n: operands[n] for n in names}})
    return definition


def _weights(points: Sequence[Point]) -> dict[Point, int]:
    """How many workloads each timed point stands for. Past the limit, neighbours in size share."""
    counts, ordered = Counter(points), ascending(points)
    step = max(1, (len(ordered) - 1) / (MOST_TIMED - 1))
    weights = Counter[Point]()
    for place, point in enumerate(ordered):
        weights[ordered[round(round(place / step) * step)]] += counts[point]
    return weights


def _shape(operand: Operand, row: Row) -> list[int]:
    return [row[axis] if axis in row else int(axis) for axis in operand.shape or ()]


def _given(workload: Workload, name: str) -> Scalar | None:
    source = workload.source(name)
    return source.value if isinstance(source, Given) else workload.axes.get(name)


def _number(text: str) -> Scalar | None:
    with suppress(ValueError, SyntaxError):
        if isinstance(value := ast.literal_eval(text), int | float):
            return value
    return None


def _same(first: Scalar, second: Scalar) -> bool:
    """Traces record one scale both in float32 and in float64."""
    is_float = isinstance(first, float) and isinstance(second, float)
    return math.isclose(first, second, rel_tol=1e-7) if is_float else first == second
