"""Compiling a verified kernel again, for an export of any format."""

import asyncio
import functools
from pathlib import Path

from kerneltui.compile.nvrtc import compile_source
from kerneltui.export.verified import Verified
from kerneltui.judge.compiler import Compiled, Compiler
from kerneltui.judge.workers import WorkerLost
from kerneltui.plan.errors import CandidateError
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement

SENTRY = Path(__file__).with_name("sentry.cu")


def compiled_again(verified: Verified) -> Compiled:
    """By the judge's own compiler, so that an export holds the very binary that was judged."""
    return asyncio.run(_compile(verified))


def build_differs(measurement: Measurement, compiled: Compiled) -> bool:
    """Whether it is known not to be the build that was judged."""
    # A verdict from before `once` launches hashed another text, so its fingerprint tells nothing.
    # Its user is told to have it judged again in any case.
    is_comparable = not measurement.is_outdated or "once_us" in measurement.model_fields_set
    return is_comparable and measurement.fingerprint != compiled.fingerprint


@functools.cache
def sentry_cubin(capability: int) -> bytes:
    return compile_source(SENTRY.read_text("utf-8"), {}, (), f"sm_{capability}").cubin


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
