"""The right to write a session. One process holds it; the system frees it when that one dies."""

import errno
import fcntl
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, ValidationError

from kerneltui.records.base import Record
from kerneltui.records.errors import UserError
from kerneltui.records.files import unwritable
from kerneltui.records.processes import process
from kerneltui.store.mounts import mount_of

FILE_NAME = "engine.lock"
HEARTBEAT_S = 5.0
EXPIRY_S = 60.0
_PATIENCE_S = 0.3  # a look by `holder` takes the lock for an instant
_SIGNING_S = 5.0  # an engine on a busy host may stand still between locking and signing
_SIGNATURE_BYTES = 512


class Holder(Record):
    """The process that holds a lease."""

    model_config = ConfigDict(extra="ignore")  # a newer release's engine holds it just as well

    host: str = ""
    pid: int = 0  # 0: it has the lock, and has not signed yet
    background: bool = False  # detached, so a command in the foreground may take its place
    inode: int = 0  # of the lock file: a lease that came with a copied folder is void

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def is_this_process(self) -> bool:
        return self.is_local and self.pid == os.getpid()

    @property
    def is_gone(self) -> bool:
        """Known only on its own host."""
        if not self.is_local:
            return False
        found = process(self.pid)
        return found is None or found.is_zombie


class LeaseHeld(UserError):
    """Another engine is writing this session."""

    def __init__(self, folder: Path, other: Holder) -> None:
        where = f" (process {other.pid} on {other.host})" if other.pid else ""
        lapse = f" If it has died, its lease lapses within {EXPIRY_S:g} s."
        super().__init__(
            f"An engine is already running {folder}{where}. Watch it with "
            f"`kerneltui open {folder}`, or end it with `kerneltui stop {folder}`."
            + (lapse if other.pid and not other.is_local else "")
        )


class Lease:
    """A file lock, and a heartbeat for file servers that do not share locks between hosts."""

    def __init__(self, folder: Path, *, background: bool = False) -> None:
        self._folder = folder
        try:
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
            self._file = os.open(folder / FILE_NAME, flags, 0o600)
            try:
                self._acquire(background)
            except BaseException:
                os.close(self._file)
                raise
        except OSError as error:
            raise UserError(
                f"{unwritable(folder, error.strerror)} Or go on from a copy."
            ) from error
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError):
            if _signer(self._folder).is_this_process:
                os.ftruncate(self._file, 0)
        os.close(self._file)

    def _acquire(self, background: bool) -> None:
        folder, deadline = self._folder, time.monotonic() + _PATIENCE_S
        while _is_locked(self._file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise LeaseHeld(folder, _signature(self._file))
            time.sleep(0.01)
        if other := _holder_by_heartbeat(folder, self._file):
            raise LeaseHeld(folder, other)
        this = Holder(
            host=socket.gethostname(),
            pid=os.getpid(),
            background=background,
            inode=os.fstat(self._file).st_ino,
        )
        # Padded, so that one write replaces any other signature and needs no more room.
        os.pwrite(self._file, this.model_dump_json().encode().ljust(_SIGNATURE_BYTES), 0)
        os.fsync(self._file)
        if not mount_of(folder).has_locks:  # of two that sign at once, the later one has it
            time.sleep(_PATIENCE_S)
            if (other := _signer(folder)) != this:
                raise LeaseHeld(folder, other)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_S):
            with suppress(OSError):
                if _signer(self._folder).is_this_process:
                    os.utime(self._file)


def is_held(folder: Path) -> bool:
    """Never waits, and changes nothing."""
    return _apparent_holder(folder) is not None


def holder(folder: Path) -> Holder | None:
    """Who holds the lease now. Changes nothing.

    While an engine takes the lease or lets it go, the locked file names nobody, or an engine that
    was killed. This waits for that moment to pass.
    """
    deadline = time.monotonic() + _SIGNING_S
    while True:
        seen = _apparent_holder(folder)
        if seen is None or (seen.pid and not seen.is_gone) or time.monotonic() > deadline:
            return seen
        time.sleep(0.01)


def fence(folder: Path) -> Callable[[], None]:
    """A check for each write. A process that stood still for long may have lost its lease."""
    is_leased = bool(_signer(folder).pid)

    def check() -> None:
        if is_leased and not (other := _signer(folder)).is_this_process:
            how = f" to process {other.pid} on {other.host}" if other.pid else ""
            raise UserError(
                f"This engine lost its lease on {folder}{how}, so it stops, and writes nothing "
                f"more. `kerneltui show {folder}` says how the search stands."
            )

    return check


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    """NFS shows another host's writes only to a file that is opened anew."""
    file = os.open(folder / FILE_NAME, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield file
    finally:
        os.close(file)


def _apparent_holder(folder: Path) -> Holder | None:
    with suppress(OSError), _opened(folder) as file:
        locked = _is_locked(file, fcntl.LOCK_SH)
        return _signature(file) if locked else _holder_by_heartbeat(folder, file)
    return None


def _is_locked(file: int, mode: int) -> bool:
    """Takes the lock if it is free."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)  # others: this mount has no locks
    return False


def _signer(folder: Path) -> Holder:
    with suppress(OSError), _opened(folder) as file:
        return _signature(file)
    return Holder()


def _signature(file: int) -> Holder:
    try:
        return Holder.model_validate_json(os.pread(file, _SIGNATURE_BYTES, 0))
    except (OSError, ValidationError):
        return Holder()


def _holder_by_heartbeat(folder: Path, file: int) -> Holder | None:
    """One whose lock does not show here. Its heartbeat is read by the file server's clock."""
    other, status = _signature(file), os.fstat(file)
    if other.inode != status.st_ino or other.is_gone:
        return None
    mount = mount_of(folder)
    unseen = not (other.is_local and mount.has_locks)
    return other if unseen and mount.age_s(status) < EXPIRY_S else None
