"""`check` and `describe`."""

import asyncio
import json
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltui.app import problems
from kerneltui.app.problems import JudgeOptions, ProblemOptions
from kerneltui.cli.options import (
    BaselineOption,
    CompileOption,
    DeviceOption,
    JsonOption,
    PrecisionOption,
    ProblemArgument,
    RayOption,
    read_defines,
    with_problem_flags,
)
from kerneltui.cli.printing import say
from kerneltui.present import figures
from kerneltui.present.figures import format_factor, format_percent, format_time, mean_notice
from kerneltui.present.names import assignments, baseline_name
from kerneltui.present.status import EMULATED_NOTICE, baseline_role
from kerneltui.records.comparison import speedup_over
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Measurement, Setup, Timing, Verdict
from kerneltui.records.sizes import Dynamic
from kerneltui.records.text import printable

if TYPE_CHECKING:
    from kerneltui.app.check import Check, CheckedFile, CheckReport
_MARGIN = 14  # the verdict's column


def register(app: typer.Typer) -> None:
    app.command()(with_problem_flags(check))
    app.command()(with_problem_flags(describe, leave_out="ignore_nan"))


def check(
    options: ProblemOptions,
    problem: ProblemArgument,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Kernels (.cu), or KernelBench solutions (.py)."),
    ],
    baseline: BaselineOption = None,
    precision: PrecisionOption = None,
    device: DeviceOption = None,
    ray: RayOption = None,
    compile_mode: CompileOption = CompileMode.DEFAULT,
    define: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Choose a tunable's value.")
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Search each [tune] space first.")] = False,
    tune_seconds: Annotated[float, typer.Option(min=0, help="--tune's time for a file.")] = 20,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Also run compute-sanitizer on correct kernels.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0.1, metavar="SECONDS", help="For one call. Default: 10, or more if torch is slow."
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Check again whenever a file is saved.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Vet the problem and time torch again.")
    ] = False,
    warm_seconds: Annotated[
        float | None,
        typer.Option(help="How long the judge stays ready for the next check. Default: 300."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compile, check and time files. Exits 0 if all are ok, or else 1."""
    from kerneltui.app.check import Check

    judging = JudgeOptions(
        device, ray, precision, timeout, fresh, problems.warm_seconds(warm_seconds)
    )

    def read() -> Check:
        return Check(
            options.read(problem),
            files,
            baseline=baseline,
            judging=judging,
            compile_mode=compile_mode or CompileMode.DEFAULT,
            defined=read_defines(define),
            tune_seconds=tune_seconds if tune else 0,
            sanitize=sanitize,
        )

    def run(job: Check) -> bool:
        nonlocal judging
        report = asyncio.run(job.run() if as_json else _run_aloud(job))
        judging = replace(judging, fresh=False)
        if as_json:
            _print_json(report)
        return all(file.measurement.verdict is Verdict.OK for file in report.files)

    if watch:
        from kerneltui.app import watching

        watching.watch(read, run, _tell_of_waiting)
    raise typer.Exit(0 if run(read()) else 1)


def describe(
    options: ProblemOptions,
    problem: ProblemArgument,
    as_json: JsonOption = False,
) -> None:
    """Show a problem's shapes and work, and the names that a plan can use."""
    from kerneltui.cli.json_output import described_fields
    from kerneltui.plan.names import name_lines

    source = options.read(problem)
    info = asyncio.run(problems.describe(source, problems.warm_seconds()))
    if as_json:
        print(json.dumps({"name": source.name, **described_fields(info)}))
        return
    ops = ", ".join(dict.fromkeys(info.ops)) or "none"
    heading = f"{source.name}: {info.bytes:,} bytes moved, {info.flops:,} FLOPs in products"
    if info.dynamic:
        heading += f", at {info.dynamic.label} = {info.dynamic.top}\n{mean_notice(info.dynamic)}"
    names = [*name_lines(info), "", *info.listing]
    print(printable("\n".join([heading, f"operators: {ops}", "", *names])))


def _tell_of_waiting(fault: UserError | None) -> None:
    if fault:
        say(f"kerneltui: {fault}", as_json=True)
    say(f"\n{time.strftime('%T')}: waiting for a change. Ctrl-C ends this.\n", as_json=True)


def _print_json(report: "CheckReport") -> None:
    from kerneltui.cli.json_output import baseline_fields, problem_fields, result_fields

    setup, own = report.setup, report.baseline
    shared = {
        **problem_fields(setup.problem.dynamic, setup),
        "baseline": own and baseline_fields(own.name, own.measurement),
        "floor_us": setup.floor_us,
        "notes": setup.notes,
    }
    for file in report.files:
        print(
            json.dumps(result_fields(file.name, file.measurement, file.tuned) | shared), flush=True
        )


async def _run_aloud(job: "Check") -> "CheckReport":
    noted: list[str] = []

    def on_setup(setup: Setup) -> None:
        noted.extend(setup.notes)
        say("\n".join(_heading(setup)))

    report = await job.run(on_setup, lambda file, setup: say("\n".join(_verdict(file, setup))))
    for line in (*_summary(report), *report.setup.notes[len(noted) :]):
        say(line)
    return report


def _heading(setup: Setup) -> Iterator[str]:
    floor = f", floor {format_time(setup.floor_us)}" if setup.floor_us else ""
    yield f"{setup.card.label}, precision {setup.precision}{floor}"
    if setup.card.emulated:
        yield EMULATED_NOTICE
    yield from (*figures.problem_notices(setup), *setup.notes, "")


def _verdict(file: "CheckedFile", setup: Setup) -> Iterator[str]:
    measurement, label = file.measurement, f"{file.name} {assignments(file.tuned, ' ')}".rstrip()
    if file.is_baseline:
        label += f" (your baseline: {baseline_role(measurement)})"
    yield f"{measurement.verdict.value:<{_MARGIN}}{label}"
    details, dynamic = measurement.reason.splitlines(), setup.problem.dynamic
    if measurement.timing:
        details += [
            _speed(measurement, measurement.timing),
            *figures.size_lines(measurement, dynamic),
            *figures.launch_lines(measurement),
            f"reached {measurement.reached}, error {measurement.error or 0:.1e}",
            *_trials(measurement, dynamic),
        ]
    details += measurement.warnings
    if measurement.timing and file.searched is not None:
        if not file.searched:
            details.append("not tuned: it has no [tune] macro left to vary")
        elif file.searched.isdisjoint(file.tuned):
            details.append("tuned: nothing that was tried beat its defaults")
    yield from (f"{'':<{_MARGIN}}{line}" for line in details)


def _summary(report: "CheckReport") -> Iterator[str]:
    setup = report.setup
    timed = [(t, Path(f.name), f.measurement) for f in report.files if (t := f.measurement.timing)]
    if not timed:
        return
    best, file, winner = min(timed, key=lambda entry: entry[0].median_us)
    tied = [other.name for time, other, _ in timed if time is not best and not best.beats(time)]
    yield ""
    yield f"fastest: {file.name}" + (f", tied with {', '.join(tied)}" if tied else "")
    for name, time_us in sorted(winner.baselines_us.items(), key=lambda item: item[1]):
        speedup = format_factor(speedup_over(winner, name))
        yield f"{speedup:>7} {baseline_name(name)} ({format_time(time_us)})"
    if winner.sizes and not setup.card.emulated:  # now with torch.compile at each size
        yield from figures.size_lines(winner, setup.problem.dynamic)
    if graph := figures.graph_text(winner):
        yield f"as a CUDA graph: {graph}"


def _speed(measurement: Measurement, timing: Timing) -> str:
    kind = f" {figures.MEAN}" if measurement.sizes else ""
    kind += " emulated" if measurement.emulated else ""
    parts = [
        f"{format_time(timing.median_us)}{kind} ({figures.interval_text(timing)})",
        *figures.speedup_texts(measurement),
        measurement.gbps and f"{measurement.gbps:,.0f} GB/s",
        measurement.tflops and f"{measurement.tflops:.3g} TFLOP/s",
        measurement.floor_share and f"{format_percent(measurement.floor_share)} of the floor",
    ]
    return ", ".join(part for part in parts if part)


def _trials(measurement: Measurement, dynamic: Dynamic | None) -> Iterator[str]:
    tried = [trial for trial in measurement.trials if not trial.skipped]
    yield f"tried: {'; '.join(dict.fromkeys(trial.kind for trial in tried))}"
    if dynamic and (sizes := figures.checked_sizes(measurement)):
        yield f"checked at {dynamic.label} = {sizes}"
    yield from dict.fromkeys(
        f"skipped {trial.kind}: {trial.skipped}" for trial in measurement.trials if trial.skipped
    )
