"""Having a worker run a whole model, so that this process never loads torch."""

from typing import Any

from kerneltui.device.select import single_devices
from kerneltui.judge.workers import ForkServer, WorkerLost
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource


async def in_worker(method: str, source: ProblemSource, device: str, *arguments: object) -> Any:
    """Calls a method of `worker.Handler`. Of several cards, it uses the first."""
    source = source.at(source.dynamic.high) if source.dynamic else source
    device = single_devices(device)[0]
    server = ForkServer("kerneltui.capturing.worker")
    try:
        worker = await server.spawn()
        return await worker.call(method, source, device, *arguments)
    except (WorkerLost, RuntimeError) as error:
        raise UserError(
            f"Running {source.main} failed: {error}. If it is too large for this machine, shrink "
            "it with --set NAME=VALUE."
        ) from error
    finally:
        await server.close()
