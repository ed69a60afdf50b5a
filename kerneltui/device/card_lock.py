"""Taking turns on a card with every other kerneltui process on the machine."""

import fcntl
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Not $TMPDIR: the processes of all users must agree on the place.
_FOLDER = Path("/tmp")


class CardLock:
    """File locks, which the system releases however their holder ends."""

    def __init__(self, uuid: str, folder: Path = _FOLDER) -> None:
        self._stem = folder / f".kerneltui-{uuid}"
        self._turn = _open(self._path("turn"))
        # A seat is held for life, and tells our processes from strangers where pids cannot,
        # as in a container.
        for number in itertools.count():
            self._seat = _open(self._path(number))
            if _try_lock(self._seat):
                break
            os.close(self._seat)

    @contextmanager
    def turn(self) -> Iterator[None]:
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def seated(self) -> int:
        """How many of our processes have this card open."""
        count = 0
        for path in itertools.takewhile(Path.exists, map(self._path, itertools.count())):
            seat = _open(path)
            count += not _try_lock(seat)
            os.close(seat)
        return count

    def _path(self, name: str | int) -> Path:
        return self._stem.with_suffix(f".{name}")


def _open(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:  # in /tmp, O_CREAT is refused on another user's file
        return os.open(path, os.O_RDONLY)
    os.fchmod(descriptor, 0o444)
    return descriptor


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
