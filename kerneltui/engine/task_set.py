"""The engine's tasks in flight, each under a name so that none is started twice."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

Name = TypeVar("Name", bound=Hashable)


class TaskSet(Generic[Name]):
    """Named asyncio tasks, whose errors are raised where they are reaped."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.running: dict[Name, asyncio.Task[None]] = {}
        self._on_change = on_change
        self._ended: deque[Name] = deque()

    def start(self, name: Name, work: Coroutine[Any, Any, None]) -> None:
        self.running[name] = asyncio.create_task(work)
        self.running[name].add_done_callback(lambda _: self._note_end(name))

    def reap(self) -> None:
        """Forget the tasks that have ended. If one of them failed, raise its error here."""
        while self._ended:
            if not (task := self.running.pop(self._ended.popleft())).cancelled():
                task.result()

    def cancel(self, name: Name) -> None:
        if not self.running[name].cancelling():
            self.running[name].cancel()

    async def aclose(self) -> None:
        for name in self.running:
            self.cancel(name)
        await asyncio.gather(*self.running.values(), return_exceptions=True)
        self.running.clear()
        self._ended.clear()

    def _note_end(self, name: Name) -> None:
        if name in self.running:
            self._ended.append(name)
        self._on_change()
