"""Ending a process with all that it started. Compilers and tools leave its process group."""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def kill_with_offspring(pid: int) -> None:
    """Each is frozen before its children are looked for, so that it cannot start more."""
    family: set[int] = set()
    found = {pid}
    while found:
        _signal(found, signal.SIGSTOP)
        family |= found
        found = children(family) - family
    _signal(family, signal.SIGKILL)


def children(parents: set[int]) -> set[int]:
    return {pid for pid, parent in _processes() if parent in parents}


def _processes() -> Iterator[tuple[int, int]]:
    for entry in Path("/proc").iterdir():
        if entry.name.isdecimal():
            with suppress(OSError, IndexError):  # it has just ended
                fields = (entry / "stat").read_bytes().rpartition(b")")[2].split()
                yield int(entry.name), int(fields[1])


def _signal(pids: set[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
