"""Running a model's real call under torch.compile, and keeping its graphs."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from kerneltui.capturing import draws
from kerneltui.graph.origins import annotate
from kerneltui.graph.runtime import nodes as graphs
from kerneltui.graph.runtime import private
from kerneltui.graph.runtime.applying import compile_in_place, entry_modules, prepare
from kerneltui.graph.runtime.nodes import INPUT, OPAQUE, Node, Size, leaves
from kerneltui.graph.runtime.reading import read
from kerneltui.graph.subject import Case, Subject
from kerneltui.records.text import first_line

SHAPE = "SHAPE"
IGNORED = -100  # the usual label for "no loss here"


@dataclass
class Trace:
    """One graph, and the sizes that it was called with."""

    nodes: list[Node]
    calls: list[tuple[dict[str, int], float]]  # each set of sizes, and its calls in a mean run


@dataclass
class Recording:
    """All the graphs of a model's call."""

    traces: list[Trace]
    entries: list[str]
    untraced: list[str]  # why parts of the call are in no graph

    def dump(self) -> str:
        traces = [{"nodes": graphs.dump(t.nodes), "calls": t.calls} for t in self.traces]
        return json.dumps(vars(self) | {"traces": traces})

    @classmethod
    def load(cls, text: str) -> "Recording":
        data = json.loads(text)
        traces = [Trace(graphs.load(t["nodes"]), t["calls"]) for t in data["traces"]]
        return cls(**data | {"traces": traces})


def record(subject: Subject, saves_all: bool = False) -> Recording:
    """With `saves_all`, the backward pass computes nothing again."""
    entries, recorder = subject.entries(), _Recorder(saves_all)
    private.allow_for_models()
    with subject.undisturbed(), private.fresh_compiler() as graph_breaks:
        for module in entry_modules(subject.model, entries):
            compile_in_place(module, recorder, None)
        for recorder.case in subject.cases:
            subject.call(recorder.case.draw(0))
    total = sum(case.weight for case in subject.cases)
    traces = [graph.trace(total) for graph in recorder.graphs if graph.calls]
    return Recording(traces, entries, [*dict.fromkeys([*graph_breaks, *recorder.failures])])


class _Traced(Exception):
    """Ends a compile that has given its graph."""


@dataclass
class _Graph:
    graph: fx.Graph
    nodes: list[Node]
    calls: list[tuple[dict[str, int], Case]] = field(default_factory=list)

    def trace(self, total_weight: float) -> Trace:
        """A size that never changed is a constant, and sizes that always kept in step are one."""
        series = {name: [sizes[name] for sizes, _ in self.calls] for name in self.calls[0][0]}
        users = {n: [case.sizes[n] for _, case in self.calls] for n in self.calls[0][1].sizes}
        known = {"": [0] * len(self.calls), **users, **dict(sorted(series.items(), key=_values))}
        meanings = {name: _meaning(values, known) for name, values in series.items()}
        counts: dict[tuple[tuple[str, int], ...], float] = defaultdict(float)
        for call, (_, case) in enumerate(self.calls):
            varied = {name: known[name][call] for name, _ in meanings.values() if name}
            counts[tuple(varied.items())] += case.weight / total_weight

        def stored(size: Any) -> Any:
            if not isinstance(size, torch.SymInt):
                return size
            text = private.formula(size, meanings)
            return int(text) if text.lstrip("-").isdecimal() else Size(text)

        nodes = graphs.copied(self.nodes, stored).values()
        return Trace([*nodes], [(dict(sizes), count) for sizes, count in counts.items()])


