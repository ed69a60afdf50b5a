"""Folding the operators that torch has traced back into those that the model's author called.

What is traced for a linear layer or an attention depends on the device, the sizes and the version.
What it folds to does not.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .nodes import INPUT, OPAQUE, Node, Use, leaves
from .private import formula, hint, is_lower_triangle, is_same

_Uses = dict[fx.Node, Use]
_END = 2**63 - 1
_CUDNN_MASKED = -65504.0  # what torch turns False into for that backend, in place of -inf
_OPERANDS = ("query", "key", "value")
_PAD = "aten.constant_pad_nd.default"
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
    fold = _FOLDS.get(node.op.split(".")[1] if "." in node.op else node.op)
    return (fold and fold(node, uses)) or node


def attention_obstacle(traced: fx.Node) -> str:
    names = [argument.name for argument in traced.target._schema.arguments]  # type: ignore[union-attr]
    if {**dict(zip(names, traced.args, strict=False)), **traced.kwargs}.get("dropout_p"):
        return "attention with dropout draws random numbers"
    if "backward" in str(traced.target) or not _gives_only_its_first(traced):
        return "attention keeps its own backward pass"
    return ""


def _gives_only_its_first(traced: fx.Node) -> bool:
    return all(user.args[1:] == (0,) or not _is_needed(user) for user in traced.users)


def _is_needed(traced: fx.Node) -> bool:
    return any(
        str(user.target) != "aten.alias.default" or _is_needed(user) for user in traced.users
    )


def _become(node: Node, op: str, **args: Any) -> None:
    node.op, node.args = op, args


def _whole(use: Use, op: str) -> Node | None:
    """The node behind a use, if it has this operator and is not reshaped."""
    return use.node if use.node.op == op and is_same(use.shape, use.node.shape) else None


def _axis(node: Node) -> int:
    return int(node.args.get("dim", 0)) % len(node.args["self"].shape)


def _permute(node: Node, _: _Uses) -> Use | None:
    source = node.args["self"]
    axes = [axis % len(source.shape) for axis in node.args["dims"]]
    if inner := _whole(source, "permute"):
        source, axes = inner.args["self"], [inner.args["dims"][axis] for axis in axes]
    if axes == [0, 2, 1] and (factors := _outer_product(source)):
        _become(node, "aten.mul.Tensor", **factors)
        return None
    _become(node, "permute", self=source, dims=axes)
    return Use(source.node, node.shape) if axes == sorted(axes) else None


def _outer_product(result: Use) -> dict[str, Use]:
    """Older transformers get a rotary embedding's angles as `(frequencies @ positions).mT`."""
    if not (product := _whole(result, "aten.bmm.default")):
        return {}
    column, row = (_unexpanded(product.args[side]) for side in ("self", "mat2"))
    batch, width, length = result.shape or ()
    if not is_same([column.shape, row.shape], [(1, width, 1), (batch, 1, length)]):
        return {}
    return {"self": Use(row.node, (batch, length, 1)), "other": Use(column.node, (width,))}


def _unexpanded(use: Use) -> Use:
    return _unexpanded(node.args["self"]) if (node := _whole(use, "expand")) else use


def _slice(node: Node, _: _Uses) -> Use | None:
    source, start, end = node.args["self"], node.args.get("start") or 0, node.args.get("end")
    end, step = None if is_same(end, _END) else end, node.args.get("step", 1)
    _become(node, "slice", self=source, dim=_axis(node), start=start, end=end, step=step)
    return source if is_same([start, end, step], [0, None, 1]) else None


def _select(node: Node, _: _Uses) -> None:
    _become(node, "select", self=node.args["self"], dim=_axis(node), index=node.args["index"])


def _expand(node: Node, _: _Uses) -> None:
    _become(node, "expand", self=node.args["self"])


def _cast(node: Node, _: _Uses) -> Use | None:
    source = next(node.uses)
    if operands := _before_widening(source, node.dtype):
        _become(node, "attention", **source.node.args | operands)
        return None
    _become(node, "to", self=source)
    return source if source.node.dtype == node.dtype else None


def _full(node: Node, _: _Uses) -> None:
    _become(node, "full", value=node.args["s" if "s" in node.args else "fill_value"])


def _empty(node: Node, _: _Uses) -> None:
    _become(node, "full", value=0)


def _iota(node: Node, _: _Uses) -> None:
    _become(node, "arange", start=node.args["start"], step=node.args["step"])


