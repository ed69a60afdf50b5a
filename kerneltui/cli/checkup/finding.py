"""The result of one check."""

from dataclasses import dataclass
from enum import StrEnum

from kerneltui.records.text import printable, redact


class Status(StrEnum):
    """How a check came out."""

    OK = "ok"
    FAULT = "fault"  # searches cannot work as they should on this machine
    OPTIONAL = "optional"  # not available, and searches work without it
    SKIPPED = "skipped"  # it depends on something that failed


@dataclass(frozen=True)
class Finding:
    """One check's result, with the fix if it failed."""

    name: str
    status: Status
    detail: str
    fix: str = ""

    def fields(self) -> dict[str, str]:
        """Each on one line, and safe to show: a library's error can quote the environment."""
        return {key: " ".join(printable(redact(text)).split()) for key, text in vars(self).items()}


def fault_if(needed: bool) -> Status:
    return Status.FAULT if needed else Status.OPTIONAL
