"""Reading text files however an editor saved them, and writing files whole."""

import errno
import io
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kerneltui.records.errors import UserError

DRAFT_PREFIX = ".draft-"
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except FileNotFoundError as error:
        raise UserError(f"There is no file {path}. Check the path.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def decode(data: bytes, name: Path | str, errors: str = "strict") -> str:
    """A file's Unicode text, with no byte-order mark and with plain line ends.

    Where a stray byte can only be in a comment or in prose, `errors` can be "replace".
    """
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{name}, line {line} is not {error.encoding.upper()} text. Save the file as UTF-8."
        ) from None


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
