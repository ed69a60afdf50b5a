"""Driving an engine from another process: start it, send it commands, stop it."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from kerneltui.app.sessions import last_words
from kerneltui.device.select import check_spelling
from kerneltui.engine import configuration
from kerneltui.engine.configuration import grants_in
from kerneltui.engine.consent import Consent
from kerneltui.judge.cluster.address import cluster_of
from kerneltui.records import commands, processes
from kerneltui.records.commands import Command
from kerneltui.records.errors import UserError
from kerneltui.records.files import draft_in
from kerneltui.records.search import Receipt
from kerneltui.store.database import Database
from kerneltui.store.folder import FILE_NAME, LOG_NAME, is_example, is_session
from kerneltui.store.inbox import Inbox
from kerneltui.store.lease import Holder, Lease, LeaseHeld, holder, is_held
from kerneltui.store.session import Session

T = TypeVar("T")

_PATIENCE_S = 30.0
_STOP_PATIENCE_S = 10.0
# These change what is stored and ask for no work, so they need no engine.
_QUIET = (
    commands.EditIdea,
    commands.AddIdea,
    commands.DropIdea,
    commands.Pin,
    commands.ChangeRegions,
    commands.SetNote,
    commands.Pause,
    commands.Cancel,
    commands.Stop,
)


def start(folder: Path) -> None:
    """Start an engine that outlives this terminal, unless the session has one."""
    check_changeable(folder)
    if is_held(folder):
        return
    log = folder / LOG_NAME
    try:
        with draft_in(folder) as draft, draft.open("wb") as output:
            draft.replace(log)
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kerneltui.app.daemon", str(folder.resolve())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
    except OSError as error:
        raise UserError(f"Cannot start an engine in {folder}: {error.strerror}.") from error
    threading.Thread(target=process.wait, daemon=True).start()
    _wait_for(lambda: is_held(folder) or process.returncode is not None, _PATIENCE_S)
    if process.returncode and not is_held(folder):
        raise UserError(f"The engine did not start: {last_words(folder)} (see {log})")


def send(folder: Path, command: Command, *, wake: bool = True) -> Receipt:
    """Have a command carried out or refused. With `wake`, an engine then does the work it makes."""
    check_changeable(folder)
    if isinstance(command, commands.ChangeSettings):  # the engine runs in another folder
        command = commands.ChangeSettings(changes=configuration.with_whole_paths(command.changes))
    with closing(Database(folder / FILE_NAME, writable=False)) as database:
        seq, inbox = database.last_seq(), Inbox(folder)
        _record_consent(folder, command)
        name = inbox.post(command)

        def receipt() -> Receipt | None:
            if not is_held(folder):
                _stand_in_for_engine(folder)
            records = (record for _, record in database.records_after(seq))
            return next((r for r in records if isinstance(r, Receipt) and r.command == name), None)

        try:
            answer = _wait_for(receipt, _PATIENCE_S)
        except UserError:
            inbox.remove(name)  # the user is told that it failed, so it must not happen later
            raise
    if answer is None:
        raise UserError(
            f"The engine of {folder} does not answer. The command waits in its inbox; "
            f"`kerneltui stop {folder}` ends an engine that is stuck."
        )
    if wake and not answer.refused and not isinstance(command, _QUIET):
        start(folder)
    return answer


def change_settings(folder: Path, changes: dict[str, Any]) -> None:
    """Starts nothing. Raises UserError if they are refused."""
    if changes:
        receipt = send(folder, commands.ChangeSettings(changes=changes), wake=False)
        if receipt.refused:
            raise UserError(receipt.message)


def stop(folder: Path) -> bool:
    """End the engine and its workers. False if there was none."""
    engine = holder(folder)
    if engine is None:
        return False
    with _asked_to_stop(folder, engine):
        if not _wait_for(lambda: not is_held(folder), _STOP_PATIENCE_S):
            if not (engine.is_local and holder(folder) == engine):
                raise UserError(f"The engine on {engine.host} does not answer. Stop it there.")
            with suppress(ProcessLookupError):
                (os.killpg if engine.background else os.kill)(engine.pid, signal.SIGKILL)
            _wait_for(lambda: not is_held(folder), _STOP_PATIENCE_S)
    if engine.is_local and engine.background:
        # Not `is_gone`, which holds for a zombie too: its other threads may still be running.
        _wait_for(lambda: processes.process(engine.pid) is None, 2.0)
    return True


def take_over(folder: Path, on_wait: Callable[[], None]) -> Lease:
    """The lease, for an engine in the foreground. A detached one first finishes what it can."""
    check_changeable(folder)
    if (engine := holder(folder)) and engine.background:
        send(folder, commands.Stop(when_idle=True))
        if not _wait_for(lambda: holder(folder) != engine, 1.0):
            on_wait()
            _wait_for(lambda: holder(folder) != engine, math.inf)
    return Lease(folder)


def choose_device(folder: Path, device: str | None, ray: str | None = None) -> None:
    """For this session on this machine. None leaves a choice as it is.

    A detached engine that judges elsewhere is stopped.
    """
    if not (device or ray):
        return
    check_changeable(folder)
    consent = _consent(folder)
    device, cluster = device or consent.device, cluster_of(ray or consent.ray)
    check_spelling(device)
    if (device, cluster) == (consent.device, consent.ray):
        return
    if (engine := holder(folder)) and not engine.background:
        raise LeaseHeld(folder, engine)
    consent.choose_device(device)
    consent.choose_ray(cluster)
    stop(folder)


def set_trust(folder: Path | None, trusted: bool) -> list[str]:
    """Of a session, or with None of this folder's settings file. Returns what it may now do."""
    if folder is None:
        if trusted:
            return configuration.trust_file()
        configuration.distrust_file()
    elif trusted:
        with Session(folder) as session:
            return configuration.trust_session(session)
    else:
        _consent(folder).withdraw_grants()
    return []


