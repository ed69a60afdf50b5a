"""The public types: what the API returns, and the core of the commands' JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

from kerneltui.app.sessions import current_status
from kerneltui.records import measurement as measured
from kerneltui.records import search as stored
from kerneltui.records.base import finite
from kerneltui.records.comparison import EAGER, USER_BASELINE, speedup_over
from kerneltui.store.lease import is_held
from kerneltui.store.session import Session as Store


@dataclass(frozen=True, kw_only=True)
class SizeResult:
    """A kernel at one timed size of a dynamic problem."""

    size: int | tuple[int, ...]  # of several dynamic sizes, each in the order of their ranges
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
    """A change that a model, the tuner or the user proposed."""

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
    """What a session's calls to models have used."""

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


def size_result(entry: measured.SizeResult) -> SizeResult:
    return SizeResult(
        size=entry.size.plain,
        time_us=entry.timing.median_us,
        speedup=speedup_over(entry, EAGER),
        speedup_baseline=speedup_over(entry, USER_BASELINE),
        baselines_us=entry.baselines_us,
        graph_us=entry.graph_us,
    )


def result_of(name: str, found: measured.Measurement, tuned: measured.TunedValues) -> Result:
    return Result(
        candidate=name,
        verdict=found.verdict.value,
        reason=found.reason,
        line=found.line,
        device=found.device or None,
        emulated=found.emulated,
        precision=found.precision.value if found.precision else None,
        reached=found.reached.value if found.reached else None,
        error=finite(found.error),
        time_us=found.time_us,
        interval_us=(found.timing.low_us, found.timing.high_us) if found.timing else None,
        speedup=speedup_over(found, EAGER),
        speedup_baseline=speedup_over(found, USER_BASELINE),
        baselines_us=found.baselines_us,
        floor_share=found.floor_share,
        under_floor=found.under_floor,
        once_us=found.once_us,
        scratch_bytes=found.scratch_bytes,
        packed_bytes=found.packed_bytes,
        assumed=found.assumed,
        older_judge=found.is_outdated,
        graph_us=found.graph_us,
        sizes=tuple(map(size_result, found.sizes)),
        tuned=tuned,
        warnings=found.warnings,
    )


def snapshot(session: Store) -> Session:
    status, setup, usage = current_status(session), session.setup, session.usage
    candidates = {n: _candidate(session, record) for n, record in session.candidates.items()}
    idea_fields = {entry.name for entry in fields(Idea)}
    return Session(
        path=session.folder,
        problem=session.origin.problem.name,
        state=status.state.value,
        reason=status.reason,
        running=is_held(session.folder),
        device=setup.card.label if setup else None,
        precision=setup.precision.value if setup else None,
        older_judge=session.is_outdated,
        baselines_us=setup.baselines_us if setup else {},
        usage=Usage(
            input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, usd=usage.usd
        ),
        best=candidates[session.best.id] if session.best else None,
        ideas=tuple(Idea(**i.model_dump(include=idea_fields)) for i in session.ideas.values()),
        candidates=tuple(candidates.values()),
    )


def _candidate(session: Store, record: stored.Candidate) -> Candidate:
    found = session.result(record.id) or measured.Measurement.awaited()
    return Candidate(
        **vars(result_of(record.name or str(record.id), found, record.tuned)),
        id=record.id,
        round=record.round,
        idea=record.idea,
        parent=record.parent,
        author=record.author,
        source=session.tuned_source(record),
    )
