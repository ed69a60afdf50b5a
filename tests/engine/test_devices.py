"""Sessions that move between machines, and what the emulator is allowed to run."""

import re
import shutil

from kerneltui.app.control import choose_device, send
from kerneltui.engine import engine
from kerneltui.engine.judge_queue import COMPILE_TRIES
from kerneltui.judge.judge import Judge
from kerneltui.records import commands
from kerneltui.records.measurement import Precision, Verdict
from kerneltui.records.search import State
from kerneltui.store.inbox import Inbox
from tests.engine.standins import (
    A100,
    H100,
    INFO,
    PROBLEM,
    Machine,
    answer,
    code_reply,
    kernel,
    new_session,
    prompts,
    until,
)


def copied(folder, name="copy"):
    return shutil.copytree(folder, folder.with_name(name))


async def test_answers_are_compiled_on_a_laptop_and_judged_on_a_gpu(folder, laptop, gpu_box):
    await laptop.step(new_session(folder))
    answer(folder, code_reply(500), code_reply(1, "compile_error"))
    session = await laptop.step(folder)
    assert "measure" not in laptop.asked
    assert session.measurement(1).verdict is Verdict.NEEDS_GPU
    assert "0003-repair.answer.md" in session.status.reason
    assert "Waiting for a GPU to judge candidate 1." in session.status.reason
    assert session.settings.precision is None

    answer(folder, code_reply(400))
    session = await gpu_box.step(there := copied(folder))
    assert session.best.id == 3
    assert session.settings.precision is Precision.TF32
    assert prompts(there, "ideas")


async def test_the_emulator_never_displaces_a_gpus_results_by_default(folder, laptop, gpu_box):
    await gpu_box.step(new_session(folder, [kernel(500)], branches=1))
    answer(folder, code_reply(100))
    session = await laptop.step(folder)
    assert laptop.asked == ["card", "compile for H100", "closed"]
    assert (session.setup.card.name, session.best.id) == ("H100", 1)
    assert session.status.state is State.WAITING


async def test_a_new_card_judges_again_all_that_did_not_fail(folder, gpu_box):
    seeds = [kernel(500), kernel(1, "wrong"), kernel(1, "needs_gpu")]
    session = await gpu_box.step(new_session(folder, seeds, models=("none",), rounds=0))
    assert session.status.state is State.DONE  # needs_gpu does not hold up a round on a GPU
    send(folder, commands.AddKernel(source=kernel(600)), wake=False)
    session = await Machine(gpu=A100).step(folder)
    assert [len(session.measurements(number)) for number in session.candidates] == [2, 1, 2, 1]
    assert session.measurement(session.best.id).device == "cuda (A100)"


async def test_device_cpu_is_consent_and_a_copy_does_not_bring_it(folder, laptop):
    await laptop.step(new_session(folder, branches=1, device="cpu"))
    answer(folder, code_reply(500))
    copy = copied(folder)
    assert (await laptop.step(folder)).measurement(1).verdict is Verdict.OK
    assert (await laptop.step(copy)).measurement(1).verdict is Verdict.NEEDS_GPU
    choose_device(copy, "cpu")
    assert (await laptop.step(copy)).measurement(1).verdict is Verdict.OK


async def test_a_named_file_is_emulated_only_where_it_was_named(folder, laptop):
    copy = copied(new_session(folder, [kernel(500)], models=("none",)))
    assert (await laptop.step(folder)).best.id == 1
    session = await laptop.step(copy)
    assert (session.best, session.status.state) == (None, State.WAITING)


async def test_commands_that_came_in_a_copied_inbox_give_no_consent(folder, laptop):
    inbox = Inbox(new_session(folder))
    inbox.post(commands.ChangeSettings(changes={"device": "cpu"}))
    inbox.post(commands.AddKernel(source=kernel(500)))
    assert (await laptop.step(folder)).measurement(1).verdict is Verdict.NEEDS_GPU


async def test_a_stored_device_does_not_bind_a_copy(folder, gpu_box):
    copy = copied(new_session(folder, [kernel(500)], models=("none",), device="cpu"))
    assert (await gpu_box.step(copy)).setup.card.name == "H100"


async def test_a_past_winner_seeds_a_search_but_is_not_emulated(tmp_path, laptop, gpu_box):
    await gpu_box.step(new_session(tmp_path / "first", [kernel(100)], models=("none",)))
    session = await laptop.step(new_session(tmp_path / "next", [kernel(500)], models=("none",)))
    assert session.candidates[2].author == "bank"
    assert session.measurement(2).verdict is Verdict.NEEDS_GPU
    assert session.status.state is State.DONE


async def test_a_failing_machine_pauses_the_search_and_blames_no_kernel(folder, gpu_box):
    seeds = [kernel(number, "unjudged") for number in range(3)]
    session = await gpu_box.step(new_session(folder, seeds))
    assert session.status.state is State.PAUSED
    assert "reason for unjudged" in session.status.reason
    assert all(call.kind != "repair" for call in session.calls.values())


async def test_an_idle_engine_frees_its_card_and_does_not_assume_it_back(folder, monkeypatch):
    monkeypatch.setattr(engine, "FREE_DEVICE_AFTER_S", 0)
    machine = Machine()
    async with machine.running(new_session(folder, branches=1), engine.WORKBENCH) as session:
        await until(lambda: "closed" in machine.asked)
        machine.gpu = None
        answer(folder, code_reply(500))
        await until(lambda: session.measurement(1))
    assert "measure" not in machine.asked


async def test_all_that_the_prompt_offers_compiles(folder, gpu_box):
    await gpu_box.step(new_session(folder))
    offer = re.search("You can include (.*)Inline PTX", prompts(folder)[0].read_text())[1]
    headers = [*re.findall(r"`([\w./]+)`", offer), "cub/block/block_reduce.cuh", "cuda/std/limits"]
    assert "mma.h" in headers
    plan = (
        'zero = ["sums", "out"]\narch = "sm_90a"\n[define]\nSMS = "SM_COUNT"\n'
        '[scratch]\nsums = { dtype = "float32", shape = ["x.shape[0]", 2] }'
    )
    source = kernel(plan=plan) + "".join(f"#include <{header}>\n" for header in headers)
    async with Judge(PROBLEM) as judge:
        measurement = await judge.compile_only(source, {}, INFO, H100)
    assert measurement.verdict is Verdict.NEEDS_GPU, measurement.reason


async def test_a_compiled_baseline_that_failed_is_tried_again_at_the_next_step(folder, gpu_box):
    gpu_box.compile_fails = True
    session = await gpu_box.step(new_session(folder, [kernel()]))
    assert gpu_box.asked.count("baselines") == 1
    assert "compile" not in session.setup.baselines_us
    gpu_box.compile_fails = False
    for _ in range(2):
        session = await gpu_box.step(folder)
    assert gpu_box.asked.count("baselines") == 2
    assert (session.setup.baselines_us["compile"], session.setup.notes) == (400, ())


async def test_a_compiled_baseline_that_keeps_failing_is_given_up(folder, gpu_box):
    gpu_box.compile_fails = True
    new_session(folder, [kernel()])
    for _ in range(COMPILE_TRIES + 2):
        await gpu_box.step(folder)
    assert gpu_box.asked.count("baselines") == COMPILE_TRIES
