"""Running a search in this process, with a line for each thing that happens."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kerneltui.app.control import change_settings, take_over
from kerneltui.app.sessions import copy_example, remember
from kerneltui.present.figures import baselines_text, format_time, problem_notices
from kerneltui.present.notices import device_notice, forecast_notice, mode_notices
from kerneltui.present.status import baseline_notice, result_text
from kerneltui.records.base import Record
from kerneltui.records.comparison import compared
from kerneltui.records.measurement import Measurement, Setup, Verdict
from kerneltui.records.search import (
    BaselineJudgement,
    Call,
    Idea,
    Job,
    Judgement,
    Round,
    State,
    Status,
)
from kerneltui.records.text import one_line
from kerneltui.store.folder import is_example
from kerneltui.store.session import Session

if TYPE_CHECKING:
    from kerneltui.engine.engine import AnyEngine, Mode

T = TypeVar("T")


def prepare(folder: Path, changes: Mapping[str, Any]) -> Path:
    """The folder to go on in, with these settings. For an example, that is a copy."""
    folder = copy_example(folder) if is_example(folder) else folder
    change_settings(folder, dict(changes))
    return folder


def work_on(
    folder: Path,
    *,
    review: bool,
    waits_for_mail: bool,
    say: Callable[[str], object],
    in_thread: bool = False,
) -> tuple[Status, bool]:
    """Returns how it ended, and whether a fault paused it.

    Unless it runs `in_thread`, it handles signals, so this must be the main thread.
    """
    from kerneltui.engine.engine import Mode, run_engine

    def on_wait() -> None:
        say("Waiting for the detached engine to finish what it is doing.")

    with take_over(folder, on_wait), Session(folder, writable=True) as session:
        if session.steering.fault:  # the user may have mended it since
            session.write(session.steering.model_copy(update={"paused": False, "fault": ""}))
        remember(folder)
        say(f"Session {folder}")
        mode = Mode(unattended=not review, waits_for_mail=waits_for_mail)
        if in_thread:
            engine = engine_for(session, mode, say)
            status = wait_for(engine.run(), engine.stop)
        else:
            status = run_engine(lambda: engine_for(session, mode, say))
        return status, bool(session.steering.fault)


def engine_for(
    session: Session,
    mode: "Mode",
    say: Callable[[str], object] | None = None,
) -> "AnyEngine":
    from kerneltui.app.model.engine import ModelEngine
    from kerneltui.engine.engine import Engine

    said: dict[str, set[str]] = defaultdict(set)  # a region's session is opened for each turn

    def watch(label: str, search: Session) -> None:
        if say:
            tell = partial(_labelled, say, label) if label else say
            search.watch(_Progress(search, tell, mode.waits_for_mail, said[label]).show)

    if session.survey:
        return ModelEngine(session, mode, say or (lambda line: None), watch)
    watch("", session)
    return Engine(session, mode)


def _labelled(say: Callable[[str], object], label: str, line: str) -> None:
    say(f"[{label}] {line}")


class _Progress:
    def __init__(
        self, session: Session, say: Callable[[str], object], shows_waits: bool, said: set[str]
    ) -> None:
        self._session = session
        self._say = say
        self._shows_waits = shows_waits
        self._said = said
        # The stored setup may be from another machine, so its notice waits for a verdict.
        notices = [*mode_notices(session), forecast_notice(session)]
        self._say_once(*(notice for notice in notices if notice != device_notice(session)))

    def show(self, record: Record) -> None:
        session = self._session
        match record:
            case Setup(fault=Verdict()):
                self._say_once(*mode_notices(session))
            case Setup():
                summary = f"On {record.card.label}, at {record.precision}: {baselines_text(record)}"
                self._say_once(*mode_notices(session), summary, *problem_notices(record))
                self._say_once(*record.notes)
            case BaselineJudgement() if session.baseline and record.baseline == session.baseline_id:
                self._say_once(baseline_notice(session.baseline.main, record.measurement))
            case Round(finished=False):
                self._say_once(_heading(record))
            case Idea(state="proposed"):
                if record.round in session.rounds:  # its round may be stored just after it
                    self._say_once(_heading(session.rounds[record.round]))
                self._say_once(f"  idea {record.id}: {one_line(record.title, 100)}")
            case Call(state="failed"):
                self._say_once(f"  call {record.id} failed: {one_line(record.error, 200)}")
            case Call(state="pending") if record.error:
                self._say_once(f"  call {record.id} is kept: {one_line(record.error, 200)}")
            case Judgement():
                result = compared(record.measurement, session.setup, session.user_baseline)
                self._say_once(device_notice(session))
                self._say_once(f"  #{record.candidate} {result_text(result)}{_sizes(result)}")
            case Job(kind="tune", done=True):
                self._say_once(f"  tuned #{record.candidate}: {record.outcome}")
            case Status(state=State.WAITING) if self._shows_waits and session.pending_calls:
                self._say_once(record.reason)

    def _say_once(self, *lines: str) -> None:
        for line in lines:
            if line and line not in self._said:
                self._said.add(line)
                self._say(line)


def _heading(round: Round) -> str:
    seeds = ", ".join(f"#{seed}" for seed in round.seeds)
    return f"Round {round.number}{', from ' if seeds else ''}{seeds}"


def _sizes(measurement: Measurement) -> str:
    times = (
        f"{format_time(entry.timing.median_us)} at {entry.size}" for entry in measurement.sizes
    )
    return f"; {', '.join(times)}" if measurement.sizes else ""


def wait_for(work: Coroutine[Any, Any, T], stop: Callable[[], None] | None = None) -> T:
    """Runs it in a thread of its own, since the caller's may have a loop running, as Jupyter's has.

    On an interrupt it is stopped, or else cancelled, and the interrupt goes on once it has ended.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    async def outcome() -> T:
        return await task

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(outcome())

    with ThreadPoolExecutor(1, "kerneltui") as thread:
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # it has just ended
                loop.call_soon_threadsafe(stop or task.cancel)
            raise
