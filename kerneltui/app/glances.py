"""Following many sessions at once, without reading them all again or keeping them all open."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from kerneltui.records.errors import UserError
from kerneltui.store.folder import FILE_NAME
from kerneltui.store.lease import is_held
from kerneltui.store.session import Session

T = TypeVar("T")


class Glances(Generic[T]):
    """What `read` makes of each session. It is asked again only once a session has changed."""

    def __init__(self, read: Callable[[Session], T]) -> None:
        self._read = read
        self._stamps: dict[Path, object] = {}
        self._running: dict[Path, Session] = {}  # open, so that only what is new need be read
        self.found: dict[Path, T] = {}
        self.faults: dict[Path, str] = {}  # why one cannot be read
        self.unread: set[Path] = set()  # there has never been time for them

    def update(self, folders: Iterable[Path], has_time: Callable[[], bool]) -> None:
        """A folder with no session is passed over."""
        self.unread = set()
        for folder in folders:
            stamp = None
            with suppress(OSError):
                status = (folder / FILE_NAME).stat()
                stamp = status.st_mtime_ns, status.st_size, is_held(folder)
            if stamp == self._stamps.get(folder):
                continue
            if stamp and not has_time():
                if folder not in self._stamps:
                    self.unread.add(folder)
                continue
            self._stamps[folder] = stamp
            self.found.pop(folder, None)
            self.faults.pop(folder, None)
            if stamp:
                self._look(folder)
            if not (stamp and stamp[-1]) and folder in self._running:
                self._running.pop(folder).close()

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].close()

    def _look(self, folder: Path) -> None:
        try:
            self._running[folder] = session = self._running.get(folder) or Session(folder)
            session.refresh()
            self.found[folder] = self._read(session)
        except UserError as error:
            self.faults[folder] = str(error)
