"""What `check` says to a person."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kerneltui.present import figures
from kerneltui.present.figures import format_percent, format_time
from kerneltui.records.comparison import MARK, speedup_over
from kerneltui.records.measurement import Measurement, Setup, Timing, TunedValues, Verdict
from kerneltui.records.problem import Dynamic

_MARGIN = 14  # the verdict's column


def heading(setup: Setup) -> Iterator[str]:
    floor = f", floor {format_time(setup.floor_us)}" if setup.floor_us else ""
    yield f"{setup.card.label}, precision {setup.precision}{floor}"
    if setup.card.emulated:
        yield "Emulated times say nothing about a GPU's."
    yield from (*figures.problem_notices(setup), *setup.notes, "")


def baseline_verdict(name: str, measurement: Measurement, setup: Setup) -> Iterator[str]:
    role = "the mark to beat" if measurement.verdict is Verdict.OK else "no mark to beat"
    return verdict(f"{name} (your baseline: {role})", measurement, setup)


def verdict(label: str, measurement: Measurement, setup: Setup) -> Iterator[str]:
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
    yield from (f"{'':<{_MARGIN}}{line}" for line in (*details, *measurement.warnings))


def idle_tuning(free: set[str], tuned: TunedValues) -> Iterator[str]:
    """Why `--tune` changed none of the macros that it was free to, if so."""
    if not free:
        yield f"{'':<{_MARGIN}}not tuned: it has no [tune] macro left to vary"
    elif free.isdisjoint(tuned):
        yield f"{'':<{_MARGIN}}tuned: nothing that was tried beat its defaults"


def summary(files: Sequence[Path], results: Sequence[Measurement], setup: Setup) -> Iterator[str]:
    timed = [(m.timing, file, m) for file, m in zip(files, results, strict=True) if m.timing]
    if not timed:
        return
    best, file, winner = min(timed, key=lambda entry: entry[0].median_us)
    tied = [other.name for time, other, _ in timed if time is not best and not best.beats(time)]
    yield ""
    yield f"fastest: {file.name}" + (f", tied with {', '.join(tied)}" if tied else "")
    for name, time_us in winner.baselines_us.items():
        share = format_percent(speedup_over(winner, name))
        yield f"{share:>7} of {figures.rival_name(name)} ({format_time(time_us)})"
    if winner.sizes and not setup.card.emulated:  # now with torch.compile at each size
        yield from figures.size_lines(winner, setup.problem.dynamic)
    if graph := figures.graph_text(winner):
        yield f"as a CUDA graph: {graph}"


def _speed(measurement: Measurement, timing: Timing) -> str:
    kind = f" {figures.MEAN}" * bool(measurement.sizes) + " emulated" * measurement.emulated
    over_mark = speedup_over(measurement, MARK)
    parts = [
        f"{format_time(timing.median_us)}{kind} ({figures.interval_text(timing)})",
        f"{format_percent(measurement.speedup)} of eager torch",
        over_mark and f"{format_percent(over_mark)} of your baseline",
        measurement.gbps and f"{measurement.gbps:,.0f} GB/s",
        measurement.tflops and f"{measurement.tflops:.3g} TFLOP/s",
        measurement.floor_share and f"{format_percent(measurement.floor_share)} of the floor",
    ]
    return ", ".join(part for part in parts if part)


def _trials(measurement: Measurement, dynamic: Dynamic | None) -> Iterator[str]:
    tried = [trial for trial in measurement.trials if not trial.skipped]
    yield f"tried: {'; '.join(dict.fromkeys(trial.kind for trial in tried))}"
    if dynamic and (sizes := figures.checked_sizes(measurement)):
        yield f"checked at {dynamic.name} = {sizes}"
    yield from dict.fromkeys(
        f"skipped {trial.kind}: {trial.skipped}" for trial in measurement.trials if trial.skipped
    )
