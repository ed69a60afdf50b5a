"""The `capture` command."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from kerneltui.capturing.parts import Breakdown, Captured, Part
from kerneltui.cli.options import EvalOption, JsonOption, ProblemArgument, SetOption
from kerneltui.cli.printing import print_json, print_table
from kerneltui.present.figures import format_percent, format_time
from kerneltui.records.errors import UserError
from kerneltui.records.text import printable

_MOST_ROWS = 30


def register(app: typer.Typer) -> None:
    app.command()(capture)


def capture(
    problem: ProblemArgument,
    submodule: Annotated[
        str | None,
        typer.Argument(
            metavar="[SUBMODULE]", help="The one to write. Without it, they are listed."
        ),
    ] = None,
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.py", help="Default: named after SUBMODULE."),
    ] = None,
    shapes: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="If it is called with several. Default: the largest."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    save_inputs: Annotated[
        bool | None,
        typer.Option(
            "--save-inputs/--no-save-inputs",
            help="Keep its real inputs on this machine, for the judge. Default: up to 1 GB.",
            show_default=False,
        ),
    ] = None,
    overrides: SetOption = None,
    eval_mode: EvalOption = False,
    device: Annotated[
        str,
        typer.Option(
            metavar="cuda[:N]|cpu", help="Default: a GPU if there is one.", show_default=False
        ),
    ] = "auto",
    as_json: JsonOption = False,
) -> None:
    """List a model's submodules by GPU time, or write one of them as a problem."""
    from kerneltui.app.capture import Destination, capture_submodule, time_submodules
    from kerneltui.problem.source import read_problem

    source = read_problem(problem, overrides or (), eval_mode)
    if not submodule:
        if path or shapes or force or save_inputs is not None:
            raise UserError(
                "-o, --shapes, --force and --save-inputs are for `capture PROBLEM SUBMODULE`."
            )
        breakdown = time_submodules(source, device)
        if as_json:
            print_json(breakdown.model_dump())
        else:
            flags = [f"--set={text}" for text in overrides or ()]
            _print_breakdown(breakdown, [problem, *flags, *(["--eval"] if eval_mode else [])])
        return
    path = path or Path(
        "_".join(filter(None, re.split(r"\W", f"{source.name}.{submodule}"))) + ".py"
    )
    destination = Destination(path, force, save_inputs)
    captured = capture_submodule(source, device, submodule, shapes, destination)
    if as_json:
        files = [str(path.with_name(name)) for name in captured.files]
        print_json({"path": str(path), "name": submodule, **captured.model_dump(), "files": files})
    else:
        print(printable("\n".join(_captured_lines(captured, submodule, path))))


def _print_breakdown(breakdown: Breakdown, arguments: Sequence[str]) -> None:

    kind, parts = "GPU" if breakdown.on_gpu else "CPU", breakdown.submodules
    print(printable(f"{breakdown.problem}: {format_time(breakdown.time_us)} on {breakdown.device}"))
    if not breakdown.on_gpu:
        print("These are CPU times. A GPU may rank the submodules differently.")
    if not parts:
        print("It calls no submodules, so search it as it is.")
        return
    print()
    headings = (f"{kind} time", "share", "own", "calls", "submodule", "type", "inputs")
    print_table(headings, (row for part in parts[:_MOST_ROWS] for row in _rows(part)))
    if len(parts) > _MOST_ROWS:
        print(f"... and {len(parts) - _MOST_ROWS} more: --json lists them all.")
    slowest = max(parts, key=lambda part: part.own_us)
    command = shlex.join(["kerneltui", "capture", arguments[0], slowest.name, *arguments[1:]])
    print(printable(f"\nThe most time of its own is {slowest.type}'s. To write it: {command}"))


def _rows(part: Part) -> Iterator[Sequence[object]]:
    name = part.name + (f" +{len(part.names) - 1}" if part.names[1:] else "")
    figures = (format_time(part.time_us), format_percent(part.share), format_time(part.own_us))
    several = part.shapes[1:]
    yield *figures, part.calls, name, part.type, "" if several else ", ".join(part.shapes[0].inputs)
    for number, shapes in enumerate(part.shapes if several else (), start=1):
        inputs = ", ".join(shapes.inputs)
        yield format_time(shapes.time_us), "", "", shapes.calls, f"  --shapes {number}", "", inputs


def _captured_lines(captured: Captured, name: str, path: Path) -> Iterator[str]:
    yield f"Wrote {name} ({captured.type}) to {path}, for {', '.join(captured.inputs)}."
    yield "It gives the same outputs as the original on the inputs that the model passed."
    for other in list(captured.files)[1:]:
        yield f"Keep {other} beside it: it holds the tables that the state_dict leaves out."
    if captured.saved_inputs:
        yield captured.saved_inputs.notice
    for number, inputs in enumerate(captured.shapes, start=1):
        if inputs != captured.inputs:
            yield f"It is also called with {', '.join(inputs)}: --shapes {number} writes that."
    yield from (f"But {caveat}" for caveat in captured.caveats)
    yield f"Search it with `kerneltui run {shlex.quote(str(path))}`."
