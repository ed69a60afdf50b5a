"""What the judge says: of a problem on a device, and of a candidate there."""

import math
from enum import StrEnum

from kerneltui.records.base import Record
from kerneltui.records.card import Card
from kerneltui.records.problem import ProblemInfo, Scalar
from kerneltui.records.sizes import Point

TunedValues = dict[str, Scalar]  # a point of a plan's [tune]; macros left out take their default

# Part of every measurement's key. Raise it when a verdict or a time could come out differently.
JUDGE_VERSION = 4
IGNORED_LABEL = -100  # by torch's losses, unless they are told another
UNSTAMPED = 3  # the last judge that did not store its version


class Verdict(StrEnum):
    """How a candidate fared."""

    OK = "ok"
    WRONG = "wrong"
    COMPILE_ERROR = "compile_error"
    PLAN_ERROR = "plan_error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    NEEDS_GPU = "needs_gpu"
    BAD_PROBLEM = "bad_problem"
    UNJUDGED = "unjudged"

    @property
    def is_decided(self) -> bool:
        """It says something of the kernel, and not only of the problem or the machine."""
        return self not in (Verdict.NEEDS_GPU, Verdict.BAD_PROBLEM, Verdict.UNJUDGED)

    @property
    def blames_kernel(self) -> bool:
        return self.is_decided and self is not Verdict.OK

    @property
    def words(self) -> str:
        return self.replace("_", " ").replace("gpu", "GPU")


class Precision(StrEnum):
    """How exact a kernel must be."""

    FP32 = "fp32"
    TF32 = "tf32"
    FP16 = "fp16"
    BF16 = "bf16"
    PAPER = "paper"


class CompileMode(StrEnum):
    """Which torch.compile baselines are measured."""

    OFF = "off"
    DEFAULT = "default"
    MAX_AUTOTUNE = "max-autotune"


class SizeSetup(Record):
    """One timed point of a dynamic problem."""

    size: Point
    weight: float = 1  # in the geometric mean
    bytes: int
    flops: int
    baselines_us: dict[str, float] = {}
    floor_us: float | None = None
    launch_bound: bool = False
    graph_baselines_us: dict[str, float] = {}


class TorchKernel(Record):
    """A kernel that eager torch launches in a call."""

    name: str
    launches: int
    time_us: float  # of them all


class Setup(Record):
    """A problem, vetted on one device. Times are comparable only within one `key`.

    For a dynamic problem, each time here and in its measurements is a geometric mean over `sizes`.
    """

    key: str  # of the problem, its shapes, the card, the precision and the judge's version
    card: Card
    problem: ProblemInfo  # at the shapes that this device runs
    precision: Precision
    fault: Verdict | None = None  # bad_problem, needs_gpu or unjudged: nothing can be run here
    reason: str = ""
    baselines_us: dict[str, float] = {}  # "eager", "compile", "max-autotune", "eager-tf32", ...
    floor_us: float | None = None
    notes: tuple[str, ...] = ()
    launch_bound: bool = False  # eager torch takes longer to queue its work than the card to do it
    graph_baselines_us: dict[str, float] = {}  # if so, the baselines as CUDA graph replays
    sizes: tuple[SizeSetup, ...] = ()
    by_card: dict[str, "Setup"] = {}  # in a pool: each card's own baselines, by `card_id`
    judge_version: int = UNSTAMPED
    # At the last timed size. None until a search has asked, and empty if the profiler failed.
    eager_kernels: tuple[TorchKernel, ...] | None = None

    @property
    def is_outdated(self) -> bool:
        return self.judge_version < JUDGE_VERSION

    @property
    def weights(self) -> list[float]:
        """Of each timed point, of which a fixed problem has one."""
        return [size.weight for size in self.sizes] or [1]


class Trial(Record):
    """One kind of input that a candidate was given."""

    kind: str
    error: float | None = None  # norm of the difference over norm of the truth
    bound: float | None = None
    skipped: str = ""  # why it proves nothing
    size: Point | None = None  # of a dynamic problem

    @property
    def severity(self) -> float:
        """The share of its bound that it used. Below zero if it proves nothing."""
        if self.skipped or self.error is None:
            return -2 if self.skipped else -1
        return math.inf if math.isnan(self.error) else self.error / (self.bound or 1)


class LaunchReport(Record):
    """One launch's shape, resources and time."""

    kernel: str
    registers: int = 0
    spill_bytes: int = 0
    stack_bytes: int = 0
    shared_bytes: int = 0  # static plus dynamic
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    occupancy: float | None = None  # resident threads over the most that an SM can hold
    time_us: float | None = None  # of all its repeats
    repeats: int = 1  # in a `for` loop
    once: bool = False


