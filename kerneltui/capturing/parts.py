"""What profiling a model finds, and what capturing a part of it gives."""

from kerneltui.present.figures import format_bytes
from kerneltui.records.base import Record


class Shapes(Record):
    """The calls of a submodule that have the same shapes and dtypes."""

    inputs: tuple[str, ...]
    calls: int
    time_us: float


class Part(Record):
    """A submodule, or its like in each layer of a stack. Times are sums over one pass."""

    name: str  # of the first; `capture` takes any of `names`
    names: tuple[str, ...]
    type: str
    calls: int
    time_us: float
    own_us: float  # outside its own submodules
    share: float  # of the whole model's time
    shapes: tuple[Shapes, ...]  # in the order of their first calls


class Breakdown(Record):
    """A model's time, by submodule."""

    problem: str
    device: str
    on_gpu: bool
    time_us: float
    own_us: float
    submodules: tuple[Part, ...]  # the slowest first


class SavedInputs(Record):
    """The example tensors, in the user's data folder."""

    path: str
    bytes: int

    @property
    def notice(self) -> str:
        return (
            f"The example inputs ({format_bytes(self.bytes)}) are in {self.path}, for the judge. "
            "They stay on this machine."
        )


class Captured(Record):
    """The files that were written for one submodule, and what to tell the user."""

    type: str
    inputs: tuple[str, ...]
    shapes: tuple[tuple[str, ...], ...]  # all that it is called with
    files: dict[str, str]
    caveats: tuple[str, ...]
    saved_inputs: SavedInputs | None
