"""The `optimize` command, and how a whole model's session is printed."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kerneltui.app.problems import ProblemOptions
from kerneltui.cli import completion
from kerneltui.cli.options import Flags, JsonOption, with_problem_flags, with_setting_flags
from kerneltui.cli.printing import say
from kerneltui.cli.searching import (
    DetachOption,
    HeadlessOption,
    ReviewOption,
    SessionOption,
    carry_on,
    prepare,
)
from kerneltui.records.choices import Task
from kerneltui.records.errors import UserError


def _names(flag: str, text: str, metavar: str = "REGION") -> typer.models.OptionInfo:
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.")  # type: ignore[no-any-return]


def register(app: typer.Typer) -> None:
    app.command()(with_setting_flags(with_problem_flags(optimize)))


def optimize(
    options: ProblemOptions,
    flags: Flags,
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A problem file, hf:NAME_OR_FOLDER, a bundled model, or a session to go on with.",
            autocompletion=completion.sessions_or_problems,
        ),
    ],
    only_list: Annotated[
        bool, typer.Option("--list", help="List the regions, and search nothing.")
    ] = False,
    train: Annotated[bool, typer.Option("--train", help="Add the backward pass.")] = False,
    skip: Annotated[list[str] | None, _names("--skip", "Leave a region to torch.")] = None,
    favour: Annotated[list[str] | None, _names("--favour", "Give a region more budget.")] = None,
    restore: Annotated[list[str] | None, _names("--restore", "Undo --skip or --favour.")] = None,
    split: Annotated[list[str] | None, _names("--split", "Search a region's parts.")] = None,
    merge: Annotated[list[str] | None, _names("--merge", "Join neighbours.", "REGION,...")] = None,
    task: Annotated[Task | None, typer.Option(help="For hf:. Default: decode.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="N[..N]", help="For hf:.")] = None,
    length: Annotated[
        str | None, typer.Option(metavar="N[..N]", help="For hf: the prompt's tokens.")
    ] = None,
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="For hf: load only its config.")
    ] = False,
    session: SessionOption = None,
    headless: HeadlessOption = False,
    detach: DetachOption = False,
    review: ReviewOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make a whole model faster, with no change to its code."""
    from kerneltui.app.control import send
    from kerneltui.app.model.create import HUB, HubOptions, new_optimization, read_model
    from kerneltui.app.model.regions import change_regions
    from kerneltui.app.sessions import find_model
    from kerneltui.cli.show import print_session
    from kerneltui.records.commands import Resume, RunRounds
    from kerneltui.records.model import Recut
    from kerneltui.store.session import Session

    hub = HubOptions(task, batch, length, random_weights)
    if folder := find_model(model):
        if session or train or (options, hub) != (ProblemOptions(), HubOptions()):
            raise UserError(
                f"{folder} keeps the call that it recorded. For another, name its file."
            )
        folder = prepare(str(folder), flags)
    else:
        if train and model.startswith(HUB):
            hub = HubOptions(task or Task.TRAIN, batch, length, random_weights)
        source = read_model(model, options, hub)
        print(f"Recording {model} under torch.compile...", file=sys.stderr)
        folder = new_optimization(source, flags, session, train or task is Task.TRAIN)
        say(f"Created {folder}.", as_json)
    if skip or favour or restore or split or merge:
        groups = tuple(tuple(names.split(",")) for names in merge or ())
        change = Recut(split=tuple(split or ()), merge=groups)
        say(change_regions(folder, change, skip or (), favour or (), restore or ()), as_json)
    if only_list:
        with Session(folder) as stored:
            print_session(stored, as_json=as_json)
        say(f"Search them with `kerneltui optimize {folder}`.", as_json)
    else:
        send(folder, Resume() if review else RunRounds(), wake=False)
        carry_on(Path(folder), headless, detach, review, as_json)
