"""Sessions with invented figures, and the two commands that read them."""

import json

import typer
from typer.testing import CliRunner

from kerneltui.cli import reporting
from kerneltui.engine.transaction import Transaction
from kerneltui.problem.source import read_problem
from kerneltui.records.card import EMULATOR
from kerneltui.records.search import TUNER, Judgement, Origin, Round, State, Status, Usage
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session
from tests.tui.sample import GPU, INFO, MODEL, timed

EMULATED = GPU.model_copy(update={"key": "cpu", "card": EMULATOR})
OTHER_GPU = GPU.model_copy(
    update={"key": "other", "card": GPU.card.model_copy(update={"name": "Other Card"})}
)
BILL = Usage(input_tokens=700, output_tokens=300, usd=0.25)

app = typer.Typer()
reporting.register(app)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(form, *searches):
    return list(map(json.loads, run("dataset", *searches, "--form", form, "-o", "-").splitlines()))


def source(name):
    launch = "[[launch]]\nkernel = 'k'\ngrid = [1]\nblock = [1]\nargs = []"
    return f"/* plan\n[tune]\nTHREADS = [128, 256]\n{launch}\n*/\n// {name}\n"


class Invented:
    """Plays the engine's part. A result is a time in µs, ± 2, or a whole measurement."""

    def __init__(self, folder, setup=GPU, info=INFO):
        self.folder, self.setup = folder, setup
        if not folder.exists():
            problem = read_problem("softmax").model_copy(update={"dynamic": info.dynamic})
            origin = Origin(id=folder.name, created=0, problem=problem, info=info)
            Session.create(folder, origin, Settings(models=(MODEL,)))
        self.session = Session(folder, writable=True)
        self.write(*[setup] * bool(setup))

    def __str__(self):
        return str(self.folder)

    def write(self, *records):
        self.session.write(*records)

    def finish(self):
        self.write(Status(state=State.DONE))
        return self

    def idea(self, parent=None, title="Translate", category=None, hypothesis="", author=MODEL):
        tx, number = Transaction(self.session), parent.round + 1 if parent else 0
        idea = tx.idea(number, parent and parent.id, author, title, hypothesis, category)
        tx.revise(idea, state="branched")
        tx.add(Round(number=number))
        tx.commit()
        return idea

    def branch(self, idea, result, code=None, model=MODEL, bill=BILL, repairs=None):
        tx = Transaction(self.session)
        code = code or source(f"kernel {len(self.session.candidates) + 1}")
        place = {"idea": idea.id, "parent": repairs.id if repairs else idea.parent}
        kind = "repair" if repairs else "code"
        call = tx.call(kind, idea.round, "word " * 800, model=model, **place)
        tx.revise(call, state="answered", reply=tx.text("code" * 500), usage=bill)
        kernel = tx.candidate(code, model, idea.round, call=call.id, **place)
        tx.commit()
        return self.judge(kernel, result)

    def derive(self, parent, result, author=TUNER, code=None, tuned=None):
        tx, code = Transaction(self.session), code or self.session.text(parent.source)
        place = {"idea": parent.idea, "parent": parent.id}
        kernel = tx.candidate(code, author, parent.round, tuned=tuned, **place)
        tx.commit()
        return self.judge(kernel, result)

    def tune(self, parent, result):
        return self.derive(parent, result, tuned={"THREADS": 256})

    def judge(self, kernel, result):
        if result is not None:
            measurement = timed(result, self.setup) if isinstance(result, int) else result
            self.write(Judgement(candidate=kernel.id, measurement=measurement))
        return kernel
