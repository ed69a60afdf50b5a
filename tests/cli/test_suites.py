"""Which session a suite's problem gets, and what resuming costs."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kerneltui.app import suite
from kerneltui.cli.main import app
from kerneltui.engine.bank.entry import BankEntry
from kerneltui.problem.source import read_problem
from kerneltui.records.search import Origin
from kerneltui.records.settings import Settings
from kerneltui.store.database import Database
from kerneltui.store.session import Session
from tests.engine.standins import INFO, PROBLEM, Machine, answer, code_reply

TEXT = PROBLEM.text.replace("4096", "size") + "size = 4096\n"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    for module in ("judge.judge", "judge.opening"):
        monkeypatch.setattr(f"kerneltui.{module}.Judge", Machine())
    monkeypatch.chdir(tmp_path)


def write(name, text=TEXT, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding=encoding)


def run(line):
    words = f"run {line} --model mailbox --rounds 0 --branches 1 --json".split()
    return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)


def times(line, *answers):
    """Each problem that waits is given a kernel of the next time."""
    waiting = [p["session"] for p in run(line)["problems"] if p["state"] == "waiting"]
    for session, time_us in zip(waiting, answers, strict=True):
        answer(Path(session), code_reply(time_us))
    return {problem["problem"]: problem["time_us"] for problem in run(line)["problems"]}


def test_another_problem_never_gets_the_scores_of_the_last():
    write("v1/ops/relu.py")
    write("v2/ops/relu.py", TEXT.replace("x * 2", "x * 3"))
    assert times("v1/ops --no-bank", 100) == {"relu": 100}
    assert times("v2/ops --no-bank", 200) == {"relu": 200}
    assert times("v2/ops --no-bank --set size=8", 300) == {"relu": 300}
    assert times("v2/ops --no-bank --eval", 400) == {"relu": 400}
    assert times("v2/ops --no-bank") == {"relu": 200}

    write("v1/ops/relu.py", f"# A comment changes nothing.\n{TEXT}")
    assert times("v1/ops --no-bank") == {"relu": 100}
    write("v1/ops/relu.py", TEXT.replace("size = 4096", "from sizes import size"))
    for size in (500, 600):
        write("v1/ops/sizes.py", f"size = {size}")
        assert times("v1/ops --no-bank", size) == {"relu": size}


def test_files_whose_names_would_collide_have_a_session_each():
    names = ["a-relu.py", "a/relu.py", "a/relu/problem.py"]
    for name in names:
        write(f"ops/{name}")
    expected = dict(zip(names, (100, 200, 300), strict=True))
    assert times("ops --no-bank", *expected.values()) == expected
    Path("ops/a-relu.py").unlink()
    assert times("ops --no-bank") == {"a/relu.py": 200, "a/relu/problem.py": 300}


def test_a_session_that_holds_whole_files_is_resumed():
    write("ops/a/relu.py", TEXT + "UNUSED = 1\n")
    origin = Origin(id="old", created=0, problem=read_problem("ops/a/relu.py"), info=INFO)
    Session.create(Path("sessions/ops-suite/a-relu"), origin, Settings(models=("mailbox",)))
    assert [p["session"] for p in run("ops")["problems"]] == ["sessions/ops-suite/a-relu"]


def test_no_file_is_dropped_in_silence():
    write("ops/windows.py", encoding="utf-16")
    write("ops/importing.py", "from windows import get_inputs\nclass Model: ...")
    write("ops/helper.py", "# def get_inputs is elsewhere\nsize = 1")
    write("ops/cut.py", "import torch\nclass Model(")
    Path("ops/gone.py").symlink_to("nowhere.py")
    write("elsewhere/linked.py")
    Path("ops/more").symlink_to("../elsewhere")
    Path("ops/loop").symlink_to(".")
    found = run("ops")
    assert {p["problem"]: p["state"] for p in found["problems"]} == {
        **dict.fromkeys(("windows", "importing", "more-linked"), "waiting"),
        **dict.fromkeys(("cut", "gone"), "failed"),
    }
    assert "line 2 is not valid Python" in found["problems"][0]["reason"]
    assert found["skipped"] == ["helper.py"]


def test_resuming_reads_no_more_for_each_problem_of_a_larger_suite(monkeypatch):
    def reads_for_each(count):
        for number in range(count):
            write(f"ops{count}/p{number}.py")
        times(f"ops{count}", *range(100 * count, 101 * count))
        reads = []
        with monkeypatch.context() as patch:
            for owner, name in ((Database, "origin"), (BankEntry, "model_validate_json")):
                read = getattr(owner, name)
                patch.setattr(owner, name, lambda *a, read=read: reads.append(a) or read(*a))
            times(f"ops{count}")
        return len(reads) / count

    small = reads_for_each(2)
    monkeypatch.setenv("KERNELTUI_DATA_DIR", str(Path("data").absolute()))
    assert reads_for_each(6) <= small


def test_wishes_and_a_pause_take_effect_while_it_runs(monkeypatch):
    for name in "abcd":
        write(f"ops/{name}.py")
    root, turns, work_on = Path("sessions/ops-suite"), [], suite.work_on
    wishes = {"a": {"skipped": frozenset("b"), "favoured": frozenset("d")}, "d": {"paused": True}}

    def steered(folder, **options):
        turns.append(folder.name)
        suite.steer_suite(root, **wishes.pop(folder.name, {}))
        return work_on(folder, **options)

    monkeypatch.setattr(suite, "work_on", steered)
    states = [problem["state"] for problem in run("ops --no-bank")["problems"]]
    assert (turns, states) == (["a", "d"], ["waiting", "new", "new", "waiting"])
    run("ops --no-bank")
    assert turns[2:] == ["d", "a", "c"]
