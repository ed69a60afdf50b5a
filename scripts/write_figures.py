"""Rewrites the marked figures of README.md and docs/measurements.md from `kerneltui bench --json`.

Problems, models and training each have a section, which stays as it is if the input has none of
them. If a problem is in several files, the last one counts.
"""

import argparse
import json
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneltui.present.figures import format_bytes, format_factor, format_percent
from kerneltui.present.names import baseline_name
from kerneltui.problem.source import bundled_names
from kerneltui.records.comparison import COMPILED, EAGER
from kerneltui.records.errors import UserError
from kerneltui.records.files import decode, read_bytes, write_whole
from kerneltui.records.model import Verification
from kerneltui.records.paths import bundled_training

Fields = dict[str, Any]  # of a problem, a kernel or one of its sizes, as `bench --json` gives them

PROBLEMS = "problems"
COMPARED = ("speed-up", "strongest baseline", "kernel µs", "baseline µs", "eager µs")


@dataclass(frozen=True)
class Comparison:
    """A kernel's time beside the baselines that were timed in the same way."""

    time_us: float
    baselines_us: dict[str, float]
    label: str = ""

    @property
    def strongest(self) -> str:
        return min(self.baselines_us, key=self.baselines_us.__getitem__)

    @property
    def speedup(self) -> float:
        return self.baselines_us[self.strongest] / self.time_us

    @property
    def over_eager(self) -> float | None:
        eager = self.baselines_us.get(EAGER)
        return eager and eager / self.time_us

    def cells(self) -> list[str]:
        times = (self.time_us, self.baselines_us[self.strongest], self.baselines_us.get(EAGER))
        return [format_factor(self.speedup), baseline_name(self.strongest), *map(digits, times)]


def compare(timed: Fields) -> Comparison:
    """Of ordinary calls and graph replays, the one that is less kind to the kernel."""
    ways = [Comparison(timed["time_us"], timed["baselines_us"])]
    if timed["graph_us"] and timed["graph_baselines_us"]:
        ways.append(Comparison(timed["graph_us"], timed["graph_baselines_us"], ", as CUDA graphs"))
    return min(ways, key=lambda way: way.speedup)


def read_results(files: Iterable[Path]) -> dict[str, list[Fields]]:
    """By the section that they fill."""
    found: dict[str, dict[str, Fields]] = defaultdict(dict)
    for file in files:
        for number, line in enumerate(decode(read_bytes(file), file).splitlines(), 1):
            if line.strip():
                result = read_result(line, f"{file}, line {number}")
                if name := result.get("model"):
                    found["training" if name in bundled_training() else "models"][name] = result
                else:
                    found[PROBLEMS][result["problem"]] = result
    if not found:
        raise UserError("There are no results in the input.")
    for results in found.values():
        if len({(r["device"], frozenset(r["versions"].items())) for r in results.values()}) > 1:
            raise UserError("The results are from different GPUs or software. Use one machine's.")
    for name, problem in found.get(PROBLEMS, {}).items():
        if not problem["kernels"]:
            raise UserError(f"{name} has no correct kernel. Mend it, or remove its line.")
    return {section: [each[name] for name in sorted(each)] for section, each in found.items()}


def read_result(line: str, place: str) -> Fields:
    """With only its correct kernels, fastest first."""
    try:
        problem = json.loads(line)
        if "model" in problem and not problem["result"]:
            raise UserError(f"{problem['model']} has no kernel. Mend it, or remove {place}.")
        if "model" in problem:
            result = Verification.model_validate(problem["result"])
            where = {"device": f"cuda ({result.device})", "emulated": not result.on_gpu}
            return problem | {"result": result, **where}
        correct = (kernel for kernel in problem["kernels"] if kernel["verdict"] == "ok")
        kernels = sorted(correct, key=lambda kernel: kernel["time_us"])
        emulated = any(kernel["emulated"] for kernel in kernels)
        return {"versions": {}, **problem, "kernels": kernels, "emulated": emulated}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{place} is not a line of `kerneltui bench --json`.") from None


def headline(section: str, results: Sequence[Fields]) -> Iterator[str]:
    return problem_headline(results) if section == PROBLEMS else model_headline(section, results)


