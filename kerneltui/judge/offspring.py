"""Ending a process with all that it started. Compilers and tools leave its process group."""

import os
import signal
from contextlib import suppress

from kerneltui.records.processes import processes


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
    return {found.pid for found in processes() if found.parent in parents}


def _signal(pids: set[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
