"""Folding the operators that torch has traced back into those that the model's author called.

What is traced for a linear layer or an attention depends on the device, the sizes and the version.
What it folds to does not.
"""

from collections.abc import Callable

from torch import fx

from . import attention
from .nodes import Node, Use, needed_results
from .private import is_same

_Uses = dict[fx.Node, Use]
_END = 2**63 - 1
# These also give what only their backward pass needs.
_FIRST_RESULTS = {
    "aten.native_layer_norm.default": "layer_norm",
    "aten.native_group_norm.default": "group_norm",
    "aten._fused_rms_norm.default": "rms_norm",
    "aten._native_batch_norm_legit_no_training.default": "batch_norm",
    "aten.max_pool2d_with_indices.default": "max_pool2d",
}


def folded(node: Node, uses: _Uses) -> Node | Use:
    """Changes the node, or gives the use that it amounts to."""
    fold = attention.fold_in_training if attention.is_fused(node.op) else _FOLDS.get(node.word)
    return (fold and fold(node, uses)) or node


def _axis(node: Node) -> int:
    return int(node.args.get("dim", 0)) % len(node.args["self"].shape)


def _permute(node: Node, _: _Uses) -> Use | None:
    source = node.args["self"]
    axes = [axis % len(source.shape) for axis in node.args["dims"]]
    if inner := source.whole("permute"):
        source, axes = inner.args["self"], [inner.args["dims"][axis] for axis in axes]
    if axes == [0, 2, 1] and (factors := _outer_product(source)):
        node.become("aten.mul.Tensor", **factors)
        return None
    node.become("permute", self=source, dims=axes)
    return Use(source.node, node.shape) if axes == sorted(axes) else None


def _outer_product(result: Use) -> dict[str, Use]:
    """Older transformers get a rotary embedding's angles as `(frequencies @ positions).mT`."""
    if not (product := result.whole("aten.bmm.default")):
        return {}
    column, row = (_unexpanded(product.args[side]) for side in ("self", "mat2"))
    batch, width, length = result.shape or ()
    if not is_same([column.shape, row.shape], [(1, width, 1), (batch, 1, length)]):
        return {}
    return {"self": Use(row.node, (batch, length, 1)), "other": Use(column.node, (width,))}


def _unexpanded(use: Use) -> Use:
    return _unexpanded(node.args["self"]) if (node := use.whole("expand")) else use


def _slice(node: Node, _: _Uses) -> Use | None:
    source, start, end = node.args["self"], node.args.get("start") or 0, node.args.get("end")
    end, step = None if is_same(end, _END) else end, node.args.get("step", 1)
    node.become("slice", self=source, dim=_axis(node), start=start, end=end, step=step)
    return source if is_same([start, end, step], [0, None, 1]) else None


def _select(node: Node, _: _Uses) -> None:
    node.become("select", self=node.args["self"], dim=_axis(node), index=node.args["index"])


def _expand(node: Node, _: _Uses) -> None:
    node.become("expand", self=node.args["self"])


def _cast(node: Node, _: _Uses) -> Use | None:
    source = next(node.uses)
    if operands := attention.before_widening(source, node.dtype):
        node.become("attention", **source.node.args | operands)
        return None
    node.become("to", self=source)
    return source if source.node.dtype == node.dtype else None


def _full(node: Node, _: _Uses) -> None:
    node.become("full", value=node.args["s" if "s" in node.args else "fill_value"])


def _empty(node: Node, _: _Uses) -> None:
    node.become("full", value=0)


def _iota(node: Node, _: _Uses) -> None:
    node.become("arange", start=node.args["start"], step=node.args["step"])


def _unless_neutral(neutral: int) -> Callable[[Node, _Uses], Use | None]:
    def fold(node: Node, _: _Uses) -> Use | None:
        source, other = node.args.get("self"), node.args.get("other")
        is_neutral = isinstance(other, int | float) and other == neutral
        keeps_type = isinstance(source, Use) and source.node.dtype == node.dtype
        return source if is_neutral and keeps_type else None

    return fold


def _product(node: Node, uses: _Uses) -> None:
    has_bias = "mat1" in node.args
    left, weight = node.args["mat1" if has_bias else "self"], node.args["mat2"].whole("permute")
    bias = node.args["self"] if has_bias else None
    if not weight or {"alpha", "beta"} & node.args.keys() or (bias and len(bias.shape) != 1):
        return
    rows = node.fx.args[has_bias]
    if str(rows.target) in ("aten.view.default", "aten._unsafe_view.default"):
        before = uses[rows.args[0]]
        if before.shape and is_same(before.shape[-1], left.shape[-1]):
            left = before
    assert node.shape
    node.shape, node.order = (*left.shape[:-1], node.shape[-1]), ()
    node.become("linear", input=left, weight=weight.args["self"], bias=bias)


def _item(node: Node, _: _Uses) -> None:
    whole, index = node.args["self"].node, node.args["index"]
    if whole.op in ("aten.split.Tensor", "aten.split_with_sizes.default"):
        axis = _axis(whole)
        lengths = [piece.shape[axis] for piece in whole.fx.meta["val"]]
        start, end = sum(lengths[:index]), sum(lengths[: index + 1])
        node.become("slice", self=whole.args["self"], dim=axis, start=start, end=end, step=1)
    elif whole.op == "aten.unbind.int":
        node.become("select", self=whole.args["self"], dim=_axis(whole), index=index)
    elif attention.is_fused(whole.op):
        attention.fold(node, whole.args, attention.masked_score(whole.op))
    elif whole.op == attention.FORWARD and index == 1 and node.shape:
        node.shape, node.order = node.shape[:3], ()  # cuDNN's has one more axis
    elif whole.op in _FIRST_RESULTS and needed_results(whole.fx) <= {0}:
        node.become(_FIRST_RESULTS[whole.op], **whole.args)


_FOLDS: dict[str, Callable[[Node, _Uses], Use | None]] = {
    "permute": _permute,
    "slice": _slice,
    "select": _select,
    "expand": _expand,
    "convert_element_type": _cast,
    "full": _full,
    "scalar_tensor": _full,
    "empty": _empty,
    "empty_permuted": _empty,
    "iota": _iota,
    "add": _unless_neutral(0),
    "mul": _unless_neutral(1),
    "mm": _product,
    "addmm": _product,
    "bmm": attention.fold_unfused,
    "getitem": _item,
}
