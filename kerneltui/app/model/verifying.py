"""Verifying a whole model with what its regions have won, and exporting that."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from kerneltui.app.model.board import Board
from kerneltui.app.model.remote import device_for, in_worker
from kerneltui.app.run import wait_for
from kerneltui.engine.consent import Consent
from kerneltui.export.destination import check_destination
from kerneltui.export.verified import ONLY_OK_ON_A_GPU, Verified, from_session
from kerneltui.graph import package
from kerneltui.graph.winners import Winners
from kerneltui.judge.compiler import Compiler
from kerneltui.judge.messages import KernelJob
from kerneltui.records.errors import UserError
from kerneltui.records.model import Region, Verification
from kerneltui.store.lease import Lease, LeaseHeld
from kerneltui.store.session import Session

VERIFYING = "Verifying the whole model. It is compiled several times."


def won(board: Board) -> dict[str, int]:
    """Each region's winner. Beside any from a GPU, those from the emulator do not count."""
    winners = [standing for standing in board.standings() if standing.has_winner]
    on_gpu = [standing for standing in winners if not standing.is_emulated]
    return {each.region.name: each.best for each in on_gpu or winners if each.best}


def is_verified(board: Board) -> bool:
    """Whether the last verification is of the present winners."""
    result = board.session.verification
    tried = {kernel.region: kernel.candidate for kernel in result.kernels} if result else {}
    return tried == won(board)


@contextmanager
def winners_of(board: Board) -> Iterator[Winners]:
    """It blocks while they compile."""
    session, candidates = board.session, won(board)
    assert session.survey
    if any(_search(board, name).emulated for name in candidates):
        builds = (
            (name, session.regions[name].pattern, _for_emulator(_search(board, name), number))
            for name, number in candidates.items()
        )
        yield Winners(candidates, emulated=tuple(builds))
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "trial")
        arguments = (_kernels(board, candidates), session.survey.entries, None, folder)
        wait_for(asyncio.to_thread(package.export, *arguments))  # it runs a loop of its own
        yield Winners(candidates, folder)


async def verify(board: Board) -> Verification:
    """A worker builds the model from its file."""
    session = board.session
    survey, source, device = session.survey, session.origin.problem, device_for(session)
    assert survey
    if survey.is_live:
        raise UserError(
            "This model came from Python, so only Python can verify it. Call kerneltui.optimize "
            f"on it again, with session={str(session.folder)!r}."
        )
    with winners_of(board) as winners:
        return await in_worker(source.main, lambda w: w.verify(source, survey, winners, device))


def export_model(
    session: Session, folder: Path, force: bool, say: Callable[[str], object]
) -> tuple[Verification, list[str], str]:
    """What has been won so far. Also gives what its user should know, and how to use it."""
    assert session.survey
    check_destination(folder, force)
    with Board(session) as board:
        if not (winners := [each for each in board.standings() if each.has_winner]):
            raise UserError(f"No region of {session.folder} has a kernel that beats torch yet.")
        if all(each.is_emulated for each in winners):
            raise UserError(f"Its kernels have only run on the emulator. {ONLY_OK_ON_A_GPU}")
        result = session.verification
        if not (result and result.on_gpu and (is_verified(board) or session.survey.is_live)):
            say(VERIFYING)
            result = asyncio.run(verify(board))
            # An engine that is running verifies for itself.
            with (
                suppress(LeaseHeld),
                Lease(session.folder),
                Session(session.folder, writable=True) as own,
            ):
                own.write(result)
        if not result.kept:
            causes = "".join(f" For {k.region}, {k.cause}." for k in result.kernels)
            raise UserError(f"No kernel makes the model faster, so none is exported.{causes}")
        kernels = _kernels(board, {kernel.region: kernel.candidate for kernel in result.kept})
    operator = (session.origin.problem, pair) if (pair := session.survey.pair) else None
    caveats = package.export(kernels, session.survey.entries, result, folder, force, operator)
    usage = "ModelNew.from_module(original)" if pair else package.usage(folder, result)
    return result, caveats, f"Use it with `{usage}`."


def _search(board: Board, name: str) -> Session:
    if not (search := board.search(name)):
        raise UserError(f"The search of the region {name} is gone from {board.session.folder}.")
    return search


def _kernels(board: Board, candidates: Mapping[str, int]) -> list[tuple[Region, Verified]]:
    regions = board.session.regions
    return [(regions[n], from_session(_search(board, n), c)) for n, c in candidates.items()]


def _for_emulator(search: Session, number: int) -> KernelJob:
    candidate, setup = search.candidates[number], search.setup
    source = search.text(candidate.source)
    if not Consent(search.origin.id, search.folder).may_emulate(source):
        raise UserError("To verify its kernels on the emulator, pass --device cpu.")

    async def build() -> KernelJob:
        assert setup
        try:
            compiled = await compiler.compile(source, candidate.tuned, setup.problem, setup.card)
            return await compiler.for_emulator(compiled)
        finally:
            await compiler.close()

    compiler = Compiler()
    return wait_for(build())
