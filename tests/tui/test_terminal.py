"""The real command in a real tmux, with the real engine. The test plays the model, by mailbox."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from kerneltui.app import control
from kerneltui.store.session import Session
from tests.tui.sample import KERNEL

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="no tmux")

PATIENCE_S = 120
FOLDER = Path("session")


class Tmux:
    def __init__(self, socket):
        self._socket = socket

    def __call__(self, *arguments):
        command = ["tmux", "-u", "-S", self._socket, "-f", os.devnull, *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8").stdout

    def start(self, name, *arguments):
        command = shlex.join([sys.executable, "-m", "kerneltui", *arguments])
        self(
            "new-session",
            "-d",
            "-s",
            name,
            "-x",
            "120",
            "-y",
            "40",
            f"{command}; echo exit $?; cat",
        )
        self.wait_for(name, "? help")

    def press(self, name, *keys):
        self("send-keys", "-t", name, *keys)

    def wait_for(self, name, text):
        self.until(lambda: text in self("capture-pane", "-p", "-t", name))

    def until(self, look):
        deadline = time.monotonic() + PATIENCE_S
        while not (seen := look()):
            assert time.monotonic() < deadline, self("capture-pane", "-p")
            time.sleep(0.1)
        return seen

    def prompt(self, kind):
        """The oldest of this kind that has no answer yet, and where its answer goes."""

        def look():
            for path in sorted(FOLDER.glob(f"mailbox/*-{kind}.prompt.md")):
                if not (answer := path.with_name(path.name.replace("prompt", "answer"))).exists():
                    return path.read_text(), answer
            return None

        return self.until(look)


@pytest.fixture
def tmux(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        server = Tmux(f"{folder}/tmux")
        server("new-session", "-d", "-s", "spare", "cat")
        yield server
        server("kill-server")
    control.stop(FOLDER)


def test_an_edited_idea_reaches_the_prompt_across_a_killed_terminal(tmux):
    tmux.start(
        *("first", "run", "softmax", "--session", str(FOLDER), "--model", "mailbox"),
        *("--device", "cpu", "--no-bank", "--rounds", "1", "--ideas", "1", "--branches", "1"),
        *("--seeds", "1", "--tune-seconds", "0"),
    )
    tmux.prompt("code")[1].write_text(f"```cuda\n{KERNEL}```")
    idea = {"title": "Walk forwards", "category": "memory", "hypothesis": "It is simpler."}
    tmux.prompt("ideas")[1].write_text(json.dumps([idea]))
    tmux.wait_for("first", "1 idea to review")

    tmux.press("first", "e", " and never look b")
    tmux.wait_for("first", "never look b")
    tmux("kill-session", "-t", "first")

    tmux.start("second", "open", str(FOLDER))
    tmux.press("second", "D", "ack", "C-s")
    tmux.wait_for("second", "Edited idea")
    tmux.press("second", "B", "Enter")
    prompt, answer = tmux.prompt("code")
    assert "Walk forwards and never look back" in prompt

    # In mid-round, with no terminal left, the search goes on to its end.
    tmux("kill-session", "-t", "second")
    answer.write_text(f"```cuda\n{KERNEL.replace('BACKWARDS = [1, 0]', 'BACKWARDS = [0]')}```")
    with Session(FOLDER) as session:
        tmux.until(lambda: session.refresh() is not None and session.timing(2))

    tmux.start("third", "open", str(FOLDER), "--readonly")
    tmux.wait_for("third", "2 ranked of 2")
    tmux.press("third", "G", "1", "y")
    tmux.until(lambda: "BACKWARDS = [0]" in tmux("show-buffer"))
    tmux.press("third", "q")
    tmux.wait_for("third", "exit 0")
