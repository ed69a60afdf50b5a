"""A worker that waits on a program which never ends, started as the real ones are."""

import asyncio
import sys
import time
from pathlib import Path

from kerneltui.device.emulator.toolchain import Workshop
from kerneltui.judge.workers import ForkServer

FOREVER = ["-c", "setsid sleep 100 & wait"]  # as a tool runs its target, or g++ its passes


class Handler:
    def __init__(self, announce):
        pass

    def compiler(self):
        Workshop("/bin/sh", Path("/"), time.monotonic() + 100).run(FOREVER)

    def tool(self):
        from kerneltui.judge import nvidia_tools

        nvidia_tools._run(["/bin/sh", *FOREVER])


async def engine(method):
    worker = await ForkServer("tests.faults.stuck_worker").spawn()
    await worker.call(lambda handler: getattr(handler, method)())


if __name__ == "__main__":
    asyncio.run(engine(sys.argv[1]))
