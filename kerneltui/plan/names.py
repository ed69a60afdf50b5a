"""The names that a plan's expressions can use."""

from kerneltui.plan.formulas import Formula, Size, operation, product
from kerneltui.plan.symbols import Symbol, View
from kerneltui.records.card import Card
from kerneltui.records.problem import ProblemInfo, TensorInfo


def problem_names(info: ProblemInfo, card: Card) -> dict[str, Symbol]:
    tensors = {name: view_of(tensor, info) for name, tensor in info.tensors.items()}
    return {
        "SM_COUNT": card.sm_count,
        "SHARED_MAX": card.shared_max,
        **info.scalars,
        **tensors,
        **{alias: tensors[name] for alias, name in info.aliases.items()},
    }


def view_of(tensor: TensorInfo, info: ProblemInfo) -> View[Formula]:
    shape: list[Formula] = list(tensor.shape)
    if info.dynamic:
        for axis, extent in tensor.extents.items():
            length = operation("+", product(Size(info.dynamic.name), extent.scale), extent.offset)
            shape[axis] = operation("//", length, extent.divisor) if extent.divisor > 1 else length
    return View(tensor.name, tensor.dtype, tuple(shape), 0)


def name_lines(info: ProblemInfo) -> list[str]:
    """The problem's names, one a line, for people and for prompts."""

    def line(tensor: TensorInfo, role: str) -> str:
        if tensor.name in info.updated_inputs:
            role += ", updated in place"
        elif tensor.name in info.checked_buffers:
            role = "buffer, updated in place"
        elif tensor.name in info.updated_buffers:
            role = "buffer; a kernel need not update it"
        return f"{tensor.name}: {tensor.dtype} [{', '.join(_axes(tensor, info))}] ({role})"

    return [
        *(line(tensor, "input") for tensor in info.inputs),
        *(line(tensor, "parameter") for tensor in info.parameters),
        *(line(tensor, "output") for tensor in info.outputs),
        *(f"{alias}: the same tensor as {name}" for alias, name in info.aliases.items()),
        *(f"{name} = {value!r}" for name, value in info.scalars.items()),
        *_range_lines(info),
    ]


def _axes(tensor: TensorInfo, info: ProblemInfo) -> list[str]:
    axes = [str(length) for length in tensor.shape]
    if info.dynamic:
        for axis, extent in tensor.extents.items():
            axes[axis] = extent.spelled(info.dynamic.name)
    return axes


def _range_lines(info: ProblemInfo) -> list[str]:
    if not (dynamic := info.dynamic):
        return []
    readings = (
        f" as {tensor.name}.shape[{axis}]"
        for tensor in info.inputs
        for axis, extent in tensor.extents.items()
        if extent.spelled(dynamic.name) == dynamic.name
    )
    return [
        f"{dynamic.name} is any size from {dynamic.low} to {dynamic.high}; "
        f"a plan reads it{next(readings, ' from those shapes')}, and never in a macro"
    ]
