"""From a candidate's source to a checked build, on a pool of workers."""

import asyncio
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kerneltui.compile.fingerprint import fingerprint
from kerneltui.compile.launches import Launch, make_launches
from kerneltui.device.base import Build
from kerneltui.judge.messages import KernelJob
from kerneltui.judge.warm import WarmServer
from kerneltui.judge.workers import ForkServer, Result, Worker, WorkerLost
from kerneltui.plan import limits
from kerneltui.plan.errors import CompileError, NeedsGpu, PlanError
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import Plan, parse_plan
from kerneltui.plan.resolve import Resolved, resolve
from kerneltui.plan.sizes import at_size, resolve_at, usual_sizes
from kerneltui.records.card import Card
from kerneltui.records.measurement import LaunchReport, TunedValues
from kerneltui.records.problem import ProblemInfo

if TYPE_CHECKING:
    from kerneltui.judge.compile_worker import Handler

_MOST_WORKERS = 16


@dataclass(frozen=True)
class Built:
    """Ready to run on any card like the one that it was compiled for."""

    job: KernelJob
    reports: tuple[LaunchReport, ...]
    fingerprint: str


@dataclass(frozen=True)
class Compiled(Built):
    """A build, even one that the card cannot run."""

    obstacle: str = ""  # why the card cannot run it


class Compiler:
    """Lowers plans, and compiles their sources on a pool of workers."""

    def __init__(self, sharers: int = 1, warm_seconds: float = 0) -> None:
        """`sharers` is the number of compilers on this machine, which divide its cores."""
        self._warm_seconds = warm_seconds
        self._server: ForkServer[Handler] | None = None
        self._idle: list[Worker[Handler]] = []
        workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
        self._places = asyncio.Semaphore(math.ceil(workers / sharers))
        self._begun: dict[str, asyncio.Task[None]] = {}  # watched builds, by source and macros

    async def check_tools(self, card: Card) -> None:
        """On a GPU it also warms two workers, for a candidate's two builds."""
        workers = range(1 if card.emulated else 2)
        checks = (lambda w: w.check_tools(card.capability, card.emulated) for _ in workers)
        await asyncio.gather(*map(self._call, checks))

    async def compile(
        self,
        source: str,
        tuned: TunedValues,
        info: ProblemInfo,
        card: Card,
        line_info: bool = False,
        will_watch: bool = False,
    ) -> Compiled:
        """Raises PlanError or CompileError."""
        plan = parse_plan(source)
        arch, obstacle = architecture(plan, card)
        try:
            lowered = lower(plan, tuned, info, card)
            resolved = resolve(lowered)
        except PlanError:
            if obstacle:  # it may only ask for more than this card has
                raise NeedsGpu(obstacle) from None
            raise
        arguments = (source, lowered.macros, lowered.kernels, arch)
        key = source + repr(lowered.macros)
        if will_watch and not (obstacle or _is_cooperative(plan) or key in self._begun):
            begin = self._begin(key, lambda w: w.begin_watched(*arguments))
            self._begun[key] = asyncio.create_task(begin)
        try:
            build = await self._call(lambda w: w.build(*arguments, line_info))
        except WorkerLost as lost:
            if not lost.candidates_fault:
                raise
            limit = f"it took longer than the limit of {limits.COMPILE_SECONDS} s to compile"
            raise CompileError(
                limit if lost.timed_out else f"the compiler failed: {lost}"
            ) from None
        # A long loop takes seconds to unroll at every size, and the engine must stay responsive.
        launches = await asyncio.to_thread(_checked_launches, resolved, build)
        return Compiled(
            job=KernelJob(source, tuned, lowered, build),
            reports=tuple(launch.report for launch in launches),
            fingerprint=fingerprint(build.binary.cubin, resolved, launches),
            obstacle=obstacle,
        )

    async def for_emulator(self, compiled: Compiled) -> KernelJob:
        """Raises NeedsGpu."""
        job, plan = compiled.job, compiled.job.plan.written
        if plan.tensor_map or _is_cooperative(plan):
            raise NeedsGpu("the emulator has no tensor maps or cooperative launches")
        library = await self._call(
            lambda w: w.build_for_host(job.source, job.plan.macros, plan.kernels)
        )
        return replace(job, build=Build(job.build.binary, library))

    async def watched(self, job: KernelJob) -> KernelJob:
        """Ahead of all that waits to be compiled, because a card waits for this."""
        if begun := self._begun.get(job.source + repr(job.plan.macros)):
            await asyncio.wait([begun])
        arguments = (job.build.binary, _is_cooperative(job.plan.written))
        return replace(job, build=await self._call_now(lambda w: w.build_watched(*arguments)))

    async def source_line(
        self, job: KernelJob, info: ProblemInfo, card: Card, site: int
    ) -> int | None:
        """Of a site in the job's watched build."""
        with_lines = (await self.compile(job.source, job.tuned, info, card, True)).job.build.binary
        return await self._call(lambda w: w.source_line(job.build.binary, with_lines, site))

    async def close(self) -> None:
        for begun in self._begun.values():
            begun.cancel()
        await asyncio.gather(*self._begun.values(), return_exceptions=True)
        if self._server:
            await self._server.close()
        self._server, self._idle = None, []

    async def _begin(self, key: str, use: Callable[["Handler"], None]) -> None:
        """Only on a spare core. Any failure comes again, and is reported, in `watched`."""
        try:
            with suppress(Exception):
                if not self._places.locked():
                    await self._call(use)
        finally:
            del self._begun[key]

    async def _call(self, use: Callable[["Handler"], Result]) -> Result:
        async with self._places:
            return await self._call_now(use)

    async def _call_now(self, use: Callable[["Handler"], Result]) -> Result:
        if not (self._server and self._server.is_alive):
            module, seconds = "kerneltui.judge.compile_worker", self._warm_seconds
            self._server = WarmServer(module, seconds, "any") if seconds else ForkServer(module)
        self._idle = [worker for worker in self._idle if worker.is_alive]
        worker = self._idle.pop() if self._idle else await self._server.spawn()
        try:
            return await worker.call(use)
        finally:
            self._idle.append(worker)


def _is_cooperative(plan: Plan) -> bool:
    return any(launch.cooperative for launch in plan.launch)


def _checked_launches(resolved: Resolved, build: Build) -> list[Launch]:
    """Those at the largest size, if the plan suits the others too."""
    dynamic = resolved.plan.info.dynamic
    for size in usual_sizes(dynamic) if dynamic else ():
        with at_size(dynamic, size):
            make_launches(resolve_at(resolved.plan, size), build.binary)
    return make_launches(resolved, build.binary)


def architecture(plan: Plan, card: Card) -> tuple[str, str]:
    """`sm_80` means that or newer; `sm_90a`, exactly that; `sm_100f`, that family."""
    wanted = re.fullmatch(r"sm_(\d+)([af]?)", plan.arch or "sm_0")
    assert wanted
    least, suffix = int(wanted[1]), wanted[2]
    fits = {
        "": card.capability >= least,
        "a": card.capability == least,
        "f": card.capability >= least and card.capability // 10 == least // 10,
    }[suffix]
    if not fits:
        return wanted[0], f"it needs {wanted[0]}, which {card.label} is not"
    return wanted[0] if suffix else f"sm_{card.capability}", ""
