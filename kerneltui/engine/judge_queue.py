"""Giving the judge its work: verdicts, tuning, profiles and torch.compile's baselines."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Literal

from kerneltui.engine.branching import has_model
from kerneltui.engine.placement import JudgeFactory, Placement
from kerneltui.engine.task_set import TaskSet
from kerneltui.engine.transaction import Transaction
from kerneltui.engine.tuning import Space, tune
from kerneltui.present.names import assignments
from kerneltui.records.base import Record
from kerneltui.records.comparison import with_times_of
from kerneltui.records.measurement import CompileMode, Measurement, Setup, Verdict
from kerneltui.records.search import (
    BANK,
    TUNER,
    BaselineJudgement,
    Candidate,
    Compared,
    Job,
    Judgement,
    Profiled,
)
from kerneltui.records.settings import TUNE_SECONDS, Settings
from kerneltui.store.live import Activity
from kerneltui.store.session import Session

if TYPE_CHECKING:
    from kerneltui.judge.opening import AnyJudge

Work = Literal["place", "verdict", "job", "baselines"]

UNJUDGED_TRIES = 2  # each time that an engine starts
# So many failures of the machine in a row pause the search, before more tokens are spent on it.
_UNJUDGED_IN_A_ROW = 3 * UNJUDGED_TRIES
# torch.compile may fail for a cause that passes, so later engines try again, each of them once.
COMPILE_TRIES = 3
BRIEFING_S = 120.0  # the longest that round 0 waits for what its prompts say of torch
# Verdicts under way at once. More would only wait, with their binaries in memory.
_AHEAD, _AHEAD_PER_CARD = 64, 2
_CARDS_PER_JOB = 4  # a tuner's probes keep about so many busy
_LAST_BASELINE = {CompileMode.DEFAULT: "compile", CompileMode.MAX_AUTOTUNE: "max-autotune"}


class JudgeQueue:
    """Starts whatever work is due on the judge, and stores the results."""

    def __init__(
        self, session: Session, make_judge: JudgeFactory, on_change: Callable[[], None]
    ) -> None:
        self._session = session
        self._on_change = on_change
        self._place = Placement(session, make_judge)
        self._tasks: TaskSet[tuple[Work, int]] = TaskSet(on_change)
        self._stages: dict[int, str] = {}
        self._parked: set[int] = set()  # compiled, and cannot be run here
        self._abandoned: set[int] = set()  # by the user, until the search is resumed
        self._unjudged_in_a_row = 0
        self._compared: set[Compared] = set()  # begun by this engine
        self._waited_out = False
        self._baseline = BaselineTracker(session)
        self.backlog = Backlog(session)
        # Another --for-gpu may let them run.
        session.watch(lambda record: self._parked.clear() if isinstance(record, Settings) else None)

    @property
    def is_placing(self) -> bool:
        """Until this is over, a prompt could name the wrong card, or be for a bad problem."""
        return ("place", 0) in self._tasks.running

    @property
    def is_briefing(self) -> bool:
        """Round 0's prompts are written once, so they wait for torch's times and kernels."""
        awaited = not self._session.rounds and has_model(self._session) and not self._waited_out
        return awaited and ("baselines", 0) in self._tasks.running

    @property
    def is_another_gpu(self) -> bool:
        return self._place.is_another_gpu

    @property
    def is_working(self) -> bool:
        return any(work != "baselines" for work, _ in self._tasks.running)

    @property
    def is_idle(self) -> bool:
        return not self._tasks.running

    @property
    def waiting_for_gpu(self) -> list[int]:
        """The candidates that hold the round up. The bank's do not, if others could be emulated."""
        session = self._session
        emulated = session.best and session.emulated
        held = {n for n in self._parked if not (emulated and session.candidates[n].author == BANK)}
        return sorted(held | {job.candidate for job in session.open_jobs.values()})

    def activity(self) -> Activity:
        jobs = [self._session.jobs[number] for work, number in self._tasks.running if work == "job"]
        phases = {
            "measuring your baseline": self._baseline.under_way,
            "vetting the problem": self.is_placing,
            "profiling": any(job.kind == "profile" for job in jobs),
            "timing torch.compile": not self.is_working and not self.is_idle,
        }
        return Activity(
            phase=next((phase for phase, holds in phases.items() if holds), ""),
            compiling=tuple(n for n, stage in self._stages.items() if stage == "compiling"),
            judging=tuple(n for n, stage in self._stages.items() if stage == "judging"),
            tuning=tuple(job.candidate for job in jobs if job.kind == "tune"),
        )

    def reconcile(self) -> None:
        self._tasks.reap()
        if not self._session.steering.paused:
            self._abandoned.clear()
        if self.is_placing or self._start_placing():
            return
        cards = self._place.card_count
        for candidate in self._due():
            if len(self._tasks.running) >= _AHEAD + _AHEAD_PER_CARD * cards:
                break
            if self._place.can_run(candidate):
                self._tasks.start(("verdict", candidate.id), self._measure(candidate))
            elif self._session.measurement(candidate.id):
                self._parked.add(candidate.id)
            else:
                self._tasks.start(("verdict", candidate.id), self._compile(candidate))
        for job in self._due_jobs():
            if sum(work == "job" for work, _ in self._tasks.running) >= math.ceil(
                cards / _CARDS_PER_JOB
            ):
                break
            self._tasks.start(("job", job.id), self._do(job))
        if self._place.vetted and self._place.is_usable:
            due = self._comparison_due()
            if due or self._are_kernels_due():
                self._tasks.start(("baselines", 0), self._study_torch(due))

    def abandon(self) -> None:
        self._abandoned = set(self.backlog.open)
        for work, number in self._tasks.running:
            if work in ("verdict", "job"):
                self._tasks.cancel((work, number))

    async def release(self) -> None:
        await self._tasks.aclose()
        await self._place.release()

    def _due(self) -> Iterator[Candidate]:
        for number, candidate in self.backlog.open.items():
            aside = number in self._parked or number in self._abandoned
            if not aside and ("verdict", number) not in self._tasks.running:
                yield candidate

    def _due_jobs(self) -> Iterator[Job]:
        session = self._session
        for job in session.open_jobs.values():
            begun = ("job", job.id) in self._tasks.running
            if not begun and self._place.can_run(session.candidates[job.candidate]):
                yield job

    def _comparison_due(self) -> Compared | None:
        setup, mode = self._session.setup, self._session.settings.compile
        if not setup or setup.card.emulated or setup.fault or mode is CompileMode.OFF:
            return None
        if not self._session.rounds and has_model(self._session):
            mode = CompileMode.DEFAULT  # max-autotune is too slow for round 0 to wait for
        due = Compared(setup=setup.key, mode=mode)
        if _has_baselines(setup, mode) or ("baselines", 0) in self._tasks.running:
            return None
        return (
            None if due in self._compared or self._session.compared[due] >= COMPILE_TRIES else due
        )

    def _are_kernels_due(self) -> bool:
        session, setup = self._session, self._session.setup
        if not setup or setup.card.emulated or setup.fault or setup.eager_kernels is not None:
            return False
        is_wanted = session.settings.profile and has_model(session)
        return is_wanted and ("baselines", 0) not in self._tasks.running

    def _start_placing(self) -> bool:
        """The judge is not started for nothing: a step that only reads the mailbox is quick."""
        place, setup, baseline_due = self._place, self._session.setup, self._baseline.is_due
        if place.card is None:
            could_do_better = not setup or setup.card.emulated or setup.fault or setup.is_outdated
            has_work = baseline_due or any(self._due()) or self._session.open_jobs
            if could_do_better or has_work or self._comparison_due():
                self._tasks.start(("place", 0), place.find_card())
        elif place.is_usable and not place.vetted:
            can_measure = (
                baseline_due or any(map(place.can_run, self._due())) or any(self._due_jobs())
            )
            if place.is_new or can_measure or (self._comparison_due() and not place.card.emulated):
                self._tasks.start(("place", 0), place.vet())
        elif place.vetted and baseline_due:  # prompts and --target wait for the time to beat
            self._tasks.start(("place", 0), self._baseline.measure(place.judge))
        return self.is_placing

    async def _measure(self, candidate: Candidate) -> None:
        session, judge = self._session, await self._place.judge()

        try:
            measurement = await judge.measure(
                session.text(candidate.source),
                candidate.tuned,
                best=lambda: session.best_timing,
                known=self.backlog.known,
                on_stage=lambda stage: self._set_stage(candidate.id, stage),
            )
        finally:
            self._stages.pop(candidate.id, None)
        tx = Transaction(session)
        tx.add(Judgement(candidate=candidate.id, measurement=measurement))
        unjudged = measurement.verdict is Verdict.UNJUDGED
        self._unjudged_in_a_row = self._unjudged_in_a_row + 1 if unjudged else 0
        if self._unjudged_in_a_row >= _UNJUDGED_IN_A_ROW:
            fault = f"The judge keeps failing: {measurement.reason}"
            tx.revise(session.steering, paused=True, fault=fault)
        tx.commit()

    async def _compile(self, candidate: Candidate) -> None:
        session, judge = self._session, await self._place.judge()
        source, card = session.text(candidate.source), session.target_card
        self._set_stage(candidate.id, "compiling")
        try:
            measurement = await judge.compile_only(source, candidate.tuned, session.info, card)
        finally:
            del self._stages[candidate.id]
        session.write(Judgement(candidate=candidate.id, measurement=measurement))

    async def _do(self, job: Job) -> None:
        session, judge = self._session, await self._place.judge()
        candidate, setup = session.candidates[job.candidate], session.setup
        source = session.text(candidate.source)
        assert setup  # only what can run is started
        if job.kind == "profile":
            profile = await judge.profile(source, candidate.tuned)
            done = job.model_copy(update={"done": True, "outcome": profile.unavailable})
            session.write(Profiled(candidate=candidate.id, profile=profile), done)
            return
        budget_s = session.settings.tune_seconds or TUNE_SECONDS  # 0 only turns off the automatic
        tuned = await tune(judge, source, setup.problem, setup.card, budget_s, candidate.tuned)
        space, tx = Space(source, setup.problem, setup.card), Transaction(session)
        outcome = "No point that was tried is faster."
        if space.complete(tuned) != space.complete(candidate.tuned):
            outcome = f"The fastest point is {assignments(space.complete(tuned))}."
            tx.candidate(
                source,
                TUNER,
                candidate.round,
                idea=candidate.idea,
                parent=candidate.id,
                tuned=tuned,
            )
        tx.revise(job, done=True, outcome=outcome)
        tx.commit()

    async def _study_torch(self, due: Compared | None) -> None:
        """Times torch.compile if that is due, and otherwise profiles eager torch."""
        session = self._session
        timer = asyncio.get_running_loop().call_later(BRIEFING_S, self._stop_waiting)
        try:
            if due:
                await self._compare(due)
            elif setup := session.setup:
                kernels = await (await self._place.judge()).eager_kernels()
                session.write(
                    session.setups[setup.key].model_copy(update={"eager_kernels": kernels})
                )
        finally:
            timer.cancel()

    def _stop_waiting(self) -> None:
        self._waited_out = True
        self._on_change()

    async def _compare(self, due: Compared) -> None:
        self._compared.add(due)
        setup = await (await self._place.judge()).baselines(due.mode)
        stored = self._session.setups[due.setup]
        kept = {"by_card": stored.by_card | setup.by_card, "eager_kernels": stored.eager_kernels}
        setup = with_times_of(stored, setup).model_copy(update=kept)
        # A try that succeeds is not counted: a later pool may have cards that are new.
        self._session.write(setup, *([] if _has_baselines(setup, due.mode) else [due]))

    def _set_stage(self, candidate: int, stage: str) -> None:
        self._stages[candidate] = stage
        self._on_change()


