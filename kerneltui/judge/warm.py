"""Fork servers that outlive a command, so that the next one need not load torch or open a card."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from kerneltui.judge import door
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
        self._has_spawned = self._has_answered = False
        super().__init__(module)

    async def spawn(self) -> Worker[Served]:
        is_first, self._has_spawned = not self._has_spawned, True
        worker = (await self._woken() if is_first else None) or await super().spawn()
        self._has_answered = True
        return worker

    async def close(self) -> None:
        try:
            worker = next((each for each in self._workers if each.is_alive), None)
            if worker and await _agrees(worker, lambda sleep: sleep.fall_asleep()):
                self._workers.remove(worker)
                self._ask(f"keep {worker.pid} {self._label}", [worker.give_up()])
        finally:
            await super().close()

    async def _woken(self) -> Worker[Served] | None:
        pid, channels = await asyncio.to_thread(self._ask, f"claim {self._label}")
        if not pid:
            return None
        worker = await self._adopt(pid, *channels)
        worker.has_slept = True
        if await _agrees(worker, lambda sleep: sleep.wake()):
            return worker
        await worker.end()
        return None

    def _connect(self, module: str) -> socket.socket:
        name = f"{digest(surroundings(), privileges())}.{module.rpartition('.')[2]}"
        path = door.folder() / name
        if answered := door.knock(path, f"hello {self._seconds}"):
            control, is_current = answered
            if is_current:
                return control
            control.close()
        return self._start(module, lasting_environment(), str(path), str(self._seconds))

    def _leave(self) -> None:
        if not self._has_answered:  # it is still importing, and the user has pressed Ctrl-C
            super()._leave()
        elif self._process:
            threading.Thread(target=self._process.wait, daemon=True).start()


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
