"""The arguments and flags that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from kerneltui.cli import completion
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Precision
from kerneltui.records.problem import ProblemSource

ProblemArgument = Annotated[
    str,
    typer.Argument(
        metavar="PROBLEM",
        help="A file in KernelBench's format, or a bundled name.",
        autocompletion=completion.problems,
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a constant of the problem."),
]
EvalOption = Annotated[
    bool, typer.Option("--eval", help="Run the module in eval mode instead of as it is built.")
]
IgnoreNanOption = Annotated[
    bool,
    typer.Option(
        "--ignore-nan", help="Let a kernel turn a NaN into a number where torch passes it on."
    ),
]
DynamicOption = Annotated[
    list[str] | None,
    typer.Option(
        "--dynamic",
        metavar="NAME=LOW..HIGH",
        help="One constant of the problem that a single kernel must serve over this whole range.",
    ),
]
SizesOption = Annotated[
    str | None,
    typer.Option(
        "--sizes",
        metavar="N,N,...",
        help="The sizes of the range that are timed. Kernels are ranked by the geometric mean.",
    ),
]
BaselineOption = Annotated[
    Path | None,
    typer.Option(
        "--baseline",
        metavar="FILE.py",
        help="Your present best, a ModelNew, as the mark to beat. Like the problem, it is run as "
        "your own trusted code, and a search shows it to the models.",
    ),
]
DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="cuda[:N,...|:all]|cpu",
        autocompletion=completion.devices,
        help="Default: a GPU if there is one. cuda:0,1 or cuda:all runs a judge on each of several "
        "like cards. cpu is the emulator, which runs kernels as host code, confined where "
        "seccomp works. It runs model-written ones only if you ask for it here.",
    ),
]
RayOption = Annotated[
    str | None,
    typer.Option(
        "--ray",
        metavar="ADDRESS",
        help="Judge on an existing Ray cluster: HOST:PORT, ray://HOST:PORT or auto. "
        "off goes back to this machine.",
    ),
]
PrecisionOption = Annotated[
    Precision | None,
    typer.Option("--precision", help="How exact a kernel must be. Default: as exact as torch."),
]
CompileOption = Annotated[
    CompileMode | None,
    typer.Option(
        "--compile",
        help="Which torch.compile baselines to measure on a GPU. Unless given: default, and in "
        "bench max-autotune.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]


def problem_from(
    name: str,
    overrides: Sequence[str] | None,
    eval_mode: bool,
    dynamic: Sequence[str] | None,
    sizes: str | None,
    ignore_nan: bool = False,
) -> ProblemSource:
    """The problem as the flags above shape it."""
    from kerneltui.problem.source import read_problem

    return read_problem(name, overrides or (), eval_mode, one_range(dynamic), sizes, ignore_nan)


def one_range(dynamic: Sequence[str] | None) -> str | None:
    if dynamic and len(dynamic) > 1:
        raise UserError(
            f"Only one constant can be dynamic, and --dynamic names {' and '.join(dynamic)}. Fix "
            "the others with --set, or fold them into one, as batch and length into tokens."
        )
    return dynamic[0] if dynamic else None
