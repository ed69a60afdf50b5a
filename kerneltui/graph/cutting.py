"""Cutting a graph into stretches of consecutive work, each of which can be one region."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from kerneltui.graph.runtime import attention
from kerneltui.graph.runtime.nodes import (
    INPUT,
    OPAQUE,
    SINK,
    STORE,
    Node,
    Pattern,
    copied,
    free_nodes,
    outlives,
    readers,
)
from kerneltui.records.problem import DTYPE_BYTES

# An H100's, so that a model is cut alike on every device.
_BYTES_A_US, _FLOPS_A_US = 3e6, 8e8
_LAUNCH_BOUND_US = 15  # for each product; below it, the gaps between kernels are the cost
_FEW_PRODUCTS = 5  # as in an attention with its projections: one reply can manage these
_MOST_OPERATORS = 400  # in a region, with repeated layers counted once
_PRODUCTS = re.compile(r"linear|attention|aten\.(convolution|\w*mm)\b|aten\.convolution_backward")


class Graph:
    """A graph's nodes, with who reads whom."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.places = {node: place for place, node in enumerate(nodes)}
        self.free = free_nodes(nodes)
        self.readers = readers(nodes, self.free)

    def work(self, start: int, end: int) -> list[Node]:
        passive = (INPUT, SINK, STORE, OPAQUE)
        return [n for n in self.nodes[start:end] if n.op not in passive and n not in self.free]

    def span(self, work: Sequence[Node]) -> tuple[int, int]:
        places = [self.places[node] for node in work]
        return min(places), max(places) + 1

    def stretches(self) -> Iterator[list[Node]]:
        """The longest that hold nothing that stays with torch, of one pass and checkpoint.

        An attention in training stands alone, since a kernel that also had to match torch's would
        seldom win.
        """
        walls = [place for place, node in enumerate(self.nodes) if node.op == OPAQUE]
        for start, end in itertools.pairwise([0, *walls, len(self.nodes)]):
            stretch = self.work(start, end)
            for _, work in itertools.groupby(stretch, _stretch_of):
                yield list(work)

    def regions(self, work: list[Node]) -> Iterator[list[Node]]:
        """As large as pays. The sizes must be numbers."""
        products = sum(map(is_product, work))
        is_bound = self._floor_us(work) < _LAUNCH_BOUND_US * products
        layers = Counter(layer_of(node)[0] for node in {layer_of(n): n for n in work}.values())
        operators = sum(1 / layers[layer_of(node)[0]] for node in work)
        few = _FEW_PRODUCTS * (2 if work[0].is_backward else 1)  # each has two gradients
        if is_bound and (products <= few or operators <= _MOST_OPERATORS):
            parts = [work]
        elif products <= few:
            parts = [list(part) for _, part in itertools.groupby(work, self._is_in_a_repeat)]
        else:
            parts = self.parts(work)
        for part in parts:
            yield from self.regions(part) if parts[1:] else [part]

    def parts(self, work: list[Node]) -> list[list[Node]]:
        """Its layers, or else two parts between which the least data flows. One if it has none."""
        groups = [list(nodes) for _, nodes in itertools.groupby(work, layer_of)]
        is_layer = [layer_of(g[0])[0] != "" and sum(map(is_product, g)) > 1 for g in groups]
        ends = list(itertools.accumulate(map(len, groups)))
        cuts = [
            end for end, *sides in zip(ends, is_layer, is_layer[1:], strict=False) if any(sides)
        ]
        cuts = cuts if sum(is_layer) > 1 else self._waist(work)
        return [work[start:end] for start, end in itertools.pairwise([0, *cuts, len(work)])]

    def pattern(self, work: Sequence[Node]) -> tuple[Pattern, dict[Node, Node]]:
        """And the graph's node for each of the pattern's."""
        inside = set(work)
        members: dict[Node, None] = {}
        inputs: dict[Node, None] = {}

        def take(node: Node) -> None:
            for source in (use.node for use in node.uses if use.node not in members):
                if source in self.free:
                    take(source)
                else:
                    inputs[source] = None
            members[node] = None

        for node in work:
            take(node)
        stores = [n for n in self.nodes if n.op == STORE and _is_in_place(n, inputs, inside)]
        pairs = ((store.args["target"].node, store.args["value"].node) for store in stores)
        updates = {old: new for old, new in pairs if not outlives(new, self.readers[new])}
        outputs = [
            node
            for node in work
            if node not in updates.values() and not self.readers[node] <= inside
        ]
        copies = copied([*inputs, *members], lambda size: size, without_args=inputs.keys())
        for node, copy in copies.items():
            if node in inputs:
                copy.op, copy.role = INPUT, "" if node in updates else node.role
                copy.shape = node.shape if node in updates else _telling_shape(node, members)
                copy.name = self._name_of(node)
            elif node not in outputs:
                copy.order = ()
        pattern = Pattern(
            [*copies.values()],
            [copies[node] for node in outputs],
            {[*inputs].index(target): copies[value] for target, value in updates.items()},
        )
        return pattern, {copy: node for node, copy in copies.items()}

    def _name_of(self, node: Node) -> str:
        """The source's variable belongs to the last step of its statement."""
        if node.op in (INPUT, "getitem"):
            return node.name
        if node.op == "linear" or not node.name:
            return node.module.rpartition(".")[2] or node.word
        goes_on = node.line and any(reader.line == node.line for reader in self.readers[node])
        return node.word if goes_on else node.name

    def _is_in_a_repeat(self, node: Node) -> bool:
        """Joined to what is outside the layers, the first or last would not match the rest."""
        return layer_of(node)[0] in self._repeated

    @functools.cached_property
    def _repeated(self) -> set[str]:
        products = Counter(layer_of(n) for n in self.nodes if is_product(n) and not n.is_backward)
        lists = Counter(name for (name, _), count in products.items() if name and count > 1)
        return {name for name, count in lists.items() if count > 1}

    def _waist(self, work: list[Node]) -> list[int]:
        """A product keeps the small operators after it, unless it is the only one."""
        products = [place for place, node in enumerate(work) if is_product(node)]
        if len(products) > 1:
            choices = range(products[0] + 1, products[-1] + 1)
        else:
            choices = range(1, len(work))
        local = {node: place for place, node in enumerate(work)}
        change = [0] * (len(work) + 2)
        for node in {*work, *self._sources(work)}:
            if not (node.op == INPUT and node.role) and (node in local or node.op != INPUT):
                last = max(local.get(r, len(work) * (node in local)) for r in self.readers[node])
                change[local.get(node, -1) + 1] += _bytes(node)
                change[last + 1] -= _bytes(node)
        live = list(itertools.accumulate(change))

        def cost(cut: int) -> tuple[int, bool, float, int]:
            before = sum(place < cut for place in products)
            is_inside = work[cut - 1].module == work[cut].module
            return live[cut], is_inside, abs(before - len(products) / 2), -cut

        cuts = [cut for cut in choices if work[cut].op != "getitem"]
        return [min(cuts, key=cost)] if cuts else []

    def _sources(self, work: Sequence[Node]) -> list[Node]:
        inside = set(work)
        outside = (node for node in self.nodes if node not in inside and node not in self.free)
        return [node for node in outside if not inside.isdisjoint(self.readers[node])]

    def _floor_us(self, work: Sequence[Node]) -> float:
        moved = sum(map(_bytes, self._sources(work)))
        return max(moved / _BYTES_A_US, sum(map(_flops, work)) / _FLOPS_A_US)


