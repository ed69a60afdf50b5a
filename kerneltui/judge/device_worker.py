"""The worker that owns a device, and runs the reference and the candidates on it."""

import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
import torch._dynamo  # a dispatch mode needs it, and a new worker must start at once

from kerneltui.device.base import Device, Result
from kerneltui.device.opening import missing_gpu, open_device, open_gpu
from kerneltui.device.select import has_driver
from kerneltui.judge import (
    baselines,
    bounds,
    footprint,
    roofline,
    torch_kernels,
    trial_run,
    watching,
)
from kerneltui.judge.means import mean, with_baselines
from kerneltui.judge.messages import (
    WAITING,
    Baselines,
    Caught,
    Findings,
    Goal,
    Imprint,
    Job,
    KernelJob,
    Outcome,
    OutOfMemory,
    Phase,
    Replay,
    Task,
    problem_phase,
)
from kerneltui.judge.offspring import children, kill_with_offspring
from kerneltui.judge.vetting import (
    BadProblem,
    answers,
    answers_alike,
    needed_bytes,
    vet,
    vet_other_sizes,
)
from kerneltui.judge.worker_client import STEPPED_ASIDE
from kerneltui.judge.workloads import Workloads
from kerneltui.plan.sizes import switches
from kerneltui.problem.describe import describe, trace_digest
from kerneltui.problem.kinds import GIVEN
from kerneltui.problem.load import forget_users_modules, is_out_of_memory, is_unsupported
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import SizeSetup, TorchKernel, Verdict
from kerneltui.records.problem import ProblemInfo, ProblemSource
from kerneltui.records.sizes import Point, ascending

# Any dispatch mode loads this, which would cost each new worker seconds. It starts no CUDA.
importlib.import_module("torch._dynamo")
if has_driver():
    with suppress(ImportError):  # opening a card reports it
        import cupy  # noqa: F401 - imported before the fork, so that a new worker starts at once


