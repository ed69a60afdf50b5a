"""What a process has read from the disk, so that its knowledge can be dropped when that changes."""

import os
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, Literal

from kerneltui.records.base import digest
from kerneltui.records.paths import cache_dir

# A file's content, all the names in a folder, or only those of them that Python could import.
Read = tuple[Literal["file", "folder", "modules"], str]
Stamps = dict[Read, str]

_EVENTS = frozenset({"open", "import", "os.listdir", "os.scandir", "tempfile.mkdtemp"})
_IMPORTERS = ("importlib", "_frozen_importlib", "pkgutil")
_MODULE_ENDINGS = (".py", ".so", "-info")
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL

recording: "Footprint | None" = None  # in a fork server and its workers


class Footprint:
    """Each file and folder as it was just before this process first read it.

    Python reports what it opens. Of what native code opens, only mapped files are seen.
    """

    def __init__(self) -> None:
        self.stamps: Stamps = {}
        self._ignored: tuple[str, ...] = ("/proc/", "/sys/", f"{cache_dir().absolute()}/")
        self._written: set[str] = set()
        for module in list(sys.modules.values()):
            self._note("file", getattr(module, "__file__", None))
        for folder in sys.path:
            self._note("modules", folder)
        sys.addaudithook(self._hear)

    def add_mapped_files(self) -> None:
        """Such as the driver and cuDNN."""
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if b"/" in line and not line.endswith(b" (deleted)"):
                self._note("file", line[line.index(b"/") :])

    def agrees_with(self, others: Mapping[Read, str]) -> bool:
        """Whether this process has read, or would read, what another did."""
        return all((self.stamps.get(read) or stamp(read)) == old for read, old in others.items())

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        with suppress(OSError, ValueError):  # it would come out of the call that was heard
            if event == "tempfile.mkdtemp":
                self._ignored += (f"{os.fsdecode(arguments[0])}/",)
            elif event == "import":
                self._note("file", arguments[1])
            elif event == "open":
                self._note("file", arguments[0], is_written=arguments[2] & _WRITING)
            elif (caller := sys._getframe(1).f_globals.get("__name__", "")) != __name__:
                kind = "modules" if caller.startswith(_IMPORTERS) else "folder"
                self._note(kind, arguments[0] or ".")

    def _note(self, kind: Any, name: object, is_written: bool = False) -> None:
        if not isinstance(name, str | bytes | os.PathLike):
            return
        path = os.path.join(os.getcwd(), os.fsdecode(name))  # noqa: PTH109, PTH118 - far quicker
        if path.endswith(".pyc"):
            with suppress(ValueError):
                path = source_from_cache(path)
        if is_written:
            self._written.add(path)
        is_new = (kind, path) not in self.stamps and path not in self._written
        if is_new and not f"{path}/".startswith(self._ignored):
            self.stamps[kind, path] = stamp((kind, path))


def is_unchanged(stamps: Mapping[Read, str]) -> bool:
    return all(stamp(read) == old for read, old in stamps.items())


def stamp(read: Read) -> str:
    kind, path = read
    try:
        if kind == "file":
            found = os.stat(path)  # noqa: PTH116 - far quicker
            if not stat.S_ISREG(found.st_mode):
                return "special"
            return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        names = sorted(set(os.listdir(path)) - {"__pycache__"})  # noqa: PTH208
    except OSError:
        return "absent"
    if kind == "modules":
        links = [stamp(("file", f"{path}/{name}")) for name in names if name.endswith(".pth")]
        names = [n for n in names if "." not in n or n.endswith(_MODULE_ENDINGS)] + links
    return digest(*names)
