"""Outside text stays text, keys stay hidden, and watching changes nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

from kerneltui.records.measurement import LaunchReport, Measurement
from kerneltui.records.search import State, Status, Steering
from kerneltui.tui import keymap
from kerneltui.tui.actions import look
from kerneltui.tui.app import WorkbenchApp
from tests.tui.sample import timed

NASTY = "a[i][/b]\x1b[2J\x1b]0;title\x07\x9b"
SHOWN = "a[i][/b]\ufffd"
SECRET = "sk-not-a-real-key-0123456789"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_markup_escapes_and_keys_never_reach_the_terminal(opened, small, monkeypatch):
    nasty = f"{NASTY} {SECRET}"
    idea = small.idea(nasty, 3, hypothesis=nasty)
    fault = Measurement(verdict="crash", reason=nasty, warnings=(nasty,), device=nasty)
    small.candidate(fault, idea, 3, source=nasty)
    fast = timed(450, launches=(LaunchReport(kernel=nasty),))
    small.candidate(fast, idea, 3, author=nasty, name=nasty, tuned={nasty: 1})
    small.add(Status(state=State.FAILED, reason=nasty), Steering(note=nasty)).flush()
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)  # only now, so that the store does hold it

    async with opened(small.folder, (170, 40)) as user:

        def check(widget):
            screen = user.reads()
            assert SHOWN in user.reads(widget)
            assert not {"\x1b", "\x07", "\x9b"} & set(screen)
            assert SECRET not in screen

        for number, tabs in ((7, "12349"), (8, "15")):
            await user.select(number)
            for tab in tabs:
                await user.press(tab)
                assert SHOWN in user.bench.source.reader.page.text + user.reads(user.bench.source)
                check(user.bench.outline)
        check(user.bench.results)
        user.app.tell(nasty)
        await user.sees(f"{SHOWN} [hidden]", await toast(user))
        for keys in (["b"], ["N"], ["k", "e"], ["k", "e"]):
            await user.press(*keys)
            check(user.app.screen.query_one("#frame"))
            await user.press("escape")


async def toast(user):
    await user.until(lambda: user.app.screen.query("Toast"))
    return user.app.screen.query_one("Toast")


async def test_a_crash_prints_no_locals_and_no_key(small, monkeypatch, capsys):
    def fail(bench):
        token = "only-" + "in-a-local"
        raise RuntimeError(f"failed with {SECRET} and {len(token)}")

    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setattr(look, "best", fail)
    with pytest.raises(RuntimeError):
        async with WorkbenchApp(small.folder).run_test() as pilot:
            await pilot.press("*")
    report = capsys.readouterr().err
    assert "failed with [hidden]" in report
    assert SECRET not in report
    assert "only-in-a-local" not in report


async def test_watching_changes_nothing(opened, small, engine_starts):
    before = contents(small.folder)
    async with opened(small.folder, readonly=True) as user:
        assert "read-only" in user.reads()
        assert "b branch" not in user.reads()
        await user.type("".join(key.shown for key in keymap.WORKBENCH_KEYS if key.steers))
        await user.is_told("only watches")
        assert user.app.screen is user.bench
    assert contents(small.folder) == before
    assert not engine_starts


async def test_a_store_that_breaks_is_reported(opened, small):
    async with opened(small.folder) as user:
        (small.folder / "session.db").write_bytes(b"not a database" * 1000)
        await user.is_told("is damaged")
        await user.press("*")
        await user.sees("is damaged", user.bench.source)


def test_the_screen_loads_no_torch_and_no_sdk():
    program = (
        "import importlib, pkgutil, sys, kerneltui.tui as tui\n"
        "for module in pkgutil.walk_packages(tui.__path__, 'kerneltui.tui.'):\n"
        "    importlib.import_module(module.name)\n"
        "print(*{'torch', 'cupy', 'openai', 'google.genai'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
