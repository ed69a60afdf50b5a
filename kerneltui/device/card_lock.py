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
        self._turn = _open(folder / f".kerneltui-{uuid}.turn")
        self._opened = _Seats(folder / f".kerneltui-{uuid}.open")
        self._used = _Seats(folder / f".kerneltui-{uuid}.used")
        self._opened.take()

    @contextmanager
    def turn(self) -> Iterator[None]:
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        try:
            self._used.take()
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def seated(self) -> int:
        """How many of our processes have this card open, and so may want a turn."""
        return self._opened.count()

    def on_card(self) -> int:
        """How many of them have had a turn. The driver lists only those, and any strangers."""
        return self._used.count()


class _Seats:
    """Each is held for life. They count our processes where pids cannot, as in a container."""

    def __init__(self, stem: Path) -> None:
        self._stem = stem
        self._own: int | None = None

    def take(self) -> None:
        paths = self._paths()
        while self._own is None:
            seat = _open(next(paths))
            if _try_lock(seat):
                self._own = seat
            else:
                os.close(seat)

    def count(self) -> int:
        taken = 0
        for path in itertools.takewhile(Path.exists, self._paths()):
            seat = _open(path)
            taken += not _try_lock(seat)
            os.close(seat)
        return taken

    def _paths(self) -> Iterator[Path]:
        return (Path(f"{self._stem}{number}") for number in itertools.count())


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
