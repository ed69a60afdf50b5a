"""Finding sessions: the user's own under ./sessions/, and the bundled examples."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kerneltui.present.figures import speedup_texts
from kerneltui.records.errors import UserError
from kerneltui.records.paths import bundled_examples
from kerneltui.records.search import State, Status
from kerneltui.records.text import last_line, printable
from kerneltui.store.folder import FILE_NAME, LOG_NAME, SESSIONS, is_example, is_session, new_store
from kerneltui.store.lease import is_held
from kerneltui.store.session import Session

_NEARLY_FULL = 2 << 20  # bytes


@dataclass(frozen=True)
class Summary:
    """A session as `ls` and the picker list it."""

    folder: Path
    modified: float
    example: bool
    problem: str = ""
    state: State = State.FAILED
    reason: str = ""  # if the session cannot be read, why
    running: bool = False  # it has an engine
    round: int | None = None
    candidates: int = 0
    time_us: float | None = None
    speedup: float | None = None  # over eager torch
    lead: str = ""  # over the strongest baseline, such as "2.2× torch.compile"
    device: str = ""
    older_judge: bool = False  # its verdicts are from one


def fresh_folder(name: str) -> Path:
    """sessions/NAME-N, with a number above all that are there."""
    stem = re.sub(r"[^\w.-]+", "_", name).strip(".-") or "session"
    endings = (path.name.rpartition("-")[2] for path in SESSIONS.glob(f"{stem}-*"))
    last = max((int(ending) for ending in endings if ending.isdecimal()), default=0)
    return SESSIONS / f"{stem}-{last + 1}"


def find_session(name: str | Path) -> Path:
    """By its path, or by its name under ./sessions/ or among the examples."""
    path = Path(name).expanduser()
    if path.name == FILE_NAME:
        path = path.parent
    for folder in (path, SESSIONS / path, bundled_examples() / path):
        if is_session(folder):
            return folder
        if os.path.isdir(folder) and not os.access(folder, os.X_OK):  # noqa: PTH112 - Path's raises
            raise UserError(f"You may not read {folder}: a session is private to its owner.")
    raise UserError(f"There is no session at {name}. `kerneltui ls` lists the sessions.")


def find_model(name: str) -> Path | None:
    """A whole model's session, if that is what it names."""
    try:
        folder = find_session(name)
    except UserError:
        return None
    with Session(folder) as session:
        if not session.survey:
            raise UserError(f"{folder} is one search. Go on with `kerneltui resume {folder}`.")
    return folder


def check_is_search(session: Session) -> Session:
    if session.survey:
        regions = session.folder / "regions"
        raise UserError(
            f"{session.folder} is a whole model. Name one of the searches in {regions}."
        )
    return session


def read_session(name: str | Path) -> Session:
    """Runs none of its code. Close it, or use it in a `with`."""
    return Session(find_session(name))


def list_sessions(root: Path = SESSIONS) -> list[Summary]:
    """Newest first, with the sessions of suites and without the examples."""
    folders = filter(is_session, (root, *root.glob("*"), *root.glob("*/*")))
    summaries = [summarize(folder) for folder in folders if not is_example(folder)]
    return sorted(summaries, key=lambda summary: -summary.modified)


def list_examples() -> list[Summary]:
    return [summarize(path.parent) for path in sorted(bundled_examples().glob(f"*/{FILE_NAME}"))]


def copy_example(folder: Path) -> Path:
    """A session of the user's own that goes on from where the example ended."""
    copy = fresh_folder(folder.resolve().name)
    with new_store(copy) as draft:
        shutil.copyfile(folder / FILE_NAME, draft)
    return copy


def current_status(session: Session) -> Status:
    """The stored status, unless it says `running` for an engine that has died."""
    if session.status.state is State.RUNNING and not is_held(session.folder):
        reason = f"Its engine ended unexpectedly. {last_words(session.folder)}"
        return Status(state=State.STOPPED, reason=reason.strip())
    return session.status


def last_words(folder: Path) -> str:
    """Why a detached engine ended. On a full disk it could not even log that."""
    with suppress(OSError):
        if shutil.disk_usage(folder).free < _NEARLY_FULL:
            return "The disk is full. Free some space, and resume."
        if (log := folder / LOG_NAME).is_file():
            return printable(last_line(log.read_text(errors="replace")))
    return ""


def summarize(folder: Path) -> Summary:
    modified, example = 0.0, is_example(folder)
    with suppress(OSError):  # it has just been removed
        modified = (folder / FILE_NAME).stat().st_mtime
    try:
        with Session(folder) as session:
            status = current_status(session)
            best = session.best_result
            return Summary(
                folder,
                modified,
                example,
                problem=session.origin.problem.name,
                state=status.state,
                reason=status.reason,
                running=is_held(folder),
                round=max(session.rounds, default=None),
                candidates=len(session.candidates),
                time_us=best.time_us if best else None,
                speedup=best.speedup if best else None,
                lead=next(iter(speedup_texts(best)), "") if best else "",
                device=session.setup.card.label if session.setup else "",
                older_judge=session.is_outdated,
            )
    except UserError as error:
        return Summary(folder, modified, example, reason=str(error))
