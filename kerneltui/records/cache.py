"""Entries in the cache folder. One that is damaged, or cannot be written, only costs time."""

import random
from contextlib import suppress

from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.paths import cache_dir


def read_entry(folder: str, name: str) -> bytes | None:
    with suppress(OSError):
        checksum, _, content = (cache_dir() / folder / name).read_bytes().partition(b"\n")
        if checksum.decode(errors="replace") == digest(content):
            return content
    return None


def write_entry(folder: str, name: str, content: bytes, most: int) -> None:
    """Now and then, all but the newest `most` are removed."""
    place = cache_dir() / folder
    with suppress(UserError, OSError):
        write_whole(place / name, f"{digest(content)}\n".encode() + content)
        if random.random() < 0.01:
            for path in sorted(place.iterdir(), key=lambda path: -path.stat().st_mtime)[most:]:
                path.unlink()
