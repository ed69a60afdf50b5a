"""Room that an engine sets aside, so that a disk which fills up cannot cost it a paid reply."""

import os
from contextlib import suppress
from pathlib import Path

FILE_NAME = "engine.spare"
_BYTES = 1 << 20


class Spare:
    """A file that holds room on the disk."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._held = False

    def hold(self) -> None:
        """Raises OSError if there is no room for it."""
        if self._held:
            return
        self._held = True
        try:
            file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                os.posix_fallocate(file, 0, _BYTES)
            finally:
                os.close(file)
        except OSError:
            self.release()
            raise

    def release(self) -> bool:
        """Whether there was any to give up."""
        held, self._held = self._held, False
        if held:
            with suppress(OSError):
                self._path.unlink()
        return held
