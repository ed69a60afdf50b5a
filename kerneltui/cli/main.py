"""The `kerneltui` command."""

import gc
import os
import sys
from typing import Annotated

import typer

from kerneltui.cli import (
    bank,
    bench,
    capturing,
    check,
    doctor,
    exporting,
    optimizing,
    reporting,
    searching,
    sessions,
    steering,
)
from kerneltui.cli.help import word_plainly
from kerneltui.cli.printing import fit_encoding
from kerneltui.records.errors import UserError
from kerneltui.records.files import DISK_FAULTS, unwritable
from kerneltui.records.text import printable, redact

EXIT_BAD_USAGE = 2

app = typer.Typer(
    name="kerneltui",
    help="Find CUDA kernels faster than PyTorch's. With no command, opens the workbench.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, keys among them
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (
    optimizing,
    searching,
    sessions,
    check,
    bench,
    capturing,
    exporting,
    reporting,
    doctor,
    steering,
    bank,
):
    commands.register(app)
word_plainly(app)


@app.callback(invoke_without_command=True)
def _workbench(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"kerneltui {metadata.version('kerneltui')}")
        raise typer.Exit
    if context.invoked_subcommand:
        return
    if not searching.has_terminal():
        print(context.get_help())
        return
    from kerneltui.tui.app import run_workbench

    run_workbench(None)


def main() -> None:
    gc.set_threshold(50_000)  # a large session is many objects, and none of them garbage
    fit_encoding()
    try:
        try:
            app(prog_name="kerneltui")
        finally:
            print(end="", flush=True)  # a full disk may show only now
    except UserError as error:
        _refuse(error)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting fails again
        if isinstance(error, BrokenPipeError):  # as under `| head`
            sys.exit(1)
        if error.errno not in DISK_FAULTS:
            raise
        _refuse(unwritable(error.filename or "the output", error.strerror))


def _refuse(error: UserError) -> None:
    print(f"kerneltui: {printable(redact(str(error)))}", file=sys.stderr)
    sys.exit(EXIT_BAD_USAGE)
