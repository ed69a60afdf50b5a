"""What `check` does: judges files side by side, and reports them in order."""

import asyncio
import json
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kerneltui.candidate.errors import PlanError
from kerneltui.candidate.files import read_candidate
from kerneltui.candidate.plan import parse_plan
from kerneltui.cli.results import check_fields
from kerneltui.judge.judge import Judge
from kerneltui.problem.source import read_python, split_assignment
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import (
    CompileMode,
    Measurement,
    Setup,
    Timing,
    TunedValues,
    Verdict,
)
from kerneltui.records.problem import PythonSource
from kerneltui.records.text import format_percent, format_time, printable
from kerneltui.search.tuner import tune


class Check:
    def __init__(
        self,
        judge: Judge,
        files: Sequence[Path],
        defined: TunedValues,
        tune_seconds: float | None,
        sanitize: bool,
    ) -> None:
        self._judge, self._files, self._defined = judge, files, defined
        self._tune_seconds, self._sanitize = tune_seconds, sanitize
        self._sources = [
            read_python(f) if f.suffix.lower() == ".py" else read_candidate(f) for f in files
        ]
        self._best: Timing | None = None
        self._tuning = asyncio.Lock()  # each file gets its whole time
        tunables = [_tunables(source) for source in self._sources]
        for name in defined:
            if not any(names is None or name in names for names in tunables):
                raise UserError(f"--define {name}: no file has {name} in its plan's [tune].")

    async def report(self, mode: CompileMode, as_json: bool) -> bool:
        """Whether every file is ok. Verdicts are printed as they come; JSON waits to be whole."""
        async with self._judge as judge:
            setup = await judge.prepare()
            if not as_json:
                _print(_heading(setup))
            tasks = [asyncio.create_task(self._measure(source)) for source in self._sources]
            compiled = asyncio.create_task(judge.baselines(mode))
            try:
                results = []
                for file, task in zip(self._files, tasks, strict=True):
                    results.append(await task)
                    if not as_json:
                        _print(_lines(file, *results[-1]))
                earlier_notes = setup.notes
                if any(measurement.timing for measurement, _ in results):
                    setup = await compiled
            finally:
                for unfinished in (*tasks, compiled):
                    unfinished.cancel()
                await asyncio.gather(*tasks, compiled, return_exceptions=True)
        measurements = [measurement for measurement, _ in results]
        if as_json:
            for file, (measurement, tuned) in zip(self._files, results, strict=True):
                print(json.dumps(_fields(file, measurement, tuned, setup)))
        else:
            _print(
                [*_summary(self._files, measurements, setup), *setup.notes[len(earlier_notes) :]]
            )
        return all(measurement.verdict is Verdict.OK for measurement in measurements)

    async def _measure(self, source: str | PythonSource) -> tuple[Measurement, TunedValues]:
        judge = self._judge
        if isinstance(source, PythonSource):
            return await judge.measure_solution(source), {}
        tunables, setup = _tunables(source), await judge.prepare()
        tuned = {name: value for name, value in self._defined.items() if name in (tunables or ())}
        if self._tune_seconds and tunables and not setup.fault:
            async with self._tuning:
                tuned = await tune(
                    judge, source, setup.problem, setup.card, self._tune_seconds, fixed=tuned
                )
        measurement = await judge.measure(source, tuned, best=lambda: self._best)
        if measurement.timing and (not self._best or measurement.timing.beats(self._best)):
            self._best = measurement.timing
        if self._sanitize and measurement.verdict is Verdict.OK:
            measurement = await judge.sanitize(source, tuned, measurement)
        return measurement, tuned


def read_defines(assignments: Iterable[str]) -> TunedValues:
    defined: TunedValues = {}
    for name, text in map(split_assignment, assignments):
        with suppress(ValueError):
            if isinstance(value := tomllib.loads(f"value = {text.lower()}")["value"], int | float):
                defined[name] = value
                continue
        raise UserError(f"--define {name}={text}: the value must be a number, true or false.")
    return defined


def _tunables(source: str | PythonSource) -> list[str] | None:
    """None if the plan is broken, which the judge will report."""
    try:
        return list(parse_plan(source).tune) if isinstance(source, str) else []
    except PlanError:
        return None


def _fields(file: Path, measurement: Measurement, tuned: TunedValues, setup: Setup) -> object:
    if measurement.timing:
        baselines = setup.baselines_us | measurement.baselines_us
        measurement = measurement.model_copy(update={"baselines_us": baselines})
    extras = {"tuned": tuned, "floor_us": setup.floor_us, "notes": setup.notes}
    return {"candidate": str(file), **check_fields(measurement), **extras}


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)


def _heading(setup: Setup) -> Iterator[str]:
    floor = f", floor {format_time(setup.floor_us)}" if setup.floor_us else ""
    yield f"{setup.card.label}, precision {setup.precision}{floor}"
    if setup.card.emulated:
        yield "Emulated times say nothing about a GPU's."
    yield from setup.notes
    yield ""


def _lines(file: Path, measurement: Measurement, tuned: TunedValues) -> Iterator[str]:
    yield f"{measurement.verdict.value:<13} {file} " + " ".join(
        f"{n}={v}" for n, v in tuned.items()
    )
    details = measurement.reason.splitlines()
    if timing := measurement.timing:
        interval = f"{format_time(timing.low_us)} to {format_time(timing.high_us)}"
        figures = [
            f"{format_time(timing.median_us)}{' emulated' * measurement.emulated} ({interval})",
            f"{format_percent(measurement.speedup)} of eager torch",
            measurement.gbps and f"{measurement.gbps:,.0f} GB/s",
            measurement.tflops and f"{measurement.tflops:.3g} TFLOP/s",
            measurement.floor_share and f"{format_percent(measurement.floor_share)} of the floor",
        ]
        tried = [trial.kind for trial in measurement.trials if not trial.skipped]
        details += [
            ", ".join(figure for figure in figures if figure),
            f"reached {measurement.reached}, error {measurement.error or 0:.1e}",
            f"tried: {'; '.join(tried)}",
            *(f"skipped {t.kind}: {t.skipped}" for t in measurement.trials if t.skipped),
        ]
    yield from (f"{'':<14}{line}" for line in (*details, *measurement.warnings))


def _summary(files: Sequence[Path], results: Sequence[Measurement], setup: Setup) -> Iterator[str]:
    timed = [(m.timing, file) for file, m in zip(files, results, strict=True) if m.timing]
    if not timed:
        return
    best, file = min(timed, key=lambda pair: pair[0].median_us)
    tied = [other.name for timing, other in timed if timing is not best and not best.beats(timing)]
    yield ""
    yield f"fastest: {file.name}" + (f", tied with {', '.join(tied)}" if tied else "")
    eager = next(m.baselines_us["eager"] for m in results if m.timing is best)
    for name, time_us in (setup.baselines_us | {"eager": eager}).items():
        share = format_percent(time_us / best.median_us)
        yield f"{share:>7} of torch {name} ({format_time(time_us)})"
