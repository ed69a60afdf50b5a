"""Waiting until no work of some kind is in flight."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class IdleTracker:
    """Counts work in flight, so that other work can wait until there is none."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._quiet = asyncio.Event()

    @contextmanager
    def busy(self) -> Iterator[None]:
        self.in_flight += 1
        self._quiet.clear()
        try:
            yield
        finally:
            self.in_flight -= 1
            if not self.in_flight:
                self._quiet.set()

    async def wait(self) -> None:
        while self.in_flight:
            await self._quiet.wait()
