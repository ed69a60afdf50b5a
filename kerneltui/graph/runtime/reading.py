"""Reading the ATen graph that torch.compile traces."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from . import attention, idioms
from .nodes import INPUT, OPAQUE, SINK, STORE, Node, Use, leaves, mapped
from .private import hint, is_backward, is_same, name_of, named_arguments

# A value keeps its elements and their order under these.
_RESHAPES = {"view", "_unsafe_view", "reshape", "unsqueeze", "squeeze", "alias", "clone", "detach"}
_RESHAPES |= {"lift_fresh_copy"}
_OF_MEMORY = {"device", "layout", "pin_memory", "memory_format", "requires_grad", "non_blocking"}
_SYMBOLS = (torch.SymInt, torch.SymBool, torch.SymFloat, int)


def read(graph: fx.Graph) -> list[Node]:
    """In running order. Each node keeps the FX node that it stands for."""
    nodes, _ = _nodes_and_uses(graph)
    alive = {node for node in nodes if node.op in (SINK, STORE, OPAQUE)}
    for node in reversed(nodes):
        if node in alive:
            alive.update(use.node for use in node.uses)
    return [node for node in nodes if node in alive]


def traced_uses(graph: fx.Graph) -> dict[fx.Node, Use]:
    """What each of its tensors is read as."""
    return _nodes_and_uses(graph)[1]


def _nodes_and_uses(graph: fx.Graph) -> tuple[list[Node], dict[fx.Node, Use]]:
    values = leaves(node.meta.get("val") for node in graph.nodes)
    devices = {value.device for value in values if isinstance(value, Tensor)}
    device = max(devices, key=lambda each: (each.type == "cuda", str(each)), default=None)
    uses: dict[fx.Node, Use] = {}
    nodes = []
    for traced in graph.nodes:
        found = _read(traced, uses, device)
        if isinstance(found, Node):
            nodes.append(found)
            # A linear layer has the axes of its input, which its traced product may lack.
            found = Use(found, found.shape and (*traced.meta["val"].shape,))
        if found:
            uses[traced] = found
    return nodes, uses


def memory_order(tensor: Tensor) -> tuple[int, ...]:
    """Its axes from the outermost, or none if they are in their own order."""
    long = [axis for axis, length in enumerate(tensor.shape) if hint(length) != 1]
    strides = [hint(tensor.stride(axis)) for axis in long]
    if None in strides or 0 in strides or strides == sorted(strides, reverse=True):
        return ()
    moved = iter(sorted(long, key=lambda axis: -hint(tensor.stride(axis))))
    return tuple(next(moved) if axis in long else axis for axis in range(tensor.dim()))


def _read(traced: fx.Node, uses: dict[fx.Node, Use], device: Any) -> Node | Use | None:
    value, given = traced.meta.get("val"), [uses[n] for n in traced.all_input_nodes if n in uses]
    node = Node(OPAQUE, {"all": given}, fx=traced)
    node.is_backward = is_backward(traced)
    node.checkpoint = None if node.is_backward else traced.meta.get("ac_graph_id")
    if isinstance(value, Tensor):
        node.shape, node.dtype, node.order = (*value.shape,), str(value.dtype), memory_order(value)
    if traced.op in ("placeholder", "get_attr"):
        node.op, node.args = INPUT, {}
        return node if isinstance(value, Tensor) else None
    if traced.op == "output":
        node.op, node.args = SINK, {"all": [uses.get(each) for each in leaves(traced.args)]}
        return node
    name = name_of(traced.target)
    if isinstance(value, _SYMBOLS) and (name.startswith("sym_") or not given):
        return None
    if name == "_assert_tensor_metadata":
        return None
    if name == "copy_" and len(given) == 2 and given[0].node.op == INPUT:
        node.op, node.args = STORE, {"target": given[0], "value": given[1]}
        return node
    if name == "as_strided" and _is_identity(value, traced.all_input_nodes[0].meta["val"]):
        return given[0]
    node.cause = _obstacle(traced, device)
    if node.cause:
        return node
    if traced.target is operator.getitem:
        node.op, node.args = "getitem", {"self": given[0], "index": traced.args[1]}
    elif name in _RESHAPES and str(traced.target) != "aten.view.dtype":
        return Use(given[0].node, node.shape)
    else:
        node.op, node.args = str(traced.target), _arguments(traced, uses)
    return idioms.folded(node, uses)


def _is_identity(view: Any, base: Any) -> bool:
    """As when pooling gives axes of length 1 the strides of its input's layout."""

    def layout(tensor: Tensor) -> list[Any]:
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        return [tensor.shape, tensor.storage_offset(), *(s for n, s in axes if not is_same(n, 1))]

    return is_same(layout(view), layout(base))


def _obstacle(traced: fx.Node, device: Any) -> str:
    """Why a region cannot hold it."""
    target, results = traced.target, list(leaves([traced.meta.get("val")]))
    name = getattr(target, "__name__", str(target)).partition(".")[0]
    operands = list(leaves(each.meta.get("val") for each in traced.all_input_nodes))
    tensors = [each for each in (*operands, *results) if isinstance(each, Tensor)]
    if target is operator.getitem:
        return _obstacle(traced.all_input_nodes[0], device)
    if getattr(target, "namespace", "") not in ("aten", "prims"):
        return f"{name} is not one of torch's own operators"
    if attention.is_fused(target):
        return attention.obstacle(traced)
    if name in ("topk", "sort") and _is_read_backward(traced):
        return f"the backward pass needs the very order that {name} gives to ties"
    if torch.Tag.nondeterministic_seeded in target.tags or name.startswith("inductor_"):  # type: ignore[union-attr]
        return f"{name} draws random numbers"
    if not any(isinstance(each, Tensor) for each in results) or _is_data_dependent(
        operands, results
    ):
        return f"{name} takes a number or a length from the data"
    if target._schema.is_mutable or "strided" in name:  # type: ignore[union-attr]
        return f"{name} depends on how its tensors lie in memory"
    if any(each.device != device for each in tensors):
        return f"{name} uses a tensor on another device"
    if any(each.is_complex() or each.layout is not torch.strided for each in tensors):
        return f"{name} has a complex or sparse tensor"
    return ""


def _is_read_backward(traced: fx.Node) -> bool:
    return any(is_backward(user) for item in traced.users for user in item.users)


def _is_data_dependent(operands: Sequence[Any], results: Sequence[Any]) -> bool:
    sizes = leaves(
        each.shape if isinstance(each, Tensor) else each for each in (*operands, *results)
    )
    return any(
        isinstance(size, torch.SymFloat | torch.SymBool)
        or (isinstance(size, torch.SymInt) and hint(size) is None)
        for size in sizes
    )


def _arguments(traced: fx.Node, uses: dict[fx.Node, Use]) -> dict[str, Any]:
    """By their names, without those that have their default."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, fx.Node):
            return uses[leaf] if leaf in uses else leaf.meta["val"]
        return str(leaf) if isinstance(leaf, torch.dtype) else leaf

    found, given = {}, named_arguments(traced)
    for argument in traced.target._schema.arguments:  # type: ignore[union-attr]
        if argument.name in given and argument.name not in _OF_MEMORY:
            value = mapped(given[argument.name], plain)
            if not (argument.has_default_value() and is_same(value, argument.default_value)):
                found[argument.name] = value
    return found
