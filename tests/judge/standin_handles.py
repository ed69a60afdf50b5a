"""Handles whose judges read their verdicts from the source, for a real pool."""

import asyncio
import json
import time
from contextlib import nullcontext
from dataclasses import dataclass, field

from kerneltui.judge.compiler import Built
from kerneltui.judge.messages import KernelJob, request_of
from kerneltui.judge.pool.handles import JudgeLost
from kerneltui.judge.pool.pool import Pool
from kerneltui.records.base import digest
from kerneltui.records.card import Card
from kerneltui.records.measurement import Measurement, Precision, Verdict
from tests.engine.standins import EAGER_US, H100, PROBLEM, Machine, StandInJudge, kernel


@dataclass(eq=False)
class StandInHandle:
    """A kernel whose source says `deadly` kills the judge that runs it."""

    name: str
    model: Card = H100
    software: str = ""
    slowness: float = 1.0  # of all its baselines
    delay_s: float = 0.0  # for each run
    gate: asyncio.Event | None = None  # awaited by each run
    arrival: asyncio.Event | None = None  # awaited by `open`
    vetting_fault: Verdict | None = None
    broken: bool = False  # it vets the problem, and then fails every run
    ran: list[str] = field(default_factory=list)
    running: int = 0
    built: int = 0
    openings: int = 0
    is_open: bool = False
    busy_s: float = 0.0

    async def open(self):
        if self.arrival:
            await self.arrival.wait()
        self.openings, self.is_open = self.openings + 1, True
        self._death = asyncio.Event()
        self._judge = StandInJudge(Machine(fault=self.vetting_fault), self.model, Precision.FP32)
        self._times = {"eager": EAGER_US * self.slowness}

    async def call(self, use):
        method, arguments = request_of(use)
        death = self._death
        result = await getattr(self, f"_{method}")(*arguments)
        if death.is_set():
            raise JudgeLost(f"the worker for {self.name} was lost")
        return result

    async def lost(self):
        await self._death.wait()

    async def close(self):
        self.is_open = False

    def die(self):
        self._death.set()

    async def _card(self):
        return self.model

    async def _prepare(self):
        return (await self._judge.prepare()).model_copy(update={"baselines_us": {**self._times}})

    async def _baselines(self, mode):
        self._times["compile"] = 400.0 * self.slowness
        return await self._prepare()

    async def _build(self, source, tuned):
        self.built += 1
        if "compile_error" in source:
            return Measurement(verdict=Verdict.COMPILE_ERROR, reason="it does not compile")
        return Built(KernelJob(source, tuned, None, None), (), digest(source, json.dumps(tuned)))

    async def _run(self, built, goal):
        source, tuned = built.job.source, built.job.tuned
        self.ran.append(digest(source))
        self.running += 1
        try:
            if self.gate:
                await self.gate.wait()
            start = time.monotonic()
            await asyncio.sleep(self.delay_s)
            # Not the time that it took: a late wake-up is the engine's doing.
            self.busy_s += min(self.delay_s, time.monotonic() - start)
        finally:
            self.running -= 1
        if "deadly" in source:
            self.die()
        if self.broken:
            return Measurement(verdict=Verdict.UNJUDGED, reason="it has fallen off the bus")
        measurement = await self._judge.probe(source, tuned)
        own = {"fingerprint": built.fingerprint, "baselines_us": {**self._times}}
        return measurement.model_copy(update=own)

    async def _measure_solution(self, solution):
        return await self._judge.probe(kernel(300 * self.slowness), {})

    async def _profile(self, source, tuned):
        return await self._judge.profile(source, tuned)


def handles(count, **shared):
    return [StandInHandle(f"cuda:{number}", **shared) for number in range(count)]


def pool_of(members):
    return Pool(PROBLEM, nullcontext(members))


def doubling(blocks, factor=2):
    """A real kernel for PROBLEM."""
    return f"""/* plan
[[launch]]
kernel = "twice"
grid = [{blocks}]
block = ["4096 // {blocks}"]
args = ["x", "out"]
*/
__global__ void twice(const float* x, float* out) {{
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index] = {factor} * x[index];
}}
"""
