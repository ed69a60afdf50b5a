"""The judge: it compiles, checks and times candidates for one problem on one device."""

import asyncio
import logging
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from kerneltui.device.faults import with_line
from kerneltui.device.select import check_spelling
from kerneltui.judge import nvidia_tools, roofline
from kerneltui.judge.compiler import Built, Compiled, Compiler
from kerneltui.judge.footprint import Stamps
from kerneltui.judge.idle import IdleTracker
from kerneltui.judge.means import with_baselines, with_setups_baselines
from kerneltui.judge.measuring import Measuring, Stage
from kerneltui.judge.messages import (
    Baselines,
    Caught,
    FatalDraw,
    Findings,
    Goal,
    Job,
    KernelJob,
    Outcome,
    Replay,
    Task,
)
from kerneltui.judge.worker_client import WorkerClient
from kerneltui.judge.workers import WorkerLost
from kerneltui.plan.errors import CandidateError, NeedsGpu
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import (
    IGNORED_LABEL,
    CompileMode,
    Measurement,
    Precision,
    Profile,
    Setup,
    TorchKernel,
    TunedValues,
    Verdict,
)
from kerneltui.records.problem import ProblemInfo, ProblemSource, PythonSource
from kerneltui.records.sizes import Point

if TYPE_CHECKING:
    from kerneltui.judge.device_worker import Handler

Made = TypeVar("Made")
Ran = TypeVar("Ran", bound=Outcome | Caught | None)

_WATCHED_SLOWDOWN = 200  # at worst; a watched build that takes still longer has hung
_COMPILED_BASELINES = {
    CompileMode.OFF: (),
    CompileMode.DEFAULT: ("compile",),
    CompileMode.MAX_AUTOTUNE: ("compile", "max-autotune"),
}


