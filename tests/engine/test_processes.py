"""Engines in processes of their own: detached, stopped and displaced."""

import os

import pytest

from kerneltui.app import control
from kerneltui.app.control import take_over
from kerneltui.app.sessions import copy_example, find_session, list_sessions
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.search import State
from kerneltui.store.lease import Lease, holder, is_held
from kerneltui.store.session import Session
from tests.engine.standins import (
    REVIEW,
    answer,
    code_reply,
    ideas_reply,
    new_session,
    prompts,
    until,
)


@pytest.fixture
async def awaiting_ideas(folder, gpu_box):
    """A search that a real engine can carry on without a judge."""
    await gpu_box.step(new_session(folder, branches=1), REVIEW)
    answer(folder, code_reply(500))
    await gpu_box.step(folder, REVIEW)
    with Session(folder) as session:
        yield session
    control.stop(folder)


async def reaches(session, state):
    await until(lambda: session.refresh() is not None and session.status.state is state)


async def test_a_detached_engine_reads_mail_obeys_and_stops_clean(folder, awaiting_ideas):
    control.start(folder)
    pid = holder(folder).pid
    assert os.getsid(pid) == pid  # it leads a session of its own, so no hang-up reaches it
    answer(folder, ideas_reply("Tile it"))
    await reaches(awaiting_ideas, State.REVIEW)
    assert "2 candidates" in control.send(folder, commands.Branch(count=2)).message
    await reaches(awaiting_ideas, State.WAITING)
    assert len(prompts(folder, "code")) == 2

    assert control.stop(folder)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    await reaches(awaiting_ideas, State.STOPPED)
    assert not control.stop(folder)
    assert (folder / "engine.log").read_text() == ""


async def test_only_a_command_that_makes_work_starts_an_engine(folder, awaiting_ideas):
    control.send(folder, commands.SetNote(note="Quietly"))
    assert not is_held(folder)
    control.send(folder, commands.MoreIdeas())
    assert is_held(folder)
    with take_over(folder, on_wait=lambda: None):
        assert len(prompts(folder, "ideas")) == 2  # it finished its work before it made way


def test_an_engine_in_the_foreground_is_not_displaced(folder):
    with Lease(new_session(folder)), pytest.raises(UserError, match="already running"):
        take_over(folder, on_wait=lambda: None)


def test_an_example_is_never_changed_but_its_copy_goes_on(tmp_path, monkeypatch):
    example = new_session(tmp_path / "examples" / "demo")
    for module in ("app.sessions", "store.folder"):
        monkeypatch.setattr(f"kerneltui.{module}.bundled_examples", lambda: example.parent)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="never changed"):
        control.send(find_session("demo"), commands.Pause())
    assert not control.send(copy_example(example), commands.Pause()).refused
    assert [file.name for file in example.iterdir()] == ["session.db"]
    assert [(s.folder.name, s.state) for s in list_sessions()] == [("demo-1", "paused")]
