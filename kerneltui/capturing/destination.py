"""Where a captured problem goes."""

from collections.abc import Mapping
from pathlib import Path

from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole


def check_destination(path: Path, force: bool) -> None:
    if path.suffix != ".py" or path.is_dir():
        raise UserError(
            f"A problem is a Python file, and {path} is not. Give a path ending in .py."
        )
    if not force and (path.exists() or path.is_symlink()):
        raise UserError(
            f"{path} exists. Choose another path, or replace it with --force (force=True)."
        )


def save(path: Path, files: Mapping[str, str], force: bool) -> None:
    for name in files:
        check_destination(path.with_name(name), force)
    for name in reversed(list(files)):  # the problem comes last, once its tables are there
        write_whole(path.with_name(name), files[name], private=False)
