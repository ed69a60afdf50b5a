"""The first screen, the examples and the colours."""

from pathlib import Path

import pytest

from kerneltui.app import create
from kerneltui.tui.workbench import Workbench
from tests.tui import sample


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
        for part in (
            "small",
            "tour",
            "1.50× torch.compile",
            "softmax",
            "layernorm",
            "Your own file",
        ):
            assert part in user.reads()
        await user.press("enter")
        await in_workbench(user)
        assert user.session.folder.name == "small"
        await user.press("O")
        await user.sees("Your sessions")
        await user.press("n")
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


async def test_start_a_search_from_a_file(opened, engine_starts, monkeypatch):
    async def traced(problem):
        return sample.INFO

    monkeypatch.setattr(create, "describe", traced)
    Path("broken.py").write_text("def (")
    Path("my_op.py").write_text("class Model: ...\n")
    async with opened(None) as user:
        await user.type("fbroken")
        await user.press("enter")
        await user.sees("is not valid Python")
        await user.press("ctrl+u")
        await user.type("my_op")
        await user.press("enter")
        await user.is_told("nothing to search my_op with")

        monkeypatch.setenv("KERNELTUI_MODELS", "mailbox")
        await user.type("fmy_op")
        await user.press("enter")
        await in_workbench(user)
        await user.sees("class Model: ...")
        assert engine_starts == [Path("sessions/my_op-1")]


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
