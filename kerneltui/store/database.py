"""The SQLite file: an append-only log of records, and the long texts that they name."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from kerneltui.records.base import Record
from kerneltui.records.errors import UserError
from kerneltui.records.search import Origin
from kerneltui.store import schema
from kerneltui.store.connections import Reader, check_pages
from kerneltui.store.failures import Damaged, explained
from kerneltui.store.folder import FILE_NAME
from kerneltui.store.writer import Writer

T = TypeVar("T")


class Database:
    """One session's log and texts."""

    def __init__(self, path: Path, *, writable: bool) -> None:
        self.path = path
        with explained(path):
            self._file = Writer(path) if writable else Reader(path)

    @classmethod
    def create(cls, draft: Path, records: Iterable[Record], texts: Iterable[str]) -> None:
        with explained(draft.with_name(FILE_NAME)), closing(Writer(draft, create=True)) as writer:
            writer.append(records, texts)

    def append(self, records: Iterable[Record], texts: Iterable[str] = ()) -> None:
        """Store all of these, or none."""
        with explained(self.path):
            self._writer.append(records, texts)

    @contextmanager
    def grouped(self) -> Iterator[None]:
        """The appends in here reach the disk together, at its end. It reads them back at once."""
        with explained(self.path):
            self._writer.begin_group()
        try:
            yield
        finally:
            with explained(self.path):
                self._writer.end_group()

    def records_after(self, seq: int) -> list[tuple[int, Record]]:
        def look(connection: sqlite3.Connection) -> list[tuple[int, Record]]:
            query = "SELECT seq, kind, body FROM records WHERE seq > ? ORDER BY seq"
            rows = connection.execute(query, (seq,)).fetchall()
            for expected, row in enumerate(rows, start=seq + 1):
                if row[0] != expected:
                    raise Damaged(f"record {expected} is missing")
            log = [(row[0], schema.read_record(*row)) for row in rows]
            if not seq:
                check_pages(connection, "quick_check(records)")  # or the last could be missing
                schema.check_references(log)
            return log

        return self._read(look)

    def origin(self) -> Origin:
        """The first record of every session."""

        def look(connection: sqlite3.Connection) -> Origin:
            row = connection.execute("SELECT seq, kind, body FROM records WHERE seq = 1").fetchone()
            if not isinstance(record := row and schema.read_record(*row), Origin):
                raise Damaged("it holds no problem")
            return record

        return self._read(look)

    def last_seq(self) -> int:
        return self._read(schema.last_seq)

    def text(self, name: str) -> str:
        def look(connection: sqlite3.Connection) -> str:
            row = connection.execute("SELECT text FROM texts WHERE digest = ?", (name,)).fetchone()
            if row is None:
                raise Damaged(f"the text {name!r} is missing")
            return schema.read_text(name, row[0])

        return self._read(look)

    def close(self) -> None:
        self._file.close()

    def _read(self, look: Callable[[sqlite3.Connection], T]) -> T:
        with explained(self.path):
            return self._file.read(look)

    @property
    def _writer(self) -> Writer:
        if not isinstance(self._file, Writer):
            raise UserError(f"{self.path} is open only for reading.")
        return self._file
