"""The worker that owns a device, and runs the reference and the candidates on it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import torch

from kerneltui.device.base import Device
from kerneltui.device.opening import missing_gpu, open_device
from kerneltui.device.select import has_driver
from kerneltui.judge import baselines, bounds, nvidia_tools, roofline, trial_run
from kerneltui.judge.arena import Arena
from kerneltui.judge.messages import (
    Findings,
    Goal,
    Job,
    KernelJob,
    Outcome,
    OutOfMemory,
    Phase,
    Replay,
    Task,
)
from kerneltui.judge.vetting import BadProblem, vet
from kerneltui.problem.describe import describe
from kerneltui.problem.kinds import GIVEN
from kerneltui.problem.load import is_out_of_memory
from kerneltui.records.card import Card
from kerneltui.records.measurement import Precision, Profile, Verdict
from kerneltui.records.problem import ProblemInfo, ProblemSource

if has_driver():
    with suppress(ImportError):  # opening a card reports it
        import cupy  # noqa: F401 - imported before the fork, so that a new worker starts at once


class Handler:
    def __init__(self, announce: Callable[[Phase], None]) -> None:
        self._announce = announce
        self._device_name = "auto"
        self._arena: Arena | None = None
        torch.set_grad_enabled(False)

    def describe(self, problem: ProblemSource) -> ProblemInfo:
        self._announce(Phase("loading the problem"))
        return describe(problem)

    def card(self, device: str) -> tuple[Card, str | None]:
        """And why there is no GPU, if there is none."""
        self._device_name = device
        return self._device.card, missing_gpu()

    def vet(self, task: Task, findings: Findings) -> Findings:
        self._arena = None
        with self._turn(task, findings) as arena:
            self._announce(Phase("vetting the problem"))
            try:
                default, notes = vet(arena)
            except BadProblem as bad:
                fault = {"fault": Verdict.BAD_PROBLEM, "reason": str(bad)}
                return Findings(findings.setup.model_copy(update=fault))
            precision = task.precision or default
            order = (*bounds.CLASSES, Precision.PAPER).index
            if order(precision) < order(findings.strictest):
                precision = findings.strictest
                notes.append(f"the reference computes in {precision}, so no kernel can do better")
            arena.device.measure_rates()
            card = arena.device.card
            found = {
                "card": card,
                "precision": precision,
                "floor_us": roofline.floor_us(arena.info, card, precision),
                "notes": (*findings.setup.notes, *notes),
            }
            findings.setup = findings.setup.model_copy(update=found)
            times = {"baselines_us": baselines.time_eager(arena, default)}
            findings.setup = findings.setup.model_copy(update=times)
        return findings

    def judge(self, task: Task, findings: Findings, job: Job, goal: Goal) -> Outcome:
        with self._turn(task, findings) as arena:
            return trial_run.judge(arena, job, goal)

    def load_compiler(self, device: str) -> None:
        with self._exclusive(device):  # or the compiler would open the card out of turn
            self._announce(Phase("loading torch.compile"))
        baselines.load_compiler()

    def time_compiled(self, task: Task, findings: Findings, name: str) -> float:
        with self._turn(task, findings) as arena:
            self._announce(Phase("running torch.compile", seconds=1800))
            return baselines.time_compiled(arena, name)

    def sanitize(self, task: Task, findings: Findings, job: KernelJob) -> nvidia_tools.Sanitized:
        with self._replay(task, findings, job) as replay:
            return nvidia_tools.sanitize(replay)

    def profile(self, task: Task, findings: Findings, job: KernelJob) -> Profile:
        with self._replay(task, findings, job) as replay:
            return nvidia_tools.profile(replay)

    @contextmanager
    def _replay(self, task: Task, findings: Findings, job: KernelJob) -> Iterator[Replay]:
        with self._turn(task, findings) as arena, tempfile.TemporaryDirectory() as folder:
            arena.fill(GIVEN, seed=0)
            files = {name: Path(folder, str(number)) for number, name in enumerate(arena.buffers)}
            for name, path in files.items():
                arena.buffers[name].bytes.cpu().numpy().tofile(path)
            yield Replay(findings.setup, job, arena.device.torch_device.index, files)

    @cached_property
    def _device(self) -> Device:
        return open_device(self._device_name)

    def _exclusive(self, device: str) -> AbstractContextManager[None]:
        self._device_name = device
        self._announce(Phase("waiting for the card", seconds=None))
        return self._device.exclusive()

    @contextmanager
    def _turn(self, task: Task, findings: Findings) -> Iterator[Arena]:
        try:
            with self._exclusive(task.device):
                self._arena = self._arena or Arena(task, findings, self._device, self._announce)
                self._announce(Phase("preparing the inputs"))
                yield self._arena
        except Exception as error:
            if is_out_of_memory(error):
                raise OutOfMemory(
                    "too little memory for the problem and its float64 copy; shrink it with "
                    "--set NAME=VALUE, or free the device"
                ) from None
            raise
