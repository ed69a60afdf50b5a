"""Following which operator feeds which, and reducing that to a problem's `Graph`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from kerneltui.problem.operators import name_of, named_arguments, tensors_in, written_by
from kerneltui.problem.tracing import geometry_of, storage_of
from kerneltui.records.base import digest
from kerneltui.records.graph import Graph, literal

_COMMUTATIVE = {"add", "mul", "maximum", "minimum", "eq", "ne", "bitwise_and", "bitwise_or"}
_AXES = {"dim", "dims", "dim0", "dim1", "dim2", "dimension"}
_SIZES = {"size", "shape", "normalized_shape", "output_size", "N", "C", "HxW", "start", "end"}
_IGNORED = {
    *("device", "layout", "pin_memory", "memory_format", "non_blocking", "generator", "out"),
    *("dtype", "cudnn_enabled", "keepdim"),  # the result's type is in the label
}
_MODES = {"reduction", "mode", "interpolation_mode", "padding_mode"}  # numbers that name a choice
_PARTING = ("split", "unsafe_split", "unbind", "chunk")

Path = tuple[str, ...]  # the views that pick or reorder elements; reshapes are not among them


@dataclass(eq=False)
class _Node:
    op: str
    label: str  # with the type, the axes and the flags
    operands: list["_Operand"] = field(default_factory=list)
    constants: list[tuple[str, float]] = field(default_factory=list)
    name: str = ""  # of an input or a parameter
    rank: int = 0


class _Operand(NamedTuple):
    node: _Node
    path: Path = ()


@dataclass
class _Storage:
    writer: _Node
    views: dict[object, Path]  # by `geometry_of`


class Wiring:
    """Is told each operator of one call. It holds no tensor, so it costs no memory."""

    def __init__(self, given: Mapping[str, Tensor]) -> None:
        self._storages: dict[int, _Storage] = {}
        self._lengths: set[int] = set()
        self._given: dict[str, _Node] = {}
        for name, tensor in given.items():
            self._given[name] = _Node("", str(tensor.dtype), name=name, rank=tensor.dim())
            self._hold(tensor, _Operand(self._given[name]))

    def follow(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        name, given = name_of(func), named_arguments(func, args, kwargs)
        if "pool" in name and given.get("stride") == []:
            given["stride"] = given["kernel_size"]
        operands, results = tensors_in(given), tensors_in(result)
        if func.is_view or name in ("_unsafe_view", "unsafe_split", "squeeze", "unsqueeze"):
            path = self._operand(operands[0]).path
            for index, view in enumerate(results):
                if storage := self._storages.get(storage_of(view)):
                    step = _step(name, given, operands[0], index)
                    storage.views.setdefault(geometry_of(view), (*path, *step))
                    self._lengths.update(view.shape)
        elif name in ("clone", "_to_copy") and result.dtype == operands[0].dtype:
            self._hold(result, self._operand(operands[0]))
        else:
            self.add(name, given, results, written_by(func, given))

    def add(
        self,
        op: str,
        arguments: Mapping[str, Any],
        results: Sequence[Tensor],
        written: Sequence[Tensor] = (),
    ) -> None:
        node = _Node(op, f"{op} {[tensor.dtype for tensor in results[:1]]}")
        first = [*results[: op == "stack"], *tensors_in(arguments), *results]
        for name, value in arguments.items():
            if name not in _IGNORED and name not in _SIZES and first:
                self._take_argument(node, name, value, first[0].dim())
        for index, tensor in enumerate(results):
            if not any(tensor is target for target in written):
                self._hold(tensor, _Operand(node, (f"result {index}",) if index else ()))
        for tensor in written:
            before, path = self._operand(tensor)
            operands = [_Operand(before), _Operand(node)]
            writer = _Node("update", f"update {path}", operands) if path else node
            self._storages[storage_of(tensor)].writer = writer

    def graph(self, outputs: Iterable[Tensor], updated: Mapping[str, Tensor]) -> Graph:
        """`updated` has what each input or buffer that the call changes holds at its end."""
        writes = []
        for name, tensor in updated.items():
            self._given[name].label += " updated"
            operands = [_Operand(self._given[name]), self._operand(tensor)]
            writes.append(_Node("", "write", operands))
        changes = _Node("", "writes", [*map(_Operand, writes)])
        root = _Node("", "return", [*map(self._operand, outputs), _Operand(changes)])
        _sort_operands(root, unordered=changes)
        nodes = _operands_first(root)
        places = {node: place for place, node in enumerate(nodes)}
        constants = defaultdict(list)
        for node in nodes:
            for name, number in node.constants:
                constants[f"{node.op}.{name}"].append(number)
        from_sizes = filter(self._is_from_a_size, {n for ns in constants.values() for n in ns})
        wired = (f"{n.label} {[(places[o.node], o.path) for o in n.operands]}" for n in nodes)
        motifs = {f"{n.label} {sorted({o.node.label for o in n.operands})}" for n in nodes}
        links = {f"{o.node.op}>{n.op}" for n in nodes for o in n.operands if n.op and o.node.op}
        return Graph(
            outline=digest(*wired),
            motif=digest(*sorted(motifs)),
            links=tuple(sorted(links | {node.op for node in nodes if node.op})),
            tensors=tuple(node.name for node in nodes if node.name),
            constants={name: tuple(map(literal, ns)) for name, ns in constants.items()},
            from_sizes=tuple(sorted(map(literal, from_sizes))),
        )

    def _take_argument(self, node: _Node, name: str, value: Any, rank: int) -> None:
        items = list(value) if isinstance(value, list | tuple) else [value]
        if tensors_in(items):
            node.operands += map(self._operand, tensors_in(items))
            node.label += f" {name}{[i for i, item in enumerate(items) if item is None] or ''}"
        elif name in _AXES and value is not None:
            node.label += f" {name}={sorted(axis % max(rank, 1) - rank for axis in items)}"
        elif name not in _MODES and items and all(type(item) in (int, float) for item in items):
            if name in ("alpha", "beta") and value == 1:
                return
            node.constants += ((f"{name}[{i}]", number) for i, number in enumerate(items))
            node.label += f" {name}#{len(items)}"
        elif all(isinstance(item, int | str) for item in items):
            node.label += f" {name}={items}"

    def _operand(self, tensor: Tensor) -> _Operand:
        if storage_of(tensor) not in self._storages:  # a global, or a `torch.tensor(...)`
            self._hold(tensor, _Operand(_Node("", f"constant {tensor.dtype}")))
        storage = self._storages[storage_of(tensor)]
        return _Operand(storage.writer, storage.views.get(geometry_of(tensor), ()))

    def _hold(self, tensor: Tensor, value: _Operand) -> None:
        self._storages[storage_of(tensor)] = _Storage(value.node, {geometry_of(tensor): value.path})
        self._lengths.update(() if tensor.is_nested else tensor.shape)

    def _is_from_a_size(self, number: float) -> bool:
        powers = (n**power for n in self._lengths if n > 1 for power in (1, -1, 0.5, -0.5))
        return any(math.isclose(number, power, rel_tol=1e-6) for power in powers)


def _step(op: str, given: Mapping[str, Any], base: Tensor, index: int) -> Path:
    """Axes count from the last, so that leading ones do not matter."""
    rank = max(base.dim(), 1)
    axis = given["dim"] % rank - rank if isinstance(given.get("dim"), int) else -rank
    if op in ("t", "transpose", "permute"):
        order = [each % rank for each in given.get("dims", range(rank))]
        if op != "permute":
            one, other = given.get("dim0", 0), given.get("dim1", -1)
            order[one], order[other] = order[other], order[one]
        moved = next((place for place, each in enumerate(order) if place != each), rank)
        return (f"permute {[each - rank for each in order[moved:]]}",) if moved < rank else ()
    if op == "slice":
        length = base.shape[axis]
        start, end, step = slice(given["start"], given["end"], given["step"]).indices(length)
        ends = (start == 0, end == length, step)
        return () if ends == (True, True, 1) else (f"slice {axis} {ends}",)
    if op == "select" or op.startswith(_PARTING):
        return (f"part {axis} {given.get('index', index)}",)
    return (op,) if op in ("diagonal", "unfold", "as_strided") else ()


def _operands_first(root: _Node) -> list[_Node]:
    """Depth first, without recursion: a loop of thousands of steps is that deep."""
    seen, order = {root}, []
    stack: list[tuple[_Node, Iterator[_Operand]]] = [(root, iter(root.operands))]
    while stack:
        operands = stack[-1][1]
        if fresh := next((o.node for o in operands if o.node not in seen), None):
            seen.add(fresh)
            stack.append((fresh, iter(fresh.operands)))
        else:
            order.append(stack.pop()[0])
    return order


def _sort_operands(root: _Node, unordered: _Node) -> None:
    """So that `a + b` and `b + a` are one graph. Operands that are alike stay as written."""
    nodes = _operands_first(root)
    uses = Counter(operand.node for node in nodes for operand in node.operands)
    forms: dict[_Node, str] = {}
    for node in nodes:
        is_plain = node.op in _COMMUTATIVE and not node.constants
        if is_plain or node is unordered:
            node.operands.sort(key=lambda o: (forms[o.node], o.path, uses[o.node], -o.node.rank))
        forms[node] = digest(node.label, *(f"{forms[o.node]} {o.path}" for o in node.operands))
