"""Checking that a log holds every record that its records name."""

from collections.abc import Iterator, Sequence

from kerneltui.records.base import Record
from kerneltui.records.search import Call, Candidate, Idea
from kerneltui.records.settings import Settings
from kerneltui.store.failures import Damaged

_NAMING_FIELDS: dict[str, type[Record]] = {
    "candidate": Candidate,
    "parent": Candidate,
    "seeds": Candidate,
    "pinned": Candidate,
    "idea": Idea,
    "call": Call,
}


def check_references(log: Sequence[tuple[int, Record]]) -> None:
    known = {(type(r), r.id) for _, r in log if isinstance(r, Candidate | Idea | Call)}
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