def _unless_neutral(neutral: int) -> Callable[[Node, _Uses], Use | None]:
    def fold(node: Node, _: _Uses) -> Use | None:
        source, other = node.args.get("self"), node.args.get("other")
        is_neutral = isinstance(other, int | float) and other == neutral
        keeps_type = isinstance(source, Use) and source.node.dtype == node.dtype
        return source if is_neutral and keeps_type else None

    return fold


def _product(node: Node, uses: _Uses) -> None:
    has_bias = "mat1" in node.args
    left, weight = node.args["mat1" if has_bias else "self"], _whole(node.args["mat2"], "permute")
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
    _become(node, "linear", input=left, weight=weight.args["self"], bias=bias)


def _item(node: Node, _: _Uses) -> None:
    whole, index = node.args["self"].node, node.args["index"]
    if whole.op in ("aten.split.Tensor", "aten.split_with_sizes.default"):
        axis = _axis(whole)
        lengths = [piece.shape[axis] for piece in whole.fx.meta["val"]]
        start, end = sum(lengths[:index]), sum(lengths[: index + 1])
        _become(node, "slice", self=whole.args["self"], dim=axis, start=start, end=end, step=1)
    elif whole.op == "aten.unbind.int":
        _become(node, "select", self=whole.args["self"], dim=_axis(whole), index=index)
    elif whole.op.startswith("aten._scaled_dot_product"):
        _attention(node, whole.args, _CUDNN_MASKED if "cudnn" in whole.op else -math.inf)
    elif whole.op in _FIRST_RESULTS and _gives_only_its_first(whole.fx):
        _become(node, _FIRST_RESULTS[whole.op], **whole.args)


def _attention(node: Node, args: dict[str, Any], masked: float) -> None:
    query = args["query"]
    mask, is_causal = args.get("attn_mask") or args.get("attn_bias"), bool(args.get("is_causal"))
    if mask and _is_causal(mask := _plain_mask(mask, masked)):
        mask, is_causal = None, True
    elif mask and _hides_nothing(mask.node):
        mask = None
    scale = args.get("scale")
    if isinstance(query.shape[-1], int) and math.isclose(scale or 0, query.shape[-1] ** -0.5):
        scale = None
    _become(node, "attention", **_grouped(args), mask=mask, is_causal=is_causal, scale=scale)


def _grouped(args: dict[str, Any]) -> dict[str, Use]:
    """An attention's operands, with one key and one value for each group of heads."""
    operands = {name: args[name] for name in _OPERANDS}
    if (keys := _unrepeated(args["key"])) and (values := _unrepeated(args["value"])):
        return operands | {"key": keys, "value": values}
    return operands


def _unfused_attention(node: Node, uses: _Uses) -> None:
    """What torch traces where none of its kernels fits, as with a mask that is broadcast."""
    softmax, value = map(_factor, node.fx.args)
    if not _is_op(softmax, "_safe_softmax") or sum(map(_is_needed, softmax.users)) > 1:
        return  # a backward pass needs the probabilities too
    scores, mask = softmax.all_input_nodes[0], None
    if _is_op(scores, "add"):
        scores, mask = scores.args
    if not _is_op(scores := _unviewed(scores), "bmm") or value.meta["val"].dim() != 4:
        return
    query, keys, scale = *map(_factor, scores.args), 1.0
    if _is_op(query, "mul") and _is_op(keys, "mul") and isinstance(query.args[1], float):
        query, keys, scale = query.args[0], keys.args[0], query.args[1] * keys.args[1]
    if not _is_op(keys, "permute") or list(keys.args[1]) != [0, 1, 3, 2]:
        return
    operands = {"query": query, "key": keys.args[0], "value": value, "attn_mask": mask}
    args: dict[str, Any] = {name: uses[each] for name, each in operands.items() if each}
    if all(is_same(args[name].shape[:2], softmax.meta["val"].shape[:2]) for name in _OPERANDS):
        node.shape, node.order = (*args["query"].shape[:3], args["value"].shape[3]), ()
        _attention(node, args | {"scale": scale}, -math.inf)


def _before_widening(result: Use, dtype: str) -> dict[str, Use]:
    """The operands of an unfused attention, which torch computes in float32."""
    if not (attention := _whole(result, "attention")) or not _is_op(attention.fx, "bmm"):
        return {}
    casts = {name: _whole(attention.args[name], "to") for name in _OPERANDS}
    narrow = {name: cast.args["self"] for name, cast in casts.items() if cast}
    is_all = [use.node.dtype for use in narrow.values()] == [dtype] * len(_OPERANDS)
    return _grouped(narrow) if is_all and attention.dtype == "torch.float32" else {}


