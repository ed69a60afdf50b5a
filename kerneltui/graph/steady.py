"""Giving a model the same random numbers in every run that is compared.

Eager torch and Inductor draw different ones, and so do two dtypes. Under these options a compiled
graph gets numbers that depend only on their place in it. They are put in after the kernels are.
"""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import default_partition
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import select_decomp_table
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.graph.runtime.attention import is_fused
from kerneltui.graph.runtime.private import insert_call, named_arguments, set_argument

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


class _Steadying(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        place = 0
        for node in list(graph.nodes):
            name = getattr(node.target, "__name__", "").partition(".")[0]
            # Each backend draws its mask by itself. It stays with torch, so no kernel needs it.
            if is_fused(node.target) and named_arguments(node).get("dropout_p"):
                set_argument(node, "dropout_p", 0.0)
            elif shaped := _FROM_UNIFORM.get(name):
                sizes = node.all_input_nodes
                made = partial(_numbers, node, shaped, place := place + 1)
                node.replace_all_uses_with(insert_call(node, made, sizes))
                graph.erase_node(node)
        graph.owning_module.recompile()  # type: ignore[union-attr]

    def uuid(self) -> None:
        return None


STEADY: dict[str, Any] = {"joint_custom_pre_pass": _Steadying()}


def steady_eager(mode: TorchDispatchMode | None) -> Callable[..., Any]:
    """A backend that runs eager torch's own operators, under `mode`, with steady numbers."""

    def partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        _Steadying()(joint.graph)
        return default_partition(joint, *args, **kwargs)

    def interpret(module: fx.GraphModule, _: Any) -> Any:
        def run(*inputs: Any) -> Any:
            with mode or nullcontext():
                return module(*inputs)

        _Steadying()(module.graph)  # a graph for inference is not partitioned
        return make_boxed_func(run)

    table = select_decomp_table().items()
    drawing = {op: steps for op, steps in table if _DRAWING.match(getattr(op, "__name__", ""))}
    backend = aot_autograd(fw_compiler=interpret, partition_fn=partition, decompositions=drawing)
    return lambda module, inputs, **_: backend(module, inputs)


def _numbers(node: fx.Node, shaped: Callable[[Tensor], Tensor], place: int, *sizes: Any) -> Tensor:
    old = node.meta["val"]
    shape: Any = fx.map_arg(node.args[0], lambda size: sizes[node.all_input_nodes.index(size)])
    like = torch.empty(shape, dtype=torch.bool, device=old.device)
    return shaped(_uniform(like, place)).to(old.dtype)
