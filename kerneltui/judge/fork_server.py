"""A process that imports a worker's module once, and then forks workers in milliseconds.

It never touches CUDA, so each child can make a context of its own.
"""

import ctypes
import importlib
import os
import pickle
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from kerneltui.judge.messages import HEADER, FatalDraw, OutOfMemory, Phase, framed
from kerneltui.judge.offspring import kill_with_offspring
from kerneltui.plan.errors import CandidateError
from kerneltui.records.errors import UserError
from kerneltui.records.files import DISK_FAULTS, unwritable
from kerneltui.records.text import first_line

_PR_SET_PDEATHSIG = 1


def main(module_name: str, descriptor: int) -> None:
    """An empty request with a socket forks a worker. A pid ends that worker."""
    control = socket.socket(fileno=descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    module = importlib.import_module(module_name)
    workers: set[int] = set()
    with suppress(ConnectionError):
        while (request := socket.recv_fds(control, 32, 1))[0]:
            if request[1]:
                workers.add(answer := _fork(control, request[1][0], module.Handler))
            else:
                workers.remove(pid := int(request[0]))
                answer = _end(pid)
            control.send(str(answer).encode())
    for pid in workers:
        _end(pid)
    os._exit(0)


def _fork(control: socket.socket, descriptor: int, handler_type: Callable[..., Any]) -> int:
    if not (pid := os.fork()):
        control.close()
        os.set_inheritable(descriptor, False)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _serve(socket.socket(fileno=descriptor), handler_type)
    os.close(descriptor)
    os.setpgid(pid, pid)
    return pid


def _end(pid: int) -> int:
    kill_with_offspring(pid)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)  # those that it orphaned, if it is dead already
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _serve(channel: socket.socket, handler_type: Callable[..., Any]) -> NoReturn:
    def announce(phase: Phase) -> None:
        channel.sendall(framed(phase))

    try:
        handler, requests = handler_type(announce), channel.makefile("rb")
        while header := requests.read(HEADER.size):
            method, arguments = pickle.loads(requests.read(*HEADER.unpack(header)))
            try:
                reply: tuple[object, Exception | None] = (
                    getattr(handler, method)(*arguments),
                    None,
                )
            except Exception as error:
                reply = (None, _portable(error))
            channel.sendall(framed(reply))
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
    main(sys.argv[1], int(sys.argv[2]))