def model_headline(section: str, models: Sequence[Fields]) -> Iterator[str]:
    title = "whole model" if section == "models" else "training"
    baseline = "the strongest baseline" if any_peers(models) else "torch.compile"
    rows = [[*model_against_strongest(each), model_over_eager(each["result"])] for each in models]
    yield table([f"{title} on {gpu(models)}", f"over {baseline}", "over eager torch"], rows)


def any_peers(models: Sequence[Fields]) -> bool:
    return any(model.get("peers") for model in models)


def problem_headline(problems: Sequence[Fields]) -> Iterator[str]:
    if remarks := untimed(problems, COMPILED, "`torch.compile`"):
        yield paragraph(*remarks)
    rows = []
    for problem in problems:
        best = compare(problem["kernels"][0])
        over_eager = format_factor(best.over_eager) if best.over_eager else "–"
        rows.append(
            [f"`{problem['problem']}`{best.label}", format_factor(best.speedup), over_eager]
        )
    title = f"problem on {gpu(problems)}"
    yield table([title, "over the strongest baseline", "over eager torch"], rows)


def model_against_strongest(model: Fields) -> list[str]:
    """Its title and speed-up. A peer is named if it is faster than torch.compile."""
    result = model["result"]
    times = {f", against {name}": run["time_us"] for name, run in model.get("peers", {}).items()}
    label, time_us = min({"": result.compiled.time_us, **times}.items(), key=lambda each: each[1])
    return [f"`{model['model']}`{label}", format_factor(time_us / result.ours.time_us)]


def model_over_eager(result: Verification) -> str:
    return format_factor(result.eager.time_us / result.ours.time_us)


def model_tables(models: Sequence[Fields]) -> Iterator[str]:
    yield paragraph(f"This ran on {gpu(models)}.", software(models))
    rows, regions, has_peers = [], [], any_peers(models)
    for model in models:
        name, result = f"`{model['model']}`", model["result"]
        runs, peers = (result.ours, result.compiled, result.eager), model.get("peers", {}).items()
        rows.append(
            [
                *model_against_strongest(model),
                *(digits(run.time_us / 1e3) for run in runs),
                *[", ".join(f"{p} {digits(run['time_us'] / 1e3)}" for p, run in peers)] * has_peers,
                result.compiled_mode,
                " / ".join(format_bytes(run.peak_bytes) for run in runs[:2]),
                format_factor(result.error / result.own_error),
            ]
        )
        regions += [
            [
                f"{name}, {region['name']}",
                f"{region['repeats']:g}",
                format_factor(region["time_us"] / region["best_us"]),
                *(digits(region[key]) for key in ("best_us", "time_us", "floor_us")),
            ]
            for region in model["regions"]
            if region["name"] in {kernel.region for kernel in result.kept}
        ]
    times = (
        "kerneltui ms",
        "torch.compile ms",
        "eager ms",
        *["others ms"] * has_peers,
        "torch.compile's mode",
    )
    more = ("peak memory, ours / compiled", "error over the original's")
    yield table(["model", "speed-up", *times, *more], rows)
    times = ("kernel µs", "torch.compile µs", "floor µs")
    yield table(["region", "repeats", "speed-up", *times], regions)


def tables(section: str, results: Sequence[Fields]) -> Iterator[str]:
    return problem_tables(results) if section == PROBLEMS else model_tables(results)


def problem_tables(problems: Sequence[Fields]) -> Iterator[str]:
    yield paragraph(*conditions(problems))
    rows = []
    for problem in problems:
        kernel = problem["kernels"][0]
        best = compare(kernel)
        title = f"`{problem['problem']}`, {problem['precision']}{best.label}"
        rows.append([title, name_of(kernel), *best.cells(), format_percent(kernel["floor_share"])])
    yield table(["problem", "fastest kernel", *COMPARED, "of the floor"], rows)
    for problem in problems:
        if problem["dynamic"]:
            yield f"The times of `{problem['problem']}` are geometric means over these sizes:"
            yield size_table(problem)
    others = [
        [f"`{problem['problem']}`", ", ".join(map(name_and_speedup, problem["kernels"][1:]))]
        for problem in problems
        if problem["kernels"][1:]
    ]
    if others:
        yield table(["problem", "other kernels, over the strongest baseline"], others)


