"""The emulator as a device."""

import itertools
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

from kerneltui.candidate.launches import Launch, make_launches
from kerneltui.candidate.resolve import Resolved
from kerneltui.device.base import Build, Result
from kerneltui.device.emulator.module import EmulatedModule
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


class _Program:
    def __init__(self, resolved: Resolved, build: Build, addresses: Mapping[str, int]) -> None:
        assert build.host_library is not None
        launches = make_launches(resolved, build.binary, EMULATOR)
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            Path(file.name).write_bytes(build.host_library)
            self._module = EmulatedModule(Path(file.name), resolved.kernels)
        self.launches = [self._bound(launch, addresses) for launch in launches]
        self.reports = [launch.report for launch in launches]

    def close(self) -> None:
        self._module.close()

    def _bound(self, launch: Launch, addresses: Mapping[str, int]) -> Callable[[], None]:
        arguments = [
            argument
            if isinstance(argument, bytes)
            else addresses[str(argument)].to_bytes(8, "little")
            for argument in launch.arguments
        ]
        # Threads run in both orders by turns, so that a missing barrier shows.
        step, reverse = launch.step, itertools.cycle((False, True))
        return lambda: self._module.launch(
            step.kernel, launch.grid, step.block, step.shared, arguments, reverse=next(reverse)
        )
