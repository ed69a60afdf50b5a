"""A problem on a device, as the parent sees it: a worker that is replaced whenever need be."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from kerneltui.device.select import has_driver, is_emulator
from kerneltui.judge.messages import FatalDraw, Findings, Task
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

    async def end(self) -> None:
        if self._worker:
            await self._worker.end()


class WorkerClient:
    """The parent's side of a device worker, for one problem."""

    def __init__(self, task: Task) -> None:
        self.task = task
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
            self._server = ForkServer("kerneltui.judge.device_worker")
        return await self._server.spawn()


def _with_fault(setup: Setup, verdict: Verdict, reason: str) -> Findings:
    return Findings(setup.model_copy(update={"fault": verdict, "reason": reason}))
