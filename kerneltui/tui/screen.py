"""What every screen shares: the app by its own type, and slow work that does not hold up keys."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeVar, cast

from textual.screen import Screen

from kerneltui.records.errors import UserError

if TYPE_CHECKING:
    from kerneltui.tui.app import WorkbenchApp

T = TypeVar("T")


class BaseScreen(Screen[None], inherit_bindings=False):
    """A screen that can run blocking work in the background."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self._turn = asyncio.Lock()

    @property
    def shell(self) -> "WorkbenchApp":
        return cast("WorkbenchApp", self.app)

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