class Timing(Record):
    """A time, with its interval."""

    median_us: float
    low_us: float  # a 95% interval of the median
    high_us: float
    samples: int

    def beats(self, other: "Timing") -> bool:
        """Faster by more than the noise. If neither beats the other, they tie."""
        return self.high_us < other.low_us and self.median_us < other.median_us * 0.995


class SizeResult(Record):
    """A candidate at one timed size of a dynamic problem. The fields are as in Measurement."""

    size: Point
    timing: Timing
    baselines_us: dict[str, float] = {}
    gbps: float | None = None
    tflops: float | None = None
    floor_share: float | None = None
    graph_us: float | None = None
    graph_baselines_us: dict[str, float] = {}


class Measurement(Record):
    """A candidate's verdict, with its trials and times."""

    verdict: Verdict
    reason: str = ""
    line: int | None = None  # in the candidate's own file
    setup: str = ""  # Setup.key; empty if it was only compiled
    device: str = ""  # Card.label
    emulated: bool = False
    precision: Precision | None = None  # the class that was asked for
    reached: Precision | None = None  # the strictest class that it met
    trials: tuple[Trial, ...] = ()
    timing: Timing | None = None
    retimed: bool = False  # it looked like a new best, so `timing` is a second, longer run
    baselines_us: dict[str, float] = {}  # interleaved with this candidate
    gbps: float | None = None
    tflops: float | None = None
    floor_share: float | None = None  # the floor over the time
    under_floor: bool = False
    launches: tuple[LaunchReport, ...] = ()
    warnings: tuple[str, ...] = ()
    fingerprint: str = ""  # of the binary and the evaluated plan
    repeat: bool = False  # copied from an earlier candidate with this fingerprint
    once_us: float | None = None  # the `once` launches; in `timing` only at the paper's precision
    graph_us: float | None = None  # as a CUDA graph replay, if the problem is launch-bound
    graph_baselines_us: dict[str, float] = {}
    sizes: tuple[SizeResult, ...] = ()
    card_id: str = ""  # which card of a pool ran it
    by_card: dict[str, "Measurement"] = {}  # the user's baseline, on each card of a pool
    judge_version: int = UNSTAMPED
    scratch_bytes: int | None = None  # extra GPU memory that a call needs while it runs
    packed_bytes: int | None = None  # extra GPU memory that is kept between calls
    # The module's tables that the judge could not vary, and that the kernel was not seen to read.
    assumed: tuple[str, ...] = ()
    # The inputs in which torch ignores IGNORED_LABEL, and the kernel does not.
    assumed_labels: tuple[str, ...] = ()

    @property
    def time_us(self) -> float | None:
        return self.timing.median_us if self.timing else None

    @property
    def speedup(self) -> float | None:
        eager = self.baselines_us.get("eager")
        return eager / self.timing.median_us if eager and self.timing else None

    @property
    def error(self) -> float | None:
        """On the problem's own inputs, or on the kind that it failed."""
        errors = [trial.error for trial in self.trials if trial.error is not None]
        if not errors:
            return None
        return errors[-1] if self.verdict is Verdict.WRONG else errors[0]

    @property
    def is_outdated(self) -> bool:
        """An older judge gave it, which passed some kernels that this one fails."""
        return bool(self.setup) and self.judge_version < JUDGE_VERSION

    @property
    def is_doubtful(self) -> bool:
        """Too fast to believe, or too loosely checked, for anything to learn from it."""
        return self.under_floor or self.precision is Precision.PAPER

    @property
    def worst_trials(self) -> list[Trial]:
        """For each kind of input, the size that came nearest to its bound."""
        by_kind: dict[str, list[Trial]] = {}
        for trial in self.trials:
            by_kind.setdefault(trial.kind, []).append(trial)
        return [max(alike, key=lambda trial: trial.severity) for alike in by_kind.values()]

    @classmethod
    def awaited(cls) -> "Measurement":
        """What stands in for that of a candidate that still waits for the judge."""
        return cls(verdict=Verdict.UNJUDGED, reason="not judged yet")


class LineStalls(Record):
    """How often Nsight Compute found a kernel's warps waiting at one line of the candidate."""

    kernel: str  # as the plan names it
    line: int | None  # that a header's code was inlined into; None for the compiler's own code
    samples: dict[str, int]  # by Nsight Compute's cause, such as "long_sb"
    opcode: str = ""  # of the instructions that wait most

    @property
    def total(self) -> int:
        return sum(self.samples.values())


class Profile(Record):
    """Nsight Compute's main counters and its stall samples, without the `once` launches."""

    counters: tuple[tuple[str, dict[str, str]], ...] = ()  # a kernel's name, label -> value
    unavailable: str = ""  # why there are none
    stalls: tuple[LineStalls, ...] = ()
