"""One candidate's way through the workloads: every size and kind of input, and then the clock."""

from contextlib import ExitStack

from kerneltui.judge import bounds, clocking
from kerneltui.judge.checker import Checker, StrayWrite
from kerneltui.judge.messages import Goal, Job, KernelJob, Outcome
from kerneltui.judge.runnables import Kernels, Runnable
from kerneltui.judge.solution import Solution
from kerneltui.judge.workload import Workload
from kerneltui.judge.workloads import Workloads
from kerneltui.plan import sizes
from kerneltui.plan.errors import CandidateError, KernelFault
from kerneltui.records.measurement import Measurement, Precision, Trial, Verdict
from kerneltui.records.sizes import Point, ascending

_SHARED_CARD = "another process is using the GPU, so the times may be too long"
_PAPER = "checked only by allclose at 1e-2, which wrong kernels can pass"


def judge(workloads: Workloads, job: Job, goal: Goal) -> Outcome:
    with ExitStack() as loaded:
        run = _TrialRun(workloads, job, loaded)
        try:
            measurement, tainted = run.verdict(goal), False
        except CandidateError as error:
            measurement = Measurement(verdict=error.verdict, reason=error.reason, line=error.line)
            tainted = run.first is None or isinstance(error, StrayWrite | KernelFault)
        return Outcome(run.annotated(measurement), tainted or not isinstance(job, KernelJob))


class _TrialRun:
    def __init__(self, workloads: Workloads, job: Job, loaded: ExitStack) -> None:
        self._workloads, self._job, self._loaded = workloads, job, loaded
        self.first: Runnable | None = None  # at the first size that is tried
        self._trials: list[list[Trial]] = []  # each checker's own, which it goes on filling
        self._reached: list[Precision] = []
        self._shortfalls: list[str] = []
        self._memory: dict[str, int] = {}  # the most at any size
        self._fully_checked: set[tuple[bool, ...]] = set()  # choices of launches

    def verdict(self, goal: Goal) -> Measurement:
        workloads, timed = self._workloads, self._workloads.timed
        checkers = [self._examined(workload, goal) for workload in timed]
        for size in () if goal.probe else self._untimed_sizes():
            self._examined(workloads.at(size), goal)
        compared = ([t for t in own if t.skipped or t.error is not None] for own in self._trials)
        unchecked = [own[0] for own in compared if own and all(t.skipped for t in own)]
        if not goal.probe and all(self._shortfalls):
            return Measurement(verdict=Verdict.UNJUDGED, reason=self._shortfalls[0])
        is_exportable = isinstance(self._job, KernelJob) and not goal.probe
        assumed = checkers[-1].assumed_tables() if is_exportable else ()
        measurement = clocking.measure(checkers, goal)
        reached = max(*self._reached, *(each.reached for each in checkers), key=bounds.laxness)
        warnings = [_SHARED_CARD] if workloads.top.device.is_shared() else []
        warnings += [_PAPER] if reached is Precision.PAPER else []
        if unchecked and workloads.dynamic:
            listed = ", ".join(str(trial.size) for trial in unchecked)
            where = f"with {workloads.dynamic.label}={listed}"
            warnings.append(f"nothing was checked {where}, because {unchecked[0].skipped}")
        found = {"reached": reached, "warnings": (*measurement.warnings, *warnings)}
        return measurement.model_copy(update={**found, **self._memory, "assumed": assumed})

    def annotated(self, measurement: Measurement) -> Measurement:
        trials = [trial for own in self._trials for trial in own]
        update: dict[str, object] = {"trials": tuple(trials)}
        if isinstance(self.first, Solution):
            update["warnings"] = (*measurement.warnings, *self.first.warnings)
        elif isinstance(self.first, Kernels) and not self._workloads.dynamic:
            update["launches"] = measurement.launches or tuple(self.first.program.reports)
        return measurement.model_copy(update=update)

    def _examined(self, workload: Workload, goal: Goal) -> Checker:
        dynamic = self._workloads.dynamic
        with sizes.at_size(dynamic, workload.size):
            checker = Checker(workload, self._runnable(workload))
            self._trials.append(checker.trials)
            if not goal.probe:
                # Between the corners a kernel goes wrong by its indexing, which a few kinds show.
                is_main = not dynamic or workload.size in (*dynamic.corners, *dynamic.timed)
                running = checker.runnable.running
                checker.try_kinds(every=is_main or running not in self._fully_checked)
                self._fully_checked.add(running)
        self._reached.append(checker.reached)
        self._shortfalls.append(checker.shortfall)
        for field in ("scratch_bytes", "packed_bytes"):
            if (count := getattr(checker.runnable, field)) is not None:
                self._memory[field] = max(count, self._memory.get(field, 0))
        return checker

    def _runnable(self, workload: Workload) -> Runnable:
        if not isinstance(self._job, KernelJob):
            solution = Solution(workload, self._job)
            self.first = self.first or solution
            solution.warm_up()
            return solution
        if isinstance(self.first, Kernels):
            return Kernels(workload, self._job, self.first.program)
        self.first = kernels = Kernels(workload, self._job)
        self._loaded.callback(kernels.program.close)
        return kernels

    def _untimed_sizes(self) -> list[Point]:
        dynamic, job = self._workloads.dynamic, self._job
        if not dynamic:
            return []
        found = {*sizes.usual_sizes(dynamic), *sizes.random_sizes(dynamic)}
        found.update(self._workloads.captured_sizes)
        if isinstance(job, KernelJob):
            found.update(*sizes.switches(job.plan))
        return ascending(found.difference(dynamic.timed))
