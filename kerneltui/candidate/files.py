"""A candidate's file."""

from pathlib import Path

from kerneltui.candidate import limits
from kerneltui.records.files import decode, read_bytes


def read_candidate(path: Path) -> str:
    """Of a huge file, only enough is read for the judge to refuse it by its size."""
    return decode(read_bytes(path, limit=8 * limits.SOURCE_BYTES), path)
