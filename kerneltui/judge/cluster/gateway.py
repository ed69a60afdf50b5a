"""The process that speaks to Ray for a pool.

Ray's client takes over signals, prints, and ends its whole process when the cluster goes away. So
it lives here, without the user's keys. The actors are its own, and Ray ends them when it ends.
"""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kerneltui.judge.cluster.actor import JudgeActor
from kerneltui.judge.messages import framed, read_message
from kerneltui.judge.pool.handles import JudgeLost

_CALLS_AT_ONCE = 100_000  # they queue in the judge itself, where `abandon` can reach them


class Gateway:
    """The Ray actors of one pool, and the requests that reach them."""

    def __init__(self) -> None:
        self._actors: dict[int, Any] = {}  # by handle
        self._calls = 0

    async def connect(self, address: str) -> dict[str, dict[str, float]]:
        """The resources of each living node."""
        await asyncio.to_thread(ray.init, address, log_to_driver=False, logging_level=logging.ERROR)
        return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]

    async def open(self, handle: int, resource: str, node: str | None) -> Any:
        """A replacement goes back to its `node`, lest it take an unlike card that was left out."""
        options: dict[str, Any] = {"num_cpus": 1} if resource == "CPU" else {"num_gpus": 1}
        if node:
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=True)
        options = {"num_cpus": 0, "max_concurrency": _CALLS_AT_ONCE, **options}
        self._actors[handle] = ray.remote(**options)(JudgeActor).remote()
        return await self.ask(handle, "introduce")

    async def ask(self, handle: int, method: str, *arguments: object) -> Any:
        with _reporting_loss():
            return await getattr(self._actors[handle], method).remote(*arguments)

    async def call(self, handle: int, method: str, pickled_arguments: bytes) -> Any:
        self._calls = number = self._calls + 1
        actor = self._actors[handle]
        try:
            return await self.ask(handle, "call", number, method, pickled_arguments)
        except asyncio.CancelledError:
            actor.abandon.remote(number)
            raise

    async def close(self, handle: int) -> None:
        if actor := self._actors.pop(handle, None):
            ray.kill(actor)


@contextmanager
def _reporting_loss() -> Iterator[None]:
    try:
        yield
    except RayActorError as error:
        raise JudgeLost(str(error)) from None


async def serve(channel: socket.socket) -> None:
    """A request is a number, a method of Gateway and its arguments. With no method, it cancels."""

    async def answer(number: int, method: str, arguments: tuple[object, ...]) -> None:
        try:
            writer.write(framed((number, await getattr(gateway, method)(*arguments), None)))
        except Exception as error:  # the parent could not unpickle one of Ray's own
            portable = error if isinstance(error, JudgeLost) else RuntimeError(str(error))
            writer.write(framed((number, None, portable)))
        finally:
            del tasks[number]

    gateway = Gateway()
    tasks: dict[int, asyncio.Task[None]] = {}
    reader, writer = await asyncio.open_connection(sock=channel)
    with suppress(EOFError, ConnectionError):
        while True:
            number, method, arguments = await read_message(reader)
            if method:
                tasks[number] = asyncio.create_task(answer(number, method, arguments))
            elif number in tasks:
                asyncio.get_running_loop().call_soon(tasks[number].cancel)  # once it has begun
    os._exit(0)  # the parent is gone, and Ray's threads would keep this process


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
