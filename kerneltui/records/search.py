"""What a search is made of. Long texts are kept apart, and named here by their digest."""

from enum import StrEnum
from typing import Literal

from kerneltui.records.base import Record
from kerneltui.records.measurement import CompileMode, Measurement, Profile, TunedValues
from kerneltui.records.problem import ProblemInfo, ProblemSource, PythonSource

Category = Literal["memory", "async", "precision", "compute", "occupancy", "control"]
CallKind = Literal["ideas", "code", "repair"]
JobKind = Literal["tune", "profile"]

# Any other author is a model's spec, such as "openai:NAME" or "mailbox".
USER = "user"
TUNER = "tuner"
BANK = "bank"


class Origin(Record):
    """A session's first record: its problem."""

    id: str
    created: float
    problem: ProblemSource
    info: ProblemInfo  # at full size, whatever the device


class Round(Record):
    """One round, and the candidates that it starts from."""

    number: int
    seeds: tuple[int, ...] = ()
    finished: bool = False


class Original(PythonSource):
    """The user's own CUDA or Triton code, as a model is shown it to port it. It is never run."""

    sent: str  # a sentence on how much of the user's files this is
    obstacle: str = ""  # why it did not become the baseline


class Idea(Record):
    """An optimisation in plain language, which branches into kernels."""

    id: int
    round: int
    parent: int | None  # the candidate that it would improve; None in round 0
    title: str
    category: Category | None = None
    hypothesis: str = ""
    author: str
    edited: bool = False  # by the user
    state: Literal["proposed", "branched", "dropped"] = "proposed"
    original: Original | None = None  # the idea is to port this


class Usage(Record):
    """Tokens and dollars."""

    input_tokens: int = 0
    output_tokens: int = 0  # reasoning included
    usd: float | None = 0.0  # None: the price is unknown

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Call(Record):
    """One request to a model."""

    id: int
    kind: CallKind
    round: int
    model: str
    idea: int | None = None
    parent: int | None = None  # the seed, or the candidate to repair
    prompt: str  # digest
    reply: str | None = None  # digest
    state: Literal["pending", "answered", "failed", "cancelled"] = "pending"
    error: str = ""
    usage: Usage = Usage()
    count: int = 1  # ideas asked for
    # The worst case of each try that began and did not end. It counts against the budget.
    reserved: Usage = Usage()
    reply_tokens: int = 0  # of its longest try, whole or cut, with the reasoning; 0: not known
    retry_of: int | None = None  # the first call for this branch, if its edits did not apply


class Candidate(Record):
    """One kernel's source and tuned macros, and where it came from."""

    id: int
    round: int
    idea: int | None
    parent: int | None
    author: str
    name: str = ""  # a file's name, if it came from one
    source: str  # digest
    tuned: TunedValues = {}
    call: int | None = None


class Judgement(Record):
    """A candidate's measurement."""

    candidate: int
    measurement: Measurement


class Baseline(Record):
    """The user's present best, a `ModelNew`. It takes the place of any earlier one."""

    id: int
    source: PythonSource | None  # None: the user removed it


class BaselineJudgement(Record):
    """The measurement of the user's baseline."""

    baseline: int
    measurement: Measurement


class Profiled(Record):
    """A candidate's profile."""

    candidate: int
    profile: Profile


class Job(Record):
    """Work on the device beyond a candidate's verdict."""

    id: int
    kind: JobKind
    candidate: int
    done: bool = False
    outcome: str = ""


class Compared(Record):
    """A try at timing torch.compile that left a time missing. The setup holds the rest."""

    setup: str  # its key
    mode: CompileMode


class Steering(Record):
    """The user's standing orders."""

    unattended_through: int = -1  # ideas of rounds up to this one branch without being asked
    reviewed_through: int = -1  # rounds up to this one do not wait for their proposed ideas
    insist_through: int = 0  # up to this round, a target, the floor or a plateau stops nothing
    paused: bool = False
    fault: str = ""  # why the engine paused itself
    pinned: tuple[int, ...] = ()
    note: str = ""  # goes into every later prompt


class State(StrEnum):
    """What a search is doing."""

    NEW = "new"
    RUNNING = "running"
    REVIEW = "review"  # ideas are written and wait for the user
    WAITING = "waiting"  # for mailbox replies or a GPU
    PAUSED = "paused"  # by the user, or by a fault that the user must mend
    STOPPED = "stopped"
    DONE = "done"
    FAILED = "failed"


class Status(Record):
    """A search's state, and the reason for it."""

    state: State = State.NEW
    reason: str = ""  # what is awaited, or why it ended


class Receipt(Record):
    """A command was carried out or refused. It keeps a command from being carried out twice."""

    command: str  # its id
    message: str = ""
    refused: bool = False
    ideas: tuple[int, ...] = ()  # that it made
    candidates: tuple[int, ...] = ()
