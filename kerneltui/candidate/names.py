"""The names that a plan's expressions can use."""

from dataclasses import dataclass

from kerneltui.records.card import Card
from kerneltui.records.problem import ProblemInfo, Scalar, TensorInfo


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor before it has an address. Lists are outermost first, in elements."""

    tensor: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    box: tuple[int, ...]
    swizzle: int


Value = Scalar | None | TensorInfo | TensorMap | tuple["Value", ...]


def problem_names(info: ProblemInfo, card: Card) -> dict[str, Value]:
    tensors = info.tensors
    return {
        "SM_COUNT": card.sm_count,
        "SHARED_MAX": card.shared_max,
        **info.scalars,
        **tensors,
        **{alias: tensors[name] for alias, name in info.aliases.items()},
    }


def name_lines(info: ProblemInfo) -> list[str]:
    """The problem's names, one a line, for people and for prompts."""

    def line(tensor: TensorInfo, role: str) -> str:
        if tensor.name in info.updated_inputs:
            role += ", updated in place"
        elif tensor.name in info.updated_buffers:
            role = "buffer; a kernel need not update it"
        return f"{tensor.name}: {tensor.dtype} {list(tensor.shape)} ({role})"

    return [
        *(line(tensor, "input") for tensor in info.inputs),
        *(line(tensor, "parameter") for tensor in info.parameters),
        *(line(tensor, "output") for tensor in info.outputs),
        *(f"{alias}: the same tensor as {name}" for alias, name in info.aliases.items()),
        *(f"{name} = {value!r}" for name, value in info.scalars.items()),
    ]
