"""What profiling a model finds."""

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
    problem: str
    device: str
    on_gpu: bool
    time_us: float
    own_us: float
    submodules: tuple[Part, ...]  # the slowest first


class Captured(Record):
    type: str
    inputs: tuple[str, ...]
    shapes: tuple[tuple[str, ...], ...]  # all that it is called with
    files: dict[str, str]
    caveats: tuple[str, ...]
