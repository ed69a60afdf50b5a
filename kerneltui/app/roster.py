"""What a suite's folder says of itself, beside the sessions in it."""

from pathlib import Path

from pydantic import ValidationError

from kerneltui.records.base import Record
from kerneltui.records.files import write_whole
from kerneltui.records.search import Status

FILE_NAME = "suite.json"


class Member(Record):
    """A problem of a suite."""

    name: str
    session: str = ""  # the name of its folder, which is there once it has begun
    fault: str = ""  # why it cannot be searched

    def folder(self, root: Path) -> Path | None:
        return root / Path(self.session).name if self.session else None


class Roster(Record):
    """A suite's problems in order, and how its last run ended."""

    members: tuple[Member, ...]
    status: Status = Status()

    def write(self, root: Path) -> None:
        write_whole(root / FILE_NAME, self.model_dump_json())


def read_roster(root: Path) -> Roster | None:
    """None for any other folder. A roster can be made again, so a damaged one counts as none."""
    try:
        return Roster.model_validate_json((root / FILE_NAME).read_bytes())
    except (OSError, ValidationError):
        return None
