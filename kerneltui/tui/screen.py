"""What every screen shares: the app by its own type, and slow work that does not hold up keys."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

from textual.screen import Screen

from kerneltui.records.errors import UserError

if TYPE_CHECKING:
    from kerneltui.tui.app import WorkbenchApp

T = TypeVar("T")

_SPELL_S, _BREATH_S = 0.25, 0.02
_TYPING_PAUSE_S, _MOST_PAUSES = 0.25, 6


class _Spell:
    """A stretch of reading in a thread. It would slow the keys, so the first of them ends it."""

    def __init__(self, app: "WorkbenchApp") -> None:
        self._app, self._start = app, time.monotonic()
        self.was_short = False

    def has_time(self) -> bool:
        if self._app.last_key > self._start or time.monotonic() > self._start + _SPELL_S:
            self.was_short = True
        return not self.was_short


class BaseScreen(Screen[None], inherit_bindings=False):
    """A screen that can run blocking work in the background."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self._turn = asyncio.Lock()
        self._asked_to_look = asyncio.Event()

    @property
    def shell(self) -> "WorkbenchApp":
        return cast("WorkbenchApp", self.app)

    def attempt(self, work: Callable[[], object]) -> bool:
        """A UserError is shown."""
        try:
            work()
        except UserError as error:
            self.shell.tell(str(error), "error")
            return False
        return True

    async def perform(self, action: Callable[..., object], argument: object = None) -> None:
        """Do what a key is bound to. A UserError is shown."""
        try:
            outcome = action(self) if argument is None else action(self, argument)
            if inspect.isawaitable(outcome):
                await outcome
        except UserError as error:
            self.shell.tell(str(error), "warning")

    def keep_looking(
        self, look: Callable[[Callable[[], bool]], T], show: Callable[[T], object], every_s: float
    ) -> None:
        """While this screen is on top, `look` runs in a thread, again and again.

        Before each slow step, it asks whether it has time. It has none once a key has come, and is
        then called again soon.
        """

        async def loop() -> None:
            trouble = ""
            while True:
                self._asked_to_look.clear()
                spell = _Spell(self.shell)
                try:
                    if self.is_current:
                        show(await in_thread(partial(look, spell.has_time)))
                except UserError as error:
                    if str(error) != trouble:
                        self.shell.tell(trouble := str(error), "error")
                with suppress(TimeoutError):
                    wait_s = _BREATH_S if spell.was_short else every_s
                    await asyncio.wait_for(self._asked_to_look.wait(), wait_s)
                for _ in range(_MOST_PAUSES):  # keys go first, but not for ever
                    if time.monotonic() - self.shell.last_key < _TYPING_PAUSE_S:
                        await asyncio.sleep(_TYPING_PAUSE_S)

        self.call_after_refresh(lambda: self.run_worker(loop()))

    def look_now(self) -> None:
        self._asked_to_look.set()

    def on_screen_resume(self) -> None:
        self.look_now()

    def in_background(
        self,
        work: Callable[[], T],
        then: Callable[[T], object],
        *,
        otherwise: Callable[[], None] = lambda: None,
        in_order: bool = False,
    ) -> None:
        """Run blocking work in a thread. A UserError is shown, and leads to `otherwise`."""

        async def report() -> None:
            try:
                async with self._turn if in_order else nullcontext():
                    then(await in_thread(work))
            except UserError as error:
                self.shell.tell(str(error), "error")
                otherwise()

        self.run_worker(report())


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, it never makes quitting wait."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
