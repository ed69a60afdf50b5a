"""A recording's regions as problems, each with torch's time for it and its floor."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence

import torch

from kerneltui.device import cuda_graphs
from kerneltui.device.base import Device
from kerneltui.graph import clock
from kerneltui.graph.cutting import is_product
from kerneltui.graph.pair import cut_pair
from kerneltui.graph.printing import Unprintable
from kerneltui.graph.recording import Recording, record
from kerneltui.graph.regions import Cutter, Found
from kerneltui.graph.runtime.applying import compile_in_place, entry_modules
from kerneltui.graph.runtime.private import fresh_compiler
from kerneltui.graph.subject import Subject
from kerneltui.judge import roofline
from kerneltui.problem.describe import describe
from kerneltui.problem.dynamic import read_dynamic
from kerneltui.problem.instance import Instance, Problem
from kerneltui.problem.source import parse_python
from kerneltui.records.base import digest
from kerneltui.records.choices import Save
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Precision
from kerneltui.records.model import Recut, Region, Span, Survey, host_us
from kerneltui.records.problem import ProblemSource, PythonSource
from kerneltui.records.sizes import Dynamic, Point
from kerneltui.records.text import first_line

_TIMED_CALLS = 5
_BASELINE = "torch_attention.py"


def survey(
    subject: Subject, device: Device, operator: tuple[ProblemSource, Save] | None = None
) -> tuple[Survey, str, list[Region]]:
    """With the recording's text. One `operator` is cut into its two passes."""
    recording, on_gpu = record(subject, saves_all=bool(operator)), not device.card.emulated
    cutter = Cutter(recording, subject.dynamic)
    pair = operator and cut_pair(subject, recording, describe(operator[0]), operator[1])
    with subject.undisturbed(), fresh_compiler():
        for module in entry_modules(subject.model, recording.entries) if on_gpu else ():
            compile_in_place(module, "inductor", None)
        time_us = clock.time_call(subject).time_us
    left = [f"torch.compile ends a graph: {cause}" for cause in recording.untraced]
    left += [f"{cause} ({max(round(n), 1)}×)" for cause, n in cutter.left_to_torch().items()]
    if not subject.train and any(module.training for module in subject.model.modules()):
        left = [f"{line}; try --eval" if "random" in line else line for line in left]
    found = Survey(
        recording=digest(text := recording.dump()),
        entries=tuple(recording.entries),
        train=subject.train,
        pair=pair.wiring if pair else None,
        device=device.card.name if on_gpu else "CPU",
        on_gpu=on_gpu,
        time_us=time_us,
        left=tuple(left),
    )
    if pair:
        return found, text, [_pass(cutter, each, device) for each in pair.regions]
    return found, text, _regions(cutter, cutter.usual_spans(), {}, device)


def recut(
    recording: str,
    dynamic: Dynamic | None,
    known: Mapping[str, Region],
    current: Sequence[str],
    change: Recut,
    device: Device,
) -> list[Region]:
    """All the regions afterwards. `known` has each that the model has ever had, by its name."""
    cutter = Cutter(Recording.load(recording), dynamic)
    spans = {region: [known[region].span] for region in current}
    found = {each.key: each for each in cutter.find([known[region].span for region in current])}
    for region in change.split:
        spans[region] = cutter.parts(known[region].span)
        if len(spans[region]) < 2:
            raise UserError(f"{region} is a single operator, so it cannot be split.")
    merged = [cutter.merged([found[known[each].key] for each in names]) for names in change.merge]
    return _regions(cutter, [*merged, *itertools.chain(*spans.values())], known, device)


def _regions(
    cutter: Cutter, spans: Sequence[Span], known: Mapping[str, Region], device: Device
) -> list[Region]:
    by_key, taken, regions = {region.key: region for region in known.values()}, set(known), []
    for found in cutter.find(spans):
        if not (region := by_key.get(found.key)):
            wish = cutter.name(found)
            names = itertools.chain([wish], (f"{wish}-{number}" for number in itertools.count(2)))
            taken.add(name := next(name for name in names if name not in taken))
            region = _region(cutter, found, name, device)
        regions.append(
            region.model_copy(update={"repeats": found.repeats, "modules": (*found.modules,)})
        )
    return regions


