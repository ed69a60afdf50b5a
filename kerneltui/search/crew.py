"""The engine's tasks in flight, each under a name so that none is started twice."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

Name = TypeVar("Name", bound=Hashable)


class Crew(Generic[Name]):
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.tasks: dict[Name, asyncio.Task[None]] = {}
        self._on_change = on_change

    def start(self, name: Name, work: Coroutine[Any, Any, None]) -> None:
        self.tasks[name] = asyncio.create_task(work)
        self.tasks[name].add_done_callback(lambda _: self._on_change())

    def reap(self) -> None:
        """Forget the tasks that have ended. If one of them failed, raise its error here."""
        for name, task in list(self.tasks.items()):
            if task.done():
                del self.tasks[name]
                if not task.cancelled():
                    task.result()

    def cancel(self, name: Name) -> None:
        if not self.tasks[name].cancelling():
            self.tasks[name].cancel()

    async def aclose(self) -> None:
        for name in self.tasks:
            self.cancel(name)
        await asyncio.gather(*self.tasks.values(), return_exceptions=True)
        self.tasks.clear()
