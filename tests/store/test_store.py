import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from kerneltui.records import commands
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement, Setup, Timing
from kerneltui.records.search import Candidate, Idea, Judgement, Origin
from kerneltui.store import lease
from kerneltui.store.inbox import Inbox
from kerneltui.store.lease import Lease, holder
from kerneltui.store.session import Session
from tests.search.standins import A100, H100, INFO, PROBLEM

ORIGIN = Origin(id="abc", created=0, problem=PROBLEM, info=INFO)
IDEA = Idea(id=1, round=0, parent=None, title="First", author="user")


@pytest.fixture
def folder(tmp_path):
    Session.create(tmp_path / "session", ORIGIN)
    return tmp_path / "session"


def timed(number, card, time_us, noise=0.0):
    timing = Timing(median_us=time_us, low_us=time_us - noise, high_us=time_us + noise, samples=9)
    return (
        Candidate(id=number, round=0, idea=None, parent=None, author="user", source=""),
        Judgement(
            candidate=number, measurement=Measurement(verdict="ok", setup=card.name, timing=timing)
        ),
    )


def setup(card):
    return Setup(key=card.name, card=card, problem=INFO, precision="fp32")


def test_a_reader_sees_each_revision_and_nothing_is_overwritten(folder):
    edited = IDEA.model_copy(update={"title": "Second"})
    with Session(folder) as reader, Session(folder, writable=True) as writer:
        writer.write(IDEA)
        writer.write(edited, texts=["long text"])
        assert reader.refresh() == [IDEA, edited]
        assert reader.ideas == {1: edited}
        assert reader.text(digest("long text")) == "long text"
        with pytest.raises(UserError):
            reader.write(IDEA)


def test_a_tie_does_not_unseat_the_best_and_cards_are_not_ranked_together(folder):
    with Session(folder, writable=True) as session:
        session.write(setup(A100), *timed(1, A100, 1))
        session.write(setup(H100), *timed(2, H100, 100, noise=5), *timed(3, H100, 98, noise=5))
        assert [candidate.id for candidate in session.ranking()] == [2, 3]
        assert session.ties_with_best(3)
        session.write(*timed(4, H100, 80))
        assert [candidate.id for candidate in session.ranking()] == [4, 3, 2]
        assert not session.ties_with_best(3)


def test_a_key_never_reaches_the_file(folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789abcdef")
    with Session(folder, writable=True) as session:
        session.write(IDEA.model_copy(update={"title": key}), texts=[f"echo {key}"])
    assert key.encode() not in (folder / "session.db").read_bytes()


def test_a_session_is_private_and_never_made_over_other_files(folder, tmp_path):
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    with pytest.raises(UserError, match="kerneltui resume"):
        Session.create(folder, ORIGIN)
    with pytest.raises(UserError, match="not an empty folder"):
        Session.create(tmp_path, ORIGIN)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("PRAGMA user_version = 99", "Upgrade kerneltui"),
        ("PRAGMA application_id = 1", "not a kerneltui session"),
        ("INSERT INTO records (kind, body) VALUES ('idea', '{')", "record 2"),
        ("DELETE FROM records", "holds no problem"),
        ("DROP TABLE records", "damaged"),
    ],
)
def test_a_damaged_or_newer_store_is_explained_and_left_alone(folder, harm, message):
    file = folder / "session.db"
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(harm)
    before = file.read_bytes()
    with pytest.raises(UserError, match=message):
        Session(folder, writable=True)
    assert file.read_bytes() == before


def test_a_file_that_is_not_sqlite_is_explained(folder):
    (folder / "session.db").write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match="damaged"):
        Session(folder)


def test_commands_are_taken_in_the_order_they_were_posted(folder):
    inbox = Inbox(folder)
    posted = [commands.Pin(candidate=number) for number in range(20)]
    for command in posted:
        inbox.post(command)
    assert [inbox.read(name) for name in inbox.waiting()] == posted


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


def test_another_hosts_lease_holds_while_its_heart_beats_but_not_in_a_copy(folder, tmp_path):
    lock = folder / lease.FILE_NAME
    lock.touch()
    lock.write_text(json.dumps({"host": "elsewhere", "pid": 7, "inode": lock.stat().st_ino}))
    with pytest.raises(UserError, match="process 7 on elsewhere"):
        Lease(folder)
    assert holder(shutil.copytree(folder, tmp_path / "copy")) is None
    os.utime(lock, (0, 0))
    assert holder(folder) is None


def test_grouped_writes_reach_other_readers_together(folder):
    with Session(folder, writable=True) as writer, Session(folder) as reader:
        with writer.grouped_writes():
            writer.write(IDEA)
            writer.write(*timed(1, H100, 5))
            assert (len(writer.ideas), len(writer.candidates), reader.refresh()) == (1, 1, [])
        assert len(reader.refresh()) == 3


def test_nothing_is_stored_that_names_a_record_which_a_full_disk_lost(folder):
    candidate, judgement = timed(1, H100, 5)
    with Session(folder, writable=True) as writer, writer.grouped_writes():
        writer._database._connection.execute("PRAGMA max_page_count = 10")
        writer.write(candidate)
        with pytest.raises(UserError, match="full"):
            writer.write(IDEA, texts=["x" * 10**6])
        with pytest.raises(UserError, match="full"):
            writer.write(judgement)
    with Session(folder) as reader:
        assert (reader.candidates, reader.measurements(1)) == ({}, [])
