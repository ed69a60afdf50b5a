"""Fork servers that outlive a command, so that the next one need not load torch or open a card."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from kerneltui.judge import door
from kerneltui.judge.control import Control
from kerneltui.judge.surroundings import lasting_environment, privileges, surroundings
from kerneltui.judge.workers import ForkServer, Served, Worker, WorkerLost
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError

if TYPE_CHECKING:
    from kerneltui.judge.fork_server import Sleep

_REST_SECONDS = 10


class WarmServer(ForkServer[Served]):
    """One client's hold on a server that stays for `seconds` after its last client.

    The first worker is the one that the last client with this `label` left, if it is still fit.
    """

    def __init__(self, module: str, seconds: float, label: str) -> None:
        self._seconds, self._label = seconds, label
        self._has_spawned = False
        super().__init__(module)

    async def spawn(self) -> Worker[Served]:
        is_first, self._has_spawned = not self._has_spawned, True
        return (await self._woken() if is_first else None) or await super().spawn()

    async def close(self) -> None:
        try:
            worker = next((each for each in self._workers if each.is_alive), None)
            if worker and await _agrees(worker, lambda sleep: sleep.fall_asleep()):
                self._workers.remove(worker)
                self._control.ask(f"keep {worker.pid} {self._label}", [worker.give_up()])
        finally:
            await super().close()

    async def _woken(self) -> Worker[Served] | None:
        pid, channels = await asyncio.to_thread(self._control.ask, f"claim {self._label}")
        if not pid:
            return None
        worker = await self._adopt(pid, *channels)
        worker.has_slept = True
        if await _agrees(worker, lambda sleep: sleep.wake()):
            return worker
        await worker.end()
        return None

    def _connect(self) -> Control:
        name = f"{digest(surroundings(), privileges())}.{self._module.rpartition('.')[2]}"
        path, seconds = door.folder() / name, str(self._seconds)
        if answered := door.knock(path, f"hello {seconds}"):
            connection, is_current = answered
            if is_current:
                return Control(connection)
            connection.close()
        return Control.start([*self._command, str(path), seconds], lasting_environment())

    def _leave(self) -> None:
        self._control.close(leave_running=True)


def stop() -> bool:
    """Whether any was running. One that is serving a command ends after that."""
    was_running = False
    for path in door.folder().glob("[!.]*"):
        if answered := door.knock(path, "stop"):
            answered[0].close()
            was_running = True
        path.unlink(missing_ok=True)
    return was_running


async def _agrees(worker: Worker[Served], ask: Callable[["Sleep"], bool]) -> bool:
    with suppress(WorkerLost, TimeoutError, RuntimeError, UserError):
        return await asyncio.wait_for(cast("Worker[Sleep]", worker).call(ask), _REST_SECONDS)
    return False
