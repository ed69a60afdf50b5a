"""Letting the backward pass compute cheap values again, as Inductor's partitioner would.

As traced, it reads all that eager torch saves, so a forward kernel would have to write all that.
Where both passes stay with torch, the partitioner joins each copy with its original again.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import fx

from .private import decompose, hint, is_backward, name_of

ORIGINAL = "kerneltui_original"  # in a copy's meta
_VIEWS = {"view", "_unsafe_view", "alias", "detach", "permute", "expand", "slice", "select"}
_VIEWS |= {"squeeze", "unsqueeze"}
_CHEAP = {"convert_element_type", "clone", "full", "scalar_tensor"}
_PRODUCTS = ("mm", "convolution", "attention")  # they cannot compute an operand as they read it
_MOST_STEPS = 6


@dataclass(frozen=True)
class _Way:
    """One way to have a value in the backward pass."""

    read: frozenset[fx.Node]
    repeated: frozenset[fx.Node] = frozenset()


def expose_statistics(graph: fx.Graph) -> None:
    """Two numbers for each row can then be saved in place of a loss's log-probabilities."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._log_softmax.default):
        if any(map(is_backward, _readers(node))):
            decompose(node)


def recompute_cheap_values(graph: fx.Graph) -> None:
    """Only where that saves memory."""
    backward = [node for node in graph.nodes if is_backward(node)]
    read = {_base(source) for node in backward for source in node.all_input_nodes}
    needed = [n for n in graph.nodes if n in read and not is_backward(n)]
    saved, repeated = set(needed), set[fx.Node]()
    for node in needed:
        if not any(_needs_it_saved(reader, node) for reader in _readers(node)):
            saved.remove(node)
            way = _cheapest(node, saved, _MOST_STEPS)
            saved |= way.read
            repeated |= way.repeated
    copies: dict[fx.Node, fx.Node] = {}

    def again(node: fx.Node) -> fx.Node:
        if is_backward(node) or _base(node) in saved or _base(node) not in repeated:
            return node
        if node not in copies:
            copies[node] = graph.node_copy(node, again)
            copies[node].meta |= {"partitioner_tag": "is_backward", ORIGINAL: node}
            copies[node].meta.pop("recompute", None)
        return copies[node]

    for node in backward:
        with graph.inserting_before(node):
            for source in node.all_input_nodes:
                node.replace_input_with(source, again(source))


def _cheapest(node: fx.Node, saved: set[fx.Node], steps: int) -> _Way:
    """From one tensor of its size at most, or a residual sum would reach back over the layers."""
    saving = _Way(frozenset([node]))
    if node in saved or not (steps and _is_cheap(node)):
        return saving
    ways = [_cheapest(_base(source), saved, steps - 1) for source in node.all_input_nodes]
    read = frozenset[fx.Node]().union(*(way.read for way in ways))
    large = [each for each in read if _count(each) >= _count(node)]
    if large[1:] or sum(map(_bytes, read - saved)) >= _bytes(node):
        return saving
    return _Way(read, frozenset([node]).union(*(way.repeated for way in ways)))


def _base(node: fx.Node) -> fx.Node:
    return _base(node.all_input_nodes[0]) if name_of(node.target) in _VIEWS else node


def _readers(node: fx.Node) -> Iterator[fx.Node]:
    for user in node.users:
        yield from _readers(user) if name_of(user.target) in _VIEWS else (user,)


def _needs_it_saved(reader: fx.Node, node: fx.Node) -> bool:
    """A value that is broadcast is small, and may serve every layer."""
    is_own = getattr(reader.target, "namespace", "") in ("aten", "prims")
    is_product = any(word in name_of(reader.target) for word in _PRODUCTS)
    return is_backward(reader) and (not is_own or is_product or _count(node) < _count(reader))


def _is_cheap(node: fx.Node) -> bool:
    """Not if it reads an input that the forward pass goes on to change."""
    tags = getattr(node.target, "tags", ())
    sources = (_base(source) for source in node.all_input_nodes)
    if torch.Tag.nondeterministic_seeded in tags or any(map(_is_overwritten, sources)):
        return False
    return torch.Tag.pointwise in tags or name_of(node.target) in _CHEAP


def _is_overwritten(node: fx.Node) -> bool:
    return any(name_of(user.target) == "copy_" and user.args[0] is node for user in node.users)


def _bytes(node: fx.Node) -> float:
    return _count(node) and _count(node) * node.meta["val"].element_size()


def _count(node: fx.Node) -> float:
    if not isinstance(value := node.meta.get("val"), torch.Tensor):
        return 0
    lengths = [hint(length) for length in value.shape]
    return math.inf if None in lengths else math.prod(lengths)
