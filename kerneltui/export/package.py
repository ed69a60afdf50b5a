"""Exporting a kernel as a package. It loads no torch, and runs none of the problem's code."""

import asyncio
from pathlib import Path

from kerneltui.candidate.errors import CandidateError
from kerneltui.export.contents import Contents, caveats, package_files
from kerneltui.export.destination import check_destination, write_files
from kerneltui.export.verified import Verified
from kerneltui.judge.compiler import Compiled, Compiler
from kerneltui.judge.workers import WorkerLost
from kerneltui.records.errors import UserError


def export(verified: Verified, folder: Path, *, force: bool = False) -> list[str]:
    """Returns what its user should know before relying on it. The README says the same.

    Blocks while it compiles, so call it from a thread in an app.
    """
    check_destination(folder, force)
    contents = Contents(verified, compiled_again(verified), folder.resolve().name)
    write_files(folder, package_files(contents), force)
    return list(caveats(contents))


def compiled_again(verified: Verified) -> Compiled:
    """By the judge's own compiler, so that an export holds the very binary that was judged."""
    return asyncio.run(_compile(verified))


async def _compile(verified: Verified) -> Compiled:
    compiler, setup = Compiler(), verified.setup
    try:
        await compiler.check_tools(setup.card)
        return await compiler.compile(verified.source, verified.tuned, setup.problem, setup.card)
    except (CandidateError, WorkerLost, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"The kernel does not compile here ({cause}). Export it on the machine that judged "
            "it, or see `kerneltui doctor`."
        ) from error
    finally:
        await compiler.close()
