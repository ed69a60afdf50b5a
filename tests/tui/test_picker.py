"""The first screen, the examples and the colours."""

import re
from pathlib import Path

import pytest

from kerneltui.app.sessions import find_session, list_sessions, remember
from kerneltui.records.errors import UserError
from kerneltui.records.search import State, Status
from kerneltui.tui.workbench import Workbench
from tests.tui import boards, sample


@pytest.fixture(autouse=True)
def example(tmp_path, monkeypatch):
    for module in ("app.sessions", "store.folder"):
        monkeypatch.setattr(f"kerneltui.{module}.bundled_examples", lambda: tmp_path / "examples")
    return sample.small(tmp_path / "examples" / "tour").folder


async def in_workbench(user):
    await user.until(lambda: isinstance(user.app.screen, Workbench))
    await user.sees("? help")


async def test_sessions_examples_and_problems_are_offered(opened, small):
    async with opened(None, (80, 24)) as user:
        await user.sees("Your sessions")
        for part in ("small", "tour", "1.50×", "conv2d", "Make a whole model faster"):
            assert part in user.reads()
        await user.press("enter")
        await in_workbench(user)
        assert user.session.folder.name == "small"
        await user.press("O")
        await user.sees("Your sessions")
        await user.press("G")
        await user.sees("class Model")


async def test_an_example_is_never_changed(opened, example):
    before = (example / "session.db").read_bytes()
    async with opened(example) as user:
        await user.press("d")
        await user.is_told("An example is never changed")
        await user.press("C")
        await user.until(lambda: user.session.folder == Path("sessions/tour-1"))
        await user.press("d")
        await user.until(lambda: user.session.ideas[3].state == "dropped")
    assert [path.name for path in example.iterdir()] == ["session.db"]
    assert (example / "session.db").read_bytes() == before


async def test_the_list_is_live_and_has_the_sessions_of_other_folders(
    opened, small, tmp_path, monkeypatch
):
    async with opened(small.folder):
        pass
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert find_session("small") == small.folder
    assert [summary.folder for summary in list_sessions()] == [small.folder]
    async with opened(None) as user:
        await user.sees("In other folders")
        await user.until(lambda: re.search("small +review", user.reads()))
        small.add(Status(state=State.DONE)).flush()
        await user.until(lambda: re.search("small +done", user.reads()))
        boards.suite(Path("sessions/ops-suite"), 2)
        await user.sees("suite of 2")
        assert "1_problem" not in user.reads()


def test_a_name_that_two_other_folders_have_is_refused(tmp_path):
    for place in "ab":
        remember(sample.small(tmp_path / place / "twin").folder)
    with pytest.raises(UserError, match="Several sessions are called twin"):
        find_session("twin")


async def test_the_home_screen_has_help(opened):
    async with opened(None) as user:
        await user.press("?")
        await user.sees("Find a kernel for a file")


async def test_with_sixteen_colours_the_cursor_is_reversed(opened, monkeypatch):
    monkeypatch.setenv("TERM", "screen")
    async with opened(None) as user:
        await user.sees("Bundled problems")
        segments = [s for strip in user.app.screen._compositor.render_strips() for s in strip]
        assert any("Make a whole model" in s.text and s.style.reverse for s in segments)


async def test_no_color_sends_no_colour_and_still_shows_the_cursor(opened, example, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with opened(example) as user:
        segments = [s for strip in user.app.screen._compositor.render_strips() for s in strip]
        colours = [c for s in segments if s.style for c in (s.style.color, s.style.bgcolor) if c]
        assert all(colour.is_default for colour in colours)
        assert any("Use a cluster" in s.text and s.style.reverse for s in segments)


async def test_the_theme_suits_a_light_terminal_and_is_remembered(opened, example, monkeypatch):
    monkeypatch.setenv("COLORFGBG", "0;15")
    async with opened(example) as user:
        assert not user.app.current_theme.dark
        await user.press("T")
    async with opened(example) as user:
        assert user.app.theme == "terminal"