class Judge(Measuring):
    """`async with Judge(...) as judge`. Workers start on first use, and leaving ends them all.

    Call `measure` for many candidates at once: they compile in parallel and take turns on the
    device. Cancelling a call abandons its work. A bad candidate never raises; bad input or a
    missing tool raises UserError.
    """

    card_count = 1  # how many candidates can run at once

    def __init__(
        self,
        problem: ProblemSource,
        device: str = "auto",
        precision: Precision | None = None,
        timeout_s: float | None = None,
        compiler: Compiler | None = None,
        *,
        reuse: bool = False,
        warm_seconds: float = 0,
    ) -> None:
        """With `reuse`, an earlier run's vetting and baselines stand while they hold. With
        `warm_seconds`, the workers stay that long for the next judge.
        """
        check_spelling(device)
        self._problem = problem
        self._client = WorkerClient(
            Task(problem, device, precision, timeout_s, reuse=reuse), warm_seconds
        )
        self._compiler = compiler or Compiler(warm_seconds=warm_seconds)
        self._owned: list[WorkerClient | Compiler] = (
            [self._client] if compiler else [self._client, self._compiler]
        )
        self._card: Card | None = None
        self._findings: Findings | None = None
        self._idle = IdleTracker()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.gather(*(part.close() for part in self._owned))

    @property
    def footprint(self) -> Stamps:
        """What the problem has read, once it is vetted."""
        return self._client.kept.imprint.stamps if self._client.kept else {}

    async def card(self) -> Card:
        """What the device resolves to, without vetting."""
        if self._card is None:
            async with self._client.turn:
                self._card = self._card or await self._client.card()
        return self._card

    async def describe(self) -> ProblemInfo:
        """At full size, with nothing allocated."""
        async with self._client.turn:
            return await self._client.describe(self._problem)

    async def prepare(self) -> Setup:
        """Vets the problem and times eager torch, once."""
        return (await self._vetted()).setup

    async def measure_solution(self, solution: PythonSource) -> Measurement:
        """A KernelBench solution, on the same inputs and clock."""
        with self._idle.busy():
            setup = await self.prepare()
            if setup.fault:
                return _stamped(Measurement(verdict=setup.fault, reason=setup.reason), setup)
            async with self._client.turn:
                return _stamped(await _verdict_of(self._run_and_probe(solution, Goal())), setup)

    async def measure_baseline(self, solution: PythonSource) -> Measurement:
        """The user's mark to beat. A pool times it on every card."""
        return await self.measure_solution(solution)

    async def build(
        self, source: str, tuned: TunedValues, will_watch: bool = False
    ) -> Built | Measurement:
        """The first half of `measure`. A measurement says why there is nothing to run."""

        async def runnable(compiled: Compiled) -> Built | Measurement:
            if compiled.obstacle:
                raise NeedsGpu(compiled.obstacle)
            if setup.fault:
                return Measurement(verdict=setup.fault, reason=setup.reason)
            is_emulated = setup.card.emulated
            job = await self._compiler.for_emulator(compiled) if is_emulated else compiled.job
            return Built(job, compiled.reports, compiled.fingerprint)

        setup = await self.prepare()
        if setup.fault is Verdict.BAD_PROBLEM:
            return _stamped(Measurement(verdict=setup.fault, reason=setup.reason), setup)
        compiling = self._compiler.compile(
            source, tuned, setup.problem, setup.card, will_watch=will_watch
        )
        if isinstance(compiled := await _verdict_of(compiling), Measurement):
            return _stamped(compiled, setup)
        built = await _verdict_of(runnable(compiled))
        return built if isinstance(built, Built) else _stamped(_annotated(built, compiled), setup)

    async def run(self, built: Built, goal: Goal) -> Measurement:
        """The second half of `measure`, for a pool."""
        with self._idle.busy():
            await self.prepare()
            async with self._client.turn:
                return await self._run_built(built, goal)

    async def compile_only(
        self, source: str, tuned: TunedValues, info: ProblemInfo, card: Card
    ) -> Measurement:
        """Runs nothing and needs no torch. At best the verdict is `needs_gpu`."""

        async def compile_it() -> Measurement:
            compiled = await self._compiler.compile(source, tuned, info, card)
            reason = compiled.obstacle or "it compiled, and waits for a GPU"
            return _annotated(Measurement(verdict=Verdict.NEEDS_GPU, reason=reason), compiled)

        return await _verdict_of(compile_it())

    async def listing(
        self, source: str, tuned: TunedValues, info: ProblemInfo, card: Card
    ) -> tuple[str, str]:
        """PTX and SASS or, in their place, why there is none. Runs nothing and needs no torch."""
        try:
            binary = (await self._compiler.compile(source, tuned, info, card)).job.build.binary
        except (CandidateError, WorkerLost) as error:
            return (f"// It does not compile: {error}",) * 2
        return binary.ptx, await asyncio.to_thread(nvidia_tools.disassemble, binary.cubin)

    async def baselines(self, mode: CompileMode) -> Setup:
        """The setup with torch.compile's times. Start it beside `measure`, which goes first."""
        findings = await self._vetted()
        while True:
            try:
                findings.setup = await self._with_compiled(findings, mode)
                return findings.setup
            except FatalDraw as capture:  # a new worker times it without a graph
                self._client.avoid(capture)

    async def sanitize(self, source: str, tuned: TunedValues, passed: Measurement) -> Measurement:
        """What compute-sanitizer makes of a kernel that has passed."""
        findings = await self._vetted()
        setup = findings.setup
        found = nvidia_tools.Sanitized(notes=("not sanitized: compute-sanitizer needs a GPU",))
        if not setup.card.emulated:
            compiled = await self._compiler.compile(source, tuned, setup.problem, setup.card, True)
            async with self._client.turn:
                found = await self._sanitized(compiled.job)
        if found.fault:
            wrong = Measurement(verdict=Verdict.WRONG, reason=found.fault, launches=passed.launches)
            return _stamped(wrong, setup)
        return passed.model_copy(update={"warnings": (*passed.warnings, *found.notes)})

    async def profile(self, source: str, tuned: TunedValues) -> Profile:
        findings = await self._vetted()
        setup = findings.setup
        if setup.fault or setup.card.emulated:
            return Profile(unavailable=setup.reason or "Nsight Compute needs a GPU")
        try:
            compiled = await self._compiler.compile(source, tuned, setup.problem, setup.card, True)
            size = setup.sizes[-1].size if setup.sizes else None  # that its launches are timed at
            async with self._client.turn:
                return await self._under_tool(nvidia_tools.profile, compiled.job, size)
        except Exception as error:
            return Profile(unavailable=str(error))

    async def eager_kernels(self) -> tuple[TorchKernel, ...]:
        """What torch itself launches. They only inform a prompt, so any failure gives none."""
        client, findings = self._client, await self._vetted()
        if findings.setup.fault or findings.setup.card.emulated:
            return ()
        try:
            async with client.turn, client.spare_worker() as worker:
                return await worker.call(lambda w: w.eager_kernels(client.task, findings))
        except Exception as error:
            logging.getLogger(__name__).info("torch's kernels were not profiled: %s", error)
            return ()

    async def _sanitized(self, job: KernelJob) -> nvidia_tools.Sanitized:
        dynamic = self._problem.dynamic
        notes: dict[str, None] = {}
        findings = await self._vetted()
        for size in await self._client.call(lambda w, task: w.telling_sizes(task, findings, job)):
            found = await self._under_tool(nvidia_tools.sanitize, job, size)
            if found.fault:
                where = f"with {dynamic.spelled(size)}, " if dynamic and size else ""
                return nvidia_tools.Sanitized(fault=where + found.fault)
            notes |= dict.fromkeys(found.notes)
        return nvidia_tools.Sanitized(notes=tuple(notes))

    async def _under_tool(
        self, tool: Callable[[Replay], Made], job: KernelJob, size: Point | None = None
    ) -> Made:
        """The caller holds the client's turn."""
        client, findings = self._client, await self._vetted()
        with tempfile.TemporaryDirectory() as folder:
            replay = await client.call(
                lambda w, task: w.write_replay(task, findings, job, size, Path(folder))
            )
            async with client.spare_worker() as worker:
                return await worker.call(lambda w: w.run_tool(client.task.device, tool, replay))

    async def _vetted(self) -> Findings:
        if self._findings is None:
            card = await self.card()
            async with self._client.turn:
                if self._findings is None:
                    tools = asyncio.create_task(self._compiler.check_tools(card))
                    try:
                        findings = await self._client.vet(card)
                    finally:
                        await tools
                    self._findings = findings
        return self._findings

    async def _with_compiled(self, findings: Findings, mode: CompileMode) -> Setup:
        setup = findings.setup
        wanted = [name for name in _COMPILED_BASELINES[mode] if name not in setup.baselines_us]
        if setup.fault or setup.card.emulated:
            return setup
        if kept := self._client.kept:
            for name in [name for name in wanted if name in kept.compiled]:
                setup = with_baselines(setup, kept.compiled[name])
                wanted.remove(name)
        if not wanted:
            return setup
        cause = kept and kept.recent_failure(wanted[0])
        return _without_compiled(setup, cause) if cause else await self._timed(setup, wanted)

    async def _timed(self, setup: Setup, names: list[str]) -> Setup:
        client, findings, name = self._client, await self._vetted(), names[0]

        def time_it(worker: "Handler") -> list[Baselines]:
            return worker.time_compiled(client.task, findings, name)

        async with client.spare_worker() as worker:
            try:
                await worker.call(lambda w: w.load_compiler(client.task.device))
                for name in names:
                    await self._idle.wait()
                    async with client.turn:
                        readings = await worker.call(time_it)
                    setup = with_baselines(setup, readings)
                    if client.kept:
                        client.kept.add_compiled(name, readings)
            except FatalDraw:
                raise
            except Exception as error:
                if client.kept and isinstance(error, RuntimeError):  # not a kill, or full memory
                    client.kept.add_failure(name, str(error))
                setup = _without_compiled(setup, str(error))
        return setup

    async def _measure(
        self,
        source: str,
        tuned: TunedValues,
        goal: Callable[[], Goal],
        known: Mapping[str, Measurement] | None,
        on_stage: Callable[[Stage], None],
    ) -> Measurement:
        with self._idle.busy():
            setup = await self.prepare()
            on_stage("compiling")
            will_watch = not (setup.card.emulated or setup.fault or goal().probe)
            if isinstance(built := await self.build(source, tuned, will_watch), Measurement):
                return built
            async with self._client.turn:
                if repeat := repeat_of(built, known, setup):
                    return repeat
                on_stage("judging")
                return await self._run_built(built, goal())

    async def _run_built(self, built: Built, goal: Goal) -> Measurement:
        setup = await self.prepare()
        if goal.probe:
            running = self._run(built.job, goal)
        elif setup.card.emulated:
            running = self._run_and_probe(built.job, goal)
        else:
            running = self._run_and_watch(built.job, goal)
        return _stamped(_annotated(await _verdict_of(running), built), setup)

    async def _run_and_probe(self, job: Job, goal: Goal) -> Measurement:
        found = await self._run(job, goal)
        return await self._probed(found, job) if found.verdict is Verdict.OK else found

    async def _probed(self, passed: Measurement, job: Job) -> Measurement:
        """With the inputs in which it does not ignore the label that torch does."""
        labels = (await self._vetted()).labels
        if not (names := [name for name in labels if not await self._ignores(job, name)]):
            return passed
        warning = f"it does not ignore {IGNORED_LABEL} in {' or '.join(names)}, as torch does"
        if isinstance(job, KernelJob):
            warning += (
                "; its export waits for the GPU to check the labels at each call, and does not run "
                "it on such"
            )
        warnings = (*passed.warnings, warning)
        return passed.model_copy(update={"assumed_labels": tuple(names), "warnings": warnings})

    async def _ignores(self, job: Job, name: str) -> bool:
        """The problem never has that label, so not even a crash on it is a fault."""
        probing = self._call(lambda w, task, findings: w.probe_labels(task, findings, job, name))
        ignores = await _verdict_of(probing) is None
        if not isinstance(job, KernelJob):  # its Python may have changed anything there
            await self._client.replace_worker()
        return ignores

    async def _run_and_watch(self, job: KernelJob, goal: Goal) -> Measurement:
        """The watched build compiles while the plain one is checked and timed."""
        building = asyncio.create_task(self._compiler.watched(job))
        try:
            passed = await self._run(job, goal)
            if passed.verdict is not Verdict.OK:
                return passed
            try:
                watched = await building
            except (CandidateError, WorkerLost) as error:
                cause = f"its watched build does not compile: {error}"
                return await self._probed(_unwatched(passed, cause), job)
        finally:
            building.cancel()
            await asyncio.gather(building, return_exceptions=True)
        try:
            caught = await self._call(lambda w, task, findings: w.watch(task, findings, watched))
        except WorkerLost as lost:
            limit_us = 1e6 * (lost.phase.seconds or 0)
            if not (lost.timed_out and _WATCHED_SLOWDOWN * (passed.time_us or 0) > limit_us):
                raise
            cause = "its watched build is too slow for the --timeout"
            return await self._probed(_unwatched(passed, cause), job)
        if not caught:
            return await self._probed(passed, watched)
        fault = caught.measurement
        if caught.site is None:
            return fault
        setup = await self.prepare()
        line = await self._compiler.source_line(job, setup.problem, setup.card, caught.site)
        return fault.model_copy(update={"reason": with_line(fault.reason, line), "line": line})

    async def _run(self, job: Job, goal: Goal) -> Measurement:
        outcome = await self._call(lambda w, task, findings: w.judge(task, findings, job, goal))
        return outcome.measurement

    async def _call(self, use: Callable[["Handler", Task, Findings], Ran]) -> Ran:
        """The caller holds the client's turn."""
        findings = await self._vetted()
        try:
            outcome = await self._client.call(lambda w, task: use(w, task, findings))
        except Exception:
            await self._client.replace_worker()
            raise
        if isinstance(outcome, Outcome | Caught) and outcome.tainted:
            await self._client.replace_worker()
        return outcome


