"""The `export` command."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltui.cli import completion
from kerneltui.cli.options import (
    DeviceOption,
    DynamicOption,
    EvalOption,
    IgnoreNanOption,
    PrecisionOption,
    RayOption,
    SetOption,
    SizesOption,
    problem_from,
)
from kerneltui.present.figures import format_percent, format_time, mean_notice
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import ProblemSource
from kerneltui.records.text import printable

if TYPE_CHECKING:
    from kerneltui.export.verified import Verified
    from kerneltui.judge.opening import AnyJudge

_FOR_FILES = "are for `export PROBLEM FILE.cu`. A session's candidate is exported as it was judged."


class Format(StrEnum):
    TORCH = "torch"
    CPP = "cpp"
    KERNELBENCH = "kernelbench"


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SESSION|PROBLEM",
            help="A session, or the problem of FILE.",
            autocompletion=completion.sessions_or_problems,
        ),
    ],
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The export's folder.")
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
        Format,
        typer.Option(
            "--format",
            help="A Python package, a header for nvcc, or one file for KernelBench's evaluator.",
        ),
    ] = Format.TORCH,
    force: Annotated[
        bool, typer.Option("--force", help="Replace an earlier export. Other files are kept.")
    ] = False,
    precision: PrecisionOption = None,
    overrides: SetOption = None,
    eval_mode: EvalOption = False,
    ignore_nan: IgnoreNanOption = False,
    dynamic: DynamicOption = None,
    sizes: SizesOption = None,
    device: DeviceOption = None,
    ray: RayOption = None,
    define: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Give a tunable of FILE a value.")
    ] = None,
) -> None:
    """Write a kernel that was ok on a GPU for use without kerneltui."""
    import asyncio

    from kerneltui.cli.checking import read_defines
    from kerneltui.engine.creation import shareable
    from kerneltui.export.destination import check_destination
    from kerneltui.judge.opening import open_judge
    from kerneltui.problem.sharing.sources import sharing_notice

    check_destination(folder, force)
    if kernel != "best" and not kernel.isdecimal():
        problem = problem_from(source, overrides, eval_mode, dynamic, sizes, ignore_nan)
        tuned = read_defines(define or ())
        problem = shareable(problem)  # what is exported is what is judged
        judge = open_judge(problem, device or "auto", precision, ray=ray)
        verified = asyncio.run(_judged(problem, Path(kernel), tuned, judge))
    elif any((precision, overrides, eval_mode, dynamic, sizes, define)):
        raise UserError(f"--precision, --set, --eval, --dynamic, --sizes and --define {_FOR_FILES}")
    else:
        verified = _stored(source, kernel, device, ray, ignore_nan)
    notes = _write(verified, form, folder, force)
    result = verified.measurement
    figures = (
        f"{format_time(result.time_us)} on {verified.setup.card.name}, "
        f"{format_percent(result.speedup)} of eager torch, at precision {result.precision}"
    )
    summary = f"Exported {verified.origin} to {folder}: {figures}."
    shared = sharing_notice(verified.problem) if form is not Format.CPP else ""
    lines = (summary, mean_notice(verified.setup.problem.dynamic), shared, *verified.notes, *notes)
    print(printable("\n".join(filter(None, lines))))


def _write(verified: "Verified", form: Format, folder: Path, force: bool) -> list[str]:
    """Returns its caveats, and then how to use it."""
    from kerneltui.export import package
    from kerneltui.export.cpp.formats import export_header, export_kernelbench

    if form is Format.TORCH:
        caveats = package.export(verified, folder, force=force)
        return [*caveats, f"{folder / 'README.md'} says how to use and test it."]
    write = export_header if form is Format.CPP else export_kernelbench
    exported = write(verified, folder, force=force)
    return [*exported.caveats, exported.usage]


def _stored(
    name: str, candidate: str, device: str | None, ray: str | None, ignore_nan: bool
) -> "Verified":
    from kerneltui.engine.control import find_session
    from kerneltui.engine.placement import chosen_gpu
    from kerneltui.export.rejudging import first_to_pass
    from kerneltui.export.verified import best_on_a_gpu, from_session
    from kerneltui.store.session import Session

    try:
        folder = find_session(name)
    except UserError as error:
        raise UserError(f"{error} A problem needs a kernel: `export PROBLEM FILE.cu`.") from error
    with Session(folder) as session:
        numbers = best_on_a_gpu(session) if candidate == "best" else [int(candidate)]
        kernels = [from_session(session, number) for number in numbers]
        own_device, own_ray = chosen_gpu(session)
    if (device or ray or ignore_nan) and not kernels[0].measurement.is_outdated:
        raise UserError(
            f"Today's judge passed it, so --device, --ray and --ignore-nan {_FOR_FILES}"
        )
    place = (device or "auto", ray) if device or ray else (own_device, own_ray)
    return first_to_pass(
        kernels, *place, ignore_nan, lambda line: print(printable(line), flush=True)
    )


async def _judged(
    problem: ProblemSource, file: Path, tuned: TunedValues, judge: "AnyJudge"
) -> "Verified":
    from kerneltui.export.verified import ONLY_OK_ON_A_GPU, Verified, check_measurement
    from kerneltui.plan.source import read_candidate

    source = read_candidate(file)
    async with judge:
        if (await judge.card()).emulated:
            raise UserError(
                f"There is no GPU to judge {file} on. {ONLY_OK_ON_A_GPU} "
                "`kerneltui doctor` checks this machine."
            )
        measurement = check_measurement(await judge.measure(source, tuned), str(file))
        return Verified(problem, source, tuned, await judge.prepare(), measurement, file.name)
