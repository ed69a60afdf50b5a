"""The form that starts a search, and the one that changes its settings."""

from pathlib import Path

import pytest

from kerneltui.app import create, starting
from kerneltui.app.orders import own_orders
from kerneltui.app.starting import Subject
from kerneltui.store.session import Session
from tests.tui import boards, sample

PROBLEM = "rows = 8\ncols = 4 * 64\nclass Model: ...\ndef get_inputs(): return rows, cols\n"


@pytest.fixture(autouse=True)
def traces(monkeypatch, plain_terminal):
    traced = []

    async def describe(problem):
        traced.append(problem)
        return sample.INFO

    for module in (create, starting):
        monkeypatch.setattr(module, "describe", describe)
    monkeypatch.setattr(starting, "count_cards", lambda: 2)
    Path("my_op.py").write_text(PROBLEM)
    return traced


async def answer(user, line, text):
    """Opens a line of the form, and types over what it holds."""
    user.app.screen.menu.pick(line)
    await user.press("enter", "ctrl+e", "ctrl+u")
    await user.type(text)
    await user.press("enter")


async def choose(user, name, key="n"):
    await user.sees("Bundled problems")
    await user.press(key)
    await user.type(name)
    await user.press("enter")


async def test_nothing_starts_until_the_form_is_confirmed(
    opened, engine_starts, traces, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
    monkeypatch.setenv("KERNELTUI_PRICES", "openai=1,10")
    async with opened(None) as user:
        await choose(user, "my_op")
        await user.sees("x: float32 [4096, 65536]")
        await user.sees("The budget stops it sooner, at $5.00")
        await answer(user, "sizes", "rows=1..64 cols=128")
        await answer(user, "GPU", "cuda:1")
        await answer(user, "precision", "tf32")
        await answer(user, "rounds", "-1")
        await user.sees("it should be at least 0")
        await user.press("escape")
        await answer(user, "rounds", "2")
        await answer(user, "budget", "$4")
        # 2 first kernels at $0.19, and then twice 2 calls for ideas at $0.12 and 8 for kernels.
        await user.sees("About $3.90 for 2 rounds, at $1.76 a round.")
        await user.sees("It never spends more than $4.00")
        assert not Path("sessions").exists()
        assert engine_starts == []

        await user.until(lambda: "Tracing" not in user.reads())
        count = len(traces)
        await user.press("s")
        await user.until(lambda: engine_starts == [Path("sessions/my_op-1")])
        assert len(traces) == count
    with Session(engine_starts[0]) as session:
        problem, settings = session.origin.problem, session.settings
        assert (problem.overrides, str(*problem.dynamic.ranges)) == ({"cols": "128"}, "rows=1..64")
        chosen = (settings.device, settings.precision, settings.rounds, settings.budget_usd)
        assert chosen == ("cuda:1", "tf32", 2, 4)
        assert session.steering.unattended_through < 0


async def test_each_obstacle_is_named_and_the_form_stays(opened, engine_starts):
    Path("broken.py").write_text("def (")
    async with opened(None, (80, 24)) as user:
        await user.type("fbroken")
        await user.press("enter")
        await user.sees("is not valid Python")
        await user.press("ctrl+u")
        await user.type("my_op")
        await user.press("enter", "s")
        await user.sees("The bank has no kernel")
        await answer(user, "model", "anthropic:claude")
        await user.sees("set ANTHROPIC_API_KEY")
        await user.press("escape")
        await answer(user, "model", "mailbox")
        user.app.screen.menu.pick("review")
        await user.press("enter", "G", "enter")
        await user.until(lambda: engine_starts)
    with Session(engine_starts[0]) as session:
        assert session.settings.models == ("mailbox",)
        assert session.steering.unattended_through == 5


async def test_leaving_the_form_makes_nothing(opened, engine_starts):
    async with opened(None) as user:
        await choose(user, "softmax")
        await user.sees("rows=4096 cols=65536")
        await user.press("escape")
        await user.sees("Bundled problems")
    assert not (engine_starts or Path("sessions").exists())


async def test_a_transformers_model_is_not_loaded_until_it_is_confirmed(
    opened, engine_starts, traces, monkeypatch
):
    made = []

    def record(source, changes, folder, train):
        made.append((source.overrides, train))
        return boards.model(Path("sessions/llama-1"), {"mlp": 2}, {})

    monkeypatch.setattr(starting, "new_optimization", record)
    async with opened(None) as user:
        await choose(user, "hf:some/llama", "m")
        await answer(user, "task", "train")
        await answer(user, "sizes", "batch=4")
        await user.sees("batch 4, length 512")
        assert not (made or traces)
        await user.press("s")
        await user.sees("whole model")
        await user.until(lambda: engine_starts == [Path("sessions/llama-1")])
    assert made == [({"batch": "4"}, True)]


async def test_a_folder_starts_a_suite(opened, engine_starts):
    Path("ops").mkdir()
    for name in "ab":
        Path(f"ops/{name}.py").write_text(PROBLEM)
    async with opened(None) as user:
        await choose(user, "ops/")
        await user.sees("2 problems")
        await answer(user, "model", "mailbox")
        await user.press("s")
        await user.sees("whole suite")
    assert engine_starts == [Path("sessions/ops-suite")]
    assert own_orders(engine_starts[0]).settings.models == ("mailbox",)


async def test_the_model_and_the_limits_change_later(opened, small):
    async with opened(small.folder) as user:
        await user.press("M")
        await answer(user, "model", "mailbox")
        await answer(user, "rounds", "9")
        assert user.session.settings.rounds == 5
        await user.press("s")
        await user.until(lambda: user.session.settings.rounds == 9)
        assert user.session.settings.models == ("mailbox",)


def test_a_new_range_keeps_the_files_other_ranges():
    Path("my_op.py").write_text(f'{PROBLEM}DYNAMIC = "rows=1..8"\n')
    assert Subject("my_op.py").constants() == {"rows": "1..8", "cols": "4*64"}
    dynamic = Subject("my_op.py", sizes={"cols": "2..9"}).read().dynamic
    assert {*map(str, dynamic.ranges)} == {"rows=1..8", "cols=2..9"}


def test_a_file_that_changed_after_its_trace_is_traced_again(engine_starts, traces):
    subject = Subject("my_op.py")
    traced = starting.trace(subject.read())
    Path("my_op.py").write_text(PROBLEM.replace("8", "9"))
    starting.begin(subject, {"models": "mailbox"}, traced, unattended=False)
    assert "rows = 9" in traces[1].text