def size_table(problem: Fields) -> str:
    ranges = problem["dynamic"].get("ranges", [problem["dynamic"]])
    rows = []
    for timed in problem["kernels"][0]["sizes"]:
        sizes = timed["size"] if isinstance(timed["size"], list) else [timed["size"]]
        comparison = compare(timed)
        title = " × ".join(map(str, sizes)) + comparison.label
        rows.append([title, *comparison.cells(), format_percent(timed["copy_share"])])
    names = " × ".join(each["name"] for each in ranges)
    return table([names, *COMPARED, "of the copy rate"], rows)


def conditions(problems: Sequence[Fields]) -> Iterator[str]:
    yield f"This ran on {gpu(problems)}."
    if rates := [problem["copy_gbps"] for problem in problems if problem["copy_gbps"]]:
        yield f"It copied up to {max(rates):,.0f} GB/s."
    yield software(problems)
    yield from untimed(problems, COMPILED, "`torch.compile`")
    if compiled := [problem for problem in problems if has_baseline(problem, COMPILED)]:
        yield from untimed(compiled, ["max-autotune"], "The `max-autotune` mode")
    measured = {problem["problem"] for problem in problems}
    if missing := [name for name in bundled_names() if name not in measured]:
        yield f"This run left out {listed(missing)}."


def gpu(results: Sequence[Fields]) -> str:
    first = results[0]
    if first["emulated"]:
        return "**the emulator, whose times say nothing about a GPU**"
    return f"an {first['device'].removeprefix('cuda (').removesuffix(')')}"


def software(results: Sequence[Fields]) -> str:
    versions = ", ".join(" ".join(pair) for pair in sorted(results[0]["versions"].items()))
    return f"The software is {versions}." if versions else "The software was not recorded."


def untimed(problems: Sequence[Fields], baselines: Sequence[str], title: str) -> list[str]:
    names = [problem["problem"] for problem in problems if not has_baseline(problem, baselines)]
    if len(names) == len(problems):
        return [f"{title} was not timed."]
    return [f"{title} was not timed for {listed(names)}."] if names else []


def has_baseline(problem: Fields, baselines: Sequence[str]) -> bool:
    return any(name in problem["kernels"][0]["baselines_us"] for name in baselines)


def name_of(kernel: Fields) -> str:
    return f"`{Path(kernel['candidate']).stem}`"


def name_and_speedup(kernel: Fields) -> str:
    return f"{name_of(kernel)} {format_factor(compare(kernel).speedup)}"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def digits(time_us: float | None) -> str:
    """At least three significant ones."""
    if time_us is None:
        return "–"
    return f"{time_us:.{sum(time_us < limit for limit in (100, 10, 1))}f}"


def paragraph(*sentences: str) -> str:
    return textwrap.fill(" ".join(sentences), 100, break_on_hyphens=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join([first, "|" + "---|" * len(headings), *rest])


def filled(page: Path, sections: Mapping[str, Iterable[str]]) -> str:
    text = decode(read_bytes(page), page)
    for name, blocks in sections.items():
        parts = re.split(rf"(?s)(<!-- bench:{name} -->\n).*?(<!-- /bench -->)", text)
        if len(parts) != 4:
            raise UserError(f"{page} needs one <!-- bench:{name} --> ... <!-- /bench --> section.")
        before, opening, closing, after = parts
        text = before + opening + "\n\n".join(blocks) + "\n" + closing + after
    return text


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help="the checkout")
    options = parser.parse_args(arguments)
    try:
        results = read_results(options.files)
        pages = {
            options.root / "README.md": headline,
            options.root / "docs/measurements.md": tables,
        }
        texts = {
            page: filled(page, {name: blocks(name, each) for name, each in results.items()})
            for page, blocks in pages.items()
        }
        for page, text in texts.items():
            write_whole(page, text, private=False)
    except UserError as error:
        sys.exit(str(error))
    except (KeyError, TypeError) as error:
        sys.exit(f"The input lacks a field of `bench --json`, or has one of another type: {error}")
    for section, each in results.items():
        print(f"{section}: {len(each)} results on {gpu(each)}")


if __name__ == "__main__":
    main()
