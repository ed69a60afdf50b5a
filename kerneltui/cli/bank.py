"""The `bank` command: list, print, add and remove known good kernels."""

from pathlib import Path
from typing import Annotated

import typer

from kerneltui.app.problems import JudgeOptions, ProblemOptions
from kerneltui.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    ProblemArgument,
    RayOption,
    with_problem_flags,
)
from kerneltui.cli.printing import print_json, print_table, say
from kerneltui.present.status import judge_label, result_text
from kerneltui.records.text import printable

NameArgument = Annotated[str, typer.Argument(help="As `kerneltui bank` lists it.")]


def register(app: typer.Typer) -> None:
    bank = typer.Typer(help="List, add and remove the kernels that seed searches.")
    bank.callback(invoke_without_command=True)(_list_by_default)
    bank.command("list")(list_entries)
    for command in (show, with_problem_flags(add), remove):
        bank.command()(command)
    app.add_typer(bank, name="bank")


def _list_by_default(context: typer.Context, as_json: JsonOption = False) -> None:
    if context.invoked_subcommand is None:
        list_entries(as_json)


def list_entries(as_json: JsonOption = False) -> None:
    """List the bundled kernels, your own, and past winners."""
    from kerneltui.app.bank import bank_entries

    entries = bank_entries()
    if as_json:
        fields = {"name", "author", "tuned", "note"}
        print_json(
            [
                e.model_dump(include=fields)
                | {"ops": e.signature.ops, "older_judge": e.is_outdated}
                for e in entries
            ]
        )
    else:
        rows = (
            (e.name, "bundled" if e.bundled else e.author, e.note + judge_label(e.is_outdated))
            for e in entries
        )
        print_table(("name", "from", "note"), rows)


def show(name: NameArgument) -> None:
    """Print a kernel's file."""
    from kerneltui.app.bank import find_entry
    from kerneltui.plan.source import with_defaults

    entry = find_entry(name)
    print(printable(with_defaults(entry.source, entry.tuned)[0]).rstrip("\n"))


def add(
    options: ProblemOptions,
    problem: ProblemArgument,
    file: Annotated[Path, typer.Argument(help="A candidate for that problem.")],
    name: Annotated[str | None, typer.Option(help="Default: PROBLEM/FILE.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a kernel of that name.")] = False,
    device: DeviceOption = None,
    ray: RayOption = None,
    precision: PrecisionOption = None,
) -> None:
    """Judge a kernel, and keep it unless it fails."""
    from kerneltui.app.bank import add_kernel

    source = options.read(problem)
    name = name or f"{source.name}/{file.stem}"
    measurement, is_kept = add_kernel(
        name, source, file, JudgeOptions(device, ray, precision), force
    )
    say(f"{f'Added {name}' if is_kept else 'Not added'}. {result_text(measurement)}")
    raise typer.Exit(0 if is_kept else 1)


def remove(name: NameArgument) -> None:
    """Remove one of your own kernels or past winners."""
    from kerneltui.app.bank import remove_entry

    remove_entry(name)
    print(printable(f"Removed {name}."))
