"""What plan.py's formulas are made of."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

T = TypeVar("T")

Sizes = dict[str, int]  # the dynamic sizes, by name
Point = tuple[tuple[str, int], ...]  # their items, as a key


class At(NamedTuple):
    """Where a formula is evaluated."""

    sizes: Sizes
    step: int = 0  # of a loop
    max_blocks: int = 0  # how many of a launch fit on the card at once
    max_clusters: int = 0


Formula: TypeAlias = T | Callable[[At], T]


def value(formula: Formula[T], at: At) -> T:
    return formula(at) if callable(formula) else formula


def whole(number: float) -> int:
    if number < 0 or number != int(number):
        fail()
    return int(number)


def cdiv(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def checked_index(index: int, length: int) -> int:
    return index if isinstance(index, int) and 0 <= index < length else fail()


def pick(index: int, *options: Any) -> Any:
    """An option that is a function is called only if it is picked."""
    option = options[index] if 0 <= index < len(options) else fail
    return option() if callable(option) else option


def fail() -> NoReturn:
    raise ValueError("a formula of the launch plan has no usable value")
