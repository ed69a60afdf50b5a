"""Taking turns on a card with every other kerneltui process on the machine."""

import fcntl
import itertools
import os
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from kerneltui.records.errors import UserError
from kerneltui.records.processes import Process, process

# Not $TMPDIR: the processes of all users must agree on the place.
_FOLDER = Path("/tmp")
_LOOK_SECONDS = 1.0
_SUSPENDED_SECONDS = 10.0


class CardLock:
    """File locks, which the system releases however their holder ends."""

    def __init__(self, uuid: str, folder: Path = _FOLDER) -> None:
        self._turn = folder / f".kerneltui-{uuid}.turn"
        self._wanted = folder / f".kerneltui-{uuid}.wanted"
        self._opened = _Seats(folder / f".kerneltui-{uuid}.open")
        self._used = _Seats(folder / f".kerneltui-{uuid}.used")
        self._opened.take()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Raises UserError if the process whose turn it is stays suspended."""
        with _locked(self._turn):
            self._used.take()
            yield

    def asking_for_context(self) -> AbstractContextManager[None]:
        """Meanwhile `is_context_wanted` holds in every process."""
        return _locked(self._wanted)

    def is_context_wanted(self) -> bool:
        return _is_locked(self._wanted)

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
        return sum(map(_is_locked, itertools.takewhile(Path.exists, self._paths())))

    def _paths(self) -> Iterator[Path]:
        return (Path(f"{self._stem}{number}") for number in itertools.count())


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    descriptor = _open(path)
    try:
        if not _try_lock(descriptor):
            _wait_for_lock(descriptor)
        yield
    finally:
        _close(descriptor)


def _is_locked(path: Path) -> bool:
    descriptor = _open(path)
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)  # two that look must not see each other
    finally:
        _close(descriptor)


def _close(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child may have inherited it
    os.close(descriptor)


def _wait_for_lock(descriptor: int) -> None:
    """A thread waits, since polling would seldom hit the gap between a busy holder's turns."""
    waiter = threading.Thread(target=fcntl.flock, args=(descriptor, fcntl.LOCK_EX), daemon=True)
    waiter.start()
    suspended_for = 0.0
    while waiter.is_alive():
        waiter.join(_LOOK_SECONDS)
        holder = _holder(descriptor) if waiter.is_alive() else None
        suspended_for = suspended_for + _LOOK_SECONDS if holder and holder.is_suspended else 0
        if holder and suspended_for >= _SUSPENDED_SECONDS:
            raise UserError(
                f"Process {holder.pid}, another kerneltui, has the GPU and is suspended. Resume "
                f"it (kill -CONT {holder.pid}) or end it, and try again."
            )


def _holder(descriptor: int) -> Process | None:
    """Linux names it, unless it is in another container."""
    with suppress(OSError):
        entry = rf"^\d+: FLOCK +\w+ +WRITE +(\d+) \w+:\w+:{os.fstat(descriptor).st_ino} "
        if found := re.search(entry, Path("/proc/locks").read_text(), re.MULTILINE):
            return process(int(found[1]))
    return None


def _open(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:  # in /tmp, O_CREAT is refused on another user's file
        return os.open(path, os.O_RDONLY)
    os.fchmod(descriptor, 0o444)
    return descriptor


def _try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
