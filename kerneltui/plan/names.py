"""The names that a plan's expressions can use."""

from collections.abc import Iterator

from kerneltui.plan.formulas import Formula, Size, operation, product
from kerneltui.plan.symbols import Symbol, View
from kerneltui.records.arithmetic import fold
from kerneltui.records.card import Card
from kerneltui.records.problem import ProblemInfo, TensorInfo


def problem_names(info: ProblemInfo, card: Card) -> dict[str, Symbol]:
    tensors = {name: view_of(tensor) for name, tensor in info.tensors.items()}
    return {
        "SM_COUNT": card.sm_count,
        "SHARED_MAX": card.shared_max,
        **info.scalars,
        **tensors,
        **{alias: tensors[name] for alias, name in info.aliases.items()},
    }


def formula_of(text: str) -> Formula:
    """An extent or a bound."""
    return fold(text, lambda leaf: Size(leaf) if isinstance(leaf, str) else leaf, _applied)


def _applied(operator: str, left: Formula, right: Formula) -> Formula:
    return product(left, right) if operator == "*" else operation(operator, left, right)


def view_of(tensor: TensorInfo) -> View[Formula]:
    extents = {axis: formula_of(extent) for axis, extent in tensor.extents.items()}
    shape = tuple(extents.get(axis, length) for axis, length in enumerate(tensor.shape))
    return View(tensor.name, tensor.dtype, shape, 0)


def name_lines(info: ProblemInfo) -> list[str]:
    """The problem's names, one a line, for people and for prompts."""

    def line(tensor: TensorInfo, role: str) -> str:
        if tensor.name in info.updated_inputs:
            role += ", updated in place"
        elif tensor.name in info.checked_buffers:
            role = "buffer, updated in place"
        elif tensor.name in info.updated_buffers:
            role = "buffer; a kernel need not update it"
        return f"{tensor.name}: {tensor.dtype} [{', '.join(tensor.axes)}] ({role})"

    return [
        *(line(tensor, "input") for tensor in info.inputs),
        *(line(tensor, "parameter") for tensor in info.parameters),
        *(line(tensor, "output") for tensor in info.outputs),
        *(f"{alias}: the same tensor as {name}" for alias, name in info.aliases.items()),
        *(f"{name} = {value!r}" for name, value in info.scalars.items()),
        *_range_lines(info),
    ]


def _range_lines(info: ProblemInfo) -> Iterator[str]:
    if not (dynamic := info.dynamic):
        return
    for each in dynamic.ranges:
        readings = (
            f"it as {tensor.name}.shape[{axis}]"
            for tensor in info.inputs
            for axis, extent in tensor.extents.items()
            if extent == each.name
        )
        yield (
            f"{each.name} is any size from {each.low} to {each.high}; "
            f"a plan reads {next(readings, 'it from those shapes')}, and never in a macro"
        )
    yield from (f"{bound} always holds" for bound in dynamic.bounds)
    if dynamic.listed_only:
        yield f"only these occur: {dynamic.label} = {', '.join(map(str, dynamic.timed))}"
