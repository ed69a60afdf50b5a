"""What `check` does: judges files side by side, and reports them in order."""

import asyncio
import tomllib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kerneltui.cli import check_lines
from kerneltui.cli.results import baseline_fields, check_fields, problem_fields
from kerneltui.engine.tuner import tune
from kerneltui.judge.opening import AnyJudge
from kerneltui.plan.errors import PlanError
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.source import read_candidate
from kerneltui.problem.source import read_python, split_assignment
from kerneltui.records.comparison import compared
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

Say = Callable[[Iterable[str]], None]


class Check:
    def __init__(
        self,
        judge: AnyJudge,
        files: Sequence[Path],
        baseline: PythonSource | None,
        defined: TunedValues,
        tune_seconds: float | None,
        sanitize: bool,
    ) -> None:
        self._judge, self._files, self._defined = judge, files, defined
        self._baseline = baseline
        self._tune_seconds, self._sanitize = tune_seconds, sanitize
        self._sources = [
            read_python(f) if f.suffix.lower() == ".py" else read_candidate(f) for f in files
        ]
        self._best: Timing | None = None
        self._tuning = asyncio.Lock()  # each file gets its whole time
        self._tunables = [_tunables(source) for source in self._sources]
        for name in defined:
            if not any(names is None or name in names for names in self._tunables):
                raise UserError(f"--define {name}: no file has {name} in its plan's [tune].")

    async def rows(self, mode: CompileMode, say: Say = lambda lines: None) -> list[dict[str, Any]]:
        """Each file's JSON fields. Meanwhile `say` is given the verdicts in words, as they come."""
        async with self._judge as judge:
            setup = await judge.prepare()
            say(check_lines.heading(setup))
            own = asyncio.create_task(self._measure_baseline(setup, say))
            tasks = [
                asyncio.create_task(self._measure(source, tunables))
                for source, tunables in zip(self._sources, self._tunables, strict=True)
            ]
            compiled = asyncio.create_task(judge.baselines(mode))
            try:
                baseline, results = await own, []
                mark = baseline if baseline and baseline.verdict is Verdict.OK else None
                for file, tunables, task in zip(self._files, self._tunables, tasks, strict=True):
                    measurement, tuned = await task
                    results.append((measurement, tuned))
                    label = " ".join([str(file), *(f"{n}={v}" for n, v in tuned.items())])
                    say(check_lines.verdict(label, compared(measurement, setup, mark), setup))
                    if self._tune_seconds and measurement.timing:
                        free = set(tunables or ()).difference(self._defined)
                        say(check_lines.idle_tuning(free, tuned))
                earlier_notes = setup.notes
                if any(measurement.timing for measurement, _ in results):
                    setup = await compiled
            finally:
                for unfinished in (*tasks, own, compiled):
                    unfinished.cancel()
                await asyncio.gather(*tasks, own, compiled, return_exceptions=True)
        measurements = [compared(measurement, setup, mark) for measurement, _ in results]
        say(check_lines.summary(self._files, measurements, setup))
        say(setup.notes[len(earlier_notes) :])
        shared = {
            **problem_fields(setup.problem.dynamic, setup),
            "baseline": baseline_fields(self._baseline, baseline and compared(baseline, setup)),
            "floor_us": setup.floor_us,
            "notes": list(setup.notes),
        }
        return [
            {"candidate": str(file), **check_fields(result), "tuned": tuned, **shared}
            for file, result, (_, tuned) in zip(self._files, measurements, results, strict=True)
        ]

    async def _measure_baseline(self, setup: Setup, say: Say) -> Measurement | None:
        if self._baseline is None:
            return None
        measurement = await self._judge.measure_baseline(self._baseline)
        say(check_lines.baseline_verdict(self._baseline.main, measurement, setup))
        return measurement

    async def _measure(
        self, source: str | PythonSource, tunables: list[str] | None
    ) -> tuple[Measurement, TunedValues]:
        judge = self._judge
        if isinstance(source, PythonSource):
            return await judge.measure_solution(source), {}
        setup = await judge.prepare()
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
