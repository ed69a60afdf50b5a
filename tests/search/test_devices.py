"""Sessions that move between machines, and what the emulator is allowed to run."""

import shutil

from kerneltui.records import commands
from kerneltui.records.measurement import Precision, Verdict
from kerneltui.records.search import State
from kerneltui.search.control import choose_device, send
from kerneltui.store.inbox import Inbox
from tests.search.standins import A100, Machine, answer, code_reply, kernel, new_session, prompts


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
    assert laptop.asked == ["card", "compile for H100"]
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
