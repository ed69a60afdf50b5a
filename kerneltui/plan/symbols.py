"""What a plan's expression stands for: a number, a tensor, a tensor map, or a choice of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from kerneltui.plan import formulas, limits
from kerneltui.plan.formulas import FAIL, Complaint, Formula, Point, evaluate, is_failure, operation
from kerneltui.records.problem import Scalar

Number = TypeVar("Number", bound=Formula, covariant=True)  # a formula, or an int once evaluated


@dataclass(frozen=True)
class View(Generic[Number]):
    """A tensor, or a slice of one with its leading axes indexed: `x[t]`."""

    tensor: str
    dtype: str
    shape: tuple[Number, ...]
    offset: Number  # in bytes
    is_slice: bool = False


@dataclass(frozen=True)
class TensorMap(Generic[Number]):
    """A TMA descriptor before it has an address. Lists are outermost first, in elements."""

    name: str
    tensor: str
    dtype: str
    shape: tuple[Number, ...]
    strides: tuple[Number, ...]
    offset: Number
    box: tuple[Number, ...]
    swizzle: Number


@dataclass(frozen=True)
class Choice:
    """One of several things that are not all numbers. `operator` is `if` or `pick`."""

    operator: str
    selector: Formula
    options: tuple["Symbol", ...]
    complaint: Complaint  # if the selector picks none
    place: Formula  # of the option that is chosen
    depth: int


@dataclass(frozen=True)
class Prefix:
    """The start of a longer name, such as `self.net[0]`."""

    text: str


Symbol = (
    Formula | None | View[Formula] | TensorMap[Formula] | Choice | Prefix | tuple["Symbol", ...]
)
Value = Scalar | None | View[int] | TensorMap[int] | tuple["Value", ...]  # a symbol at a point


def value_at(symbol: Symbol, point: Point) -> Value:
    """Raises ExpressionError."""

    def whole(*numbers: Formula) -> tuple[int, ...]:
        return tuple([int(evaluate(number, point)) for number in numbers])

    match symbol:
        case View():
            offset = int(evaluate(symbol.offset, point))
            return View(symbol.tensor, symbol.dtype, whole(*symbol.shape), offset, symbol.is_slice)
        case Choice():
            return value_at(symbol.options[int(evaluate(symbol.place, point))], point)
        case TensorMap():
            shape, strides, box = whole(*symbol.shape), whole(*symbol.strides), whole(*symbol.box)
            offset, swizzle = whole(symbol.offset, symbol.swizzle)
            names = (symbol.name, symbol.tensor, symbol.dtype)
            return TensorMap(*names, shape, strides, offset, box, swizzle)
        case tuple():
            return tuple(value_at(item, point) for item in symbol)
    assert not isinstance(symbol, Prefix)
    return None if symbol is None else evaluate(symbol, point)


def choose(operator: str, selector: Formula, *options: Symbol, complaint: Complaint = ()) -> Symbol:
    numbers = [option for option in options if isinstance(option, Formula)]
    if len(numbers) == len(options):
        return operation(operator, selector, *numbers, complaint=complaint)
    place = operation(operator, selector, *range(len(options)), complaint=complaint)
    if isinstance(place, int):
        return options[place]
    depth = 1 + max((option.depth for option in options if isinstance(option, Choice)), default=0)
    if depth > limits.FORMULA_DEPTH:
        return formulas.TOO_COMPLEX
    if is_failure(place):
        return place
    return Choice(operator, selector, options, complaint, place, depth)


def each(symbol: Symbol, function: Callable[[Symbol], Symbol]) -> Symbol:
    """With the function applied to whatever the symbol may turn out to be."""
    if isinstance(symbol, Choice):
        options = [each(option, function) for option in symbol.options]
        return choose(symbol.operator, symbol.selector, *options, complaint=symbol.complaint)
    return symbol if is_failure(symbol) else function(symbol)


def measured(symbol: Symbol, measure: Callable[[Symbol], Formula]) -> Formula:
    result = each(symbol, measure)
    assert isinstance(result, Formula)
    return result


def number(symbol: Symbol) -> Formula:
    return measured(symbol, lambda leaf: leaf if isinstance(leaf, Formula) else FAIL)


def truth(symbol: Symbol) -> Formula:
    return measured(symbol, lambda leaf: leaf if isinstance(leaf, Formula) else bool(leaf))


def leaves(symbol: Symbol) -> list[Symbol]:
    """Everything that it may turn out to be."""
    if isinstance(symbol, Choice):
        return [leaf for option in symbol.options for leaf in leaves(option)]
    return [] if is_failure(symbol) else [symbol]


def formulas_in(symbol: Symbol, of_tensors: bool = True) -> Iterator[Formula]:
    match symbol:
        case Choice():
            yield symbol.place
            yield from formulas_in(symbol.options, of_tensors)
        case tuple():
            for item in symbol:
                yield from formulas_in(item, of_tensors)
        case View() if of_tensors:
            yield from (*symbol.shape, symbol.offset)
        case TensorMap() if of_tensors:
            yield from (*symbol.shape, *symbol.strides, symbol.offset, *symbol.box, symbol.swizzle)
        case _ if isinstance(symbol, Formula):
            yield symbol


def cost(symbol: Symbol) -> int:
    """The most nodes that one evaluation visits."""
    if isinstance(symbol, Choice):
        return formulas.cost(symbol.place) + max(map(cost, symbol.options))
    return sum(map(formulas.cost, formulas_in(symbol)))
