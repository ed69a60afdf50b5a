"""The worker that runs a whole model, to profile it or to capture a part of it."""

import difflib
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from kerneltui.capturing.destination import Destination
from kerneltui.capturing.parts import Breakdown, Captured, Part, Shapes
from kerneltui.capturing.pipeline import capture_problem
from kerneltui.capturing.running import restored
from kerneltui.capturing.subject import Subject, autocast_in_force, with_autocast
from kerneltui.capturing.timeline import TimedCall, described, timed_calls
from kerneltui.device.base import Device
from kerneltui.device.opening import open_device
from kerneltui.judge.messages import WAITING, Phase
from kerneltui.problem.instance import Instance, Problem
from kerneltui.problem.load import blamed_on, is_out_of_memory
from kerneltui.problem.operators import tensors_in
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource

_PASSES_ON_A_CARD = 5  # after one that warms up
_SECONDS = 3600  # a large model is slow on a CPU


class Handler:
    """What a capture worker can be asked to do."""

    def __init__(self, announce: Callable[[Phase], None]) -> None:
        self._announce = announce
        torch.set_grad_enabled(False)

    def profile(self, source: ProblemSource, device_name: str) -> Breakdown:
        device = open_device(device_name)
        on_card = not device.card.emulated
        with self._loaded(source, device) as (_, model, forward):
            forward()
            count = _PASSES_ON_A_CARD if on_card else 1
            passes = [timed_calls(model, forward, on_card) for _ in range(count)]
        *calls, whole = _medians(passes)
        parts = sorted(_parts(model, calls, whole.time_us), key=lambda part: -part.time_us)
        return Breakdown(
            problem=source.name,
            device=device.card.name if on_card else "CPU",
            on_gpu=on_card,
            time_us=whole.time_us,
            own_us=whole.own_us,
            submodules=tuple(parts),
        )

    def capture(
        self,
        source: ProblemSource,
        device_name: str,
        name: str,
        number: int | None,
        destination: Destination,
    ) -> Captured:
        """`number` counts its shapes from 1. The default is the largest."""
        with self._loaded(source, open_device(device_name)) as (problem, model, forward):
            module = _submodule(model, name)
            calls = _calls_of(module, forward)
            if not calls:
                raise UserError(
                    f"The model never calls {name}. `kerneltui capture {source.main}` lists the "
                    "submodules that it does call."
                )
            if number and number > len(calls):
                known = "; ".join(f"{n}: {', '.join(key)}" for n, key in enumerate(calls, start=1))
                raise UserError(f"{name} has no --shapes {number}. It is called with {known}.")
            key = list(calls)[number - 1] if number else max(calls, key=lambda k: _size(calls[k]))
            hints = {n: v for n, v in vars(problem.module).items() if type(v) is int and v > 1}
            origin = f", {name} of {source.name}"
            args, kwargs, autocast = calls[key]
            with with_autocast(autocast):
                written = capture_problem(Subject(module, args, kwargs), destination, origin, hints)
        return Captured(
            type=type(module).__name__,
            inputs=key,
            shapes=tuple(calls),
            files=written.files,
            caveats=tuple(written.caveats),
            saved_inputs=written.saved_inputs,
        )

    @contextmanager
    def _loaded(
        self, source: ProblemSource, device: Device
    ) -> Iterator[tuple[Problem, nn.Module, Callable[[], None]]]:
        self._announce(WAITING)
        try:
            with device.exclusive():
                self._announce(Phase("running the model", _SECONDS))
                problem = Problem(source, device.torch_device)
                model = problem.build()
                arguments = problem.draw(model, seed=0)
                inputs = {n: t.to(problem.device) for n, t in arguments.tensors.items()}
                call = Instance(model, arguments, problem.device).bind(inputs)

                def forward() -> None:
                    with blamed_on(source), restored([model]):  # each pass is like the first
                        call()

                yield problem, model, forward
        except Exception as error:
            if is_out_of_memory(error):
                raise UserError(
                    f"There is too little memory to run {source.name}. Shrink it with "
                    "--set NAME=VALUE, or free the device."
                ) from None
            raise


def _submodule(model: nn.Module, name: str) -> nn.Module:
    modules: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
    path = re.sub(r"\[(\d+)\]", r".\1", name).removeprefix("self.")  # as a plan would spell it
    if (found := modules.get(name, modules.get(path))) is not None:
        return found
    near = difflib.get_close_matches(path, modules, n=1)
    fix = f"Did you mean {near[0]}?" if near else "Leave the name out to list them."
    raise UserError(f"The model has no submodule {name}. {fix}")


def _calls_of(module: nn.Module, forward: Callable[[], None]) -> dict[tuple[str, ...], Any]:
    """The arguments of its first call with each set of shapes, and the autocast around it."""
    calls: dict[tuple[str, ...], Any] = {}

    def keep(module: nn.Module, args: Any, kwargs: Any) -> None:
        if (key := described(args, kwargs)) not in calls:
            calls[key] = (
                *pytree.tree_map_only(Tensor, Tensor.clone, (args, kwargs)),
                autocast_in_force(),
            )

    with module.register_forward_pre_hook(keep, with_kwargs=True, prepend=True):
        forward()
    return calls


def _size(arguments: Any) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(arguments))


def _medians(passes: list[list[TimedCall]]) -> list[TimedCall]:
    """Only of the passes that made the same calls as the first."""
    names = [call.name for call in passes[0]]
    alike = [calls for calls in passes if [call.name for call in calls] == names]
    return [
        TimedCall(
            calls[0].name,
            calls[0].inputs,
            statistics.median(call.time_us for call in calls),
            max(0.0, statistics.median(call.own_us for call in calls)),
        )
        for calls in zip(*alike, strict=True)
    ]


def _parts(model: nn.Module, calls: list[TimedCall], whole_us: float) -> Iterator[Part]:
    """Submodules are listed together if one kernel would serve them all."""
    by_name: dict[str, list[TimedCall]] = {}
    for call in calls:
        by_name.setdefault(call.name, []).append(call)
    groups: dict[tuple[object, ...], list[TimedCall]] = {}
    for name, own in by_name.items():
        module, inputs = model.get_submodule(name), tuple(dict.fromkeys(c.inputs for c in own))
        groups.setdefault((re.sub(r"\b\d+\b", "*", name), repr(module), inputs), []).extend(own)
    for group in groups.values():
        time_us = sum(call.time_us for call in group)
        yield Part(
            name=group[0].name,
            names=tuple(dict.fromkeys(call.name for call in group)),
            type=type(model.get_submodule(group[0].name)).__name__,
            calls=len(group),
            time_us=time_us,
            own_us=sum(call.own_us for call in group),
            share=time_us / whole_us,
            shapes=tuple(
                Shapes(inputs=inputs, calls=len(times), time_us=sum(times))
                for inputs in dict.fromkeys(call.inputs for call in group)
                if (times := [call.time_us for call in group if call.inputs == inputs])
            ),
        )
