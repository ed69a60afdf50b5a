"""Finding a region's pattern in a graph."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .nodes import INPUT, Node, Pattern, Size, Use, free_nodes, outlives, readers
from .private import hint

_Lengths = list[tuple[Any, Any]]  # the pattern's and the graph's, where either can vary


@dataclass
class Match:
    """The graph's node for each of the pattern's."""

    nodes: dict[Node, Node]
    sizes: dict[str, Any]
    first: Node  # all its inputs come before this one, and all its work from here on


class Matcher:
    """Hands out each node of one graph at most once."""

    def __init__(self, nodes: Sequence[Node], may_fix_sizes: bool = True) -> None:
        self._may_fix_sizes = may_fix_sizes
        self._places = {node: place for place, node in enumerate(nodes)}
        self._free = free_nodes(nodes)
        self._readers = readers(nodes, self._free)
        self._taken: set[Node] = set()
        self._by_op: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            self._by_op[node.op].append(node)

    def find(self, pattern: Pattern) -> Iterator[Match | str]:
        """A text says why the same operators do not fit. `take` a match before asking for more."""
        places = {node: place for place, node in enumerate(pattern.nodes)}
        last, *others = sorted(pattern.results, key=lambda node: -places[node])
        for anchor in self._by_op[last.op]:
            bound: dict[Node, Node] = {}
            lengths: _Lengths = []
            if self._bind(last, anchor, bound, lengths) and all(
                node in bound or self._bind_near(node, anchor, bound, lengths) for node in others
            ):
                yield self._checked(pattern, bound, lengths)

    def take(self, match: Match) -> None:
        self._taken.update(self._work(match.nodes))

    def _work(self, bound: dict[Node, Node]) -> set[Node]:
        return {found for node, found in bound.items() if node.op != INPUT} - self._free

    def _bind_near(self, node: Node, anchor: Node, bound: dict[Node, Node], all_: _Lengths) -> bool:
        """For a result that the last one does not need."""
        here = self._places[anchor]
        for found in sorted(self._by_op[node.op], key=lambda each: abs(self._places[each] - here)):
            more: dict[Node, Node] = {}
            lengths: _Lengths = []
            if found not in bound.values() and self._bind(
                node, found, ChainMap(more, bound), lengths
            ):
                bound |= more
                all_ += lengths
                return True
        return False

    def _bind(
        self, node: Node, found: Node, bound: MutableMapping[Node, Node], lengths: _Lengths
    ) -> bool:
        pairs: list[tuple[Any, Any]] = [(node, found)]
        while pairs:
            ours, theirs = pairs.pop()
            if isinstance(ours, Node) and ours in bound:
                agrees = bound[ours] is theirs
            elif isinstance(ours, Node):
                bound[ours] = theirs
                agrees = ours.dtype == theirs.dtype and (
                    ours.op == INPUT or self._is_alike(ours, theirs, pairs)
                )
            else:
                agrees = _agrees(ours, theirs, pairs, lengths)
            if not agrees:
                return False
        return True

    def _is_alike(self, ours: Node, theirs: Node, pairs: list[tuple[Any, Any]]) -> bool:
        if theirs in self._taken or (ours.op, ours.args.keys()) != (theirs.op, theirs.args.keys()):
            return False
        pairs += [(ours.shape, theirs.shape), *((ours.args[k], theirs.args[k]) for k in ours.args)]
        return True

    def _checked(self, pattern: Pattern, bound: dict[Node, Node], lengths: _Lengths) -> Match | str:
        work, inputs = self._work(bound), [bound[node] for node in pattern.inputs]
        first = min(work, key=self._places.__getitem__)
        if any(n.op != INPUT and self._places[n] >= self._places[first] for n in inputs):
            return "other work comes in between"
        if any(inputs.count(inputs[place]) > 1 for place in pattern.updates):
            return "it would update a tensor that it also reads under another name"
        if any(outlives(bound[n], self._readers[bound[n]]) for n in pattern.updates.values()):
            return "the model keeps a copy of a tensor that it would update"
        inner = work - {bound[node] for node in pattern.results}
        if any(not self._readers[node] <= work for node in inner):
            return "the model also needs one of its intermediate results"
        if len({node.is_backward for node in work}) > 1:
            return "it spans the forward and the backward pass"
        if len({node.checkpoint for node in work}) > 1:
            return "it crosses the edge of a checkpointed call"
        sizes = solved(lengths)
        return self._misfit(pattern, lengths, sizes) or Match(bound, sizes, first)

    def _misfit(self, pattern: Pattern, lengths: _Lengths, sizes: dict[str, Any]) -> str | None:
        """Each comparison of a symbolic size becomes a guard of the compiled graph."""
        pairs = [(n.at(sizes) if isinstance(n, Size) else n, found) for n, found in lengths]
        for expected, found in pairs:
            if hint(expected) != hint(found):
                return f"a length is {hint(found)}, and it was made for {hint(expected)}"
            if isinstance(expected, int) != isinstance(found, int) and not self._may_fix_sizes:
                return "it serves one size, and that is marked as dynamic"
        for name, (low, high) in pattern.ranges.items():
            if not (sizes[name] >= low and sizes[name] <= high):
                return f"{name} is {hint(sizes[name])}, outside {low}..{high}"
        return None if all(expected == found for expected, found in pairs) else "its sizes differ"


def linear_form(size: Size) -> tuple[str, int, int] | None:
    """Its one name, factor and offset, if the name's value can be read off it."""
    names = set(size.names)
    if len(names) != 1 or re.search(r"[/%,]|\*\*", size):
        return None
    name = names.pop()
    offset, at_one, at_two = (size.at({name: value}) for value in range(3))
    return (name, at_one - offset, offset) if at_two - at_one == at_one - offset > 0 else None


def solved(lengths: _Lengths) -> dict[str, Any]:
    sizes: dict[str, Any] = {}
    formulas = {ours: found for ours, found in lengths if isinstance(ours, Size)}
    for formula in sorted(formulas, key=len):
        if (form := linear_form(formula)) and form[0] not in sizes:
            name, factor, offset = form
            sizes[name] = (formulas[formula] - offset) // factor
    return sizes


def _agrees(ours: Any, theirs: Any, pairs: list[tuple[Any, Any]], lengths: _Lengths) -> bool:
    """Whole numbers are compared later, so that a mere difference of size is reported as one."""
    if isinstance(ours, Use):
        if isinstance(theirs, Use):
            pairs += [(ours.node, theirs.node), (ours.shape, theirs.shape)]
        return isinstance(theirs, Use)
    if isinstance(ours, list | tuple):
        if is_as_long := isinstance(theirs, list | tuple) and len(ours) == len(theirs):
            pairs += zip(ours, theirs, strict=True)
        return is_as_long
    if type(ours) in (int, Size) and type(theirs) in (int, torch.SymInt):
        if type(ours) is not type(theirs) or ours != theirs:
            lengths.append((ours, theirs))
        return True
    return type(ours) is type(theirs) and (ours == theirs or str(ours) == str(theirs) == "nan")
