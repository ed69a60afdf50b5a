"""Judging files side by side, with no session."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kerneltui.app.problems import JudgeOptions, read_baseline
from kerneltui.engine.tuning import tune
from kerneltui.judge.footprint import Stamps
from kerneltui.plan.errors import PlanError
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.source import read_candidate
from kerneltui.problem.source import read_python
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
from kerneltui.records.problem import ProblemSource, PythonSource


@dataclass(frozen=True)
class CheckedFile:
    """The verdict on one file."""

    name: str
    measurement: Measurement
    tuned: TunedValues = field(default_factory=dict)
    searched: set[str] | None = None  # the macros that the tuner could vary, if it was asked to
    is_baseline: bool = False


@dataclass(frozen=True)
class CheckReport:
    """All the verdicts, each with the times of every baseline."""

    setup: Setup
    baseline: CheckedFile | None
    files: list[CheckedFile]


@dataclass
class Check:
    """The files to judge, and how. It is run once."""

    problem: ProblemSource
    files: Sequence[Path]
    baseline: Path | None
    judging: JudgeOptions
    compile_mode: CompileMode
    defined: TunedValues
    tune_seconds: float
    sanitize: bool

    def __post_init__(self) -> None:
        self._judge = self.judging.open(self.problem)
        self._baseline = read_baseline(self.baseline) if self.baseline else None
        self._sources = [
            read_python(f) if f.suffix.lower() == ".py" else read_candidate(f) for f in self.files
        ]
        self._best: Timing | None = None
        self._tuning = asyncio.Lock()  # each file gets its whole time
        tunables = [_tunables(source) for source in self._sources]
        for name in self.defined:
            if not any(names is None or name in names for names in tunables):
                raise UserError(f"--define {name}: no file has {name} in its plan's [tune].")

    @property
    def problems_footprint(self) -> Stamps:
        """The files that the problem's own code read. A pool does not tell."""
        return getattr(self._judge, "footprint", {})

    async def run(
        self,
        on_setup: Callable[[Setup], None] = lambda setup: None,
        on_verdict: Callable[[CheckedFile, Setup], None] = lambda file, setup: None,
    ) -> CheckReport:
        """`on_verdict` gets the user's baseline and then the files, in order, as they come."""
        async with self._judge as judge:
            on_setup(setup := await judge.prepare())
            own = asyncio.create_task(self._measure_baseline())
            tasks = list(map(asyncio.create_task, map(self._measure, self.files, self._sources)))
            compiled: list[asyncio.Task[Setup]] = []  # a wrong kernel must not wait for its start
            try:
                if baseline := await own:
                    on_verdict(baseline, setup)
                files = []
                for task in tasks:
                    files.append(await task)
                    on_verdict(_compared(files[-1], setup, baseline), setup)
                    if files[-1].measurement.timing and not compiled:
                        compiled.append(asyncio.create_task(judge.baselines(self.compile_mode)))
                if compiled:
                    setup = await compiled[0]
            finally:
                for unfinished in (*tasks, own, *compiled):
                    unfinished.cancel()
                await asyncio.gather(*tasks, own, *compiled, return_exceptions=True)
        files = [_compared(file, setup, baseline) for file in files]
        return CheckReport(setup, baseline and _compared(baseline, setup, None), files)

    async def _measure_baseline(self) -> CheckedFile | None:
        if self._baseline is None:
            return None
        measurement = await self._judge.measure_baseline(self._baseline)
        return CheckedFile(self._baseline.main, measurement, is_baseline=True)

    async def _measure(self, file: Path, source: str | PythonSource) -> CheckedFile:
        judge, tunables = self._judge, _tunables(source) or set()
        searched = tunables - self.defined.keys() if self.tune_seconds else None
        if isinstance(source, PythonSource):
            return CheckedFile(str(file), await judge.measure_solution(source), {}, searched)
        setup = await judge.prepare()
        tuned = {name: value for name, value in self.defined.items() if name in tunables}
        if self.tune_seconds and tunables and not setup.fault:
            async with self._tuning:
                tuned = await tune(
                    judge, source, setup.problem, setup.card, self.tune_seconds, fixed=tuned
                )
        measurement = await judge.measure(source, tuned, best=lambda: self._best)
        if measurement.timing and (not self._best or measurement.timing.beats(self._best)):
            self._best = measurement.timing
        if self.sanitize and measurement.verdict is Verdict.OK:
            measurement = await judge.sanitize(source, tuned, measurement)
        return CheckedFile(str(file), measurement, tuned, searched)


def _compared(file: CheckedFile, setup: Setup, baseline: CheckedFile | None) -> CheckedFile:
    to_beat = (
        baseline.measurement if baseline and baseline.measurement.verdict is Verdict.OK else None
    )
    return replace(file, measurement=compared(file.measurement, setup, to_beat))


def _tunables(source: str | PythonSource) -> set[str] | None:
    """None if the plan is broken, which the judge will report."""
    try:
        return set(parse_plan(source).tune) if isinstance(source, str) else set()
    except PlanError:
        return None
