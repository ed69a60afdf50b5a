"""Writing an export's files without harm to any others."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import DRAFT_PREFIX, make_folder, read_bytes, unwritable

MANIFEST = "kerneltui-export.json"  # lists the export's files: all that another may replace

_FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    """The files of an export."""

    files: list[str]
    digests: dict[str, str]  # of the files as they were written, where that is known

    def is_edited(self, folder: Path, name: str) -> bool:
        if name not in self.digests or not (folder / name).is_file():
            return False
        return _digest(read_bytes(folder / name)) != self.digests[name]

    def encoded(self) -> bytes:
        fields = {"format": _FORMAT, "files": sorted(self.files), "digests": self.digests}
        return (json.dumps(fields, indent=2, sort_keys=True) + "\n").encode()


def read_manifest(folder: Path, advice: str = "Choose a new or empty folder.") -> Manifest | None:
    """None for a new or empty folder. Raises UserError for any other that is not an export."""
    try:
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            return None
        is_export = (folder / MANIFEST).is_file()
    except OSError as error:
        raise unwritable(folder, error.strerror) from error
    if not is_export:
        raise UserError(f"{folder} exists, and is not an export. {advice}")
    with suppress(OSError, ValueError, TypeError):
        match fields := json.loads((folder / MANIFEST).read_bytes()):
            case {"format": version, "files": list(names)} if version == _FORMAT:
                files = [PurePosixPath(name).as_posix() for name in names]
                return Manifest(files, dict(fields.get("digests", {})))
    raise UserError(f"{folder / MANIFEST} is damaged, or is a newer one. {advice}")


def check_destination(folder: Path, force: bool) -> Manifest | None:
    """Raises UserError unless a whole new export may go there. Returns the one that it replaces."""
    if (manifest := read_manifest(folder)) and not force:
        raise UserError(f"{folder} holds an export. Choose another folder, or pass --force.")
    return manifest


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other exports out of it."""
    try:
        make_folder(folder, private=False)
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise unwritable(folder, error.strerror) from error
    try:
        with suppress(OSError):  # some network file systems lock no folder
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def write_files(
    folder: Path, files: Mapping[str, bytes], force: bool, may_update: bool = False
) -> None:
    """`may_update` lets it replace an export without `force`, if that undoes no edit."""
    old = check_destination(folder, force or may_update) or Manifest([], {})
    digests = {name: _digest(content) for name, content in files.items()}
    try:
        for name in (*old.files, *files):
            _check_place(folder, name, is_ours=name in old.files)
            if force or not old.is_edited(folder, name):
                continue
            if _digest(read_bytes(folder / name)) != digests.get(name):  # or it is what is exported
                raise UserError(
                    f"{folder / name} was edited, and the export would undo that. Move it away, or "
                    "pass --force to replace all that the folder holds."
                )
        folder.mkdir(parents=True, exist_ok=True)
        # Everything is written before anything is replaced, so a full disk spoils nothing.
        with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder) as draft:
            # Until the end the manifest lists both exports, so the next one can mend a broken one.
            both = Manifest([*{*old.files, *files}], dict(digests.items() & old.digests.items()))
            final = Manifest([*files], digests)
            contents = [(MANIFEST, both.encoded()), *files.items(), (MANIFEST, final.encoded())]
            for number, (_, content) in enumerate(contents):
                Path(draft, str(number)).write_bytes(content)
            for number, (name, _) in enumerate(contents[:-1]):
                _remove_bytecode(folder / name)
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                Path(draft, str(number)).replace(folder / name)
            for name in set(old.files) - files.keys():
                (folder / name).unlink(missing_ok=True)
                _remove_bytecode(folder / name)
                for emptied in ((folder / name).with_name("__pycache__"), (folder / name).parent):
                    with suppress(OSError):
                        emptied.rmdir()
            Path(draft, str(len(contents) - 1)).replace(folder / MANIFEST)
    except OSError as error:
        raise unwritable(folder, error.strerror) from error


def _digest(content: bytes) -> str:
    return digest(content.replace(b"\r\n", b"\n"))  # git may change a text's line ends


def _check_place(folder: Path, name: str, is_ours: bool) -> None:
    path, place = folder / name, PurePosixPath(name)
    leads_away = any((folder / parent).is_symlink() for parent in place.parents[:-1])
    if place.is_absolute() or ".." in place.parts or leads_away:
        raise UserError(f"{path} is outside {folder}. Choose another folder.")
    is_blocked = path.is_dir() or any((folder / parent).is_file() for parent in place.parents)
    if is_blocked or (not is_ours and (path.exists() or path.is_symlink())):
        raise UserError(f"A file that is not the export's is in the way of {path}. Move it.")


def _remove_bytecode(path: Path) -> None:
    """Python would take it for current if the new file had the same size and second."""
    if path.suffix == ".py":
        for cached in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
            cached.unlink()
