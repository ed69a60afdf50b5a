"""Writing a live call, or a submodule of a problem's model, as a problem file."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from kerneltui.capturing.destination import Destination as Destination
from kerneltui.capturing.parts import Breakdown, Captured
from kerneltui.capturing.remote import in_worker
from kerneltui.records.problem import ProblemSource

if TYPE_CHECKING:
    from kerneltui.capturing.pipeline import Written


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
    return asyncio.run(in_worker(problem, device, lambda w, s, d: w.profile(s, d)))


def capture_submodule(
    problem: ProblemSource, device: str, name: str, shapes: int | None, destination: Destination
) -> Captured:
    destination.check()
    captured = asyncio.run(
        in_worker(problem, device, lambda w, s, d: w.capture(s, d, name, shapes, destination))
    )
    destination.write(captured.files)
    return captured
