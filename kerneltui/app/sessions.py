"""Finding sessions: those under ./sessions/, those that were used elsewhere, and the examples."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kerneltui.app import roster
from kerneltui.present.figures import speedup_text, speedup_texts
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import make_folder
from kerneltui.records.paths import bundled_examples, data_dir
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


def suite_root(problems: Path) -> Path:
    return SESSIONS / f"{problems.resolve().name}-suite"


def remember(folder: Path) -> None:
    """From now on it is found from any folder. For a part of a model or a suite, the whole is."""
    whole = owner_of(folder).resolve()
    if not is_example(whole):
        with suppress(OSError):  # it is known already, or there is nowhere to note it
            make_folder(_known())
            (_known() / digest(bytes(whole))).symlink_to(whole)


def owner_of(folder: Path) -> Path:
    """The suite or the model that a session is part of, or else the session itself."""
    if is_suite_root(folder.parent):
        return folder.parent
    return folder.parent.parent if is_session(folder.parent.parent) else folder


def is_suite_root(folder: Path) -> bool:
    return os.path.isfile(folder / roster.FILE_NAME)  # noqa: PTH113 - Path's would raise


def elsewhere() -> list[Path]:
    """The sessions and suites that have been remembered, but for those under ./sessions/."""
    found, here = [], SESSIONS.resolve()
    for link in _known().glob("*"):
        with suppress(OSError):
            folder = link.readlink()
            is_local = here in (folder, *folder.parents[:2])
            is_own = is_suite_root(folder) or (is_session(folder) and not is_example(folder))
            if is_own and not is_local:
                found.append(folder)
    return found


def _known() -> Path:
    return data_dir() / "sessions"


def find_session(name: str | Path, *, or_suite: bool = False) -> Path:
    """By its path, or by its name under ./sessions/, among the examples or in another folder.

    With `or_suite`, a folder of sessions will do too.
    """
    path = Path(name).expanduser()
    if path.name == FILE_NAME:
        path = path.parent
    for folder in (path, SESSIONS / path, bundled_examples() / path):
        if is_session(folder):
            return folder
        if os.path.isdir(folder) and not os.access(folder, os.X_OK):  # noqa: PTH112 - Path's raises
            raise UserError(f"You may not read {folder}: a session is private to its owner.")
    for folder in (path, SESSIONS / path) if or_suite else ():
        if is_suite_root(folder) or sessions_in(folder):
            return folder
    namesakes = [f for f in elsewhere() if f.name == str(name) and (or_suite or is_session(f))]
    if len(namesakes) > 1:
        paths = ", ".join(sorted(map(str, namesakes)))
        raise UserError(f"Several sessions are called {name}. Give its path: {paths}.")
    if not namesakes:
        raise UserError(f"There is no session at {name}. `kerneltui ls` lists the sessions.")
    return namesakes[0]


def sessions_in(folder: Path) -> list[Path]:
    return sorted(filter(is_session, folder.glob("*")))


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


def session_folders(root: Path = SESSIONS) -> list[Path]:
    """With the sessions of suites, and without the examples."""
    folders = filter(is_session, (root, *root.glob("*"), *root.glob("*/*")))
    return [folder for folder in folders if not is_example(folder)]


def list_sessions(root: Path | None = None) -> list[Summary]:
    """Newest first. With no root, those of other folders follow those under ./sessions/."""
    groups = [session_folders(root or SESSIONS)]
    if not root:
        wholes = ([f] if is_session(f) else sessions_in(f) for f in elsewhere())
        groups.append([folder for folders in wholes for folder in folders])
    return [
        summary
        for folders in groups
        for summary in sorted(map(summarize, folders), key=lambda summary: -summary.modified)
    ]


def example_folders() -> list[Path]:
    return sessions_in(bundled_examples())


def list_examples() -> list[Summary]:
    return [*map(summarize, example_folders())]


def copy_example(folder: Path) -> Path:
    """A session of the user's own that goes on from where the example ended."""
    copy = fresh_folder(folder.resolve().name)
    for store in (folder / FILE_NAME, *folder.glob(f"*/*/{FILE_NAME}")):  # and a model's regions
        with new_store(copy / store.parent.relative_to(folder)) as draft:
            shutil.copyfile(store, draft)
    remember(copy)
    return copy


def current_status(session: Session) -> Status:
    """The stored status, unless it says `running` for an engine that has died."""
    return checked_status(session.status, session.folder)


def checked_status(status: Status, folder: Path) -> Status:
    if status.state is State.RUNNING and not is_held(folder):
        reason = f"Its engine ended unexpectedly. {last_words(folder)}"
        return Status(state=State.STOPPED, reason=reason.strip())
    return status


def last_words(folder: Path) -> str:
    """Why a detached engine ended. On a full disk it could not even log that."""
    with suppress(OSError):
        if shutil.disk_usage(folder).free < _NEARLY_FULL:
            return "The disk is full. Free some space, and resume."
        if (log := folder / LOG_NAME).is_file():
            return printable(last_line(log.read_text(errors="replace")))
    return ""


def changed_at(folder: Path) -> float:
    """Of a session or a suite."""
    for name in (FILE_NAME, roster.FILE_NAME):
        with suppress(OSError):
            return (folder / name).stat().st_mtime
    return 0.0  # it has just been removed


def summarize(folder: Path) -> Summary:
    try:
        with Session(folder) as session:
            return summary_of(session)
    except UserError as error:
        return Summary(folder, changed_at(folder), is_example(folder), reason=str(error))


def summary_of(session: Session) -> Summary:
    folder, status, best = session.folder, current_status(session), session.best_result
    return Summary(
        folder,
        changed_at(folder),
        is_example(folder),
        problem=session.origin.problem.name,
        state=status.state,
        reason=status.reason,
        running=is_held(folder),
        round=max(session.rounds, default=None),
        candidates=len(session.candidates),
        time_us=best.time_us if best else None,
        speedup=best.speedup if best else None,
        lead=_lead(session),
        device=session.setup.card.label if session.setup else "",
        older_judge=session.is_outdated,
    )


def _lead(session: Session) -> str:
    result, best = session.verification, session.best_result
    if result and result.on_gpu and result.kept:
        return speedup_text(result.speedup, "compile")
    return next(iter(speedup_texts(best)), "") if best else ""
