"""One node as the torch code that a person would write for it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kerneltui.capturing.draws import number
from kerneltui.graph.runtime.nodes import Node, Shape, Size, Use

DEVICE = "device"
ATOM, _SIGNED, _PRODUCT, _SUM, _BITS, _COMPARISON = range(6)

_SIGNS = {
    _PRODUCT: {"mul": "*", "div": "/", "mm": "@", "bmm": "@", "remainder": "%"},
    _SUM: {"add": "+", "sub": "-"},
    _BITS: {"bitwise_and": "&", "bitwise_or": "|"},
    _COMPARISON: {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}
_OPERATORS = {op: (sign, level) for level, signs in _SIGNS.items() for op, sign in signs.items()}
_METHODS = {"pow", "mean", "sum", "amax", "amin", "cumsum", "clamp", "masked_fill", "index_copy"}
_METHODS |= {"argmax", "topk", "gather", "tril", "triu", "repeat", "any", "sort"}
_FUNCTIONAL = {"silu", "gelu", "relu", "mish", "hardswish", "hardsigmoid", "hardtanh", "softplus"}
_FUNCTIONAL |= {"leaky_relu"}
_PUBLIC = {"where", "cat", "stack", "addmm", "baddbmm", "maximum", "minimum", "add", "sub", "div"}
_PUBLIC |= {"pow", "var_mean", "native_layer_norm", "_grouped_mm"}
_CASTS = {"torch.float32": "float", "torch.bfloat16": "bfloat16", "torch.float16": "half"}
_CASTS |= {"torch.int64": "long", "torch.int32": "int", "torch.bool": "bool"}


@dataclass(frozen=True)
class Code:
    """An expression, and how loosely it binds."""

    text: str
    level: int = ATOM

    def within(self, level: int) -> str:
        return self.text if self.level <= level else f"({self.text})"


def lengths(shape: Shape | None) -> str:
    return ", ".join(map(str, shape or ()))


def reshaped(code: Code, old: Shape | None, new: Shape | None) -> Code:
    if old is None or new is None or old == new:
        return code
    for axis in range(len(new)):
        if (*old[:axis], 1, *old[axis:]) == new:
            return Code(f"{code.within(ATOM)}.unsqueeze({axis})")
    return Code(f"{code.within(ATOM)}.reshape({lengths(new) or '()'})")


def permuted(code: Code, axes: Sequence[int]) -> Code:
    moved = [axis for place, axis in enumerate(axes) if axis != place]
    if len(moved) == 2:
        swap = ".T" if len(axes) == 2 else f".transpose({moved[1]}, {moved[0]})"
        text = code.within(ATOM)
        return Code(text.removesuffix(swap) if text.endswith(swap) else text + swap)
    return Code(f"{code.within(ATOM)}.permute({lengths((*axes,))})") if moved else code


class Speller:
    """`code_of` gives a use's code, once for each use."""

    def __init__(self, code_of: Callable[[Use], Code]) -> None:
        self._code_of = code_of

    def spell(self, node: Node, in_place: bool = False) -> Code:
        name = node.word
        args = {key: self._code(value) for key, value in node.args.items()}
        own = getattr(self, f"_{name.strip('_')}", None)
        if own and (code := own(node, args)):
            return Code(code) if isinstance(code, str) else code
        if name in _OPERATORS and len(args) == 2:
            (sign, level), (left, right) = _OPERATORS[name], args.values()
            same = level if level < _BITS else level - 1
            return Code(f"{left.within(same)} {sign} {right.within(level - 1)}", level)
        return Code(_aten_call(node, name, args, in_place))

    def _code(self, value: Any) -> Code:
        if isinstance(value, Use):
            return self._code_of(value)
        if isinstance(value, list | tuple):
            return Code(f"[{', '.join(self._code(item).text for item in value)}]")
        if isinstance(value, Size):
            return Code(value, ATOM if value.isidentifier() else _SUM)
        if isinstance(value, str):
            return Code(value if value.startswith("torch.") else f'"{value}"')
        return Code(number(value) if isinstance(value, float) else repr(value), _SIGNED)

    def _permute(self, node: Node, args: dict[str, Code]) -> Code:
        return permuted(args["self"], node.args["dims"])

    def _expand(self, node: Node, args: dict[str, Code]) -> Code | str:
        if node.args["self"].shape == node.shape:
            return args["self"]
        return f"{args['self'].within(ATOM)}.expand({lengths(node.shape)})"

    def _slice(self, node: Node, args: dict[str, Code]) -> str:
        start, end, step = (node.args[key] for key in ("start", "end", "step"))
        text = f"{start or ''}:{'' if end is None else end}" + (f":{step}" if step != 1 else "")
        return _indexed(node, args, text)

    def _select(self, node: Node, args: dict[str, Code]) -> str:
        return _indexed(node, args, args["index"].text)

    def _getitem(self, node: Node, args: dict[str, Code]) -> str:
        return f"{args['self'].within(ATOM)}[{args['index'].text}]"

    def _to(self, node: Node, args: dict[str, Code]) -> str:
        method = f"{_CASTS[node.dtype]}()" if node.dtype in _CASTS else f"to({node.dtype})"
        return f"{args['self'].within(ATOM)}.{method}"

    def _neg(self, node: Node, args: dict[str, Code]) -> Code:
        return Code(f"-{args['self'].within(ATOM)}", _SIGNED)

    def _full(self, node: Node, args: dict[str, Code]) -> str:
        shape, value = f"[{lengths(node.shape)}]", args["value"].text
        return f"torch.full({shape}, {value}, dtype={node.dtype}, device={DEVICE})"

    def _arange(self, node: Node, args: dict[str, Code]) -> Code:
        typed = "" if node.dtype == "torch.int64" else f", dtype={node.dtype}"
        code = Code(f"torch.arange({lengths(node.shape)}{typed}, device={DEVICE})")
        if node.args["step"] != 1:
            code = Code(f"{code.text} * {args['step'].within(_SIGNED)}", _PRODUCT)
        if node.args["start"] != 0:
            code = Code(f"{code.text} + {args['start'].within(_PRODUCT)}", _SUM)
        return code

    def _linear(self, node: Node, args: dict[str, Code]) -> str:
        return _call("F.linear", [args[key] for key in args if node.args[key]], {})

    def _attention(self, node: Node, args: dict[str, Code]) -> str:
        options = {key: args[key] for key in ("mask", "is_causal") if node.args[key]}
        options |= {} if node.args["scale"] is None else {"scale": args["scale"]}
        options = {key.replace("mask", "attn_mask"): code for key, code in options.items()}
        if node.args["query"].shape[-3] != node.args["key"].shape[-3]:
            options["enable_gqa"] = Code("True")
        return _call("F.scaled_dot_product_attention", [*args.values()][:3], options)

    def _attention_forward(self, node: Node, args: dict[str, Code]) -> str:
        """The problem's file defines both passes."""
        options = {key: args.pop(key) for key in ("bias", "is_causal", "scale")}
        stated = {key: code for key, code in options.items() if code.text not in ("None", "False")}
        return _call(node.op, [*args.values()], stated)

    _attention_backward = _attention_forward

    def _layer_norm(self, node: Node, args: dict[str, Code]) -> str:
        return _call("F.layer_norm", [*args.values()], {})

    def _rms_norm(self, node: Node, args: dict[str, Code]) -> str:
        return _call("F.rms_norm", [*args.values()], {})

    def _group_norm(self, node: Node, args: dict[str, Code]) -> str:
        keys = ("input", "group", "weight", "bias", "eps")
        return _call("F.group_norm", [args[key] for key in keys], {})

    def _batch_norm(self, node: Node, args: dict[str, Code]) -> str:
        keys = ("input", "running_mean", "running_var", "weight", "bias")
        return _call("F.batch_norm", [args[key] for key in keys], {"eps": args["eps"]})

    def _max_pool2d(self, node: Node, args: dict[str, Code]) -> str:
        return _call("F.max_pool2d", [args.pop("self")], args)

    def _convolution(self, node: Node, args: dict[str, Code]) -> str | None:
        if node.args["transposed"]:
            return None
        options = {}
        for key, usual in {"stride": 1, "padding": 0, "dilation": 1}.items():
            if (values := {*node.args[key]}) != {usual}:
                options[key] = args[key] if len(values) > 1 else Code(str(*values))
        options |= {"groups": args["groups"]} if node.args["groups"] != 1 else {}
        given = [args[key] for key in ("input", "weight", "bias") if node.args[key]]
        return _call(f"F.conv{len(node.shape or ()) - 2}d", given, options)

    def _embedding(self, node: Node, args: dict[str, Code]) -> str:
        return _call("F.embedding", [args["indices"], args["weight"]], {})

    def _softmax(self, node: Node, args: dict[str, Code], name: str = "softmax") -> str | None:
        widened = f", dtype={node.dtype}" if node.args["half_to_float"] else ""
        return f"{args['self'].within(ATOM)}.{name}({args['dim'].text}{widened})"

    def _log_softmax(self, node: Node, args: dict[str, Code]) -> str | None:
        return self._softmax(node, args, "log_softmax")

    def _index(self, node: Node, args: dict[str, Code]) -> str:
        return f"{args['self'].within(ATOM)}{_subscript(args['indices'])}"