def _pass(cutter: Cutter, found: Found, device: Device) -> Region:
    region = _region(cutter, found, found.key, device)
    if region.cause:
        raise UserError(f"Its {region.name} pass cannot be searched: {region.cause}.")
    return region.model_copy(update={"phase": found.key, "repeats": 1.0, "has_parts": False})


def _region(cutter: Cutter, found: Found, name: str, device: Device) -> Region:
    region = Region(
        name=name,
        key=found.key,
        span=found.span,
        phase="backward" if found.pattern.results[0].is_backward else "forward",
        repeats=found.repeats,
        modules=(),
        has_parts=sum(map(is_product, found.pattern.nodes)) > 1,
    )
    try:
        printed = cutter.printed(found, _summary(found))
        file = f"{name.replace('-', '_')}_region.py"
        dynamic = read_dynamic(parse_python(printed.text, file), file, {}, None, None, None)
        problem = ProblemSource(main=file, files={file: printed.text}, name=name, dynamic=dynamic)
        pattern = json.dumps({**found.pattern.dump(), "operands": printed.operands})
        parts = {"problem": problem, "info": describe(problem), "pattern": pattern}
        if printed.fused:
            text = f"{printed.fused}\n\nModelNew = Model\n"
            parts["baseline"] = PythonSource(main=_BASELINE, files={_BASELINE: text})
        in_torch = problem.model_copy(update={"files": {file: printed.fused or printed.text}})
        return region.model_copy(update=parts | _times(problem, in_torch, device))
    except (Unprintable, UserError, RuntimeError) as error:
        return region.model_copy(
            update={"cause": first_line(error, 300).removesuffix(" Mend the file.")}
        )


def _summary(found: Found) -> str:
    return (
        "A region of a model, which kerneltui wrote as a problem.\n\n"
        "A plan with `once` launches stays outside the model's CUDA graph, and each call then\n"
        f"takes the host roughly {host_us(len(found.pattern.inputs), 1):.0f} µs.\n"
    )


def _times(problem: ProblemSource, in_torch: ProblemSource, device: Device) -> dict[str, float]:
    dynamic, times = problem.dynamic, {"time_us": 0.0, "floor_us": 0.0}
    points = {point: dynamic.weight(point) for point in dynamic.timed} if dynamic else {Point(): 1}
    for point, weight in points.items():
        info, share = describe(problem.at(point)), weight / sum(points.values())
        floor_us = roofline.floor_us(info, clock.rated(device), Precision.BF16)
        times["time_us"] += share * _time(in_torch.at(point), device)
        times["floor_us"] += share * (floor_us or 0)
    return times


def _time(source: ProblemSource, device: Device) -> float:
    """On a GPU it is compiled and replayed as a CUDA graph, as in a model at its fastest."""
    problem = Problem(source, device.torch_device)
    model = problem.build()
    arguments = problem.draw(model, seed=0)
    instance = Instance(model, arguments, problem.device)
    inputs = {name: tensor.to(problem.device) for name, tensor in arguments.tensors.items()}
    before = {name: t.clone() for name, t in inputs.items() if not t.is_floating_point()}

    def rewind() -> None:
        """A position must not run off its cache."""
        for name, tensor in before.items():
            inputs[name].copy_(tensor)

    def timed(call: Callable[[], object]) -> float:
        rewind()
        return device.time(call)[0]

    with torch.no_grad(), fresh_compiler():
        if device.card.emulated:
            timed(call := instance.bind(inputs))
        else:
            timed(call := instance.bind(inputs, torch.compile(model, dynamic=False)))
            rewind()
            call = cuda_graphs.capture(call, "regions") or call
        return sorted(timed(call) for _ in range(_TIMED_CALLS))[_TIMED_CALLS // 2]
