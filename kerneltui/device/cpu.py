"""The emulator as a device."""

import itertools
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

from kerneltui.candidate.arguments import Call
from kerneltui.candidate.launches import Launch, make_launches
from kerneltui.candidate.names import TensorMap
from kerneltui.candidate.resolve import Resolved
from kerneltui.device.base import Build, Result
from kerneltui.device.emulator.module import EmulatedModule
from kerneltui.device.schedule import Schedule, packed
from kerneltui.records.card import EMULATOR


class Emulator:
    card = EMULATOR
    torch_device = torch.device("cpu")

    def __init__(self) -> None:
        torch.set_num_threads(1)  # the problems are small, and the other cores compile

    def load(self, resolved: Resolved, build: Build, addresses: Mapping[str, int]) -> "_Program":
        return _Program(resolved, build, addresses)

    def synchronize(self) -> None:
        pass

    def time(self, call: Callable[[], Result], all_streams: bool = False) -> tuple[float, Result]:
        start = time.thread_time_ns()
        result = call()
        return max(time.thread_time_ns() - start, 1) / 1e3, result

    def exclusive(self) -> AbstractContextManager[None]:
        return nullcontext()

    def measure_rates(self) -> None:
        """An emulator has no floor worth showing."""

    def is_shared(self) -> bool:
        return False


class _Program(Schedule[Callable[[], None]]):
    def __init__(self, resolved: Resolved, build: Build, addresses: Mapping[str, int]) -> None:
        assert build.host_library is not None
        self._binary = build.binary
        self._arrange(resolved, addresses)
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            Path(file.name).write_bytes(build.host_library)
            self._module = EmulatedModule(Path(file.name), resolved.kernels)

    def close(self) -> None:
        self._module.close()

    def _launches(self, resolved: Resolved) -> list[Launch]:
        return make_launches(resolved, self._binary, EMULATOR)

    def _bind(
        self, launch: Launch, call: Call, addresses: Mapping[str, int], overlap: bool
    ) -> Callable[[], None]:
        arguments = []
        for argument in call.arguments:
            assert not isinstance(argument, TensorMap)
            arguments.append(packed(argument, addresses))
        # Threads run in both orders by turns, so that a missing barrier shows.
        step, reverse = launch.step, itertools.cycle((False, True))
        return lambda: self._module.launch(
            step.kernel, call.grid, step.block, step.shared, arguments, reverse=next(reverse)
        )

    def _runner(self, calls: Sequence[Callable[[], None]]) -> Callable[[], None]:
        def run() -> None:
            for call in calls:
                call()

        return run
