"""Exporting a file that is judged now, or a session's candidate as it was judged."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from kerneltui.app.problems import JudgeOptions, reusing_imports, shareable
from kerneltui.engine.consent import AUTO, CPU, Consent
from kerneltui.export import destination, package
from kerneltui.export.cpp.formats import export_header, export_kernelbench
from kerneltui.export.rejudging import first_to_pass
from kerneltui.export.verified import (
    ONLY_OK_ON_A_GPU,
    Verified,
    best_on_a_gpu,
    check_measurement,
    from_session,
)
from kerneltui.plan.source import read_candidate
from kerneltui.records.choices import ExportFormat
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import ProblemSource
from kerneltui.store.session import Session


def check_destination(
    folder: Path, form: ExportFormat, force: bool = False, problem: ProblemSource | None = None
) -> None:
    """Raises UserError now for an export that could not be written after its judging."""
    if form is ExportFormat.TORCH:
        package.held_kernels(folder, force, problem)
    else:
        destination.check_destination(folder, force)


@reusing_imports()
def judged_file(
    problem: ProblemSource, file: Path, tuned: TunedValues, judging: JudgeOptions
) -> Verified:
    problem = shareable(problem)  # what is exported is what is judged
    judge, source = judging.open(problem), read_candidate(file)

    async def judged() -> Verified:
        async with judge:
            if (await judge.card()).emulated:
                raise UserError(
                    f"There is no GPU to judge {file} on. {ONLY_OK_ON_A_GPU} "
                    "`kerneltui doctor` checks this machine."
                )
            measurement = check_measurement(await judge.measure(source, tuned), str(file))
            return Verified(problem, source, tuned, await judge.prepare(), measurement, file.name)

    return asyncio.run(judged())


class StoredKernel:
    """A session's candidate, or its best, which a GPU has passed. It outlives the session."""

    def __init__(self, session: Session, number: int | None) -> None:
        numbers = best_on_a_gpu(session) if number is None else [number]
        self._kernels = [from_session(session, each) for each in numbers]
        self._consent = Consent(session.origin.id, session.folder)
        self.is_outdated = self._kernels[0].measurement.is_outdated

    def verified(
        self,
        device: str | None = None,
        ray: str | None = None,
        ignore_nan: bool = False,
        say: Callable[[str], None] = lambda line: None,
    ) -> Verified:
        """An older judge's kernel is judged again, by default on the session's own GPU."""
        if not (device or ray):
            device = None if self._consent.device == CPU else self._consent.device
            ray = self._consent.ray
        return first_to_pass(self._kernels, device or AUTO, ray, ignore_nan, say)


def write_export(
    kernel: Verified, form: ExportFormat, folder: Path, force: bool = False
) -> tuple[list[str], str]:
    """Returns what its user should know before relying on it, and how to use it."""
    if form is ExportFormat.TORCH:
        caveats = package.export(kernel, folder, force=force)
        return [*kernel.notes, *caveats], f"{folder / 'README.md'} says how to use and test it."
    write = export_header if form is ExportFormat.CPP else export_kernelbench
    exported = write(kernel, folder, force=force)
    return [*kernel.notes, *exported.caveats], exported.usage
