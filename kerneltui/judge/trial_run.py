"""One candidate's way through the arena: every kind of input, and then the clock."""

from contextlib import closing

from kerneltui.candidate.errors import CandidateError, KernelFault
from kerneltui.judge import timing
from kerneltui.judge.arena import Arena
from kerneltui.judge.contenders import Contender, Kernels
from kerneltui.judge.examiner import Examiner, StrayWrite, fresh_seed
from kerneltui.judge.messages import Goal, Job, KernelJob, Outcome
from kerneltui.judge.solution import TRUSTED, Solution
from kerneltui.problem.kinds import GIVEN
from kerneltui.records.measurement import Measurement, Precision, Verdict
from kerneltui.records.problem import PythonSource

_SHARED_CARD = "another process is using the card, so the times may be too long"
_PAPER = "checked only by allclose at 1e-2, which wrong kernels can pass"


def judge(arena: Arena, job: Job, goal: Goal) -> Outcome:
    try:
        if isinstance(job, KernelJob):
            return _judge_kernels(arena, job, goal)
        return _judge_solution(arena, job, goal)
    except CandidateError as error:
        return Outcome(
            Measurement(verdict=error.verdict, reason=error.reason, line=error.line), True
        )


def _judge_kernels(arena: Arena, job: KernelJob, goal: Goal) -> Outcome:
    kernels = Kernels(arena, job)
    with closing(kernels.program):
        outcome = _judge(arena, kernels, goal)
        reports, measurement = list(kernels.program.reports), outcome.measurement
        if measurement.timing and not goal.probe:
            several = len(reports) > 1
            times = timing.time_each_launch(arena, kernels) if several else [measurement.time_us]
            reports = [
                r.model_copy(update={"time_us": t}) for r, t in zip(reports, times, strict=False)
            ]
    return Outcome(measurement.model_copy(update={"launches": tuple(reports)}), outcome.tainted)


def _judge_solution(arena: Arena, source: PythonSource, goal: Goal) -> Outcome:
    solution = Solution(arena, source)
    arena.fill(GIVEN, fresh_seed())
    solution.warm_up()
    measurement = _judge(arena, solution, goal).measurement
    warnings = [*measurement.warnings, TRUSTED]
    if solution.unmatched:
        warnings.append(f"ModelNew has no tensor that follows {', '.join(solution.unmatched[:5])}")
    return Outcome(measurement.model_copy(update={"warnings": tuple(warnings)}), tainted=True)


def _judge(arena: Arena, contender: Contender, goal: Goal) -> Outcome:
    examiner = Examiner(arena, contender)
    try:
        if not goal.probe:
            examiner.try_every_kind()
            if all(trial.skipped for trial in examiner.trials):
                reason = "on every kind of input, torch's own error is too large to judge by"
                trials = tuple(examiner.trials)
                return Outcome(Measurement(verdict=Verdict.UNJUDGED, reason=reason, trials=trials))
        return Outcome(_timed(arena, contender, examiner, goal))
    except CandidateError as error:
        failure = Measurement(
            verdict=error.verdict, reason=error.reason, trials=tuple(examiner.trials)
        )
        return Outcome(failure, tainted=isinstance(error, StrayWrite | KernelFault))


def _timed(arena: Arena, contender: Contender, examiner: Examiner, goal: Goal) -> Measurement:
    is_emulated = arena.device.card.emulated
    effort = timing.PROBE if goal.probe else timing.EMULATED if is_emulated else timing.USUAL
    own, eager = timing.race(arena, contender, effort, examiner, goal.best)
    # The fastest of many readings tends to be a lucky one, so a challenger's first is discarded.
    retimed = bool(goal.best and not goal.probe and own.median_us < goal.best.median_us)
    if retimed:
        own, eager = timing.race(
            arena, contender, effort if is_emulated else timing.CAREFUL, examiner
        )
    warnings = [_SHARED_CARD] if arena.device.is_shared() else []
    return Measurement(
        verdict=Verdict.OK,
        reached=examiner.reached,
        trials=tuple(examiner.trials),
        timing=own,
        retimed=retimed,
        # Beside emulated kernels torch's time wanders, which would scramble their percentages.
        baselines_us={} if is_emulated else {"eager": eager.median_us},
        warnings=(*warnings, *([_PAPER] if examiner.reached is Precision.PAPER else [])),
    )
