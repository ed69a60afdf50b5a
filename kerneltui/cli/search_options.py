"""The flags that set a search's settings, declared once for every command that takes them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from kerneltui.cli import completion
from kerneltui.cli.options import CompileOption, DeviceOption, PrecisionOption, RayOption
from kerneltui.llm.endpoint import SPELLINGS
from kerneltui.records.settings import Effort, Settings, Strategy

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


_FLAGS = {
    "device": DeviceOption,
    "ray": RayOption,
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
    "profile": _flag("--profile/--no-profile", bool, "Profile seeds, where permitted."),
    "rounds": _flag("--rounds", int, "Rounds after round 0."),
    "budget_usd": _flag("--budget-usd", float, "A hard cap. Paid models default to 5."),
    "budget_tokens": _flag("--budget-tokens", int, "A hard cap, input plus output."),
    "target": _flag("--target", float, "A speed-up such as 1.5, over --baseline or eager torch."),
    "near_floor": _flag(
        "--near-floor", float, "Stop at this share of the card's speed limit; 0: never."
    ),
    "patience": _flag("--patience", int, "Rounds with no new best; 0: never."),
}


def with_setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every flag above. It gets those that were given as `flags`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _FLAGS}
        flags = {name: value for name, value in given.items() if value not in (None, [])}
        command(flags=flags, **arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "flags"]
    added = [inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in _FLAGS.items()]
    wrapper.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return wrapper
