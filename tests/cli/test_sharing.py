"""What a problem and its baseline do not use reaches no model, report, data set or export."""

import asyncio
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kerneltui.app.problems import JudgeOptions
from kerneltui.cli.main import app
from kerneltui.engine.transaction import Transaction
from kerneltui.export.package import export
from kerneltui.problem.source import read_problem, read_python
from kerneltui.records.errors import UserError
from kerneltui.records.search import Baseline, Origin, Round
from kerneltui.records.settings import Settings
from kerneltui.records.text import fenced
from kerneltui.store.session import Session
from tests.engine.standins import INFO, Machine, answer, code_reply, prompts
from tests.export.exports import verified

FILES = {
    "config.py": "# LEAK\nTOKEN = 'LEAK'\nSIZE = 4096\nBLOCK = 64\n",
    "problem.py": "import torch\nfrom config import SIZE, TOKEN\nSPARE = 'LEAK'\n"
    "class Model(torch.nn.Module):\n    def forward(self, x):\n        return x * 2\n"
    "def get_inputs():\n    return [torch.randn(SIZE)]\n",
    "mine.py": "import config\nKEY = 'LEAK'\nclass ModelNew:\n"
    "    block = config.BLOCK  # stand-in: 400 ok\n",
    "kernel.cu": '/* plan\n[[launch]]\nkernel = "k"\ngrid = [64]\nblock = [64]\n'
    'args = ["x", "out"]\n*/\n__global__ void k(const float* x, float* out) {}\n',
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("out").mkdir()


@pytest.fixture
def machine(monkeypatch):
    for module in ("judge.judge", "judge.opening"):
        monkeypatch.setattr(f"kerneltui.{module}.Judge", Machine())


def cli(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).output


def holding(word, folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.name for path in files if word.encode() in path.read_bytes()}


def finish_and_publish():
    answer(Path("s"), code_reply(100))
    cli("step s")
    lines = (
        "report s -o out/report.md",
        "dataset s -o out/raw",
        "dataset s --form chat -o out/chat",
    )
    assert all("config.py (SIZE" in cli(line) for line in lines)
    assert holding("SIZE = 4096", "out") == {"report.md", "raw", "chat"}
    assert not holding("LEAK", "out")


@pytest.mark.parametrize("is_added_later", [False, True])
def test_a_new_session(machine, is_added_later):
    flag = "" if is_added_later else "--baseline mine.py"
    told = cli(
        f"new problem.py --model mailbox --rounds 0 --branches 1 --no-bank --session s {flag}"
    )
    assert "these files are shared: problem.py; config.py (SIZE" in told
    if is_added_later:
        assert "mine.py; config.py (BLOCK)" in cli("baseline s mine.py --no-start")
    cli("step s")
    assert holding("BLOCK = 64", "s/mailbox")
    finish_and_publish()
    assert not holding("LEAK", "s")


def test_a_session_that_holds_whole_files_and_prompts(machine):
    problem, baseline = read_problem("problem.py"), read_python(Path("mine.py"))
    origin = Origin(id="old", created=0, problem=problem, info=INFO)
    marks = Baseline(id=1, source=baseline), Baseline(id=2, source=None)
    Session.create(Path("s"), origin, Settings(models=("mailbox",), rounds=0, bank=False), *marks)
    with Session(Path("s"), writable=True) as session:
        tx = Transaction(session)
        idea = tx.idea(0, None, "mailbox", "Translate", "", None)
        tx.revise(idea, state="branched")
        tx.add(Round(number=0))
        files = (problem.files | baseline.files).values()
        tx.call(
            "code",
            0,
            "\n".join(fenced(text, "python") for text in files),
            idea=idea.id,
            parent=None,
        )
        tx.commit()
    cli("step s")
    [prompt] = prompts(Path("s"))
    assert ("SIZE = 4096" in prompt.read_text(), "LEAK" in prompt.read_text()) == (True, False)
    finish_and_publish()
    with Session(Path("s")) as session:
        assert session.origin.problem == problem


def test_an_export():
    export(verified(Path("kernel.cu").absolute()), Path("out/package"))
    assert holding("SIZE = 4096", "out") == {"config.py", "kernel.json"}
    assert not holding("LEAK", "out") | holding("BLOCK = 64", "out")


def test_an_unread_field_of_a_used_config_stays_on_the_machine(monkeypatch):
    Path("config.py").write_text(
        "import dataclasses\nBLOCK = 64\n@dataclasses.dataclass\nclass Config:\n    size: int\n"
        "    notes: str\n    how: str\nCONFIG = Config(4096, 'a LEAK', how='two by two')\n"
    )
    Path("layers.py").write_text(
        "from config import CONFIG\ndef scale():\n    return len([*vars(CONFIG).values()][2])\n"
    )
    problem = FILES["problem.py"].replace("SIZE, TOKEN", "CONFIG\nfrom layers import scale")
    Path("problem.py").write_text(problem.replace("SIZE", "CONFIG.size").replace("2", "scale()"))
    cli("new problem.py --model mailbox --no-bank --session s --baseline mine.py")
    assert not holding("LEAK", "s")
    with Session(Path("s")) as session:
        stored = session.origin.problem
    assert """Config(4096, "[unread]", how='two by two')""" in stored.files["config.py"]

    sent = []
    monkeypatch.setattr(
        "kerneltui.judge.opening.cluster_handles", lambda t, _: sent.append(t) or []
    )

    async def in_a_notebook():
        JudgeOptions(ray="127.0.0.1:1").open(read_problem("problem.py"))

    asyncio.run(in_a_notebook())
    assert "LEAK" not in sent[0].problem.model_dump_json()


def test_a_problem_that_would_change_is_refused(in_process):
    lookup = "def wide(): ...\nSIZE = 8 if 'WIDE'.lower() in globals() else 4\n"
    Path("problem.py").write_text(FILES["problem.py"] + lookup)
    with pytest.raises(UserError, match=r"with those alone it has other shapes.*__all__"):
        cli("new problem.py --model mailbox --session s")
    Path("problem.py").write_text(FILES["problem.py"] + lookup + "__all__ = ['wide']")
    assert "Created s" in cli("new problem.py --model mailbox --session s")
