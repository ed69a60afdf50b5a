"""The line to a fork server, and the shelf on which one waits for the next judge of a command."""

import select
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Self

from kerneltui.records.text import last_line

_shelf: dict["Control", str] | None = None  # with each server's module
_shelving = threading.Lock()


class Control:
    """A fork server's control socket, with its process if this one started it."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._asking = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._has_answered = False

    @classmethod
    def start(cls, command: Sequence[str], environment: Mapping[str, str]) -> Self:
        """The server gets its end's descriptor as its last argument."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        control = cls(ours)
        control._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `close`
        with theirs:
            control._process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=control._log,
                start_new_session=True,
            )
        return control

    def ask(
        self, request: str, channels: Sequence[socket.socket] = ()
    ) -> tuple[int | None, list[socket.socket]]:
        """The server gets the channels, and may hand one back. None if it has ended."""
        try:
            with self._asking:
                socket.send_fds(self._socket, [request.encode()], [c.fileno() for c in channels])
                answer, handed, *_ = socket.recv_fds(self._socket, 32, 1)
                self._has_answered = True
                return int(answer), [socket.socket(fileno=each) for each in handed]
        except (OSError, ValueError):
            return None, []
        finally:
            for channel in channels:
                channel.close()

    @property
    def is_alive(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLHUP)
        has_ended = bool(poll.poll(0))
        if has_ended and self._process:
            self._process.wait()
        return not has_ended

    @property
    def last_words(self) -> str:
        if not self._log:
            return ""
        self._log.seek(0)
        return last_line(self._log.read().decode(errors="replace"))

    def close(self, *, leave_running: bool = False) -> None:
        """A server that is still importing is always ended, or Ctrl-C would wait for it."""
        if self._process and leave_running and self._has_answered:
            threading.Thread(target=self._process.wait, daemon=True).start()
        elif self._process:
            self._process.kill()
            self._process.wait()
        with self._asking:
            self._socket.close()
        if self._log:
            self._log.close()


@contextmanager
def reusing_imports() -> Iterator[None]:
    """In here, a judge takes over the servers of one that has ended, and so loads no torch."""
    global _shelf
    with _shelving:
        is_outermost = _shelf is None
        _shelf = shelf = {} if _shelf is None else _shelf
    try:
        yield
    finally:
        if is_outermost:
            with _shelving:
                _shelf = None
            for control in shelf:
                control.close()


def shelve(module: str, control: Control) -> None:
    with _shelving:
        if _shelf is None:
            control.close()
        else:
            _shelf[control] = module


def unshelve(module: str) -> Control | None:
    with _shelving:
        for control in _shelf or ():
            if _shelf and _shelf[control] == module and control.is_alive:
                del _shelf[control]
                return control
    return None
