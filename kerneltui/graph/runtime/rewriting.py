"""Putting a kernel in the place of the operators that its pattern matched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from .matching import Match, Matcher
from .nodes import Node, Pattern, Size
from .private import insert_call, is_same, modes_of
from .reading import memory_order, read

# It takes the addresses of an operator's arguments. None means that the operator must run.
AtAddresses = Callable[[list[int]], list[Tensor] | None]


class Unfit(Exception):
    """Why a kernel cannot take these tensors."""


@dataclass(frozen=True)
class RegionKernel:
    """`call` takes the pattern's inputs and gives its outputs, by one torch `operator`.

    `bind` checks that operator's arguments, and gives a launcher for any of the same forms.
    """

    name: str
    pattern: Pattern
    call: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    obstacle: Callable[[Sequence[Tensor]], str | None] = lambda tensors: None
    operator: object = None
    bind: Callable[[Sequence[Tensor]], AtAddresses] | None = None


def rewrite(
    graph: fx.Graph, kernels: Sequence[RegionKernel], may_fix_sizes: bool
) -> list[tuple[str, str]]:
    """For each place that has a kernel's operators: its name, and why it is not used there."""
    matcher = Matcher(read(graph), may_fix_sizes)
    outcomes: list[tuple[str, str]] = []
    replaced: dict[fx.Node, fx.Node] = {}
    for kernel in sorted(kernels, key=lambda kernel: -len(kernel.pattern.nodes)):
        misfits: list[str] = []
        count = len(outcomes)
        for match in matcher.find(kernel.pattern):
            if isinstance(match, str):
                misfits.append(match)
                continue
            try:
                replaced |= _spliced(graph, match, kernel, replaced)
            except Unfit as cause:
                outcomes.append((kernel.name, str(cause)))
            else:
                matcher.take(match)
                outcomes.append((kernel.name, ""))
        if len(outcomes) == count:  # beside its own place, those are only look-alikes
            outcomes += [(kernel.name, cause) for cause in misfits[:1]]
    if replaced:
        graph.eliminate_dead_code()
        graph.lint()
    return outcomes


def _spliced(
    graph: fx.Graph, match: Match, kernel: RegionKernel, replaced: dict[fx.Node, fx.Node]
) -> dict[fx.Node, fx.Node]:
    pattern, before = kernel.pattern, match.first.fx
    inputs = [replaced.get(match.nodes[n].fx, match.nodes[n].fx) for n in pattern.inputs]
    symbols = [n for n in graph.nodes if n.op == "placeholder" and _is_size(n.meta.get("val"))]
    given = [*dict.fromkeys(inputs), *symbols]
    old = [match.nodes[node].fx for node in pattern.results]

    shapes = {
        node: [n.at(match.sizes) if isinstance(n, Size) else n for n in node.shape or ()]
        for node in pattern.inputs
    }

    def call(*values: Any) -> list[Tensor]:
        tensors = [
            _in_order(_reshaped(values[given.index(source)], shapes[node]), node.order)
            for node, source in zip(pattern.inputs, inputs, strict=True)
        ]
        outputs = zip(kernel.call(tensors), pattern.outputs, strict=True)
        results = [_from_order(tensor, node.order) for tensor, node in outputs]
        results += [tensors[place] for place in pattern.updates]
        return [laid_out_like(new, n.meta["val"]) for new, n in zip(results, old, strict=True)]

    def stand_in(node: Node, source: fx.Node) -> Any:
        shape = shapes[node]
        return source.meta["val"].new_empty([shape[axis] for axis in node.order] or shape)

    with modes_of(graph):
        stand_ins = [*map(stand_in, pattern.inputs, inputs)]
    if cause := kernel.obstacle(stand_ins):
        raise Unfit(cause)
    for constant in inputs:
        if constant.op == "get_attr":
            next(node for node in graph.nodes if node.op != "placeholder").prepend(constant)
    try:
        new = insert_call(before, call, given, mutates=bool(pattern.updates))
    except RuntimeError as error:
        raise Unfit(f"torch cannot trace its call: {str(error).splitlines()[0]}") from error
    for node, replacement in zip(old, new, strict=True):
        node.replace_all_uses_with(replacement)
    return dict(zip(old, new, strict=True))


def _is_size(value: Any) -> bool:
    return isinstance(value, torch.SymInt)


def _reshaped(tensor: Tensor, shape: Sequence[Any]) -> Tensor:
    """The trace cannot always derive a size of the graph's, so a lone one is left to torch."""
    if is_same(tensor.shape, shape):
        return tensor
    is_lone = sum(map(_is_size, shape)) == 1
    return tensor.reshape([-1 if is_lone and _is_size(length) else length for length in shape])


def _in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    return (tensor.permute(*order) if order else tensor).contiguous()


def _from_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    return tensor.permute(*map(order.index, range(len(order)))) if order else tensor


def laid_out_like(tensor: Tensor, old: Tensor) -> Tensor:
    """Later views count on the strides that torch's result had."""
    tensor, order = _reshaped(tensor, old.shape), memory_order(old)
    return tensor if memory_order(tensor) == order else _from_order(_in_order(tensor, order), order)
