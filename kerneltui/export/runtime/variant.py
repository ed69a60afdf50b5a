"""One of a package's kernels: that for a GPU and a range."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .formulas import Point, Sizes
from .gpu import Unusable, card_of, is_capturing
from .program import Program
from .records import Plan
from .tables import Tables

Launched = list[Tensor] | str  # the outputs, or why the tables or labels rule the kernel out
Launcher = Callable[[Sequence[Tensor]], Launched]

_IGNORED_LABEL = -100


class Variant:
    """A plan with its binaries, which are loaded on each card that can run them."""

    def __init__(self, plan: Plan, package: Path, reference: ModuleType) -> None:
        self.plan, self._tables = plan, Tables(plan, reference)
        self._cubin = (package / plan.folder / "kernel.cubin").read_bytes()
        self._sentry_cubin = (package / plan.folder / "sentry.cubin").read_bytes()
        self._edited = [name for name, sha in plan.sha256.items() if _sha256(package / name) != sha]
        self.programs: dict[torch.device, Program | str] = {}
        # torch.compile must not trace the launcher, even where it gives up on the caller.
        run = self._guarded_run if plan.has_assumptions else Program.run
        self._untraced_run = torch.compiler.disable(run)  # type: ignore[no-untyped-call]

    def excludes(self, sizes: Sizes, may_hold: Callable[[Any], bool] = bool) -> str | None:
        """Why it does not serve these sizes."""
        for size in self.plan.dynamic:
            found = sizes[size.name]
            if not (may_hold(found >= size.low) and may_hold(found <= size.high)):
                return f"{size.name} is outside {size.low}..{size.high}"
        for text, bound in self.plan.bounds.items():
            if not may_hold(bound(sizes)):
                return f"{text} does not hold"
        return None

    def obstacle(self, device: torch.device) -> str | None:
        """Why it cannot run on this device. The first question loads it there."""
        if device not in self.programs:
            try:
                self.programs[device] = self._load(device)
            except Unusable as cause:
                self.programs[device] = str(cause)
        return program if isinstance(program := self.programs[device], str) else None

    def distance(self, device: torch.device) -> tuple[bool, bool]:
        """How unlike the verified card the device is."""
        found, card = card_of(device), self.plan.card
        return found.name != card.name, found.sm_count != card.sm_count

    def launcher(self, device: torch.device, point: Point, may_share_memory: bool) -> Launcher:
        """For a device that is no obstacle."""
        run = functools.partial(self._untraced_run, self.programs[device], point)
        return functools.partial(run, may_share_memory=True) if may_share_memory else run

    def at_addresses(
        self, device: torch.device, point: Point
    ) -> Callable[[list[int]], list[Tensor] | None]:
        program = self.programs[device]
        assert isinstance(program, Program)
        return functools.partial(program.run_at, point)

    def _guarded_run(
        self,
        program: Program,
        point: Point,
        tensors: Sequence[Tensor],
        may_share_memory: bool = False,
    ) -> Launched:
        run = functools.partial(program.run, point, tensors, may_share_memory)
        if cause := self._labels_differ(program, tensors):
            return cause
        return self._tables.guarding(program, run, tensors) if self.plan.assumed else run()

    def _labels_differ(self, program: Program, tensors: Sequence[Tensor]) -> str | None:
        """They are new at each call, so the host must wait for them."""
        for operand, tensor in zip(self.plan.inputs, tensors, strict=False):
            if operand.name in self.plan.assumed_labels:
                label = f"a label of {_IGNORED_LABEL}, which the kernel does not ignore"
                if is_capturing(program.gpu.stream()):
                    return f"in a CUDA graph's replay, {operand.name} could hold {label}"
                if (tensor == _IGNORED_LABEL).any():
                    return f"{operand.name} holds {label}"
        return None

    def _load(self, device: torch.device) -> Program:
        if self._edited:
            raise Unusable(f"{self._edited[0]} has changed since the export; export it again")
        card = self.plan.card
        if not (found := card_of(device)).capability:
            raise Unusable(f"the tensors are on {device}, and it was verified on {card.name}")
        if found.capability != card.capability:
            raise Unusable(f"{device} is {found}, and it was verified on {card}")
        if found.sm_count not in self.plan.sm_counts:
            raise Unusable(f"{device} is {found}, and the kernel relies on the SMs of {card}")
        return Program(self.plan, self._cubin, self._sentry_cubin, device)


def _sha256(path: Path) -> str:
    data = path.read_bytes()
    # git may change a text's line ends.
    plain = data if path.suffix == ".cubin" else data.replace(b"\r\n", b"\n")
    return hashlib.sha256(plain).hexdigest()
