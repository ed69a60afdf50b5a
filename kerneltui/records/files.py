"""Reading text files however an editor saved them, and writing files whole."""

import codecs
import re
import tempfile
from pathlib import Path

from kerneltui.records.errors import UserError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except FileNotFoundError as error:
        raise UserError(f"There is no file {path}. Check the path.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def decode(data: bytes) -> str:
    """With plain line ends."""
    return re.sub(r"\r\n?", "\n", data.decode(_encoding(data), errors="replace"))


def write_whole(path: Path, content: str | bytes) -> None:
    """Another process sees all of the file or none of it."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
            draft.write(data)
        Path(draft.name).replace(path)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Check its permissions and the free disk space."
        ) from error


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if abs(even - odd) > len(data) // 4:  # UTF-16 with no mark: every other byte is zero
        return "utf-16-be" if even > odd else "utf-16-le"
    text = data.decode(errors="replace")
    # Text in a Windows code page has stray bytes, and hardly ever a valid UTF-8 sequence.
    return "cp1252" if "\ufffd" in text and text.replace("\ufffd", "").isascii() else "utf-8"
