"""One operator in training, as a pair of regions: its whole forward and its whole backward pass."""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from kerneltui.device.base import Device
from kerneltui.export.runtime.members import follow, steps_of
from kerneltui.graph.cutting import is_product, maker_of
from kerneltui.graph.origins import plain_path
from kerneltui.graph.printing import size_names
from kerneltui.graph.recording import Recording, Trace
from kerneltui.graph.regions import Found
from kerneltui.graph.runtime.applying import Applier, KernelReport, Module, Report, compile_in_place
from kerneltui.graph.runtime.nodes import INPUT, OPAQUE, STORE, Node, Pattern, Size, Use, free_nodes
from kerneltui.graph.runtime.passes import differentiable
from kerneltui.graph.runtime.rewriting import RegionKernel
from kerneltui.graph.saving import between, saving_for
from kerneltui.graph.subject import Case, Subject
from kerneltui.problem.operators import tensors_in
from kerneltui.records.choices import Save
from kerneltui.records.errors import UserError
from kerneltui.records.model import PASSES, Span, Wiring
from kerneltui.records.problem import DTYPE_BYTES, ProblemInfo

_REDUCED = 4  # a reduction's result is at least so many times smaller than the largest input
_LONG_ROW = 32768  # elements; a kernel that reduces more of them again must read them twice


@dataclass(frozen=True)
class Pair:
    """The two regions, and how their tensors are connected."""

    regions: tuple[Found, Found]
    wiring: Wiring


def as_operator(subject: Subject, device: Device) -> Subject:
    """Every floating input gets a gradient, unless `get_inputs` asks for some by itself."""

    def marked(inputs: Sequence[Any]) -> Sequence[Any]:
        floating = [tensor for tensor in tensors_in(inputs) if tensor.is_floating_point()]
        for tensor in () if any(each.requires_grad for each in floating) else floating:
            tensor.requires_grad_()
        return inputs

    def case(own: Case) -> Case:
        return replace(own, draw=lambda seed: marked(own.draw(seed)))

    return replace(subject, run=None, cases=[*map(case, subject.cases)], timed_by=device)


def cut_pair(subject: Subject, recording: Recording, info: ProblemInfo, save: Save) -> Pair:
    trace = _only_trace(recording, subject)
    nodes, sink = trace.nodes, trace.nodes[-1]
    paths, count = sink.args["inputs"], len(sink.args["all"]) - len(sink.args["inputs"])
    results, gradients = sink.args["all"][:count], sink.args["all"][count:]
    with subject.undisturbed():
        returned = tensors_in(subject.call(subject.cases[-1].draw(0)))
    upstream = [place for place, tensor in enumerate(returned) if tensor.requires_grad]
    tangents = [n for n in nodes if n.op == INPUT and n.name == "gradient" not in paths]
    if (len(returned), len(upstream)) != (count, len(tangents)) or not all(results):
        raise _refusal("it returns an input, or one tensor twice")
    names = [each.name for each in (*info.inputs, *info.parameters)]
    known = [*map(plain_path, names)]

    def operand(path: str) -> int:
        if known.count(path) != 1:
            raise _refusal(f"{path} is not the name of exactly one input or parameter")
        return known.index(path)

    for node in nodes:  # no loop over layers, which would reorder the outputs
        node.module = re.sub(r"\b(?=\d)", "layer", node.module)
    wanted = {operand(path): use for path, use in zip(paths, gradients, strict=True) if use}
    passed = {_key(Use(node, node.shape)): node for node in tangents}
    computed = {_key(use): use for use in wanted.values() if _key(use) not in passed}
    if not computed:
        raise _refusal("its backward pass has nothing to compute")
    is_saved = _saved_by(save, trace)
    backward, sources = between(nodes, lambda n: n.op == INPUT or is_saved(n), [*computed.values()])
    outputs = list(results)
    for own, node in sources.items():
        if node.op != INPUT:
            use = next((use for use in outputs if use.node is node), Use(node, node.shape))
            outputs += [] if use in outputs else [use]
            own.shape = use.shape
    forward, operands = between(nodes, lambda n: n.op == INPUT, outputs)
    made = [use.node for use in outputs]
    saved = [node for node in sources.values() if node not in tangents]
    given = [*saved, *tangents]
    places = {key: given.index(node) for key, node in passed.items()}
    places |= {key: len(given) + place for place, key in enumerate(computed)}
    wiring = Wiring(
        save=save,
        saved_bytes=sum(_bytes(node, trace) for node in made[count:]),
        inputs=tuple(names[: len(info.inputs)]),
        parameters=tuple(names[len(info.inputs) :]),
        aliases=info.aliases,
        reads=tuple(operand(node.name) for node in operands.values()),
        results=count,
        saved=tuple(
            operand(node.name) if node.op == INPUT else len(names) + made.index(node)
            for node in saved
        ),
        upstream=tuple(upstream),
        backward_reads=tuple(map(given.index, sources.values())),
        gradients=tuple(
            places[_key(wanted[place])] if place in wanted else None for place in range(len(names))
        ),
    )
    regions = _found(forward, "forward", subject), _found(backward, "backward", subject)
    regions[1].saving = saving_for(nodes, sources, lambda n: n.op != INPUT and not n.is_backward)
    return Pair(regions, wiring)


