"""`bench`: the bundled kernels against torch, measured on this card."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from kerneltui.cli.options import CompileOption, DeviceOption, JsonOption
from kerneltui.cli.results import check_fields
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Measurement, Setup, Timing, Verdict
from kerneltui.records.paths import bundled_kernels
from kerneltui.records.text import format_percent, format_time, printable

_PROBLEMS_AT_ONCE = 4  # their start-up overlaps; on the card they take turns


@dataclass(frozen=True)
class _Result:
    problem: str
    setup: Setup
    kernels: dict[str, Measurement]  # fastest first

    def compiled_us(self) -> float | None:
        times = self.setup.baselines_us
        return min(
            (times[name] for name in ("compile", "max-autotune") if name in times), default=None
        )

    def over_compiled(self, measurement: Measurement) -> float | None:
        compiled, time_us = self.compiled_us(), measurement.time_us
        return compiled / time_us if compiled and time_us else None


def register(app: typer.Typer) -> None:
    app.command()(bench)


def bench(
    problems: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Default: every bundled problem."),
    ] = None,
    device: DeviceOption = None,
    compile_mode: CompileOption = CompileMode.MAX_AUTOTUNE,
    as_json: JsonOption = False,
) -> None:
    """Check and time the bundled kernels. Exits 1 if one is faulty or a problem has none."""
    from kerneltui.problem.source import bundled_names

    if unknown := [name for name in problems or () if name not in bundled_names()]:
        raise UserError(f"{unknown[0]} is not bundled. Choose from: {', '.join(bundled_names())}.")
    mode = compile_mode or CompileMode.MAX_AUTOTUNE
    results = asyncio.run(
        _measure_all(problems or bundled_names(), device or "auto", mode, as_json)
    )
    if not as_json:
        _print(results)
    verdicts = [
        {m.verdict for m in result.kernels.values()} - {Verdict.NEEDS_GPU} for result in results
    ]
    raise typer.Exit(0 if all(found == {Verdict.OK} for found in verdicts) else 1)


async def _measure_all(
    names: Sequence[str], device: str, mode: CompileMode, as_json: bool
) -> list[_Result]:
    """Prints each problem's JSON line as it is done, since the whole takes minutes."""
    places = asyncio.Semaphore(_PROBLEMS_AT_ONCE)

    async def measure(name: str) -> _Result:
        async with places:
            result = await _measure(name, device, mode)
        if as_json:
            print(json.dumps(_fields(result)), flush=True)
        return result

    return await asyncio.gather(*map(measure, names))


async def _measure(name: str, device: str, mode: CompileMode) -> _Result:
    from kerneltui.candidate.files import read_candidate
    from kerneltui.judge.judge import Judge
    from kerneltui.problem.source import read_problem

    folder = bundled_kernels() / name
    kernels: dict[str, Measurement] = {}

    def best() -> Timing | None:
        timings = (m.timing for m in kernels.values() if m.timing)
        return min(timings, key=lambda timing: timing.median_us, default=None)

    async with Judge(read_problem(str(folder)), device) as judge:

        async def measure(file_name: str) -> None:
            kernels[file_name] = await judge.measure(read_candidate(folder / file_name), best=best)

        files = sorted(path.name for path in folder.glob("*.cu"))
        _, setup = await asyncio.gather(asyncio.gather(*map(measure, files)), judge.baselines(mode))
    ranked = sorted(kernels.items(), key=lambda item: item[1].time_us or float("inf"))
    return _Result(name, setup, dict(ranked))


def _fields(result: _Result) -> dict[str, Any]:
    setup = result.setup
    return {
        "problem": result.problem,
        "device": setup.card.label,
        "precision": setup.precision.value,
        "baselines_us": setup.baselines_us,
        "floor_us": setup.floor_us,
        "copy_gbps": setup.card.copy_gbps,
        "notes": setup.notes,
        "kernels": [
            {"candidate": name, **check_fields(m), "speedup_compiled": result.over_compiled(m)}
            for name, m in result.kernels.items()
        ],
    }


def _print(results: Sequence[_Result]) -> None:
    from kerneltui.cli.tables import print_table

    card = results[0].setup.card
    print(printable(card.label) + (": these times say nothing about a GPU" * card.emulated))
    rows: list[Sequence[object]] = []
    remarks = []
    for result in results:
        for place, (name, m) in enumerate(result.kernels.items()):
            ratios = (m.speedup, result.over_compiled(m), m.floor_share)
            heading = (result.problem, result.setup.precision) if place == 0 else ("", "")
            time = format_time(m.time_us) if m.timing else m.verdict
            rows.append((*heading, time, *map(format_percent, ratios), name))
            problems = (m.reason,) * (m.verdict not in (Verdict.OK, Verdict.NEEDS_GPU))
            remarks += [f"{result.problem}/{name}: {text}" for text in (*problems, *m.warnings)]
        remarks += [f"{result.problem}: {note}" for note in result.setup.notes]
    print_table(("problem", "class", "time", "of eager", "of compiled", "of floor", "kernel"), rows)
    for remark in remarks:
        print(printable(remark))
