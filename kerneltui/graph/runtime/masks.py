"""Seeing what an attention's mask amounts to."""

from typing import Any

import torch

from .nodes import INPUT, OPAQUE, Node, Use, leaves
from .private import formula, hint, is_lower_triangle, is_same

_PAD = "aten.constant_pad_nd.default"


def reduced_mask(mask: Use, masked: float) -> tuple[Use | None, bool]:
    """What is left of it, and whether it is causal. `masked` is the score that hides a key."""
    is_causal = _is_causal(mask := _plain_mask(mask, masked))
    return None if is_causal or _hides_nothing(mask.node) else mask, is_causal


def _plain_mask(mask: Use, masked: float) -> Use:
    """Without the padding, broadcasts and conversion to scores that a backend asks for."""
    if node := mask.whole("expand"):
        return _plain_mask(node.args["self"], masked)
    if (node := mask.whole("slice")) and (padded := node.args["self"].whole(_PAD)):
        source, is_start = padded.args["self"], is_same(node.args["start"], 0)
        if is_start and is_same(padded.args["pad"][:1], [0]) and is_same(source.shape, mask.shape):
            return _plain_mask(source, masked)
    if node := mask.whole("aten.where.self"):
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
