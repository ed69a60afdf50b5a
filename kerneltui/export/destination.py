"""Writing an export's files without harm to any others."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from kerneltui.records.errors import UserError
from kerneltui.records.files import DRAFT_PREFIX, unwritable

MANIFEST = "kerneltui-export.json"  # lists the export's files: all that --force may replace

_FORMAT = 1


def check_destination(folder: Path, force: bool) -> list[str]:
    """Raises UserError unless an export may go there. Returns the files of the one it replaces."""
    try:
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            return []
        is_export = (folder / MANIFEST).is_file()
    except OSError as error:
        raise unwritable(folder, error.strerror) from error
    if not is_export:
        raise UserError(f"{folder} exists, and is not an export. Choose a new or empty folder.")
    if not force:
        raise UserError(f"{folder} holds an export. Choose another folder, or pass --force.")
    return _listed(folder)


def write_files(folder: Path, files: Mapping[str, bytes], force: bool) -> None:
    old = check_destination(folder, force)
    try:
        for name in (*old, *files):
            _check_place(folder, name, is_ours=name in old)
        folder.mkdir(parents=True, exist_ok=True)
        # Everything is written before anything is replaced, so a full disk spoils nothing.
        with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder) as draft:
            # Until the end the manifest lists both exports, so --force can mend a broken one.
            both, final = _manifest({*old, *files}), _manifest(set(files))
            contents = [(MANIFEST, both), *files.items(), (MANIFEST, final)]
            for number, (_, content) in enumerate(contents):
                Path(draft, str(number)).write_bytes(content)
            for number, (name, _) in enumerate(contents[:-1]):
                _remove_bytecode(folder / name)
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                Path(draft, str(number)).replace(folder / name)
            for name in set(old) - files.keys():
                (folder / name).unlink(missing_ok=True)
            Path(draft, str(len(contents) - 1)).replace(folder / MANIFEST)
    except OSError as error:
        raise unwritable(folder, error.strerror) from error


def _manifest(names: set[str]) -> bytes:
    return (json.dumps({"format": _FORMAT, "files": sorted(names)}, indent=2) + "\n").encode()


def _listed(folder: Path) -> list[str]:
    try:
        match json.loads((folder / MANIFEST).read_bytes()):
            case {"format": version, "files": list(names)} if version == _FORMAT:
                return [PurePosixPath(name).as_posix() for name in names]
    except (OSError, ValueError, TypeError):
        pass
    raise UserError(f"{folder / MANIFEST} is damaged, or is a newer one. Choose another folder.")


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
