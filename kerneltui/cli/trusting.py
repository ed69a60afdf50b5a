"""`trust`: letting a folder's settings file, or a session from elsewhere, choose for you."""

from typing import Annotated

import typer

from kerneltui.cli import completion
from kerneltui.records.text import printable, redact


def register(app: typer.Typer) -> None:
    app.command()(trust)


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
    """Let kerneltui.toml or a copied session choose an address, a command or a higher budget."""
    from kerneltui.engine import configuration, session_trust
    from kerneltui.engine.control import find_session
    from kerneltui.store.session import Session

    name, wishes = session or configuration.FILE_NAME, []
    if session:
        with Session(find_session(session)) as stored:
            if remove:
                session_trust.distrust_session(stored)
            else:
                wishes = session_trust.trust_session(stored)
    elif remove:
        configuration.distrust_file()
    else:
        wishes = configuration.trust_file()
    lines = [f"{name} is no longer trusted." if remove else f"{name} is trusted."]
    print(printable(redact("\n".join([*lines, *(f"It may now {wish}." for wish in wishes)]))))
