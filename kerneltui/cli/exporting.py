"""The `export` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltui.cli.options import DeviceOption, EvalOption, PrecisionOption, SetOption
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Precision, TunedValues
from kerneltui.records.problem import ProblemSource
from kerneltui.records.text import format_percent, format_time, printable

if TYPE_CHECKING:
    from kerneltui.export.verified import Verified


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    source: Annotated[
        str, typer.Argument(metavar="SESSION|PROBLEM", help="A session, or the problem of FILE.")
    ],
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The package's folder.")
    ],
    kernel: Annotated[
        str,
        typer.Argument(
            metavar="[CANDIDATE|FILE.cu]",
            help="A candidate's id (default: the best), or a file, which is judged first.",
            show_default=False,
        ),
    ] = "best",
    force: Annotated[
        bool, typer.Option("--force", help="Replace an earlier export. Other files are kept.")
    ] = False,
    precision: PrecisionOption = None,
    overrides: SetOption = None,
    eval_mode: EvalOption = False,
    device: DeviceOption = None,
    define: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Give a tunable of FILE a value.")
    ] = None,
) -> None:
    """Write a kernel that was ok on a GPU as a package that needs only torch and CuPy."""
    import asyncio

    from kerneltui.cli.checking import read_defines
    from kerneltui.export import package
    from kerneltui.export.destination import check_destination
    from kerneltui.problem.source import read_problem

    check_destination(folder, force)
    if kernel != "best" and not kernel.isdecimal():
        problem, tuned = (
            read_problem(source, overrides or (), eval_mode),
            read_defines(define or ()),
        )
        verified = asyncio.run(_judged(problem, Path(kernel), tuned, device or "auto", precision))
    elif precision or overrides or eval_mode or device or define:
        raise UserError(
            "--precision, --set, --eval, --device and --define are for `export PROBLEM FILE.cu`. "
            "A session's candidate is exported as it was judged."
        )
    else:
        verified = _stored(source, kernel)
    caveats = package.export(verified, folder, force=force)
    result = verified.measurement
    figures = (
        f"{format_time(result.time_us)} on {verified.setup.card.name}, "
        f"{format_percent(result.speedup)} of eager torch, at precision {result.precision}"
    )
    lines = [f"Exported {verified.origin} to {folder}: {figures}.", *caveats]
    print(printable("\n".join([*lines, f"{folder / 'README.md'} says how to use and test it."])))


def _stored(name: str, candidate: str) -> "Verified":
    from kerneltui.export.verified import best_on_a_gpu, from_session
    from kerneltui.search.control import find_session
    from kerneltui.store.session import Session

    try:
        folder = find_session(name)
    except UserError as error:
        raise UserError(f"{error} A problem needs a kernel: `export PROBLEM FILE.cu`.") from error
    with Session(folder) as session:
        return from_session(
            session, best_on_a_gpu(session) if candidate == "best" else int(candidate)
        )


async def _judged(
    problem: ProblemSource, file: Path, tuned: TunedValues, device: str, precision: Precision | None
) -> "Verified":
    from kerneltui.candidate.files import read_candidate
    from kerneltui.export.verified import ONLY_OK_ON_A_GPU, Verified, check_measurement
    from kerneltui.judge.judge import Judge

    source = read_candidate(file)
    async with Judge(problem, device, precision) as judge:
        if (await judge.card()).emulated:
            raise UserError(
                f"There is no GPU to judge {file} on. {ONLY_OK_ON_A_GPU} "
                "`kerneltui doctor` checks this machine."
            )
        measurement = check_measurement(await judge.measure(source, tuned), str(file))
        return Verified(problem, source, tuned, await judge.prepare(), measurement, file.name)
