"""Reading text files however an editor saved them, and writing files whole."""

import codecs
import errno
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kerneltui.records.errors import UserError

DRAFT_PREFIX = ".draft-"
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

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


def write_whole(path: Path, content: str | bytes, *, private: bool = True) -> None:
    """Another process sees all of the file or none of it. Unless `private`, the umask decides."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        make_folder(path.parent, private=private)
        with draft_in(path.parent, private=private) as draft:
            draft.write_bytes(data)
            draft.replace(path)
    except OSError as error:
        raise unwritable(path, error.strerror) from error


def make_folder(folder: Path, *, private: bool = True) -> None:
    """With the folders above it. One that is there already is left as it is."""
    if not folder.is_dir():
        if folder.parent != folder:
            make_folder(folder.parent, private=private)
        folder.mkdir(mode=0o700 if private else 0o777, exist_ok=True)


@contextmanager
def draft_in(folder: Path, *, private: bool = True) -> Iterator[Path]:
    """A new, empty file to fill and rename. If it is still there at the end, it is removed."""
    draft = folder / f"{DRAFT_PREFIX}{secrets.token_hex(8)}"
    try:
        draft.touch(mode=0o600 if private else 0o666, exist_ok=False)
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def unwritable(
    path: Path | str, cause: object, fix: str = "Check its permissions and the free disk space."
) -> UserError:
    return UserError(f"Cannot write {path}: {cause}. {fix}")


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
