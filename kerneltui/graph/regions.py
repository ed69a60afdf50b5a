"""From a recording to its regions, each counted wherever its pattern matches."""

import itertools
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kerneltui.graph.cutting import Graph, is_product, is_trained_attention
from kerneltui.graph.printing import Printed, Unprintable, print_problem, size_names
from kerneltui.graph.recording import Recording, Trace
from kerneltui.graph.runtime.matching import Match, Matcher
from kerneltui.graph.runtime.nodes import INPUT, OPAQUE, Node, Pattern, Size, copied
from kerneltui.graph.saving import Saving, saving_for
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.model import Span
from kerneltui.records.sizes import Dynamic

_MOST_POINTS = 4  # of one graph's calls, and of one region's timed sizes


@dataclass
class Found:
    """A region, and all its places in the recording."""

    span: Span
    pattern: Pattern
    key: str
    places: dict[Span, None] = field(default_factory=dict)
    calls: Counter[tuple[int, ...]] = field(default_factory=Counter)  # by its sizes' values
    modules: dict[str, None] = field(default_factory=dict)
    saving: Saving | None = None

    @property
    def repeats(self) -> float:
        return sum(self.calls.values())


@dataclass(frozen=True)
class _Sample:
    """A graph at one set of sizes, which stands for the calls that are nearest to it."""

    place: int
    graph: Graph
    calls: float


class Cutter:
    """Cuts one recording. A span names a region by the first place that it was cut from."""

    def __init__(self, recording: Recording, dynamic: Dynamic | None) -> None:
        self._dynamic = dynamic
        self._graphs = [Graph(trace.nodes) for trace in recording.traces]
        self._samples = [
            _Sample(place, _at(trace, sizes), calls)
            for place, trace in enumerate(recording.traces)
            for sizes, calls in _representative(trace.calls)
        ]
        # Each graph at its largest sizes, by which it is cut.
        self._sized = {sample.place: sample.graph for sample in self._samples}

    def usual_spans(self) -> list[Span]:
        return [
            Span(place, *graph.span(work))
            for place, graph in self._sized.items()
            for stretch in graph.stretches()
            for work in graph.regions(stretch)
        ]

    def parts(self, span: Span) -> list[Span]:
        graph = self._sized[span.graph]
        parts = graph.parts(graph.work(span.start, span.end))
        return [Span(span.graph, *graph.span(work)) for work in parts]

    def merged(self, regions: Sequence[Found]) -> Span:
        """The shortest span that holds a place of each, and no other work."""
        for places in itertools.product(*(_ends(region.places) for region in regions)):
            place = places[0].graph
            span = Span(place, min(p.start for p in places), max(p.end for p in places))
            graph = self._graphs[place]
            work = graph.work(span.start, span.end)
            if all(p.graph == place for p in places) and len(work) == sum(
                len(graph.work(p.start, p.end)) for p in places
            ):
                walls = [n for n in graph.nodes[span.start : span.end] if n.op == OPAQUE]
                if walls or len({(node.is_backward, node.checkpoint) for node in work}) > 1:
                    cause = (
                        walls[0].cause if walls else "they are of different passes or checkpoints"
                    )
                    raise UserError(f"These regions cannot be merged: {cause}.")
                return span
        raise UserError("Only regions that run one after the other can be merged.")

    def find(self, spans: Sequence[Span]) -> list[Found]:
        """The largest go first, as when they are applied. Any that has no place left is dropped."""
        distinct: dict[str, Found] = {}
        for span in spans:
            pattern, saving = self._pattern(span)
            key = digest(json.dumps(pattern.dump()))
            distinct.setdefault(key, Found(span, pattern, key, saving=saving))
        regions = sorted(
            distinct.values(), key=lambda f: (-len(f.pattern.nodes), -len(size_names(f.pattern)))
        )
        for sample in self._samples:
            matcher = Matcher(sample.graph.nodes)
            for region in regions:
                for match in matcher.find(region.pattern):
                    if isinstance(match, Match):
                        matcher.take(match)
                        _count(region, match, sample)
        return [region for region in distinct.values() if region.calls]

    def printed(self, region: Found, summary: str) -> Printed:
        """Gives its pattern the ranges. Raises Unprintable."""
        pattern, names = region.pattern, size_names(region.pattern)
        if not any(node.op == INPUT and not node.role for node in pattern.nodes):
            raise Unprintable("it reads nothing but weights")
        stated = {r.name: (r.low, r.high) for r in self._dynamic.ranges} if self._dynamic else {}
        for name, values in zip(names, zip(*region.calls, strict=True), strict=False):
            pattern.ranges[name] = stated.get(name) or (1, 1 << max(values).bit_length())
        calls = [(dict(zip(names, at, strict=True)), n) for at, n in region.calls.items()]
        points = [
            {**sizes, "weight": float(f"{count / region.repeats:.2g}")}
            for sizes, count in _representative(calls)
            if all(low <= sizes[name] <= high for name, (low, high) in pattern.ranges.items())
        ]
        bounds = self._dynamic.bounds if self._dynamic else ()
        own = [bound for bound in bounds if {*re.findall(r"[A-Za-z_]\w*", bound)} <= {*names}]
        is_trained = any(node.is_backward for node in self._graphs[region.span.graph].nodes)
        return print_problem(pattern, summary, points, own, region.saving, is_trained)

    def left_to_torch(self) -> dict[str, float]:
        """How often an operator stays with torch, by the cause."""
        counts: dict[str, float] = defaultdict(float)
        for sample in self._samples:
            for node in sample.graph.nodes:
                if node.op == OPAQUE and all(use.node.cause != node.cause for use in node.uses):
                    counts[node.cause] += sample.calls
        return counts

    def name(self, region: Found) -> str:
        """After the modules of its products, or else of all its work."""
        graph = self._graphs[region.span.graph]
        work = graph.work(region.span.start, region.span.end)
        telling = [node for node in work if is_product(node)] or work
        paths = [node.module.split(".") for node in telling]
        common = _common(paths)
        if len(work) == len(graph.work(0, len(graph.nodes))) and len(telling) > 1:
            name = "step" if region.repeats > 1 else "whole"
        elif all(map(is_trained_attention, work)):
            name = "attention"
        elif len(common) > 1 or len({*map(tuple, paths)}) == 1:
            name = _last_word(common) or telling[0].word
        else:
            name = "-".join(dict.fromkeys(filter(None, map(_last_word, (paths[0], paths[-1])))))
        return (name.strip("_-") or "region") + ("-backward" if work[0].is_backward else "")

    def _pattern(self, span: Span) -> tuple[Pattern, Saving | None]:
        """torch's names for sizes differ from graph to graph, so they are replaced."""
        graph = self._graphs[span.graph]
        pattern, origins = graph.pattern(work := graph.work(span.start, span.end))
        stated = self._dynamic.names if self._dynamic else []
        others = [name for name in size_names(pattern) if name not in stated]
        names = {name: f"length_{n + 1}" if n else "length" for n, name in enumerate(others)}

        def renamed(size: object) -> object:
            if not isinstance(size, Size):
                return size
            return Size(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), size))

        copies = copied(pattern.nodes, renamed)
        updates = {place: copies[node] for place, node in pattern.updates.items()}
        sources = {copies[node]: origins[node] for node in pattern.inputs}
        pattern = Pattern([*copies.values()], [copies[node] for node in pattern.outputs], updates)
        statements = {(node.module, node.line) for node in work}

        def is_differentiated(node: Node) -> bool:
            is_work = node.op not in (INPUT, OPAQUE) and not node.is_backward
            return is_work and (node.module, f"{node.line} backward") in statements

        saving = work[0].is_backward and saving_for(
            graph.nodes, sources, is_differentiated, renamed
        )
        is_sized = saving and {*size_names(saving.pattern)} <= {*size_names(pattern)}
        return pattern, saving if saving and is_sized else None


