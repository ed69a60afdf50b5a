"""What explains a kernel: its summary, its timeline, and the remarks in its source and diff."""

import time

from textual.events import Paste

from kerneltui.plan.source import with_defaults
from kerneltui.records.measurement import LaunchReport, LineStalls, Profile
from kerneltui.records.paths import bundled_examples
from kerneltui.records.search import Profiled, State, Status
from kerneltui.store.lease import Lease
from kerneltui.store.live import Activity, Live
from kerneltui.tui.pages.diff import diff_page
from kerneltui.tui.pages.summary import summary_page
from kerneltui.tui.view import Item, SessionView
from tests.tui.sample import KERNEL, timed


async def test_a_session_opens_on_its_result(opened):
    async with opened(bundled_examples() / "layernorm-mailbox", (200, 40)) as user:
        headline = "148 µs · 2.2× torch.compile · 54× eager torch · 90% of the floor · memory-bound"
        assert headline in user.reads().split("\n")[0]
        assert "The steps that paid" in user.rows(user.bench.source)
        await user.press("y")
        assert "__global__" in user.app.clipboard
        await user.press("k")
        assert user.bench.source.tab != "Summary"


def test_steps_take_in_their_tuning_and_launches_follow_each_other(small):
    launches = (
        LaunchReport(kernel="pack", time_us=900, once=True),
        LaunchReport(kernel="first", time_us=100),
        LaunchReport(kernel="second", time_us=300, repeats=8),
    )
    number = small.candidate(timed(400, launches=launches), 3, 3)
    page = summary_page(SessionView(small.flush().folder), Item("candidate", number), 64)
    rows = [" ".join(line.plain.split()) for line in page.lines]
    start = rows.index("The steps that paid")
    assert rows[start + 1 : start + 4] == [
        "start #1 softmax/two_pass 1250 µs",
        "2.50× #3 Load four floats at once (tuned) 500 µs",
        "1.25× #7 Use a cluster of eight blocks 400 µs",
    ]
    first, second = (line.plain for line in page.lines[rows.index("Where the time goes") + 1 :][:2])
    assert first.endswith("100 µs  25%") and second.startswith("8× second")
    assert (first.count("█"), second.count("█")) == (10, 30)
    assert second.index("█") == first.rindex("█") + 1


async def test_stalls_and_tuned_values_stand_beside_the_source(opened, small):
    stalls = (
        LineStalls(kernel="softmax", line=40, samples={"barrier": 20}),
        LineStalls(kernel="softmax", line=70, samples={"long_sb": 50, "wait": 10}),
        LineStalls(kernel="softmax", line=None, samples={"wait": 20}),
    )
    small.add(Profiled(candidate=3, profile=Profile(stalls=stalls))).flush()
    async with opened(small.folder, (120, 40)) as user:
        await user.press("*")
        assert any("THREADS = [512," in row and "tuned to 512" in row for row in user.rows(None))
        await user.press("!")
        await user.sees("60%█ 70")
        await user.sees("waits for global memory")
        await user.press("!")
        await user.sees("20%█ 40")


def test_tuned_values_move_no_line():
    source = (
        "/* plan\n[tune]\nN = [\n1,\n2]\n[[launch]]\nkernel='k'\ngrid=[1]\nblock=[1]\nargs=[]\n*/"
    )
    assert with_defaults(source, {"N": 2}) == (source.replace("\n1,\n2]", "2, 1\n\n]"), {})


async def test_an_errors_message_stays_with_its_line(opened, small):
    async with opened(small.folder, (80, 24)) as user:
        await user.select(4)
        await user.press("!")
        await user.sees('identifier "al" is undefined')
        await user.press("e")
        await user.sees('line 33: identifier "al" is undefined')
        await user.press("up", "enter", "enter")
        await user.sees('line 35: identifier "al" is undefined')
        area = user.app.screen.area
        assert area.get_line(34).plain.endswith('◂ identifier "al" is undefined')
        assert "◂" not in area.text + area.get_line(32).plain


def test_a_diff_marks_the_changed_words_in_one_column_or_two(small):
    view = SessionView(small.folder)
    narrow, wide = (diff_page(view, Item("candidate", 2), width) for width in (60, 200))
    for page in (narrow, wide):
        spans = [(line.plain, span) for line in page.lines for span in line.spans]
        assert [text[s.start : s.end] for text, s in spans if s.style == "reverse"] == ["1", "2"]
    assert any("-// Version 1." in row and "+// Version 2." in row for row in wide.text.split("\n"))
    assert wide.to_copy == narrow.text


async def test_a_call_shows_its_time_and_size(opened, small):
    call = small.call("code", idea=3, parent=3)
    small.add(Status(state=State.RUNNING)).flush()
    live = Live(small.folder)
    live.set_activity(Activity(calls=(call.id,), began={call.id: time.time() - 120}))
    with Lease(small.folder):
        async with opened(small.folder) as user:
            live.set_partial_reply(call.id, "x" * 3400)
            for pane in (user.bench.outline, user.bench.source):
                await user.sees(" 2:", pane)
                await user.sees("· 3.4 kB", pane)


async def test_a_mailbox_reply_can_be_pasted(opened, small, engine_starts):
    call = small.call("code", idea=3, parent=3)
    small.add(call.model_copy(update={"model": "mailbox"}), Status(state=State.WAITING)).flush()
    answer = small.folder / "mailbox" / f"{call.id:04d}-code.answer.md"
    async with opened(small.folder) as user:
        await user.press("y")
        assert "This is the code prompt" in user.app.clipboard
        user.app.post_message(Paste(f"```cuda\n{KERNEL}".replace("\n", "\r")))
        await user.sees("Reply to code call")
        await user.press("ctrl+s")
        await user.sees("breaks off")
        assert not answer.exists()
        await user.type("```")
        await user.press("ctrl+s")
        await user.until(lambda: engine_starts)
        assert answer.read_text() == f"```cuda\n{KERNEL}```"
        assert not user.bench.drafts.unsent
