"""Several like cards behind the interface of one judge."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Self, TypeVar
from weakref import WeakValueDictionary

from kerneltui.judge.compiler import Built
from kerneltui.judge.idle import IdleTracker
from kerneltui.judge.judge import Judge, repeat_of
from kerneltui.judge.measuring import Measuring, Stage
from kerneltui.judge.messages import Goal
from kerneltui.judge.pool.handles import Handles, JudgeLost, Use
from kerneltui.judge.pool.membership import Membership
from kerneltui.judge.pool.scheduler import Member, NoCardLeft
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import (
    CompileMode,
    Measurement,
    Profile,
    Setup,
    TorchKernel,
    TunedValues,
    Verdict,
)
from kerneltui.records.problem import ProblemSource, PythonSource

TRIES = 3  # for one job, each on another card if there is one
FAULTS_IN_A_ROW = 3  # jobs that a card failed and another then did; after them it is left out

T = TypeVar("T")
_Take = Callable[[Collection[Member]], AbstractAsyncContextManager[Member]]


class Pool(Measuring):
    """See `Judge` for the methods. Any member compiles, and the next free card runs the result.

    When its last card is gone for good, calls raise UserError.
    """

    def __init__(self, problem: ProblemSource, handles: Handles) -> None:
        self._membership = Membership(handles)
        self._scheduler = self._membership.scheduler
        self._desk = Judge(problem)  # for what needs no card
        self._candidates = IdleTracker()
        self._twins: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.describe = self._desk.describe
        self.compile_only = self._desk.compile_only
        self.listing = self._desk.listing

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.gather(self._membership.close(), self._desk.__aexit__(*exception))

    @property
    def card_count(self) -> int:
        return max(1, len(self._scheduler.members))

    async def card(self) -> Card:
        return await self._membership.card()

    async def prepare(self) -> Setup:
        return await self._membership.setup()

    async def measure_solution(self, solution: PythonSource) -> Measurement:
        with self._candidates.busy():
            return await self._on_a_card(
                lambda member: _timed(member, lambda judge: judge.measure_solution(solution))
            )

    async def measure_baseline(self, solution: PythonSource) -> Measurement:
        async def time_it(member: Member) -> None:
            results.append(await _timed(member, lambda judge: judge.measure_solution(solution)))

        results: list[Measurement] = []
        await self._on_every_card(time_it)
        if failure := next((m for m in results if m.verdict.blames_kernel), None):
            return failure
        by_card = {m.card_id: m for m in results if m.verdict is Verdict.OK}
        if not by_card:
            return results[0] if results else await self.measure_solution(solution)
        return next(iter(by_card.values())).model_copy(update={"by_card": by_card})

    async def baselines(self, mode: CompileMode) -> Setup:
        async def time_them(member: Member) -> None:
            self._membership.record(
                member.name, await member.call(lambda judge: judge.baselines(mode))
            )

        setup = await self.prepare()
        if mode is not CompileMode.OFF and not (setup.fault or setup.card.emulated):
            self._membership.compile_mode = mode
            await self._on_every_card(time_them, before=self._candidates.wait)
        return await self.prepare()

    async def sanitize(self, source: str, tuned: TunedValues, passed: Measurement) -> Measurement:
        return await self._on_a_card(
            lambda member: member.call(lambda judge: judge.sanitize(source, tuned, passed))
        )

    async def profile(self, source: str, tuned: TunedValues) -> Profile:
        found = await self._on_a_card(
            lambda member: member.call(lambda judge: judge.profile(source, tuned))
        )
        return found if isinstance(found, Profile) else Profile(unavailable=found.reason)

    async def eager_kernels(self) -> tuple[TorchKernel, ...]:
        found = await self._on_a_card(lambda member: member.call(lambda j: j.eager_kernels()))
        return () if isinstance(found, Measurement) else found

    async def _measure(
        self,
        source: str,
        tuned: TunedValues,
        goal: Callable[[], Goal],
        known: Mapping[str, Measurement] | None,
        on_stage: Callable[[Stage], None],
    ) -> Measurement:
        def build(member: Member) -> Awaitable[Built | Measurement]:
            return member.call(lambda judge: judge.build(source, tuned))

        def run(member: Member) -> Awaitable[Measurement]:
            on_stage("judging")
            return _timed(member, lambda judge: judge.run(runnable, goal()))

        with self._candidates.busy():
            setup = await self.prepare()
            on_stage("compiling")
            built = await self._attempt("compiling", self._scheduler.least_busy, build)
            if isinstance(built, Measurement):
                return built
            runnable = built
            if known is None:
                return await self._on_a_card(run)
            # A twin that is on another card this moment will be known when it is done.
            async with self._twins.setdefault(built.fingerprint, asyncio.Lock()):
                return repeat_of(built, known, setup) or await self._on_a_card(run)

    async def _on_a_card(self, work: Callable[[Member], Awaitable[T]]) -> T | Measurement:
        await self.prepare()
        return await self._attempt("judging", self._scheduler.turn, work)

    async def _attempt(
        self, stage: Stage, take: _Take, work: Callable[[Member], Awaitable[T]]
    ) -> T | Measurement:
        """The first result that is not the machine's fault, or else `unjudged`."""
        failures: dict[Member, str] = {}
        for _ in range(TRIES):
            try:
                async with take(failures) as member:
                    result = await self._guarded(member, work)
            except NoCardLeft as none:
                if (setup := await self.prepare()).fault:
                    return await self._unjudged(setup.reason)
                raise UserError(str(none)) from None
            if not (isinstance(result, Measurement) and result.verdict is Verdict.UNJUDGED):
                self._blame(stage, failures, cleared=member)
                return result
            failures[member] = reason = result.reason
        return await self._unjudged(f"{reason} (tried {TRIES} times)")

    async def _guarded(
        self, member: Member, work: Callable[[Member], Awaitable[T]]
    ) -> T | Measurement:
        try:
            return await work(member)
        except Exception as error:
            if isinstance(error, JudgeLost):
                self._scheduler.leave(member)
            return Measurement(verdict=Verdict.UNJUDGED, reason=str(error) or repr(error))

    def _blame(self, stage: Stage, failures: dict[Member, str], cleared: Member) -> None:
        """A job that fails everywhere says nothing about any card, so only now do faults count."""
        for member, reason in failures.items():
            member.faults[stage] += 1
            if member.faults[stage] >= FAULTS_IN_A_ROW and member is not cleared:
                self._membership.dismiss(member, f"it keeps failing where others do not: {reason}")
        cleared.faults[stage] = 0

    async def _on_every_card(
        self,
        work: Callable[[Member], Awaitable[None]],
        before: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """One goes first: it fills the compilers' caches, and then serves while the rest work."""

        async def on(member: Member) -> None:
            try:
                async with self._scheduler.turn(only=member):
                    await work(member)
            except Exception as error:
                self._membership.note(f"{member.name} timed no baseline: {error}")

        await self.prepare()
        members = list(self._scheduler.members)
        for group in filter(None, (members[:1], members[1:])):
            if before:
                await before()
            await asyncio.gather(*map(on, group))

    async def _unjudged(self, reason: str) -> Measurement:
        setup = await self.prepare()
        return Measurement(
            verdict=Verdict.UNJUDGED,
            reason=reason,
            setup=setup.key,
            device=setup.card.label,
            emulated=setup.card.emulated,
            precision=setup.precision,
        )


async def _timed(member: Member, use: Use[Measurement]) -> Measurement:
    measurement = await member.call(use)
    return measurement.model_copy(update={"card_id": member.name})
