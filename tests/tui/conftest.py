from contextlib import asynccontextmanager

import pytest

from kerneltui.app import control
from kerneltui.tui.app import WorkbenchApp
from tests.tui import sample
from tests.tui.user import User


@pytest.fixture(autouse=True)
def plain_terminal(tmp_path, monkeypatch):
    for name in ("NO_COLOR", "COLORFGBG", "COLORTERM", "TMUX", "VISUAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small(tmp_path):
    return sample.small(tmp_path / "sessions" / "small")


@pytest.fixture
def engine_starts(monkeypatch):
    """Commands are really carried out, but no engine then starts on the work that they make."""
    started = []
    monkeypatch.setattr(control, "start", started.append)
    return started


@pytest.fixture
def opened(engine_starts):
    @asynccontextmanager
    async def open_app(folder, size=(120, 36), **options):
        app = WorkbenchApp(folder, **options)
        async with app.run_test(size=size, notifications=True) as pilot:
            await pilot.pause()
            yield User(pilot)

    return open_app
