import stat

import pytest

from kerneltui.records import commands
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement, Setup, Timing
from kerneltui.records.search import Candidate, Judgement
from kerneltui.store.folder import new_store
from kerneltui.store.inbox import Inbox
from kerneltui.store.session import Session
from tests.engine.standins import A100, H100, INFO
from tests.store.records import IDEA, ORIGIN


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


def test_commands_are_taken_in_the_order_they_were_posted(folder):
    inbox = Inbox(folder)
    posted = [commands.Pin(candidate=number) for number in range(20)]
    for command in posted:
        inbox.post(command)
    assert [inbox.read(name) for name in inbox.waiting()] == posted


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
        writer._database._file._connection.execute("PRAGMA max_page_count = 10")
        writer.write(candidate)
        with pytest.raises(UserError, match="full"):
            writer.write(IDEA, texts=["x" * 10**6])
        with pytest.raises(UserError, match="full"):
            writer.write(judgement)
    with Session(folder) as reader:
        assert (reader.candidates, reader.measurements(1)) == ({}, [])


def test_of_two_sessions_made_at_once_the_first_is_kept(tmp_path):
    with pytest.raises(UserError, match="already holds a session"), new_store(tmp_path) as draft:
        draft.write_text("the slower one")
        Session.create(tmp_path, ORIGIN)
    with Session(tmp_path) as session:
        assert session.origin == ORIGIN
