"""Keys that steer, checked by what they leave in the store."""

from pathlib import Path

from kerneltui.plan.parse import parse_plan
from kerneltui.records.paths import bundled_examples
from kerneltui.records.search import USER, Job, State, Status
from tests.engine.test_older_judge import EXAMPLE, Stricter
from tests.tui.sample import KERNEL


def pending(session):
    return [(c.kind, c.idea, c.parent, c.model) for c in session.pending_calls.values()]


async def test_edit_add_and_drop_ideas(opened, small, engine_starts):
    async with opened(small.folder) as user:
        # Sent with the key that opens the editor: none of it may be taken for a command.
        await user.type("e, dropped into quarters")
        await user.press("tab")
        await user.type(" Twice.")
        await user.press("ctrl+s")
        await user.is_told("Edited idea 3")
        idea = user.session.ideas[3]
        assert idea.title == "Use a cluster of eight blocks, dropped into quarters"
        assert idea.hypothesis == "It saves a pass over x. Twice."
        assert not user.bench.drafts.unsent

        await user.press("j", "d")
        await user.until(lambda: user.session.ideas[4].state == "dropped")

        await user.select(1)
        await user.press("a", "ctrl+s")
        await user.sees("An idea needs a title.")
        await user.type("Start again")
        await user.press("enter")  # goes on to the reasons, and sends nothing
        await user.type("It is stuck.")
        await user.press("ctrl+s")
        await user.until(lambda: user.bench.selected == ("idea", 5))
        mine = user.session.ideas[5]
        assert (mine.title, mine.author, mine.parent) == ("Start again", USER, 1)
        assert mine.hypothesis == "It is stuck."

        await user.press("U")
        await user.until(lambda: user.bench.selected == ("idea", 4))
        assert user.session.ideas[4].state == "proposed"
        await user.press("U")
        await user.is_told("Select a dropped idea")
    assert not engine_starts


async def test_branch_with_a_count_and_a_model(opened, small, engine_starts):
    async with opened(small.folder) as user:
        await user.type("b0")
        await user.press("enter")
        await user.sees("Give a whole number from 1")
        await user.press("backspace", "3", "tab")
        await user.type("mailbox")
        await user.press("enter")
        await user.until(lambda: pending(user.session) == [("code", 3, 3, "mailbox")] * 3)
        await user.press("B", "enter")
        await user.until(lambda: pending(user.session)[3:] == [("code", 4, 3, "local:writer")] * 2)
        await user.select(2)
        await user.press("b", "1", "enter")
        await user.until(lambda: pending(user.session)[5:] == [("code", 1, 1, "local:writer")])
        await user.press("X", "enter")
        await user.until(lambda: not pending(user.session))
    assert small.folder in engine_starts


async def test_a_note_and_a_hint_reach_the_ideas_prompt(opened, small):
    async with opened(small.folder) as user:
        await user.type("NNever use atomics.")
        await user.press("ctrl+s")
        await user.type("iThink of the L2.")
        await user.press("ctrl+s")
        await user.until(lambda: user.session.pending_calls)
        (call,) = user.session.pending_calls.values()
        assert "Never use atomics." in user.session.text(call.prompt)
        assert "Think of the L2." in user.session.text(call.prompt)


async def test_kernel_actions(opened, small):
    async with opened(small.folder) as user:
        session = user.session
        await user.select(2)
        await user.press("P", "t", "o")
        await user.until(lambda: len(session.jobs) == 2)
        assert [(job.kind, job.candidate) for job in session.jobs.values()] == [
            ("tune", 2),
            ("profile", 2),
        ]
        assert session.steering.pinned == (2,)
        assert "⚑" in user.reads(user.bench.outline)
        await user.press("P", "R", "enter")
        await user.is_told("nothing to repair")
        assert session.steering.pinned == ()
        await user.select(4)
        await user.press("R", "enter")
        await user.until(lambda: pending(session) == [("repair", 2, 4, "local:writer")])


async def test_an_edited_kernel_is_a_child_that_keeps_its_tuning(opened, small):
    async with opened(small.folder) as user:
        await user.press("*", "e", "ctrl+s")
        await user.sees("Nothing has changed yet.")
        await user.type("// mine")
        await user.press("enter", "ctrl+s")
        await user.until(lambda: user.bench.selected == ("candidate", 7))
        child = user.session.candidates[7]
        source = user.session.text(child.source)
        assert (child.parent, child.author) == (3, USER)
        assert source.startswith("// mine\n// Version 3.")
        assert parse_plan(source).tune["THREADS"][0] == 512


