"""Every steering action of the workbench, as a command for scripts."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from kerneltui.cli.options import (
    Flags,
    JsonOption,
    SessionArgument,
    keyword,
    shown_as,
    with_setting_flags,
)
from kerneltui.records import commands
from kerneltui.records.commands import Command
from kerneltui.records.errors import UserError
from kerneltui.records.search import Category
from kerneltui.records.settings import MAX_COUNT
from kerneltui.records.text import printable

IdeaArgument = Annotated[int, typer.Argument(metavar="IDEA", help="An idea's id.")]
CandidateArgument = Annotated[int, typer.Argument(metavar="CANDIDATE", help="A candidate's id.")]
ParentOption = Annotated[
    int | None, typer.Option(metavar="CANDIDATE", help="Of any round. Default: the best.")
]
HypothesisOption = Annotated[str | None, typer.Option(help="What to change, how, and why.")]
CategoryOption = Annotated[Literal[Category, "none"] | None, typer.Option(help="What it is about.")]
CountOption = Annotated[
    int | None, typer.Option(min=1, max=MAX_COUNT, help="How many. Default: as the session is set.")
]
ModelOption = Annotated[str | None, typer.Option(metavar="SPEC", help="The model that writes it.")]
StartOption = Annotated[
    bool,
    typer.Option(help="Start a detached engine for the work, or leave it for `step` or `resume`."),
]


def register(app: typer.Typer) -> None:
    ideas = typer.Typer(help="Add, edit or drop an idea, or ask for more.", no_args_is_help=True)
    app.add_typer(ideas, name="idea")
    for_ideas = (add_idea, edit_idea, drop_idea, more_ideas)
    for_rounds = (branch, next_round, auto, pause, cancel, pin, note, with_setting_flags(configure))
    for build in (*for_ideas, *for_rounds, baseline, tune, repair, profile):
        group = ideas if build in for_ideas else app
        group.command(build.__name__.partition("_")[0])(_sending(build))
    app.command()(seed)


def _sending(build: Callable[..., Command]) -> Callable[..., None]:
    """Each function below builds a command. This adds SESSION, --start and --json, and sends it."""

    def command(session: str, as_json: bool, start: bool = False, **arguments: Any) -> None:
        _send(session, build(**arguments), as_json, start)

    parameters = [keyword("session", SessionArgument), *signature(build).parameters.values()]
    if build not in (add_idea, edit_idea, drop_idea, pause, cancel, pin, note):  # they make no work
        parameters.append(keyword("start", StartOption, True))
    return shown_as(build, [*parameters, keyword("as_json", JsonOption, False)], command)


def add_idea(
    title: Annotated[str, typer.Argument(help="The idea in a line.")],
    hypothesis: HypothesisOption = None,
    category: CategoryOption = None,
    parent: ParentOption = None,
) -> Command:
    """Add your own idea to the current round."""
    return commands.AddIdea(
        title=title,
        hypothesis=hypothesis or "",
        category=None if category == "none" else category,
        parent=parent,
    )


def edit_idea(
    idea: IdeaArgument,
    title: Annotated[str | None, typer.Option(help="The idea in a line.")] = None,
    hypothesis: HypothesisOption = None,
    category: CategoryOption = None,
) -> Command:
    """Change an idea. If it is already branched, the edit becomes a new idea."""
    if title is None and hypothesis is None and category is None:
        raise UserError("Nothing to change: give --title, --hypothesis or --category.")
    return commands.EditIdea(
        idea=idea,
        title=title,
        hypothesis=hypothesis,
        category="" if category == "none" else category,
    )


def drop_idea(idea: IdeaArgument) -> Command:
    """Set an idea aside. Later prompts list it as rejected."""
    return commands.DropIdea(idea=idea)


def more_ideas(
    hint: Annotated[str, typer.Option(help="What they should be about.")] = "",
    count: CountOption = None,
    parent: ParentOption = None,
) -> Command:
    """Ask for more ideas."""
    return commands.MoreIdeas(hint=hint, count=count, parent=parent)


def branch(
    idea: Annotated[int | None, typer.Argument(help="Default: all that are proposed.")] = None,
    count: CountOption = None,
    model: ModelOption = None,
) -> Command:
    """Have an idea of any round written as several candidates."""
    return commands.Branch(idea=idea, count=count, model=model)


def next_round() -> Command:
    """Leave the ideas that are still proposed, and go on to the next round."""
    return commands.NextRound()


def auto(
    rounds: Annotated[
        int | None, typer.Argument(min=1, max=MAX_COUNT, help="Default: to the end.")
    ] = None,
) -> Command:
    """Run some rounds unattended."""
    return commands.RunRounds(count=rounds)


def pause() -> Command:
    """Start nothing new. What is in flight finishes."""
    return commands.Pause()


def cancel() -> Command:
    """Abandon the work in flight, and pause."""
    return commands.Cancel()


def pin(
    candidate: CandidateArgument,
    remove: Annotated[bool, typer.Option("--remove", help="Unpin it.")] = False,
) -> Command:
    """Make a candidate a seed of every later round, even a slower one."""
    return commands.Pin(candidate=candidate, pinned=not remove)


def note(
    text: Annotated[str, typer.Argument(help="What every model should keep in mind.")],
) -> Command:
    """Set a standing note for all later prompts. An empty one clears it."""
    return commands.SetNote(note=text)


def configure(flags: Flags) -> Command:
    """Change a session's settings, such as its budget."""
    if not flags:
        raise UserError("Nothing to change: give a flag, such as --budget-usd 10.")
    return commands.ChangeSettings(changes=flags)


