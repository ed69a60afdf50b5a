"""Nothing that was typed is lost."""

import sys
from contextlib import nullcontext

import pytest

from kerneltui.app import control
from kerneltui.records.errors import UserError
from kerneltui.tui.drafts import idea_as_text, parse_idea


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """Sets $EDITOR to a script that replaces one text with another."""

    def use(user, old, new, exit_code=0):
        script = tmp_path / "my editor.py"
        script.write_text(
            "import pathlib, sys\nfile = pathlib.Path(sys.argv[1])\n"
            f"file.write_text(file.read_text().replace({old!r}, {new!r}))\nsys.exit({exit_code})"
        )
        monkeypatch.setenv("EDITOR", f"{sys.executable} '{script}'")
        monkeypatch.setattr(user.app, "suspend", nullcontext)  # there is no terminal to hand over

    return use


@pytest.mark.parametrize("keys", ["e", "a", "i", "N", "*e"])
async def test_a_draft_outlives_the_screen(opened, small, keys):
    async with opened(small.folder) as user:
        await user.type(f"{keys}half a thought")
        await user.sees("half a thought")
    async with opened(small.folder) as user:
        await user.is_told("unsent draft")
        await user.press("D")
        await user.sees("half a thought")
        await user.press("ctrl+r", "escape")
        assert not user.bench.drafts.unsent


async def test_a_draft_is_kept_when_sending_fails(opened, small, monkeypatch):
    def unanswered(folder, command):
        raise UserError("The engine does not answer.")

    monkeypatch.setattr(control, "send", unanswered)
    async with opened(small.folder) as user:
        await user.type("e and more")
        await user.press("ctrl+s")
        await user.is_told("does not answer")
        assert "✎" in user.reads(user.bench.outline)
        await user.press("e")
        await user.sees("eight blocks and more")


async def test_editing_in_the_users_editor(opened, small, editor, monkeypatch):
    async with opened(small.folder) as user:
        editor(user, "eight", "four", exit_code=1)
        await user.press("E")
        assert "four" in user.bench.drafts.of("idea", 3).read()
        assert not user.session.receipts

        editor(user, "memory", "magic")
        await user.press("E")
        await user.is_told("'magic' is not a category")

        editor(user, "magic", "async")
        await user.press("E")
        await user.until(lambda: user.session.ideas[3].category == "async")
        assert user.session.ideas[3].title == "Use a cluster of four blocks"

        editor(user, "begun", "finished")
        await user.type("Nbegun outside")
        await user.press("ctrl+o")
        await user.sees("finished outside")
        monkeypatch.setenv("EDITOR", "no-such-editor")
        await user.press("ctrl+o")
        await user.sees("Cannot run the editor 'no-such-editor'")
        assert "finished outside" in user.reads()


@pytest.mark.parametrize(
    ("text", "idea"),
    [
        ("title: A\ncategory: Async\n\nB\n\nC\n", ("A", "async", "B\n\nC")),
        ("\nA\nB", ("A", None, "B")),
        (idea_as_text("A", None, "category: B"), ("A", None, "category: B")),
    ],
)
def test_an_idea_as_text(text, idea):
    assert parse_idea(text) == idea
