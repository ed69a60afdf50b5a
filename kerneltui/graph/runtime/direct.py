"""Launching a kernel that is its whole graph, without Inductor's wrapper or the dispatcher.

For a small model those take longer than the kernel, and only repeat the checks of dynamo's guards.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .private import name_of
from .rewriting import AtAddresses, RegionKernel

# Each begins where its argument does.
_VIEWS = ("view", "_unsafe_view", "permute", "squeeze", "unsqueeze", "alias", "detach")
_REMEMBERED = 1 << 14  # sizes


def direct_call(
    module: fx.GraphModule, kernels: Sequence[RegionKernel]
) -> Callable[..., Any] | None:
    """It does what `module` does, if that is one kernel among views."""
    work = [node for node in module.graph.nodes if not _is_free(node)]
    if len(work) != 1:
        return None
    [call] = work
    binds = [kernel.bind for kernel in kernels if kernel.operator is call.target and kernel.bind]
    return _DirectCall(module, call, binds[0]) if binds else None


class _DirectCall:
    def __init__(
        self, module: fx.GraphModule, call: fx.Node, bind: Callable[[Sequence[Tensor]], AtAddresses]
    ) -> None:
        inputs: list[fx.Node] = module.graph.find_nodes(op="placeholder")
        operands: list[fx.Node] = []
        fx.map_arg(call.args, operands.append)
        self._module, self._bind = module, bind
        self._operands, self._outputs = _operands_of(module, operands), _outputs_of(module, call)
        self._places = [inputs.index(_base(node)) for node in operands]
        self._sizes = [place for place, node in enumerate(inputs) if _is_size(node)]
        self._launchers: dict[tuple[int, ...], AtAddresses] = {}

    def __call__(self, *inputs: Any) -> Any:
        # Under dynamo's guards, the sizes decide every shape and stride.
        sizes = tuple([inputs[place] for place in self._sizes])
        if not (launch := self._launchers.get(sizes)):
            if len(self._launchers) >= _REMEMBERED:
                self._launchers.clear()
            launch = self._launchers[sizes] = self._bind(self._operands(*inputs))
        results = launch([*map(Tensor.data_ptr, map(inputs.__getitem__, self._places))])
        if results is None:
            return self._module(*inputs)
        return self._outputs(results if results[1:] else results[0], *inputs)


def _operands_of(module: fx.GraphModule, operands: Sequence[fx.Node]) -> Callable[..., Any]:
    """It takes the graph's inputs."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    graph.graph_copy(module.graph, copies)
    graph.output([copies[node] for node in operands])
    return _function(graph)


def _outputs_of(module: fx.GraphModule, call: fx.Node) -> Callable[..., Any]:
    """It takes what the kernel's operator would return, and then the graph's inputs."""

    def detached(node: fx.Node) -> fx.Node:
        """As from Inductor. Autograd would refuse a write to a view that was made out of sight."""
        return graph.call_method("detach", (node,)) if name_of(node.target) in _VIEWS else node

    graph = fx.Graph()
    outputs = graph.graph_copy(module.graph, {call: graph.placeholder("results")})
    graph.output(fx.map_arg(outputs, detached))
    return _function(graph)


def _function(graph: fx.Graph) -> Callable[..., Any]:
    graph.eliminate_dead_code()
    return fx.GraphModule({}, graph).forward


def _base(node: fx.Node) -> fx.Node:
    return node if node.op == "placeholder" else _base(node.all_input_nodes[0])


def _is_size(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | int)


def _is_free(node: fx.Node) -> bool:
    """Whether it gives the GPU nothing to do."""
    if node.op != "call_function":
        return node.op in ("placeholder", "output")
    is_arithmetic = _is_size(node) and all(map(_is_size, node.all_input_nodes))
    return is_arithmetic or name_of(node.target) in (*_VIEWS, "getitem", "sym_size")
