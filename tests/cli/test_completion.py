"""What the program answers when bash's completion script asks it."""

import os
import subprocess
import sys

import pytest

from kerneltui.cli import completion


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("softmax-1", "softmax-2"):
        (tmp_path / "sessions" / name).mkdir(parents=True)
        (tmp_path / "sessions" / name / "session.db").write_text("never opened")
    (tmp_path / "sessions" / "softmax-notes").mkdir()


def offered(line):
    words = {"COMP_WORDS": f"kerneltui {line}", "COMP_CWORD": str(len(line.split()))}
    environment = os.environ | words | {"_KERNELTUI_COMPLETE": "complete_bash"}
    command = [sys.executable, "-X", "importtime", "-m", "kerneltui"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not {"torch", "sqlite3", "textual"} & loaded
    return done.stdout.split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run softm", ["softmax"]),
        ("idea add softm", ["softmax-1", "softmax-2"]),
        ("step softmax-1 --device cp", ["cpu"]),
    ],
)
def test_tab_offers_names_and_loads_nothing_heavy(line, words):
    assert offered(line) == words


def test_names_hide_no_files_and_leave_other_paths_to_the_shell(tmp_path):
    (tmp_path / "softmax_mine.py").touch()
    assert completion.problems("softm") == ["softmax", "softmax_mine.py"]
    assert completion.sessions("conv2d") == ["conv2d-mailbox"]
    assert completion.sessions("sessions/so") == []


def test_the_visible_cards_are_offered(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert completion.devices()[-3:] == ["cuda:all", "cuda:0", "cuda:1"]
