"""What the judge needs of a device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from kerneltui.compile.nvrtc import Binary
from kerneltui.plan.resolve import Resolved
from kerneltui.records.card import Card
from kerneltui.records.measurement import LaunchReport

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")


@dataclass(frozen=True)
class Build:
    """A candidate's compiled code, in the form that its device loads."""

    binary: Binary
    host_library: bytes | None = None  # for the emulator
    is_watched: bool = False  # whether the binary is the watched build for a GPU


@dataclass(frozen=True)
class Part:
    """Consecutive calls of a program, to be timed on their own."""

    run: Callable[[], None]
    calls: Mapping[int, int]  # how many it has of each launch, by the place of its report


class Program(Protocol):
    """A candidate that is loaded, with its buffers' addresses bound."""

    @property
    def launches(self) -> Sequence[Callable[[], None]]: ...
    @property
    def once(self) -> Sequence[Callable[[], None]]: ...
    @property
    def reports(self) -> Sequence[LaunchReport]: ...
    @property
    def parts(self) -> Sequence[Part]:
        """Every call, in running order. Each launch has a part that it shares with no other."""

    def at(self, resolved: Resolved, addresses: Mapping[str, int]) -> "Program":
        """Another size, on the same loaded code. Close only one of the two."""

    def close(self) -> None: ...


class Device(Protocol):
    """A GPU or the emulator."""

    card: Card
    torch_device: "torch.device"
    identity: str  # unlike that of any other device, even of the same model

    def load(self, resolved: Resolved, build: Build, addresses: Mapping[str, int]) -> Program: ...

    def synchronize(self) -> None:
        """Raises RuntimeError if the work so far has failed."""

    def time(
        self, call: Callable[[], Result], all_streams: bool = False, head_start_ms: int = 1
    ) -> tuple[float, Result]:
        """The microseconds that one call takes with cold caches, and what it returns.

        A GPU waits for the host's head start, or small kernels would time their launch gaps.
        """

    def exclusive(self) -> AbstractContextManager[None]:
        """No other kerneltui process uses the device meanwhile."""

    def measure_rates(self) -> None:
        """Fills in the card's copy and matrix rates."""

    def is_shared(self) -> bool:
        """Whether a process other than kerneltui's is on the device."""

    def rest(self) -> bool:
        """Frees what it can after a turn. False if an idle process must not stay on the device."""

    def is_crowded(self) -> bool:
        """Whether so much memory is in use, by anyone, that an idle process should leave."""
