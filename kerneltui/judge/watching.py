"""Further runs of a candidate that has passed: of its watched build, and on ignored labels."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from kerneltui.device.faults import StrayAccess, StrayStore
from kerneltui.judge.checker import Checker, StrayWrite, WrongResult
from kerneltui.judge.messages import Caught, Job, KernelJob
from kerneltui.judge.runnables import Kernels
from kerneltui.judge.solution import Solution
from kerneltui.judge.timing import timing_kind
from kerneltui.judge.workloads import Workloads
from kerneltui.plan.errors import CandidateError, KernelFault
from kerneltui.plan.sizes import at_size
from kerneltui.problem.kinds import Kind
from kerneltui.records.measurement import Measurement, Precision, Trial, Verdict
from kerneltui.records.sizes import Point

Attempt = Callable[[Checker], None]

_FEWEST_DRAWS, _MOST_DRAWS = 2, 12
_SECONDS = 0.03  # after which the fewest will do
_RACE = (
    "; it is correct only while its warps and blocks keep their usual pace, so it has a race: look "
    "for a missing __syncthreads(), atomic or fence"
)


def watch(workloads: Workloads, job: KernelJob, sizes: Sequence[Point | None]) -> Caught | None:
    return _caught(workloads, job, sizes, _try_draws)


def probe_labels(
    workloads: Workloads, job: Job, sizes: Sequence[Point | None], name: str
) -> Caught | None:
    """None if it is seen to ignore the label that torch ignores in this input."""
    trials: list[Trial] = []

    def probe(checker: Checker) -> None:
        for kind in workloads.top.inputs.label_probes[name]:
            checker.try_kind(kind)
        trials.extend(checker.trials)

    caught = _caught(workloads, job, sizes, probe)
    if not caught and all(trial.skipped for trial in trials):
        return Caught(Measurement(verdict=Verdict.UNJUDGED, reason=trials[0].skipped))
    return caught


def _caught(
    workloads: Workloads, job: Job, sizes: Sequence[Point | None], attempt: Attempt
) -> Caught | None:
    try:
        _try_sizes(workloads, job, sizes, attempt)
    except CandidateError as error:
        return Caught(
            Measurement(verdict=error.verdict, reason=error.reason),
            tainted=isinstance(error, StrayStore | StrayWrite | KernelFault),
            site=error.line if isinstance(error, StrayAccess) else None,
        )
    return None


def _try_sizes(
    workloads: Workloads, job: Job, sizes: Sequence[Point | None], attempt: Attempt
) -> None:
    first: Kernels | None = None
    with ExitStack() as loaded:
        for size in sizes:
            workload = workloads.top if size is None else workloads.at(size)
            with at_size(workloads.dynamic, size):
                if not isinstance(job, KernelJob):
                    solution = Solution(workload, job)
                    solution.warm_up()
                    attempt(Checker(workload, solution))
                    continue
                kernels = Kernels(workload, job, first.program if first else None)
                if not first:
                    first = kernels
                    loaded.callback(kernels.program.close)
                attempt(Checker(workload, kernels))


def _try_draws(checker: Checker) -> None:
    workload, start = checker.workload, time.monotonic()
    for draw in range(_MOST_DRAWS):
        if draw >= _FEWEST_DRAWS and time.monotonic() - start > _SECONDS:
            break
        _try(checker, timing_kind(workload))
    has_indices = any("float" not in tensor.dtype for tensor in workload.info.inputs)
    if has_indices and workload.findings.setup.precision is not Precision.PAPER:
        for kind in workload.kinds:  # labels and lengths decide where it reads
            if kind.given or kind.maker or (kind.edit and kind.partial):
                _try(checker, kind)


def _try(checker: Checker, kind: Kind) -> None:
    try:
        checker.try_kind(kind)
    except (WrongResult, KernelFault) as fault:
        raise type(fault)(fault.reason + _RACE) from None
