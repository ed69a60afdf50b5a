"""The bank of known good kernels, as the user sees and changes it."""

import asyncio
from pathlib import Path

from kerneltui.app.problems import JudgeOptions
from kerneltui.engine.bank import (
    BankEntry,
    Signature,
    add_entry,
    bank_entries,
    check_name,
    entry_note,
    find_entry,
    remove_entry,
)
from kerneltui.plan.source import read_candidate
from kerneltui.records.commands import AddKernel
from kerneltui.records.measurement import JUDGE_VERSION, Measurement, Verdict
from kerneltui.records.problem import ProblemInfo, ProblemSource
from kerneltui.records.search import USER

__all__ = ["BankEntry", "add_kernel", "bank_entries", "find_entry", "remove_entry", "seed_command"]


def add_kernel(
    name: str, problem: ProblemSource, file: Path, judging: JudgeOptions, force: bool
) -> tuple[Measurement, bool]:
    """Its verdict, and whether it was kept. One that needs another GPU is: searches judge it."""
    source, judge = read_candidate(file), judging.open(problem)
    check_name(name, source, force)

    async def judged() -> tuple[ProblemInfo, Measurement]:
        async with judge:
            return await judge.describe(), await judge.measure(source)

    info, measurement = asyncio.run(judged())
    if is_kept := measurement.verdict in (Verdict.OK, Verdict.NEEDS_GPU):
        entry = BankEntry(
            name=name,
            source=source,
            signature=Signature.of(info),
            author=USER,
            note=entry_note(measurement),
            judge_version=JUDGE_VERSION,
        )
        add_entry(entry, replace=force)
    return measurement, is_kept


def seed_command(
    kernel: BankEntry | Path, info: ProblemInfo, parent: int | None = None
) -> AddKernel:
    """Has an entry of the bank, or a file, judged in a search of that problem."""
    if isinstance(kernel, Path):
        return AddKernel(source=read_candidate(kernel), name=kernel.name, parent=parent)
    return AddKernel(
        source=kernel.source_for(info), name=kernel.name, parent=parent, tuned=kernel.tuned
    )
