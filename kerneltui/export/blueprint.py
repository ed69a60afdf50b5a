"""A compiled plan for every size of its problem, in terms that suit any language's launcher."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kerneltui.export.formulas import Formula

Sides = tuple[Formula, ...]


@dataclass(frozen=True)
class Range:
    name: str
    low: int
    high: int
    tensor: str
    axis: int
    size: Formula  # gives the size, if that axis's length is put for SIZE


@dataclass(frozen=True)
class Operand:
    name: str  # as the plan spells it
    dtype: str
    shape: Sides


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor before it has an address. Lists are outermost first, in elements."""

    name: str
    tensor: str
    dtype: str
    shape: Sides
    strides: Sides
    offset: Formula
    box: Sides
    swizzle: Formula


@dataclass(frozen=True)
class Number:
    dtype: str  # of the kernel's parameter
    value: Formula


@dataclass(frozen=True)
class Pointer:
    """The address of `tensors[choice]`, plus `offset` bytes. None is a null pointer."""

    tensors: tuple[str | None, ...]
    choice: Formula = 0
    offset: Formula = 0


@dataclass(frozen=True)
class Descriptor:
    """The tensor map named `maps[choice]`, by value."""

    maps: tuple[str, ...]
    choice: Formula = 0


Argument = Number | Pointer | Descriptor


@dataclass(frozen=True)
class Launch:
    """Skipped if `when` is false or a side of `grid` is 0. Then nothing else may be evaluated."""

    kernel: str  # as the plan spells it
    symbol: str
    when: Formula
    grid: Sides
    block: Sides
    shared: Formula
    cluster: tuple[int, int, int] | None
    cooperative: bool
    overlap: bool  # to be ignored in the first launch that runs, which follows others' work
    arguments: tuple[Argument, ...]
    types: tuple[str, ...]  # of the kernel's parameters, in C++


@dataclass(frozen=True)
class Loop:
    count: Formula
    launches: tuple[Launch, ...]


@dataclass(frozen=True)
class Blueprint:
    dynamic: Range | None
    inputs: tuple[Operand, ...]
    parameters: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    scratch: tuple[Operand, ...]
    kept: tuple[Operand, ...]  # the scratch that `once` fills, and that lives across calls
    zero: tuple[str, ...]  # cleared before each call
    tensor_maps: tuple[TensorMap, ...]
    once: tuple[Launch | Loop, ...]
    steps: tuple[Launch | Loop, ...]

    def tensors(self, steps: Iterable[Launch | Loop]) -> set[str]:
        """Those that these steps may be given, directly or through a tensor map."""
        mapped = {view.name: view.tensor for view in self.tensor_maps}
        names: set[str | None] = set()
        for launch in launches(steps):
            for argument in launch.arguments:
                if isinstance(argument, Pointer):
                    names.update(argument.tensors)
                elif isinstance(argument, Descriptor):
                    names.update(mapped[name] for name in argument.maps)
        return {name for name in names if name}


def launches(steps: Iterable[Launch | Loop]) -> Iterator[Launch]:
    for step in steps:
        yield from step.launches if isinstance(step, Loop) else [step]
