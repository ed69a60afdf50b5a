"""Help and usage errors in the user's words: grouped, and with none of the parser's notation."""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from kerneltui.records.text import first_line, plain_rule

COMMAND_GROUPS = {
    "Start a search": "optimize run new resume step",
    "Look at searches": "open ls show report",
    "Use the result": "export verify dataset bank",
    "Steer a search": "auto next pause cancel stop configure note baseline",
    "Steer its ideas and kernels": "idea branch seed pin tune repair profile",
    "Work on problems and kernels": "describe capture check bench",
    "Set up": "doctor trust",
}
FLAG_GROUPS = {
    "Regions": "--list --skip --favour --restore --split --merge",
    "For hf: models": "--task --batch --length --random-weights",
    "The problem": "--set --eval --train --save --ignore-nan --dynamic --bound --at --sizes",
    "The model that writes kernels": "--model --effort --base-url --server --price "
    "--max-output-tokens --concurrency --deadline-seconds",
    "When to stop": "--budget-usd --budget-tokens --rounds --target --near-floor --patience",
    "The GPU and the judge": "--device --precision --compile --baseline --for-gpu --ray",
    "How to search": "--ideas --branches --seeds --repairs --strategy --tune-seconds --profile "
    "--seed-file --bank --team-bank",
}
_MOST_UNGROUPED = 24  # flags
_PLACEHOLDERS = {"int": "N", "float": "NUMBER", "path": "PATH", "file": "FILE"}

_Row = tuple[str, str]


def word_plainly(app: typer.Typer) -> None:
    """For it, and for all the commands and groups that it has by now."""
    app.info.cls = _Group
    for command in app.registered_commands:
        command.cls = _Command
        # Left to itself, the list of commands cuts lines short.
        command.short_help = first_line(inspect.getdoc(command.callback) or "")
    for group in app.registered_groups:
        assert group.typer_instance
        word_plainly(group.typer_instance)


# A context, a formatter and a parameter are `Any`, since only some releases of Typer use Click's.
class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (p for p in self.params if p.param_type_name == "argument")
        return ["[OPTIONS]", *(_name(p) if p.required else f"[{_name(p)}]" for p in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments, flags = {}, {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                text = re.sub(r"\s+\[([^][]*)\]$", _remarks, f" {record[1]}").strip()
                if parameter.param_type_name == "argument":
                    arguments[parameter.name or ""] = _name(parameter), text
                else:
                    flags[parameter.opts[0]] = re.sub(r"<(\S+)( range)?>", _value, record[0]), text
        _write(formatter, "Arguments", arguments.values())
        groups = FLAG_GROUPS if len(flags) > _MOST_UNGROUPED else {}
        for title, rows in _grouped(flags, groups, "Options").items():
            _write(formatter, title, rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            if error.message:
                error.message = f"{plain_rule(error.message)}."
            raise


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = {name: (name, each.get_short_help_str(200)) for name, each in self.commands.items()}
        groups = {} if ctx.parent else COMMAND_GROUPS
        for title, listed in _grouped(rows, groups, "Commands").items():
            _write(formatter, title, listed)


def _grouped(
    rows: Mapping[str, _Row], groups: Mapping[str, str], other: str
) -> dict[str, list[_Row]]:
    """Those that no group names come first."""
    left = dict(rows)
    named = {
        title: [left.pop(name) for name in names.split() if name in left]
        for title, names in groups.items()
    }
    return {other: list(left.values()), **named}


def _write(formatter: Any, title: str, rows: Iterable[_Row]) -> None:
    if rows := list(rows):
        with formatter.section(title):
            formatter.write_dl(rows, col_max=24)


def _name(argument: Any) -> str:
    name = (argument.metavar or argument.name.upper()).strip("[].")
    return name if argument.nargs == 1 else f"{name}..."


def _value(kind: re.Match[str]) -> str:
    """What stands for a flag's value, in the place of a type such as `<list[int]>`."""
    inner = kind[1].removeprefix("list[").removesuffix("]")
    return inner if "|" in inner else _PLACEHOLDERS.get(inner.lower(), "TEXT")


def _remarks(bracket: re.Match[str]) -> str:
    """Of `[default: 20; x>=0; required]`, only the default is worth reading."""
    default = re.match(r"default: ([^;]+)", bracket[1])
    return f" Default: {default[1]}." if default else ""
