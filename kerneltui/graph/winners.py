"""A region's best kernel, in the form in which a worker can put it into the model."""

from dataclasses import dataclass
from pathlib import Path

from kerneltui.judge.messages import KernelJob


@dataclass(frozen=True)
class Winners:
    """On a GPU they are a package, as the user will get it. The emulator gets their builds."""

    candidates: dict[str, int]  # by region
    package: Path | None = None
    emulated: tuple[tuple[str, str, KernelJob], ...] = ()  # each region's name, pattern and build
