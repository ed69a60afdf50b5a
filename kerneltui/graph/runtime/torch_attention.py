"""Sparing the attention that stays with torch its needless work.

When it is traced, transformers may spell a causal mask out, and copy the keys and values for each
query head. torch's kernels then skip no tile, and read each copy.
"""

from typing import Any

import torch
from torch import fx

from . import attention
from .masks import reduced_mask
from .nodes import Use, needed_results
from .private import insert_call, is_same, named_arguments, run_on, set_argument
from .reading import traced_uses
from .rewriting import laid_out_like

_GROUPING = ("flash", "cudnn")  # the backends that let several query heads share a key


def simplify_attention(graph: fx.Graph) -> None:
    """Each call keeps its backend, and gets the arguments that eager torch would give it."""
    forwards = _forward_calls(graph)
    uses = traced_uses(graph) if forwards else {}
    for forward in forwards:
        calls = [forward, *attention.backward_calls(forward)]
        if _drop_mask(calls, uses) and any(name in str(forward.target) for name in _GROUPING):
            _share_keys(calls, uses)
    if forwards:
        graph.eliminate_dead_code()


def drop_replaced_attention(graph: fx.Graph) -> None:
    """torch's backward pass takes the seeds of its own forward pass, but reads none of them."""
    for forward in (forwards := _forward_calls(graph)):
        if needed_results(forward).isdisjoint((0, 1)):
            for item in list(forward.users):
                if isinstance(seed := item.meta.get("val"), torch.Tensor):
                    item.replace_all_uses_with(_zeros_like(seed, item))
    if forwards:
        graph.eliminate_dead_code()


def _forward_calls(graph: fx.Graph) -> list[fx.Node]:
    fused = (node for node in graph.nodes if attention.is_fused(node.target))
    return [node for node in fused if "backward" not in str(node.target)]


def _zeros_like(seed: torch.Tensor, before: fx.Node) -> Any:
    """Some backends' seeds have an unsigned type, for which Inductor has no code."""

    def zeros() -> torch.Tensor:
        return torch.zeros(seed.shape, dtype=torch.int64, device=seed.device).view(seed.dtype)

    return insert_call(before, zeros, [])


def _drop_mask(calls: list[fx.Node], uses: dict[fx.Node, Use]) -> bool:
    """Whether they have none now."""
    arguments = named_arguments(calls[0])
    if not (name := next((name for name in attention.MASKS if arguments.get(name)), None)):
        return True
    mask, is_causal = reduced_mask(uses[arguments[name]], attention.masked_score(calls[0].target))
    for call in () if mask else calls:
        set_argument(call, name, None)
        set_argument(call, "is_causal", is_causal or bool(arguments.get("is_causal")))
    return not mask


def _share_keys(calls: list[fx.Node], uses: dict[fx.Node, Use]) -> None:
    forward, *backwards = calls
    copies = {name: uses[named_arguments(forward)[name]] for name in ("key", "value")}
    if not all(map(attention.unrepeated, copies.values())):
        return
    expansions = {name: use.node.fx for name, use in copies.items()}
    shapes = [each.meta["val"].shape for each in expansions.values()]
    sums = [_sums_over_groups(call, shapes) for call in backwards]
    if None in sums or not all(is_same(e.meta["val"].stride(-1), 1) for e in expansions.values()):
        return
    for name, expansion in expansions.items():
        shared = insert_call(forward, lambda heads: heads.squeeze(2), expansion.args[:1])
        for call in calls:
            set_argument(call, name, shared)
    for call, olds in zip(backwards, sums, strict=True):
        _trace_again(call, olds or {})


def _sums_over_groups(backward: fx.Node, shapes: list[Any]) -> dict[int, fx.Node] | None:
    """Where each gradient ends. None unless those of the copies are only added up."""
    found = {}
    for place in needed_results(backward):
        node = attention.results_of(backward)[place]
        while place and not attention.is_op(node, "sum"):
            node, *others = node.users
            steps = ("view", "_unsafe_view", "clone", "sum")
            if others or not (node.users and any(attention.is_op(node, name) for name in steps)):
                return None
        added = node.all_input_nodes[0].meta["val"]
        if place and not is_same([added.shape, *node.args[1:2]], [shapes[place - 1], [2]]):
            return None
        found[place] = node
    return found


def _trace_again(backward: fx.Node, olds: dict[int, fx.Node]) -> None:
    def gradients(*values: Any) -> list[torch.Tensor]:
        results = run_on(backward, values)
        return [laid_out_like(results[place], old.meta["val"]) for place, old in olds.items()]

    news = insert_call(backward, gradients, backward.all_input_nodes)
    for old, new in zip(olds.values(), news, strict=True):
        old.replace_all_uses_with(new)
