"""Handing out a pool's cards: each job gets the next one that is free."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from kerneltui.judge.idle import IdleTracker
from kerneltui.judge.pool.handles import JudgeHandle, JudgeLost, Use
from kerneltui.judge.workers import Result


class NoCardLeft(Exception):
    """Every judge of the pool is gone for good."""


@dataclass(eq=False)
class Member:
    """A handle's judge, from when it has vetted the problem until it is lost or dismissed."""

    handle: JudgeHandle
    name: str
    calls: IdleTracker = field(default_factory=IdleTracker)
    faults: Counter[str] = field(default_factory=Counter)  # in a row, by method
    gone: asyncio.Event = field(default_factory=asyncio.Event)
    dismissed_for: str = ""

    async def call(self, use: Use[Result]) -> Result:
        if self.gone.is_set():  # its handle may have another judge by now
            raise JudgeLost(f"the worker for {self.name} was lost")
        with self.calls.busy():
            return await self.handle.call(use)


@dataclass(eq=False)
class _Request:
    avoid: Collection[Member]
    only: Member | None
    answer: asyncio.Future[Member] = field(default_factory=asyncio.Future)


class Scheduler:
    """Those in `avoid` are chosen only if there is no other member at all."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        self._free: list[Member] = []
        self._requests: dict[_Request, None] = {}  # in the order that they came
        self._staffed = asyncio.Event()
        self._closed_for = ""

    def join(self, member: Member) -> None:
        self.members.append(member)
        self._staffed.set()
        self._give_back(member)

    def leave(self, member: Member) -> None:
        if member.gone.is_set():
            return
        member.gone.set()
        self.members.remove(member)
        self._free = [other for other in self._free if other is not member]
        if not self.members:
            self._staffed.clear()
        lost = JudgeLost(f"the worker for {member.name} was lost")
        self._refuse([request for request in self._requests if request.only is member], lost)
        self._dispatch()

    def close(self, reason: str) -> None:
        """No member is left, and none will come."""
        self._closed_for = reason
        self._staffed.set()
        self._refuse(list(self._requests), NoCardLeft(reason))

    @asynccontextmanager
    async def turn(
        self, avoid: Collection[Member] = (), only: Member | None = None
    ) -> AsyncIterator[Member]:
        """A member's card, for the caller alone."""
        self._check_open()
        if only and only.gone.is_set():
            raise JudgeLost(f"the worker for {only.name} was lost")
        request = _Request(avoid, only)
        self._requests[request] = None
        self._dispatch()
        try:
            yield await request.answer
        finally:
            self._requests.pop(request, None)
            answer = request.answer
            # Even if the caller was cancelled between the answer and its waking.
            if answer.done() and not (answer.cancelled() or answer.exception()):
                self._give_back(answer.result())

    @asynccontextmanager
    async def least_busy(self, avoid: Collection[Member] = ()) -> AsyncIterator[Member]:
        """A member, for work that needs no card."""
        while not self.members:
            self._check_open()
            await self._staffed.wait()
        yield min(self.members, key=lambda member: (member in avoid, member.calls.in_flight))

    def _check_open(self) -> None:
        if self._closed_for:
            raise NoCardLeft(self._closed_for)

    def _give_back(self, member: Member) -> None:
        if not member.gone.is_set():
            self._free.append(member)
            self._dispatch()

    def _dispatch(self) -> None:
        if not self._requests:
            return
        for member in list(self._free):
            if request := next((r for r in self._requests if self._suits(member, r)), None):
                self._free.remove(member)
                del self._requests[request]
                request.answer.set_result(member)

    def _suits(self, member: Member, request: _Request) -> bool:
        if request.answer.cancelled() or request.only not in (None, member):
            return False
        return member not in request.avoid or all(m in request.avoid for m in self.members)

    def _refuse(self, requests: list[_Request], error: Exception) -> None:
        for request in requests:
            del self._requests[request]
            if not request.answer.cancelled():
                request.answer.set_exception(error)