def _count(region: Found, match: Match, sample: _Sample) -> None:
    graph = sample.graph
    work = [n for ours, n in match.nodes.items() if ours.op != INPUT and n not in graph.free]
    region.places[Span(sample.place, *graph.span(work))] = None
    sizes = tuple(match.sizes[name] for name in size_names(region.pattern))
    region.calls[sizes] += sample.calls  # type: ignore[assignment]
    region.modules |= dict.fromkeys(_outermost(sorted(work, key=graph.places.__getitem__)))


def _outermost(work: Sequence[Node]) -> Iterator[str]:
    """The modules directly under the one that holds all the work."""
    paths = [node.module.split(".") for node in work if node.module]
    depth = len(_common(paths)) + 1
    deeper = [path for path in paths if len(path) >= depth]
    return (".".join(path[:depth]) for path in deeper or paths)


def _common(paths: Sequence[Sequence[str]]) -> list[str]:
    steps = itertools.takewhile(lambda step: len({*step}) == 1, zip(*paths, strict=False))
    return [step[0] for step in steps]


def _last_word(path: Sequence[str]) -> str:
    return next((word for word in reversed(path) if not word.isdecimal()), "")


def _ends(places: dict[Span, None]) -> list[Span]:
    """Enough places to find a neighbour, also across two layers or at the end of all."""
    ordered = sorted(places)
    return [*dict.fromkeys([*ordered[:2], *ordered[-1:]])]


def _at(trace: Trace, sizes: dict[str, int]) -> Graph:
    copies = copied(trace.nodes, lambda n: n.at(sizes) if isinstance(n, Size) else n)
    return Graph([*copies.values()])


def _representative(
    calls: Sequence[tuple[dict[str, int], float]],
) -> list[tuple[dict[str, int], float]]:
    """A few from the smallest to the largest, each with the count of those nearest to it."""
    ordered = sorted(calls, key=lambda call: math.prod(call[0].values()))
    step = max((len(ordered) - 1) / (_MOST_POINTS - 1), 1)
    counts: dict[int, float] = defaultdict(float)
    for place, (_, count) in enumerate(ordered):
        counts[round(round(place / step) * step)] += count
    return [(ordered[place][0], count) for place, count in counts.items()]
