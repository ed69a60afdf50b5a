"""Killable workers, as their parent sees them."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import kerneltui
from kerneltui.judge.control import Control, shelve, unshelve
from kerneltui.judge.messages import Phase, framed, read_message, request_of
from kerneltui.records.errors import UserError
from kerneltui.records.text import without_secrets

Served = TypeVar("Served")  # the `Handler` of a worker's module
Result = TypeVar("Result")

_QUIET_SECONDS = 20


class WorkerLost(Exception):
    """A worker died or fell silent. Its last phase says whether a candidate is to blame."""

    def __init__(self, phase: Phase, exit_code: int | None) -> None:
        self.phase = phase
        self.timed_out = exit_code is None
        # These come from outside: from the system when memory runs out, a scheduler or a person.
        is_ended = exit_code in (-signal.SIGKILL, -signal.SIGTERM)
        self.candidates_fault = phase.candidate_runs and not is_ended
        if exit_code is None:
            advice = f"; {phase.advice}" if phase.advice else ""
            super().__init__(f"no answer within {phase.seconds:.4g} s while {phase.doing}{advice}")
        else:
            how = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
            super().__init__(f"the worker died while {phase.doing} ({how})")


class ForkServer(Generic[Served]):
    """Makes workers that serve `Handler` of one module. They never get API keys."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._command = [*python_module("kerneltui.judge.fork_server"), module]
        self._workers: list[Worker[Served]] = []
        self._control = self._connect()

    async def spawn(self) -> "Worker[Served]":
        ours, theirs = socket.socketpair()
        try:
            pid, _ = await asyncio.to_thread(self._control.ask, "fork", [theirs])
            if pid is None:
                cause = self._control.last_words or "its server has ended"
                raise UserError(f"A worker cannot start: {cause}. `kerneltui doctor` says more.")
            return await self._adopt(pid, ours)
        except BaseException:
            ours.close()
            raise

    async def end(self, worker: "Worker[Served]") -> int:
        """Returns its exit code once it is gone, and its memory on the card with it."""
        self._workers.remove(worker)
        code, _ = await asyncio.shield(asyncio.to_thread(self._control.ask, f"end {worker.pid}"))
        return -signal.SIGKILL if code is None else code

    @property
    def is_alive(self) -> bool:
        return self._control.is_alive

    async def close(self) -> None:
        try:
            await asyncio.gather(*(worker.end() for worker in self._workers))
        finally:
            self._leave()

    def _connect(self) -> Control:
        return unshelve(self._module) or Control.start(self._command, worker_environment())

    def _leave(self) -> None:
        shelve(self._module, self._control)

    async def _adopt(self, pid: int, channel: socket.socket) -> "Worker[Served]":
        worker = Worker(self, pid, *await asyncio.open_connection(sock=channel))
        self._workers.append(worker)
        return worker


class Worker(Generic[Served]):
    """One forked process, which answers one call at a time."""

    def __init__(
        self,
        server: ForkServer[Served],
        pid: int,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.pid = pid
        self.has_slept = False  # it has served an earlier client
        self._server, self._reader, self._writer = server, reader, writer
        self._exit_code: int | None = None

    @property
    def is_alive(self) -> bool:
        return self._exit_code is None and not self._reader.at_eof()

    async def call(self, use: Callable[[Served], Result]) -> Result:
        """Raises what the method raises, or WorkerLost. Cancelling it ends the worker."""
        phase = Phase("starting")
        try:
            self._writer.write(framed(request_of(use)))
            while isinstance(message := await self._next(phase), Phase):
                phase = message
        except TimeoutError:
            await self.end()
            raise WorkerLost(phase, None) from None
        except (EOFError, ConnectionError):
            raise WorkerLost(phase, await self.end()) from None
        except asyncio.CancelledError:
            await self.end()
            raise
        result: Result
        result, error = message
        if error:
            raise error
        return result

    async def end(self) -> int:
        if self._exit_code is None:
            self._exit_code = -signal.SIGKILL
            try:
                self._exit_code = await self._server.end(self)
            finally:
                self._writer.close()
        return self._exit_code

    def give_up(self) -> socket.socket:
        """Its channel, for another client. It is left running."""
        channel: socket.socket = self._writer.get_extra_info("socket").dup()
        self._exit_code = 0
        self._writer.close()
        return channel

    async def _next(self, phase: Phase) -> Any:
        notice = asyncio.get_running_loop().call_later(_QUIET_SECONDS, _tell_of, phase)
        try:
            return await asyncio.wait_for(read_message(self._reader), phase.seconds)
        finally:
            notice.cancel()


async def call_once(
    server: ForkServer[Served], use: Callable[[Served], Result], failure: str, advice: str = ""
) -> Result:
    """In a new worker, and the server is closed afterwards. `failure` starts the error's text."""
    try:
        return await (await server.spawn()).call(use)
    except (WorkerLost, RuntimeError) as error:
        raise UserError(f"{failure}: {error}. {advice}".rstrip()) from error
    finally:
        await server.close()


def _tell_of(phase: Phase) -> None:
    if phase.advice:
        logging.getLogger(__name__).warning(
            "Still %s, for up to %g s: %s.", phase.doing, phase.seconds, phase.advice
        )


def python_module(name: str) -> list[str]:
    """The command that runs a module, unshadowed by files in the working directory."""
    return [sys.executable, "-P", "-m", name]


def worker_environment() -> dict[str, str]:
    environment = without_secrets(os.environ)
    package_root = Path(kerneltui.__file__).parent.parent
    if package_root.name not in ("site-packages", "dist-packages"):
        paths = filter(None, (str(package_root), environment.get("PYTHONPATH")))
        entries = os.pathsep.join(paths).split(os.pathsep)
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(entries))
    environment.setdefault("OPENBLAS_NUM_THREADS", "1")  # a parent with threads cannot fork safely
    # Or a small tensor can pin a freed block of many GiB, which the float64 run then lacks.
    if "PYTORCH_ALLOC_CONF" not in environment:
        environment.setdefault("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:1024")
    return environment
