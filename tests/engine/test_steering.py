import asyncio

import pytest

from kerneltui.app.control import send
from kerneltui.engine.engine import WORKBENCH
from kerneltui.engine.steering import take_commands
from kerneltui.records import commands
from kerneltui.records.search import State
from kerneltui.store.inbox import Inbox
from kerneltui.store.live import Live
from kerneltui.store.session import Session
from tests.engine.standins import (
    REVIEW,
    TUNABLE,
    answer,
    code_reply,
    ideas_reply,
    kernel,
    new_session,
    prompts,
    until,
)


@pytest.fixture
async def steer(folder, gpu_box):
    """A search whose round 1 has ideas 2 and 3 under review, and a way to steer it."""
    seeds = [kernel(500, plan=TUNABLE), kernel(1, "wrong")]
    await gpu_box.step(new_session(folder, seeds, branches=1, tune_seconds=0), REVIEW)
    answer(folder, code_reply(900))
    await gpu_box.step(folder, REVIEW)
    answer(folder, ideas_reply("Tile it", "Unroll it"))
    assert (await gpu_box.step(folder, REVIEW)).status.state is State.REVIEW

    async def steer(*orders):
        for command in orders:
            receipt = send(folder, command, wake=False)
            assert not receipt.refused, receipt.message
        return await gpu_box.step(folder, REVIEW)

    return steer


async def test_an_edit_and_the_standing_note_reach_the_code_prompt(folder, steer):
    session = await steer(
        commands.EditIdea(idea=2, hypothesis="Use 128-bit loads"),
        commands.SetNote(note="No inline PTX"),
        commands.Branch(idea=2, count=3),
    )
    asked = [file.read_text() for file in prompts(folder, "code")]
    assert len(asked) == 3
    assert all("Use 128-bit loads" in text and "No inline PTX" in text for text in asked)
    assert not any("Why Tile it" in text for text in asked)
    assert session.ideas[2].edited


async def test_the_round_waits_until_every_idea_is_branched_or_left(folder, steer):
    await steer(commands.Branch(idea=2))
    answer(folder, code_reply(400))
    assert (await steer()).status.state is State.REVIEW
    session = await steer(commands.NextRound())
    assert session.rounds[2].seeds == (4,)


async def test_dropping_every_idea_leaves_room_for_the_users_own(folder, steer):
    session = await steer(commands.DropIdea(idea=2), commands.DropIdea(idea=3))
    assert session.status.state is State.REVIEW
    session = await steer(commands.AddIdea(title="Mine", parent=3), commands.Branch())
    assert (session.ideas[4].author, session.ideas[4].state) == ("user", "branched")
    assert kernel(900) in prompts(folder)[0].read_text()


async def test_editing_a_branched_idea_makes_a_new_one(steer):
    session = await steer(commands.Branch(idea=2), commands.EditIdea(idea=2, title="Tile twice"))
    assert (session.ideas[2].title, session.ideas[4].title) == ("Tile it", "Tile twice")


@pytest.mark.parametrize(
    ("before", "state"),
    [
        ([], "proposed"),
        ([commands.DropIdea(idea=2)], "proposed"),
        ([commands.Branch(idea=2)], "branched"),
    ],
)
async def test_an_edit_that_changes_nothing_leaves_the_idea_its_authors(steer, before, state):
    session = await steer(*before, commands.EditIdea(idea=2, title="Tile it", category="memory"))
    assert (session.ideas[2].edited, session.ideas[2].state) == (False, state)
    assert list(session.ideas) == [1, 2, 3]


async def test_more_ideas_carry_the_hint_and_know_the_others(folder, steer):
    await steer(commands.DropIdea(idea=3), commands.MoreIdeas(hint="think of TMA", count=1))
    prompt = prompts(folder, "ideas")[0].read_text()
    assert "think of TMA" in prompt
    assert "Why Unroll it → rejected by the engineer" in prompt


