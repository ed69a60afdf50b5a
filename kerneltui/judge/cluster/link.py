"""The gateway to a Ray cluster, as its parent sees it."""

import asyncio
import itertools
import os
import re
import socket
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

from kerneltui.judge.messages import framed, read_message
from kerneltui.judge.workers import python_module, worker_environment

# Ray's client reaches nothing but the cluster, and sends it nothing of its own accord.
_QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this keeps Ray from routing to a public address to learn its own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` it uploads the working directory
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or it starts a cluster when it has none
}
# These would attach an environment to our actors. In a Ray job, the first holds the job's secrets.
_FORWARDING = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RUNTIME_ENV_HOOK")
_LOG_PREFIX = re.compile(r"^\[[^]]*\] \S+: ")  # the time and the place in Ray's source


class LinkBroken(Exception):
    """The gateway's process has ended."""


class Link:
    """Many requests can be in flight, and cancelling one cancels its work."""

    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `close`
        with theirs:
            self._process = subprocess.Popen(
                [*python_module("kerneltui.judge.cluster.gateway"), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=gateway_environment(),
                cwd="/",  # Ray puts this on every worker's import path
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._streams = asyncio.create_task(asyncio.open_connection(sock=self._channel))
        self._listener = asyncio.create_task(self._listen())

    async def request(self, method: str, *arguments: object) -> Any:
        _, writer = await asyncio.shield(self._streams)
        if self._listener.done():
            raise self._listener.result()
        number = next(self._numbers)
        self._answers[number] = asyncio.Future()
        writer.write(framed((number, method, arguments)))
        try:
            return await self._answers[number]
        except asyncio.CancelledError:
            writer.write(framed((number, None, ())))
            raise
        finally:
            del self._answers[number]

    async def close(self) -> None:
        self._process.kill()
        try:
            await self._listener
            (await self._streams)[1].close()
        finally:
            self._process.wait()
            self._log.close()

    async def _listen(self) -> LinkBroken:
        reader, _ = await self._streams
        with suppress(EOFError, ConnectionError):
            while True:
                number, result, error = await read_message(reader)
                if (answer := self._answers.get(number)) and not answer.done():
                    answer.set_exception(error) if error else answer.set_result(result)
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = _LOG_PREFIX.sub("", last_line).partition(". ")[0][:200] or "its process was killed"
        broken = LinkBroken(f"the connection to the cluster ended ({cause})")
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(broken)
        return broken


def gateway_environment() -> dict[str, str]:
    """Of all secrets, only Ray's own token and certificates are kept."""
    for_ray = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    environment = worker_environment() | for_ray | _QUIET_RAY
    return {name: value for name, value in environment.items() if name not in _FORWARDING}
