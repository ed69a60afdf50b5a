"""The types in which plan.py states a kernel's tensors and launches."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

# A number, or a function of how many blocks and clusters of a launch fit on the card at once.
Formula = float | Callable[[int, int], float]


def cdiv(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@dataclass(frozen=True)
class Operand:
    name: str  # as `forward` spells it
    dtype: torch.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Number:
    dtype: str  # NumPy's name for the type of the kernel's parameter
    value: Formula


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor before it has an address. Lists are outermost first, in elements."""

    tensor: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    box: tuple[int, ...]
    swizzle: int


@dataclass(frozen=True)
class Launch:
    symbol: str
    grid: tuple[Formula, Formula, Formula]
    block: tuple[int, int, int]
    arguments: tuple[str | Number | TensorMap, ...]  # a name stands for that tensor's address
    shared: int = 0  # dynamic bytes
    cluster: tuple[int, int, int] | None = None
    cooperative: bool = False


@dataclass(frozen=True)
class Card:
    name: str
    capability: int  # 90 for sm_90
    sm_count: int


@dataclass(frozen=True)
class Plan:
    op_name: str
    card: Card
    eval_mode: bool
    inputs: tuple[Operand, ...]
    parameters: tuple[Operand, ...]  # and buffers
    outputs: tuple[Operand, ...]
    scratch: tuple[Operand, ...]
    zero: tuple[str, ...]
    updated_inputs: tuple[str, ...]
    updated_buffers: tuple[str, ...]  # the reference changes them, and the kernel need not
    aliases: dict[str, str]  # a second name of a shared parameter -> its first
    launches: tuple[Launch, ...]
    sha256: dict[str, str]  # of the files that were verified together
