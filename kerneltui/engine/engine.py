"""The engine: from what is stored it works out what is missing, and starts that.

It remembers nothing that matters, so going on after a crash is the same as starting.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from kerneltui.engine.bank.winners import keep_winner
from kerneltui.engine.branching import repair_if_due
from kerneltui.engine.caller import Caller
from kerneltui.engine.judge_queue import JudgeQueue
from kerneltui.engine.placement import JudgeFactory
from kerneltui.engine.rounds import advance
from kerneltui.engine.steering import take_commands
from kerneltui.engine.transaction import Transaction
from kerneltui.judge.opening import open_judge
from kerneltui.present.notices import GO_TO_A_GPU
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.search import State, Status
from kerneltui.records.text import format_some
from kerneltui.store.live import Activity, Live
from kerneltui.store.session import Session

_INBOX_POLL_S = 0.1
_SHOW_EVERY_S = 0.05
_SLICE_S = 0.005
_MOST_LISTED = 8  # a status must fit a small screen; `show --json` lists them all
FREE_DEVICE_AFTER_S = 45.0
_RUNNING = Status(state=State.RUNNING)


@dataclass(frozen=True)
class Mode:
    """How an engine behaves when a search waits for the user."""

    unattended: bool  # ideas branch without being reviewed
    waits_for_mail: bool
    linger_s: float = 0.0  # how long it stays for commands when it has nothing to do


WORKBENCH = Mode(unattended=False, waits_for_mail=True, linger_s=FREE_DEVICE_AFTER_S)


class AnyEngine(Protocol):
    """A search's engine, or a whole model's."""

    def stop(self) -> None: ...
    async def run(self) -> Status: ...


class Engine:
    """Runs one search. The caller holds the session's lease."""

    def __init__(self, session: Session, mode: Mode, make_judge: JudgeFactory = open_judge) -> None:
        self._session = session
        self._mode = mode
        self._live = Live(session.folder)
        self._changed = asyncio.Event()
        self._caller = Caller(session, self._changed.set)
        self._queue = JudgeQueue(session, make_judge, self._changed.set)
        self._activity, self._shown_at = Activity(), 0.0
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True
        self._changed.set()

    async def run(self) -> Status:
        """Until the search rests or is stopped. A UserError is stored as the status, and raised."""
        self._live.clear()
        try:
            await self._loop()
        except UserError as error:
            with suppress(UserError):  # the store may be what failed
                self._report(Status(state=State.PAUSED, reason=str(error)))
            raise
        finally:
            await self._caller.aclose()
            await self._queue.release()
            self._live.clear()
        if self._stopping and self._session.status.state not in (State.DONE, State.FAILED):
            self._report(Status(state=State.STOPPED, reason="Stopped by the user."))
        try:
            keep_winner(self._session)
        except UserError as error:  # the session itself is whole
            logging.getLogger(__name__).warning("The best was not added to a bank. %s", error)
        return self._session.status

    async def _loop(self) -> None:
        self._changed.set()
        last_busy = time.monotonic()
        while True:
            self._obey()
            if self._stopping:
                return
            self._show_activity()
            at_rest = self._session.status.state is not State.RUNNING and self._queue.is_idle
            if at_rest and not self._changed.is_set():
                idle_s = time.monotonic() - last_busy
                expects_mail = self._mode.waits_for_mail and self._caller.awaited
                if not (expects_mail or self._caller.writing) and idle_s >= self._mode.linger_s:
                    return
                if idle_s >= FREE_DEVICE_AFTER_S:
                    await self._queue.release()
            # A task that stores something then ends the wait, so nothing is held back for long.
            # Tasks that are started in here first run after the commit.
            with self._session.grouped_writes():
                await self._await_change()
                if self._changed.is_set() and not self._stopping:
                    self._changed.clear()
                    self._reconcile()
                    last_busy = time.monotonic()

    async def _await_change(self) -> None:
        await asyncio.sleep(0)  # the tasks get their turn even if a change is known already
        with suppress(TimeoutError):
            async with asyncio.timeout(_INBOX_POLL_S):
                await self._changed.wait()

    def _obey(self) -> None:
        for command in take_commands(self._session):
            self._changed.set()
            if isinstance(command, commands.Stop) and command.when_idle:
                self._mode = Mode(self._mode.unattended, waits_for_mail=False)
            elif isinstance(command, commands.Stop):
                self.stop()
            elif isinstance(command, commands.Cancel):
                self._caller.reconcile(may_start=False)
                self._queue.abandon()

    def _reconcile(self) -> None:
        """Steps until nothing more is due, or until the cards and the calls need the thread."""
        deadline = time.monotonic() + _SLICE_S
        while True:
            written = self._session.revision
            status = self._step()
            if self._session.revision == written:
                break
            if time.monotonic() > deadline:
                self._changed.set()
                status = self._hindrance() or _RUNNING
                break
        self._report(status)

    def _show_activity(self) -> None:
        if time.monotonic() < self._shown_at + _SHOW_EVERY_S:
            return
        began = {call: self._activity.began.get(call, time.time()) for call in self._caller.writing}
        activity = self._queue.activity().model_copy(update={"calls": tuple(began), "began": began})
        if activity != self._activity:
            self._activity, self._shown_at = activity, time.monotonic()
            self._live.set_activity(activity)

    def _step(self) -> Status:
        session, queue, caller = self._session, self._queue, self._caller
        queue.reconcile()
        hindrance = self._hindrance()
        if not hindrance:
            tx = Transaction(session)
            while queue.backlog.failed:
                repair_if_due(tx, queue.backlog.failed.pop(0))
            tx.commit()
        caller.reconcile(may_start=not hindrance)
        if hindrance := hindrance or self._hindrance():  # the caller may just have paused it
            return hindrance
        if queue.is_briefing:
            return _RUNNING
        busy = bool(session.pending_calls or queue.is_working or queue.waiting_for_gpu)
        return advance(session, unattended=self._mode.unattended, busy=busy) or self._outlook()

    def _hindrance(self) -> Status | None:
        """Why no call may start and no round may move."""
        steering, setup = self._session.steering, self._session.setup
        if steering.paused:
            return Status(state=State.PAUSED, reason=steering.fault or "Paused by the user.")
        if self._queue.is_placing:
            return _RUNNING
        if setup and setup.fault is Verdict.BAD_PROBLEM:
            return Status(state=State.FAILED, reason=f"bad_problem: {setup.reason}")
        if setup and setup.fault is Verdict.UNJUDGED:
            reason = f"The problem could not be vetted: {setup.reason}"
            return Status(state=State.FAILED, reason=reason)
        return None

    def _outlook(self) -> Status:
        caller, queue = self._caller, self._queue
        if caller.writing or queue.is_working:
            return _RUNNING
        waits = []
        if caller.awaited:
            waits.append(f"Waiting for {format_some(caller.awaited, _MOST_LISTED)}.")
        if waiting := queue.waiting_for_gpu:
            waits.append(self._gpu_wait(waiting))
        if waits:
            return Status(state=State.WAITING, reason=" ".join(waits))
        if not caller.over_budget:
            return _RUNNING
        if self._session.best:
            return Status(state=State.DONE, reason=caller.over_budget)
        return Status(state=State.FAILED, reason=f"It has no correct kernel. {caller.over_budget}")

    def _gpu_wait(self, candidates: list[int]) -> str:
        setup = self._session.setup
        numbers = format_some(candidates, _MOST_LISTED)
        wait = f"Waiting for a GPU to judge candidate{'s' if candidates[1:] else ''} {numbers}."
        if self._queue.is_another_gpu:
            return (
                f"{wait} The one here has another architecture than the "
                f"{self._session.settings.for_gpu}. {GO_TO_A_GPU} Or pass --for-gpu auto."
            )
        if setup and setup.fault:
            return f"{wait} Nothing can run here: {setup.reason.rstrip('.')}. {GO_TO_A_GPU}"
        return f"{wait} {GO_TO_A_GPU} Or pass --device cpu to run such code on the emulator."

    def _report(self, status: Status) -> None:
        if status != self._session.status:
            self._session.write(status)


def run_engine(make: Callable[[], AnyEngine]) -> Status:
    """Run an engine on the main thread. Ctrl-C or a polite signal stops it with nothing lost."""

    async def run() -> Status:
        engine = make()
        signals = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # else it is under nohup
            signals.append(signal.SIGHUP)
        for number in signals:
            asyncio.get_running_loop().add_signal_handler(number, engine.stop)
        return await engine.run()

    return asyncio.run(run())
