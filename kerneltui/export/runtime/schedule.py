"""Launches at one size, unrolled and in the driver's form, so that a call only adds addresses."""

import math
from collections.abc import Iterator, Sequence

from . import driver
from .arguments import Cells
from .formulas import At, Sizes, value, whole
from .gpu import Launches, Module
from .records import Launch, Loop

Steps = Sequence[Launch | Loop]


class Schedule:
    """The driver calls of one size."""

    def __init__(self, module: Module, steps: Steps, cells: Cells, sizes: Sizes) -> None:
        self._module, self._cells = module, cells
        self.launches = Launches(module)
        for step in steps:
            if isinstance(step, Launch):
                self._add(step, At(sizes))
                continue
            for turn in range(whole(value(step.count, At(sizes)))):
                for launch in step.launches:
                    self._add(launch, At(sizes, turn))

    def __len__(self) -> int:
        return len(self.launches.calls)

    def run(self, addresses: Sequence[int], stream: int) -> None:
        self.launches.run(stream, self._cells.point_at, addresses)

    def _add(self, launch: Launch, at: At) -> None:
        if not value(launch.when, at):
            return
        block, shared = tuple(map(whole, value(launch.block, at))), whole(value(launch.shared, at))
        blocks = self._module.capacity(launch.symbol, block, shared, launch.cluster)
        if not blocks:
            raise ValueError(f"no block of {launch.symbol} fits on this GPU")
        at = At(at.sizes, at.step, blocks, blocks // math.prod(launch.cluster or ()))
        grid = tuple(map(whole, value(launch.grid, at)))
        if 0 in grid:
            return
        if launch.cooperative and math.prod(grid) > blocks:
            raise ValueError(f"only {blocks} blocks of {launch.symbol} fit on this GPU at once")
        config = driver.LaunchConfig(grid, block, shared)
        if launch.cooperative:
            config.switch_on(driver.COOPERATIVE)
        elif launch.overlap and len(self):  # what comes before the first launch is not ours
            config.switch_on(driver.PROGRAMMATIC_STREAM_SERIALIZATION)
        cells = [self._cells.cell(argument, at) for argument in launch.arguments]
        self.launches.add(launch.symbol, config, cells)


def symbols(steps: Steps) -> Iterator[str]:
    for step in steps:
        yield from symbols(step.launches) if isinstance(step, Loop) else [step.symbol]
