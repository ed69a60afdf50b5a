"""Exporting a kernel as C++, or for KernelBench. Both block while they compile."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kerneltui.export.blueprint import make_blueprint
from kerneltui.export.caveats import assumed_tables, built_in_text, labels_text, verdict_caveats
from kerneltui.export.cpp import kernelbench
from kerneltui.export.cpp.checksums import table_checksums
from kerneltui.export.cpp.header import Header
from kerneltui.export.cpp.names import word
from kerneltui.export.cpp.trial_build import build_trouble
from kerneltui.export.destination import check_destination, write_files
from kerneltui.export.recompiling import compiled_again
from kerneltui.export.rendering import encoded
from kerneltui.export.verified import Verified

SOLUTION = "model_new.py"


@dataclass(frozen=True)
class Exported:
    """What to tell the user about an export that was written."""

    usage: str
    caveats: list[str]  # what its user should know before relying on it


def export_header(verified: Verified, folder: Path, *, force: bool = False) -> Exported:
    header = _header(verified, folder, force)
    file, caveats = f"{header.name}.cuh", list(_caveats(header))
    flags = " ".join(header.flags)
    how = f"Include this header in a file that you build with `nvcc {flags}`."
    text = header.text([*header.provenance(), *caveats, how])
    write_files(folder, {file: encoded(text)}, force)
    usage = f"Include {folder / file}, call {header.namespace}::run, and build with `nvcc {flags}`."
    return Exported(usage, _with_build_trouble(caveats, header))


def export_kernelbench(verified: Verified, folder: Path, *, force: bool = False) -> Exported:
    kernelbench.check_problem(verified)
    header = _header(verified, folder, force)
    caveats = [*_caveats(header), *kernelbench.caveats(verified)]
    precision = kernelbench.evaluator_precision(verified.setup.problem)
    how = f"to KernelBench's evaluator, with backend=cuda and precision={precision}."
    text = kernelbench.solution(header, [*header.provenance(), *caveats, f"Give this file {how}"])
    write_files(folder, {SOLUTION: encoded(text)}, force)
    return Exported(f"Give {folder / SOLUTION} {how}", _with_build_trouble(caveats, header))


def _header(verified: Verified, folder: Path, force: bool) -> Header:
    check_destination(folder, force)
    compiled = compiled_again(verified)
    name = word(folder.resolve().name) or "kernel"
    blueprint = make_blueprint(compiled.job.plan, compiled.job.build.binary)
    tables = table_checksums(verified, assumed_tables(verified, blueprint))
    return Header(verified, compiled, blueprint, name, tables)


def _caveats(header: Header) -> Iterator[str]:
    yield from verdict_caveats(header.verified)
    if header.tables:
        yield f"{built_in_text([*header.tables])} A call with others is refused."
    if header.labels:
        yield f"{labels_text(header.labels)} Such a call is refused, and so is a graph's capture."
    if buffers := header.verified.setup.problem.unchecked_buffers:
        yield f"The reference updates {', '.join(buffers)}, and the kernel need not."
    if names := header.code.foreign_conditions:
        yield (
            f"The kernel's #if lines ask for {', '.join(names)}. So nvcc may compile code that the "
            "judge never saw, host code included: read those branches."
        )


def _with_build_trouble(caveats: list[str], header: Header) -> list[str]:
    return [*caveats, *filter(None, [build_trouble(header)])]
