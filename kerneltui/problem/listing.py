"""The operators of one call with their arguments, as lines for a model or a person to read.

No value of a tensor may reach them. So once `forward` has read one, the numbers and lengths that
follow are left out: any of them could come from it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kerneltui.problem.operators import name_of, named_arguments, tensors_in, written_by
from kerneltui.problem.tracing import geometry_of, storage_of
from kerneltui.records.text import clipped, is_secret_name

MOST_LINES = 100
_LONGEST_LINE = 320
_MOST_ITEMS = 8  # of a list
_LEAST_FOLDED = 12  # lines that a fold must save, since it hides which tensors they take
_LONGEST_PERIOD = 1000
_UNSAID = {
    *("device", "layout", "pin_memory", "memory_format", "non_blocking"),
    *("cudnn_enabled", "half_to_float"),
}
_REDUCTIONS = ("none", "mean", "sum")  # by torch's numbers for them
_AXES = {"dim", "dims", "dim0", "dim1"}
_NAMES = {"_to_copy": "to", "_unsafe_view": "view", "_local_scalar_dense": "item"}
_CHOICE = re.compile(r"[a-z_]{1,12}")  # such as "tanh" or "sum"
_LAST_VIEW = re.compile(r"\.view\(\[[^()]*\]\)$")
# What differs from one layer or step to the next: a result, an index, the bounds of a slice.
_PLACE = r"\b[tc]\d+\b|(?<=[\w)\]])\[[-\d:, ]+\]"


@dataclass(eq=False)
class _Buffer:
    """A storage, with an expression for each view of it."""

    views: dict[object, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Step:
    text: str
    reads: Sequence[_Buffer]
    writes: Sequence[_Buffer]


class Listing:
    """Is told each operator of one call. A view gets no line, and is spelled where it is used."""

    def __init__(self, given: Mapping[str, Tensor]) -> None:
        self._buffers: dict[int, _Buffer] = defaultdict(_Buffer)
        for name, tensor in given.items():
            self._buffer(tensor).views.setdefault(geometry_of(tensor), name)
        self._given = list(self._buffers.values())
        self._inputs = [name for name in given if not name.startswith("self.")]
        self._steps: list[_Step] = []
        self._count = 0
        self.has_read_values = False

    def follow(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        name, given = func.overloadpacket.__name__, named_arguments(func, args, kwargs)
        operands, results = tensors_in(given), tensors_in(result)
        self.has_read_values |= _reads_values(func, operands, result)
        said = {
            argument.name: given[argument.name]
            for argument in func._schema.arguments
            if argument.name not in _UNSAID and not _is_default(argument, given[argument.name])
        }
        if (
            func.namespace != "aten"
        ):  # torch's own strings name a choice; another's could be anything
            said = {key: ... if isinstance(value, str) else value for key, value in said.items()}
        if func.is_view or name in ("_unsafe_view", "unsafe_split"):
            self._view(_NAMES.get(name, name), said, results)
        elif torch.Tag.inplace_view not in func.tags:
            self.add(_NAMES.get(name, name), said, results, written_by(func, given))

    def add(
        self,
        op: str,
        arguments: Mapping[str, Any],
        results: Sequence[Tensor],
        written: Sequence[Tensor] = (),
    ) -> None:
        spelled, is_plain = [], True
        for place, (name, value) in enumerate(arguments.items()):
            is_plain &= (place < 2 and name == "other") or (
                bool(tensors_in(value)) and not name.endswith(("bias", "mask"))
            )
            spelled.append(("" if is_plain else f"{name}=") + self._spelled(name, value))
        call = f"{op}({', '.join(spelled)})"
        reads = list(map(self._buffer, tensors_in(arguments)))
        if written and all(any(result is tensor for tensor in written) for result in results):
            self._steps.append(_Step(call, reads, list(map(self._buffer, written))))
        else:
            self._define("t", results, call, reads, written)

    def lines(self, outputs: Mapping[str, Tensor]) -> tuple[str, ...]:
        """Without the operators whose results are never used."""
        ends = [f"{name} = {self._name(tensor)}" for name, tensor in outputs.items()]
        live, kept = {*self._given, *map(self._buffer, outputs.values())}, []
        for step in reversed(self._steps):
            if self.has_read_values or not step.writes or live.intersection(step.writes):
                live.update(step.reads)
                kept.append(step.text)
        inputs = (rf"(?<![\w.]){re.escape(name)}(?![\w(=])" for name in self._inputs)
        place = re.compile("|".join([*inputs, _PLACE]))
        kept.reverse()
        lines = [*_folded(kept, [place.sub("#", line) for line in kept]), *ends[:_MOST_ITEMS]]
        return tuple(clipped(line, _LONGEST_LINE) for line in lines)

    def _define(
        self,
        letter: str,
        results: Sequence[Tensor],
        value: str,
        reads: Sequence[_Buffer] = (),
        written: Sequence[Tensor] = (),
    ) -> None:
        targets = []
        for tensor in results:
            name, target = self._fresh(letter, tensor)
            self._buffers[storage_of(tensor)] = _Buffer({geometry_of(tensor): name})
            targets.append(target)
        text = f"{', '.join(targets)} = {value}" if targets else value
        self._steps.append(_Step(text, reads, list(map(self._buffer, (*results, *written)))))

    def _view(self, op: str, arguments: Mapping[str, Any], results: Sequence[Tensor]) -> None:
        (_, base), *rest = arguments.items()
        buffer, start = self._buffer(base), self._name(base)
        if all(geometry_of(tensor) in buffer.views for tensor in results):
            return
        if op == "view" and "size" in arguments:
            start, rest = _LAST_VIEW.sub("", start), [("size", tuple(results[0].shape))]
        if start.count("(") > 1 or len(start) > _LONGEST_LINE // 3:  # it gets a line of its own
            whole, (start, target) = self._name(base), self._fresh("t", base)
            self._steps.append(_Step(f"{target} = {whole}", [buffer], [buffer]))
            buffer.views[geometry_of(base)] = start
        if op in ("slice", "select"):
            view = f"{start}[{self._subscript(arguments, base)}]"
        else:
            view = f"{start}.{op}({', '.join(self._spelled(*each) for each in rest)})"
        for index, tensor in enumerate(results):
            spelled = f"{view}[{index}]" if results[1:] else view
            self._buffer(tensor).views.setdefault(geometry_of(tensor), spelled)

    def _subscript(self, arguments: Mapping[str, Any], base: Tensor) -> str:
        axis: int = arguments.get("dim", 0) % base.dim()
        if "index" in arguments:
            numbers = [arguments["index"]]
        else:
            span = slice(*map(arguments.get, ("start", "end", "step"))).indices(base.shape[axis])
            numbers = list(span if "step" in arguments else span[:2])
        return ":, " * axis + ":".join(self._spelled("", number) for number in numbers)

    def _fresh(self, letter: str, tensor: Tensor) -> tuple[str, str]:
        """A new name, alone and with its type."""
        self._count += 1
        name, shape = f"{letter}{self._count}", ... if tensor.is_nested else tuple(tensor.shape)
        return name, f"{name}: {self._spelled('', tensor.dtype)} {self._spelled('', shape)}"

    def _buffer(self, tensor: Tensor) -> _Buffer:
        return self._buffers[storage_of(tensor)]

    def _name(self, tensor: Tensor) -> str:
        if not (views := self._buffer(tensor).views):
            self._define("c", [tensor], "a constant tensor")
            views = self._buffer(tensor).views
        return views.get(geometry_of(tensor)) or f"a view of {next(iter(views.values()))}"

    def _spelled(self, name: str, value: Any) -> str:
        if isinstance(value, Tensor):
            return self._name(value)
        if isinstance(value, list | tuple):
            items = [self._spelled(name, item) for item in value[:_MOST_ITEMS]]
            items += [f"and {len(value) - _MOST_ITEMS} more"] if value[_MOST_ITEMS:] else []
            return f"[{', '.join(items)}]"
        if isinstance(value, torch.dtype) or value is None:
            return str(value).removeprefix("torch.")
        if isinstance(value, str) and _CHOICE.fullmatch(value) and not is_secret_name(name):
            return repr(value)
        if name == "reduction" and value in range(len(_REDUCTIONS)):
            return repr(_REDUCTIONS[value])
        is_safe = not self.has_read_values or name in _AXES or isinstance(value, bool)
        return repr(value) if isinstance(value, int | float) and is_safe else "?"


def _is_default(argument: Any, value: Any) -> bool:
    return (
        argument.has_default_value() and not tensors_in(value) and value == argument.default_value
    )


def _reads_values(func: Any, operands: Sequence[Tensor], result: Any) -> bool:
    """Whether a number or a length comes out of a tensor. A truth value only picks a branch."""
    if name_of(func) == "index":
        return any(index.dtype in (torch.bool, torch.uint8) for index in operands[1:])
    is_number = torch.Tag.data_dependent_output in func.tags and not isinstance(result, bool)
    return is_number or torch.Tag.dynamic_output_shape in func.tags


def _folded(lines: Sequence[str], forms: Sequence[str]) -> Iterator[str]:
    """Lines of the same form differ only in the tensors that they take."""
    start = shown = 0
    while start < len(lines) and shown < MOST_LINES:
        period, times = max(_repeats(forms, start), key=lambda pair: pair[0] * pair[1])
        if period * (times - 1) < _LEAST_FOLDED or shown + period > MOST_LINES:
            period = times = 1
        end = start + period * times
        if times > 1:
            yield f"# {times} times, each with other tensors or indices. The first:"
        yield from (f"    {line}" if times > 1 else line for line in lines[start : start + period])
        if times > 1:
            yield f"# The last ends with {lines[end - 1]}"
        start, shown = end, shown + period + (2 if times > 1 else 0)
    if start < len(lines):
        yield f"# {len(lines) - start:,} more operators are left out."


def _repeats(forms: Sequence[str], start: int) -> Iterator[tuple[int, int]]:
    """Each period with which the lines repeat from `start`, and how many times they do."""
    yield 1, 1
    reach = start
    for period in range(1, min(_LONGEST_PERIOD, len(forms) - start)):
        end = start + period
        if end > reach and forms[end] == forms[start]:  # else it is a multiple of a shorter one
            while forms[end : end + period] == forms[start : start + period]:
                end += period
            times = (end - start) // period
            reach = end - period if times > 1 else reach
            yield period, times
