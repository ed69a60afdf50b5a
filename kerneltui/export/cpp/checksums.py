"""What a header's tables must hold. C++ has no reference to ask, so a worker builds the model."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kerneltui.export.verified import Verified
from kerneltui.judge.workers import ForkServer, call_once

if TYPE_CHECKING:
    from kerneltui.export.cpp.checksum_worker import Handler

Checksums = dict[str, tuple[int, ...]]  # by table: the CRC-32 of each build that is accepted


def table_checksums(verified: Verified, names: Sequence[str]) -> Checksums:
    return asyncio.run(_ask(verified, names)) if names else {}


async def _ask(verified: Verified, names: Sequence[str]) -> Checksums:
    problem, older_judge = verified.problem, verified.measurement.is_outdated
    server: ForkServer[Handler] = ForkServer("kerneltui.export.cpp.checksum_worker")
    failure = f"{problem.main} cannot be built, to read {names[0]}"
    return await call_once(server, lambda w: w.checksums(problem, names, older_judge), failure)
