"""The `bank` command: list, print, add and remove known good kernels."""

from pathlib import Path
from typing import Annotated

import typer

from kerneltui.cli.options import (
    DeviceOption,
    DynamicOption,
    EvalOption,
    IgnoreNanOption,
    JsonOption,
    PrecisionOption,
    ProblemArgument,
    RayOption,
    SetOption,
    SizesOption,
    problem_from,
)
from kerneltui.records.text import printable

NameArgument = Annotated[str, typer.Argument(help="As `kerneltui bank` lists it.")]


def register(app: typer.Typer) -> None:
    bank = typer.Typer(help="List, add and remove the kernels that seed searches.")
    bank.callback(invoke_without_command=True)(_list_by_default)
    bank.command("list")(list_entries)
    for command in (show, add, remove):
        bank.command()(command)
    app.add_typer(bank, name="bank")


def _list_by_default(context: typer.Context, as_json: JsonOption = False) -> None:
    if context.invoked_subcommand is None:
        list_entries(as_json)


def list_entries(as_json: JsonOption = False) -> None:
    """List the bundled kernels, your own, and past winners."""
    from kerneltui.cli.printing import print_json, print_table
    from kerneltui.engine.bank import bank_entries
    from kerneltui.present.status import judge_label

    entries = bank_entries()
    if as_json:
        fields = {"name", "author", "tuned", "note"}
        print_json(
            [
                {
                    **e.model_dump(include=fields),
                    "ops": e.signature.ops,
                    "older_judge": e.is_outdated,
                }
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
    from kerneltui.engine.bank import find_entry
    from kerneltui.plan.source import with_defaults

    entry = find_entry(name)
    print(printable(with_defaults(entry.source, entry.tuned)[0]).rstrip("\n"))


def add(
    problem: ProblemArgument,
    file: Annotated[Path, typer.Argument(help="A candidate for that problem.")],
    name: Annotated[str | None, typer.Option(help="Default: PROBLEM/FILE.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a kernel of that name.")] = False,
    overrides: SetOption = None,
    eval_mode: EvalOption = False,
    ignore_nan: IgnoreNanOption = False,
    dynamic: DynamicOption = None,
    sizes: SizesOption = None,
    device: DeviceOption = None,
    ray: RayOption = None,
    precision: PrecisionOption = None,
) -> None:
    """Judge a kernel, and keep it unless it fails."""
    import asyncio

    from kerneltui.cli.tables import describe_result
    from kerneltui.engine.bank import add_entry, check_name
    from kerneltui.engine.winners import vetted_entry
    from kerneltui.judge.opening import open_judge
    from kerneltui.plan.source import read_candidate

    source = problem_from(problem, overrides, eval_mode, dynamic, sizes, ignore_nan)
    name = name or f"{source.name}/{file.stem}"
    kernel, judge = read_candidate(file), open_judge(source, device or "auto", precision, ray=ray)
    check_name(name, kernel, force)
    measurement, entry = asyncio.run(vetted_entry(name, kernel, judge))
    if entry is None:
        print(printable(f"Not added. {describe_result(measurement)}"))
        raise typer.Exit(1)
    add_entry(entry, replace=force)
    print(printable(f"Added {name}. {describe_result(measurement)}"))


def remove(name: NameArgument) -> None:
    """Remove one of your own kernels or past winners."""
    from kerneltui.engine.bank import remove_entry

    remove_entry(name)
    print(printable(f"Removed {name}."))
