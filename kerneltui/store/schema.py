"""The stored format: its tables, its migrations, and how a record becomes a row."""

import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from kerneltui.records import model, search
from kerneltui.records.base import Record, digest
from kerneltui.records.measurement import Setup
from kerneltui.records.settings import Settings
from kerneltui.records.text import HIDDEN, redact
from kerneltui.store.failures import Damaged, Newer

APPLICATION_ID = int.from_bytes(b"ktui")

# Entry N takes a file from format N to format N + 1. Append; never edit one that was released.
MIGRATIONS = (
    """
    CREATE TABLE records (seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, body TEXT NOT NULL);
    CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL);
    """,
)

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
    "survey": model.Survey,
    "region": model.Region,
    "cut": model.Cut,
    "verification": model.Verification,
}
_KIND_OF = {record_type: kind for kind, record_type in KINDS.items()}

# SQLite checks no contents, so a body ends in a checksum. It also tells damage from novelty.
_SEAL = ',"crc32":'
_LONGEST_SEAL = len(_SEAL) + 11
_TRACE_OF_SEAL = re.compile(r',"(?:crc..|...32)":')  # even with a byte changed
_NOVELTIES = {"extra_forbidden": "field", "enum": "value for", "literal_error": "value for"}
_NAMING_FIELDS: dict[str, type[Record]] = {
    "candidate": search.Candidate,
    "parent": search.Candidate,
    "seeds": search.Candidate,
    "pinned": search.Candidate,
    "idea": search.Idea,
    "call": search.Call,
}


def is_current(connection: sqlite3.Connection) -> bool:
    """False for an older format. Raises for a newer one, and for a file that is not ours."""
    if not _pragma(connection, "page_count"):
        raise Damaged("it is empty")
    version = _pragma(connection, "user_version")
    if _pragma(connection, "application_id") != APPLICATION_ID or version < 1:
        raise Damaged("it is not a kerneltui session")
    if version > len(MIGRATIONS):
        raise Newer(f"it has format {version}, and this one reads up to {len(MIGRATIONS)}")
    return version == len(MIGRATIONS)


def migrate(connection: sqlite3.Connection) -> None:
    for version in range(_pragma(connection, "user_version"), len(MIGRATIONS)):
        connection.executescript(
            f"BEGIN; {MIGRATIONS[version]} PRAGMA application_id = {APPLICATION_ID};"
            f"PRAGMA user_version = {version + 1}; COMMIT;"
        )


def last_seq(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT MAX(seq) FROM records").fetchone()[0] or 0)


def record_row(seq: int, record: Record) -> tuple[int, str, str]:
    kind, fields = _KIND_OF[type(record)], redact(record.model_dump_json())[:-1]
    return seq, kind, fields + _seal(kind, fields)


def read_record(seq: int, kind: object, body: object) -> Record:
    if not (isinstance(kind, str) and isinstance(body, str)):
        raise Damaged(f"record {seq} is not text")
    if trace := _TRACE_OF_SEAL.search(body, max(len(body) - _LONGEST_SEAL, 0)):
        fields = body[: trace.start()]
        if body != fields + _seal(kind, fields):
            raise Damaged(f"record {seq} does not match its checksum")
        body = fields + "}"
    if kind not in KINDS:
        raise Newer(f"record {seq} is of the unknown kind {kind[:40]!r}")
    try:
        return KINDS[kind].model_validate_json(body)
    except ValidationError as error:
        faults = error.errors()
        if all(fault["type"] in _NOVELTIES for fault in faults):
            what, name = _NOVELTIES[faults[0]["type"]], str(faults[0]["loc"][-1])
            raise Newer(f"record {seq} ({kind}) has an unknown {what} {name[:40]!r}") from error
        raise Damaged(f"record {seq} ({kind}) cannot be read") from error


def check_references(log: Sequence[tuple[int, Record]]) -> None:
    """Raises Damaged unless the log holds every record that its records name."""
    known = {
        (type(r), r.id)
        for _, r in log
        if isinstance(r, search.Candidate | search.Idea | search.Call)
    }
    for seq, record in log:
        for kind, number in _named_by(record):
            if (kind, number) not in known:
                name = kind.__name__.lower()
                raise Damaged(f"record {seq} names {name} {number}, which is missing")


def _named_by(record: Record) -> Iterator[tuple[type[Record], int]]:
    if isinstance(record, Settings):  # its `seeds` is a count
        return
    values = vars(record)
    for field, kind in _NAMING_FIELDS.items():
        if (value := values.get(field)) is not None:
            yield from ((kind, n) for n in (value if isinstance(value, tuple) else [value]))


def text_row(text: str) -> tuple[str, str]:
    return digest(text), redact(text).encode(errors="replace").decode()


def read_text(name: object, text: object) -> str:
    # One in which a key was hidden is named after what it was before.
    if not isinstance(text, str) or (digest(text) != name and HIDDEN not in text):
        raise Damaged(f"the text {name!r} does not match its digest")
    return text


def _seal(kind: str, fields: str) -> str:
    return f"{_SEAL}{zlib.crc32((kind + fields).encode())}}}"


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])
