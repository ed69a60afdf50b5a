import pytest

from kerneltui.app.control import send
from kerneltui.engine.bank.storage import read_bank
from kerneltui.records import commands
from kerneltui.records.measurement import Verdict
from kerneltui.records.search import State
from tests.engine.standins import (
    REVIEW,
    TUNABLE,
    Machine,
    answer,
    code_reply,
    ideas_reply,
    kernel,
    new_session,
    prompts,
)


async def test_a_search_goes_from_translation_through_ideas_to_a_better_kernel(folder, gpu_box):
    session = await gpu_box.step(new_session(folder))
    assert session.status.state is State.WAITING
    assert "mailbox/0001-code.answer.md, mailbox/0002-code.answer.md" in session.status.reason

    answer(folder, code_reply(900), code_reply(800))
    await gpu_box.step(folder)
    answer(folder, ideas_reply("Tile it", "Vectorise it", "One too many"), kind="ideas")
    await gpu_box.step(folder)
    asked = [file.read_text() for file in prompts(folder, "code")]
    assert len(set(asked)) == 4
    assert all(kernel(800) in prompt for prompt in asked)
    assert ["Tile it" in prompt for prompt in asked] == [True, True, False, False]

    answer(folder, *map(code_reply, (700, 300, 850, 600)))
    session = await gpu_box.step(folder)
    assert session.status.state is State.DONE
    assert "--rounds" in session.status.reason
    assert [session.timing(c.id).median_us for c in session.lineage(session.best.id)] == [800, 300]
    assert session.setup.baselines_us["compile"] == 400
    assert gpu_box.asked.count("baselines") == 1
    assert gpu_box.asked.count("measure") == 6
    assert [entry.source for entry in read_bank().entries if entry.session] == [kernel(300)]


async def test_a_step_with_nothing_to_judge_leaves_the_judge_alone(folder, gpu_box):
    await gpu_box.step(new_session(folder))
    gpu_box.asked.clear()
    await gpu_box.step(folder)
    assert gpu_box.asked == []


async def test_an_answer_that_is_still_being_written_is_named_as_such(folder, gpu_box):
    await gpu_box.step(new_session(folder, branches=1))
    (folder / "mailbox" / "0001-code.answer.md").write_text("```cuda\n/* plan")
    assert "breaks off" in (await gpu_box.step(folder)).status.reason


async def test_repairs_are_bounded_and_round_0_then_tries_again(folder, gpu_box):
    await gpu_box.step(new_session(folder, branches=1, repairs=2))
    for attempt, kind in enumerate(("code", "repair", "repair")):
        answer(folder, code_reply(attempt, "wrong"), kind=kind)
        session = await gpu_box.step(folder)
        assert f"reason for wrong {attempt}" in prompts(folder)[0].read_text()
    assert [call.kind for call in session.calls.values()] == ["code", "repair", "repair", "code"]
    assert [c.parent for c in session.candidates.values()] == [None, 1, 2]


async def test_round_0_gives_up_in_the_end(folder, gpu_box):
    session = await gpu_box.step(new_session(folder, branches=1))
    for _ in range(3):
        answer(folder, "I would rather not.")
        session = await gpu_box.step(folder)
    assert session.status.state is State.FAILED
    assert "3 tries" in session.status.reason
    assert session.status.reason.endswith(session.calls[3].error)


async def test_a_bad_problem_ends_the_search_before_any_call(folder):
    session = await Machine(fault=Verdict.BAD_PROBLEM).step(new_session(folder))
    assert session.status.state is State.FAILED
    assert "the reference is constant" in session.status.reason
    assert not session.calls


async def test_a_repeated_kernel_is_not_judged_again(folder, gpu_box):
    await gpu_box.step(new_session(folder, [kernel(500)], branches=1, rounds=0))
    answer(folder, code_reply(500))
    session = await gpu_box.step(folder)
    assert session.measurement(2).repeat
    assert gpu_box.asked.count("measure") == 1


async def start_round_1(folder, machine, files=None, **settings):
    await machine.step(new_session(folder, files or [kernel(500)], branches=1, **settings))
    answer(folder, code_reply(999))
    return await machine.step(folder)


async def test_unusable_and_repeated_ideas_are_asked_for_again(folder, gpu_box):
    await start_round_1(folder, gpu_box, ideas=1, rounds=2)
    answer(folder, "No list here.")
    await gpu_box.step(folder)
    assert "could not be used" in prompts(folder, "ideas")[0].read_text()
    answer(folder, ideas_reply("Tile it"))
    await gpu_box.step(folder)
    answer(folder, code_reply(700))
    await gpu_box.step(folder)
    assert "Tile it [memory]. Why Tile it → #3, 143%" in prompts(folder)[0].read_text()
    answer(folder, ideas_reply("tile IT!", "Unroll it"))
    session = await gpu_box.step(folder)
    assert [idea.title for idea in session.ideas.values() if idea.round == 2] == ["Unroll it"]