def _is_op(traced: fx.Node, name: str) -> bool:
    return str(traced.target).startswith(f"aten.{name}.")


def _unviewed(traced: Any) -> Any:
    while any(_is_op(traced, name) for name in ("view", "_unsafe_view", "clone")):
        traced = traced.args[0]
    return traced


def _factor(operand: Any) -> Any:
    """Of a batched product, before `matmul` broadcast it and joined its leading axes."""
    return source.args[0] if _is_op(source := _unviewed(operand), "expand") else operand


def _unrepeated(heads: Use) -> Use | None:
    """Keys or values before they were copied for each query head of their group."""
    source = heads.node.args["self"] if heads.node.op == "expand" else None
    if not (source and heads.node.shape and len(source.shape) == 5):
        return None
    batch, groups, copies, length, width = heads.node.shape
    fits = is_same(source.shape, (batch, groups, 1, length, width))
    if fits and is_same(heads.shape, (batch, groups * copies, length, width)):
        return Use(source.node, (batch, groups, length, width))
    return None


def _plain_mask(mask: Use, masked: float) -> Use:
    """Without the padding, broadcasts and conversion to scores that a backend asks for."""
    if node := _whole(mask, "expand"):
        return _plain_mask(node.args["self"], masked)
    if (node := _whole(mask, "slice")) and (padded := _whole(node.args["self"], _PAD)):
        source, is_start = padded.args["self"], is_same(node.args["start"], 0)
        if is_start and is_same(padded.args["pad"][:1], [0]) and is_same(source.shape, mask.shape):
            return _plain_mask(source, masked)
    if node := _whole(mask, "aten.where.self"):
        sides = [node.args[side].node for side in ("self", "other")]
        if is_same([side.args["value"] for side in sides if side.op == "full"], [0, masked]):
            return _plain_mask(node.args["condition"], masked)
    return mask


def _hides_nothing(mask: Node) -> bool:
    """`arange(n) >= 0`, which is what transformers builds for a batch without padding."""
    if mask.op != "aten.ge.Scalar" or not is_same(mask.args["other"], 0):
        return False
    count = mask.args["self"].node
    return count.op == "arange" and is_same([count.args["start"], count.args["step"]], [0, 1])


def _is_causal(mask: Use) -> bool:
    """transformers builds a mask when it is traced, even if that depends on no input."""
    shape = mask.shape or ()
    if mask.node.dtype != "torch.bool" or len(shape) < 2 or not is_same(shape[-1], shape[-2]):
        return False
    if not is_same(shape[-2:], (mask.node.shape or ())[-2:]) or is_same(shape[-1], 1):
        return False
    meta = mask.node.fx.meta
    if "is_causal" not in meta:  # every layer asks
        is_known = _is_shown_by_one_size(_ancestors(mask.node), shape[-1])
        meta["is_causal"] = is_known and is_lower_triangle(mask.node.fx)
    return bool(meta["is_causal"])


def _ancestors(node: Node) -> set[Node]:
    found, rest = {node}, [node]
    while rest:
        new = {use.node for use in rest.pop().uses} - found
        found |= new
        rest += new
    return found


def _is_shown_by_one_size(steps: set[Node], length: Any) -> bool:
    """Not if it has a number, such as a window's width, which other sizes could fall short of."""
    if any(step.op in (INPUT, OPAQUE) for step in steps):
        return False
    numbers = [
        (step.op, number)
        for step in steps
        for number in leaves(v for name, v in step.args.items() if name not in ("dim", "dims"))
        if isinstance(number, int | float | torch.SymInt)
    ]
    sizes = [size for step in steps for size in step.shape or ()]
    if not any(isinstance(each, torch.SymInt) for each in leaves([sizes, numbers])):
        return True
    if (hint(length) or 0) < 4:  # so short that a narrow band fills the triangle
        return False

    def is_the_length(size: Any) -> bool:
        return any(is_same(size, length + step) for step in (-1, 0, 1))

    def is_harmless(op: str, number: Any) -> bool:
        if isinstance(number, torch.SymInt):
            return op == "slice" and is_the_length(number)
        return bool(abs(number) <= 1)

    varying = (size for size in sizes if isinstance(size, torch.SymInt))
    are_plain = all(is_the_length(size) or formula(size).isidentifier() for size in varying)
    return are_plain and all(is_harmless(*each) for each in numbers)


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
    "bmm": _unfused_attention,
    "getitem": _item,
}
