"""The text of `get_inputs`: draws like the examples, with their padding and other marks.

Marks that agree in the examples agree in each draw, as a cache's NaNs must with its lengths.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerneltui.capturing import draws, patterns
from kerneltui.capturing.document import identifier, indented, listed
from kerneltui.capturing.draws import Shape, as_tuple, made
from kerneltui.capturing.marks import Example, Mark
from kerneltui.capturing.places import Region, collapsed, parts_of, run_lengths, share_of
from kerneltui.capturing.subject import Subject
from kerneltui.capturing.values import Values

_LARGEST_KEY = 1 << 20  # elements of an input that another's marks may follow


@dataclass(frozen=True)
class _Known:
    """Something that is drawn already, and what it is in the example."""

    text: Callable[[], str]  # gives it a variable, when first asked
    shape: Shape
    example: Tensor

    def over(self, shape: Shape) -> Iterator["_Known"]:
        """Each way in which its axes are some of these."""
        own = [size for size in self.shape if size != "1"]
        lengths = [n for size, n in zip(self.shape, self.example.shape, strict=True) if size != "1"]
        for axes in itertools.combinations(range(len(shape)), len(own)):
            if [shape[axis] for axis in axes] == own:
                view = [size if axis in axes else "1" for axis, size in enumerate(shape)]
                real = [lengths[axes.index(a)] if a in axes else 1 for a in range(len(shape))]
                yield _Known(partial(self._viewed, view), view, self.example.reshape(real))

    def _viewed(self, view: Shape) -> str:
        return _viewed(self.text(), self.shape, view)


Relation = tuple[Callable[[], str], Tensor]  # a mask's text, and what it is in the example


def get_inputs(subject: Subject, values: Values, examples: Mapping[str, Example]) -> str:
    """Without `examples`, as in a first draft, the tensors are only of the right shape."""
    writer = _Writer(values)
    for name, value in subject.inputs.items():
        if type(value) is int:
            writer.keys.append(
                _Known(partial(values.constant, name, value), [], torch.tensor(value))
            )
    for name in sorted(examples, key=lambda name: _turn(examples[name])):
        writer.add(name, examples[name])
    names = {id(tensor): name for name, tensor in subject.tensors.items()}

    def draw(tensor: Tensor) -> str:
        name = names[id(tensor)]
        text = writer.texts.get(name) or made(
            "zeros", values.sizes.of_input(name, tensor), tensor.dtype
        )
        is_differentiated = subject.needs_grad and tensor.requires_grad
        return f"{draws.grouped(text)}.requires_grad_()" if is_differentiated else text

    items = []
    for name, value in subject.inputs.items():
        if type(value) in (int, float):  # a constant, which --set can change
            items.append(f"{values.constant(name, value)},")
        else:
            text = values.written(value, name, draw)
            items.append(f"{text}," if text == name else f"{text},  # {name}")
    return "def get_inputs():\n" + indented(*writer.lines, "return [", indented(*items), "]")


def _turn(example: Example) -> tuple[bool, bool, float]:
    """Lengths come before what they describe, and padding before labels that also skip a prompt."""
    is_data = example.values.is_floating_point() and not example.is_mask
    is_list = example.values.squeeze().dim() <= 1 and not example.is_mask
    return is_data, not is_list, sum(share_of(mark.mask) for mark in example.marks)


class _Writer:
    def __init__(self, values: Values) -> None:
        self._values, self._sizes = values, values.sizes
        self.lines: list[str] = []
        self.texts: dict[str, str] = {}  # by input
        self.keys: list[_Known] = []  # integer inputs
        self._masks: list[_Known] = []
        self._variables: dict[str, str] = {}

    def add(self, name: str, example: Example) -> None:
        tensor, shape = example.values, self._sizes.of_input(name, example.values)
        is_discrete = example.is_mask or not tensor.is_floating_point()
        is_pattern = example.is_mask or (is_discrete and not draws.levels_of(tensor))
        text = draws.patterned(tensor, shape, example.dtype) if is_pattern else None
        if text:
            self.texts[name] = text
            return
        if is_discrete and not example.is_mask:
            text = self._offsets(example, shape)
        self.texts[name] = text or self._marked(name, example, shape)
        if is_discrete and not example.is_mask and 0 < tensor.numel() <= _LARGEST_KEY:
            self.keys.append(_Known(partial(self._variable, name), shape, tensor.cpu().long()))

    def _variable(self, name: str) -> str:
        if name not in self._variables:
            self.texts[name] = self._variables[name] = self._assigned(name, self.texts[name])
        return self._variables[name]

    def _assigned(self, wish: str, text: str) -> str:
        if text.isidentifier():
            return text
        name, _ = self._values.document.claim(identifier(wish).rstrip("_"), object())
        self.lines.append(f"{name} = {text}")
        return name

    def _call(self, function: Any, *arguments: object) -> str:
        name = self._values.function(function, function.__name__)
        return listed(f"{name}(", list(map(str, arguments)), ")")

    def _marked(self, name: str, example: Example, shape: Shape) -> str:
        tensor, dtype = example.values, example.values.dtype
        text = self._data(example, shape)
        for mark in example.marks:
            mask = self._assigned(
                f"{identifier(name).rstrip('_')}_{mark.word}", self._mask(mark, shape)
            )
            self._masks.append(
                _Known(partial(str, mask), self._kept(shape, mark.mask), mark.mask.cpu())
            )
            text = f"{draws.grouped(text)}.masked_fill({mask}, {self._value(mark, example)})"
        if example.marks and tensor.is_floating_point() and draws.are_probabilities(tensor):
            text = f"{self._values.written(torch.nn.functional.normalize, '')}({text}, 1, -1)"
        return text if dtype == example.dtype else f"{draws.grouped(text)}.to({example.dtype})"

    def _data(self, example: Example, shape: Shape) -> str:
        tensor, dtype = example.values, example.values.dtype
        if not tensor.numel():
            return made("zeros", shape, dtype)
        if example.is_mask and example.marks:
            return made("zeros" if example.marks[0].value else "ones", shape, dtype)
        if example.is_mask:  # never the same everywhere, or a kernel that ignores it would pass
            if tensor.numel() == 1:
                return f"torch.rand({as_tuple(shape)}) < 0.5"
            ragged = self._call(
                patterns.padding, as_tuple(shape), len(shape) - 1, '"right"', (0, 0.5, 1)
            )
            return f"~{ragged}" if tensor.all() else ragged
        if tensor.is_floating_point():
            return draws.floats(tensor, shape, example.marked)
        return self._integers(example, shape)

    def _integers(self, example: Example, shape: Shape) -> str:
        tensor, bound = example.values, example.use.bound
        data = tensor[~example.marked] if example.marks else tensor.flatten()
        data = data if len(data) else tensor.flatten()
        low, high = int(data.amin()), int(data.amax())
        first, last = draws.integer_range(low, high)
        start, end = str(first), str(last + 1)
        if bound and not bound.is_length and low >= 0 and high < bound.length:
            start, end = "0", self._sizes.of_indexed(bound.length, bound.is_weight)
        elif bound and low >= 0 and high <= bound.length:
            start = str(min(low, 1))
            end = f"{self._sizes.of_total(bound.length) or bound.length} + 1"
        elif tensor.dim() <= 1 and low >= 0 and (size := self._sizes.named_for(high)):
            start, end = str(min(low, 1)), f"{size} + 1"  # lengths, padded to the longest
        is_sorted = (
            tensor.dim() == 1
            and len(data) > 2
            and low < high
            and bool((data.long().diff() >= 0).all())
        )
        order = ".sort().values" if is_sorted else ""
        may_scatter = tensor.dim() == 1 or (bound and not bound.is_weight)
        if start == "0" and may_scatter and 2 < len(data) == len(torch.unique(data)):
            # Repeats would make a scatter's result depend on its order.
            text = self._call(patterns.distinct, " * ".join(shape), end) + order
            return _typed(_viewed(text, ["all"], shape) if shape[1:] else text, tensor.dtype)
        return made("randint", shape, tensor.dtype, start, end) + order

    def _offsets(self, example: Example, shape: Shape) -> str | None:
        """The starts or the lengths of packed sequences, which must still add up."""
        tensor, bound = example.values.long(), example.use.bound
        if tensor.dim() != 1 or len(tensor) < 2 or tensor.amin() < 0 or not tensor.any():
            return None
        steps, last = tensor.diff(prepend=tensor.new_zeros(1)), int(tensor[-1])
        is_sorted, total = bool((steps >= 0).all()), self._sizes.of_total(last)
        is_free = not bound or bound.is_length or last >= bound.length  # no index
        if is_sorted and tensor[0] == 0 and (total or not bound) and is_free:
            steps, count, ending = steps[1:], f"{shape[0]} - 1", ""
            total = total or str(draws.integer_range(0, last)[1])
        elif is_sorted and total and is_free:
            count, ending = shape[0], "[1:]"
        elif (
            not bound and (total := self._sizes.named_for(int(tensor.sum()))) and total != shape[0]
        ):
            steps, count, ending = tensor, shape[0], ".diff()"
        else:
            return None
        empty = made("zeros", [count], torch.bool)
        if (mask := steps == 0).any():
            empty = self._mask(Mark("", 0, mask, parts_of(mask)), [count])
        return _typed(self._call(patterns.offsets, total, empty) + ending, example.dtype)

    def _value(self, mark: Mark, example: Example) -> str:
        bound, dtype = example.use.bound, example.dtype
        if dtype is torch.bool:
            return str(bool(mark.value))
        if dtype.is_floating_point:
            is_least = mark.value == torch.finfo(dtype).min
            return f"torch.finfo({dtype}).min" if is_least else draws.number(mark.value)
        if bound and not bound.is_length and 0 < mark.value < bound.length:
            end = self._sizes.of_indexed(bound.length, bound.is_weight)
            return str(mark.value) if end.isdigit() else f"min({mark.value}, {end} - 1)"
        return str(mark.value)

    def _mask(self, mark: Mark, shape: Shape) -> str:
        relations = list(self._relations(shape, mark.mask))
        if text := _equal(relations, mark.mask):
            return text
        if math.isnan(mark.value):  # what is stale, but no NaN, is unused too
            covering = [
                r for r in relations if not (mark.mask.cpu() & ~r[1]).any() and not r[1].all()
            ]
            if covering:
                return min(covering, key=lambda relation: share_of(relation[1]))[0]()
        related = [(_equal(relations, part.mask), part) for part in mark.parts]
        axis = max(axis for axis, length in enumerate(mark.mask.shape) if length > 1)
        text, so_far = "", torch.zeros_like(mark.mask)
        for known, part in sorted(related, key=lambda pair: not pair[0]):
            new, full_lines = known or self._part(part, shape), so_far.all(axis)
            so_far = so_far | part.mask
            if not text:
                text = new
            elif known or not torch.equal(so_far.all(axis), full_lines):
                text = f"{draws.grouped(text)} | {draws.grouped(new)}"
            else:
                text = self._call(patterns.joined, text, new, axis - len(shape))
        return text

    def _part(self, part: Region, whole: Shape) -> str:
        mask, shape = part.mask, self._kept(whole, part.mask)
        if part.form in ("triu", "tril"):
            rows, columns = mask.shape[-2:]
            diagonal = str(part.diagonal)
            if rows != columns and part.diagonal == columns - rows + 1:  # the last queries
                diagonal = f"{shape[-1]} - {shape[-2]} + 1"
            return f"{made('ones', shape[-2:], torch.bool)}.{part.form}({diagonal})"
        if part.form != "scattered":
            runs = run_lengths(mask, part.axis, part.form) / mask.shape[part.axis]
            return self._call(
                patterns.padding, as_tuple(shape), part.axis, f'"{part.form}"', _shares(runs)
            )
        last = max(axis for axis, length in enumerate(mask.shape) if length > 1)
        own = shape[: last + 1]
        is_in_each = mask.any(last).all() and mask.numel() > mask.shape[last]
        each = ["in_each_line=True"] if is_in_each else []
        text = self._call(
            patterns.scattered, as_tuple(own), _coarse(share_of(mask) / part.among), *each
        )
        return _viewed(text, own, [*own, *["1"] * len(shape[last + 1 :])])

    def _kept(self, shape: Shape, mask: Tensor) -> list[str]:
        """The axes along which it changes. A batch of one can become more, each with its own."""
        ones = {size.name for size in self._sizes.named if size.length == 1}
        return [s if n > 1 or s in ones else "1" for s, n in zip(shape, mask.shape, strict=True)]

    def _relations(self, shape: Shape, mask: Tensor) -> Iterator[Relation]:
        """Masks of this shape that follow from what is drawn already."""
        for known in self._masks:
            yield from ((view.text, view.example) for view in known.over(shape))
        axes = [axis for axis, length in enumerate(mask.shape) if length > 1]
        for axis, key in itertools.product(axes, self.keys):
            along = [size if n == axis else "1" for n, size in enumerate(shape)]
            at = torch.arange(mask.shape[axis]).view(-1, *[1] * (len(shape) - axis - 1))
            at = at[(None,) * axis]
            positions = _viewed(f"torch.arange({shape[axis]})", [shape[axis]], along)
            for view in key.over(shape):
                if view.shape[axis] == "1":
                    yield from self._ends(positions, at, shape[axis], view)
            if key.shape:
                text = partial(_filled, f"~torch.isin({positions}, {{}})", key)
                yield text, ~torch.isin(at, key.example)
        for table, lengths in itertools.permutations(self.keys if len(axes) == 2 else (), 2):
            if len(table.shape) == 2 and list(lengths.shape) == [table.shape[0]]:
                yield from self._paged(table, lengths, shape, mask, axes)

    def _ends(self, positions: str, at: Tensor, size: str, key: _Known) -> Iterator[Relation]:
        lengths = key.example
        for form, mask in (
            (">= {}", at >= lengths),
            ("> {}", at > lengths),
            (">= {} - 1", at >= lengths - 1),
            ("< {}", at < lengths),
            (f"< {size} - {{}}", at < at.numel() - lengths),
            # A block table, whose entries each stand for a page.
            *((f"* {n.name} >= {{}}", at * n.length >= lengths) for n in self._sizes.named),
        ):
            yield partial(_filled, f"{positions} {form}", key), mask

    def _paged(
        self, table: _Known, lengths: _Known, shape: Shape, mask: Tensor, axes: Sequence[int]
    ) -> Iterator[Relation]:
        pages, page_size = (mask.shape[axis] for axis in axes)
        if table.example.amax() >= pages or table.example.amin() < -1:
            return

        def text(less: int) -> str:
            used = f"{lengths.text()} - 1" if less else lengths.text()
            call = self._call(patterns.unused_slots, table.text(), used, *(shape[a] for a in axes))
            return _viewed(
                call, ["all"], [size if a in axes else "1" for a, size in enumerate(shape)]
            )

        for less in (0, 1):  # the call itself may write the last slot
            unused = patterns.unused_slots(table.example, lengths.example - less, pages, page_size)
            yield partial(text, less), unused.view(mask.shape)


def _equal(relations: Sequence[Relation], mask: Tensor) -> str | None:
    wanted = collapsed(mask).cpu()
    return next((text() for text, own in relations if torch.equal(collapsed(own), wanted)), None)


def _filled(form: str, key: _Known) -> str:
    return form.format(key.text())


def _viewed(text: str, own: Shape, shape: Shape) -> str:
    """So that it broadcasts as a tensor of `shape` does."""
    is_alike = [*["1"] * (len(shape) - len(own)), *own] == list(shape)
    return text if is_alike else f"{draws.grouped(text)}.view({', '.join(shape)})"


def _typed(text: str, dtype: torch.dtype) -> str:
    return text if dtype is torch.int64 else f"{text}.to({dtype})"


def _coarse(share: float) -> float:
    """Enough to be like the example, and too little to tell its lengths."""
    return float(f"{share:.1g}") if share < 0.85 else round(1 - float(f"{1 - share:.1g}"), 9)


def _shares(runs: Tensor) -> tuple[float, float, float]:
    least, mean, most = (_coarse(share.item()) for share in (runs.amin(), runs.mean(), runs.amax()))
    if not least < mean < most:  # one line, or lines that are much alike
        reach = min(mean, 1 - mean) / 2
        least, most = min(least, mean - reach), max(most, mean + reach)
    return round(least, 9), mean, round(most, 9)
