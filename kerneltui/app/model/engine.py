"""A whole model's engine: it runs its regions' engines side by side, and then verifies the model.

As a single search's engine does, it works out from what is stored what is missing.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from kerneltui.app.control import change_settings
from kerneltui.app.create import NothingToSearch, create_session
from kerneltui.app.model import verifying
from kerneltui.app.model.allotting import Caps, Purse, promise
from kerneltui.app.model.board import Board
from kerneltui.app.model.regions import recut, search_folder
from kerneltui.engine.budget import OVER_BUDGET
from kerneltui.engine.configuration import untrusted
from kerneltui.engine.consent import Consent
from kerneltui.engine.engine import Engine, Mode
from kerneltui.engine.steering import take_commands
from kerneltui.present.model import Standing
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.model import Recut, Region
from kerneltui.records.search import State, Status
from kerneltui.store.folder import is_session
from kerneltui.store.lease import Lease, LeaseHeld
from kerneltui.store.session import Session

Watcher = Callable[[str, Session], None]  # is shown each region's session before it runs

_SIDE_BY_SIDE = 6  # each has a judge, with its problem on the GPU
_POLL_S = 0.1
_ROUNDS_FOR_A_WINNER = 2  # under a budget, a large region then makes way for its parts


class ModelEngine:
    """The caller holds the session's lease."""

    def __init__(
        self,
        session: Session,
        mode: Mode,
        say: Callable[[str], object] = lambda line: None,
        watch: Watcher = lambda name, search: None,
    ) -> None:
        self._session, self._mode, self._say, self._watch = session, mode, say, watch
        self._board, self._purse = Board(session), Purse()
        self._turns: dict[str, asyncio.Task[None]] = {}
        self._engines: dict[str, Engine] = {}
        self._resting: dict[str, Status] = {}  # regions that can do no more now, with the cause
        self._chore: asyncio.Task[None] | None = None  # splitting or verifying
        self._unsplittable: set[str] = set()
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    async def run(self) -> Status:
        """Until nothing more can be done, or it is stopped. A UserError is stored, and raised."""
        with self._board:
            try:
                self._report(Status(state=State.RUNNING))
                self._report(await self._loop())
            except UserError as error:
                with suppress(UserError):
                    self._report(Status(state=State.PAUSED, reason=str(error)))
                raise
            finally:
                await self._end_all()
        return self._session.status

    async def _loop(self) -> Status:
        while True:
            self._obey()
            if self._stopping:
                return Status(state=State.STOPPED, reason="Stopped by the user.")
            if self._session.steering.paused:
                fault = self._session.steering.fault
                return Status(state=State.PAUSED, reason=fault or "Paused by the user.")
            self._collect()
            standings = self._board.standings()
            self._start_turns(standings)
            self._chore = self._chore or self._next_chore(standings)
            if not (tasks := [*self._turns.values(), *filter(None, [self._chore])]):
                return self._outcome(standings)
            await asyncio.wait(tasks, timeout=_POLL_S, return_when=asyncio.FIRST_COMPLETED)

    def _obey(self) -> None:
        for command in take_commands(self._session):
            if isinstance(command, commands.Stop) and command.when_idle:
                self._mode = Mode(self._mode.unattended, waits_for_mail=False)
                self._interrupt()
            elif isinstance(command, commands.Stop):
                self.stop()
            elif isinstance(command, commands.ChangeSettings | commands.RunRounds):
                self._resting.clear()
                self._interrupt()

    def _interrupt(self) -> None:
        """Each gets another turn, under the new orders."""
        while self._engines:
            self._engines.popitem()[1].stop()

    def _collect(self) -> None:
        """Raises what a finished task has raised."""
        for name in [name for name, task in self._turns.items() if task.done()]:
            self._turns.pop(name).result()
        if self._chore and self._chore.done():
            chore, self._chore = self._chore, None
            chore.result()

    def _start_turns(self, standings: list[Standing]) -> None:
        wanted = {s.region.name: s for s in standings if not s.left_because}
        for name in self._engines.keys() - wanted.keys():
            self._engines.pop(name).stop()
        self._purse.follow(self._board.searches())
        promises = {
            name: promise(standing, self._board.search(name))
            for name, standing in wanted.items()
            if name not in self._resting
        }
        for name in sorted(promises.keys() - self._turns.keys(), key=lambda n: -promises[n]):
            if len(self._turns) >= _SIDE_BY_SIDE:
                return
            if caps := self._purse.lend(name, promises, self._session.settings):
                self._turns[name] = asyncio.create_task(self._turn(wanted[name].region, caps))
            elif self._turns:
                return  # what they give back goes to this one first
            else:
                self._resting[name] = Status(state=State.DONE, reason=f"{OVER_BUDGET}.")

    async def _turn(self, region: Region, caps: Caps) -> None:
        folder, is_starved = search_folder(self._session.folder, region.name), False
        try:
            await asyncio.to_thread(self._prepare, region, caps)
            with Lease(folder), Session(folder, writable=True) as search:
                is_starved = await self._search(region.name, search)
        except NothingToSearch as nothing:
            self._resting[region.name] = Status(state=State.FAILED, reason=str(nothing))
        except LeaseHeld as held:
            self._resting[region.name] = Status(state=State.WAITING, reason=str(held))
        finally:
            self._purse.follow(self._board.searches())
            spent = self._purse.take_back(region.name, self._session.settings, is_starved)
            if spent != caps and is_session(folder):
                await asyncio.to_thread(change_settings, folder, spent.settings)

    def _prepare(self, region: Region, caps: Caps) -> None:
        """A region has the model's settings, and is allowed what the model's session is."""
        session = self._session
        if wishes := untrusted(session):
            raise UserError(
                f"This session would {' and '.join(wishes)}. If you agree, run "
                f"`kerneltui trust {session.folder}`."
            )
        consent = Consent(session.origin.id, session.folder)
        place = {"device": consent.device, "ray": consent.ray or "off"}
        settings = session.settings.model_copy(update={**caps.settings, **place})
        if is_session(folder := search_folder(session.folder, region.name)):
            change_settings(folder, settings.model_dump(exclude={"precision"}))
        else:
            assert region.problem
            problem = region.problem.model_copy(
                update={"ignore_nan": session.origin.problem.ignore_nan}
            )
            create_session(problem, settings, folder, info=region.info, baseline=region.baseline)

    async def _search(self, name: str, search: Session) -> bool:
        """Whether its part of the budget was too little for one call."""
        if search.steering.fault:  # the user may have mended it since
            search.write(search.steering.model_copy(update={"paused": False, "fault": ""}))
        self._watch(name, search)
        calls = dict(search.calls)
        is_unattended = self._mode.unattended or self._session.steering.unattended_through >= 0
        self._engines[name] = engine = Engine(
            search, Mode(is_unattended, self._mode.waits_for_mail)
        )
        if self._stopping:
            engine.stop()
        status = await engine.run()
        was_interrupted = self._engines.pop(name, None) is None
        if search.steering.fault:  # such as an outage, which the other regions would meet too
            fault = {"paused": True, "fault": f"{name}: {search.steering.fault}"}
            self._session.write(self._session.steering.model_copy(update=fault))
        elif OVER_BUDGET in status.reason:
            return all(
                call.state == "pending" for n, call in search.calls.items() if call != calls.get(n)
            )
        elif not was_interrupted:
            self._resting[name] = status
        return False

    def _next_chore(self, standings: list[Standing]) -> asyncio.Task[None] | None:
        if failed := [s.region.name for s in standings if self._is_to_split(s)]:
            return asyncio.create_task(self._split(failed))
        assert self._session.survey
        can_verify = not self._session.survey.is_live
        is_due = verifying.won(self._board) and not verifying.is_verified(self._board)
        is_waiting = any(status.state is State.WAITING for status in self._resting.values())
        if is_due and can_verify and not (self._turns or is_waiting):
            return asyncio.create_task(self._verify())
        return None

    def _is_to_split(self, standing: Standing) -> bool:
        name, region = standing.region.name, standing.region
        if standing.has_winner or not region.has_parts or name in self._unsplittable:
            return False
        if standing.left_because:
            return standing.left_because == region.cause
        status, search = self._resting.get(name), self._board.search(name)
        if status and OVER_BUDGET not in status.reason:
            return status.state in (State.DONE, State.FAILED)
        is_capped = self._session.settings.budget_usd or self._session.settings.budget_tokens
        return bool(
            is_capped and not status and search and search.current_round > _ROUNDS_FOR_A_WINNER
        )

    async def _split(self, names: list[str]) -> None:
        self._say(f"No winner for {', '.join(names)}, so the parts are searched.")
        self._unsplittable.update(names)
        before = self._session.cut.names
        regions = await recut(self._session, Recut(split=tuple(names)))
        if self._session.cut.names != before:  # the user was quicker
            self._unsplittable.difference_update(names)
            return
        cut = self._session.cut.model_copy(update={"names": tuple(r.name for r in regions)})
        self._session.write(*(r for r in regions if r != self._session.regions.get(r.name)), cut)

    async def _verify(self) -> None:
        self._say(verifying.VERIFYING)
        self._report(Status(state=State.RUNNING, reason=verifying.VERIFYING))
        self._session.write(await verifying.verify(self._board))

    def _outcome(self, standings: list[Standing]) -> Status:
        names = [standing.region.name for standing in standings]
        resting = {name: self._resting[name] for name in names if name in self._resting}
        for state in (State.REVIEW, State.WAITING, State.PAUSED, State.STOPPED):
            if reasons := [f"{n}: {s.reason}" for n, s in resting.items() if s.state is state]:
                return Status(state=state, reason=" ".join(reasons))
        is_spent = any(OVER_BUDGET in status.reason for status in resting.values())
        budget = f" {OVER_BUDGET}. Resume with a higher one to go on." if is_spent else ""
        if count := len(verifying.won(self._board)):
            return Status(
                state=State.DONE, reason=f"{count} of {len(names)} regions have a winner.{budget}"
            )
        failure = next((s.reason for s in resting.values() if s.state is State.FAILED), "")
        return Status(
            state=State.FAILED, reason=f"No region has a winner.{budget} {failure}".strip()
        )

    async def _end_all(self) -> None:
        self._stopping = True
        self._interrupt()
        if self._chore:
            self._chore.cancel()
        tasks = [*self._turns.values(), *filter(None, [self._chore])]
        await asyncio.gather(*tasks, return_exceptions=True)

    def _report(self, status: Status) -> None:
        if status != self._session.status:
            self._session.write(status)