async def test_seeds_leave_room_for_another_design_and_for_pins(folder, gpu_box):
    seeds = [kernel(100), kernel(110), kernel(200, remark="wgmma"), kernel(900)]
    new_session(folder, seeds, branches=1, seeds=2, ideas=2)
    send(folder, commands.Pin(candidate=4))
    await gpu_box.step(folder)
    answer(folder, code_reply(999))
    session = await gpu_box.step(folder)
    assert session.rounds[1].seeds == (1, 3, 4)


async def test_the_ideas_prompt_carries_the_card_and_the_seeds_diagnosis(folder, gpu_box):
    await start_round_1(folder, gpu_box)
    prompt = prompts(folder, "ideas")[0].read_text()
    for fact in (
        "H100: sm_90, 132 SMs",
        "`tf32`",
        "37 registers",
        "DRAM bandwidth, at 41%",
        "200%",
    ):
        assert fact in prompt


@pytest.mark.parametrize(
    ("time_us", "settings", "flag"),
    [
        (400, {"target": 2.0}, "--target"),
        (10.1, {}, "--near-floor"),
        (5, {"rounds": 0}, "--rounds"),
    ],
)
async def test_it_stops_when_good_enough_unless_told_to_go_on(
    folder, gpu_box, time_us, settings, flag
):
    session = await start_round_1(folder, gpu_box, [kernel(time_us)], **settings)
    assert session.status.state is State.DONE
    assert flag in session.status.reason
    send(folder, commands.NextRound(), wake=False)
    await gpu_box.step(folder)
    assert prompts(folder, "ideas")


async def test_it_stops_on_a_plateau(folder, gpu_box):
    await start_round_1(folder, gpu_box, ideas=1, rounds=9, patience=1)
    answer(folder, ideas_reply("Tile it"))
    await gpu_box.step(folder)
    answer(folder, code_reply(600))
    session = await gpu_box.step(folder)
    assert "plateau" in session.status.reason


async def test_a_models_tunables_are_searched_and_the_winner_fully_judged(folder, gpu_box):
    await gpu_box.step(new_session(folder, branches=1, rounds=0))
    answer(folder, code_reply(1000, plan=TUNABLE))
    session = await gpu_box.step(folder)
    assert (session.best.author, session.best.parent) == ("tuner", 1)
    assert session.best.tuned == {"THREADS": 256, "STEP": 2}
    assert gpu_box.asked.count("probe") == 8  # `requires` rules out the ninth point
    assert gpu_box.asked.count("measure") == 2


async def test_the_sequential_strategy_revises_its_last_kernel(folder, gpu_box):
    await gpu_box.step(new_session(folder, strategy="sequential", rounds=2))
    for reply in (code_reply(500), code_reply(1, "wrong"), code_reply(400)):
        answer(folder, reply, kind="code")
        session = await gpu_box.step(folder)
    assert session.status.state is State.DONE
    assert [c.parent for c in session.candidates.values()] == [None, 1, 2]
    assert "reason for wrong" in session.text(session.calls[3].prompt)


async def test_with_no_model_the_search_tunes_until_the_space_is_spent(folder, gpu_box):
    seed = kernel(1000, plan=TUNABLE)
    session = await gpu_box.step(new_session(folder, [seed], models=("none",), rounds=9))
    points = [tuple(sorted(candidate.tuned.items())) for candidate in session.candidates.values()]
    assert len(points) == len(set(points)) == 8
    assert session.best.tuned == {"THREADS": 256, "STEP": 2}
    assert "Every point" in session.status.reason


async def test_an_edit_of_a_tuning_idea_is_real(folder, gpu_box):
    new_session(folder, [kernel(1000, plan=TUNABLE)], models=("none",))
    session = await gpu_box.step(folder, REVIEW)
    assert session.status.state is State.REVIEW
    send(folder, commands.EditIdea(idea=1, title="WARPS=2"))
    assert "no tunable WARPS" in send(folder, commands.Branch(idea=1), wake=False).message
    send(folder, commands.EditIdea(idea=1, title="Wider", hypothesis="THREADS=128 and STEP = 8"))
    send(folder, commands.Branch(idea=1, count=1), wake=False)
    session = await gpu_box.step(folder, REVIEW)
    assert session.candidates[2].tuned == {"THREADS": 128, "STEP": 8}
