"""`check` and `describe`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from kerneltui.cli.options import (
    BaselineOption,
    CompileOption,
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
from kerneltui.present.figures import mean_notice
from kerneltui.records.measurement import CompileMode, Verdict
from kerneltui.records.text import printable


def register(app: typer.Typer) -> None:
    app.command()(check)
    app.command()(describe)


def check(
    problem: ProblemArgument,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Kernels (.cu), or KernelBench solutions (.py)."),
    ],
    baseline: BaselineOption = None,
    precision: PrecisionOption = None,
    overrides: SetOption = None,
    eval_mode: EvalOption = False,
    ignore_nan: IgnoreNanOption = False,
    dynamic: DynamicOption = None,
    sizes: SizesOption = None,
    device: DeviceOption = None,
    ray: RayOption = None,
    compile_mode: CompileOption = CompileMode.DEFAULT,
    define: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Choose a tunable's value.")
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Search each [tune] space first.")] = False,
    tune_seconds: Annotated[float, typer.Option(min=0, help="--tune's time for a file.")] = 20,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Also run compute-sanitizer on right kernels.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0.1, metavar="SECONDS", help="For one call. Default: 10, or more if torch is slow."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compile, check and time files. Exits 0 if all are ok, or else 1."""
    import asyncio

    from kerneltui.cli.checking import Check, read_defines
    from kerneltui.engine.baseline import read_baseline
    from kerneltui.judge.opening import open_judge

    source = problem_from(problem, overrides, eval_mode, dynamic, sizes, ignore_nan)
    run = Check(
        open_judge(source, device or "auto", precision, timeout, ray),
        files,
        baseline=read_baseline(baseline) if baseline else None,
        defined=read_defines(define or ()),
        tune_seconds=tune_seconds if tune else None,
        sanitize=sanitize,
    )

    def say(lines: Iterable[str]) -> None:
        for line in () if as_json else lines:
            print(printable(line), flush=True)

    rows = asyncio.run(run.rows(compile_mode or CompileMode.DEFAULT, say))
    for row in rows if as_json else ():
        print(json.dumps(row))
    raise typer.Exit(0 if all(row["verdict"] == Verdict.OK for row in rows) else 1)


def describe(
    problem: ProblemArgument,
    overrides: SetOption = None,
    eval_mode: EvalOption = False,
    dynamic: DynamicOption = None,
    sizes: SizesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a problem's shapes and work, and the names that a plan can use."""
    import asyncio

    from kerneltui.cli.results import described_fields
    from kerneltui.engine import creation
    from kerneltui.plan.names import name_lines

    source = problem_from(problem, overrides, eval_mode, dynamic, sizes)
    info = asyncio.run(creation.describe(source))
    if as_json:
        print(json.dumps({"name": source.name, **described_fields(info)}))
        return
    ops = ", ".join(dict.fromkeys(info.ops)) or "none"
    heading = f"{source.name}: {info.bytes:,} bytes moved, {info.flops:,} FLOPs in products"
    if info.dynamic:
        heading += f", at {info.dynamic.name} = {info.dynamic.high}\n{mean_notice(info.dynamic)}"
    print(printable("\n".join([heading, f"operators: {ops}", "", *name_lines(info)])))
