"""The commands that start a search or carry one on: run, new, step, resume and open."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from kerneltui.app.problems import ProblemOptions, reusing_imports
from kerneltui.cli.options import (
    BaselineOption,
    DeviceOption,
    Flags,
    JsonOption,
    ProblemArgument,
    RayOption,
    SessionArgument,
    with_problem_flags,
    with_setting_flags,
)
from kerneltui.cli.printing import print_json, say
from kerneltui.cli.sessions import ls, show
from kerneltui.records.choices import Save
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource
from kerneltui.records.text import printable
from kerneltui.store.folder import is_session

SessionOption = Annotated[
    Path | None,
    typer.Option("--session", metavar="DIR", help="Where to keep it. Default: sessions/NAME-N."),
]
SeedFileOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--seed-file",
        metavar="FILE",
        help="A kernel with a plan, or CUDA or Triton code to port. Repeatable.",
    ),
]
HeadlessOption = Annotated[
    bool,
    typer.Option("--headless", help="Run to the end with no screen. Implied with no terminal."),
]
DetachOption = Annotated[
    bool, typer.Option("--detach", help="Run to the end in the background, and return at once.")
]
ReviewOption = Annotated[
    bool, typer.Option("--review", help="With no screen, stop when there are ideas to review.")
]


def register(app: typer.Typer) -> None:
    for command in (with_problem_flags(run), with_problem_flags(new), step, resume):
        app.command()(with_setting_flags(command))
    app.command("open")(open_session)


def run(
    options: ProblemOptions,
    flags: Flags,
    problem: ProblemArgument,
    session: SessionOption = None,
    seed_file: SeedFileOption = None,
    baseline: BaselineOption = None,
    train: Annotated[
        bool, typer.Option("--train", help="Search a forward and a backward kernel.")
    ] = False,
    save: Annotated[
        Save | None, typer.Option(help="What --train keeps between them. Default: products.")
    ] = None,
    headless: HeadlessOption = False,
    detach: DetachOption = False,
    review: ReviewOption = False,
    as_json: JsonOption = False,
) -> None:
    """Start a search and open it. A folder of problems is searched as a suite."""
    from kerneltui.app.suite import is_suite

    if train and (seed_file or baseline or is_suite(problem)):
        raise UserError("--train takes one problem, and no --seed-file or --baseline.")
    if save and not train:
        raise UserError("--save needs --train.")
    if train:
        from kerneltui.app.model.create import new_pair

        folder = new_pair(options.read(problem), flags, session, save)
        carry_on(folder, headless, detach, review, as_json)
        return
    if is_suite(problem):
        if seed_file or baseline or review:
            raise UserError("A suite does not take --seed-file, --baseline or --review.")
        _run_suite(Path(problem), session, options, flags, headless, detach, as_json)
        return
    in_this_process = not detach and _is_headless(headless, as_json)
    with reusing_imports() if in_this_process else nullcontext():
        folder = _create(options.read(problem), session, flags, seed_file, baseline)
        carry_on(folder, headless, detach, review, as_json)


def new(
    options: ProblemOptions,
    flags: Flags,
    problem: ProblemArgument,
    session: SessionOption = None,
    seed_file: SeedFileOption = None,
    baseline: BaselineOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a session, and start nothing."""
    from kerneltui.cli.headless import announce

    folder = _create(options.read(problem), session, flags, seed_file, baseline)
    announce(folder, f"Created {folder}. Go on with `kerneltui step {folder}`.", as_json)


def step(
    flags: Flags,
    session: SessionArgument,
    review: ReviewOption = False,
    as_json: JsonOption = False,
) -> None:
    """Do all that can be done now, and say what is awaited."""
    from kerneltui.cli.headless import run_headless

    folder = prepare(session, flags)
    run_headless(folder, review=review, waits_for_mail=False, as_json=as_json)


def resume(
    flags: Flags,
    session: SessionArgument,
    headless: HeadlessOption = False,
    detach: DetachOption = False,
    review: ReviewOption = False,
    as_json: JsonOption = False,
) -> None:
    """Go on with a search, perhaps with other settings."""
    from kerneltui.app.control import send
    from kerneltui.records.commands import Resume

    folder = prepare(session, flags)
    send(folder, Resume(), wake=False)
    carry_on(folder, headless, detach, review, as_json)


def open_session(
    session: SessionArgument,
    device: DeviceOption = None,
    ray: RayOption = None,
    readonly: Annotated[bool, typer.Option("--readonly", help="Watch; change nothing.")] = False,
) -> None:
    """Open a session or a suite in the workbench. Looking runs none of its code."""
    from kerneltui.app.control import choose_device
    from kerneltui.app.sessions import find_session

    folder = find_session(session, or_suite=not (device or ray))
    if readonly and (device or ray):
        raise UserError("--readonly changes nothing, so it cannot take --device or --ray.")
    choose_device(folder, device, ray)
    if has_terminal():
        from kerneltui.tui.app import run_workbench

        run_workbench(folder, readonly=readonly)
    elif is_session(folder):
        show(str(folder))
    else:
        ls(folder)


def _run_suite(
    problems: Path,
    root: Path | None,
    options: ProblemOptions,
    flags: Flags,
    headless: bool,
    detach: bool,
    as_json: bool,
) -> None:
    from kerneltui.app.control import start
    from kerneltui.app.sessions import suite_root
    from kerneltui.app.suite import enlist
    from kerneltui.cli.headless import search_suite

    suite = enlist(problems, root or suite_root(problems), options, flags)
    if detach:
        start(suite.root)
        say(f"Running in the background. Watch it with `kerneltui open {suite.root}`.", as_json)
        if as_json:
            print_json({"session": str(suite.root)})
    elif _is_headless(headless, as_json):
        search_suite(suite, as_json)
    else:
        from kerneltui.tui.app import run_workbench

        start(suite.root)
        run_workbench(suite.root)


def _create(
    source: ProblemSource,
    folder: Path | None,
    flags: Flags,
    seeds: list[Path] | None,
    baseline: Path | None,
) -> Path:
    from kerneltui.app.create import new_search

    if has_terminal():
        print(f"Tracing {printable(source.name)}...", file=sys.stderr)
    return new_search(source, flags, folder, seeds or (), baseline)


def prepare(session: str, flags: Flags) -> Path:
    from kerneltui.app import run
    from kerneltui.app.sessions import find_session

    named = find_session(session)
    if (folder := run.prepare(named, flags)) != named:
        print(f"Examples are never changed: going on in a copy, {folder}.", file=sys.stderr)
    return folder


def carry_on(folder: Path, headless: bool, detach: bool, review: bool, as_json: bool) -> None:
    from kerneltui.app.control import send, start
    from kerneltui.cli.headless import announce, run_headless
    from kerneltui.records.commands import Resume, RunRounds

    if detach:
        send(folder, Resume() if review else RunRounds())
        message = f"Running in the background. Watch it with `kerneltui open {folder}`."
        announce(folder, message, as_json)
    elif _is_headless(headless, as_json):
        run_headless(folder, review=review, waits_for_mail=True, as_json=as_json)
    else:
        from kerneltui.tui.app import run_workbench

        start(folder)
        run_workbench(folder)


def _is_headless(headless: bool, as_json: bool) -> bool:
    return headless or as_json or not has_terminal()


def has_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
