"""The two passes of an attention in training, as functions for a problem's file.

No public operator gives or takes the log-sum-exp. So the problem spells both out, which runs on any
device and in float64, and its baseline calls the backend that torch had chosen.
"""

from collections.abc import Sequence
from pathlib import Path

import torch

from kerneltui.export.rendering import environment
from kerneltui.graph.runtime.attention import BACKWARD, FORWARD, MASKS
from kerneltui.graph.runtime.nodes import Node

TEMPLATES = Path(__file__).with_name("templates")
_ARGUMENTS = {
    **dict.fromkeys(("grad_out", "grad_out_"), "grad"),
    **dict.fromkeys(MASKS, "bias"),
    **dict.fromkeys(("philox_seed", "philox_offset"), "seed"),
    **dict.fromkeys(("cum_seq_q", "cum_seq_k"), "None"),
    "max_q": "query.shape[2]",
    "max_k": "key.shape[2]",
    "dropout_p": "0.0",
    "compute_log_sumexp": "True",
    "return_debug_mask": "False",
    "grad_input_mask": "[True, True, True, False]",
}


def plain_attention(nodes: Sequence[Node]) -> str:
    """Empty if the nodes have none."""
    return _rendered("plain_attention.py.j2", nodes)


def fused_attention(nodes: Sequence[Node]) -> str:
    return _rendered("fused_attention.py.j2", nodes)


def _rendered(template: str, nodes: Sequence[Node]) -> str:
    backends = {node.op: node.backend for node in nodes if node.op in (FORWARD, BACKWARD)}
    calls = {op: _call(name + "_backward" * (op == BACKWARD)) for op, name in backends.items()}
    names = {"forward": calls.get(FORWARD), "backward": calls.get(BACKWARD)}
    return environment(TEMPLATES).get_template(template).render(names).strip() if calls else ""


def _call(operator: str) -> str:
    arguments = getattr(torch.ops.aten, operator).default._schema.arguments
    given = (f"{a.name}=" * a.kwarg_only + _ARGUMENTS.get(a.name, a.name) for a in arguments)
    return f"torch.ops.aten.{operator}.default({', '.join(given)})"
