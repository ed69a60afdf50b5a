"""`export` and `verify`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltui.app.problems import JudgeOptions, ProblemOptions
from kerneltui.cli import completion
from kerneltui.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    RayOption,
    read_defines,
    with_problem_flags,
)
from kerneltui.cli.printing import say
from kerneltui.present.figures import mean_notice, speed_text
from kerneltui.records.choices import ExportFormat
from kerneltui.records.errors import UserError
from kerneltui.records.text import printable

if TYPE_CHECKING:
    from kerneltui.app.verify import KernelCheck
    from kerneltui.store.session import Session

_FOR_FILES = "are for `export PROBLEM FILE.cu`. A session's candidate is exported as it was judged."


def register(app: typer.Typer) -> None:
    app.command()(with_problem_flags(export))
    app.command()(verify)


def export(
    options: ProblemOptions,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SESSION|PROBLEM",
            help="A session, or the problem of FILE.",
            autocompletion=completion.sessions_or_problems,
        ),
    ],
    folder: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="A new folder, or a package to add to."),
    ],
    kernel: Annotated[
        str,
        typer.Argument(
            metavar="[CANDIDATE|FILE.cu]",
            help="A candidate's id (default: the best), or a file, which is judged first.",
            show_default=False,
        ),
    ] = "best",
    form: Annotated[
        ExportFormat,
        typer.Option(
            "--format",
            help="A Python package, a header for nvcc, or one file for KernelBench's evaluator.",
        ),
    ] = ExportFormat.TORCH,
    force: Annotated[
        bool,
        typer.Option("--force", help="Replace all of an earlier export. Other files are kept."),
    ] = False,
    precision: PrecisionOption = None,
    device: DeviceOption = None,
    ray: RayOption = None,
    define: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Give a tunable of FILE a value.")
    ] = None,
) -> None:
    """Write a kernel that was ok on a GPU for use without kerneltui."""
    from kerneltui.app.export import StoredKernel, check_destination, judged_file, write_export
    from kerneltui.app.sessions import find_session
    from kerneltui.problem.sharing.sources import sharing_notice
    from kerneltui.store.session import Session

    check_destination(folder, form, force)
    if kernel != "best" and not kernel.isdecimal():
        problem, tuned = options.read(source), read_defines(define)
        check_destination(folder, form, force, problem)
        verified = judged_file(problem, Path(kernel), tuned, JudgeOptions(device, ray, precision))
    elif precision or define or options != ProblemOptions(ignore_nan=options.ignore_nan):
        raise UserError(
            f"--precision, --set, --eval, --dynamic, --bound, --at, --sizes and --define "
            f"{_FOR_FILES}"
        )
    else:
        try:
            found = find_session(source)
        except UserError as error:
            raise UserError(
                f"{error} A problem needs a kernel: `export PROBLEM FILE.cu`."
            ) from None
        with Session(found) as session:
            if session.survey:
                is_plain = (kernel, form) == ("best", ExportFormat.TORCH)
                if not is_plain or device or ray or options.ignore_nan:
                    raise UserError("A whole model's export takes only --output and --force.")
                _export_model(session, folder, force)
                return
            stored = StoredKernel(session, None if kernel == "best" else int(kernel))
        if (device or ray or options.ignore_nan) and not stored.is_outdated:
            raise UserError(
                f"Today's judge passed it, so --device, --ray and --ignore-nan {_FOR_FILES}"
            )
        verified = stored.verified(device, ray, options.ignore_nan, say)
    caveats, usage = write_export(verified, form, folder, force)
    result = verified.measurement
    figures = f"{speed_text(result)}, on {verified.setup.card.name} at precision {result.precision}"
    summary = f"Exported {verified.origin} to {folder}: {figures}."
    shared = sharing_notice(verified.problem) if form is not ExportFormat.CPP else ""
    lines = (summary, mean_notice(verified.setup.problem.dynamic), shared, *caveats, usage)
    print(printable("\n".join(filter(None, lines))))


def _export_model(session: "Session", folder: Path, force: bool) -> None:
    from kerneltui.app.model.verifying import export_model
    from kerneltui.present.model import verification_lines

    result, caveats, usage = export_model(session, folder, force, say)
    say("\n".join([*verification_lines(result), "", *caveats, f"Exported to {folder}. {usage}"]))


def verify(
    package: Annotated[Path, typer.Argument(metavar="PACKAGE", help="An exported torch package.")],
    min_speedup: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="TIMES", help="Each kernel must be so much faster than eager torch."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Judge and test a package again on this GPU. Exits 0 if it passes, or else 1."""
    from kerneltui.app.verify import verify
    from kerneltui.cli.json_output import verification_fields

    report = verify(package, min_speedup, (lambda check: None) if as_json else _say_verdict)
    if as_json:
        print(json.dumps(verification_fields(package, report)))
    else:
        outcome = "fails" if report.failures else "passes"
        say("\n".join([*report.failures, f"{package} {outcome} on {report.card.name}."]))
    raise typer.Exit(1 if report.failures else 0)


def _say_verdict(check: "KernelCheck") -> None:
    now, then = check.measurement, check.kernel.facts.measurement
    say(f"The kernel for {check.kernel.title}: {now.verdict.words}")
    for when, measurement in (("now", now), ("when exported", then)):
        if measurement.timing:
            say(f"  {when}: {speed_text(measurement)}")
    if now.timing and not check.is_shipped_build:
        say(
            "  That is the time of its source as it builds here. Export it here to ship that build."
        )
