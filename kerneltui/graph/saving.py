"""What a forward pass saves for its backward pass, and the operators that make it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kerneltui.graph.runtime.nodes import INPUT, Node, Pattern, Use, copied, free_nodes


@dataclass(frozen=True)
class Saving:
    """Makes a backward region's saved tensors, so that they agree with its other inputs."""

    pattern: Pattern
    reads: dict[Node, Node]  # of its inputs, those that are the region's too
    targets: list[Node]  # the region's input for each of its outputs


def between(
    nodes: Sequence[Node],
    is_given: Callable[[Node], bool],
    results: Sequence[Use],
    resize: Callable[[Any], Any] = lambda size: size,
) -> tuple[Pattern, dict[Node, Node]]:
    """All that the results need, back to given nodes. Also the graph's node for each input.

    Its inputs and outputs are contiguous, and each output has the shape of its use.
    """
    ends = [Node("expand", {"self": use}, use.shape, use.node.dtype) for use in results]
    for end, use in zip(ends, results, strict=True):
        end.name, end.line, end.is_backward = (
            use.node.name or "result",
            use.node.line,
            use.node.is_backward,
        )
    needed = {use.node for use in results}
    for node in reversed(nodes):
        if node in needed and not is_given(node):
            needed.update(use.node for use in node.uses)
    inputs = [node for node in nodes if node in needed and is_given(node)]
    work = [node for node in nodes if node in needed and not is_given(node)]
    copies = copied([*inputs, *work, *ends], resize, without_args={*inputs})
    for node, copy in copies.items():
        copy.op, copy.order = INPUT if node in inputs else node.op, ()
        copy.name = node.name or (node.word if node in inputs else "")
    pattern = Pattern([*copies.values()], [copies[end] for end in ends], {})
    return pattern, {copies[node]: node for node in inputs}


def saving_for(
    nodes: Sequence[Node],
    sources: Mapping[Node, Node],
    is_made: Callable[[Node], bool],
    resize: Callable[[Any], Any] = lambda size: size,
) -> Saving | None:
    """`sources` has the graph's node for each of a region's inputs. `is_made` picks the work."""
    targets = [own for own, node in sources.items() if is_made(node)]
    if not targets:
        return None
    free, owns = free_nodes(nodes), {node: own for own, node in sources.items()}
    results = [Use(sources[own], own.shape) for own in targets]
    pattern, origins = between(nodes, lambda n: not (n in free or is_made(n)), results, resize)
    reads = {node: owns[origin] for node, origin in origins.items() if origin in owns}
    for node, own in (*reads.items(), *zip(pattern.outputs, targets, strict=True)):
        node.shape, node.order = own.shape, own.order
    return Saving(pattern, reads, targets)
