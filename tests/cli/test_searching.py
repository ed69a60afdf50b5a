"""The session, steering and bank commands, in this process and with a stand-in judge."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from typer.main import get_command
from typer.testing import CliRunner

from kerneltui.cli import bank, searching, sessions, steering
from kerneltui.records.errors import UserError
from kerneltui.records.search import Usage
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session
from tests.engine.standins import (
    PROBLEM,
    TUNABLE,
    Machine,
    answer,
    code_reply,
    competent,
    ideas_reply,
    kernel,
    prompts,
)
from tests.llm.server import ModelServer

app = typer.Typer()
for module in (searching, sessions, steering, bank):
    module.register(app)


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    machine = Machine()
    for module in ("judge.judge", "judge.opening"):
        monkeypatch.setattr(f"kerneltui.{module}.Judge", machine)
    monkeypatch.chdir(tmp_path)
    Path("double.py").write_text(PROBLEM.text)
    Path("seed.cu").write_text(kernel(1000, plan=TUNABLE))
    return machine


def cli(line, *more, code=0):
    result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.stdout


def test_a_headless_run_ends_with_the_table_the_best_and_the_reason():
    output = cli("run double.py --seed-file seed.cu --rounds 1")
    for expected in (
        "tuning search",
        "vs torch.compile",
        "Best: #",
        "compile 400 µs",
        "(--rounds)",
    ):
        assert expected in output
    assert "`kerneltui export sessions/double-1 -o DIR`" in output
    assert "double-1" in cli("ls")
    assert "THREADS = [256, 64, 128]" in cli("resume double-1 --rounds 4") + cli(
        "show double-1 --candidate best"
    )


def test_show_gives_the_promised_fields():
    shown = cli("run double.py --seed-file seed.cu --rounds 1 --session s --json")
    assert shown == cli("show s --json")
    assert (shown["state"], shown["device"]) == ("done", "cuda (H100)")
    assert shown["usage"] == {"input_tokens": 0, "output_tokens": 0, "usd": 0.0}
    assert {"id", "round", "parent", "title", "author"} <= shown["ideas"][0].keys()
    best = next(c for c in shown["candidates"] if c["id"] == shown["best"])
    assert (best["verdict"], best["round"], best["parent"]) == ("ok", 1, 1)
    assert best["speedup"] == 1000 / best["time_us"]
    assert best["baselines_us"] == {"eager": 1000, "compile": 400}


def test_a_script_can_review_and_steer_a_mailbox_search():
    folder = Path("s")
    assert cli("new double.py --model mailbox --branches 1 --session s --json")["state"] == "new"
    assert cli("step s --json")["awaiting"] == ["0001-code"]
    answer(folder, code_reply(500))
    assert "0002-ideas.answer.md" in cli("step s")
    answer(folder, ideas_reply("Tile [/b] it\x1b[2J", "Unroll it"))
    output = cli("step s --review")
    assert "Tile [/b] it" in output
    assert "\x1b" not in output

    cli("idea edit s 2 --hypothesis", "Use float4")
    cli("idea drop s 3")
    assert cli("idea add s Mine --category async --json")["ideas"] == [4]
    cli("idea edit s 4 --category none")
    assert cli("show s --json")["ideas"][3]["category"] is None
    cli("note s", "No PTX")
    cli("pin s 1")
    cli("branch s 2 --count 2 --no-start")
    assert cli("seed s seed.cu --parent 1 --no-start --json")["candidates"] == [2]
    assert cli("configure s --budget-tokens 9 --no-start") == "Now budget_tokens = 9.\n"
    shown = cli("step s --review --json")
    assert (shown["pinned"], shown["settings"]["budget_tokens"]) == ([1], 9)
    assert [idea["state"] for idea in shown["ideas"][1:]] == ["branched", "dropped", "proposed"]
    assert all("Use float4" in file.read_text() for file in prompts(folder))
    assert "No PTX" in cli("show s --call 3")

    for line in ("tune s 2", "profile s 2", "idea more s", "auto s 1", "next s"):
        cli(f"{line} --no-start")
    assert "Cancelled 3 calls" in cli("cancel s")
    assert cli("step s --json")["state"] == "paused"


def test_with_no_gpu_a_headless_run_says_what_it_waits_for_and_ends(machine):
    machine.gpu = None
    with ModelServer(competent) as server:
        output = cli(f"run double.py --model local:any --base-url {server.base_url} --session s")
        assert "Waiting for a GPU" in output
        shown = cli("resume s --device cpu --rounds 0 --json")
    assert shown["state"] == "done"
    assert all(candidate["emulated"] for candidate in shown["candidates"])


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_resumed_search_calls_its_times_emulated_only_if_they_are(machine, has_gpu):
    with ModelServer(competent) as server:
        model = f"--model local:any --base-url {server.base_url}"
        cli(f"run double.py {model} --device cpu --rounds 0 --session s")
        output = cli(f"resume s --rounds 1 --device {'cuda' if has_gpu else 'cpu'}")
    progress = output.partition("Round 1")[0] if has_gpu else output.rpartition("  #")[0]
    assert ("For real ones" in progress) != has_gpu


def test_a_failed_search_exits_with_1():
    Path("seed.cu").write_text(kernel(1, "wrong"))
    assert "State: failed" in cli("run double.py --seed-file seed.cu", code=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run double.py", "nothing to search"),
        ("new double.py --model openai:x", "OPENAI_API_KEY"),
        ("new double.py --model mailbox --ideas 0", "Bad value for --ideas: it should be"),
        ("new double.py --model mailbox --seed-file absent.cu", "absent.cu"),
        ("step absent", "no session at absent"),
        ("ls absent", "no folder absent"),
        ("show absent --candidate 1 --call 1", "not both"),
    ],
)
def test_bad_usage_is_explained_and_leaves_no_session(line, message):
    with pytest.raises(UserError, match=message):
        cli(line)
    assert not Path("sessions").exists()


def test_every_setting_has_a_flag_and_a_row_in_the_docs():
    docs = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    run = get_command(app).commands["run"]
    for name in Settings.model_fields:
        flag = next(parameter for parameter in run.params if parameter.name == name).opts[0]
        assert f"| `{name}` | `{flag}`" in docs


def test_a_kernel_added_to_the_bank_seeds_the_next_search():
    Path("bad.cu").write_text(kernel(1, "wrong"))
    assert "Not added" in cli("bank add double.py bad.cu", code=1)
    cli("bank add double.py seed.cu")
    assert cli("bank --json")[-1]["name"] == "double/seed"
    assert cli("bank show double/seed") == Path("seed.cu").read_text()
    assert cli("run double.py --rounds 0 --json")["candidates"][0]["candidate"] == "double/seed"
    cli("bank remove double/seed")
    assert "double/seed" not in cli("bank")


def test_a_suite_resumes_and_scores_every_problem():
    Path("suite").mkdir()
    for name in ("1_fast", "2_slow", "10_unanswered"):
        Path(f"suite/{name}.py").write_text(PROBLEM.text)
    Path("suite/3_broken.py").write_text("def get_inputs(:")
    Path("suite/helper.py").write_text("SIZE = 1")
    line = "run suite --model mailbox --rounds 0 --branches 1 --no-bank --json"
    states = [problem["state"] for problem in cli(line)["problems"]]
    assert states == ["waiting", "waiting", "failed", "waiting"]

    answer(Path("sessions/suite-suite/1_fast"), code_reply(250))
    answer(Path("sessions/suite-suite/2_slow"), code_reply(1600))
    scores = cli(line)["scores"]
    fast = {"fast_0": 0.5, "fast_1": 0.25, "fast_2": 0.25, "geometric_mean": 2.5**0.5}
    assert scores["eager"] == pytest.approx(fast)
    assert scores["compile"] == pytest.approx(fast | {"fast_2": 0, "geometric_mean": 0.4**0.5})
    assert "Against eager: fast_0 50%" in cli(line.removesuffix("--json"))


def test_a_suite_shares_one_budget():
    Path("suite").mkdir()
    for name in "abc":
        Path(f"suite/{name}.py").write_text(PROBLEM.text)
    with ModelServer(lambda call: replace(competent(call), output_tokens=30_000)) as server:
        report = cli(
            f"run suite --model local:any --base-url {server.base_url} --rounds 0 --branches 1 "
            "--budget-tokens 90000 --no-bank --json"
        )
    assert [problem["best"] for problem in report["problems"]] == [1, 1, None]
    assert report["usage"]["output_tokens"] == 60_000


def test_progress_names_a_round_before_its_ideas():
    output = cli("run double.py --seed-file seed.cu --rounds 1")
    assert output.index("Round 1, from #1") < output.index("idea 1:")


def test_show_says_why_kernels_and_calls_failed():
    assert "s/mailbox/ID-KIND.prompt.md" in cli("new double.py --model mailbox --session s")
    cli("step s")
    answer(Path("s"), code_reply(7, "wrong"), "Sorry.")
    cli("step s")
    answer(Path("s"), code_reply(500))
    cli("step s")
    output = cli("show s")
    assert "(repair of #1)" in output
    assert "reason for wrong 7" in output
    assert "The reply holds no kernel" in output


def test_a_long_wait_is_told_briefly_and_listed_whole():
    cli("new double.py --model mailbox --branches 20 --session s")
    shown = cli("step s --json")
    assert shown["reason"].endswith("0008-code.answer.md and 12 more.")
    assert len(shown["awaiting"]) == 20


def test_show_counts_the_calls_that_were_cut_off():
    cli("new double.py --model mailbox --branches 1 --session s")
    assert "budget also counts" not in cli("step s")
    with Session(Path("s"), writable=True) as session:
        held = Usage(input_tokens=1000, output_tokens=200, usd=0.25)
        session.write(session.calls[1].model_copy(update={"reserved": held}))
    assert "The budget also counts 1,200 tokens and $0.25" in cli("show s")


def test_ls_lists_a_named_folder_alone():
    cli("new double.py --model mailbox --session mine/s")
    for folder in ("mine", "mine/s"):
        assert [row["folder"] for row in cli(f"ls {folder} --json")] == ["mine/s"]
