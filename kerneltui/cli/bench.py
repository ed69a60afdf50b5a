"""`bench`: the bundled kernels against torch, measured on this card."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from kerneltui.cli import completion
from kerneltui.cli.options import CompileOption, DeviceOption, JsonOption, RayOption
from kerneltui.cli.results import check_fields, problem_fields
from kerneltui.present import figures
from kerneltui.present.figures import format_percent, format_time
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.comparison import (
    COMPILED,
    EAGER,
    Timed,
    by_size,
    compared,
    speedup_over,
    time_of,
)
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Measurement, Setup, Timing, Verdict
from kerneltui.records.paths import bundled_kernels
from kerneltui.records.text import printable

_PROBLEMS_AT_ONCE = 4  # their start-up overlaps; on the card they take turns


@dataclass(frozen=True)
class _Result:
    problem: str
    setup: Setup
    kernels: dict[str, Measurement]  # fastest first

    def copy_share(self, timed: Timed) -> float | None:
        """Its necessary traffic a second, over that of a device copy."""
        copy_gbps = self.setup.card.copy_gbps
        return timed.gbps / copy_gbps if timed.gbps and copy_gbps else None


def register(app: typer.Typer) -> None:
    app.command()(bench)


def bench(
    problems: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="Default: every bundled problem.",
            autocompletion=completion.bundled_problems,
        ),
    ] = None,
    device: DeviceOption = None,
    ray: RayOption = None,
    compile_mode: CompileOption = CompileMode.MAX_AUTOTUNE,
    as_json: JsonOption = False,
) -> None:
    """Check and time the bundled kernels. Exits 1 if one is faulty or a problem has none."""
    from kerneltui.problem.source import bundled_names

    if unknown := [name for name in problems or () if name not in bundled_names()]:
        raise UserError(f"{unknown[0]} is not bundled. Choose from: {', '.join(bundled_names())}.")
    mode = compile_mode or CompileMode.MAX_AUTOTUNE
    names = problems or bundled_names()
    results = asyncio.run(_measure_all(names, device or "auto", ray, mode, as_json))
    if not as_json:
        _print(results)
    verdicts = [
        {m.verdict for m in result.kernels.values()} - {Verdict.NEEDS_GPU} for result in results
    ]
    raise typer.Exit(0 if all(found == {Verdict.OK} for found in verdicts) else 1)


async def _measure_all(
    names: Sequence[str], device: str, ray: str | None, mode: CompileMode, as_json: bool
) -> list[_Result]:
    """Prints each problem's JSON line as it is done, since the whole takes minutes."""
    places = asyncio.Semaphore(_PROBLEMS_AT_ONCE)

    async def measure(name: str) -> _Result:
        async with places:
            result = await _measure(name, device, ray, mode)
        if as_json:
            print(json.dumps(_fields(result)), flush=True)
        return result

    return await asyncio.gather(*map(measure, names))


async def _measure(name: str, device: str, ray: str | None, mode: CompileMode) -> _Result:
    from kerneltui.judge.opening import open_judge
    from kerneltui.plan.source import read_candidate
    from kerneltui.problem.source import read_problem

    folder = bundled_kernels() / name
    kernels: dict[str, Measurement] = {}

    def best() -> Timing | None:
        timings = (m.timing for m in kernels.values() if m.timing)
        return min(timings, key=lambda timing: timing.median_us, default=None)

    async with open_judge(read_problem(str(folder)), device, ray=ray) as judge:

        async def measure(file_name: str) -> None:
            source = read_candidate(folder / file_name)
            unfit = _unfit(source, await judge.prepare())
            kernels[file_name] = unfit or await judge.measure(source, best=best)

        files = sorted(path.name for path in folder.glob("*.cu"))
        _, setup = await asyncio.gather(asyncio.gather(*map(measure, files)), judge.baselines(mode))
    ranked = sorted(kernels.items(), key=lambda item: item[1].time_us or float("inf"))
    return _Result(
        name, setup, {file: compared(measurement, setup) for file, measurement in ranked}
    )


