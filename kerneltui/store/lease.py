"""The right to write a session. One process holds it; the system frees it when that one dies."""

import errno
import fcntl
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from kerneltui.records.base import Record
from kerneltui.records.errors import UserError

FILE_NAME = "engine.lock"
HEARTBEAT_S = 5.0
EXPIRY_S = 60.0
_PATIENCE_S = 0.3  # a look by `holder` takes the lock for an instant


class Holder(Record):
    host: str = ""
    pid: int = 0  # 0: it has the lock, and has not signed yet
    background: bool = False  # detached, so a command in the foreground may take its place
    inode: int = 0  # of the lock file: a lease that came with a copied folder is void

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()


class LeaseHeld(UserError):
    def __init__(self, folder: Path, other: Holder) -> None:
        where = f" (process {other.pid} on {other.host})" if other.pid else ""
        super().__init__(
            f"An engine is already running {folder}{where}. Watch it with "
            f"`kerneltui open {folder}`, or end it with `kerneltui stop {folder}`."
        )


class Lease:
    """A file lock, and a heartbeat for file servers that do not share locks between hosts."""

    def __init__(self, folder: Path, *, background: bool = False) -> None:
        try:
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
            self._file = os.open(folder / FILE_NAME, flags, 0o600)
        except OSError as error:
            raise _unwritable(folder, error) from error
        try:
            self._acquire(folder, background)
        except BaseException:
            os.close(self._file)
            raise
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError):
            os.ftruncate(self._file, 0)
        os.close(self._file)

    def _acquire(self, folder: Path, background: bool) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while _is_locked(self._file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise LeaseHeld(folder, _signature(self._file))
            time.sleep(0.01)
        if other := _remote_holder(self._file):
            raise LeaseHeld(folder, other)
        this = Holder(
            host=socket.gethostname(),
            pid=os.getpid(),
            background=background,
            inode=os.fstat(self._file).st_ino,
        )
        try:
            os.ftruncate(self._file, 0)
            os.pwrite(self._file, this.model_dump_json().encode(), 0)
            os.fsync(self._file)
        except OSError as error:
            raise _unwritable(folder, error) from error

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_S):
            with suppress(OSError):
                os.utime(self._file)


def holder(folder: Path) -> Holder | None:
    """Who holds the lease now. Changes nothing."""
    try:
        file = os.open(folder / FILE_NAME, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        return _signature(file) if _is_locked(file, fcntl.LOCK_SH) else _remote_holder(file)
    finally:
        os.close(file)


def _is_locked(file: int, mode: int) -> bool:
    """Takes the lock if it is free."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)  # others: this mount has no locks
    return False


def _signature(file: int) -> Holder:
    try:
        return Holder.model_validate_json(os.pread(file, 4096, 0))
    except (OSError, ValidationError):
        return Holder()


def _remote_holder(file: int) -> Holder | None:
    other, status = _signature(file), os.fstat(file)
    alive = other.inode == status.st_ino and time.time() - status.st_mtime < EXPIRY_S
    return other if alive and not other.is_local else None


def _unwritable(folder: Path, error: OSError) -> UserError:
    return UserError(
        f"Cannot write in {folder}: {error.strerror}. Check its permissions and the free disk "
        "space, or go on from a copy."
    )
