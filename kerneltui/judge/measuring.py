"""The two ways to have a candidate measured, alike on one card and on a pool."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Literal

from kerneltui.judge.messages import Goal
from kerneltui.records.measurement import Measurement, Timing, TunedValues

Stage = Literal["compiling", "judging"]


class Measuring(ABC):
    """What a judge and a pool of judges both offer."""

    async def measure(
        self,
        source: str,
        tuned: TunedValues | None = None,
        *,
        best: Callable[[], Timing | None] = lambda: None,
        known: Mapping[str, Measurement] | None = None,
        on_stage: Callable[[Stage], None] = lambda stage: None,
    ) -> Measurement:
        """Compiles, checks and times. On the emulator this runs the code on the host.

        `best` gives the time to beat: a challenger is timed again, a hopeless one only briefly.
        `known` maps fingerprints to measurements; a hit comes back with `repeat` set.
        """
        return await self._measure(source, tuned or {}, lambda: Goal(best()), known, on_stage)

    async def probe(self, source: str, tuned: TunedValues) -> Measurement:
        """For the tuner: a short timing with only a sampled check. It is not a verdict."""
        return await self._measure(source, tuned, lambda: Goal(probe=True), None, lambda _: None)

    @abstractmethod
    async def _measure(
        self,
        source: str,
        tuned: TunedValues,
        goal: Callable[[], Goal],
        known: Mapping[str, Measurement] | None,
        on_stage: Callable[[Stage], None],
    ) -> Measurement:
        """`goal` is asked for only when a card is free, since the best may change until then."""
