"""What the released judge stored. That release wrote `released/` and the examples."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import kerneltui
from kerneltui.app.control import change_settings, choose_device
from kerneltui.app.scores import ProblemOutcome, scores
from kerneltui.cli.main import app
from kerneltui.engine import prompting
from kerneltui.engine.bank.matching import seeds_for
from kerneltui.engine.bank.storage import read_bank
from kerneltui.engine.engine import Engine
from kerneltui.records.measurement import JUDGE_VERSION, Verdict
from kerneltui.records.paths import bundled_examples, data_dir
from kerneltui.records.search import State
from kerneltui.store.lease import Lease
from kerneltui.store.session import Session
from tests.engine.standins import STEP, Machine, StandInJudge, prompts

RELEASED = Path(__file__).with_name("released")
EXAMPLE = "layernorm-mailbox"
BEST = 25


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)))
    return result.stdout + str(result.exception or "")


class Stricter(Machine):
    """The example's card, with a judge that passes only some of its kernels."""

    def __init__(self, *passing, otherwise=Verdict.WRONG):
        with Session(bundled_examples() / EXAMPLE) as session:
            self.setup = session.setup.model_copy(
                update={"key": "new", "judge_version": JUDGE_VERSION}
            )
            stamp = {"setup": "new", "judge_version": JUDGE_VERSION}
            failure = {"verdict": otherwise, "reason": "a NaN vanished", "timing": None}
            self.verdicts = {
                (session.text(c.source), str(c.tuned)): session.measurement(c.id).model_copy(
                    update=stamp | ({} if c.id in passing else failure)
                )
                for c in session.candidates.values()
            }
        super().__init__(gpu=self.setup.card)

    def __call__(self, problem, *settings, **more):
        self.problem = problem
        judge = StandInJudge(self, self.gpu, self.setup.precision)
        judge._setup, judge._verdict = (
            self.setup,
            lambda *kernel: self.verdicts[kernel[0], str(kernel[1])],
        )
        return judge


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(bundled_examples() / EXAMPLE, tmp_path / "example")


@pytest.fixture
def ranking():
    with Session(bundled_examples() / EXAMPLE) as session:
        return [candidate.id for candidate in session.ranking()]


@pytest.mark.parametrize("words", [("show", EXAMPLE), ("ls",), ("report", EXAMPLE)])
def test_every_listing_says_whose_verdicts_they_are(words):
    assert "older judge" in command(*words)


def test_json_and_the_api_say_so_too():
    session = kerneltui.open_session(EXAMPLE)
    assert session.older_judge and session.best.older_judge and session.best.packed_bytes is None
    listed = {
        entry["problem"]: entry["older_judge"] for entry in json.loads(command("ls", "--json"))
    }
    assert listed == {"conv2d": True, "layernorm": True, "mlp_norm": True, "resnet18": False}
    rows = map(json.loads, command("dataset", EXAMPLE, "-o", "-").splitlines())
    assert {row["judge_version"] for row in rows} - {0} == {3}


async def test_nothing_is_seeded_until_it_is_judged_again(example, ranking):
    change_settings(example, {"rounds": 6, "repairs": 0, "patience": 0, "near_floor": 0})
    machine = Stricter(ranking[4])
    with await machine.step(example) as session:
        assert [candidate.id for candidate in session.ranking()] == [ranking[4]]
        assert session.rounds[6].seeds == (ranking[4],)
        assert not any(session.measurement(number).is_outdated for number in ranking)
    assert "older judge" not in prompts(example)[0].read_text()


async def test_only_the_former_best_is_repaired(example):
    change_settings(example, {"repairs": 1})
    for _ in range(2):
        with await Stricter().step(example) as session:
            (call,) = session.pending_calls.values()
            assert (call.kind, call.parent) == ("repair", BEST)


async def test_without_a_gpu_the_verdicts_stay(example, laptop):
    with await laptop.step(example) as session:
        assert session.best.id == BEST and session.setup.is_outdated
        assert "older judge" in prompting.ideas_prompt(session, session.best, 1, ["memory"])


async def test_a_data_set_takes_the_later_judges_word(example, ranking):
    (await Stricter(ranking[4]).step(example)).close()
    rows = map(json.loads, command("dataset", EXAMPLE, example, "-o", "-").splitlines())
    assert [row["candidate"] for row in rows if row["verdict"] == "ok"] == [ranking[4]]


def test_a_prompt_states_todays_rule_for_buffers():
    with Session(RELEASED / "session") as session:
        assert session.origin.info.checked_buffers == ()
        prompt = prompting.ideas_prompt(session, session.best, 1, ["memory"])
    assert "updates its own self.cache" in prompt and "a kernel need not update" not in prompt


def test_the_bank_labels_an_older_entry_and_still_offers_it_to_be_judged():
    shutil.copytree(RELEASED / "bank", data_dir() / "bank")
    (line,) = (line for line in command("bank").splitlines() if "older judge" in line)
    with Session(RELEASED / "session") as session:
        assert seeds_for(session.info, [read_bank().find(line.split()[0])])


def test_a_suite_does_not_score_both_judges_together():
    old, new = (
        ProblemOutcome(
            name, State.DONE, device="H100", best=1, speedups={"eager": n}, older_judge=older
        )
        for name, n, older in (("a", 8.0, True), ("b", 2.0, False))
    )
    assert scores([old], "eager")["geometric_mean"] == pytest.approx(8)
    assert scores([old, new], "eager")["geometric_mean"] == pytest.approx(2)


@pytest.fixture
def export(monkeypatch, tmp_path, in_process):
    def export(machine, *words):
        monkeypatch.setattr("kerneltui.export.rejudging.open_judge", machine)
        said, readme = (
            command("export", EXAMPLE, *words, "-o", tmp_path / "op"),
            tmp_path / "op/README.md",
        )
        return said, readme.read_text() if readme.exists() else None

    return export


def test_export_takes_the_best_that_passes(export, ranking):
    said, readme = export(machine := Stricter(*ranking[2:]), "--ignore-nan")
    assert f"Exported candidate {ranking[2]} " in said and "a NaN vanished" in said
    assert "older judge" not in readme and "--ignore-nan" in readme
    assert machine.asked.count("measure") == 3 and machine.problem.ignore_nan


@pytest.mark.parametrize("which", ["best", BEST])
def test_export_refuses_what_now_fails(export, which):
    said, readme = export(Stricter(), which)
    assert "came out wrong: a NaN vanished" in said and readme is None


def test_a_mishap_does_not_make_a_slower_kernel_the_best(export, ranking):
    said, readme = export(Stricter(ranking[1], otherwise=Verdict.UNJUDGED))
    assert "came out unjudged" in said and readme is None


def test_export_without_a_gpu_says_whose_verdict_it_is(export):
    said, readme = export(lambda *settings, ray: Machine(gpu=None)(*settings))
    assert f"Exported candidate {BEST} " in said
    assert "older judge" in said and "older judge" in readme


async def test_the_real_judge_fails_a_released_sessions_winner(tmp_path, in_process):
    folder = shutil.copytree(RELEASED / "session", tmp_path / "session")
    choose_device(folder, "cpu")
    with Lease(folder), Session(folder, writable=True) as session:
        assert session.candidates[1] == session.best  # it does not update the cache
        await Engine(session, STEP).run()
        assert [candidate.id for candidate in session.ranking()] == [2]
        assert "self.cache" in session.measurement(1).reason
        assert session.info.checked_buffers == ("self.cache",)
