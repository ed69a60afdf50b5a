"""A session as it stands now: the latest revision of everything in its log."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self, TypeVar

from kerneltui.records.base import Record
from kerneltui.records.card import ASSUMED_GPU, KNOWN_GPUS, Card
from kerneltui.records.comparison import compared
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement, Profile, Setup, Timing, Verdict
from kerneltui.records.model import Cut, Region, Survey, Verification
from kerneltui.records.problem import RUNNING_STATISTICS, ProblemInfo, PythonSource
from kerneltui.records.search import (
    Baseline,
    BaselineJudgement,
    Call,
    Candidate,
    Compared,
    Idea,
    Job,
    Judgement,
    Origin,
    Profiled,
    Receipt,
    Round,
    Status,
    Steering,
    Usage,
)
from kerneltui.records.settings import Settings
from kerneltui.store.database import Database
from kerneltui.store.folder import FILE_NAME, is_session, new_store

_Numbered = TypeVar("_Numbered", Call, Idea, Job)


class Session:
    """Opening and reading a session never runs its code. Only the lease's holder may write."""

    def __init__(self, folder: Path, *, writable: bool = False) -> None:
        if not is_session(folder):
            raise UserError(f"{folder} is not a session. `kerneltui ls` lists the sessions.")
        self.folder = folder
        self.settings = Settings()
        self.steering = Steering()
        self.status = Status()
        self.setup: Setup | None = None  # the latest; only its measurements are ranked
        self.baseline: PythonSource | None = None  # the user's present best
        self.baseline_id = 0
        self._baselines: list[PythonSource] = []
        self.rounds: dict[int, Round] = {}
        self.ideas: dict[int, Idea] = {}
        self.calls: dict[int, Call] = {}
        self.candidates: dict[int, Candidate] = {}
        self.pending_calls: dict[int, Call] = {}
        self.jobs: dict[int, Job] = {}
        self.open_jobs: dict[int, Job] = {}
        self.setups: dict[str, Setup] = {}  # every one that it has met, by key
        self.compared: Counter[Compared] = Counter()  # tries
        self.profiles: dict[int, Profile] = {}
        self.survey: Survey | None = None  # only a whole model has one, and these three
        self.regions: dict[str, Region] = {}  # all that it has ever had
        self.cut = Cut()
        self.verification: Verification | None = None
        self.receipts: dict[str, Receipt] = {}
        self._measurements: dict[int, list[Measurement]] = defaultdict(list)
        self._baseline_measurements: dict[tuple[int, str], Measurement] = {}  # by id and setup
        self._proposed: dict[int, Idea] = {}
        self._timings: dict[str, dict[int, Timing]] = defaultdict(dict)  # by Setup.key
        self._champions: dict[str, tuple[int, Timing]] = {}  # by Setup.key
        self._watchers: list[Callable[[Record], None]] = []
        self.revision = 0  # grows with each record
        self._database = Database(folder / FILE_NAME, writable=writable)
        try:
            self.origin = self._database.origin()
            self.refresh()
        except BaseException:
            self.close()
            raise

    @staticmethod
    def create(folder: Path, origin: Origin, *records: Record, texts: Iterable[str] = ()) -> None:
        with new_store(folder) as draft:
            Database.create(draft, [origin, *records], texts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def write(self, *records: Record, texts: Iterable[str] = ()) -> None:
        """Append in one transaction. A record with an id that is taken is a new revision."""
        self._database.append(records, texts)
        self.refresh()

    def grouped_writes(self) -> AbstractContextManager[None]:
        """One wait for the disk serves them all. Until its end, no other process sees them."""
        return self._database.grouped()

    def refresh(self) -> list[Record]:
        """Take in what was written since the last look, and return it."""
        fresh = self._database.records_after(self.revision)
        for seq, record in fresh:
            self._take(record)
            self.revision = seq
        for _, record in fresh:
            for watcher in self._watchers:
                watcher(record)
        return [record for _, record in fresh]

    def follow_calls(self, take: Callable[[Call], None]) -> None:
        """`take` gets each call now, and again whenever it is written."""
        for call in self.calls.values():
            take(call)
        self.watch(lambda record: take(record) if isinstance(record, Call) else None)

    def watch(self, watcher: Callable[[Record], None]) -> None:
        """Have it called with each record that is taken in from now on."""
        self._watchers.append(watcher)

    def text(self, digest: str) -> str:
        return self._database.text(digest)

    def tuned_source(self, candidate: Candidate) -> str:
        """The file that was measured: its tuned values are the plan's defaults."""
        from kerneltui.plan.source import with_defaults  # listing sessions needs no parser

        return with_defaults(self.text(candidate.source), candidate.tuned)[0]

    def measurements(self, candidate: int) -> list[Measurement]:
        return self._measurements.get(candidate, [])

    def measurement(self, candidate: int) -> Measurement | None:
        """The latest under the current setup, or else the latest of all."""
        history = self.measurements(candidate)
        key = self.setup.key if self.setup else None
        current = (m for m in reversed(history) if m.setup == key)
        return next(current, history[-1] if history else None)

    def result(self, candidate: int) -> Measurement | None:
        """Its measurement, with the times of torch.compile and the user's among its baselines."""
        measurement = self.measurement(candidate)
        return measurement and compared(measurement, self.setup, self.user_baseline)

    @property
    def info(self) -> ProblemInfo:
        """The problem at full size, with what today's judge demands, though an older traced it."""
        info, setup = self.origin.info, self.setup
        if setup and not setup.is_outdated:
            demands = {"updated_buffers", "checked_buffers", "needs_grad"}
            return info.model_copy(update=setup.problem.model_dump(include=demands))
        state = tuple(n for n in info.updated_buffers if not n.endswith(RUNNING_STATISTICS))
        return info.model_copy(update={"checked_buffers": info.checked_buffers or state})

    @property
    def shapes(self) -> ProblemInfo:
        """The problem as its present device runs it. The emulator's tensors are smaller."""
        return self.setup.problem if self.setup else self.origin.info

    @property
    def target_card(self) -> Card:
        """The GPU that its kernels are meant for, even while it has only an emulator."""
        if self.setup and not self.setup.card.emulated and self.settings.is_for(self.setup.card):
            return self.setup.card
        return KNOWN_GPUS.get(self.settings.for_gpu, ASSUMED_GPU)

    @property
    def best_result(self) -> Measurement | None:
        return self.result(self.best.id) if self.best else None

    @property
    def emulated(self) -> bool:
        return bool(self.setup and self.setup.card.emulated)

    @property
    def is_outdated(self) -> bool:
        """Whether an older judge gave its verdicts."""
        return bool(self.setup and self.setup.is_outdated)

    @property
    def baseline_measurement(self) -> Measurement | None:
        """Under the current setup."""
        key = self.setup.key if self.setup else ""
        return self._baseline_measurements.get((self.baseline_id, key))

    @property
    def user_baseline(self) -> Measurement | None:
        """The time to beat: the user's baseline, if it is right here."""
        measurement = self.baseline_measurement
        return measurement if measurement and measurement.verdict is Verdict.OK else None

    def timing(self, candidate: int) -> Timing | None:
        """Its time if it can be ranked: `ok`, and measured under the current setup."""
        return self._timings[self.setup.key].get(candidate) if self.setup else None

    @property
    def sources(self) -> list[PythonSource]:
        """The problem, and each baseline that it has had."""
        return [self.origin.problem, *self._baselines]

    @property
    def current_round(self) -> int:
        return max(self.rounds, default=0)

    @property
    def proposed_ideas(self) -> list[Idea]:
        """Those that the search waits on. Ones that an earlier round left are not among them."""
        latest = self.current_round
        ideas = (idea for _, idea in sorted(self._proposed.items()))
        return [idea for idea in ideas if idea.round == latest and not idea.original]

    @property
    def ports_due(self) -> list[Idea]:
        """They need no review, only a model."""
        return [idea for idea in self._proposed.values() if idea.original]

    @property
    def best(self) -> Candidate | None:
        """The champion keeps its place until it is beaten by more than the noise."""
        return self.best_under(self.setup.key) if self.setup else None

    def best_under(self, setup: str) -> Candidate | None:
        champion = self._champions.get(setup)
        return self.candidates[champion[0]] if champion else None

    @property
    def best_timing(self) -> Timing | None:
        return self.timing(self.best.id) if self.best else None

    def ranking(self) -> list[Candidate]:
        """The best, and then every other candidate that can be ranked, fastest first."""
        best, timings = self.best, self._timings[self.setup.key] if self.setup else {}
        first = best.id if best else None
        timed = [(number != first, timing.median_us, number) for number, timing in timings.items()]
        return [self.candidates[number] for *_, number in sorted(timed)]

    def ties_with_best(self, candidate: int) -> bool:
        if self.best is None or self.best.id == candidate:
            return False
        timing, best = self.timing(candidate), self.best_timing
        return bool(timing and best and not best.beats(timing))

    def lineage(self, candidate: int) -> list[Candidate]:
        """Its ancestors, oldest first, and then itself."""
        line = [self.candidates[candidate]]
        while (parent := line[-1].parent) is not None and parent < line[-1].id:
            line.append(self.candidates[parent])
        return line[::-1]

    @property
    def usage(self) -> Usage:
        return sum((call.usage for call in self.calls.values()), Usage())

    @property
    def reserved(self) -> Usage:
        """The worst case of calls that are in flight or were cut off."""
        return sum((call.reserved for call in self.calls.values()), Usage())

    def _take(self, record: Record) -> None:  # noqa: C901 - one flat case for each kind
        match record:
            case Judgement():
                self._take_judgement(record)
            case Candidate():
                self.candidates[record.id] = record
            case Call():
                self.calls[record.id] = record
                _file(self.pending_calls, record, record.state == "pending")
            case Compared():
                self.compared[record] += 1
            case Job():
                self.jobs[record.id] = record
                _file(self.open_jobs, record, not record.done)
            case Idea():
                self.ideas[record.id] = record
                _file(self._proposed, record, record.state == "proposed")
            case Round():
                self.rounds[record.number] = record
            case Baseline():
                self.baseline_id, self.baseline = record.id, record.source
                self._baselines += filter(None, [record.source])
            case BaselineJudgement():
                key = (record.baseline, record.measurement.setup)
                self._baseline_measurements[key] = record.measurement
            case Profiled():
                self.profiles[record.candidate] = record.profile
            case Receipt():
                self.receipts[record.command] = record
            case Setup():
                self.setup = self.setups[record.key] = record
            case Status():
                self.status = record
            case Steering():
                self.steering = record
            case Settings():
                self.settings = record
            case Survey():
                self.survey = record
            case Region():
                self.regions[record.name] = record
            case Cut():
                self.cut = record
            case Verification():
                self.verification = record

    def _take_judgement(self, judgement: Judgement) -> None:
        measurement = judgement.measurement
        self._measurements[judgement.candidate].append(measurement)
        timings = self._timings[measurement.setup]
        timings.pop(judgement.candidate, None)
        if measurement.verdict is Verdict.OK and measurement.timing:
            timings[judgement.candidate] = measurement.timing
            champion = self._champions.get(measurement.setup)
            if champion is None or measurement.timing.beats(champion[1]):
                self._champions[measurement.setup] = (judgement.candidate, measurement.timing)


def _file(index: dict[int, _Numbered], record: _Numbered, belongs: bool) -> None:
    if belongs:
        index[record.id] = record
    else:
        index.pop(record.id, None)
