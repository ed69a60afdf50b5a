"""Sessions as the lines of one file: no row twice, and in an order that Arrow can type."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from kerneltui.records.choices import DatasetForm
from kerneltui.records.errors import UserError
from kerneltui.report.dataset.labelled import chat_rows, pair_rows
from kerneltui.report.dataset.rows import Row, raw_rows
from kerneltui.report.search import SearchFindings
from kerneltui.store.session import Session

_ROWS = {DatasetForm.RAW: raw_rows, DatasetForm.CHAT: chat_rows, DatasetForm.PAIRS: pair_rows}
_NEEDS = {
    DatasetForm.RAW: "no kernel has been written yet",
    DatasetForm.CHAT: "no written kernel has beaten its parent, or torch, by more than the noise",
    DatasetForm.PAIRS: "no idea has a branch that beat another by more than the noise, or was "
    "right where another failed",
}


@dataclass(frozen=True)
class Dataset:
    """The text of a JSON Lines file, and its counts."""

    text: str
    rows: int
    duplicates: int  # left out


def dataset(sessions: Sequence[Session], form: DatasetForm) -> Dataset:
    # Of the copies of one session, the one that went furthest has the last word on a kernel.
    ordered = sorted(sessions, key=lambda s: (s.origin.created, s.origin.id, -s.revision))
    searches = [SearchFindings(session) for session in ordered]
    if form is not DatasetForm.RAW:
        # What a later judge failed must not teach through an earlier copy.
        judged_again = {s.session.origin.id for s in searches if s.is_judged_today}
        searches = [
            s for s in searches if s.is_judged_today or s.session.origin.id not in judged_again
        ]
    rows = list(_ROWS[form](searches))
    unique: dict[str, Row] = {}
    for row in rows:
        if row["judge_version"] > unique.setdefault(row["id"], row)["judge_version"]:
            unique[row["id"]] = row
    if not unique:  # `datasets` cannot load an empty file
        only = " Only times from a GPU count, and not at --precision paper. Try --form raw."
        raise UserError(
            f"Nothing to write: {_NEEDS[form]}.{'' if form is DatasetForm.RAW else only}"
        )
    lines = (json.dumps(row, allow_nan=False) + "\n" for row in _typed_first([*unique.values()]))
    return Dataset("".join(lines), len(unique), duplicates=len(rows) - len(unique))


def _typed_first(rows: list[Row]) -> list[Row]:
    """A column that is null all through the first rows is typed as null, and then fails to load."""
    leaders = {
        next((place for place, row in enumerate(rows) if row[column] is not None), 0)
        for column in rows[0]
    }
    return [rows[place] for place in sorted(range(len(rows)), key=lambda p: p not in leaders)]
