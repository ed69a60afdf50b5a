"""The `bank` command: list, change and share the known good kernels."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltui.app.problems import JudgeOptions, ProblemOptions
from kerneltui.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    ProblemArgument,
    RayOption,
    TeamBankOption,
    with_problem_flags,
)
from kerneltui.cli.printing import print_json, print_table, say
from kerneltui.present.figures import format_count
from kerneltui.present.status import judge_label, result_text
from kerneltui.records.text import printable

if TYPE_CHECKING:
    from kerneltui.app.bank import BankEntry

NameArgument = Annotated[str, typer.Argument(help="As `kerneltui bank` lists it.")]
NamesArgument = Annotated[list[str] | None, typer.Argument(help="Default: all of your own.")]


def register(app: typer.Typer) -> None:
    bank = typer.Typer(help="List, add, remove and share the kernels that seed searches.")
    bank.callback(invoke_without_command=True)(_list_by_default)
    bank.command("list")(list_entries)
    bank.command("import")(import_file)
    for command in (show, with_problem_flags(add), remove, export, share):
        bank.command()(command)
    app.add_typer(bank, name="bank")


def _list_by_default(context: typer.Context, as_json: JsonOption = False) -> None:
    if context.invoked_subcommand is None:
        list_entries(as_json)


def list_entries(as_json: JsonOption = False, team_bank: TeamBankOption = None) -> None:
    """List the bundled kernels, your own, past winners and your team's."""
    from kerneltui.app.bank import user_bank

    bank = user_bank(team_bank)
    entries = bank.entries
    _warn(bank.skipped)
    if as_json:
        fields = {"name", "author", "tuned", "note", "taken_from"}
        print_json(
            [
                e.model_dump(include=fields)
                | {"ops": e.signature.ops, "older_judge": e.is_outdated}
                | {"graph": e.signature.graph and e.signature.graph.digest}
                for e in entries
            ]
        )
    else:
        rows = ((e.name, "bundled" if e.bundled else e.author, _note(e)) for e in entries)
        print_table(("name", "from", "note"), rows)


def show(name: NameArgument, team_bank: TeamBankOption = None) -> None:
    """Print a kernel's file."""
    from kerneltui.app.bank import user_bank
    from kerneltui.plan.source import with_defaults

    entry = user_bank(team_bank).find(name)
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
    from kerneltui.app.bank import remove_kernel

    remove_kernel(name)
    print(printable(f"Removed {name}."))


def export(
    file: Annotated[Path, typer.Argument(help="The file to write, such as bank.jsonl.")],
    names: NamesArgument = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
) -> None:
    """Write kernels to one file, for `bank import`. It holds none of your Python."""
    from kerneltui.app.bank import export_bank

    written = export_bank(file, names or (), force)
    _warn(written.skipped)
    say(f"Wrote {format_count(len(written.entries), 'kernel')} to {file}.")


def import_file(
    path: Annotated[Path, typer.Argument(help="An exported file, or a bank's folder.")],
) -> None:
    """Add the kernels of another bank. Nothing is replaced or run."""
    from kerneltui.app.bank import import_entries

    added, known = import_entries(path)
    _warn(added.skipped)
    lines = [f"Added {entry.name}." for entry in added.entries]
    lines.append(f"Imported {format_count(len(lines), 'kernel')}; the bank already had {known}.")
    say("\n".join(lines))
    raise typer.Exit(1 if added.skipped else 0)


def share(names: NamesArgument = None, team_bank: TeamBankOption = None) -> None:
    """Copy kernels to your team's folder."""
    from kerneltui.app.bank import share_bank

    shared, folder = share_bank(names or (), team_bank)
    _warn(shared.skipped)
    lines = [f"Shared {entry.name}." for entry in shared.entries]
    say("\n".join([*lines, f"{folder} has {format_count(len(lines), 'new kernel')}."]))


def _note(entry: "BankEntry") -> str:
    note = entry.note + judge_label(entry.is_outdated)
    return f"{note} (as {entry.taken_from} says)".lstrip() if entry.taken_from else note


def _warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(printable(sentence), file=sys.stderr)
