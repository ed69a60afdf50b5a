"""What Linux says of the processes on this host."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    """One process, as /proc shows it."""

    pid: int
    parent: int
    is_zombie: bool
    resident_bytes: int
    is_suspended: bool


def process(pid: int) -> Process | None:
    """None if there is no such process."""
    try:
        # The name comes first, in brackets, and may itself hold brackets and spaces.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        resident_bytes = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    except (OSError, IndexError):
        return None
    return Process(pid, int(fields[1]), fields[0] == b"Z", resident_bytes, fields[0] in b"Tt")


def processes() -> list[Process]:
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal())
    return [found for pid in pids if (found := process(pid))]