def baseline(
    file: Annotated[Path | None, typer.Argument(help="A Python file with a ModelNew.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Go on without one.")] = False,
) -> Command:
    """Make your present best the time to beat. It is run, and shown to the models."""
    from kerneltui.app.problems import read_baseline

    if (file is None) != remove:
        raise UserError("Give either a Python file with a ModelNew, or --remove.")
    return commands.SetBaseline(source=file and read_baseline(file))


def tune(candidate: CandidateArgument) -> Command:
    """Search a candidate's tunables. A faster point becomes its child."""
    return commands.Tune(candidate=candidate)


def repair(candidate: CandidateArgument, model: ModelOption = None) -> Command:
    """Ask a model to mend a candidate that failed."""
    return commands.Repair(candidate=candidate, model=model)


def profile(candidate: CandidateArgument) -> Command:
    """Take Nsight Compute's main counters for a candidate."""
    return commands.TakeProfile(candidate=candidate)


def seed(
    session: SessionArgument,
    kernel: Annotated[str, typer.Argument(help="A .cu or .py file, or a name in the bank.")],
    parent: Annotated[
        int | None, typer.Option(metavar="CANDIDATE", help="The one that it is an edit of.")
    ] = None,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Have a kernel of your own, or one from the bank, judged or ported in this search."""
    from kerneltui.app.bank import seed_command, session_bank
    from kerneltui.app.sessions import read_session

    file = Path(kernel)
    with read_session(session) as stored:
        entries = [] if file.is_file() else session_bank(stored).entries
        entry = next((entry for entry in entries if entry.name == kernel), None)
        if not (entry or file.exists()):
            raise UserError(
                f"{kernel} is neither a file nor in the bank. `kerneltui bank` lists that."
            )
        command = seed_command(entry or file, stored.origin.info, parent)
    _send(session, command, as_json, start)


def _send(session: str, command: Command, as_json: bool, start: bool = False) -> None:
    from kerneltui.app.control import send
    from kerneltui.app.sessions import find_session

    receipt = send(find_session(session), command, wake=start)
    if receipt.refused:
        raise UserError(receipt.message)
    fields = {"message", "ideas", "candidates"}
    print(receipt.model_dump_json(include=fields) if as_json else printable(receipt.message))
