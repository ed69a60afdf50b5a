"""Searches whose replies are edits."""

from kerneltui.app.control import send
from kerneltui.records import commands
from kerneltui.records.search import State
from kerneltui.report.dataset.labelled import chat_rows
from kerneltui.report.dataset.rows import raw_rows
from kerneltui.report.search import SearchFindings
from tests.engine.standins import (
    TUNABLE,
    answer,
    code_reply,
    ideas_reply,
    kernel,
    new_session,
    prompts,
)
from tests.llm.test_edits import edit, fenced

MISSES = fenced(edit("// stand-in: ok 801", "// stand-in: ok 300"))


async def branching(folder, machine, plan=""):
    """Until the one branch of round 1 is asked for. Each step is a new engine."""
    await machine.step(new_session(folder, branches=1, ideas=1))
    answer(folder, code_reply(800, plan=plan))
    await machine.step(folder)
    answer(folder, ideas_reply("Tile it"))
    return await machine.step(folder)


async def test_an_idea_and_its_repair_are_edits_to_the_tuned_parent(folder, gpu_box):
    await branching(folder, gpu_box, TUNABLE)
    shown = "THREADS = [256, 64, 128]"
    assert shown in prompts(folder)[0].read_text()
    answer(folder, fenced(edit(shown, "THREADS = [64]"), edit("ok 800", "wrong 9")))
    await gpu_box.step(folder)
    answer(folder, fenced(edit("wrong 9", "ok 90")), kind="repair")
    session = await gpu_box.step(folder)
    plan = TUNABLE.replace("64, 128, 256", "64").replace("1, 2, 8", "2, 1, 8")
    assert session.text(session.best.source) == kernel(90, plan=plan)
    searches = [SearchFindings(session)]
    assert all("__global__" in row["code"] for row in raw_rows(searches))
    taught = [row["messages"][-1]["content"] for row in chat_rows(searches)]
    assert kernel(90, plan=plan) in taught[-1]


async def test_edits_that_do_not_apply_are_asked_for_again(folder, gpu_box):
    await branching(folder, gpu_box)
    answer(folder, MISSES)
    session = await gpu_box.step(folder)
    asked = prompts(folder, "code")[0].read_text()
    assert asked.startswith(session.text(session.calls[3].prompt))
    assert "The nearest is `// stand-in: ok 800`" in session.calls[3].error
    assert session.calls[3].error in asked and "// stand-in: ok 300" in asked
    answer(folder, MISSES.replace("801", "800"))
    session = await gpu_box.step(folder)
    assert (session.best.call, session.best.parent, session.best.idea) == (4, 1, 2)
    assert session.best_timing.median_us == 300

    send(folder, commands.Branch(idea=2, count=1), wake=False)
    await gpu_box.step(folder)
    assert "This is attempt 2 " in prompts(folder, "code")[0].read_text()


async def test_the_last_try_asks_for_the_whole_file_and_then_the_branch_is_lost(folder, gpu_box):
    await branching(folder, gpu_box)
    for is_last in (False, False, True):
        asked = prompts(folder, "code")[0].read_text()
        assert ("the whole file, and no edits" in asked) == is_last
        assert asked.count("could not be used") <= 1
        answer(folder, MISSES)
        session = await gpu_box.step(folder)
    assert session.status.state is State.DONE
    assert [call.retry_of for call in session.calls.values()] == [None, None, None, 3, 3]