def check_changeable(folder: Path) -> None:
    if is_example(folder):
        raise UserError(
            f"{folder.name} is a bundled example, and is never changed. "
            f"`kerneltui resume {folder.name}` goes on from a copy of it."
        )


def _record_consent(folder: Path, command: Command) -> None:
    """The sender does this, not the engine: a copied session may come with a full inbox."""
    if isinstance(command, commands.AddKernel):
        _consent(folder).trust(command.source)
    elif isinstance(command, commands.ChangeSettings):
        choose_device(folder, command.changes.get("device"), command.changes.get("ray"))
        _consent(folder).grant(grants_in(command.changes))
    elif isinstance(command, commands.Branch | commands.Repair) and command.model:
        _consent(folder).grant(grants_in({"models": [command.model]}))


def _consent(folder: Path) -> Consent:
    with closing(Database(folder / FILE_NAME, writable=False)) as database:
        return Consent(database.origin().id, folder)


def _stand_in_for_engine(folder: Path) -> None:
    """A command only changes the store, so whoever holds the lease can carry it out."""
    from kerneltui.engine.steering import take_commands

    with suppress(LeaseHeld), Lease(folder), Session(folder, writable=True) as session:
        take_commands(session)


@contextmanager
def _asked_to_stop(folder: Path, engine: Holder) -> Iterator[None]:
    inbox, name = Inbox(folder), None
    try:
        if is_session(folder):  # a suite has no inbox
            name = inbox.post(commands.Stop())
    except UserError:  # a full disk must not keep an engine alive
        if not engine.is_local:
            raise
    if engine.is_local and not name:
        with suppress(ProcessLookupError):
            os.kill(engine.pid, signal.SIGTERM)
    try:
        yield
    finally:
        if name:
            inbox.remove(name)  # left there, it would stop the next engine


def _wait_for(look: Callable[[], T], patience_s: float) -> T:
    deadline = time.monotonic() + patience_s
    while not (seen := look()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return seen
