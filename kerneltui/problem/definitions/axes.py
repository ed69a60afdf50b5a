"""What a definition's axes are across its workloads: constants, dynamic sizes or formulas."""

import ast
import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from kerneltui.problem.definitions.schema import ConstantAxis, Definition, DerivedAxis, Operand
from kerneltui.records import arithmetic
from kerneltui.records.errors import UserError

Row = Mapping[str, int]  # each axis in one workload

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: base ** min(power, 64),  # which is past any length already
}
_FEWEST_TO_TIE = 3  # any two points lie on a line


def row_of(definition: Definition, given: Row) -> Row:
    """`given` has the variable axes, and any other that the user has set."""

    @functools.cache
    def length(name: str) -> int:
        axis = definition.axes[name]
        if name in given:
            return given[name]
        if isinstance(axis, ConstantAxis):
            return axis.value
        if not isinstance(axis, DerivedAxis):
            raise UserError(f"A workload gives no value to the axis {name}.")
        try:
            tree = ast.parse(axis.expression.strip(), mode="eval")
            found = _value(tree.body, length, definition.axes)
            if found == int(found):
                return int(found)
            cause = f"it gives {float(found):g}"
        except RecursionError:
            cause = "it depends on itself"
        except (SyntaxError, ValueError, TypeError, ArithmeticError) as error:
            cause = "it divides by 0" if isinstance(error, ZeroDivisionError) else error.args[0]
        raise UserError(f"The axis {name} = {axis.expression!r} is not a whole number: {cause}.")

    return {name: length(name) for name in definition.axes}


def _value(node: ast.expr, length: Callable[[str], int], axes: Collection[str]) -> Any:
    """Exactly, since the formats allow true division."""
    value = functools.partial(_value, length=length, axes=axes)
    match node:
        case ast.Constant(int(number) | float(number)):
            return Fraction(str(number))
        case ast.Name(name) if name in axes:
            return Fraction(length(name))
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return value(operand) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](value(left), value(right))
    raise ValueError(f"{ast.unparse(node)} is no axis, number or arithmetic")


