"""The SQLite file: an append-only log of records, and the long texts that they name."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from kerneltui.records import search
from kerneltui.records.base import Record, digest
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Setup
from kerneltui.records.settings import Settings
from kerneltui.records.text import redact

FILE_NAME = "session.db"
APPLICATION_ID = int.from_bytes(b"ktui")

# Entry N takes a file from format N to format N + 1. Append; never edit one that was released.
MIGRATIONS = (
    """
    CREATE TABLE records (seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, body TEXT NOT NULL);
    CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL);
    """,
)
FORMAT_VERSION = len(MIGRATIONS)

KINDS: dict[str, type[Record]] = {
    "origin": search.Origin,
    "settings": Settings,
    "steering": search.Steering,
    "status": search.Status,
    "setup": Setup,
    "round": search.Round,
    "idea": search.Idea,
    "call": search.Call,
    "candidate": search.Candidate,
    "judgement": search.Judgement,
    "baseline": search.Baseline,
    "baseline_judgement": search.BaselineJudgement,
    "profiled": search.Profiled,
    "job": search.Job,
    "compared": search.Compared,
    "receipt": search.Receipt,
}
_KIND_OF = {record_type: kind for kind, record_type in KINDS.items()}


class Database:
    def __init__(self, path: Path, *, writable: bool, create: bool = False) -> None:
        self.path = path
        self._grouping = False
        self._loss: UserError | None = None  # why records that were read back did not last
        with self._explained():
            # Even a reader asks for "rw", so that it can roll back what a killed writer left;
            # SQLite falls back to reading where it may not write. The default rollback journal
            # stays, because WAL is unsafe across NFS hosts.
            uri = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
            self._connection = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
            try:
                self._check_format(create)
                if writable:
                    self._migrate()
                else:
                    self._connection.execute("PRAGMA query_only = ON")
            except BaseException:
                self._connection.close()
                raise

    def append(self, records: Iterable[Record], texts: Iterable[str] = ()) -> None:
        """Store all of these, or none."""
        rows = [(_KIND_OF[type(record)], redact(record.model_dump_json())) for record in records]
        named = [(digest(text), redact(text).encode(errors="replace").decode()) for text in texts]
        with self._writing():
            self._connection.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", named)
            self._connection.executemany("INSERT INTO records (kind, body) VALUES (?, ?)", rows)
            if not self._grouping:
                self._connection.commit()

    @contextmanager
    def grouped(self) -> Iterator[None]:
        """The appends in here reach the disk together, at its end. It reads them back at once."""
        self._grouping = True
        try:
            yield
        finally:
            self._grouping = False
            if self._connection.in_transaction:
                with self._writing():
                    self._connection.commit()

    def records_after(self, seq: int) -> list[tuple[int, Record]]:
        with self._explained():
            query = "SELECT seq, kind, body FROM records WHERE seq > ? ORDER BY seq"
            rows = self._connection.execute(query, (seq,)).fetchall()
        return [(seq, self._parse(seq, kind, body)) for seq, kind, body in rows]

    def origin(self) -> search.Origin:
        """The first record of every session."""
        with self._explained():
            query = "SELECT seq, kind, body FROM records ORDER BY seq LIMIT 1"
            row = self._connection.execute(query).fetchone()
        record = self._parse(*row) if row else None
        if not isinstance(record, search.Origin):
            raise self._damaged("it holds no problem")
        return record

    def last_seq(self) -> int:
        with self._explained():
            return int(self._connection.execute("SELECT MAX(seq) FROM records").fetchone()[0] or 0)

    def text(self, name: str) -> str:
        with self._explained():
            query = "SELECT text FROM texts WHERE digest = ?"
            row = self._connection.execute(query, (name,)).fetchone()
        if row is None:
            raise self._damaged(f"the text {name} is missing")
        return str(row[0])

    def close(self) -> None:
        self._connection.close()

    def _parse(self, seq: int, kind: str, body: str) -> Record:
        try:
            return KINDS[kind].model_validate_json(body)
        except (KeyError, ValidationError) as error:
            raise self._damaged(f"record {seq} ({kind}) cannot be read") from error

    def _pragma(self, name: str) -> int:
        return int(self._connection.execute(f"PRAGMA {name}").fetchone()[0])

    def _check_format(self, create: bool) -> None:
        if not create and self._pragma("application_id") != APPLICATION_ID:
            raise self._damaged("it is not a kerneltui session")
        if (version := self._pragma("user_version")) > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {version}, and this release reads up to format "
                f"{FORMAT_VERSION}. Upgrade kerneltui to open it."
            )

    def _migrate(self) -> None:
        for version in range(self._pragma("user_version"), FORMAT_VERSION):
            self._connection.executescript(
                f"BEGIN; {MIGRATIONS[version]} PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {version + 1}; COMMIT;"
            )

    def _damaged(self, cause: str) -> UserError:
        return UserError(f"{self.path} is damaged: {cause}. It was left as it is; restore a copy.")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if self._loss:  # a later record could name one that was lost
            raise self._loss
        holds_earlier_appends = self._connection.in_transaction
        try:
            with self._explained():
                yield
        except UserError as error:
            self._loss = error if holds_earlier_appends else None
            with suppress(sqlite3.Error):
                self._connection.rollback()
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if "no such" in str(error):
                raise self._damaged(str(error)) from error
            raise UserError(
                f"Cannot use {self.path}: {error}. Check its permissions and the free disk "
                "space; what it already holds is safe."
            ) from error
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from error
