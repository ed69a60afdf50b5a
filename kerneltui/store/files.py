"""Writing a small file so that a reader sees all of it or none."""

import os
from pathlib import Path

from kerneltui.records.errors import UserError


def write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8", errors="replace")
        draft.replace(path)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Check its permissions and the free disk space."
        ) from error
