"""Giving a model the same random numbers in every run that is compared.

Eager torch and Inductor draw different ones, and so do two dtypes. Under these options a compiled
graph gets numbers that depend only on their place in it. They are put in after the kernels are.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from kerneltui.graph.runtime import private
from kerneltui.graph.runtime.attention import is_fused

_DRAWING = re.compile(r"(native_dropout|randn?_like|bernoulli_?|normal\w*|uniform_?)\.")
_LEVELS = 128  # exact in every floating type, so that rounding moves none across a threshold


@torch.library.custom_op("kerneltui::steady_uniform", mutates_args=())
def _uniform(like: Tensor, place: int) -> Tensor:
    seeded = torch.Generator(like.device).manual_seed(place)
    levels = torch.randint(_LEVELS, like.shape, generator=seeded, device=like.device)
    return (levels.float() + 0.5) / _LEVELS


@_uniform.register_fake
def _(like: Tensor, place: int) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.float32)


_FROM_UNIFORM: dict[str, Callable[[Tensor], Tensor]] = {
    "rand": lambda uniform: uniform,
    "randn": torch.special.ndtri,
}


def _make_steady(graph: fx.Graph) -> None:
    place = 0
    for node in list(graph.nodes):
        # Each backend draws its mask by itself. It stays with torch, so no kernel needs it.
        if is_fused(node.target) and private.named_arguments(node).get("dropout_p"):
            private.set_argument(node, "dropout_p", 0.0)
        elif shaped := _FROM_UNIFORM.get(private.name_of(node.target)):
            made = partial(_numbers, node, shaped, place := place + 1)
            node.replace_all_uses_with(private.insert_call(node, made, node.all_input_nodes))
            graph.erase_node(node)
    graph.owning_module.recompile()  # type: ignore[union-attr]


STEADY = private.editing_options(_make_steady, cache_key=None)


def steady_eager(mode: object) -> Callable[..., Any]:
    """A backend that runs eager torch's own operators, under `mode`, with steady numbers."""
    return private.eager_backend(_make_steady, _DRAWING.match, mode)


def _numbers(node: fx.Node, shaped: Callable[[Tensor], Tensor], place: int, *sizes: Any) -> Tensor:
    old = node.meta["val"]
    shape: Any = fx.map_arg(node.args[0], lambda size: sizes[node.all_input_nodes.index(size)])
    like = torch.empty(shape, dtype=torch.bool, device=old.device)
    return shaped(_uniform(like, place)).to(old.dtype)
