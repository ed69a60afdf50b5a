"""The one connection that writes a store. It stops for good once going on could do harm."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from kerneltui.records.base import Record
from kerneltui.records.errors import UserError
from kerneltui.store import schema
from kerneltui.store.connections import open_draft, open_to_write
from kerneltui.store.failures import Damaged, lacks_room
from kerneltui.store.lease import fence

T = TypeVar("T")
_Rows = tuple[Sequence[tuple[int, str, str]], Sequence[tuple[str, str]]]  # records, and texts

_SPARE_NAME = "engine.spare"
_SPARE_BYTES = 1 << 20


class _Spare:
    """Room that is set aside, so that a disk which fills up cannot cost a paid reply."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _SPARE_NAME
        self._held = False

    def hold(self) -> None:
        """Raises OSError if there is no room for it."""
        if self._held:
            return
        self._held = True
        try:
            file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                os.posix_fallocate(file, 0, _SPARE_BYTES)
            finally:
                os.close(file)
        except OSError:
            self.release()
            raise

    def release(self) -> bool:
        """Whether there was any to give up."""
        held, self._held = self._held, False
        if held:
            with suppress(OSError):
                self._path.unlink()
        return held


class Writer:
    """Appends to a store while its lease holds."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._check_lease = fence(path.parent)
        self._connection = open_draft(path) if create else open_to_write(path)
        self._spare = _Spare(path.parent)
        self._grouping = False
        self._uncommitted: list[_Rows] = []
        self._fault: Exception | None = None  # why it has stopped

    def read(self, look: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return look(self._connection)
        except Damaged as error:
            self._fault = error
            raise

    def append(self, records: Iterable[Record], texts: Iterable[str]) -> None:
        numbered = enumerate(records, start=schema.last_seq(self._connection) + 1)
        rows = [schema.record_row(*entry) for entry in numbered], list(map(schema.text_row, texts))
        self._uncommitted.append(rows)
        self._store([rows])

    def begin_group(self) -> None:
        """Fails on a disk that is nearly full, so that nothing is bought that cannot be kept."""
        if self._fault:
            raise self._fault
        self._spare.hold()
        self._grouping = True

    def end_group(self) -> None:
        self._grouping = False
        if self._uncommitted:
            self._store([])

    def close(self) -> None:
        self._connection.close()
        self._spare.release()

    def _store(self, appends: Sequence[_Rows]) -> None:
        holds_earlier_appends = len(self._uncommitted) > len(appends)
        try:
            if self._fault:
                raise self._fault
            try:
                self._insert(appends)
            except sqlite3.OperationalError as error:
                if not (lacks_room(error) and self._spare.release()):
                    raise
                self._connection.rollback()
                self._insert(self._uncommitted)
        except (sqlite3.DatabaseError, Damaged, UserError) as error:
            if holds_earlier_appends:  # they were read back, so a later record could name one
                self._fault = error
            self._uncommitted = []
            with suppress(sqlite3.Error):
                self._connection.rollback()
            raise

    def _insert(self, appends: Sequence[_Rows]) -> None:
        if not (self._grouping and self._connection.in_transaction):  # at each end of one
            self._check_lease()
        for records, texts in appends:
            self._connection.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", texts)
            self._connection.executemany(
                "INSERT INTO records (seq, kind, body) VALUES (?, ?, ?)", records
            )
        if not self._grouping:
            self._connection.commit()
            self._uncommitted = []
