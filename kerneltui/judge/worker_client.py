"""A problem on a device, as the parent sees it: a worker that is replaced whenever need be."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from kerneltui.device.select import has_driver, is_emulator
from kerneltui.judge.kept import Kept
from kerneltui.judge.messages import FatalDraw, Findings, Task
from kerneltui.judge.surroundings import surroundings
from kerneltui.judge.warm import WarmServer
from kerneltui.judge.workers import ForkServer, Result, Worker, WorkerLost
from kerneltui.problem.constants import for_emulator
from kerneltui.records.base import digest
from kerneltui.records.card import EMULATOR, Card
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import JUDGE_VERSION, Precision, Setup, Verdict
from kerneltui.records.problem import ProblemInfo, ProblemSource

if TYPE_CHECKING:
    from kerneltui.judge.device_worker import Handler

STEPPED_ASIDE = 213  # the exit code of a worker that gave up a card in exclusive-process mode

_EMULATOR_BYTES = 64 << 20
_EMULATOR_FLOPS = 10**9


class WorkerSlot:
    """A place for one worker. The next call fills it again after the worker has ended."""

    def __init__(self, spawn: Callable[[], Awaitable["Worker[Handler]"]]) -> None:
        self._spawn = spawn
        self._worker: Worker[Handler] | None = None

    async def call(self, use: Callable[["Handler"], Result]) -> Result:
        while True:
            if not (self._worker and self._worker.is_alive):
                await self.end()
                self._worker = await self._spawn()
            worker = self._worker
            try:
                return await worker.call(use)
            except WorkerLost as lost:
                if lost.phase.candidate_runs or await worker.end() != STEPPED_ASIDE:
                    raise

    @property
    def has_slept(self) -> bool:
        return bool(self._worker and self._worker.is_alive and self._worker.has_slept)

    async def end(self) -> None:
        if self._worker:
            await self._worker.end()


class WorkerClient:
    """The parent's side of a device worker, for one problem."""

    def __init__(self, task: Task, warm_seconds: float = 0) -> None:
        self.task = task
        self.kept: Kept | None = None  # once the problem is vetted
        self._warm_seconds = warm_seconds
        self.turn = asyncio.Lock()  # callers hold it around `call`
        self._server: ForkServer[Handler] | None = None
        self._slot = WorkerSlot(self._spawn)
        self._described: dict[str, ProblemInfo] = {}
        self._no_gpu: str | None = None

    async def card(self) -> Card:
        if is_emulator(self.task.device):
            return EMULATOR
        card, self._no_gpu = await self._slot.call(lambda w: w.card(self.task.device))
        return card

    async def describe(self, problem: ProblemSource) -> ProblemInfo:
        key = problem.model_dump_json()
        if key not in self._described:
            try:
                self._described[key] = await self._slot.call(
                    lambda w: w.describe(problem, self.task.timeout_s)
                )
            except (WorkerLost, RuntimeError) as error:
                raise UserError(f"{problem.main} cannot be loaded: {error}.") from error
        return self._described[key]

    async def trace_digest(self, problem: ProblemSource) -> str:
        """In a new worker, which has imported none of the problem's files."""
        async with self.spare_worker() as worker:
            try:
                return await worker.call(lambda w: w.trace_digest(problem))
            except (WorkerLost, RuntimeError) as error:
                raise UserError(f"{problem.main} cannot be loaded: {error}.") from error

    async def vet(self, card: Card) -> Findings:
        problem, notes = self.task.problem, []
        if card.emulated:
            if self.task.device == "auto" and has_driver():
                notes.append(f"emulated, because {self._no_gpu}")
            problem = for_emulator(problem)
            self.task = replace(self.task, problem=problem)
        identity = await self._slot.call(lambda w: w.identity(self.task.device))
        key = digest(surroundings(), problem.model_dump_json(), card.name, identity, *notes)
        kept = Kept.load(key, self.task.precision) if self.task.reuse else None
        self.kept = await self._confirmed(kept)
        if self.kept:
            return replace(self.kept.findings)
        findings = await self._vetted(card, notes)
        if not findings.setup.fault:
            await self._keep(key, findings)
        return findings

    async def _confirmed(self, kept: Kept | None) -> Kept | None:
        """After a miss, the slot has no worker that has seen the problem before."""
        while kept or self._slot.has_slept:
            if kept and await self._holds(kept):
                self.task = replace(self.task, fatal=kept.fatal)
                return kept
            if not self._slot.has_slept:  # or the fault may be that worker's alone
                kept = None
            await self.replace_worker()
        return None

    async def _holds(self, kept: Kept) -> bool:
        task = replace(self.task, fatal=kept.fatal)
        try:
            return await self._slot.call(lambda w: w.confirm(task, kept.findings, kept.imprint))
        except WorkerLost as lost:
            if lost.timed_out:  # vetting would wait as long again
                raise UserError(f"{task.problem.main} cannot be loaded: {lost}.") from lost
            return False
        except Exception:  # vetting will say what is wrong
            return False

    async def _keep(self, key: str, findings: Findings) -> None:
        try:
            imprint = await self.call(lambda w, task: w.imprint(task, findings))
        except Exception:  # it only costs the next run time
            await self.replace_worker()
            return
        if imprint:
            self.kept = Kept(key, self.task.precision, replace(findings), self.task.fatal, imprint)
            self.kept.save()

    async def _vetted(self, card: Card, notes: list[str]) -> Findings:
        problem = self.task.problem
        info = await self.describe(problem)
        precision = self.task.precision or Precision.FP32
        setup = Setup(key="", card=card, problem=info, precision=precision, notes=tuple(notes))
        if card.emulated and (info.held_bytes > _EMULATOR_BYTES or info.flops > _EMULATOR_FLOPS):
            reason = "the problem is too large to emulate; shrink it with --set NAME=VALUE"
            findings = _with_fault(setup, Verdict.NEEDS_GPU, reason)
        else:
            try:
                findings = await self.call(lambda w, task: w.vet(task, Findings(setup)))
            except UserError:
                raise
            except Exception as error:
                await self.replace_worker()
                findings = _with_fault(setup, Verdict.UNJUDGED, str(error))
        parts = (problem.model_dump_json(), card.name, findings.setup.precision, str(JUDGE_VERSION))
        findings.setup = findings.setup.model_copy(
            update={"key": digest(*parts), "judge_version": JUDGE_VERSION}
        )
        return findings

    async def call(self, use: Callable[["Handler", Task], Result]) -> Result:
        """`use` gets the task, which changes when a draw has ruined a worker."""
        while True:
            try:
                return await self._slot.call(lambda w: use(w, self.task))
            except FatalDraw as draw:
                self.avoid(draw)
                await self.replace_worker()

    def avoid(self, draw: FatalDraw) -> None:
        self.task = replace(self.task, fatal=self.task.fatal | {str(draw)})

    @asynccontextmanager
    async def spare_worker(self) -> AsyncIterator[WorkerSlot]:
        spare = WorkerSlot(self._spawn)
        try:
            yield spare
        finally:
            await spare.end()

    async def replace_worker(self) -> None:
        await self._slot.end()

    async def close(self) -> None:
        if self._server:
            await self._server.close()
        self._server = None

    async def _spawn(self) -> "Worker[Handler]":
        if not (self._server and self._server.is_alive):
            module, task = "kerneltui.judge.device_worker", self.task
            label = digest(task.problem.model_dump_json(), task.device, str(task.reuse))
            seconds = self._warm_seconds
            self._server = WarmServer(module, seconds, label) if seconds else ForkServer(module)
        return await self._server.spawn()


def _with_fault(setup: Setup, verdict: Verdict, reason: str) -> Findings:
    return Findings(setup.model_copy(update={"fault": verdict, "reason": reason}))
