"""The worker that builds a problem's model, for the checksums of its tables."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch

from kerneltui.device.opening import open_gpu
from kerneltui.export.cpp.checksums import Checksums
from kerneltui.export.runtime.tables import CPU, AsBuilt
from kerneltui.judge.messages import Phase
from kerneltui.problem.instance import Problem
from kerneltui.problem.load import blamed_on
from kerneltui.records.problem import ProblemSource

_LIMIT_S = 300


class Handler:
    """What a checksum worker can be asked to do."""

    def __init__(self, announce: Callable[[Phase], None]) -> None:
        self._announce = announce

    def checksums(
        self, problem: ProblemSource, names: Sequence[str], older_judge: bool
    ) -> Checksums:
        self._announce(Phase("building the model", _LIMIT_S))
        source = problem.at()
        as_built = AsBuilt(Problem(source, CPU).module, names)
        devices = [CPU, torch.device("cuda")] if torch.cuda.is_available() else [CPU]
        turn = open_gpu("cuda").exclusive() if len(devices) > 1 else nullcontext()
        with turn, blamed_on(source):
            return {
                name: tuple(dict.fromkeys(as_built.on(device, name) for device in devices))
                for name in names
                if not (older_judge and as_built.is_random(name))
            }
