"""Every steering action of the workbench, as a command for scripts."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from kerneltui.cli.options import Flags, JsonOption, SessionArgument, with_setting_flags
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
    for name, command in _IDEA_COMMANDS.items():
        ideas.command(name)(command)
    app.add_typer(ideas, name="idea")
    for name, command in _COMMANDS.items():
        app.command(name)(command)


def add_idea(
    session: SessionArgument,
    title: Annotated[str, typer.Argument(help="The idea in a line.")],
    hypothesis: HypothesisOption = None,
    category: CategoryOption = None,
    parent: ParentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add your own idea to the current round."""
    command = commands.AddIdea(
        title=title,
        hypothesis=hypothesis or "",
        category=None if category == "none" else category,
        parent=parent,
    )
    _send(session, command, as_json)


def edit_idea(
    session: SessionArgument,
    idea: IdeaArgument,
    title: Annotated[str | None, typer.Option(help="The idea in a line.")] = None,
    hypothesis: HypothesisOption = None,
    category: CategoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change an idea. If it is already branched, the edit becomes a new idea."""
    if title is None and hypothesis is None and category is None:
        raise UserError("Nothing to change: give --title, --hypothesis or --category.")
    command = commands.EditIdea(
        idea=idea,
        title=title,
        hypothesis=hypothesis,
        category="" if category == "none" else category,
    )
    _send(session, command, as_json)


def drop_idea(session: SessionArgument, idea: IdeaArgument, as_json: JsonOption = False) -> None:
    """Set an idea aside. Later prompts list it as rejected."""
    _send(session, commands.DropIdea(idea=idea), as_json)


def more_ideas(
    session: SessionArgument,
    hint: Annotated[str, typer.Option(help="What they should be about.")] = "",
    count: CountOption = None,
    parent: ParentOption = None,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Ask for more ideas."""
    _send(session, commands.MoreIdeas(hint=hint, count=count, parent=parent), as_json, start)


def branch(
    session: SessionArgument,
    idea: Annotated[int | None, typer.Argument(help="Default: all that are proposed.")] = None,
    count: CountOption = None,
    model: ModelOption = None,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Have an idea of any round written as several candidates."""
    _send(session, commands.Branch(idea=idea, count=count, model=model), as_json, start)


def next_round(
    session: SessionArgument, start: StartOption = True, as_json: JsonOption = False
) -> None:
    """Leave the ideas that are still proposed, and go on to the next round."""
    _send(session, commands.NextRound(), as_json, start)


def auto(
    session: SessionArgument,
    rounds: Annotated[
        int | None, typer.Argument(min=1, max=MAX_COUNT, help="Default: to the end.")
    ] = None,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Run some rounds unattended."""
    _send(session, commands.RunRounds(count=rounds), as_json, start)


def pause(session: SessionArgument, as_json: JsonOption = False) -> None:
    """Start nothing new. What is in flight finishes."""
    _send(session, commands.Pause(), as_json)


def cancel(session: SessionArgument, as_json: JsonOption = False) -> None:
    """Abandon the work in flight, and pause."""
    _send(session, commands.Cancel(), as_json)


def pin(
    session: SessionArgument,
    candidate: CandidateArgument,
    remove: Annotated[bool, typer.Option("--remove", help="Unpin it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Make a candidate a seed of every later round, even a slower one."""
    _send(session, commands.Pin(candidate=candidate, pinned=not remove), as_json)


def note(
    session: SessionArgument,
    text: Annotated[str, typer.Argument(help="What every model should keep in mind.")],
    as_json: JsonOption = False,
) -> None:
    """Set a standing note for all later prompts. An empty one clears it."""
    _send(session, commands.SetNote(note=text), as_json)


def configure(
    flags: Flags, session: SessionArgument, start: StartOption = True, as_json: JsonOption = False
) -> None:
    """Change a session's settings, such as its budget."""
    if not flags:
        raise UserError("Nothing to change: give a flag, such as --budget-usd 10.")
    _send(session, commands.ChangeSettings(changes=flags), as_json, start)


def seed(
    session: SessionArgument,
    kernel: Annotated[str, typer.Argument(help="A .cu file, or a name in the bank.")],
    parent: Annotated[
        int | None, typer.Option(metavar="CANDIDATE", help="The one that it is an edit of.")
    ] = None,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Have a kernel of your own, or one from the bank, judged in this search."""
    from kerneltui.app.bank import bank_entries, seed_command
    from kerneltui.app.sessions import read_session

    file = Path(kernel)
    entry = next((e for e in bank_entries() if e.name == kernel and not file.is_file()), None)
    if not (entry or file.exists()):
        raise UserError(f"{kernel} is neither a file nor in the bank. `kerneltui bank` lists that.")
    with read_session(session) as stored:
        command = seed_command(entry or file, stored.origin.info, parent)
    _send(session, command, as_json, start)


def baseline(
    session: SessionArgument,
    file: Annotated[Path | None, typer.Argument(help="A Python file with a ModelNew.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Go on without one.")] = False,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Make your present best the time to beat. It is run, and shown to the models."""
    from kerneltui.app.problems import read_baseline

    if (file is None) != remove:
        raise UserError("Give either a Python file with a ModelNew, or --remove.")
    _send(session, commands.SetBaseline(source=file and read_baseline(file)), as_json, start)


def tune(
    session: SessionArgument,
    candidate: CandidateArgument,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Search a candidate's tunables. A faster point becomes its child."""
    _send(session, commands.Tune(candidate=candidate), as_json, start)


def repair(
    session: SessionArgument,
    candidate: CandidateArgument,
    model: ModelOption = None,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Ask a model to mend a candidate that failed."""
    _send(session, commands.Repair(candidate=candidate, model=model), as_json, start)


def profile(
    session: SessionArgument,
    candidate: CandidateArgument,
    start: StartOption = True,
    as_json: JsonOption = False,
) -> None:
    """Take Nsight Compute's main counters for a candidate."""
    _send(session, commands.TakeProfile(candidate=candidate), as_json, start)


def _send(session: str, command: Command, as_json: bool, start: bool = False) -> None:
    from kerneltui.app.control import send
    from kerneltui.app.sessions import find_session

    receipt = send(find_session(session), command, wake=start)
    if receipt.refused:
        raise UserError(receipt.message)
    fields = {"message", "ideas", "candidates"}
    print(receipt.model_dump_json(include=fields) if as_json else printable(receipt.message))


_IDEA_COMMANDS: dict[str, Callable[..., None]] = {
    "add": add_idea,
    "edit": edit_idea,
    "drop": drop_idea,
    "more": more_ideas,
}
_COMMANDS: dict[str, Callable[..., None]] = {
    "branch": branch,
    "next": next_round,
    "auto": auto,
    "pause": pause,
    "cancel": cancel,
    "pin": pin,
    "note": note,
    "configure": with_setting_flags(configure),
    "seed": seed,
    "baseline": baseline,
    "tune": tune,
    "repair": repair,
    "profile": profile,
}
