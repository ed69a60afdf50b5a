"""What can be wrong with a store, and what the user is told of each."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kerneltui.records.errors import UserError
from kerneltui.records.text import one_line

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)  # a quota is an I/O error to SQLite
_NO_ACCESS = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class Damaged(Exception):
    """A store is cut short, or fails a checksum."""


class Newer(Exception):
    """Holds what this release does not know."""


# SQLite quotes a damaged schema in its message, which Python may then fail to decode.
STORE_ERRORS = (Damaged, Newer, sqlite3.DatabaseError, UnicodeDecodeError, OSError)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.ProgrammingError:
        raise
    except STORE_ERRORS as error:
        raise UserError(_message(path, error)) from error


def lacks_room(error: BaseException) -> bool:
    return _code(error) in _NO_ROOM


def _message(path: Path, error: Exception) -> str:
    if isinstance(error, Newer):
        return f"{path} is from a newer release: {error}. Upgrade kerneltui to open it."
    if _code(error) == sqlite3.SQLITE_BUSY:
        return f"Another program keeps {path} locked. End it, and try again."
    if isinstance(error, OSError) or _code(error) in (*_NO_ROOM, *_NO_ACCESS):
        cause = error.strerror if isinstance(error, OSError) else error
        return (
            f"Cannot use {path}: {cause}. Check its permissions and the free disk space; what it "
            "already holds is safe."
        )
    cause = "its schema is garbled" if isinstance(error, UnicodeDecodeError) else str(error)
    return f"{path} is damaged: {one_line(cause, 120)}. It was left as it is; restore a copy."


def _code(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
