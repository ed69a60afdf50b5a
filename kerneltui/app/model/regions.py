"""Skipping, favouring, splitting and merging a model's regions."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path

from kerneltui.app.control import send
from kerneltui.app.model.remote import device_for, in_worker
from kerneltui.engine.steering import check_regions
from kerneltui.records.commands import ChangeRegions
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.model import Recut, Region
from kerneltui.store.session import Session

REGIONS = "regions"


def search_folder(folder: Path, name: str) -> Path:
    return folder / REGIONS / name


def problem_path(folder: Path, name: str) -> Path:
    return folder / REGIONS / f"{name}.py"


def write_problems(folder: Path, regions: Iterable[Region]) -> None:
    """Copies for the user. A region's search has its own."""
    for region in regions:
        if region.problem:
            write_whole(problem_path(folder, region.name), region.problem.text)


async def recut(session: Session, change: Recut) -> list[Region]:
    """All its regions after the change. It times the new ones, and stores nothing."""
    assert session.survey
    if session.survey.pair:
        raise UserError("An operator's passes cannot be split or merged. Use `optimize --train`.")
    for names in change.merge:
        if len({*names}) < 2:
            raise UserError("To merge, name two or more regions, as in --merge attn,mlp.")
        check_regions(session.cut, names)
    check_regions(session.cut, change.split)
    source, recording = session.origin.problem, session.text(session.survey.recording)
    arguments = (recording, source.dynamic, session.regions, session.cut.names, change)
    device = device_for(session)
    regions = await in_worker(source.name, lambda w: w.recut(*arguments, device))
    write_problems(session.folder, regions)
    return regions


def change_regions(
    folder: Path,
    change: Recut | None = None,
    skip: Sequence[str] = (),
    favour: Sequence[str] = (),
    restore: Sequence[str] = (),
) -> str:
    """Starts no search. It blocks while new regions are timed, so use a thread in an app."""
    regions = None
    if change and change != Recut():
        with Session(folder) as session:
            regions = tuple(asyncio.run(recut(session, change)))
    command = ChangeRegions(regions=regions, skip=(*skip,), favour=(*favour,), restore=(*restore,))
    receipt = send(folder, command, wake=False)
    if receipt.refused:
        raise UserError(receipt.message)
    return receipt.message
