"""`bench`: the bundled kernels against torch, measured on this GPU."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerneltui.app.problems import JudgeOptions, reusing_imports
from kerneltui.cli import completion
from kerneltui.cli.options import CompileOption, DeviceOption, JsonOption, RayOption
from kerneltui.cli.printing import say
from kerneltui.present import figures
from kerneltui.present.figures import format_factor, format_percent, format_time
from kerneltui.present.model import peer_line
from kerneltui.present.status import EMULATED_NOTICE
from kerneltui.records.comparison import COMPILED, EAGER, Timed, by_size, speedup_over, time_of
from kerneltui.records.measurement import CompileMode, Verdict
from kerneltui.records.paths import bundled_models, bundled_training

if TYPE_CHECKING:
    from kerneltui.app.bench import BenchResult


def register(app: typer.Typer) -> None:
    app.command()(bench)


def bench(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="Bundled problems, models or training steps. Default: every problem.",
            autocompletion=completion.bundled_problems_and_models,
        ),
    ] = None,
    every_model: Annotated[
        bool, typer.Option("--models", help="Every bundled model. They need transformers and timm.")
    ] = False,
    training: Annotated[
        bool, typer.Option("--training", help="Every bundled training step, beside Liger-Kernel.")
    ] = False,
    device: DeviceOption = None,
    ray: RayOption = None,
    compile_mode: CompileOption = CompileMode.MAX_AUTOTUNE,
    as_json: JsonOption = False,
) -> None:
    """Check and time the bundled kernels. Exits 1 if one is faulty or a problem has none."""
    from kerneltui.app.bench import check_names

    check_names(names := names or [])
    judging, mode = JudgeOptions(device, ray, fresh=True), compile_mode or CompileMode.MAX_AUTOTUNE
    models = [name for name in bundled_models() if every_model or name in names]
    models += [name for name in bundled_training() if training or name in names]
    problems = [name for name in names if name not in models]
    passed = [_bench_problems(problems, judging, mode, as_json)] if problems or not models else []
    passed += [_bench_model(name, judging, as_json) for name in models]
    raise typer.Exit(0 if all(passed) else 1)


def _bench_problems(
    problems: Sequence[str], judging: JudgeOptions, mode: CompileMode, as_json: bool
) -> bool:
    from kerneltui.app.bench import run_bench, software_versions

    def on_result(result: "BenchResult") -> None:
        if as_json:
            print(
                json.dumps(_fields(result) | {"versions": software_versions(judging)}), flush=True
            )

    with reusing_imports():
        results = asyncio.run(run_bench(problems, judging, mode, on_result))
    if not as_json:
        _print(results)
    verdicts = [
        {m.verdict for m in result.kernels.values()} - {Verdict.NEEDS_GPU} for result in results
    ]
    return all(found == {Verdict.OK} for found in verdicts)


def _bench_model(name: str, judging: JudgeOptions, as_json: bool) -> bool:
    from kerneltui.app.bench import software_versions
    from kerneltui.app.model.bench import bench_model

    bench = bench_model(name, judging.device, lambda line: say(f"{name}: {line}", as_json=True))
    found = bench.found
    for peer, cause in bench.untimed.items():
        say(f"{name}: {peer} was not timed. {cause}", as_json=True)
    fields = ("name", "repeats", "time_us", "floor_us", "best_us", "reason")
    regions = [{field: region[field] for field in fields} for region in found.regions]
    if as_json:
        result = found.result and found.result.model_dump()
        peers = {peer: run.model_dump() for peer, run in bench.peers.items()}
        line = {"model": name, "result": result, "regions": regions, "peers": peers}
        print(json.dumps(line | {"versions": software_versions(judging)}), flush=True)
    else:
        table = [["region", "torch.compile", "kernel"]]
        table += [[r["name"], *map(format_time, (r["time_us"], r["best_us"]))] for r in regions]
        peers_lines = [peer_line(*peer, found.result) for peer in bench.peers.items()]
        say("\n".join([f"{name}: {found}", *peers_lines, "", *figures.aligned(table), ""]))
    return bool(found.result and found.result.kept)


def _fields(result: "BenchResult") -> dict[str, Any]:
    from kerneltui.cli.json_output import problem_fields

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


def _kernel_fields(result: "BenchResult", name: str) -> dict[str, Any]:
    from kerneltui.cli.json_output import result_fields

    measurement = result.kernels[name]
    fields = result_fields(name, measurement)
    for entry, its in zip(by_size(measurement).values(), (*fields["sizes"], fields), strict=True):
        its["speedup_compiled"] = speedup_over(entry, *COMPILED)
        its["copy_share"] = result.copy_share(entry)
    return fields


def _print(results: Sequence["BenchResult"]) -> None:
    card = results[0].setup.card
    say(f"{card.label}\n{EMULATED_NOTICE}" if card.emulated else card.label)
    table = [["", "time", "vs eager", "vs compiled", "of floor", "of copy", *figures.MEMORY_KINDS]]
    table += [list(row) for result in results for row in _rows(result)]
    say("\n".join([*figures.aligned(table), *(r for result in results for r in _remarks(result))]))


def _rows(result: "BenchResult") -> Iterator[Sequence[str]]:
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


def _cells(result: "BenchResult", timed: Timed, *, graph: bool = False) -> Sequence[str]:
    ratios = (
        speedup_over(timed, EAGER, graph=graph),
        speedup_over(timed, *COMPILED, graph=graph),
    )
    shares = () if graph else (timed.floor_share, result.copy_share(timed))
    return (
        format_time(time_of(timed, graph=graph)),
        *map(format_factor, ratios),
        *map(format_percent, shares),
    )


def _remarks(result: "BenchResult") -> Iterator[str]:
    for name, measurement in result.kernels.items():
        is_fine = measurement.verdict in (Verdict.OK, Verdict.NEEDS_GPU)
        for text in (*([] if is_fine else [measurement.reason]), *measurement.warnings):
            yield f"{result.problem}/{name}: {text}"
    for note in (*figures.problem_notices(result.setup), *result.setup.notes):
        yield f"{result.problem}: {note}"
