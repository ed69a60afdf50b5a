"""Having a worker run a whole model, so that this process never loads torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from kerneltui.device.select import single_devices
from kerneltui.judge.workers import ForkServer, Result, WorkerLost, call_once
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource

if TYPE_CHECKING:
    from kerneltui.capturing.worker import Handler


async def in_worker(
    source: ProblemSource, device: str, use: Callable[["Handler", ProblemSource, str], Result]
) -> Result:
    """`use` gets the problem at its largest size, and the first of several cards."""
    source = source.at()
    device = single_devices(device)[0]
    server: ForkServer[Handler] = ForkServer("kerneltui.capturing.worker")
    try:
        return await call_once(server, lambda worker: use(worker, source, device))
    except (WorkerLost, RuntimeError) as error:
        raise UserError(
            f"Running {source.main} failed: {error}. If it is too large for this machine, shrink "
            "it with --set NAME=VALUE."
        ) from error
