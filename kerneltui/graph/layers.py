"""Finding the layers of a region that are alike, so that its file can loop over them."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass

from kerneltui.graph.cutting import Graph, layer_of
from kerneltui.graph.runtime.nodes import INPUT, SINK, STORE, Node, Pattern, Use


@dataclass
class Loop:
    """Each of the layer's inputs is in one of `shared`, `carried` and `own`, by its place."""

    layer: Pattern
    start: int  # the region's nodes that it stands for
    end: int
    inputs: list[list[Node]]  # for each of the layer's, the region's node in each turn
    results: list[list[Node]]
    shared: list[int]
    carried: dict[int, int]  # the place of the output that it gets from the turn before
    own: list[int]
    collected: list[int]  # the outputs that are needed from every turn


def find_loop(pattern: Pattern) -> Loop | None:
    ends = [Node(SINK, {"all": [Use(node, node.shape) for node in pattern.outputs]})]
    for place, node in pattern.updates.items():
        target = pattern.inputs[place]
        args = {"target": Use(target, target.shape), "value": Use(node, node.shape)}
        ends.append(Node(STORE, args))
    graph = Graph([*pattern.nodes, *ends])
    groups = [list(g) for _, g in itertools.groupby(graph.work(0, len(graph.nodes)), layer_of)]
    layers = [(group, *graph.pattern(group)) for group in groups]
    runs = itertools.groupby(layers, lambda each: (layer_of(each[0][0])[0], _form(each[1])))
    longest = max((list(run) for _, run in runs), key=len)
    return _loop(graph, longest) if len(longest) > 1 else None


def _form(layer: Pattern) -> str:
    for node in layer.nodes:
        if not (node.op == INPUT and node.role):
            node.order = ()
    return json.dumps(layer.dump())


def _loop(
    graph: Graph, turns: Sequence[tuple[list[Node], Pattern, dict[Node, Node]]]
) -> Loop | None:
    layer = turns[0][1]
    inputs = [[*c] for c in zip(*([o[n] for n in p.inputs] for _, p, o in turns), strict=True)]
    results = [[*c] for c in zip(*([o[n] for n in p.results] for _, p, o in turns), strict=True)]
    work = [node for group, *_ in turns for node in group]
    loop = Loop(layer, *graph.span(work), inputs, results, [], {}, [], [])
    outputs, inside = results[: len(layer.outputs)], set(work)
    for place, column in enumerate(inputs):
        fed = [k for k, made in enumerate(outputs) if made[:-1] == column[1:]]
        if len({*column}) == 1 and place not in layer.updates:
            layer.inputs[place].role, layer.inputs[place].order = "", ()
            loop.shared.append(place)
        elif fed and fed[0] not in loop.carried.values() and column[0] not in inside:
            loop.carried[place] = fed[0]
            layer.inputs[place].name = layer.outputs[fed[0]].name
        elif len({*column}) == len(column) and _are_own(
            column, graph, inside, place in layer.updates
        ):
            loop.own.append(place)
        else:
            return None
    loop.collected = [
        place
        for place, column in enumerate(outputs)
        if place not in loop.carried.values()
        or any(not graph.readers[node] <= inside for node in column[:-1])
    ]
    every = [node for place in loop.own for node in inputs[place]]
    return loop if len({*every}) == len(every) else None


def _are_own(column: Sequence[Node], graph: Graph, work: set[Node], is_updated: bool) -> bool:
    """Inputs of the region that are alike. After an update, nothing may need the old value."""
    if len({(n.op, n.shape, n.role, n.order) for n in column}) > 1 or column[0].op != INPUT:
        return False
    first = min(map(graph.places.__getitem__, work))
    for node in column if is_updated else ():
        readers = [reader for reader in graph.readers[node] if reader.op != STORE]
        inner = {layer_of(reader) for reader in readers if reader in work}
        if len(inner) > 1 or any(r not in work and graph.places[r] > first for r in readers):
            return False
    return True
