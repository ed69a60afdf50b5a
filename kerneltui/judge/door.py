"""The Unix socket at which a warm server waits. Only its own user gets through, either way."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kerneltui.records.files import make_folder
from kerneltui.records.paths import cache_dir

_CREDENTIALS = struct.Struct("iII")  # pid, uid and gid
_ANSWER_SECONDS = 5
_MOST_OF_A_KIND = 4


class Door:
    """A server's listening socket. Whoever removes or replaces its file retires the server."""

    def __init__(self, path: Path) -> None:
        self._path, draft = path, path.with_name(f".{os.getpid()}")
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        make_folder(path.parent)
        with _address(draft) as address:
            self.listener.bind(address)
        draft.chmod(0o600)
        self.listener.listen()
        self._inode = draft.stat().st_ino
        draft.replace(path)
        with suppress(OSError):  # another server is doing the same
            rivals = path.parent.glob(f"*{path.suffix}")
            for old in sorted(rivals, key=lambda each: -each.stat().st_mtime)[_MOST_OF_A_KIND:]:
                old.unlink()

    @property
    def is_removed(self) -> bool:
        try:
            return self._path.stat().st_ino != self._inode
        except OSError:
            return True

    def admit(self) -> socket.socket | None:
        client, _ = self.listener.accept()
        if not _is_own(client):
            client.close()
            return None
        with suppress(OSError):
            os.utime(self._path)
        return client

    def close(self) -> None:
        if not self.is_removed:
            self._path.unlink(missing_ok=True)
        self.listener.close()


def folder() -> Path:
    """Hosts may share the cache."""
    return cache_dir().absolute() / "warm" / socket.gethostname()


def knock(path: Path, request: str) -> tuple[socket.socket, int] | None:
    """The connection and the answer, if a server of this user's gives one."""
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    control.settimeout(_ANSWER_SECONDS)
    with suppress(OSError, ValueError), _address(path) as address:
        control.connect(address)
        if _is_own(control):
            control.send(request.encode())
            answer = int(control.recv(32))
            control.settimeout(None)
            return control, answer
    control.close()
    return None


def _is_own(connection: socket.socket) -> bool:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(peer)[1] == os.geteuid())


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """An address can have only 107 bytes, and the cache's path may be longer."""
    descriptor = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{path.name}"
    finally:
        os.close(descriptor)
