"""Where each node of a graph comes from, in the model and in its source."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import fx

from kerneltui.graph.runtime import attention, private
from kerneltui.graph.runtime.nodes import INPUT, VIEWS, Node
from kerneltui.graph.runtime.recomputing import ORIGINAL
from kerneltui.records.base import digest

_PATH_NOISE = {"L", "G", "self", "getattr", "_modules", "_parameters", "_buffers", "args", "kwargs"}
_FRAME = re.compile(r'File "(?P<file>[^"]*)", line (?P<line>\d+).*\n(?P<code>.*)')
_ROLES = ("parameter", "buffer")
_TORCH = str(Path(torch.__file__).parent)
_RESULTS = {
    attention.FORWARD: ("attended", "logsumexp"),
    attention.BACKWARD: ("grad_query", "grad_key", "grad_value"),
    "aten.native_layer_norm.default": ("normed", "mean", "rstd"),
    "aten.native_layer_norm_backward.default": ("grad_input", "grad_weight", "grad_bias"),
    "aten.convolution_backward.default": ("grad_input", "grad_weight", "grad_bias"),
    "aten.nll_loss_forward.default": ("loss", "label_count"),
}


def annotate(graph: fx.Graph, nodes: Sequence[Node], paths: Sequence[str]) -> None:
    """`paths` say where dynamo found each input."""
    places = map(private.input_place, graph.find_nodes(op="placeholder"))
    # In training, the graph's last results are the gradients of these.
    nodes[-1].args["inputs"] = [plain_path(paths[p]) for p in places if p is not None]
    by_traced, before = {node.fx: node for node in nodes}, nodes[0]
    by_step: dict[int, Node] = {}  # of autograd
    for node in nodes:
        meta = node.fx.meta
        if node.op == INPUT:
            _annotate_input(node, paths)
        elif node.is_backward:
            original = by_traced.get(meta.get(ORIGINAL))
            step = None if private.adds_gradients(node.fx) else by_step.get(meta.get("seq_nr"))
            _annotate_backward(node, original or step, before)
            node.name, before = original.name if original else node.name, node
        else:
            by_step.setdefault(meta.get("seq_nr"), node)  # those without a gradient share it
            _annotate_forward(node)
        if node.op == "getitem" and (names := _RESULTS.get(next(node.uses).node.op)):
            node.name = names[node.args["index"]]


def plain_path(path: str) -> str:
    path = re.sub(r"L\['args'\]\[0\](?=[.,])", "", path)  # the model, as a decorator gets it
    return ".".join(word for word in re.findall(r"\w+", path) if word not in _PATH_NOISE)


def _annotate_input(node: Node, paths: Sequence[str]) -> None:
    place = private.input_place(node.fx)
    path = "gradient" if node.fx.op == "placeholder" else "constant"
    path = path if place is None else paths[place]
    node.name = plain_path(path)
    node.role = next((role for role in _ROLES if f"_{role}s" in path), "")


def _annotate_forward(node: Node) -> None:
    meta = node.fx.meta
    stack = [path for path, _ in meta.get("nn_module_stack", {}).values()]
    # A global module has no place in the model, and nor has one in a closure.
    stack = [path for path in stack if "L[" in path and "__closure__" not in path]
    node.module = plain_path(stack[-1]) if stack else ""
    frames = _FRAME.finditer(meta.get("stack_trace") or "")
    if own := [frame for frame in frames if not frame["file"].startswith(_TORCH)]:
        node.line = digest(own[-1]["file"], own[-1]["line"])[:8]
        assigned = re.match(r"\s*(\w+)\s*[-+*/]?=(?!=)", own[-1]["code"])
        node.name = assigned[1] if assigned else ""
    if not node.name and node.op in ("to", *VIEWS):
        node.name = next(node.uses).node.name.rpartition(".")[2]


def _annotate_backward(node: Node, origin: Node | None, before: Node) -> None:
    """A sum of gradients has no origin, and belongs with the step `before` it."""
    node.module, node.checkpoint = (origin or before).module, (origin or before).checkpoint
    node.line = f"{origin.line if origin else ''} backward"
    node.name = f"grad_{(origin and origin.module.rpartition('.')[2]) or 'input'}"
