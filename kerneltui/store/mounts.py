"""How a network file system can differ from a disk: it may have no locks, and its own clock."""

import errno
import fcntl
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from kerneltui.records.files import DRAFT_PREFIX


class Mount(NamedTuple):
    """The locks and the clock of a folder's file system."""

    has_locks: bool = True
    clock_ahead_s: float = 0.0  # of the times that it gives files, against this host's clock

    def age_s(self, status: os.stat_result) -> float:
        return time.time() + self.clock_ahead_s - status.st_mtime


_KEEP_S = 30.0  # a clock may be set meanwhile
_known: dict[int, tuple[float, Mount]] = {}


def mount_of(folder: Path) -> Mount:
    """Found by trying a scratch file. Where none can be made, it is taken for a disk."""
    try:
        device = folder.stat().st_dev
        if device not in _known or time.monotonic() > _known[device][0] + _KEEP_S:
            with tempfile.TemporaryFile(dir=folder, prefix=DRAFT_PREFIX) as file:
                ahead_s = os.fstat(file.fileno()).st_mtime - time.time()
                _known[device] = (time.monotonic(), Mount(_can_lock(file.fileno()), ahead_s))
    except OSError:
        return Mount()
    return _known[device][1]


def _can_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
    return True
