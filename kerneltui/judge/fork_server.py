"""A process that imports a worker's module once, and then forks workers in milliseconds.

It never touches CUDA, so each child can make a context of its own.
"""

import ctypes
import gc
import importlib
import os
import pickle
import resource
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from kerneltui.judge import footprint
from kerneltui.judge.door import Door
from kerneltui.judge.footprint import Footprint, is_unchanged
from kerneltui.judge.messages import HEADER, FatalDraw, OutOfMemory, Phase, framed
from kerneltui.judge.offspring import kill_with_offspring
from kerneltui.plan.errors import CandidateError
from kerneltui.records.errors import UserError
from kerneltui.records.files import DISK_FAULTS, unwritable
from kerneltui.records.text import first_line

_PR_SET_PDEATHSIG = 1
_LOOK_SECONDS = 0.5


class Server:
    """Forks and ends workers for its clients, each of which has a control socket.

    With a door it is warm: it outlives its first client, and keeps one sleeping worker.
    """

    def __init__(self, handler_type: Callable[..., Any], read: Footprint) -> None:
        self._handler_type, self._read = handler_type, read
        self._clients: dict[socket.socket, set[int]] = {}  # with the pids of their workers
        self._door: Door | None = None
        self._sleeper: _Sleeper | None = None
        self._seconds = 0.0

    def stay_warm(self, path: Path, seconds: float) -> None:
        with suppress(OSError):  # as on a file system without sockets
            self._door, self._seconds = Door(path), seconds

    def run(self, first: socket.socket) -> None:
        self._clients[first] = set()
        last_used = time.monotonic()
        while self._clients or self._door:
            ready = select.select(self._sockets, [], [], _LOOK_SECONDS if self._door else None)[0]
            if self._clients:
                last_used = time.monotonic()
            if ready:
                self._attend(ready[0])
            is_idle = not self._clients and time.monotonic() - last_used > self._seconds
            if self._door and (is_idle or self._door.is_removed):
                self._retire()

    @property
    def _sockets(self) -> list[socket.socket]:
        sleeping = [self._sleeper.channel] if self._sleeper else []
        return [*self._clients, *sleeping, *([self._door.listener] if self._door else [])]

    def _attend(self, ready: socket.socket) -> None:
        if ready in self._clients:
            with suppress(ConnectionError):
                request, descriptors, *_ = socket.recv_fds(ready, 256, 1)
                if request:
                    channels = [socket.socket(fileno=each) for each in descriptors]
                    self._answer(ready, request.decode().split(), channels)
                    return
            for pid in self._clients.pop(ready):
                _end(pid)
            ready.close()
        elif self._door and ready is self._door.listener:
            if client := self._door.admit():
                self._clients[client] = set()
        else:  # the sleeper has left
            self._end_sleeper()

    def _answer(
        self, client: socket.socket, request: list[str], given: list[socket.socket]
    ) -> None:
        workers, answer, handed = self._clients[client], 0, []
        match request:
            case ["fork"]:
                workers.add(answer := self._fork(*given))
            case ["end", pid]:
                workers.remove(int(pid))
                answer = _end(int(pid))
            case ["keep", pid, label]:
                workers.remove(int(pid))
                self._end_sleeper()
                self._sleeper = _Sleeper(int(pid), label, *given)
                if not self._door:
                    self._end_sleeper()
            case ["claim", label] if self._sleeper and self._sleeper.label == label:
                workers.add(answer := self._sleeper.pid)
                handed, self._sleeper = [self._sleeper.channel], None
            case ["hello", seconds] if self._door and is_unchanged(self._read.stamps):
                self._seconds, answer = float(seconds), 1
            case ["hello", _] | ["stop"]:
                self._retire()
        socket.send_fds(client, [str(answer).encode()], [each.fileno() for each in handed])
        for each in handed:
            each.close()

    def _fork(self, channel: socket.socket) -> int:
        if not (pid := os.fork()):
            for each in self._sockets:
                each.close()
            channel.set_inheritable(False)
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            _serve(channel, self._handler_type, self._read)
        channel.close()
        os.setpgid(pid, pid)
        return pid

    def _retire(self) -> None:
        """It ends when its present clients have left."""
        if self._door:
            self._door.close()
        self._door = None
        self._end_sleeper()

    def _end_sleeper(self) -> None:
        if self._sleeper:
            _end(self._sleeper.pid)
            self._sleeper.channel.close()
        self._sleeper = None


class _Sleeper(NamedTuple):
    pid: int
    label: str  # of the work that it may be given
    channel: socket.socket


class Sleep:
    """What any worker can be asked, around its wait for another client.

    A handler that holds what others may need has `rest` and `is_in_the_way`.
    """

    def __init__(self, handler: object, read: Footprint) -> None:
        self._handler, self._read = handler, read
        self._inherited = len(read.stamps)  # the server checks those
        self._is_asleep = False

    def fall_asleep(self) -> bool:
        """Whether it may."""
        self._read.add_mapped_files()
        self._is_asleep = getattr(self._handler, "rest", lambda: True)()
        return self._is_asleep

    def wake(self) -> bool:
        """Whether all that it has read is still so."""
        self._is_asleep = False
        return is_unchanged(dict(list(self._read.stamps.items())[self._inherited :]))

    def leave_if_in_the_way(self, channel: socket.socket) -> None:
        while self._is_asleep and not select.select([channel], [], [], _LOOK_SECONDS)[0]:
            if getattr(self._handler, "is_in_the_way", bool)():
                os._exit(0)


def main(module_name: str, descriptor: int, door: str = "", seconds: str = "") -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    footprint.recording = read = Footprint()
    gc.disable()  # an import makes little garbage, and looking for it takes a fifth of the time
    server = Server(importlib.import_module(module_name).Handler, read)
    gc.freeze()
    gc.enable()
    read.add_mapped_files()
    if door:
        server.stay_warm(Path(door), float(seconds))
    server.run(socket.socket(fileno=descriptor))
    os._exit(0)


def _end(pid: int) -> int:
    kill_with_offspring(pid)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)  # those that it orphaned, if it is dead already
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _serve(channel: socket.socket, handler_type: Callable[..., Any], read: Footprint) -> NoReturn:
    def announce(phase: Phase) -> None:
        channel.sendall(framed(phase))

    try:
        handler, requests = handler_type(announce), channel.makefile("rb")
        sleep = Sleep(handler, read)
        while header := requests.read(HEADER.size):
            method, arguments = pickle.loads(requests.read(*HEADER.unpack(header)))
            try:
                asked = getattr(sleep if hasattr(sleep, method) else handler, method)
                reply: tuple[object, Exception | None] = (asked(*arguments), None)
            except Exception as error:
                reply = (None, _portable(error))
            channel.sendall(framed(reply))
            sleep.leave_if_in_the_way(channel)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _portable(error: Exception) -> Exception:
    """Unpickling a library's own exception would import that library in the parent."""
    if isinstance(error, UserError | CandidateError | FatalDraw | OutOfMemory):
        return error
    if isinstance(error, OSError) and error.errno in DISK_FAULTS:  # no candidate is to blame
        return unwritable(error.filename2 or error.filename or "a scratch file", error.strerror)
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = first_line(error, 2000)
    return RuntimeError(f"{type(error).__name__} in {place.name}: {cause}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[-1]), *sys.argv[2:-1])
