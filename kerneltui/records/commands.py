"""Steering: what the screen and the CLI can ask of the engine."""

from typing import Annotated, Any, Literal

from pydantic import Field

from kerneltui.records.base import Record
from kerneltui.records.measurement import TunedValues
from kerneltui.records.model import Region
from kerneltui.records.problem import PythonSource
from kerneltui.records.search import USER, Category, Idea, Original
from kerneltui.records.settings import MAX_COUNT

Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]


class EditIdea(Record):
    """A field that is None stays as it is. An empty hypothesis or category is cleared."""

    do: Literal["edit_idea"] = "edit_idea"
    idea: int
    title: str | None = None
    hypothesis: str | None = None
    category: Category | Literal[""] | None = None


class AddIdea(Record):
    """Add the user's own idea."""

    do: Literal["add_idea"] = "add_idea"
    title: str
    hypothesis: str = ""
    category: Category | None = None
    parent: int | None = None  # any candidate of any round; None: the best


class DropIdea(Record):
    """Give up an idea."""

    do: Literal["drop_idea"] = "drop_idea"
    idea: int


class MoreIdeas(Record):
    """Ask a model for more ideas."""

    do: Literal["more_ideas"] = "more_ideas"
    hint: str = ""
    count: Count | None = None
    parent: int | None = None


class Branch(Record):
    """Have kernels written for an idea."""

    do: Literal["branch"] = "branch"
    idea: int | None = None  # of any round; None: all that are still proposed
    count: Count | None = None
    model: str | None = None


class NextRound(Record):
    """Leave the ideas that are still proposed, and go on to the next round's ideas."""

    do: Literal["next_round"] = "next_round"


class RunRounds(Record):
    """Run more rounds without waiting for the user."""

    do: Literal["run_rounds"] = "run_rounds"
    count: Count | None = None  # None: to the end


class Pause(Record):
    """Start no new work."""

    do: Literal["pause"] = "pause"


class Resume(Record):
    """Go on after a pause."""

    do: Literal["resume"] = "resume"


class Cancel(Record):
    """Abandon the calls and the judging in flight, and pause."""

    do: Literal["cancel"] = "cancel"


class Stop(Record):
    """End the engine."""

    do: Literal["stop"] = "stop"
    when_idle: bool = False  # first finish all that can be done now


class Pin(Record):
    """Keep a candidate among the seeds, or release it."""

    do: Literal["pin"] = "pin"
    candidate: int
    pinned: bool = True


class SetNote(Record):
    """Set the note that goes into every later prompt."""

    do: Literal["set_note"] = "set_note"
    note: str


class ChangeSettings(Record):
    """Change some of the search's settings."""

    do: Literal["change_settings"] = "change_settings"
    changes: dict[str, Any]  # fields of Settings


class AddKernel(Record):
    """A seed from a file or the bank or, with a parent, the user's edit of that candidate."""

    do: Literal["add_kernel"] = "add_kernel"
    source: str
    name: str = ""
    parent: int | None = None
    tuned: TunedValues = {}


class PortKernel(Record):
    """Have a model port the user's own code."""

    do: Literal["port_kernel"] = "port_kernel"
    original: Original
    baseline: PythonSource | None = None  # the same code, to be run, unless the search has one

    def idea(self, number: int, round: int, has_baseline: bool) -> Idea:
        original = self.original
        if has_baseline:
            original = original.model_copy(update={"obstacle": "the search has another"})
        title = f"Port {original.main}"
        return Idea(
            id=number, round=round, parent=None, title=title, author=USER, original=original
        )


class SetBaseline(Record):
    """Set or remove the user's own baseline."""

    do: Literal["set_baseline"] = "set_baseline"
    source: PythonSource | None  # None removes it


class Tune(Record):
    """Search a candidate's tunable macros."""

    do: Literal["tune"] = "tune"
    candidate: int


class Repair(Record):
    """Ask a model to mend a failed candidate."""

    do: Literal["repair"] = "repair"
    candidate: int
    model: str | None = None


class TakeProfile(Record):
    """Profile a candidate with Nsight Compute."""

    do: Literal["profile"] = "profile"
    candidate: int


class ChangeRegions(Record):
    """For a whole model. The names are those after any change of its regions."""

    do: Literal["change_regions"] = "change_regions"
    regions: tuple[Region, ...] | None = None  # all of them, after a split or a merge
    skip: tuple[str, ...] = ()
    favour: tuple[str, ...] = ()
    restore: tuple[str, ...] = ()


Command = Annotated[
    EditIdea
    | AddIdea
    | DropIdea
    | MoreIdeas
    | Branch
    | NextRound
    | RunRounds
    | Pause
    | Resume
    | Cancel
    | Stop
    | Pin
    | SetNote
    | ChangeSettings
    | AddKernel
    | PortKernel
    | SetBaseline
    | Tune
    | Repair
    | TakeProfile
    | ChangeRegions,
    Field(discriminator="do"),
]
