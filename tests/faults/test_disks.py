"""A disk that is full or may not be written, and who may read what is on it."""

import ctypes
import json
import os
import resource
import shutil
import stat
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from kerneltui.app.sessions import copy_example
from kerneltui.engine import answers
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.paths import bundled_examples
from kerneltui.store.lease import holder
from kerneltui.store.session import Session
from tests.engine.standins import new_session, until
from tests.faults import killers
from tests.faults.commandline import Run, refusal, succeeds

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000


def files_up_to(size):
    """Any write beyond that size fails."""
    return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def contents(folder):
    return {name: (folder / name).read_bytes() for name in names_in(folder)}


def test_a_session_that_does_not_fit_leaves_nothing(problem, folder, flags):
    message = refusal("new", problem, "--session", folder, *flags, before=files_up_to(6000))
    assert str(folder / "session.db") in message
    assert "disk space" in message
    assert not folder.exists()


def test_a_copy_of_an_example_that_does_not_fit_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "disk space" in refusal("step", "conv2d-mailbox", before=files_up_to(10**5))
    assert names_in(tmp_path) == []


def test_a_command_that_cannot_be_stored_does_not_happen_later(folder):
    new_session(folder)
    for room in (2000, 20_000):  # too little for the inbox, and then for the store
        assert "disk space" in refusal("note", folder, "x" * 15_000, before=files_up_to(room))
        assert names_in(folder / "inbox") == []
    succeeds("step", folder)
    with Session(folder) as session:
        assert session.steering.note == ""


def test_a_file_that_cannot_be_replaced_is_kept_and_no_draft_stays(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(UserError, match="Cannot write"):
        write_whole(tmp_path / "taken", "text")
    assert names_in(tmp_path) == []


def test_a_search_needs_no_live_files(problem, folder, flags):
    succeeds("new", problem, "--session", folder, *flags)
    (folder / "live").touch()
    assert "done" in succeeds("step", folder).lower()


def on_a_disk_that_fills(disk, replies, copy):
    """Mounts a small one that only this process sees, and fills it as a reply arrives."""
    user, group = os.getuid(), os.getgid()
    libc = ctypes.CDLL(None)
    assert not libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    assert not libc.mount(b"tmpfs", bytes(disk), b"tmpfs", 0, b"size=2m")
    take_reply, arrived, leave = answers.take_reply, [], os._exit

    def fill_and_take(draft, call, text):
        arrived.append(call.id)
        if len(arrived) == replies:
            with suppress(OSError):
                (disk / "filler").write_bytes(bytes(2 << 20))
        take_reply(draft, call, text)

    def copy_and_leave(code):
        shutil.copytree(disk / "session", copy)
        copy.with_name("arrived.json").write_text(json.dumps(arrived))
        leave(code)

    answers.take_reply, os._exit = fill_and_take, copy_and_leave


def may_mount():
    command = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode


def test_a_paid_reply_is_kept_although_the_disk_fills(problem, folder, flags, tmp_path):
    if not may_mount():
        pytest.skip("this user may not mount a disk, even in a namespace")
    (disk := tmp_path / "disk").mkdir()
    filling = partial(on_a_disk_that_fills, disk, 3, folder)
    assert "No space left" in refusal(
        "run", problem, "--session", disk / "session", *flags, before=filling
    )
    arrived = json.loads((tmp_path / "arrived.json").read_text())
    with Session(folder) as session:
        assert len(arrived) >= 3
        assert all(session.calls[number].reply for number in arrived)
        assert session.status.state == "paused"
    assert names_in(folder) == ["engine.lock", "session.db"]
    succeeds("trust", folder)  # it is a copy
    succeeds("resume", folder)
    with Session(folder) as session:
        assert session.status.state == "done"


def test_nothing_is_bought_on_a_disk_that_is_nearly_full(problem, folder, flags, server):
    asked = len(server.calls)
    message = refusal("run", problem, "--session", folder, *flags, before=files_up_to(500_000))
    assert "disk space" in message
    assert len(server.calls) == asked


async def test_an_engine_can_be_stopped_when_its_inbox_cannot_be_written(folder):
    new_session(folder)
    engine = Run(["resume", folder])
    await until(lambda: holder(folder) and (folder / "mailbox").exists())
    (folder / "inbox").rmdir()
    (folder / "inbox").touch()
    assert "Stopped" in succeeds("stop", folder)
    assert engine.wait() == 130


def without_privileges():
    """Root is held to a file's permissions once it has no capabilities."""
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert not ctypes.CDLL(None).capset(header, none)


@pytest.fixture
def read_only(problem, folder, flags):
    """Left by an engine that died in a commit, so there is a journal that nobody may roll back."""
    command = ["run", problem, "--session", folder, *flags]
    assert Run(command, before=partial(killers.in_commit, 20)).wait() < 0
    assert (folder / "session.db-journal").exists()
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o500 if path.is_dir() else 0o400)
    yield folder
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700)


def test_a_read_only_session_can_be_looked_at_and_not_changed(read_only):
    before = contents(read_only)
    assert "stopped" in succeeds("ls", read_only.parent, before=without_privileges)
    assert "__global__" in succeeds("show", read_only, "--candidate", 1, before=without_privileges)
    for command in (["step"], ["resume"], ["resume", "--detach"], ["note", "Hello"]):
        message = refusal(command[0], read_only, *command[1:], before=without_privileges)
        assert "Permission denied" in message
    assert contents(read_only) == before


def test_a_session_that_may_not_be_entered_spoils_no_list(folder, tmp_path):
    new_session(folder).chmod(0)
    new_session(tmp_path / "mine")
    try:
        assert "mine" in succeeds("ls", tmp_path, before=without_privileges)
        assert "private" in refusal("show", folder, before=without_privileges)
    finally:
        folder.chmod(0o700)


def test_all_that_is_kept_is_private_whatever_the_umask(problem, tmp_path, flags, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELTUI_DATA_DIR", str(tmp_path / "data"))
    run = Run(
        ["run", problem.parent, *flags[:-1], "--rounds", 0],  # a suite, whose winner is banked
        ["new", problem, "--model", "mailbox", "--device", "cuda"],
        ["step", "double-1"],
        ["configure", "sessions/double-1", "--rounds", 2, "--no-start"],
        before=partial(os.umask, 0),
    )
    assert run.wait() == 0, run.output
    copy_example(bundled_examples() / "conv2d-mailbox")
    kept = list(tmp_path.rglob("*"))
    assert {"bank", "consent", "mailbox", "inbox", "conv2d-mailbox-1"} < {p.name for p in kept}
    assert [path for path in kept if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
