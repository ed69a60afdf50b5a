"""`check --watch`, and the judge that `check` leaves ready."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kerneltui.app.problems import warm_seconds
from kerneltui.judge import door, warm
from kerneltui.records.errors import UserError
from tests.cli.test_judging import RELU, kerneltui


def test_each_saved_change_is_checked_until_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KERNELTUI_WARM_SECONDS")
    text = (RELU / "problem.py").read_text() + "\nassert open('data.txt').read() == 'good'\n"
    Path("op.py").write_text(text)
    Path("data.txt").write_text("good")
    shutil.copy(RELU / "plain.cu", "k.cu")
    command = [sys.executable, "-m", "kerneltui", "check", "op.py", "k.cu", "--device=cpu"]
    watching = subprocess.Popen(
        [*command, "--watch", "--json"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )

    def after(change):
        change()
        lines = []
        while "waiting for a change" not in (line := watching.stdout.readline()):
            assert line, lines
            lines.append(line)
        said = "".join(lines).strip()
        return json.loads(said)["verdict"] if said.startswith("{") else said

    try:
        assert after(lambda: None) == "ok"
        shutil.copy(RELU / "identity.cu", "k.cu~")
        assert after(lambda: Path("k.cu~").replace("k.cu")) == "wrong"
        assert "no file k.cu" in after(Path("k.cu").unlink)
        assert after(lambda: shutil.copy(RELU / "plain.cu", "k.cu")) == "ok"
        assert "AssertionError" in after(lambda: Path("data.txt").write_text("bad"))
        assert after(lambda: Path("data.txt").write_text("good")) == "ok"
        assert "helper" in after(lambda: Path("op.py").write_text(f"import helper\n{text}"))
        assert after(Path("helper.py").touch) == "ok"
        watching.send_signal(signal.SIGINT)
        assert watching.wait(30) == 130
        assert kerneltui("stop", "--warm").stdout == "Stopped the warm judge.\n"
        assert not list(door.folder().iterdir())
    finally:
        watching.kill()
        watching.communicate()
        warm.stop()


def test_a_mistyped_file_is_not_waited_for():
    done = kerneltui("check", "softmax", "nowhere.cu", "--watch")
    assert (done.returncode, "no file nowhere.cu" in done.stderr) == (2, True)


@pytest.mark.parametrize("text", ["off", "-1", "nan", "inf"])
def test_an_unfit_time_to_stay_warm_is_named(text, monkeypatch):
    monkeypatch.setenv("KERNELTUI_WARM_SECONDS", text)
    assert warm_seconds(0) == 0
    with pytest.raises(UserError, match=f"KERNELTUI_WARM_SECONDS={text} is not a number"):
        warm_seconds()
