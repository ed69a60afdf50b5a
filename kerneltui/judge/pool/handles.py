"""The places where a pool can have a judge, and those that this machine's cards give."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Protocol

from kerneltui.judge.compiler import Compiler
from kerneltui.judge.judge import Judge
from kerneltui.judge.messages import Task
from kerneltui.judge.workers import Result

Use = Callable[[Judge], Awaitable[Result]]  # one call of a judge's method


class JudgeLost(Exception):
    """The judge is gone, with all that it was doing. Its handle can be opened again."""


class JudgeHandle(Protocol):
    """A judge of a pool, on a local card or a cluster, which can be lost and opened again."""

    name: str  # of its card; both of these are known once it is open
    software: str  # what must be the same on two machines for their times to be compared

    async def open(self) -> None: ...

    async def call(self, use: Use[Result]) -> Result: ...

    async def lost(self) -> None:
        """Returns when its judge is gone."""

    async def close(self) -> None: ...


Handles = AbstractAsyncContextManager[Sequence[JudgeHandle]]


class LocalHandle:
    """A judge in this process. It cannot be lost, since it replaces its own workers."""

    software = ""

    def __init__(self, task: Task, compiler: Compiler) -> None:
        self.name = task.device
        self._judge = Judge(
            task.problem, task.device, task.precision, task.timeout_s, compiler, reuse=task.reuse
        )
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        await self._stack.enter_async_context(self._judge)

    async def call(self, use: Use[Result]) -> Result:
        return await use(self._judge)

    async def lost(self) -> None:
        await asyncio.Future()

    async def close(self) -> None:
        await self._stack.aclose()


@asynccontextmanager
async def local_handles(task: Task, devices: Sequence[str]) -> AsyncIterator[Sequence[JudgeHandle]]:
    """One for each device. They share the compile workers."""
    compiler = Compiler()
    try:
        yield [LocalHandle(replace(task, device=device), compiler) for device in devices]
    finally:
        await compiler.close()
