"""Writing a live call, or a submodule of a problem's model, as a problem file."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from kerneltui.capturing.destination import Destination as Destination
from kerneltui.capturing.parts import Breakdown, Captured
from kerneltui.device.select import single_devices
from kerneltui.judge.workers import ForkServer, Result, call_once
from kerneltui.records.problem import ProblemSource

if TYPE_CHECKING:
    from kerneltui.capturing.pipeline import Written
    from kerneltui.capturing.worker import Handler


def capture_call(
    function: Callable[..., Any],
    inputs: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    destination: Destination,
) -> "Written":
    """It runs in this process, whose caller has loaded torch already."""
    from kerneltui.capturing.pipeline import capture_problem
    from kerneltui.capturing.subject import Subject

    destination.check()
    written = capture_problem(Subject(function, inputs, kwargs), destination)
    destination.write(written.files)
    return written


def time_submodules(problem: ProblemSource, device: str) -> Breakdown:
    device = single_devices(device)[0]
    return _in_worker(problem, lambda worker: worker.profile(problem.at(), device))


def capture_submodule(
    problem: ProblemSource, device: str, name: str, shapes: int | None, destination: Destination
) -> Captured:
    destination.check()
    device = single_devices(device)[0]
    captured = _in_worker(
        problem,
        lambda worker: worker.capture(problem.at(), device, name, shapes, destination),
    )
    destination.write(captured.files)
    return captured


def _in_worker(problem: ProblemSource, use: Callable[["Handler"], Result]) -> Result:
    """So that this process never loads torch."""
    server: ForkServer[Handler] = ForkServer("kerneltui.capturing.worker")
    advice = "If it is too large for this machine, shrink it with --set NAME=VALUE."
    return asyncio.run(call_once(server, use, f"Running {problem.main} failed", advice))
