"""Having a worker run a whole model, so that this process need not load torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from kerneltui.device.select import single_devices
from kerneltui.engine.consent import Consent
from kerneltui.judge.workers import ForkServer, Result, call_once
from kerneltui.store.session import Session

if TYPE_CHECKING:
    from kerneltui.graph.worker import Handler


async def in_worker(name: str, use: Callable[["Handler"], Result]) -> Result:
    server: ForkServer[Handler] = ForkServer("kerneltui.graph.worker")
    return await call_once(server, use, f"Running {name} failed")


def device_for(session: Session) -> str:
    """The model itself runs on this machine, on the first of several GPUs."""
    return single_devices(Consent(session.origin.id, session.folder).device)[0]