def _aten_call(node: Node, name: str, args: dict[str, Code], in_place: bool) -> str:
    """Python's names for torch's arguments are ATen's own."""
    namespace, _, overload = node.op.split(".")
    operator = getattr(getattr(getattr(torch.ops, namespace), name), overload)
    required = [a.name for a in operator._schema.arguments if not a.has_default_value()]
    named = {a.name for a in operator._schema.arguments if a.kwarg_only}
    given = [args.pop(key) for key in required if key in args and key not in named]
    is_unary = torch.Tag.pointwise in operator.tags and len(node.args) == 1
    if namespace == "aten" and name in _FUNCTIONAL:
        return _call(f"F.{name}", given, args)
    is_method = (name in _METHODS or is_unary) and hasattr(torch.Tensor, name)
    is_method = is_method and isinstance(node.args.get("self"), Use)
    name = f"{name}_" if in_place else name
    if namespace == "aten" and is_method:
        return _call(f"{given[0].within(ATOM)}.{name}", given[1:], args)
    if not any(node.uses):
        args[DEVICE] = Code(DEVICE)
    is_public = namespace == "aten" and name in _PUBLIC
    return _call(f"torch.{name}" if is_public else f"torch.ops.{namespace}.{name}", given, args)


def _call(function: str, given: Sequence[Code], options: dict[str, Code]) -> str:
    texts = [code.text for code in given] + [f"{key}={code.text}" for key, code in options.items()]
    return f"{function}({', '.join(texts)})"


def _indexed(node: Node, args: dict[str, Code], index: str) -> str:
    axis, rank = node.args["dim"], len(node.args["self"].shape)
    before = "..., " if axis == rank - 1 > 1 else ":, " * axis
    return f"{args['self'].within(ATOM)}[{before}{index}]"


def _subscript(indices: Code) -> str:
    """ATen writes None for an axis that is taken whole."""
    return re.sub(r"(?<![\w\"])None(?=[,\]])", ":", indices.text)
