"""A Python function as a region's kernel, so that a model can be verified with no GPU."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kerneltui.export.runtime.inductor import shorten_operator_messages
from kerneltui.graph.runtime.matching import solved
from kerneltui.graph.runtime.nodes import Node, Pattern, Size
from kerneltui.graph.runtime.rewriting import RegionKernel

# It gets the inputs, the outputs to fill, and the value of each dynamic size.
Function = Callable[[Sequence[Tensor], Sequence[Tensor], dict[str, int]], None]

_numbers = itertools.count()


def as_kernel(name: str, pattern: Pattern, function: Function) -> RegionKernel:
    shorten_operator_messages()
    updated = list(pattern.updates)
    read = [place for place in range(len(pattern.inputs)) if place not in updated]

    def joined(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
        places = dict(zip([*read, *updated], [*first, *second], strict=True))
        return [places[place] for place in sorted(places)]

    def sizes_of(tensors: Sequence[Tensor]) -> dict[str, int]:
        pairs = zip(pattern.inputs, tensors, strict=True)
        return solved([pair for n, t in pairs for pair in zip(n.in_memory, t.shape, strict=True)])

    def outputs(reads: list[Tensor], updates: list[Tensor]) -> list[Tensor]:
        tensors = joined(reads, updates)
        return [_empty(node, sizes_of(tensors), tensors[0]) for node in pattern.outputs]

    def run(reads: list[Tensor], updates: list[Tensor]) -> list[Tensor]:
        tensors, results = joined(reads, updates), outputs(reads, updates)
        function(tensors, results, sizes_of(tensors))
        return results

    def plain(made: Callable[..., list[Tensor]]) -> Callable[..., object]:
        """An operator that updates a tensor cannot return a list."""

        def returned(reads: list[Tensor], updates: list[Tensor]) -> object:
            results = made(reads, updates)
            return results[0] if len(results) == 1 else tuple(results) or None

        return returned

    returns = ", ".join(["Tensor"] * len(pattern.outputs))
    operator = torch.library.custom_op(
        f"kerneltui::region_{next(_numbers)}",
        plain(run),
        mutates_args=["updates"] if updated else [],
        schema=f"(Tensor[] reads, Tensor{'(a!)' if updated else ''}[] updates) -> ({returns})",
    )
    operator.register_fake(plain(outputs))

    def call(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        results = operator([tensors[p] for p in read], [tensors[p] for p in updated])
        return [results] if isinstance(results, Tensor) else results or []

    return RegionKernel(name, pattern, call)


def _empty(node: Node, sizes: dict[str, int], like: Tensor) -> Tensor:
    shape = [n.at(sizes) if isinstance(n, Size) else n for n in node.in_memory]
    return like.new_empty(shape, dtype=getattr(torch, node.dtype.removeprefix("torch.")))
