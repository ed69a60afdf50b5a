"""The arguments and flags that several commands share."""

from typing import Annotated

import typer

from kerneltui.records.measurement import CompileMode, Precision

ProblemArgument = Annotated[
    str,
    typer.Argument(metavar="PROBLEM", help="A file in KernelBench's format, or a bundled name."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a constant of the problem."),
]
EvalOption = Annotated[
    bool, typer.Option("--eval", help="Run the module in eval mode instead of as it is built.")
]
DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="cuda[:N]|cpu",
        help="Default: a GPU if there is one. cpu is the emulator, which runs kernels as host code "
        "with your rights, so it runs model-written ones only if you ask for it here.",
    ),
]
PrecisionOption = Annotated[
    Precision | None,
    typer.Option("--precision", help="How exact a kernel must be. Default: as exact as torch."),
]
CompileOption = Annotated[
    CompileMode | None,
    typer.Option("--compile", help="Which torch.compile baselines to measure on a GPU."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
