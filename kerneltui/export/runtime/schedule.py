"""Launches at one size, unrolled and in the driver's form, so that a call only adds addresses."""

import ctypes
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from . import driver
from .arguments import Cells
from .formulas import At, value, whole
from .gpu import Module
from .records import Launch, Loop

Steps = Sequence[Launch | Loop]


class Schedule:
    def __init__(self, module: Module, steps: Steps, cells: Cells, size: int) -> None:
        self._module, self._cells = module, cells
        self._lock = threading.Lock()  # the cells hold one call's addresses at a time
        self._calls: list[tuple[str, driver.LaunchConfig, Any, Any, Any]] = []
        for step in steps:
            if isinstance(step, Launch):
                self._add(step, At(size))
                continue
            for turn in range(whole(value(step.count, At(size)))):
                for launch in step.launches:
                    self._add(launch, At(size, turn))

    def __len__(self) -> int:
        return len(self._calls)

    def run(self, addresses: Sequence[int], stream: int) -> None:
        cuda = driver.library()
        # The thread may be new, with no context yet, or may have another card's.
        if status := cuda.cuCtxPushCurrent_v2(self._module.context):
            raise driver.DriverError("cuCtxPushCurrent", status)
        try:
            with self._lock:
                self._cells.point_at(addresses)
                for symbol, config, reference, function, arguments in self._calls:
                    config.stream = stream
                    if status := cuda.cuLaunchKernelEx(reference, function, arguments, None):
                        raise driver.DriverError(f"the launch of {symbol}", status)
        finally:
            cuda.cuCtxPopCurrent_v2(None)

    def _add(self, launch: Launch, at: At) -> None:
        if not value(launch.when, at):
            return
        block, shared = tuple(map(whole, value(launch.block, at))), whole(value(launch.shared, at))
        blocks = self._module.capacity(launch.symbol, block, shared, launch.cluster)
        if not blocks:
            raise ValueError(f"no block of {launch.symbol} fits on this card")
        at = At(at.size, at.step, blocks, blocks // math.prod(launch.cluster or ()))
        grid = tuple(map(whole, value(launch.grid, at)))
        if 0 in grid:
            return
        if launch.cooperative and math.prod(grid) > blocks:
            raise ValueError(f"only {blocks} blocks of {launch.symbol} fit on this card at once")
        config = driver.LaunchConfig(grid, block, shared)
        if launch.cooperative:
            config.switch_on(driver.COOPERATIVE)
        elif launch.overlap and self._calls:  # what comes before the first launch is not ours
            config.switch_on(driver.PROGRAMMATIC_STREAM_SERIALIZATION)
        cells = [self._cells.cell(argument, at) for argument in launch.arguments]
        arguments = (ctypes.c_void_p * len(cells))(*cells)
        function = self._module.functions[launch.symbol]
        self._calls.append((launch.symbol, config, ctypes.byref(config), function, arguments))


def symbols(steps: Steps) -> Iterator[str]:
    for step in steps:
        yield from symbols(step.launches) if isinstance(step, Loop) else [step.symbol]
