"""Who is in a pool: choosing like cards, having each vet the problem, and replacing the lost."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack, suppress

from kerneltui.judge.pool.handles import Handles, JudgeHandle, JudgeLost
from kerneltui.judge.pool.scheduler import Member, Scheduler
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Setup, Verdict

GRACE_S = 15.0  # how long the first card that is ready waits for the rest; they can join later
_FALSE_STARTS = 3
_UNEVEN = 1.05  # the slowest card's eager time over the fastest's
_log = logging.getLogger(__name__)


class _Unfit(Exception):
    pass


class Membership:
    """Admits judges to a pool, and replaces those that are lost."""

    def __init__(self, handles: Handles) -> None:
        self.scheduler = Scheduler()
        self.compile_mode = CompileMode.OFF  # whoever joins from now on times that first
        self._offer = handles
        self._handles: Sequence[JudgeHandle] = ()
        self._stack = AsyncExitStack()
        self._keepers: list[asyncio.Task[None]] = []
        self._cards: dict[JudgeHandle, Card] = {}
        self._vetted: set[JudgeHandle] = set()
        self._left_out: dict[JudgeHandle, str] = {}
        self._setups: dict[str, Setup] = {}  # by card_id; a lost card's measurements still need it
        self._failed_vetting: Setup | None = None
        self._notes: dict[str, None] = {}
        self._kind = ""
        self._progress, self._may_vet = asyncio.Event(), asyncio.Event()
        self._choosing: asyncio.Task[Card] | None = None
        self._vetting: asyncio.Task[None] | None = None
        self._whole: Setup | None = None

    async def card(self) -> Card:
        self._choosing = self._choosing or asyncio.create_task(self._choose_kind())
        return await asyncio.shield(self._choosing)

    async def setup(self) -> Setup:
        """One card's, with every card's under `by_card`."""
        self._vetting = self._vetting or asyncio.create_task(self._vet())
        await asyncio.shield(self._vetting)
        if self._whole is None:
            setups = list(self._setups.values()) or filter(None, [self._failed_vetting])
            fullest = max(setups, key=lambda setup: len(setup.baselines_us))
            notes = tuple(dict.fromkeys((*fullest.notes, *self._notes)))
            self._whole = fullest.model_copy(update={"notes": notes, "by_card": {**self._setups}})
        return self._whole

    def record(self, name: str, setup: Setup) -> None:
        self._setups[name] = setup
        self.note(*setup.notes)

    def note(self, *notes: str) -> None:
        self._notes |= dict.fromkeys(notes)
        self._whole = None

    def dismiss(self, member: Member, reason: str) -> None:
        if not member.gone.is_set():  # else it failed because it was lost, and is being replaced
            member.dismissed_for = reason
            self.scheduler.leave(member)

    async def close(self) -> None:
        tasks = [task for task in (self._vetting, self._choosing, *self._keepers) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        try:
            await asyncio.gather(*(handle.close() for handle in self._handles))
        finally:
            await self._stack.aclose()

    async def _choose_kind(self) -> Card:
        """The commonest; among equals, that of the first handle."""
        self._handles = await self._stack.enter_async_context(self._offer)
        self._keepers = [asyncio.create_task(self._keep(handle)) for handle in self._handles]
        await self._wait_for_most(self._handles, self._cards)
        present = [handle for handle in self._handles if handle in self._cards]
        if not present:
            raise UserError(self._why_none())
        [(self._kind, _)] = Counter(map(self._kind_of, present)).most_common(1)
        return next(
            self._cards[handle] for handle in present if self._kind_of(handle) == self._kind
        )

    async def _vet(self) -> None:
        await self.card()
        self._may_vet.set()
        await self._wait_for_most(self._cards, self._vetted)
        if not (self._setups or self._failed_vetting):
            raise UserError(self._why_none())
        times = {
            name: time_us
            for name, setup in self._setups.items()
            if (time_us := setup.baselines_us.get("eager")) and not setup.card.emulated
        }
        if len(self._setups) > 1:
            self.note(f"judged side by side on {', '.join(sorted(self._setups))}")
        if times and (ratio := max(times.values()) / min(times.values())) > _UNEVEN:
            slowest, fastest = max(times, key=times.__getitem__), min(times, key=times.__getitem__)
            self.note(
                f"eager torch takes {ratio - 1:.0%} longer on {slowest} than on {fastest}, so "
                "kernels that are as close as that may be ranked by their GPUs"
            )

    async def _wait_for_most(
        self, expected: Collection[JudgeHandle], ready: Collection[JudgeHandle]
    ) -> None:
        await self._until(lambda: bool(ready) or len(self._left_out) == len(self._handles))
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_S):
                await self._until(lambda: all(s in ready or s in self._left_out for s in expected))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    async def _keep(self, handle: JudgeHandle) -> None:
        """Keeps a judge in the handle for as long as the handle is of use."""
        reason, false_starts = "", 0
        while not reason:
            try:
                member = await self._admit(handle)
            except JudgeLost as lost:
                false_starts += 1
                reason = str(lost) if false_starts >= _FALSE_STARTS else ""
            except Exception as error:
                reason = str(error) or repr(error)
            else:
                await self._serve(member)
                reason, false_starts = member.dismissed_for, 0
            await handle.close()
        self._leave_out(handle, reason.rstrip("."))

    async def _admit(self, handle: JudgeHandle) -> Member:
        await handle.open()
        self._cards[handle] = await handle.call(lambda judge: judge.card())
        self._progress.set()
        await self._may_vet.wait()
        if (kind := self._kind_of(handle)) != self._kind:
            raise _Unfit(f"it is {kind}, and times are ranked only on {self._kind}")
        setup = await handle.call(lambda judge: judge.prepare())
        if setup.fault is Verdict.UNJUDGED:
            self._failed_vetting = setup
            raise _Unfit(setup.reason)
        if self.compile_mode is not CompileMode.OFF:
            setup = await handle.call(lambda judge: judge.baselines(self.compile_mode))
        if any(other.key != setup.key for other in self._setups.values()):
            raise _Unfit(f"it judges the problem otherwise (at {setup.precision}) than the rest")
        self.record(handle.name, setup)
        self._vetted.add(handle)
        self._progress.set()
        return Member(handle, handle.name)

    async def _serve(self, member: Member) -> None:
        self.scheduler.join(member)
        watch = asyncio.create_task(member.handle.lost())
        watch.add_done_callback(lambda _: self.scheduler.leave(member))
        try:
            await member.gone.wait()
        finally:
            watch.cancel()
        if not member.dismissed_for:
            _log.warning("The worker for %s was lost. Its jobs are run again.", member.name)
        await member.calls.wait()

    def _leave_out(self, handle: JudgeHandle, reason: str) -> None:
        self._left_out[handle] = reason
        self.note(note := f"{handle.name} is left out: {reason}")
        if handle in self._vetted:  # the notes may have been read already
            _log.warning("%s.", note)
        if len(self._left_out) == len(self._handles):
            self.scheduler.close(self._why_none())
        self._progress.set()

    def _why_none(self) -> str:
        return f"No GPU can be used: {'; '.join(dict.fromkeys(self._left_out.values()))}."

    def _kind_of(self, handle: JudgeHandle) -> str:
        card = self._cards[handle]
        software = f", with {handle.software}" if handle.software else ""
        return f"{card.name} ({card.sm_count} SMs{software})"
