"""Where a session's folder goes, and how it comes to be: private, and whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kerneltui.records.errors import UserError
from kerneltui.records.files import DRAFT_PREFIX, draft_in, make_folder, unwritable
from kerneltui.records.paths import bundled_examples

SESSIONS = Path("sessions")
FILE_NAME = "session.db"
LOG_NAME = "engine.log"


def is_session(folder: Path) -> bool:
    """False, too, for a folder that may not be entered."""
    return os.path.isfile(folder / FILE_NAME)  # noqa: PTH113 - Path's would raise


def check_free(folder: Path) -> None:
    """Raises UserError if a new session in this folder would meet something else."""
    if is_session(folder):
        raise UserError(
            f"{folder} already holds a session. Choose another --session, or continue that "
            f"one with `kerneltui resume {folder}`."
        )
    try:
        taken = any(not path.name.startswith(DRAFT_PREFIX) for path in folder.iterdir())
    except FileNotFoundError:
        taken = False
    except OSError as error:
        raise UserError(
            f"{folder} is not an empty folder of yours: {error.strerror}. Choose another --session."
        ) from error
    if taken:
        raise UserError(f"{folder} is not an empty folder. Choose another --session.")


@contextmanager
def new_store(folder: Path) -> Iterator[Path]:
    """An empty file to fill, which then becomes the folder's store."""
    check_free(folder)
    existed = folder.exists()
    try:
        make_folder(folder)
        folder.chmod(0o700)
        with draft_in(folder) as draft:
            yield draft
            _publish(draft, folder)
    except OSError as error:
        raise unwritable(folder, error.strerror) from error
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()  # only if nothing came of it
    for abandoned in folder.glob(f"{DRAFT_PREFIX}*"):
        abandoned.unlink(missing_ok=True)


def _publish(draft: Path, folder: Path) -> None:
    """Unlike a rename, a link never replaces a store that another process has just made."""
    try:
        (folder / FILE_NAME).hardlink_to(draft)
    except OSError:  # or this file system has no links
        check_free(folder)
        draft.rename(folder / FILE_NAME)


def is_example(folder: Path) -> bool:
    """Examples can be viewed, and are never changed."""
    return bundled_examples().resolve() in folder.resolve().parents
