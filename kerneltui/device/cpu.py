"""The emulator as a device."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from kerneltui.compile.launches import Call, Launch, make_launches
from kerneltui.device.base import Build, Result
from kerneltui.device.emulator.runner import Request, Runner, check_confinement
from kerneltui.device.schedule import Schedule, packed
from kerneltui.plan.resolve import Resolved
from kerneltui.records.card import EMULATOR

# Races are looked for in every call that is not timed, until a launch has taken this long.
_WATCHED_NANOSECONDS = 2 * 10**8
_ORDERS = (False, True)  # threads run in both by turns, so that a missing barrier shows


@dataclass
class _Clock:
    """The time that kernels have taken in their own processes."""

    nanoseconds: int = 0
    is_read: bool = False  # whether a call is being timed


class Emulator:
    """Runs kernels on the CPU, each candidate in a confined process of its own."""

    card = EMULATOR
    torch_device = torch.device("cpu")
    identity = "emulator"

    def __init__(self, must_confine: bool = True) -> None:
        if must_confine:
            check_confinement()
        self._must_confine, self._clock = must_confine, _Clock()
        torch.set_num_threads(1)  # the problems are small, and the other cores compile

    def load(self, resolved: Resolved, build: Build, addresses: Mapping[str, int]) -> "_Program":
        return _Program(resolved, build, addresses, self._clock, self._must_confine)

    def synchronize(self) -> None:
        pass

    def time(
        self, call: Callable[[], Result], all_streams: bool = False, head_start_ms: int = 1
    ) -> tuple[float, Result]:
        clock, start = self._clock, time.thread_time_ns()
        clock.nanoseconds, clock.is_read = 0, True
        try:
            result = call()
        finally:
            clock.is_read = False
        return max(clock.nanoseconds or time.thread_time_ns() - start, 1) / 1e3, result

    def exclusive(self) -> AbstractContextManager[None]:
        return nullcontext()

    def measure_rates(self) -> None:
        """An emulator has no floor worth showing."""

    def is_shared(self) -> bool:
        return False

    def rest(self) -> bool:
        return True

    def is_crowded(self) -> bool:
        return False


class _Program(Schedule[Iterator[Request]]):
    def __init__(
        self,
        resolved: Resolved,
        build: Build,
        addresses: Mapping[str, int],
        clock: _Clock,
        must_confine: bool,
    ) -> None:
        assert build.host_library is not None
        self._binary, self._clock = build.binary, clock
        count = len(resolved.tensors)
        self._process = Runner(build.host_library, resolved.plan.kernels, count, must_confine)
        try:
            self._arrange(resolved, addresses)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._process.close()

    def _arrange(self, resolved: Resolved, addresses: Mapping[str, int]) -> None:
        self._tensors, self._addresses = resolved.tensors, addresses
        super()._arrange(resolved, self._process.addresses(self._tensors))

    def _launches(self, resolved: Resolved) -> list[Launch]:
        return make_launches(resolved, self._binary)

    def _bind(
        self, launch: Launch, call: Call, addresses: Mapping[str, int], overlap: bool
    ) -> Iterator[Request]:
        step, arguments = launch.step, [packed(each, addresses) for each in call.arguments]
        return itertools.cycle(
            Request(step.kernel, call.grid, step.block, step.shared, arguments, reverse)
            for reverse in _ORDERS
        )

    def _runner(self, calls: Sequence[Iterator[Request]]) -> Callable[[], None]:
        watched: list[int] = []  # each call's nanoseconds

        def run() -> None:
            is_due = len(watched) < len(_ORDERS) or sum(watched) < _WATCHED_NANOSECONDS
            watch = is_due and not self._clock.is_read
            requests = list(map(next, calls))
            spent = self._process.run(requests, self._tensors, self._addresses, watch)
            self._clock.nanoseconds += spent
            if watch:
                watched.append(spent)

        return run