def repeat_of(
    built: Built, known: Mapping[str, Measurement] | None, setup: Setup
) -> Measurement | None:
    """The measurement of an earlier candidate that compiled to the same thing."""
    seen = known.get(built.fingerprint) if known else None
    return seen.model_copy(update={"repeat": True}) if seen and seen.setup == setup.key else None


async def _verdict_of(work: Awaitable[Made]) -> Made | Measurement:
    try:
        return await work
    except CandidateError as error:
        return Measurement(verdict=error.verdict, reason=error.reason, line=error.line)
    except WorkerLost as lost:
        fault = Verdict.TIMEOUT if lost.timed_out else Verdict.CRASH
        return Measurement(
            verdict=fault if lost.candidates_fault else Verdict.UNJUDGED, reason=str(lost)
        )
    except UserError:
        raise
    except Exception as error:
        return Measurement(verdict=Verdict.UNJUDGED, reason=str(error) or repr(error))


def _without_compiled(setup: Setup, cause: str) -> Setup:
    notes = (*setup.notes, f"torch.compile gave no baseline: {cause}"[:400])
    return setup.model_copy(update={"notes": notes})


def _unwatched(passed: Measurement, cause: str) -> Measurement:
    warning = f"stray accesses and races were not looked for, because {cause}"[:400]
    return passed.model_copy(update={"warnings": (*passed.warnings, warning)})


def _annotated(measurement: Measurement, compiled: Built) -> Measurement:
    warnings = dict.fromkeys((*measurement.warnings, *compiled.job.build.binary.notes))
    return measurement.model_copy(
        update={
            "fingerprint": compiled.fingerprint,
            "launches": measurement.launches or compiled.reports,
            "warnings": tuple(warnings),
        }
    )


def _stamped(measurement: Measurement, setup: Setup) -> Measurement:
    if measurement.timing:
        measurement = with_setups_baselines(measurement, setup)
    return roofline.with_rates(measurement, setup).model_copy(
        update={
            "setup": setup.key,
            "device": setup.card.label,
            "emulated": setup.card.emulated,
            "precision": setup.precision,
            "judge_version": setup.judge_version,
        }
    )