def _has_baselines(setup: Setup, mode: CompileMode) -> bool:
    return all(_LAST_BASELINE[mode] in one.baselines_us for one in (setup, *setup.by_card.values()))


class Backlog:
    """The candidates that need a verdict or a repair, kept up to date record by record."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.open: dict[int, Candidate] = {}
        self.known: dict[str, Measurement] = {}  # by fingerprint, under the current setup
        self._key: str | None = None
        self._unjudged: Counter[int] = Counter()
        self._rebuild()
        repaired = {call.parent for call in session.calls.values() if call.kind == "repair"}
        latest = session.current_round
        # An engine may have died between storing a verdict and asking for the repair.
        self.failed = [
            candidate
            for candidate in session.candidates.values()
            if candidate.round == latest
            and candidate.id not in repaired
            and (measurement := session.measurement(candidate.id))
            and measurement.verdict.blames_kernel
            and self._is_worth_repair(candidate)
        ]
        session.watch(self._take)

    def _take(self, record: Record) -> None:
        if isinstance(record, Candidate):
            self._review(record)
        elif isinstance(record, Judgement):
            candidate = self._session.candidates[record.candidate]
            self._unjudged[candidate.id] += record.measurement.verdict is Verdict.UNJUDGED
            self._review(candidate)
            if record.measurement.verdict.blames_kernel and self._is_worth_repair(candidate):
                self.failed.append(candidate)
        elif isinstance(record, Setup) and record.key != self._key:
            self._rebuild()

    def _is_worth_repair(self, candidate: Candidate) -> bool:
        """A stricter judge may fail dozens of a session's kernels. Only the winner is mended."""
        session = self._session
        passed = [m for m in session.measurements(candidate.id) if m.is_outdated and m.timing]
        winner = session.best_under(passed[-1].setup) if passed else None
        return winner is None or winner.source == candidate.source  # it may be a tuning of this

    def _rebuild(self) -> None:
        self._key = self._session.setup.key if self._session.setup else None
        self.known.clear()
        for candidate in self._session.candidates.values():
            self._review(candidate)

    def _review(self, candidate: Candidate) -> None:
        measurement = self._session.measurement(candidate.id)
        if measurement is None:
            settled = False
        elif measurement.verdict is Verdict.UNJUDGED:
            settled = self._unjudged[candidate.id] >= UNJUDGED_TRIES
        else:
            current = measurement.setup == self._key
            settled = current or measurement.verdict.blames_kernel
            if current and measurement.fingerprint:
                self.known.setdefault(measurement.fingerprint, measurement)
        if settled:
            self.open.pop(candidate.id, None)
        else:
            self.open[candidate.id] = candidate


class BaselineTracker:
    """Measures the user's baseline once for each setup. The next engine retries a mishap."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._tried: set[tuple[int, str]] = set()  # the baseline's id, and the setup's key
        self.under_way = False

    @property
    def is_due(self) -> bool:
        session = self._session
        source, setup, measurement = session.baseline, session.setup, session.baseline_measurement
        if not (source and setup) or setup.fault:
            return False
        settled = measurement and measurement.verdict is not Verdict.UNJUDGED
        return not settled and (session.baseline_id, setup.key) not in self._tried

    async def measure(self, judge: Callable[[], Awaitable["AnyJudge"]]) -> None:
        source, setup = self._session.baseline, self._session.setup
        if not (source and setup):  # it was removed in the meantime
            return
        number = self._session.baseline_id
        self._tried.add((number, setup.key))
        self.under_way = True
        try:
            measurement = await (await judge()).measure_baseline(source)
        finally:
            self.under_way = False
        self._session.write(BaselineJudgement(baseline=number, measurement=measurement))