class _Recorder:
    """A backend that keeps each graph, and runs it eagerly."""

    __name__ = "kerneltui_recorder"
    case: Case

    def __init__(self, saves_all: bool) -> None:
        self._saves_all = saves_all
        self.graphs: list[_Graph] = []
        self.failures: list[str] = []

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any], **_: Any) -> Any:
        paths, found = private.input_paths(module), []

        def keep(graph: fx.Graph) -> None:
            prepare(graph, self._saves_all)
            found.append(_Graph(graph, read(graph)))
            raise _Traced

        try:
            private.compile_with(module, inputs, keep)
        except Exception as error:
            if not found:
                self.failures.append(f"a graph could not be read: {first_line(error, 200)}")
        if not found:
            return module.forward
        self.graphs.append(graph := found[0])
        annotate(graph.graph, graph.nodes, paths)
        for node in graph.nodes:
            if node.op != INPUT and not _has_plain_sizes(node):
                node.become(OPAQUE, all=[*node.uses])
                node.cause = "a length has no simple formula"
        return self._counting(graph, module.forward)

    def _counting(self, graph: _Graph, forward: Callable[..., Any]) -> Callable[..., Any]:
        placeholders = graph.graph.find_nodes(op="placeholder")
        places = {node: private.input_place(node) for node in placeholders}

        def run(*inputs: Any) -> Any:
            given = {node: inputs[place] for node, place in places.items() if place is not None}
            sizes = {
                name: int(value)
                for node, value in given.items()
                if isinstance(size := node.meta.get("val"), torch.SymInt)
                if (name := private.formula(size)).isidentifier()
            }
            if not graph.calls:
                _observe(graph, given)
            graph.calls.append((sizes, self.case))
            return forward(*inputs)

        return run


def with_ignored(labels: str) -> str:
    return f"{labels}.masked_fill(torch.rand({SHAPE}) < 0.1, {IGNORED})"


def _values(item: tuple[str, list[int]]) -> list[int]:
    return item[1]


def _meaning(values: Sequence[int], known: Mapping[str, Sequence[int]]) -> tuple[str, int]:
    """The first known size that these values follow, and their distance from it."""
    distances = {n: {a - b for a, b in zip(values, v, strict=True)} for n, v in known.items()}
    return next((name, *found) for name, found in distances.items() if len(found) == 1)  # type: ignore[return-value]


def _has_plain_sizes(node: Node) -> bool:
    sizes = leaves([node.shape, *node.args.values(), *(use.shape for use in node.uses)])
    formulas = (private.formula(size) for size in sizes if isinstance(size, torch.SymInt))
    return not any(re.search(r"\w(?<!max)(?<!min)\(|\.", formula) for formula in formulas)


def _observe(graph: _Graph, given: dict[fx.Node, Any]) -> None:
    """Runs the graph once on real values, to learn how to draw each tensor."""
    free = graphs.free_nodes(graph.nodes)
    wanted = {node.fx: node for node in graph.nodes if node not in free}

    class Observer(fx.Interpreter):
        def run_node(self, traced: fx.Node) -> Any:
            if traced.op == "placeholder":
                value = given[traced] if traced in given else _stand_in(traced.meta["val"])
            elif traced.op == "output" or traced.target is torch.ops.aten.copy_.default:
                return None
            else:
                value = super().run_node(traced)
            if traced in wanted and isinstance(value, Tensor):
                wanted[traced].draw = _draw(value, wanted[traced])
            return value

    with torch.no_grad(), private.without_autocast(), torch.random.fork_rng(devices=[]):
        observer = Observer(graph.graph.owning_module, graph=graph.graph)  # type: ignore[arg-type]
        observer.run(enable_io_processing=False)


def _stand_in(gradient: Any) -> Any:
    if not isinstance(gradient, Tensor):
        return private.hint(gradient)
    shape = [*map(private.hint, gradient.shape)]
    return torch.randn(shape, device=gradient.device).to(gradient.dtype)


def _draw(value: Tensor, node: Node) -> str:
    shape = [SHAPE] if value.dim() else []
    if value.is_complex() or value.layout is not torch.strided:
        return ""
    if not value.numel():
        return draws.made("zeros", shape, value.dtype)
    if node.role and value.is_floating_point() and (text := draws.constant(value, shape)):
        rough = float(f"{value.flatten()[0].item():.0e}")  # its exact value is the user's own
        is_plain = "full" not in text
        return text if is_plain else draws.made("full", shape, value.dtype, draws.number(rough))
    if node.role:
        return draws.drawn_weight(value, shape)
    if value.dtype is not torch.bool and not value.is_floating_point():
        low, high = int(value.amin()), int(value.amax())
        if low == IGNORED and high > 0:
            labels = draws.made("randint", shape, value.dtype, "0", str(1 << high.bit_length() - 1))
            return with_ignored(labels)
        if low == high:  # one value would let a kernel assume it
            end = max(2, 1 << abs(high).bit_length())
            return draws.made("randint", shape, value.dtype, str(-end if low < 0 else 0), str(end))
    return draws.drawn(value, shape)
