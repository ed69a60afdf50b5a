"""The bank of known good kernels, as the user sees and changes it."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from kerneltui.app.originals import port_command, read_seed
from kerneltui.app.problems import JudgeOptions
from kerneltui.engine.bank.entry import BankEntry, Signature
from kerneltui.engine.bank.matching import seeds_for
from kerneltui.engine.bank.renaming import renamed
from kerneltui.engine.bank.storage import (
    Bank,
    add_entry,
    check_name,
    export_entries,
    import_entries,
    read_bank,
    remove_entry,
    share_entry,
)
from kerneltui.engine.bank.winners import entry_note
from kerneltui.engine.configuration import team_bank, trusted_team_bank
from kerneltui.plan.source import read_candidate
from kerneltui.records.commands import AddKernel, PortKernel
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import JUDGE_VERSION, Measurement, Verdict
from kerneltui.records.problem import ProblemInfo, ProblemSource
from kerneltui.records.search import USER
from kerneltui.store.session import Session

__all__ = ["BankEntry", "import_entries", "seeds_for"]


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
            device=measurement.device,
        )
        add_entry(entry, replace=force)
    return measurement, is_kept


def seed_command(
    kernel: BankEntry | Path, info: ProblemInfo, parent: int | None = None
) -> AddKernel | PortKernel:
    """Has an entry of the bank, or a file, judged or ported in a search of that problem."""
    if isinstance(kernel, Path):
        seed = read_candidate(kernel) if parent else read_seed(kernel)
        if not isinstance(seed, str):
            return port_command(seed, info)
        return AddKernel(source=seed, name=kernel.name, parent=parent)
    entry = renamed(kernel, Signature.of(info))
    return AddKernel(source=entry.source, name=entry.name, parent=parent, tuned=entry.tuned)


def user_bank(team: str | None = None) -> Bank:
    """With the team's folder that the settings name, unless another is given."""
    return read_bank(team_bank(team))


def session_bank(session: Session) -> Bank:
    return read_bank(trusted_team_bank(session))


def remove_kernel(name: str) -> None:
    remove_entry(user_bank(), name)


def export_bank(path: Path, names: Sequence[str], force: bool) -> Bank:
    """Returns what it wrote. With no names, that is all but the bundled kernels and the team's."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, or use `kerneltui bank share`.")
    if path.exists() and not force:
        raise UserError(f"{path} exists. Choose another name, or pass --force to replace it.")
    chosen = _chosen(names, lambda entry: not entry.bundled)
    export_entries(chosen.entries, path)
    return chosen


def share_bank(names: Sequence[str], team: str | None) -> tuple[Bank, Path]:
    """Returns what was new in the team's folder. With no names, the user's own kernels go."""
    if not (folder := team_bank(team)):
        raise UserError("No team's folder is set. Pass --team-bank, or set team_bank.")
    chosen = _chosen(names, lambda entry: not (entry.bundled or entry.taken_from))
    return Bank([e for e in chosen.entries if share_entry(e, folder)], chosen.skipped), folder


def _chosen(names: Sequence[str], by_default: Callable[[BankEntry], bool]) -> Bank:
    bank = user_bank() if names else read_bank()
    entries = [*map(bank.find, names)] or [*filter(by_default, bank.entries)]
    if not entries:
        raise UserError("The bank has none of your own kernels yet, only those that others made.")
    return Bank(entries, bank.skipped)
