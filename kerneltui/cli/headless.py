"""A search with no screen: a line for each thing that happens, and then the table."""

import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from kerneltui.cli.tables import describe_result, print_session
from kerneltui.engine.forecast import forecast_notice
from kerneltui.engine.notices import mode_notices
from kerneltui.engine.remote import take_over
from kerneltui.present.figures import format_time, problem_notices
from kerneltui.present.status import baseline_notice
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
from kerneltui.records.text import one_line, printable, redact
from kerneltui.store.session import Session

if TYPE_CHECKING:
    from kerneltui.engine.engine import Mode

EXIT_INTERRUPTED = 130


def say(text: str, as_json: bool) -> None:
    """With --json, standard output holds the JSON alone."""
    print(printable(redact(text)), file=sys.stderr if as_json else sys.stdout, flush=True)


def announce(folder: Path, message: str, as_json: bool) -> None:
    with Session(folder) as session:
        say("\n".join([*mode_notices(session), message]), as_json)
    if as_json:
        print_session(folder, as_json=True)


def run_headless(folder: Path, *, review: bool, waits_for_mail: bool, as_json: bool) -> None:
    tell = partial(say, as_json=as_json)
    status, faulted = work_on(folder, review=review, waits_for_mail=waits_for_mail, say=tell)
    say("", as_json)
    print_session(folder, as_json=as_json, brief=True)
    with Session(folder) as session:
        if advice := _what_next(session):
            say(advice, as_json)
    if status.state is State.STOPPED:
        raise typer.Exit(EXIT_INTERRUPTED)
    if faulted or status.state is State.FAILED:
        raise typer.Exit(1)


def _what_next(session: Session) -> str:
    state, name = session.status.state, shlex.quote(str(session.folder))
    if state is State.STOPPED:
        return f"Nothing is lost. Go on with `kerneltui resume {name}`."
    if state is State.REVIEW:
        return f"See `kerneltui idea --help`; `kerneltui branch {name}` branches all that wait."
    if state is State.DONE and session.best and session.setup:
        export = f", and `kerneltui export {name} -o DIR` makes it a torch op"
        ending = "" if session.setup.card.emulated else export
        return f"`kerneltui show {name} --candidate best` prints the best kernel{ending}."
    return ""


def work_on(
    folder: Path,
    *,
    review: bool,
    waits_for_mail: bool,
    say: Callable[[str], None],
    run: Callable[[Session, "Mode"], Status] | None = None,
) -> tuple[Status, bool]:
    """Run an engine here. Returns how it ended, and whether a fault paused it.

    Without a `run` of the caller's own, this must be the main thread.
    """
    from kerneltui.engine.engine import Mode, run_engine

    def on_wait() -> None:
        say("Waiting for the detached engine to finish what it is doing.")

    with take_over(folder, on_wait), Session(folder, writable=True) as session:
        if session.steering.fault:  # the user may have mended it since
            session.write(session.steering.model_copy(update={"paused": False, "fault": ""}))
        say(f"Session {folder}")
        progress = _Progress(session, say, shows_waits=waits_for_mail)
        session.watch(progress.show)
        mode = Mode(unattended=not review, waits_for_mail=waits_for_mail)
        status = (run or run_engine)(session, mode)
        return status, bool(session.steering.fault)


class _Progress:
    def __init__(self, session: Session, say: Callable[[str], None], shows_waits: bool) -> None:
        self._session = session
        self._say = say
        self._shows_waits = shows_waits
        self._said: set[str] = set()
        self._say_once(*mode_notices(session), *filter(None, [forecast_notice(session)]))

    def show(self, record: Record) -> None:
        session = self._session
        match record:
            case Setup(fault=Verdict()):
                self._say_once(*mode_notices(session))
            case Setup():
                times = ", ".join(f"{n} {format_time(t)}" for n, t in record.baselines_us.items())
                summary = f"On {record.card.label}, at {record.precision}: {times}"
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
                result = compared(record.measurement, session.setup, session.mark)
                self._say_once(f"  #{record.candidate} {describe_result(result)}{_sizes(result)}")
            case Job(kind="tune", done=True):
                self._say_once(f"  tuned #{record.candidate}: {record.outcome}")
            case Status(state=State.WAITING) if self._shows_waits and session.pending_calls:
                self._say_once(record.reason)

    def _say_once(self, *lines: str) -> None:
        for line in lines:
            if line not in self._said:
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
