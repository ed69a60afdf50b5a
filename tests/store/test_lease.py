"""One writer at a time: on one host, and on file servers that share no locks or clock."""

import errno
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from kerneltui.records.errors import UserError
from kerneltui.store import lease, mounts
from kerneltui.store.lease import Lease, holder
from kerneltui.store.session import Session
from tests.store.records import IDEA


@pytest.fixture(autouse=True)
def unknown_mounts(folder, monkeypatch):
    monkeypatch.setattr(mounts, "_known", {})


def sign_elsewhere(folder, **more):
    lock = folder / lease.FILE_NAME
    lock.touch()
    lock.write_text(
        json.dumps({"host": "elsewhere", "pid": 7, "inode": lock.stat().st_ino, **more})
    )
    return lock


def test_a_second_engine_is_told_of_the_first(folder):
    with Lease(folder):
        assert holder(folder).pid == os.getpid()
        with pytest.raises(UserError, match=rf"already running .*process {os.getpid()} on"):
            Lease(folder)
    assert holder(folder) is None


def test_a_killed_engine_frees_its_lease(folder):
    script = (
        "import pathlib, sys; from kerneltui.store.lease import Lease\n"
        "Lease(pathlib.Path(sys.argv[1])); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, folder], **pipes) as engine:
        engine.stdout.readline()
        assert holder(folder).pid == engine.pid
        engine.kill()
    assert holder(folder) is None


@contextmanager
def locked_but_unsigned(folder):
    with (folder / lease.FILE_NAME).open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def on_waiting(monkeypatch, action):
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: action())
    monkeypatch.setattr(lease, "time", clock)


@pytest.mark.parametrize("after_a_kill", [False, True])
def test_an_engine_that_is_about_to_sign_is_named_rightly(folder, monkeypatch, after_a_kill):
    host = socket.gethostname()
    if after_a_kill:
        with subprocess.Popen(["true"]) as dead:
            sign_elsewhere(folder, host=host, pid=dead.pid)
    on_waiting(
        monkeypatch, lambda: sign_elsewhere(folder, host=host, pid=os.getpid(), background=True)
    )
    with locked_but_unsigned(folder):
        engine = holder(folder)
    assert (engine.pid, engine.background) == (os.getpid(), True)


def test_an_engine_that_is_letting_go_is_no_holder(folder, monkeypatch):
    with locked_but_unsigned(folder) as file:
        on_waiting(monkeypatch, file.close)
        assert holder(folder) is None


def test_a_lock_that_is_never_signed_still_holds(folder, monkeypatch):
    monkeypatch.setattr(lease, "_SIGNING_S", 0.05)
    with locked_but_unsigned(folder):
        assert holder(folder).pid == 0
        on_waiting(monkeypatch, lambda: pytest.fail("the screen asks this, so it must not wait"))
        assert lease.is_held(folder)


def test_another_hosts_lease_holds_while_its_heart_beats_but_not_in_a_copy(folder, tmp_path):
    lock = sign_elsewhere(folder, from_a_newer_release=True)
    with pytest.raises(UserError, match="process 7 on elsewhere"):
        Lease(folder)
    assert holder(shutil.copytree(folder, tmp_path / "copy")) is None
    os.utime(lock, (0, 0))
    assert holder(folder) is None


@pytest.mark.parametrize("skew_s", [-3600, 3600])
def test_a_heartbeat_is_read_by_the_file_servers_clock(folder, monkeypatch, skew_s):
    clock = SimpleNamespace(time=lambda: time.time() + skew_s, monotonic=time.monotonic)
    monkeypatch.setattr(mounts, "time", clock)
    lock = sign_elsewhere(folder)
    assert holder(folder).host == "elsewhere"
    os.utime(lock, (0, time.time() - lease.EXPIRY_S - 5))
    assert holder(folder) is None


@pytest.mark.parametrize("refusal", [errno.ENOLCK, errno.ENOSYS])
def test_a_mount_without_locks_still_has_one_writer(folder, monkeypatch, refusal):
    def refuse(*_):
        raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with Lease(folder), Session(folder, writable=True) as writer, Session(folder) as reader:
        writer.write(IDEA)
        assert reader.refresh() == [IDEA]
        with pytest.raises(UserError, match="already running"):
            Lease(folder)
        signature = json.loads((folder / lease.FILE_NAME).read_text())
    with subprocess.Popen(["true"]) as dead:
        sign_elsewhere(folder, **signature | {"pid": dead.pid})
    assert holder(folder) is None


def test_an_engine_that_lost_its_lease_writes_nothing_and_leaves_the_new_one_alone(folder):
    with Lease(folder), Session(folder, writable=True) as session:
        lost = pytest.raises(UserError, match=r"lost its lease .* on elsewhere")
        with lost, session.grouped_writes():
            session.write(IDEA)
            sign_elsewhere(folder)
        with lost:
            session.write(IDEA)
    assert holder(folder).host == "elsewhere"
    with Session(folder) as session:
        assert not session.ideas


def test_removing_the_lock_file_does_not_make_two_writers(folder):
    with Lease(folder), Session(folder, writable=True) as session:
        (folder / lease.FILE_NAME).unlink()
        with pytest.raises(UserError, match="lost its lease"):
            session.write(IDEA)
