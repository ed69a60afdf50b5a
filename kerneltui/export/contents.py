"""The files of an exported package."""

import hashlib
import itertools
import keyword
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kerneltui.export import codegen
from kerneltui.export.blueprint import Blueprint, make_blueprint
from kerneltui.export.caveats import assumed_tables, built_in_text, verdict_caveats
from kerneltui.export.recompiling import build_differs, sentry_cubin
from kerneltui.export.reference import main_module, reference_files
from kerneltui.export.rendering import encoded, environment, identifier
from kerneltui.export.verified import Verified
from kerneltui.judge import bounds
from kerneltui.judge.compiler import Compiled
from kerneltui.plan.sizes import switches, usual_sizes
from kerneltui.present import figures
from kerneltui.records.base import digest
from kerneltui.records.comparison import compared
from kerneltui.records.measurement import Precision
from kerneltui.records.sizes import Dynamic, ascending
from kerneltui.records.text import printable

_HERE = Path(__file__).parent
_CAPTURED = '"""Captured by kerneltui'  # how `capture` opens a file


@dataclass(frozen=True)
class Contents:
    """What a torch package is made from."""

    verified: Verified
    compiled: Compiled
    folder_name: str

    @cached_property
    def blueprint(self) -> Blueprint:
        return make_blueprint(self.compiled.job.plan, self.compiled.job.build.binary)

    @property
    def is_importable(self) -> bool:
        return self.folder_name.isidentifier() and not keyword.iskeyword(self.folder_name)

    @property
    def package(self) -> str:
        return self.folder_name if self.is_importable else identifier(self.folder_name)


def package_files(contents: Contents) -> dict[str, bytes]:
    verified, compiled, blueprint = contents.verified, contents.compiled, contents.blueprint
    read_once, used = blueprint.tensors(blueprint.once), blueprint.tensors(blueprint.steps)
    assumed = assumed_tables(verified, blueprint)
    texts = {"kernel.cu": verified.source, **reference_files(verified.problem)}
    files = {name: encoded(text) for name, text in texts.items()}
    files["kernel.cubin"] = compiled.job.build.binary.cubin
    files["sentry.cubin"] = sentry_cubin(verified.setup.card.capability)
    sha256 = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    for path in sorted((_HERE / "runtime").glob("*.py")):
        files[f"runtime/{path.name}"] = path.read_bytes()
    # torch.compile caches by the operator's name, so whatever could change its work goes in.
    identity = digest(*files.values(), repr((blueprint, assumed)), verified.setup.key)
    measurement = compared(verified.measurement, verified.setup)
    names = {
        **vars(verified),
        "info": verified.setup.problem,
        "macros": compiled.job.plan.macros,
        "blueprint": blueprint,
        "dynamic": verified.setup.problem.dynamic,
        "packed": tuple(p.name for p in blueprint.parameters if p.name in read_once),
        "assumed": assumed,
        "unused": tuple(p.name for p in blueprint.parameters if p.name not in used),
        "figures": figures,
        "is_captured": _CAPTURED in verified.problem.text,
        "trials": measurement.worst_trials,
        "checked_sizes": ascending(trial.size for trial in measurement.trials if trial.size),
        "tested_sizes": _tested_sizes(verified, compiled),
        "codegen": codegen,
        "package": contents.package,
        "main_module": main_module(verified.problem),
        "op_name": f"{identifier(verified.problem.name)}_{identity[:8]}",
        "sha256": sha256,
        "caveats": list(caveats(contents)),
        "flags": shlex.join(_flags(verified)),
        "tolerance": _tolerance(verified),
        "measurement": measurement,
    }
    templates = environment(_HERE / "templates")
    for template in templates.list_templates(extensions=["j2"]):
        text = templates.get_template(template).render(names)
        files[template.removesuffix(".j2")] = encoded(printable(text))
    return files


def caveats(contents: Contents) -> Iterator[str]:
    info = contents.verified.setup.problem
    if not contents.is_importable:
        yield f"Python cannot import this folder's name. Rename it to {contents.package}."
    if info.unchecked_buffers:
        yield (
            f"The reference updates {', '.join(info.unchecked_buffers)}, and the kernel does not. "
            "So ModelNew runs the reference until you set `model.skip_buffer_updates = True`. For "
            "inference, search with --eval."
        )
    if tables := assumed_tables(contents.verified, contents.blueprint):
        yield f"{built_in_text(tables)} ModelNew runs the reference if they hold others."
    yield from verdict_caveats(contents.verified)
    if build_differs(contents.verified.measurement, contents.compiled):
        yield (
            "This build differs from the one that was judged, as happens with another version "
            "of NVRTC or kerneltui. Run the package's test first."
        )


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


def _tested_sizes(verified: Verified, compiled: Compiled) -> list[dict[str, int]]:
    if not (dynamic := verified.setup.problem.dynamic):
        return []
    sides = itertools.chain(*switches(compiled.job.plan))
    return [*map(dynamic.named, ascending([*usual_sizes(dynamic), *sides]))]


def _tolerance(verified: Verified) -> float:
    """Twice the judge's bound on the given inputs: the test compares two runs that both round."""
    setup, trials = verified.setup, verified.measurement.trials
    if setup.precision is Precision.PAPER:
        return bounds.PAPER_TOLERANCE
    floor = bounds.floor(setup.precision, setup.problem.longest_reduction, shifted=False).norm
    return 2 * max([floor, *(t.bound or 0 for t in trials if t.kind == trials[0].kind)])