async def test_seed_from_a_file_and_from_the_bank(opened, small):
    Path("mine").mkdir()
    Path("mine/[b]old.cu").write_text(KERNEL + "// old\n")
    async with opened(small.folder) as user:
        await user.type("+mine")
        await user.press("enter")
        await user.sees("mine/[b]old.cu")
        await user.press("enter")
        await user.until(lambda: 7 in user.session.candidates)
        assert user.session.text(user.session.candidates[7].source).endswith("// old\n")
        await user.type("+softmax/online")
        await user.press("enter")
        await user.until(lambda: 8 in user.session.candidates)
        assert user.session.candidates[8].name == "softmax/online_two_pass"


async def test_run_pause_next_round_and_budget(opened, small):
    async with opened(small.folder) as user:
        session = user.session
        await user.press("r", "2", "enter")
        await user.until(lambda: session.steering.unattended_through == 3)
        await user.press("p")
        await user.sees("PAUSED")
        await user.press("p")
        await user.until(lambda: not session.steering.paused)
        await user.press("n")
        await user.sees("This leaves 2 ideas unbranched.")
        await user.press("enter")
        await user.until(lambda: session.steering.reviewed_through == 2)
        await user.type("$nan")
        await user.press("enter")
        await user.sees("'nan' is not an amount")
        await user.press("ctrl+u")
        await user.type("12.5")
        await user.press("enter")
        await user.sees("$0.16/$12.50")


async def test_copy_and_save(opened, small):
    async with opened(small.folder) as user:
        await user.press("*", "y", "w", "enter")
        saved = Path("softmax_3.cu").read_text()
        assert user.app.clipboard == saved
        assert parse_plan(saved).tune["THREADS"][0] == 512
        await user.select(2)
        await user.type("wsoftmax_3.cu")
        await user.press("enter")
        await user.sees("exists already")
        assert Path("softmax_3.cu").read_text() == saved


async def test_export(opened, small):
    async with opened(small.folder) as user:
        await user.select(5)
        await user.press("x")
        await user.is_told("Only a kernel that was ok on a GPU")
        await user.press("*", "x", "enter")
        await user.is_told("Exported to softmax_3")
        await user.is_told("build differs from the one that was judged")
        await user.press("x", "enter")
        await user.is_told("It replaces the package's kernel")
        Path("softmax_3/kerneltui-export.json").unlink()
        await user.press("x", "enter")
        await user.sees("Export #3")  # the folder is taken, so the form stays open to name another
    assert any("// Version 3." in path.read_text() for path in Path("softmax_3").rglob("*.cu"))


async def test_the_palette_runs_commands(opened, small):
    async with opened(small.folder) as user:
        await user.type(":standing note")
        await user.press("enter")
        await user.sees("This goes into every later prompt.")


async def test_ideas_that_an_earlier_round_left_do_not_wait(opened, small):
    small.next_round(3)
    fresh = small.idea("Split the row", 3, "proposed")
    async with opened(small.flush().folder) as user:
        await user.sees("1 idea to review")
        assert user.bench.selected == ("idea", fresh)
        assert "– Prefetch the next row left" in user.rows(user.bench.outline)


async def test_an_emptied_category_is_cleared(opened, small):
    async with opened(small.folder) as user:
        user.bench.drafts.of("idea", 3).write("title: Cluster\ncategory: none\n\nWhy.")
        await user.press("e", "ctrl+s")
        await user.is_told("Edited idea 3")
        assert user.session.ideas[3].category is None


async def test_a_reply_that_no_engine_awaits_says_how_to_have_it_read(opened, small):
    async with opened(small.folder) as user:
        await user.press("b", "tab")
        await user.type("mailbox")
        await user.press("enter")
        await user.until(lambda: pending(user.session))
        small.add(Status(state=State.WAITING)).flush()
        await user.sees("It is read once you resume the search (p).")


async def test_tuning_that_finds_nothing_says_so(opened, small):
    async with opened(small.folder) as user:
        await user.select(2)
        small.add(Job(id=1, kind="tune", candidate=2, done=True, outcome="None is faster.")).flush()
        await user.is_told("Tuning #2: None is faster.")


async def test_export_judges_an_older_verdict_again(opened, monkeypatch):
    monkeypatch.setattr("kerneltui.export.rejudging.open_judge", Stricter())
    async with opened(bundled_examples() / EXAMPLE) as user:
        await user.press("*", "x", "enter")
        await user.is_told("came out wrong: a NaN vanished")
    assert not list(Path().glob("layernorm_*"))
