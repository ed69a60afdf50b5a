"""What a whole model's search is made of. Each of its regions has a session of its own."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from kerneltui.records.base import Record
from kerneltui.records.choices import Save
from kerneltui.records.problem import ProblemInfo, ProblemSource, PythonSource

Phase = Literal["forward", "backward"]
PASSES = ("forward", "backward")  # the regions of one operator in training


def host_us(tensors: int, launches: int) -> float:
    """Roughly what a kernel's call takes the host, outside a CUDA graph."""
    return 50 + 2 * tensors + 4 * launches


class Span(NamedTuple):
    """Consecutive nodes of one recorded graph."""

    graph: int
    start: int
    end: int


class Wiring(Record):
    """How one operator's two kernels are joined. Its operands are its inputs and parameters."""

    save: Save
    saved_bytes: int  # besides the operands and the results
    inputs: tuple[str, ...]
    parameters: tuple[str, ...]
    aliases: dict[str, str]
    reads: tuple[int, ...]  # the forward kernel's, among the operands
    results: int  # how many of its outputs the operator returns
    saved: tuple[int, ...]  # among the operands and then those outputs
    upstream: tuple[int, ...]  # the results that get a gradient
    backward_reads: tuple[int, ...]  # among the saved tensors and then the upstream gradients
    gradients: tuple[int | None, ...]  # each operand's, among those and then the backward's outputs


class Survey(Record):
    """What running the model showed. A session that has one is a whole model's."""

    recording: str  # digest
    entries: tuple[str, ...]  # the classes of the modules that are compiled
    train: bool = False
    pair: Wiring | None = None  # if it is one operator, with a region for each pass
    is_live: bool = False  # it came from Python, so no file can build it again
    device: str
    on_gpu: bool
    time_us: float  # of the real call: under torch.compile on a GPU, and eager on the CPU
    left: tuple[str, ...] = ()  # what stays with torch, each with its cause


class Region(Record):
    """A part of the model as a problem. Its times are those of one call."""

    name: Annotated[str, Field(pattern=r"^\w[\w-]*$")]  # it names a folder
    key: str  # of its operators and sizes
    span: Span
    phase: Phase
    repeats: float  # its calls in one run of the model
    modules: tuple[str, ...]
    has_parts: bool  # it holds several products, which could be searched apart
    cause: str = ""  # why it cannot be searched
    time_us: float = 0
    floor_us: float = 0
    problem: ProblemSource | None = None
    info: ProblemInfo | None = None
    baseline: PythonSource | None = None  # what torch runs, if the problem has to spell that out
    pattern: str = ""  # as JSON, with the problem's name for each of its inputs


class Cut(Record):
    """The regions that the model is cut into now, and the user's wishes for them."""

    names: tuple[str, ...] = ()
    skipped: frozenset[str] = frozenset()
    favoured: frozenset[str] = frozenset()


class Recut(Record):
    """Regions to split, and groups of them to merge, by name."""

    split: tuple[str, ...] = ()
    merge: tuple[tuple[str, ...], ...] = ()


class Run(Record):
    """The real call's time by the wall clock, and its peak of GPU memory."""

    time_us: float
    peak_bytes: int | None = None


class Contribution(Record):
    """What a region's best kernel does for the whole model."""

    region: str
    candidate: int
    saved_us: float | None = None  # the time without it, less the time with it
    cause: str = ""  # why it is left out


class Verification(Record):
    """The whole model with the kernels in it, beside eager torch and torch.compile."""

    device: str
    on_gpu: bool
    eager: Run
    compiled: Run  # the faster of its default and reduce-overhead modes
    compiled_mode: str
    ours: Run
    mode: str
    own_error: float  # the original's, against a run in a wider type
    error: float
    # In a short training run, how far our loss and torch.compile's stray from the original's.
    drifts: tuple[float, float] | None = None
    kernels: tuple[Contribution, ...]
    patience: int = 1  # calls of the model before the first kernel was in use

    @property
    def kept(self) -> list[Contribution]:
        return [kernel for kernel in self.kernels if not kernel.cause]

    @property
    def speedup(self) -> float:
        return self.compiled.time_us / self.ours.time_us