class Handler:
    """What a device worker can be asked to do."""

    def __init__(self, announce: Callable[[Phase], None]) -> None:
        self._announce = announce
        self._device_name = "auto"
        self._workloads: Workloads | None = None
        self._inherited = set(sys.modules)
        torch.set_grad_enabled(False)

    def describe(self, problem: ProblemSource, timeout_s: float | None = None) -> ProblemInfo:
        self._announce(problem_phase("loading the problem and tracing its forward", timeout_s))
        return describe(problem)

    def trace_digest(self, problem: ProblemSource) -> str:
        self._announce(problem_phase("loading the problem and tracing its forward", None))
        return trace_digest(problem)

    def card(self, device: str) -> tuple[Card, str | None]:
        """And why there is no GPU, if there is none."""
        self._device_name = device
        return self._device.card, missing_gpu()

    def identity(self, device: str) -> str:
        self._device_name = device
        return self._device.identity

    def imprint(self, task: Task, findings: Findings) -> Imprint | None:
        """Just after `vet`. None where nothing records what is read."""
        if not footprint.recording:
            return None
        with self._turn(task, findings) as workloads:
            sums = answers(workloads.top)
        footprint.recording.add_mapped_files()
        return Imprint(dict(footprint.recording.stamps), sums)

    def confirm(self, task: Task, findings: Findings, imprint: Imprint) -> bool:
        """Whether an earlier run's findings hold. The problem itself is loaded anew."""
        if not (footprint.recording and footprint.recording.agrees_with(imprint.stamps)):
            return False
        with self._turn(task, findings) as workloads:
            is_same = answers_alike(workloads.top, imprint.answers)
            return is_same and baselines.is_as_fast_as_vetted(workloads.timed[-1])

    def rest(self) -> bool:
        """Lets go of the problem and its memory. False if this worker must end instead."""
        if not self._workloads:
            return False
        self._workloads = None
        forget_users_modules(self._inherited)
        gc.collect()
        return self._device.rest()

    def is_in_the_way(self) -> bool:
        return self._device.is_crowded()

    def vet(self, task: Task, findings: Findings) -> Findings:
        try:
            return self._vet(task, findings)
        except UserError as error:
            if not (findings.setup.card.emulated and is_unsupported(error.__cause__)):
                raise
            reason = f"torch cannot run the reference on the CPU: {error.__cause__}"[:300]
            fault = {"fault": Verdict.NEEDS_GPU, "reason": reason}
            return Findings(findings.setup.model_copy(update=fault))

    def _vet(self, task: Task, findings: Findings) -> Findings:
        self._workloads = None
        with self._turn(task, findings) as workloads:
            self._announce(Phase("vetting the problem"))
            try:
                default, notes = vet(workloads.top)
                vet_other_sizes(workloads)
            except BadProblem as bad:
                fault = {"fault": Verdict.BAD_PROBLEM, "reason": str(bad)}
                return Findings(findings.setup.model_copy(update=fault))
            precision = task.precision or default
            if bounds.laxness(precision) < bounds.laxness(findings.strictest):
                precision = findings.strictest
                notes.append(f"the reference computes in {precision}, so no kernel can do better")
            self._device.measure_rates()
            card, timed, dynamic = self._device.card, workloads.timed, workloads.dynamic
            for workload in timed:
                workload.info = workload.info.model_copy(update={"bytes": needed_bytes(workload)})
            floors = [roofline.floor_us(workload.info, card, precision) for workload in timed]
            sizes = [
                SizeSetup(
                    size=workload.size,
                    weight=dynamic.weight(workload.size),
                    bytes=workload.info.bytes,
                    flops=workload.info.flops,
                    floor_us=floor,
                )
                for workload, floor in zip(timed, floors, strict=True)
                if dynamic and workload.size
            ]
            found = {
                "card": card,
                "problem": workloads.top.info,
                "precision": precision,
                "floor_us": mean(floors, [size.weight for size in sizes] or [1]),
                "sizes": tuple(sizes),
                "notes": (*findings.setup.notes, *notes),
            }
            findings.setup = findings.setup.model_copy(update=found)
            readings = [baselines.time_eager(workload, default) for workload in timed]
            findings.setup = with_baselines(findings.setup, readings)
        return findings

    def judge(self, task: Task, findings: Findings, job: Job, goal: Goal) -> Outcome:
        with self._turn(task, findings) as workloads:
            outcome = trial_run.judge(workloads, job, goal)
        if isinstance(job, KernelJob) or self._device.card.emulated:
            return outcome
        return _with_clock_warning(outcome)

    def watch(self, task: Task, findings: Findings, job: KernelJob) -> Caught | None:
        with self._turn(task, findings) as workloads:
            return watching.watch(workloads, job, _telling_sizes(task, job))

    def probe_labels(self, task: Task, findings: Findings, job: Job, name: str) -> Caught | None:
        with self._turn(task, findings) as workloads:
            return watching.probe_labels(workloads, job, _telling_sizes(task, job), name)

    def load_compiler(self, device: str) -> None:
        with self._exclusive(device):  # or the compiler would open the card out of turn
            self._announce(Phase("loading torch.compile"))
        baselines.load_compiler()

    def time_compiled(self, task: Task, findings: Findings, name: str) -> list[Baselines]:
        with self._turn(task, findings) as workloads:
            readings = []
            for workload in workloads.timed:
                self._announce(Phase("running torch.compile", seconds=1800))
                readings.append(baselines.time_compiled(workload, name))
            return readings

    def eager_kernels(self, task: Task, findings: Findings) -> tuple[TorchKernel, ...]:
        """For a worker that times nothing afterwards."""
        with self._turn(task, findings) as workloads:
            workload = workloads.timed[-1]
            self._announce(problem_phase("profiling torch", task.timeout_s))
            return torch_kernels.eager_kernels(workload)

    def telling_sizes(self, task: Task, findings: Findings, job: KernelJob) -> list[Point | None]:
        return _telling_sizes(task, job)

    def write_replay(
        self, task: Task, findings: Findings, job: KernelJob, size: Point | None, folder: Path
    ) -> Replay:
        with self._turn(task, findings) as workloads:
            workload = workloads.top if size is None else workloads.at(size)
            workload.fill(GIVEN, seed=0)
            files = {name: folder / str(number) for number, name in enumerate(workload.buffers)}
            for name, path in files.items():
                workload.buffers[name].bytes.cpu().numpy().tofile(path)
            return Replay(job, workload.size, workload.device.torch_device.index, files)

    def run_tool(self, device: str, tool: Callable[[Replay], Result], replay: Replay) -> Result:
        """For a worker that does nothing else, since the tool may need the card's only context."""
        self._announce(WAITING)
        with open_gpu(device).lent():
            self._announce(Phase("running one of NVIDIA's tools"))
            return tool(replay)

    @cached_property
    def _device(self) -> Device:
        return open_device(self._device_name, leave=_step_aside)

    def _exclusive(self, device: str) -> AbstractContextManager[None]:
        self._device_name = device
        self._announce(WAITING)
        return self._device.exclusive()

    @contextmanager
    def _turn(self, task: Task, findings: Findings) -> Iterator[Workloads]:
        try:
            with self._exclusive(task.device):
                self._workloads = self._workloads or Workloads(
                    task, findings, self._device, self._announce
                )
                self._announce(Phase("preparing the inputs"))
                yield self._workloads
        except Exception as error:
            if is_out_of_memory(error):
                raise OutOfMemory(
                    "too little memory for the problem and its float64 copy; shrink it with "
                    "--set NAME=VALUE, or free the device"
                ) from None
            raise


def _with_clock_warning(outcome: Outcome) -> Outcome:
    """For a Python solution on a card."""
    from kerneltui.device import driver

    measurement = outcome.measurement
    if driver.has_context_events() or not measurement.timing:
        return outcome
    warning = "on a driver older than 555, its time includes the host's launches and one wait"
    warnings = (*measurement.warnings, warning)
    return replace(outcome, measurement=measurement.model_copy(update={"warnings": warnings}))


def _step_aside() -> None:
    """The client repeats a call that this cuts short, with a new worker."""
    for child in children({os.getpid()}):  # a forked one would keep the card open
        kill_with_offspring(child)
    os._exit(STEPPED_ASIDE)


def _telling_sizes(task: Task, job: Job) -> list[Point | None]:
    """A dynamic problem's corners, an odd point, and wherever other launches begin."""
    if not (dynamic := task.problem.dynamic):
        return [None]
    beginnings = [after for _, after in switches(job.plan)] if isinstance(job, KernelJob) else []
    return [*ascending([*dynamic.corners, dynamic.odd_points[0], *beginnings])]
