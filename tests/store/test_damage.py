"""Stores that are damaged, newer or older. None is misread, and none is changed by a refusal."""

import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from kerneltui.app.sessions import list_sessions
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.search import Candidate
from kerneltui.store import schema
from kerneltui.store.session import Session
from tests.store.records import IDEA

SOURCES = [f"// kernel {number}\n" * 40 for number in range(1, 13)]
FLIPS = int(os.environ.get("DAMAGE_POINTS", 150))
APPEND = "INSERT INTO records (kind, body) VALUES "


@pytest.fixture
def file(folder):
    with Session(folder, writable=True) as session:
        about = {"round": 0, "idea": 1, "parent": None, "author": "user"}
        kernels = [Candidate(id=n, source=digest(s), **about) for n, s in enumerate(SOURCES, 1)]
        session.write(IDEA, *kernels, texts=SOURCES)
    return folder / "session.db"


def execute(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement).fetchall()


def everything(folder, writable=False):
    with Session(folder, writable=writable) as session:
        sources = [session.text(candidate.source) for candidate in session.candidates.values()]
        return session.origin, session.ideas, session.candidates, sources


def refusal(file):
    before = file.read_bytes()
    for writable in (True, False):
        with pytest.raises(UserError) as raised:
            everything(file.parent, writable)
    assert file.read_bytes() == before
    assert len(list_sessions(file.parent.parent)) == 1
    return str(raised.value)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("PRAGMA application_id = 1", "not a kerneltui session"),
        ("PRAGMA user_version = 0", "not a kerneltui session"),
        (APPEND + "('idea', '{')", "record 15 (idea) cannot be read"),
        (APPEND + "('idea', x'00')", "record 15 is not text"),
        (APPEND + """('job', '{"id":1,"kind":"tune","candidate":99}')""", "names candidate 99"),
        ("DELETE FROM records", "holds no problem"),
        ("DELETE FROM records WHERE seq = 5", "record 5 is missing"),
        ("DELETE FROM texts", "is missing"),
        ("DROP TABLE records", "no such table"),
        ("UPDATE records SET body = replace(body, 'First', 'Fir5t')", "record 2 does not match"),
        ("UPDATE records SET body = replace(body, 'edited', 'eddted')", "record 2 does not match"),
        ("UPDATE texts SET text = replace(text, 'kernel 3', 'kernel 4')", "match its digest"),
    ],
)
def test_damage_is_named(file, harm, cause):
    execute(file, harm)
    message = refusal(file)
    assert "is damaged" in message
    assert cause in message


@pytest.mark.parametrize("kept", [0, 50, 4096, -4096, -1000])
def test_a_file_that_was_cut_short_is_damaged(file, kept):
    file.write_bytes(file.read_bytes()[:kept])
    assert "is damaged" in refusal(file)


def test_a_page_that_lost_count_of_its_last_record_is_damaged(file):
    data = bytearray(file.read_bytes())
    data[data.rindex(b'{"id":12,') // 4096 * 4096 + 4] -= 1
    file.write_bytes(data)
    assert "is damaged" in refusal(file)


def test_a_changed_byte_is_refused_or_changes_nothing(file):
    whole, data, draw = everything(file.parent), file.read_bytes(), random.Random(0)
    headers = [page + place for page in range(0, len(data), 4096) for place in range(16)]
    used = [place for place, byte in enumerate(data) if byte]
    refused = 0
    for number in range(FLIPS):
        changed = bytearray(data)
        changed[draw.choice(headers if number % 3 == 0 else used)] ^= 1 << draw.randrange(8)
        file.write_bytes(changed)
        for writable in (False, True):
            try:
                assert everything(file.parent, writable) == whole
            except UserError:
                refused += 1
        assert file.read_bytes() == changed
    assert refused > FLIPS


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA user_version = 99", "format 99"),
        (APPEND + "('vote', '{}')", "unknown kind 'vote'"),
        (APPEND + """('round', '{"number":1,"mood":2}')""", "unknown field 'mood'"),
        (APPEND + """('status', '{"state":"asleep"}')""", "unknown value for 'state'"),
    ],
)
def test_a_newer_store_is_not_called_damaged(file, change, cause):
    execute(file, change)
    message = refusal(file)
    assert cause in message
    assert "Upgrade kerneltui" in message
    assert "damaged" not in message


def with_step(monkeypatch, step):
    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, step))


def test_an_older_format_is_migrated_by_a_writer_and_only_read_by_a_reader(file, monkeypatch):
    whole = everything(file.parent)
    execute(file, "ALTER TABLE records RENAME TO old")
    with_step(monkeypatch, "ALTER TABLE old RENAME TO records;")
    before = file.read_bytes()
    assert everything(file.parent) == whole
    assert file.read_bytes() == before
    with Session(file.parent) as reader, Session(file.parent, writable=True) as writer:
        writer.write(later := IDEA.model_copy(update={"id": 2}))
        assert reader.refresh() == [later]
    assert execute(file, "PRAGMA user_version") == [(2,)]


def test_a_migration_that_fails_changes_nothing(file, monkeypatch):
    with_step(monkeypatch, "DELETE FROM texts; DROP TABLE absent;")
    assert "no such table" in refusal(file)


def test_a_reader_never_rolls_back_what_another_host_is_writing(file, tmp_path):
    whole = everything(file.parent)
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA cache_size = 1")
        connection.execute("UPDATE texts SET text = zeroblob(50000)")
        unlocked = shutil.copytree(file.parent, tmp_path / "as another host sees it")
    before = {path: path.read_bytes() for path in unlocked.iterdir()}
    assert everything(unlocked) == whole
    assert {path: path.read_bytes() for path in unlocked.iterdir()} == before
    assert len(before) == 2
