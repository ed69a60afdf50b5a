"""The arguments and flags that several commands share, each declared once."""

import functools
import inspect
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from kerneltui.app.problems import ProblemOptions
from kerneltui.cli import completion
from kerneltui.llm.endpoint import SPELLINGS
from kerneltui.problem.source import split_assignment
from kerneltui.records.card import KNOWN_GPUS
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Precision, TunedValues
from kerneltui.records.settings import Effort, Settings, Strategy

ProblemArgument = Annotated[
    str,
    typer.Argument(
        metavar="PROBLEM",
        help="A file in KernelBench's format, a folder with a definition.json, or a bundled name.",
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
BaselineOption = Annotated[
    Path | None,
    typer.Option(
        "--baseline",
        metavar="FILE.py",
        help="Your present best, a ModelNew, as the time to beat. Like the problem, it is run as "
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
        "like GPUs. cpu is the emulator, which runs kernels as host code, confined where "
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
TeamBankOption = Annotated[
    str | None,
    typer.Option(
        "--team-bank", metavar="DIR", help="The folder in which a team shares kernels, or off."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
T = TypeVar("T")
Flags = dict[str, Any]  # fields of Settings, only those that were given
SessionArgument = Annotated[
    str,
    typer.Argument(
        metavar="SESSION",
        help="A session's folder, or its name in `ls`.",
        autocompletion=completion.sessions,
    ),
]


def _flag(name: str, kind: Any, text: str, metavar: str | None = None) -> Any:
    default = Settings.model_fields.get(name.removeprefix("--").replace("-", "_"))
    if default and default.default is not None:
        text += f" Default: {default.default}."
    option = typer.Option(name, help=text, metavar=metavar)
    return Annotated[kind | None, option]


_SETTING_FLAGS = {
    "device": DeviceOption,
    "ray": RayOption,
    "for_gpu": _flag(
        "--for-gpu",
        str,
        f"Write and compile kernels for a GPU that is not here: {', '.join(KNOWN_GPUS)}. A GPU of "
        "another architecture then judges nothing.",
        "NAME",
    ),
    "precision": PrecisionOption,
    "compile": CompileOption,
    "models": _flag(
        "--model",
        list[str],
        f"{SPELLINGS}; may be repeated. "
        "Default: each of the first three whose key is set, else none.",
        "SPEC",
    ),
    "base_url": _flag("--base-url", str, "The server of local:NAME.", "URL"),
    "servers": _flag(
        "--server", list[str], "Another server, for SERVER:NAME; may be repeated.", "SERVER=URL"
    ),
    "prices": _flag(
        "--price",
        list[str],
        "Dollars for a million tokens, where the price list has none; may be repeated.",
        "SPEC=INPUT,OUTPUT",
    ),
    "effort": _flag("--effort", Effort, "How hard a reasoning model thinks."),
    "max_output_tokens": _flag(
        "--max-output-tokens", int, "For one call. Default: chosen for each model."
    ),
    "concurrency": _flag("--concurrency", int, "Calls at once to each model."),
    "deadline_seconds": _flag("--deadline-seconds", float, "For one call."),
    "ideas": _flag("--ideas", int, "Ideas a round."),
    "branches": _flag("--branches", int, "Candidates an idea."),
    "seeds": _flag("--seeds", int, "Kernels that a round starts from."),
    "repairs": _flag("--repairs", int, "For each branch that fails."),
    "strategy": _flag("--strategy", Strategy, "sequential revises one kernel."),
    "tune_seconds": _flag("--tune-seconds", float, "For each idea's best; 0: never."),
    "bank": _flag("--bank/--no-bank", bool, "Use the bank, and keep the winner in it."),
    "team_bank": TeamBankOption,
    "profile": _flag("--profile/--no-profile", bool, "Profile seeds and torch, where permitted."),
    "rounds": _flag("--rounds", int, "Rounds after round 0."),
    "budget_usd": _flag("--budget-usd", float, "A hard cap. Paid models default to 5."),
    "budget_tokens": _flag("--budget-tokens", int, "A hard cap, input plus output."),
    "target": _flag("--target", float, "A speed-up such as 1.5, over --baseline or eager torch."),
    "near_floor": _flag(
        "--near-floor", float, "Stop at this share of the GPU's speed limit; 0: never."
    ),
    "patience": _flag("--patience", int, "Rounds with no new best; 0: never."),
}
_PROBLEM_FLAGS = {
    "overrides": SetOption,
    "eval_mode": EvalOption,
    "ignore_nan": _flag(
        "--ignore-nan", bool, "Let a kernel turn a NaN into a number where torch passes it on."
    ),
    "dynamic": _flag(
        "--dynamic",
        list[str],
        "A constant of the problem that one kernel must serve over this whole range. Repeatable.",
        "NAME=LOW..HIGH",
    ),
    "bound": _flag(
        "--bound",
        list[str],
        "A limit on the dynamic sizes together, such as 'batch * tokens <= 16384'. Repeatable.",
        "A<=B",
    ),
    "at": _flag(
        "--at",
        list[str],
        "A point to time, such as batch=8,tokens=512,weight=3. Repeatable. Kernels are ranked by "
        "the weighted geometric mean.",
        "NAME=N,...",
    ),
    "sizes": _flag("--sizes", str, "The points to time, if there is one dynamic size.", "N,N,..."),
}


def with_setting_flags(command: Callable[..., T]) -> Callable[..., T]:
    """Gives a command a flag for each setting. It gets those that were given as `flags`."""
    return _with_flags(command, "flags", _SETTING_FLAGS, dict)


def with_problem_flags(command: Callable[..., T], *, leave_out: str = "") -> Callable[..., T]:
    """Gives a command the flags that shape a problem. It gets them as `options`."""

    def options(
        overrides: Sequence[str] = (), at: Sequence[str] = (), **others: Any
    ) -> ProblemOptions:
        if at and others.setdefault("sizes", at) is not at:
            raise UserError("--sizes and --at both list the points to time. Use one of them.")
        return ProblemOptions(dict(map(split_assignment, overrides)), **others)

    flags = {name: flag for name, flag in _PROBLEM_FLAGS.items() if name != leave_out}
    return _with_flags(command, "options", flags, options)


def _with_flags(
    command: Callable[..., T], name: str, flags: Mapping[str, Any], gather: Callable[..., object]
) -> Callable[..., T]:
    """Typer sees `flags` in the place of the parameter `name`, which gets them gathered."""

    def wrapper(**arguments: Any) -> T:
        values = {flag: arguments.pop(flag) for flag in flags}
        given = {flag: value for flag, value in values.items() if value not in (None, [])}
        return command(**arguments, **{name: gather(**given)})

    own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
    added = [keyword(flag, option, None) for flag, option in flags.items()]
    return shown_as(command, [*own, *added], wrapper)


def keyword(name: str, annotation: Any, default: object = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def shown_as(
    command: Callable[..., object], parameters: Sequence[Parameter], wrapper: Callable[..., T]
) -> Callable[..., T]:
    """Typer sees the wrapper with the command's name and help, and with these parameters."""
    functools.update_wrapper(wrapper, command)
    keywords = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]
    wrapper.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def read_defines(assignments: list[str] | None) -> TunedValues:
    defined: TunedValues = {}
    for name, text in map(split_assignment, assignments or ()):
        with suppress(ValueError):
            if isinstance(value := tomllib.loads(f"value = {text.lower()}")["value"], int | float):
                defined[name] = value
                continue
        raise UserError(f"--define {name}={text}: the value must be a number, true or false.")
    return defined
