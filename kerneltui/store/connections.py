"""Opening the SQLite file. Its rollback journal stays, because WAL is unsafe across NFS hosts."""

import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from kerneltui.records.text import last_line
from kerneltui.store import schema
from kerneltui.store.failures import STORE_ERRORS, Damaged
from kerneltui.store.mounts import mount_of

T = TypeVar("T")

_BUSY_PATIENCE_S = 30
_TRIES = 20


def open_draft(path: Path) -> sqlite3.Connection:
    """A new file that nobody else knows of, so it needs no journal."""
    with _connecting(path, "rwc") as connection:
        connection.execute("PRAGMA journal_mode = OFF")
        schema.migrate(connection)
    return connection


def open_to_write(path: Path) -> sqlite3.Connection:
    """The whole file is checked first: writing to a damaged one can spoil what is left."""
    with _connecting(path, "rw") as connection:
        schema.is_current(connection)
        check_pages(connection, "integrity_check(1)")
        schema.migrate(connection)
        for name, text in connection.execute("SELECT digest, text FROM texts"):
            schema.read_text(name, text)
    return connection


def check_pages(connection: sqlite3.Connection, pragma: str) -> None:
    if (fault := connection.execute(f"PRAGMA {pragma}").fetchone()[0]) != "ok":
        raise Damaged(last_line(fault))


class Reader:
    """Never changes the file, not even to roll back a journal.

    Where hosts share no locks, a journal that looks abandoned may be a live engine's. So it is
    rolled back in a private copy, which is also where an older format is brought up to date.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._journal = path.with_name(f"{path.name}-journal")
        self._connection: sqlite3.Connection | None = None
        self._copied_at: object = None  # the file's version, if the connection is to a copy
        self._in_use = threading.Lock()

    def read(self, look: Callable[[sqlite3.Connection], T]) -> T:
        """Looks again if it fails because of a write that it met halfway."""
        with self._in_use:
            tries = 1
            while True:
                version = self._version()
                if self._copied_at not in (None, version):
                    self._disconnect()
                try:
                    self._connection = self._connection or self._connect(version)
                    return look(self._connection)
                except STORE_ERRORS as error:
                    self._disconnect()
                    if tries == _TRIES or not (
                        _needs_rollback(error) or version != self._version()
                    ):
                        raise
                tries += 1

    def close(self) -> None:
        with self._in_use:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._copied_at = None

    def _connect(self, version: object) -> sqlite3.Connection:
        try:
            with _connecting(self._path, "ro") as connection:
                if schema.is_current(connection):
                    return connection
            connection.close()
        except sqlite3.OperationalError as error:
            if not _needs_rollback(error):
                raise
        self._copied_at = version
        return self._connect_to_copy()

    def _connect_to_copy(self) -> sqlite3.Connection:
        with tempfile.TemporaryDirectory(prefix="kerneltui-") as folder:  # it is read while open
            with suppress(FileNotFoundError):
                shutil.copyfile(self._journal, Path(folder, self._journal.name))
            copy = shutil.copyfile(self._path, Path(folder, self._path.name))
            with _connecting(copy, "rw") as connection:
                schema.is_current(connection)
                schema.migrate(connection)
        return connection

    def _version(self) -> object:
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size, self._journal.exists()


@contextmanager
def _connecting(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    """Closes it if the block fails."""
    # Without locks, the lease alone keeps writers apart.
    locking = "" if mount_of(path.parent).has_locks else "&vfs=unix-none"
    uri = f"{path.resolve().as_uri()}?mode={mode}{locking}"
    connection = sqlite3.connect(uri, uri=True, timeout=_BUSY_PATIENCE_S, check_same_thread=False)
    connection.text_factory = lambda data: data.decode(errors="replace")  # checksums find these
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


def _needs_rollback(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_READONLY_ROLLBACK
