"""Timing as CUDA graph replays, which leaves out the host's work between launches."""

from collections.abc import Callable
from typing import Any

from kerneltui.device import cuda_graphs
from kerneltui.judge import timing
from kerneltui.judge.arena import Arena, fresh_seed
from kerneltui.judge.contenders import Contender, Torch
from kerneltui.judge.examiner import Examiner
from kerneltui.judge.messages import FatalDraw
from kerneltui.plan.errors import CandidateError
from kerneltui.problem.load import is_out_of_memory
from kerneltui.problem.state import Tensors

_QUEUE_READINGS = 5


class NotCapturable(Exception):
    pass


class Replayed(Contender):
    """Another contender's call, captured once. Its data stays at the same addresses."""

    def __init__(self, contender: Contender, pool: str) -> None:
        super().__init__(contender.arena)
        self._contender = contender
        self.written, self.kept = contender.written, contender.kept
        arena, label = self.arena, f"a graph of {contender.name}"
        if label in arena.task.fatal:
            raise NotCapturable
        arena.fill(timing.timing_kind(arena), fresh_seed())
        call = contender.ready()
        contender.once()
        try:
            replay = cuda_graphs.capture(call, pool)
        except (RuntimeError, CandidateError) as error:
            # A failed capture leaves torch's allocator and generators unusable.
            raise FatalDraw(label) from error
        if replay is None:
            raise NotCapturable
        self._replay = replay

    def ready(self) -> Callable[[], Any]:
        self._contender.ready()
        return self._replay

    def once(self) -> None:
        self._contender.once()

    def results(self, returned: Any) -> Tensors:
        return self._contender.results(returned)


def race(
    contender: Contender, effort: timing.Effort, examiner: Examiner | None = None
) -> tuple[float, float] | None:
    """The contender's replay and eager torch's, if both can be captured."""
    arena = contender.arena
    try:
        own, eager = Replayed(contender, "own"), Replayed(Torch(arena), "eager")
        times = timing.race(arena, own, effort, examiner, eager=eager)
    except NotCapturable:
        return None
    except RuntimeError as error:
        if is_out_of_memory(error):
            return None
        raise
    return times[0].median_us, times[1].median_us


def eager_replay_if_launch_bound(arena: Arena, eager_us: float) -> float | None:
    """Launch-bound means that the host takes longer to queue the work than the card to do it."""
    if arena.device.card.emulated:
        return None
    eager = Torch(arena)
    queue_us = min(cuda_graphs.time_to_queue(eager.ready()) for _ in range(_QUEUE_READINGS))
    if queue_us < eager_us / 2:  # saves capturing a large problem
        return None
    times = race(eager, timing.USUAL)
    cuda_graphs.free_pools()  # most problems need them no more
    return times[1] if times and queue_us > times[1] else None
