"""A candidate's launches as callables in running order, on either device."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, Self, TypeVar

from kerneltui.compile.launches import Argument, Call, Launch, stages
from kerneltui.device.base import Part
from kerneltui.plan.resolve import Resolved
from kerneltui.plan.symbols import TensorMap, View
from kerneltui.records.measurement import LaunchReport

Bound = TypeVar("Bound")  # one call, as its device runs it


class Schedule(ABC, Generic[Bound]):
    """A program at one size. A device says how it binds and runs a call."""

    once: list[Callable[[], None]]  # a loop is one callable, here and in `launches`
    launches: list[Callable[[], None]]
    reports: list[LaunchReport]  # for each of the plan's launches that runs
    parts: list[Part]

    def at(self, resolved: Resolved, addresses: Mapping[str, int]) -> Self:
        """The same loaded kernels at another size. Closing either closes both."""
        other = copy.copy(self)
        other._arrange(resolved, addresses)
        return other

    def _arrange(self, resolved: Resolved, addresses: Mapping[str, int]) -> None:
        launches = self._launches(resolved)
        places = {launch.step.index: place for place, launch in enumerate(launches)}
        self.once, self.launches, self.parts = [], [], []
        for stage in stages(launches):
            phase = self.once if stage[0][0].step.once else self.launches
            calls: list[Bound] = []
            for launch, call in stage:
                # What runs ahead of the first launch is not the plan's, and must end first.
                overlap = launch.step.overlap and bool(phase or calls)
                calls.append(self._bind(launch, call, addresses, overlap))
            phase.append(self._runner(calls))
            self.parts += self._parts(calls, [places[launch.step.index] for launch, _ in stage])
        self.reports = [self._report(launch) for launch in launches]

    def _parts(self, calls: list[Bound], owners: list[int]) -> Iterator[Part]:
        """A body's launches feed each other, and could crash if each ran all its turns alone."""
        firsts = [owners.index(owner) for owner in set(owners)]
        cuts = {first + side for first in firsts for side in (0, 1)} if len(firsts) > 1 else ()
        for start, end in itertools.pairwise(sorted({0, *cuts, len(calls)})):
            yield Part(self._runner(calls[start:end]), Counter(owners[start:end]))

    def _report(self, launch: Launch) -> LaunchReport:
        return launch.report

    @abstractmethod
    def _launches(self, resolved: Resolved) -> list[Launch]: ...

    @abstractmethod
    def _bind(
        self, launch: Launch, call: Call, addresses: Mapping[str, int], overlap: bool
    ) -> Bound: ...

    @abstractmethod
    def _runner(self, calls: Sequence[Bound]) -> Callable[[], None]: ...


def packed(argument: Argument, addresses: Mapping[str, int]) -> bytes:
    """As the kernel receives it. Only the driver can encode a tensor map."""
    assert not isinstance(argument, TensorMap)
    if isinstance(argument, tuple):
        return b"".join(packed(item, addresses) for item in argument)
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, View):
        return (addresses[argument.tensor] + argument.offset).to_bytes(8, "little")
    return addresses[argument].to_bytes(8, "little")