async def test_unattended_rounds_end_in_review_again(folder, steer):
    await steer(commands.ChangeSettings(changes={"rounds": 5}), commands.RunRounds(count=1))
    answer(folder, code_reply(400), code_reply(450))
    await steer()
    answer(folder, ideas_reply("Fuse it"))
    session = await steer()
    assert (session.status.state, max(session.rounds)) == (State.REVIEW, 2)


async def test_an_edited_kernel_is_judged_as_a_child_even_while_paused(steer):
    session = await steer(commands.Pause(), commands.AddKernel(source=kernel(100), parent=1))
    assert (session.best.parent, session.best.author) == (1, "user")
    assert session.status.state is State.PAUSED


async def test_tune_profile_and_repair_on_request(folder, steer):
    session = await steer(
        commands.Tune(candidate=1), commands.TakeProfile(candidate=3), commands.Repair(candidate=2)
    )
    assert session.best.tuned == {"THREADS": 256, "STEP": 2}
    assert session.profiles[3].counters
    assert "reason for wrong" in prompts(folder, "repair")[0].read_text()


async def test_a_refused_command_says_why_and_changes_nothing(folder, steer):
    refusals = [
        (commands.EditIdea(idea=99, title="x"), "no idea 99"),
        (commands.EditIdea(idea=2, title=" "), "needs a title"),
        (commands.DropIdea(idea=1), "already branched"),
        (commands.Pin(candidate=99), "no candidate 99"),
        (commands.Tune(candidate=3), "no [tune] table"),
        (commands.Tune(candidate=2), "not `ok`"),
        (commands.Repair(candidate=1), "has not failed"),
        (commands.Branch(model="openai:gpt-6.2-sol"), "OPENAI_API_KEY"),
        (commands.Branch(model="none"), "THREADS=512"),
        (commands.ChangeSettings(changes={"round": 2}), "Did you mean 'rounds'"),
        (commands.ChangeSettings(changes={"precision": "bf16"}), "keeps its precision"),
    ]
    with Session(folder) as session:
        for command, cause in refusals:
            receipt = send(folder, command)
            assert receipt.refused
            assert cause in receipt.message
            assert session.refresh() == [receipt]


def test_a_command_is_carried_out_once_though_its_file_survives_a_crash(folder):
    name = Inbox(new_session(folder)).post(commands.AddIdea(title="Once"))
    file = folder / "inbox" / f"{name}.json"
    posted = file.read_bytes()
    (folder / "inbox" / "junk.json").write_text("{")
    with Session(folder, writable=True) as session:
        take_commands(session)
        file.write_bytes(posted)
        take_commands(session)
    assert len(session.ideas) == 1
    assert session.receipts["junk"].refused
    assert not Inbox(folder).waiting()


async def test_cancel_abandons_the_judging_until_resume(folder, gpu_box):
    gpu_box.gate = asyncio.Event()
    new_session(folder, [kernel(500)], models=("none",))
    async with gpu_box.running(folder, WORKBENCH) as session:
        await until(lambda: Live(folder).activity().judging == (1,))
        await asyncio.to_thread(send, folder, commands.Cancel())
        await until(lambda: not Live(folder).activity().judging)
        assert session.measurement(1) is None
        gpu_box.gate.set()
        await asyncio.to_thread(send, folder, commands.Resume())
        await until(lambda: session.status.state is State.DONE)
    assert session.best.id == 1


async def test_an_idea_added_before_the_start_or_after_the_end_is_branched(folder, gpu_box):
    send(new_session(folder, branches=1, rounds=0), commands.AddIdea(title="Early"))
    await gpu_box.step(folder)
    answer(folder, code_reply(500), code_reply(400))
    assert (await gpu_box.step(folder)).status.state is State.DONE
    send(folder, commands.AddIdea(title="Late"))
    assert (await gpu_box.step(folder, REVIEW)).status.state is State.REVIEW
    await gpu_box.step(folder)
    assert "Late" in prompts(folder)[0].read_text()


async def test_an_edit_keeps_the_category_unless_it_clears_it(steer):
    session = await steer(
        commands.EditIdea(idea=2, title="Tile twice"), commands.EditIdea(idea=3, category="")
    )
    assert [session.ideas[number].category for number in (2, 3)] == ["memory", None]
