"""The types in which plan.py states a kernel's tensors and launches."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field

import torch

from .formulas import Formula, Sizes

Sides = Formula[tuple[int, ...]]


@dataclass(frozen=True)
class Range:
    """A dynamic size, and the axis of an input that tells it."""

    name: str
    low: int
    high: int
    tensor: str
    axis: int
    size: Callable[[int, Sizes], int]  # from that axis's length, and the sizes before it


@dataclass(frozen=True)
class Operand:
    """A tensor that the kernel takes or makes."""

    name: str  # as `forward` spells it
    dtype: torch.dtype
    shape: Sides
    spelled: str = ""  # for messages, if the shape is a formula


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor before it has an address. Lists are outermost first, in elements."""

    tensor: str
    dtype: torch.dtype
    shape: Sides
    strides: Sides
    offset: Formula[int]
    box: Sides
    swizzle: Formula[int]


@dataclass(frozen=True)
class Number:
    """A scalar argument, with its C type."""

    dtype: str  # of the kernel's parameter
    value: Formula[float]


@dataclass(frozen=True)
class Pointer:
    """The address of `tensors[choice]`, plus `offset` bytes. None is a null pointer."""

    tensors: tuple[str | None, ...]
    choice: Formula[int] = 0
    offset: Formula[int] = 0


@dataclass(frozen=True)
class Descriptor:
    """The tensor map named `maps[choice]`."""

    maps: tuple[str, ...]
    choice: Formula[int] = 0


Address = str | Pointer | None  # a name stands for that tensor's address


@dataclass(frozen=True)
class PointerTable:
    """Several addresses in one struct, by value."""

    pointers: tuple[Address, ...]


Argument = Address | Number | Descriptor | PointerTable


@dataclass(frozen=True)
class Launch:
    """One launch of a kernel."""

    symbol: str
    grid: Sides
    block: Sides
    arguments: tuple[Argument, ...]
    when: Formula[float] = True
    shared: Formula[int] = 0  # dynamic bytes
    cluster: tuple[int, int, int] | None = None
    cooperative: bool = False
    overlap: bool = False  # it may start before the launch ahead of it has ended


@dataclass(frozen=True)
class Loop:
    """Launches that are repeated in turn."""

    count: Formula[int]
    launches: tuple[Launch, ...]


@dataclass(frozen=True)
class Card:
    """A model of GPU."""

    name: str
    capability: int  # 90 for sm_90
    sm_count: int

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability}, {self.sm_count} SMs)"


@dataclass(frozen=True)
class Plan:
    """All the tensors and launches of one kernel."""

    op_name: str
    folder: str  # of its files, within the package
    card: Card  # on which it was verified
    sm_counts: Container[int]  # of the cards of that architecture that may run it
    eval_mode: bool
    inputs: tuple[Operand, ...]
    steps: tuple[Launch | Loop, ...]
    sha256: dict[str, str]  # of the files that were verified together
    dynamic: tuple[Range, ...] = ()
    bounds: dict[str, Callable[[Sizes], bool]] = field(default_factory=dict)  # by their text
    top: Sizes = field(default_factory=dict)  # the sizes at which a GPU first tries the plan
    parameters: tuple[Operand, ...] = ()  # and buffers
    outputs: tuple[Operand, ...] = ()
    scratch: tuple[Operand, ...] = ()
    zero: tuple[str, ...] = ()
    updated_inputs: tuple[str, ...] = ()
    updated_buffers: tuple[str, ...] = ()  # the reference changes them, and the kernel need not
    checked_buffers: tuple[str, ...] = ()  # the kernel changes them as the reference does
    assumed: tuple[str, ...] = ()  # the kernel may have their values built in
    older_judge: bool = False  # it did not say what is assumed, so `assumed` may list too much
    assumed_labels: tuple[str, ...] = ()  # inputs in which the kernel does not ignore -100
    unused: tuple[str, ...] = ()  # no launch of `steps` is given them
    needs_grad: bool = False  # the reference calls autograd, and does not switch it on itself
    aliases: dict[str, str] = field(default_factory=dict)  # a shared parameter's second name
    tensor_maps: dict[str, TensorMap] = field(default_factory=dict)
    once: tuple[Launch | Loop, ...] = ()  # they run again only when `packed` have changed
    packed: tuple[str, ...] = ()  # the parameters that `once` reads
    kept: tuple[Operand, ...] = ()  # the scratch that `once` fills

    @property
    def has_assumptions(self) -> bool:
        """About values, which a call must check."""
        return bool(self.assumed or self.assumed_labels)

    @property
    def mutated(self) -> tuple[str, ...]:
        return (*self.updated_inputs, *self.checked_buffers)
