"""The commands that list, show, stop and trust sessions."""

import time
from pathlib import Path
from typing import Annotated

import typer

from kerneltui.cli import completion
from kerneltui.cli.options import JsonOption, SessionArgument
from kerneltui.cli.printing import print_json, print_table, say
from kerneltui.present.figures import format_time
from kerneltui.present.status import judge_label
from kerneltui.records.errors import UserError


def register(app: typer.Typer) -> None:
    for command in (ls, show, stop, trust):
        app.command()(command)


def ls(
    folder: Annotated[
        Path | None, typer.Argument(help="Where the sessions are. Default: sessions.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the sessions, newest first, and then the examples."""
    from dataclasses import asdict

    from kerneltui.app.sessions import list_examples, list_sessions

    if folder and not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Check the path.")
    summaries = list_sessions(folder) if folder else [*list_sessions(), *list_examples()]
    if as_json:
        print_json([{**asdict(summary), "folder": str(summary.folder)} for summary in summaries])
    elif not summaries:
        print("There are no sessions here. Start one with `kerneltui run softmax`.")
    else:
        rows = (
            (
                s.folder.name if s.example else s.folder,
                "example" if s.example else time.strftime("%F %R", time.localtime(s.modified)),
                s.state if s.problem else "unreadable",
                s.round,
                s.candidates,
                format_time(s.time_us),
                s.lead + judge_label(s.older_judge),
                s.device if s.problem else s.reason,
            )
            for s in summaries
        )
        print_table(
            ("session", "changed", "state", "round", "kernels", "best", "speed-up", "device"), rows
        )


def show(
    session: SessionArgument,
    candidate: Annotated[
        str | None, typer.Option(metavar="ID|best", help="Print this candidate's file.")
    ] = None,
    call: Annotated[
        int | None, typer.Option(metavar="ID", help="Print this call's prompt and reply.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a session's ideas, candidates and state. Runs none of its code."""
    from kerneltui.app.sessions import read_session
    from kerneltui.cli.show import print_call, print_candidate, print_session

    if candidate is not None and call is not None:
        raise UserError("Give --candidate or --call, not both.")
    with read_session(session) as stored:
        if candidate is not None:
            print_candidate(stored, candidate, as_json)
        elif call is not None:
            print_call(stored, call, as_json)
        else:
            print_session(stored, as_json=as_json)


def stop(
    session: Annotated[
        str | None,
        typer.Argument(
            help="A session's folder, or its name in `ls`.", autocompletion=completion.sessions
        ),
    ] = None,
    warm: Annotated[
        bool, typer.Option("--warm", help="End the judge that `check` has left ready.")
    ] = False,
) -> None:
    """End a session's engine and its workers. Nothing is lost."""
    if warm:
        from kerneltui.app.problems import stop_warm_judges

        print("Stopped the warm judge." if stop_warm_judges() else "No judge is warm.")
    if session is None:
        if not warm:
            raise UserError("Name the session to stop, or pass --warm for the judge of `check`.")
        return
    from kerneltui.app import control
    from kerneltui.app.sessions import find_session

    folder = find_session(session, or_suite=True)
    print(f"Stopped {folder}." if control.stop(folder) else f"{folder} has no engine running.")


def trust(
    session: Annotated[
        str | None,
        typer.Argument(
            help="Default: the kerneltui.toml in this folder, until it is changed.",
            autocompletion=completion.sessions,
        ),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take your trust back.")] = False,
) -> None:
    """Let kerneltui.toml or a copied session choose an address, a folder, a command or a budget."""
    from kerneltui.app.control import set_trust
    from kerneltui.app.sessions import find_session

    name = session or "kerneltui.toml"
    wishes = set_trust(find_session(session) if session else None, not remove)
    lines = [f"{name} is no longer trusted." if remove else f"{name} is trusted."]
    say("\n".join([*lines, *(f"It may now {wish}." for wish in wishes)]))
