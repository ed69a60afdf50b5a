"""What passes between the judge and its workers."""

import asyncio
import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from kerneltui.device.base import Build
from kerneltui.judge.footprint import Stamps
from kerneltui.plan.resolve import Lowered
from kerneltui.records.measurement import Measurement, Precision, Setup, Timing, TunedValues
from kerneltui.records.problem import ProblemSource, PythonSource
from kerneltui.records.sizes import Point

HEADER = struct.Struct("<Q")  # the length of the pickle that follows
Request = tuple[str, tuple[object, ...]]  # a method's name, and its arguments

_PROBLEM_SECONDS = 120


def framed(message: object) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


async def read_message(reader: asyncio.StreamReader) -> Any:
    (size,) = HEADER.unpack(await reader.readexactly(HEADER.size))
    return pickle.loads(await reader.readexactly(size))


class _Recorder:
    def __getattr__(self, method: str) -> Callable[..., Request]:
        return lambda *arguments: (method, arguments)


def request_of(use: Callable[[Any], object]) -> Request:
    """The one call that `use` makes on an object in another process.

    Callers write `lambda worker: worker.vet(task, findings)`, so that mypy checks the arguments and
    the result against a class that their own process never imports.
    """
    return cast(Request, use(_Recorder()))


@dataclass(frozen=True)
class Phase:
    """What a worker is about to do, so that its death or silence is blamed on the right party."""

    doing: str
    seconds: float | None = 900
    candidate_runs: bool = False
    advice: str = ""  # for a wait that the user can end, and is told of when it grows long


# Another process's longest turn is torch.compile's half hour.
WAITING = Phase("waiting for the GPU", 3600, advice="another kerneltui process is using it")


def problem_phase(doing: str, timeout_s: float | None) -> Phase:
    """For one run of the problem's own code."""
    advice = "look for a loop or a wait in the problem, or allow more with --timeout"
    return Phase(doing, max(_PROBLEM_SECONDS, timeout_s or 0), advice=advice)


@dataclass(frozen=True)
class Task:
    """A problem to be judged on a device."""

    problem: ProblemSource
    device: str
    precision: Precision | None
    timeout_s: float | None
    fatal: frozenset[str] = frozenset()  # the draws and graph captures that ruined earlier workers
    reuse: bool = False  # whether an earlier run's vetting and baselines may stand


@dataclass
class Findings:
    """What vetting found, so that a replacement worker need not look again."""

    setup: Setup
    strictest: Precision = Precision.FP32  # the class of the problem's own dtypes
    has_float64: bool = True
    domains: dict[str, str] = field(default_factory=dict)
    sentinels: dict[str, float] = field(default_factory=dict)  # by output: a mask's "infinity"
    unfit: set[str] = field(default_factory=set)  # kinds that the reference has no answer on
    stale: list[str] = field(default_factory=list)  # tensors whose unused parts may hold NaN
    labels: list[str] = field(default_factory=list)  # inputs that are probed with the ignored label
    timing_kind: str = ""
    eager_error: float = 0.0


@dataclass(frozen=True)
class Imprint:
    """What tells whether a problem is still the one that was vetted."""

    stamps: Stamps
    answers: list[float]  # they also follow what native code has read


@dataclass(frozen=True)
class Baselines:
    """Torch's times at one size, by name."""

    times: dict[str, float]
    graph_times: dict[str, float]
    launch_bound: bool = False
    is_disturbed: bool = False  # by another program on the card


@dataclass(frozen=True)
class KernelJob:
    """A compiled candidate, as a device worker gets it."""

    source: str
    tuned: TunedValues
    plan: Lowered
    build: Build


Job = KernelJob | PythonSource  # a kernel, or a KernelBench solution


@dataclass(frozen=True)
class Outcome:
    """A worker's measurement, and whether the worker must be replaced."""

    measurement: Measurement
    tainted: bool = False  # the worker's memory or context can no longer be trusted


@dataclass(frozen=True)
class Caught(Outcome):
    """A fault that a watched build has found."""

    site: int | None = None  # of a stray access


@dataclass(frozen=True)
class Goal:
    """The time to beat, and how thorough the measurement must be."""

    best: Timing | None = None
    probe: bool = False  # only a short timing, for the tuner


@dataclass(frozen=True)
class Replay:
    """All that a profiler or a sanitizer needs to run a candidate once."""

    job: KernelJob
    size: Point | None  # of a dynamic problem
    card_index: int
    files: dict[str, Path]  # each input's and parameter's bytes


class FatalDraw(Exception):
    """The reference failed on this draw, or a graph's capture did, and that ruined the worker."""


class OutOfMemory(Exception):
    """The device cannot hold the problem and its float64 copy."""
