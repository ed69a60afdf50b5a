"""What the API returns. The fields have the names and meanings of the commands' JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

Public = TypeVar("Public")


@dataclass(frozen=True, kw_only=True)
class SizeResult:
    """A kernel at one timed size of a dynamic problem."""

    size: int
    time_us: float
    speedup: float | None
    speedup_baseline: float | None
    baselines_us: Mapping[str, float]
    graph_us: float | None


@dataclass(frozen=True, kw_only=True)
class Result:
    """The judge's word on one kernel: a line of `check --json`."""

    candidate: str
    verdict: str
    reason: str
    line: int | None
    device: str | None
    emulated: bool
    precision: str | None
    reached: str | None
    error: float | None
    time_us: float | None
    interval_us: tuple[float, float] | None
    speedup: float | None
    speedup_baseline: float | None
    baselines_us: Mapping[str, float]
    floor_share: float | None
    under_floor: bool
    once_us: float | None
    scratch_bytes: int | None
    packed_bytes: int | None
    assumed: tuple[str, ...]
    older_judge: bool
    graph_us: float | None
    sizes: tuple[SizeResult, ...]
    tuned: Mapping[str, bool | int | float]
    warnings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return self.verdict == "ok"


@dataclass(frozen=True, kw_only=True)
class Candidate(Result):
    """A kernel of a session: `show --candidate ID --json`."""

    id: int
    round: int
    idea: int | None
    parent: int | None
    author: str
    source: str = field(repr=False)  # with its tuned values as the defaults


@dataclass(frozen=True, kw_only=True)
class Idea:
    id: int
    round: int
    parent: int | None
    title: str
    category: str | None
    hypothesis: str
    author: str
    state: str


@dataclass(frozen=True, kw_only=True)
class Usage:
    input_tokens: int
    output_tokens: int
    usd: float | None  # None: the price is unknown


@dataclass(frozen=True, kw_only=True)
class Session:
    """A search as it was when it was read: `show --json`."""

    path: Path
    problem: str
    state: str
    reason: str
    running: bool
    device: str | None
    precision: str | None
    older_judge: bool
    baselines_us: Mapping[str, float]
    usage: Usage
    best: Candidate | None
    ideas: tuple[Idea, ...] = field(repr=False)
    candidates: tuple[Candidate, ...] = field(repr=False)


def from_json(kind: type[Public], fields: Any) -> Public:
    """Fields that the type lacks are left out."""
    return TypeAdapter(kind).validate_python(fields)
