"""Timing as CUDA graph replays, which leaves out the host's work between launches."""

from collections.abc import Callable
from typing import Any

from kerneltui.device import cuda_graphs
from kerneltui.judge import timing
from kerneltui.judge.checker import Checker
from kerneltui.judge.messages import FatalDraw
from kerneltui.judge.runnables import Runnable, Torch
from kerneltui.judge.workload import Workload, fresh_seed
from kerneltui.plan.errors import CandidateError
from kerneltui.problem.load import is_out_of_memory
from kerneltui.problem.state import Tensors

_QUEUE_READINGS = 5


class NotCapturable(Exception):
    """The work cannot be put in a CUDA graph."""


class Replayed(Runnable):
    """Another runnable's call, captured once. Its data stays at the same addresses."""

    def __init__(self, runnable: Runnable, pool: str) -> None:
        super().__init__(runnable.workload)
        self._runnable = runnable
        self.written, self.kept = runnable.written, runnable.kept
        workload, label = self.workload, f"a graph of {runnable.name}"
        if label in workload.task.fatal:
            raise NotCapturable
        workload.fill(timing.timing_kind(workload), fresh_seed())
        call = runnable.ready()
        runnable.once()
        try:
            replay = cuda_graphs.capture(call, pool)
        except (RuntimeError, CandidateError) as error:
            # A failed capture leaves torch's allocator and generators unusable.
            raise FatalDraw(label) from error
        if replay is None:
            raise NotCapturable
        self._replay = replay

    def ready(self) -> Callable[[], Any]:
        self._runnable.ready()
        return self._replay

    def once(self) -> None:
        self._runnable.once()

    def results(self, returned: Any) -> Tensors:
        return self._runnable.results(returned)


def race(
    runnable: Runnable, effort: timing.Effort, checker: Checker | None = None
) -> tuple[float, float] | None:
    """The runnable's replay and eager torch's, if both can be captured."""
    workload = runnable.workload
    try:
        own, eager = Replayed(runnable, "own"), Replayed(Torch(workload), "eager")
        times = timing.race(workload, own, effort, checker, eager=eager)
    except NotCapturable:
        return None
    except RuntimeError as error:
        if is_out_of_memory(error):
            return None
        raise
    return times[0].median_us, times[1].median_us


def eager_replay_if_launch_bound(workload: Workload, eager_us: float) -> float | None:
    """Launch-bound means that the host takes longer to queue the work than the card to do it."""
    if workload.device.card.emulated:
        return None
    eager = Torch(workload)
    queue_us = min(cuda_graphs.time_to_queue(eager.ready()) for _ in range(_QUEUE_READINGS))
    if queue_us < eager_us / 2:  # saves capturing a large problem
        return None
    times = race(eager, timing.USUAL)
    cuda_graphs.free_pools()  # most problems need them no more
    return times[1] if times and queue_us > times[1] else None
