"""Launches at one size, unrolled and in the driver's form, so that a call only adds addresses."""

import ctypes
import itertools
import math
import threading
from collections.abc import Iterator, Sequence

from . import driver
from .arguments import Cells
from .formulas import At, Sizes, value, whole
from .gpu import Module
from .records import Launch, Loop

Steps = Sequence[Launch | Loop]


class Schedule:
    """The driver calls of one size."""

    def __init__(self, module: Module, steps: Steps, cells: Cells, sizes: Sizes) -> None:
        self._module, self._cells = module, cells
        self._lock = threading.Lock()  # the cells hold one call's addresses at a time
        self._cuda, self._current, self._stream = driver.library(), (ctypes.c_void_p * 1)(), 0
        self._configs: list[driver.LaunchConfig] = []
        self._calls: list[tuple[object, ...]] = []
        for step in steps:
            if isinstance(step, Launch):
                self._add(step, At(sizes))
                continue
            for turn in range(whole(value(step.count, At(sizes)))):
                for launch in step.launches:
                    self._add(launch, At(sizes, turn))

    def __len__(self) -> int:
        return len(self._calls)

    def run(self, addresses: Sequence[int], stream: int) -> None:
        cuda = self._cuda
        with self._lock:
            if stream != self._stream:
                for config in self._configs:
                    config.stream = stream
                self._stream = stream
            # The thread may be new, with no context yet, or may have another card's.
            cuda.cuCtxGetCurrent(self._current)
            if is_elsewhere := self._current[0] != self._module.context.value:
                driver.call("cuCtxPushCurrent_v2", self._module.context)
            try:
                self._cells.point_at(addresses)
                for status in itertools.starmap(cuda.cuLaunchKernelEx, self._calls):
                    if status:
                        raise driver.DriverError("a launch", status)
            finally:
                if is_elsewhere:
                    driver.call("cuCtxPopCurrent_v2", None)

    def _add(self, launch: Launch, at: At) -> None:
        if not value(launch.when, at):
            return
        block, shared = tuple(map(whole, value(launch.block, at))), whole(value(launch.shared, at))
        blocks = self._module.capacity(launch.symbol, block, shared, launch.cluster)
        if not blocks:
            raise ValueError(f"no block of {launch.symbol} fits on this card")
        at = At(at.sizes, at.step, blocks, blocks // math.prod(launch.cluster or ()))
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
        self._configs.append(config)
        self._calls.append((ctypes.byref(config), function, arguments, None))


def symbols(steps: Steps) -> Iterator[str]:
    for step in steps:
        yield from symbols(step.launches) if isinstance(step, Loop) else [step.symbol]