class PairApplier(Applier):
    """Puts both kernels in the place of `forward`, for verification. One alone is of no use."""

    def __init__(self, kernels: Sequence[RegionKernel], wiring: Wiring) -> None:
        super().__init__(sorted(kernels, key=lambda kernel: PASSES.index(kernel.name)), ())
        self._wiring = wiring

    def only(self, names: Container[str]) -> Applier:
        return PairApplier([k for k in self.kernels if k.name in names], self._wiring)

    def report(self) -> Report:
        causes = () if self.kernels[1:] else ("the other pass has no kernel",)
        return Report(KernelReport(k.name, int(not causes), causes) for k in self.kernels)

    def apply(self, model: Module, mode: str | None = None, **options: Any) -> Module:
        if self.kernels[1:]:
            model.forward = self._forward(model)
        compile_in_place(model, "inductor", mode, **options)
        return model

    def _forward(self, model: Module) -> Callable[..., Any]:
        forward, backward = self.kernels
        call = differentiable(forward, backward, self._wiring.model_dump())
        parameters = [follow(model, steps_of(name)) for name in self._wiring.parameters]

        def run(*inputs: Any) -> list[Tensor]:
            tensors = [leaf for leaf in pytree.tree_leaves(inputs) if isinstance(leaf, Tensor)]
            return call([*tensors, *parameters])

        return run


def _refusal(cause: str) -> UserError:
    return UserError(
        f"It cannot be trained as one pair of kernels, because {cause}. "
        "`kerneltui optimize --train` searches its parts."
    )


def _only_trace(recording: Recording, subject: Subject) -> Trace:
    """torch traces the first call at fixed sizes, and then again as they vary."""
    if recording.untraced or not recording.traces:
        raise _refusal(f"torch.compile has no whole graph: {'; '.join(recording.untraced)}")
    for node in (node for trace in recording.traces for node in trace.nodes):
        if node.op in (OPAQUE, STORE):
            raise _refusal(node.cause or f"it updates {node.args['target'].node.name}")
    stated = {*subject.dynamic.names} if subject.dynamic else set()
    whole = [t for t in recording.traces if {*size_names(Pattern(t.nodes, [], {}))} == stated]
    if len(whole) != 1:
        raise _refusal("no one graph serves its sizes; list more points that differ in each size")
    return whole[0]


def _saved_by(save: Save, trace: Trace) -> Callable[[Node], bool]:
    """The backward kernel computes again whatever it needs and is not saved."""
    free = free_nodes(trace.nodes)
    work = [n for n in trace.nodes if n.op != INPUT and not n.is_backward and n not in free]
    work = [node for node in work if node.shape is not None]
    if save is Save.ALL:
        return {*work}.__contains__
    if save is Save.INPUTS:
        return lambda node: False
    most = max(_elements(n, trace) for n in trace.nodes if n.op == INPUT) / _REDUCED
    terms = 0 if save is Save.REDUCTIONS else _LONG_ROW
    reduced: set[Node] = set()
    for node in work:
        count, sources = _elements(node, trace), [use.node for use in maker_of(node).uses]
        shrinks = any(_elements(source, trace) > max(most, terms * count) for source in sources)
        if count <= most and (shrinks or not reduced.isdisjoint(sources)):
            reduced.add(node)
    return (reduced | {node for node in work if is_product(maker_of(node))}).__contains__


def _key(use: Use) -> tuple[Node, object]:
    return use.node, use.shape


def _elements(node: Node, trace: Trace) -> int:
    """At the largest sizes that were recorded."""
    return max(
        int(math.prod(n.at(sizes) if isinstance(n, Size) else n for n in node.shape or ()))
        for sizes, _ in trace.calls
    )


def _bytes(node: Node, trace: Trace) -> int:
    return _elements(node, trace) * DTYPE_BYTES[node.dtype.removeprefix("torch.")]


def _found(pattern: Pattern, name: str, subject: Subject) -> Found:
    calls: Counter[tuple[int, ...]] = Counter()
    total = sum(case.weight for case in subject.cases)
    for case in subject.cases:
        calls[tuple(case.sizes[size] for size in size_names(pattern))] += case.weight / total  # type: ignore[assignment]
    return Found(Span(0, 0, 0), pattern, name, calls=calls)