def _unfit(source: str, setup: Setup) -> Measurement | None:
    """A kernel that needs more shared memory or other SMs than this card has is not faulty."""
    from kerneltui.plan.parse import parse_plan
    from kerneltui.plan.resolve import allowed

    plan, info, card = parse_plan(source), setup.problem, setup.card
    if allowed(plan, {}, info, card) or not allowed(plan, {}, info, ASSUMED_GPU):
        return None
    reason = f"its plan fits an H200, but not {card.label}"
    return Measurement(verdict=Verdict.NEEDS_GPU, reason=reason, device=card.label)


def _fields(result: _Result) -> dict[str, Any]:
    setup = result.setup
    return {
        "problem": result.problem,
        "device": setup.card.label,
        "precision": setup.precision.value,
        "baselines_us": setup.baselines_us,
        "graph_baselines_us": setup.graph_baselines_us,
        "floor_us": setup.floor_us,
        "copy_gbps": setup.card.copy_gbps,
        **problem_fields(setup.problem.dynamic, setup),
        "sizes": [entry.model_dump() for entry in setup.sizes],
        "notes": setup.notes,
        "kernels": [_kernel_fields(result, name) for name in result.kernels],
    }


def _kernel_fields(result: _Result, name: str) -> dict[str, Any]:
    measurement = result.kernels[name]
    fields = {"candidate": name, **check_fields(measurement)}
    for entry, its in zip(by_size(measurement).values(), (*fields["sizes"], fields), strict=True):
        its["speedup_compiled"] = speedup_over(entry, *COMPILED)
        its["copy_share"] = result.copy_share(entry)
    return fields


def _print(results: Sequence[_Result]) -> None:
    card = results[0].setup.card
    print(printable(card.label) + (": these times say nothing about a GPU" * card.emulated))
    table = [["", "time", "of eager", "of compiled", "of floor", "of copy", *figures.MEMORY_KINDS]]
    table += [list(row) for result in results for row in _rows(result)]
    for line in figures.aligned(table):
        print(printable(line))
    for remark in (remark for result in results for remark in _remarks(result)):
        print(printable(remark))


def _rows(result: _Result) -> Iterator[Sequence[str]]:
    """The problem, its kernels, and under each kernel its sizes and graph replays."""
    dynamic = result.setup.problem.dynamic
    yield [f"{result.problem}, {result.setup.precision}"]
    for name, measurement in result.kernels.items():
        if measurement.timing is None:
            yield [f"  {name}", measurement.verdict]
            continue
        if dynamic:
            yield [f"  {name}"]
        for size, timed in by_size(measurement).items():
            label = f"    {figures.size_heading(size, dynamic)}" if dynamic else f"  {name}"
            memory = figures.memory_cells(measurement) if size is None else []
            yield [label, *_cells(result, timed), *memory]
            if timed.graph_us:
                yield ["      as graphs", *_cells(result, timed, graph=True)]
        if measurement.once_us:
            yield ["      once, timed apart", format_time(measurement.once_us)]


def _cells(result: _Result, timed: Timed, *, graph: bool = False) -> Sequence[str]:
    ratios = (
        speedup_over(timed, EAGER, graph=graph),
        speedup_over(timed, *COMPILED, graph=graph),
        *(() if graph else (timed.floor_share, result.copy_share(timed))),
    )
    return (format_time(time_of(timed, graph=graph)), *map(format_percent, ratios))


def _remarks(result: _Result) -> Iterator[str]:
    for name, measurement in result.kernels.items():
        is_fine = measurement.verdict in (Verdict.OK, Verdict.NEEDS_GPU)
        for text in (*([] if is_fine else [measurement.reason]), *measurement.warnings):
            yield f"{result.problem}/{name}: {text}"
    for note in (*figures.problem_notices(result.setup), *result.setup.notes):
        yield f"{result.problem}: {note}"
