"""Compiling a verified kernel again, for an export of any format."""

import asyncio

from kerneltui.export.verified import Verified
from kerneltui.judge.compiler import Compiled, Compiler
from kerneltui.judge.workers import WorkerLost
from kerneltui.plan.errors import CandidateError
from kerneltui.records.errors import UserError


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
