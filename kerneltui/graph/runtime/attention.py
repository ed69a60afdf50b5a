"""Reading attention alike, whichever of its backends torch has traced."""

import math
from collections.abc import Iterator
from typing import Any

from torch import fx

from .masks import reduced_mask
from .nodes import Node, Use, is_needed, needed_results
from .private import is_same, named_arguments

FORWARD, BACKWARD = "attention_forward", "attention_backward"  # in training
MASKS = ("attn_mask", "attn_bias")
_CUDNN_MASKED = -65504.0  # what torch turns False into for that backend, in place of -inf
_OPERANDS = ("query", "key", "value")


def is_fused(operator: object) -> bool:
    return str(operator).startswith("aten._scaled_dot_product")


def masked_score(operator: object) -> float:
    return _CUDNN_MASKED if "cudnn" in str(operator) else -math.inf


def results_of(traced: fx.Node) -> dict[Any, fx.Node]:
    return {item.args[1]: item for item in traced.users}


def backward_calls(forward: fx.Node) -> Iterator[fx.Node]:
    rest = [item for place, item in results_of(forward).items() if place == 1]
    while rest:
        users = list(rest.pop().users)
        yield from (user for user in users if is_fused(user.target))
        rest += (user for user in users if is_op(user, "alias"))


def obstacle(traced: fx.Node) -> str:
    """Why a region cannot hold it. Its two passes have the same."""
    arguments = named_arguments(traced)
    if arguments.get("dropout_p"):
        return "attention with dropout draws random numbers"
    if rows := arguments.get("logsumexp"):
        sources = _unviewed(rows).all_input_nodes
        is_here = sources and is_fused(sources[0].target)
        return obstacle(sources[0]) if is_here else "an attention's forward pass is elsewhere"
    calls, results = list(backward_calls(traced)), results_of(traced)
    if not calls:
        return "" if needed_results(traced) <= {0} else "attention gives more than its result"
    if any(3 in needed_results(call) for call in calls):
        return "attention's mask needs a gradient"
    if not is_same(*(each.meta["val"].shape[:3] for each in (results[1], arguments["query"]))):
        return "torch pads what this attention saves, unless its length is a multiple of 32"
    return ""


def fold(node: Node, args: dict[str, Any], masked: float) -> None:
    mask, is_causal = _mask(args), bool(args.get("is_causal"))
    if mask:
        mask, hides_the_future = reduced_mask(mask, masked)
        is_causal |= hides_the_future
    node.become("attention", **_grouped(args), mask=mask, is_causal=is_causal, scale=_scale(args))


def fold_in_training(node: Node, _: dict[fx.Node, Use]) -> None:
    """There a backend's forward operator also gives each row's log-sum-exp."""
    args, backend = node.args, node.word
    operands = {name: args[name] for name in _OPERANDS}
    options = {"bias": _mask(args), "is_causal": bool(args.get("is_causal")), "scale": _scale(args)}
    if backend.endswith("_backward"):
        rows = Use(args["logsumexp"].node, args["query"].shape[:3])
        saved = {"out": args["out"], "logsumexp": rows}
        node.become(BACKWARD, grad=next(node.uses), **operands, **saved, **options)
    elif 1 in needed_results(node.fx):
        node.become(FORWARD, **operands, **options)
    node.backend = backend.removesuffix("_backward")


def _mask(args: dict[str, Any]) -> Any:
    return next(filter(None, map(args.get, MASKS)), None)


def _scale(args: dict[str, Any]) -> float | None:
    scale, width = args.get("scale"), args["query"].shape[-1]
    return None if isinstance(width, int) and math.isclose(scale or 0, width**-0.5) else scale


def _grouped(args: dict[str, Any]) -> dict[str, Use]:
    """An attention's operands, with one key and one value for each group of heads."""
    operands = {name: args[name] for name in _OPERANDS}
    if (keys := unrepeated(args["key"])) and (values := unrepeated(args["value"])):
        return operands | {"key": keys, "value": values}
    return operands


def fold_unfused(node: Node, uses: dict[fx.Node, Use]) -> None:
    """What torch traces where none of its kernels fits, as with a mask that is broadcast."""
    softmax, value = map(_factor, node.fx.args)
    if not is_op(softmax, "_safe_softmax") or sum(map(is_needed, softmax.users)) > 1:
        return  # a backward pass needs the probabilities too
    scores, mask = softmax.all_input_nodes[0], None
    if is_op(scores, "add"):
        scores, mask = scores.args
    if not is_op(scores := _unviewed(scores), "bmm") or value.meta["val"].dim() != 4:
        return
    query, keys, scale = *map(_factor, scores.args), 1.0
    if is_op(query, "mul") and is_op(keys, "mul") and isinstance(query.args[1], float):
        query, keys, scale = query.args[0], keys.args[0], query.args[1] * keys.args[1]
    if not is_op(keys, "permute") or list(keys.args[1]) != [0, 1, 3, 2]:
        return
    operands = {"query": query, "key": keys.args[0], "value": value, "attn_mask": mask}
    args: dict[str, Any] = {name: uses[each] for name, each in operands.items() if each}
    if all(is_same(args[name].shape[:2], softmax.meta["val"].shape[:2]) for name in _OPERANDS):
        node.shape, node.order = (*args["query"].shape[:3], args["value"].shape[3]), ()
        fold(node, args | {"scale": scale}, -math.inf)


def before_widening(result: Use, dtype: str) -> dict[str, Use]:
    """The operands of an unfused attention, which torch computes in float32."""
    if not (attention := result.whole("attention")) or not is_op(attention.fx, "bmm"):
        return {}
    casts = {name: attention.args[name].whole("to") for name in _OPERANDS}
    narrow = {name: cast.args["self"] for name, cast in casts.items() if cast}
    is_all = [use.node.dtype for use in narrow.values()] == [dtype] * len(_OPERANDS)
    return _grouped(narrow) if is_all and attention.dtype == "torch.float32" else {}


def is_op(traced: fx.Node, name: str) -> bool:
    return str(traced.target).startswith(f"aten.{name}.")


def _unviewed(traced: Any) -> Any:
    while any(is_op(traced, name) for name in ("view", "_unsafe_view", "clone", "alias")):
        traced = traced.args[0]
    return traced


def _factor(operand: Any) -> Any:
    """Of a batched product, before `matmul` broadcast it and joined its leading axes."""
    return source.args[0] if is_op(source := _unviewed(operand), "expand") else operand


def unrepeated(heads: Use) -> Use | None:
    """Keys or values before they were copied for each query head of their group."""
    source = heads.node.args["self"] if heads.node.op == "expand" else None
    if not (source and heads.node.shape and len(source.shape) == 5):
        return None
    batch, groups, copies, length, width = heads.node.shape
    fits = is_same(source.shape, (batch, groups, 1, length, width))
    if fits and is_same(heads.shape, (batch, groups * copies, length, width)):
        return Use(source.node, (batch, groups, length, width))
    return None