class Axes:
    """As few dynamic sizes as will do, each the length of some input's axis.

    An axis that varies, but follows from none of them, is `hidden`: only the workloads tell it.
    `in_steps` keeps a length a multiple of what it always is, as a reference may need.
    """

    def __init__(self, definition: Definition, rows: Sequence[Row], in_steps: bool) -> None:
        self._definition, self._rows, self._in_steps = definition, rows, in_steps
        self.sizes: dict[str, list[int]] = {}  # the value in each workload
        self.formulas: dict[str, str] = {}  # of the sizes, and of the axes before it
        self._expanded: dict[str, str] = {}  # of the sizes alone
        self._met: set[str] = set()  # constraints that a formula keeps
        shown = {axis for each in definition.inputs.values() for axis in each.shape or ()}

        def turn(name: str) -> tuple[bool, int]:
            """Parts come before their sums and products."""
            return isinstance(definition.axes[name], DerivedAxis), max(self._column(name))

        for name in sorted(definition.axes, key=turn):
            if len(set(column := self._column(name))) == 1 and not turn(name)[0]:
                self._define(name, str(column[0]))
        for name in sorted(shown.intersection(definition.axes), key=lambda n: (turn(n), n)):
            self._follow_declarations()
            if name not in self._expanded and not self._tie(name):
                self._free(name)
        for name in sorted(definition.axes, key=turn):
            self._follow_declarations()
            if name not in self._expanded:
                self._tie(name)
        self.hidden = [name for name in definition.axes if name not in self._expanded]

    def shape(self, operand: Operand) -> list[str | None]:
        """In the sizes alone. None stands for a hidden axis."""
        return [a if a.isdigit() else self._expanded.get(a) for a in operand.shape or ()]

    def bounds(self) -> list[str] | None:
        """No tensor outgrows its largest workload. None if a constraint is not of this form."""
        found = []
        for operand in (*self._definition.inputs.values(), *self._definition.outputs.values()):
            lengths = sorted(n for n in self.shape(operand) if n and arithmetic.names_in(n))
            product = arithmetic.tidy(" * ".join(f"({length})" for length in lengths) or "1")
            if len(set(arithmetic.names_in(product))) > 1:
                found.append(f"{product} <= {max(self._values(product))}")
        for text in self._definition.constraints:
            named = (self._expanded.get(word, word) for word in re.findall(r"\w+", text))
            is_of_values = "item" in text or re.search(r"(?<!shape)\[", text)
            varies = any({*re.findall(r"\w+", n)} & {*self.sizes, *self.hidden} for n in named)
            if text not in self._met and (varies or is_of_values):
                strict = re.sub(
                    r"([<>])(?!=)", lambda s: "+ 1 <=" if s[1] == "<" else "- 1 >=", text
                )
                bound = self._in_sizes(strict)
                if not bound or not arithmetic.is_comparison(bound) or not all(self._values(bound)):
                    return None
                found.append(bound)
        return list(dict.fromkeys(found))

    def _column(self, name: str) -> list[int]:
        return [row[name] for row in self._rows]

    def _values(self, formula: str) -> list[int]:
        points = zip(*self.sizes.values(), strict=True) if self.sizes else [()] * len(self._rows)
        named = (dict(zip(self.sizes, point, strict=True)) for point in points)
        return [arithmetic.evaluate(formula, sizes) for sizes in named]

    def _in_sizes(self, text: str) -> str | None:
        try:
            if {*arithmetic.names_in(text)} <= {*self._expanded, *self.sizes}:
                return arithmetic.tidy(text, self._expanded)
        except ValueError:
            pass
        return None

    def _define(self, name: str, text: str) -> bool:
        """Unless some workload has another value."""
        expanded = self._in_sizes(text)
        if expanded is None or self._values(expanded) != (column := self._column(name)):
            return False
        self.formulas[name] = arithmetic.tidy(text)
        self._expanded[name] = expanded if arithmetic.names_in(expanded) else str(column[0])
        return True

    def _free(self, name: str) -> None:
        column = self._column(name)
        step = math.gcd(*column) if self._in_steps else 1
        shift = 0 if min(column) else 1  # a range starts at 1
        size = name + (f"_div_{step}" if step > 1 else "") + ("_plus_1" if shift else "")
        self.sizes[size] = [length // step + shift for length in column]
        if size == name:
            self._expanded[name] = name
        else:
            self._define(name, f"{step} * ({size} - {shift})")

    def _follow_declarations(self) -> None:
        while any(self._declared(n) for n in self._definition.axes if n not in self._expanded):
            pass

    def _declared(self, name: str) -> bool:
        if isinstance(axis := self._definition.axes[name], DerivedAxis):
            return self._define(name, re.sub("/+", "//", axis.expression))
        for text in self._definition.constraints:
            left, _, right = text.partition("==")
            if left.strip() == name and self._define(name, right):
                self._met.add(text)
                return True
        return False

    def _tie(self, name: str) -> bool:
        """The reference may rely on what all workloads share, as on `offsets = batch + 1`."""
        return any(self._define(name, text) for text in self._lines_through(self._column(name)))

    def _lines_through(self, column: list[int]) -> Iterator[str]:
        yield from (str(column[0]), *self.sizes)
        products = map(" * ".join, itertools.combinations_with_replacement(self.sizes, 2))
        for term in (*self.sizes, *products) if len(set(column)) >= _FEWEST_TO_TIE else ():
            pairs = sorted(zip(self._values(term), column, strict=True))
            (low, least), (high, most) = pairs[0], pairs[-1]
            scale = (most - least) // (high - low or 1)
            if scale > 0:
                yield f"{scale} * {term} + {least - scale * low}"
            elif 0 < most < high:
                yield f"{term} // {high // most}"