def is_product(node: Node) -> bool:
    return bool(_PRODUCTS.match(node.op))


def maker_of(node: Node) -> Node:
    """Itself, unless it is one of an operator's several results."""
    return next(node.uses).node if node.op == "getitem" else node


def is_trained_attention(node: Node) -> bool:
    return maker_of(node).op in (attention.FORWARD, attention.BACKWARD)


def _stretch_of(node: Node) -> object:
    return node.is_backward, node.checkpoint, is_trained_attention(node) and maker_of(node)


def layer_of(node: Node) -> tuple[str, str]:
    """The outermost list of modules that it is in, and its index there."""
    found = re.match(r"(.*?)\.?\b(\d+)\b", node.module)
    return (found[1] or "self", found[2]) if found else ("", "")


def _is_in_place(store: Node, inputs: dict[Node, None], work: set[Node]) -> bool:
    target, value = store.args["target"].node, store.args["value"].node
    is_alike = (target.shape, target.dtype, target.order) == (value.shape, value.dtype, ())
    return target in inputs and value in work and is_alike


def _telling_shape(node: Node, members: dict[Node, None]) -> tuple[object, ...] | None:
    """The one with most axes in which the region takes it, whatever made it."""
    shapes = [use.shape or () for member in members for use in member.uses if use.node is node]
    return node.shape if node.order or node.role else max(shapes, key=len)


def _bytes(node: Node) -> int:
    return math.prod(node.shape or ()) * DTYPE_BYTES.get(node.dtype.removeprefix("torch."), 0)


def _flops(node: Node) -> int:
    """Roughly."""
    if not is_product(node):
        return 0
    shapes, results = [use.shape or () for use in node.uses], math.prod(node.shape or ())
    if node.op.startswith("attention"):
        each = math.prod(node.args["query"].shape) * node.args["key"].shape[-2]
        return int((10 if node.op == attention.BACKWARD else 4) * each)
    if "convolution" in node.op:
        each = math.prod(node.args["weight"].shape[1:])
        return int(2 * each * (results if node.shape else 2 * math.prod(shapes[0])))
    return int(2 * results * shapes["add" in node.op][-1])
