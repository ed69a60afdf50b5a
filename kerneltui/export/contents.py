"""The files of an exported package."""

import hashlib
import itertools
import keyword
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kerneltui.compile import library
from kerneltui.export import codegen
from kerneltui.export.caveats import (
    assumed_labels,
    assumed_tables,
    built_in_text,
    labels_text,
    verdict_caveats,
)
from kerneltui.export.packaged import Packaged
from kerneltui.export.reference import main_module, reference_files
from kerneltui.export.rendering import encoded, environment, identifier
from kerneltui.export.verified import Verified
from kerneltui.judge import bounds
from kerneltui.plan.sizes import switches, usual_sizes
from kerneltui.present import figures
from kerneltui.records.base import digest
from kerneltui.records.measurement import Precision
from kerneltui.records.sizes import Dynamic, ascending
from kerneltui.records.text import printable

_HERE = Path(__file__).parent
_CAPTURED = '"""Captured by kerneltui'  # how `capture` opens a file
_OF_A_KERNEL = "plan.py.j2"


def package_files(kernels: Sequence[Packaged], folder_name: str) -> dict[str, bytes]:
    """For kernels of one problem."""
    kernels = sorted(kernels, key=lambda kernel: (kernel.breadth, kernel.folder))
    widest = kernels[-1].verified
    original = {name: encoded(text) for name, text in reference_files(widest.problem).items()}
    files = original | {
        f"runtime/{path.name}": path.read_bytes() for path in sorted(_HERE.glob("runtime/*.py"))
    }
    headers = library.used_by("\n".join(kernel.verified.source for kernel in kernels))
    files |= {f"include/{name}": encoded(text) for name, text in headers.items()}
    each = [_names(kernel, original, folder_name) for kernel in kernels]
    # torch.compile caches by the operator's name, so whatever could change its work goes in.
    parts = ("sha256", "blueprint", "assumed", "assumed_labels", "sm_counts")
    work = [(*(k[part] for part in parts), k["setup"].key) for k in each]
    identity = digest(*files.values(), repr(work))
    shared = {
        "problem": widest.problem,
        "info": widest.setup.problem,
        "kernels": each,
        "has_headers": bool(headers),
        "modules": [Path(kernel.folder).name for kernel in kernels],
        "figures": figures,
        "codegen": codegen,
        "is_captured": _CAPTURED in widest.problem.text,
        "package": _importable(folder_name),
        "main_module": main_module(widest.problem),
        "op_name": f"{identifier(widest.problem.name)}_{identity[:8]}",
    }
    templates = environment(_HERE / "templates")

    def rendered(template: str, names: Mapping[str, Any]) -> bytes:
        return encoded(printable(templates.get_template(template).render(names)))

    for kernel, names in zip(kernels, each, strict=True):
        files |= kernel.files()
        files[f"{kernel.folder}/__init__.py"] = b""
        files[f"{kernel.folder}/plan.py"] = rendered(_OF_A_KERNEL, shared | names)
    for template in templates.list_templates(extensions=["j2"]):
        if template != _OF_A_KERNEL:
            files[template.removesuffix(".j2")] = rendered(template, shared)
    return files


def caveats(kernel: Packaged, folder_name: str) -> Iterator[str]:
    verified, info = kernel.verified, kernel.facts.setup.problem
    if (package := _importable(folder_name)) != folder_name:
        yield f"Python cannot import this folder's name. Rename it to {package}."
    if info.unchecked_buffers:
        yield (
            f"The reference updates {', '.join(info.unchecked_buffers)}, and the kernel does not. "
            "So ModelNew runs the reference until you set `model.skip_buffer_updates = True`. For "
            "inference, search with --eval."
        )
    if tables := assumed_tables(verified, kernel.blueprint):
        yield f"{built_in_text(tables)} ModelNew runs the reference if they hold others."
    if labels := assumed_labels(verified):
        yield f"{labels_text(labels)} The reference runs if it is there, and in CUDA graphs."
    yield from verdict_caveats(verified)
    if kernel.facts.build_differs:
        yield (
            "This build differs from the one that was judged, as happens with another version "
            "of NVRTC or kerneltui. Run `kerneltui verify` on the package first."
        )


def _importable(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else identifier(name)


def _names(kernel: Packaged, original: Mapping[str, bytes], folder_name: str) -> dict[str, Any]:
    """What the templates say of one kernel."""
    verified, blueprint, counts = kernel.verified, kernel.blueprint, kernel.facts.sm_counts
    measurement = verified.measurement
    read_once, used = blueprint.tensors(blueprint.once), blueprint.tensors(blueprint.steps)
    guarded = {name: data for name, data in kernel.files().items() if not name.endswith(".json")}
    span = range(counts[0], counts[-1] + 1)
    return {
        **vars(verified),
        "title": kernel.title,
        "folder": kernel.folder,
        "sm_counts": span if len(span) == len(counts) else counts,
        "macros": kernel.plan.macros,
        "blueprint": blueprint,
        "dynamic": verified.setup.problem.dynamic,
        "packed": tuple(p.name for p in blueprint.parameters if p.name in read_once),
        "assumed": assumed_tables(verified, blueprint),
        "assumed_labels": assumed_labels(verified),
        "unused": tuple(p.name for p in blueprint.parameters if p.name not in used),
        "checked_sizes": ascending(trial.size for trial in measurement.trials if trial.size),
        "tested_sizes": _tested_sizes(kernel),
        "sha256": {
            name: hashlib.sha256(d).hexdigest() for name, d in {**guarded, **original}.items()
        },
        "caveats": list(caveats(kernel, folder_name)),
        "flags": shlex.join(_flags(verified)),
        "tolerance": _tolerance(verified),
    }


def _flags(verified: Verified) -> Iterator[str]:
    """Those that have `export` judge the kernel as it was judged."""
    yield from ("--precision", verified.setup.precision)
    yield from ["--eval"] * verified.problem.eval_mode
    if verified.problem.ignore_nan:
        yield "--ignore-nan"
    if dynamic := verified.problem.dynamic:
        for each in () if dynamic.listed_only else dynamic.ranges:  # a range would lift that
            yield from ("--dynamic", str(each))
        for bound in dynamic.bounds:
            yield from ("--bound", bound)
        yield from _point_flags(dynamic)
    for flag, values in (("--set", verified.problem.overrides), ("--define", verified.tuned)):
        for name, value in values.items():
            yield from (flag, f"{name}={value}")


def _point_flags(dynamic: Dynamic) -> Iterator[str]:
    if not (dynamic.ranges[1:] or dynamic.weights):
        yield from ("--sizes", ",".join(map(str, dynamic.timed)))
        return
    for point in dynamic.timed:
        weight = f",weight={dynamic.weight(point)}" if dynamic.weights else ""
        yield from ("--at", dynamic.spelled(point).replace(" ", "") + weight)


def _tested_sizes(kernel: Packaged) -> list[dict[str, int]]:
    if not (dynamic := kernel.facts.setup.problem.dynamic):
        return []
    sides = itertools.chain(*switches(kernel.plan))
    return [*map(dynamic.named, ascending([*usual_sizes(dynamic), *sides]))]


def _tolerance(verified: Verified) -> float:
    """Twice the judge's bound on the given inputs: the test compares two runs that both round."""
    setup, trials = verified.setup, verified.measurement.trials
    if setup.precision is Precision.PAPER:
        return bounds.PAPER_TOLERANCE
    floor = bounds.floor(setup.precision, setup.problem.longest_reduction, shifted=False).norm
    return 2 * max([floor, *(t.bound or 0 for t in trials if t.kind == trials[0].kind)])
