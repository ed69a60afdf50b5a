"""`optimize` from the command line and from Python, on the emulator."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import kerneltui
from kerneltui.app.model import remote
from kerneltui.app.model.create import HubOptions, new_optimization, new_pair, read_model
from kerneltui.app.model.regions import change_regions
from kerneltui.app.model.results import optimized
from kerneltui.app.problems import ProblemOptions
from kerneltui.app.run import prepare, work_on
from kerneltui.judge import workers
from kerneltui.records.choices import Task
from kerneltui.records.model import Recut
from kerneltui.store.session import Session
from tests.conftest import InProcess
from tests.graph import two_layers
from tests.graph.models import language_model

QUICK = {"device": "cpu", "rounds": 0, "branches": 1, "repairs": 0, "bank": False}


@pytest.fixture(autouse=True)
def model_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(two_layers.MODEL)


@pytest.fixture
def no_workers(in_process, no_code_generation, monkeypatch):
    monkeypatch.setattr(remote, "ForkServer", InProcess)
    monkeypatch.setattr(workers, "ForkServer", InProcess)


def command(*words, code=0):
    done = subprocess.run(
        [sys.executable, "-m", "kerneltui", *words], capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr


def create(name="model.py", hub=None, **settings):
    source = read_model(name, ProblemOptions(), hub or HubOptions())
    return new_optimization(source, QUICK | settings, None, train=False)


def search(folder, **settings):
    work_on(prepare(folder, settings), review=False, waits_for_mail=False, say=print)
    return state_of(folder)


def state_of(folder):
    with Session(folder) as session:
        return optimized(session)


def names(state):
    return sorted(region["name"] for region in state.regions)


def test_a_model_is_listed_split_searched_through_the_mailbox_and_verified():
    flags = ("--model", "mailbox", "--device", "cpu", "--rounds", "0", "--branches", "1")
    listed = command("optimize", "model.py", "--list", "--split", "whole", "--json", *flags)
    assert listed["time_us"] > 0 and not listed["on_gpu"]
    assert sorted(region["modules"] for region in listed["regions"]) == [["down"], ["up"]]
    for region in listed["regions"]:
        assert (region["phase"], region["repeats"]) == ("forward", 1)
        assert region["time_us"] > region["floor_us"] > 0 and 0 < region["share"] < 1
        assert "class Model" in Path(region["problem"]).read_text()
    assert not list(Path("sessions").rglob("*.prompt.md"))

    assert command("step", "model-1", "--json")["state"] == "waiting"
    for prompt in Path("sessions").rglob("*.prompt.md"):
        reply = two_layers.reply_to(prompt.read_text())
        prompt.with_name(prompt.name.replace("prompt", "answer")).write_text(reply)
    done = command("optimize", "model-1", "--json")
    result = done["result"]
    assert done["state"] == "done" and [kernel["cause"] for kernel in result["kernels"]] == ["", ""]
    assert 0 < result["error"] <= 2 * result["own_error"]
    assert "correct with its kernels on the emulator" in command("show", "model-1")
    assert "only run on the emulator" in command("export", "model-1", "-o", "fast", code=2)
    assert "Name one of its regions" in command("note", "model-1", "Be quick.", code=2)


def test_the_parts_of_a_region_with_no_winner_are_searched(no_workers, server):
    server.respond = two_layers.answer
    state = search(create(models=["local:any"], base_url=server.base_url))
    assert names(state) == ["down", "up"] and len(state.result.kept) == 2


def test_one_budget_holds_all_the_regions_and_can_be_raised(no_workers, server):
    server.respond = two_layers.answer
    limits = {"budget_tokens": 80_000, "max_output_tokens": 2000, "rounds": 20, "patience": 0}
    folder = create(models=["local:any"], base_url=server.base_url, ideas=1, **limits)
    change_regions(folder, Recut(split=("whole",)))
    state = search(folder)
    spent = [sum(list(region["usage"].values())[:2]) for region in state.regions]
    assert all(spent) and sum(spent) == 5000 * len(server.calls) <= 80_000
    assert "reached its budget" in state.reason
    before = len(server.calls)
    search(folder, budget_tokens=100_000)
    assert before < len(server.calls) <= 20


def test_regions_are_merged_and_skipped_and_a_wrong_name_is_refused(no_workers):
    folder = create(models=["mailbox"])
    change_regions(folder, Recut(split=("whole",)), skip=["up"])
    search(folder)
    assert [path.parts[-3] for path in folder.rglob("*.prompt.md")] == ["down"]
    with pytest.raises(kerneltui.UserError, match=r"There is no region 'whole'\. It has: up, down"):
        change_regions(folder, skip=["whole"])
    change_regions(folder, Recut(merge=(("down", "up"),)))
    assert names(state_of(folder)) == ["whole"]


def test_a_copied_session_calls_no_server_until_it_is_trusted(no_workers, server):
    folder = create(models=["local:any"], base_url=server.base_url).rename("elsewhere")
    with pytest.raises(kerneltui.UserError, match="kerneltui trust"):
        search(folder)
    assert not server.calls


def test_a_live_model_is_verified_in_this_process_and_left_as_it_was(no_workers, server):
    server.respond = two_layers.answer
    model, x = two_layers.built(Path.cwd()), torch.randn(8, 16)
    before = dict(vars(model)), model(x)
    found = kerneltui.optimize(model, x, models=["local:any"], base_url=server.base_url, **QUICK)
    assert len(found.result.kept) == 2 and "up (candidate 1): kept" in str(found)
    assert vars(model) == before[0] and torch.equal(model(x), before[1])


@pytest.mark.parametrize("random_weights", [False, True])
def test_a_transformers_folder_is_cut_into_its_prompt_and_its_step(no_workers, random_weights):
    language_model(num_hidden_layers=1).save_pretrained("tiny")
    hub = HubOptions(Task.DECODE, length="5", random_weights=random_weights)
    source = read_model("hf:tiny", ProblemOptions({"new_tokens": 3}), hub)
    state = state_of(new_optimization(source, QUICK, None, train=False))
    assert sorted(region["repeats"] for region in state.regions) == [1, 2]
    assert all(region["problem"] for region in state.regions)


def test_the_session_holds_only_what_the_models_call_uses(no_workers):
    Path("config.py").write_text('SCALE = 2\nPASSWORD = "open sesame"\n')
    run = "\n\nfrom config import SCALE\n\n\ndef run(model, x):\n    return model(x * SCALE)\n"
    Path("model.py").write_text(two_layers.MODEL + run)
    stored = (create() / "session.db").read_bytes()
    assert b"SCALE = 2" in stored and b"sesame" not in stored


def test_a_pairs_session_holds_only_what_its_problem_uses(no_workers):
    Path("config.py").write_text('SCALE = 2\nPASSWORD = "open sesame"\n')
    text = two_layers.MODEL.replace("rows = 8", "from config import SCALE\n\nrows = 4 * SCALE")
    Path("model.py").write_text(text)
    folder = new_pair(ProblemOptions().read("model.py"), QUICK, None, None)
    stored = (folder / "session.db").read_bytes()
    assert b"SCALE = 2" in stored and b"sesame" not in stored


def test_a_folder_that_holds_no_model_is_refused():
    with pytest.raises(kerneltui.UserError, match=r"it has no config\.json"):
        read_model("hf:./missing", ProblemOptions(), HubOptions())


def test_a_models_own_fault_is_named_with_its_line(no_workers):
    Path("model.py").write_text(two_layers.MODEL + "\n\ndef run(model, x):\n    return 1 / 0\n")
    with pytest.raises(kerneltui.UserError, match=r"model.py, line 22, raised ZeroDivisionError"):
        create()
    assert not Path("sessions").exists()
