"""Reading text files however an editor saved them, and writing files whole."""

import codecs
import re
import tempfile
from pathlib import Path

from kerneltui.records.errors import UserError


def read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except FileNotFoundError as error:
        raise UserError(f"There is no file {path}. Check the path.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def decode(data: bytes) -> str:
    """UTF-8, or UTF-16 with its mark, or else Latin-1; with plain line ends."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    return re.sub(r"\r\n?", "\n", text)


def write_atomically(path: Path, data: bytes) -> None:
    """Another process sees the whole file or none of it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
            draft.write(data)
        Path(draft.name).replace(path)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Check the permissions and the free disk space."
        ) from error
