"""What the tree, the tables and the status line show, and how one moves about in them."""

from textual.events import MouseScrollDown

from kerneltui.records.card import EMULATOR
from kerneltui.records.paths import bundled_examples
from kerneltui.records.search import Judgement, State, Status, Usage
from kerneltui.store.lease import Lease
from kerneltui.store.live import Activity, Live
from kerneltui.tui.panes.results import Progress, progress
from kerneltui.tui.view import Item, SessionView
from tests.tui import sample
from tests.tui.sample import Sample, timed

EMULATED = sample.GPU.model_copy(update={"key": "cpu", "card": EMULATOR, "floor_us": None})


async def test_snapshot_of_the_tree_and_the_tables(opened, small):
    async with opened(small.folder, (150, 36)) as user:
        bench = user.bench
        assert user.rows(bench.outline) == [
            "┃▾ Round 0 0.60×",
            "┃ ✓ #1 bank softmax/two_pass 0.60×",
            "┃▾ Round 1 1.50×",
            "┃ ▾ Load four floats at once ←#1 1.50×",
            "┃ └ ✓ #2 writer 0.94×",
            "┃ └ ★ #3 tuned THREADS=512 1.50×",
            "▾ Keep the row on chip ←#1 ≈1.50×",
            "├ ✗ #4 writer compile error",
            "├ ✗ #5 writer wrong",
            "└ ✓ #6 writer ≈1.50×",
            "▾ Round 2",
            "○ Use a cluster of eight blocks writer ←#3",
            "○ Prefetch the next row writer ←#3",
        ]
        assert user.rows(bench.results)[1:] == [
            "floor 400 µs 1.88× 2.50× the GPU's floor",
            "★ #3 500 µs 1.50× 2.00× 1.2e-07 Load four floats at once (tuned: THREADS=512)",
            "✓ #6 501 µs ≈1.50× 2.00× 1.2e-07 Keep the row on chip",
            "compile 750 µs 1.00× 1.33× torch.compile",
            "✓ #2 800 µs 0.94× 1.25× 1.2e-07 Load four floats at once",
            "eager 1000 µs 0.75× 1.00× eager torch",
            "✓ #1 1250 µs 0.60× 0.80× 1.2e-07 softmax/two_pass",
            "✗ #5 wrong nan Keep the row on chip",
            "✗ #4 compile Keep the row on chip",
        ]
        await user.press("v")
        assert user.rows(bench.results)[1:] == [
            "0 ✓ #1 softmax/two_pass 1250 µs 0.60×",
            "1 ✓ #2 Load four floats at once 800 µs 0.94×",
            "1 ★ #3 Load four floats at once (tuned: THREADS=512) 500 µs 1.50×",
        ]
        await user.press("v")
        await user.until(
            lambda: all(f"{n:.2f}× " in user.reads(bench.results) for n in (0.60, 1.50))
        )


async def test_thirteen_rounds_read_at_80_by_24(opened, tmp_path):
    async with opened(sample.large(tmp_path / "s", 105).folder, (80, 24)) as user:
        await user.press("-")
        rows = user.rows(user.bench.outline)
        assert [row.split()[1] for row in rows] == [f"R{number}" for number in range(14)]
        assert all("Technique" in row and row.endswith("×") for row in rows[1:])
        await user.press("*")
        for part in ("Test", "round 13/13", "/$500.00", "? help", "speed-up", "/* plan"):
            assert part in user.reads()


async def test_filter_fold_and_jump(opened, small):
    async with opened(small.folder) as user:
        bench = user.bench
        await user.type("/chip wrong")
        await user.press("enter")
        assert bench.outline.rows == [("round", 1), ("idea", 2), ("candidate", 5)]
        assert bench.selected == ("candidate", 5)
        await user.press("*")
        assert bench.outline.current == ("candidate", 3)
        await user.press("h", "h", "h")
        assert bench.selected == ("round", 1)
        assert "★ #3" not in user.reads(bench.outline)
        await user.press("<")
        assert bench.selected == ("candidate", 1)
        await user.press(">", "u")
        assert bench.selected == bench.outline.current == ("candidate", 2)


async def test_sorting_and_the_mouse(opened, small):
    async with opened(small.folder) as user:
        bench, board = user.bench, user.bench.results.leaderboard
        await user.press("s", "S")
        assert [row for row in board.rows if isinstance(row, int)] == [6, 5, 4, 3, 2, 1]
        await user.click_on("idea", bench.results)
        assert [row for row in board.rows if isinstance(row, int)] == [4, 5, 6, 2, 3, 1]
        await user.click_on("#2", bench.results)
        assert bench.outline.current == ("candidate", 2)
        await user.click_on("Verdict", bench.source)
        await user.sees("800 µs (798 µs to 802 µs, 20 samples)")
        await user.click_on("▾ Round 1", bench.outline)
        assert "✓ #2" not in user.reads(bench.outline)
        await user.click_on("? help")
        await user.sees("Branch every idea that waits")


async def test_each_pane_zooms(opened, small):
    async with opened(small.folder, (80, 24)) as user:
        await user.press("z")
        for pane in user.bench.panes:
            assert pane.region.width == 80
            assert pane.region.height > 18
            await user.press("tab")
        await user.press("escape")
        assert all(0 < pane.region.width < 80 for pane in user.bench.panes)


async def test_results_arrive_without_moving_the_cursor(opened, small):
    with Lease(small.folder):
        async with opened(small.folder, (150, 36)) as user:
            await user.select(6)
            new = small.candidate(None, 1, 3)
            small.add(Status(state=State.RUNNING)).flush()
            Live(small.folder).set_activity(Activity(judging=(new,)))
            await user.until(lambda: "└ ◐ #7 writer judging" in user.rows(user.bench.outline))
            await user.sees("1 judging")
            small.add(Judgement(candidate=new, measurement=timed(300, under_floor=True))).flush()
            Live(small.folder).set_activity(Activity())
            await user.until(lambda: "┃ └ ★ #7 writer !2.50×" in user.rows(user.bench.outline))
            assert user.bench.outline.current == ("candidate", 6)
            assert user.bench.results.leaderboard.current == 6


async def test_a_dead_engine_is_not_shown_as_running(opened, small):
    Live(small.folder).set_activity(Activity(judging=(2,)))
    async with opened(small.add(Status(state=State.RUNNING)).flush().folder) as user:
        assert "STOPPED" in user.reads()
        assert "p resume" in user.reads()
        assert "judging" not in user.reads()


async def test_emulated_times_are_labelled_and_never_ranked_with_a_gpu(opened, tmp_path):
    session = Sample(tmp_path / "s", EMULATED, models=("none",))
    session.candidate(timed(10, EMULATED), author="bank")
    async with opened(session.flush().folder, (80, 24)) as user:
        bench = user.bench
        assert all("emulated" in user.reads(pane) for pane in bench.panes)
        notices = " ".join(user.rows(bench.notices))
        assert "OPENAI_API_KEY" in notices
        assert "--device cuda" in notices
        await user.press("escape")
        assert "OPENAI_API_KEY" not in user.reads()
        await user.select(1)
        await user.press("5")
        assert "Nsight Compute needs a GPU." in bench.source.reader.page.text
        assert "tuning search" in user.reads()

        session.add(sample.GPU).candidate(timed(500), author="bank")
        session.flush()
        await user.until(lambda: "┃ ★ #2 bank 1.50×" in user.rows(bench.outline))
        assert "· #1 bank emulated" in user.rows(bench.outline)
        assert "10.0 µs" not in user.reads()


def test_best_so_far_holds_through_a_slower_round(small):
    small.candidate(timed(625), 3, 3)
    figures = progress(SessionView(small.flush().folder))
    assert figures.of_round == {0: 0.6, 1: 1.5, 2: 1.2}
    assert figures.best_so_far == {0: 0.6, 1: 1.5, 2: 1.5}
    assert figures.levels == {"floor": 1.875, "compile": 1}


def test_the_plots_axis_fits_the_kernels_and_points_to_what_is_far():
    figures = Progress({0: 10, 1: 11}, {0: 10, 1: 11}, {"floor": 20, "compile": 1})
    assert 9.5 < figures.limits[0] < 10 and 11 < figures.limits[1] < 11.5
    assert "↑ floor 20.0×  ↓ torch.compile" in figures.legend.plain


async def test_the_tree_by_descent_puts_each_row_under_its_origin(opened, small):
    small.round = 1
    repair = small.call("repair", "Mended.", idea=2, parent=4)
    small.candidate(timed(700), 2, 4, call=repair.id)
    small.candidate(timed(600), 2, 7, author="user")
    async with opened(small.flush().folder, (150, 36)) as user:
        await user.press("*", "L")
        lines = user.reads(user.bench.outline).split("\n")
        assert [line[1:19].rstrip() for line in lines if line.strip()] == [
            "✓ #1 bank softmax/",
            "├ ▾ Keep the row o",
            "│ ├ ✗ #4 writer",
            "│ │ └ ✓ #7 repair",
            "│ │   └ ✓ #8 your",
            "│ ├ ✗ #5 writer",
            "│ └ ✓ #6 writer",
            "▾ Load four floats",
            "✓ #2 writer",
            "★ #3 tuned THREADS",
            "├ ○ Use a cluster",
            "└ ○ Prefetch the n",
        ]
        assert user.bench.outline.current == ("candidate", 3)
        await user.press("-")
        assert "#4" not in user.reads(user.bench.outline)
        assert user.bench.outline.current == ("candidate", 3)


def test_the_running_order_and_sums_match_the_stores(tmp_path):
    session = sample.large(tmp_path / "s", 40)
    view = SessionView(session.folder)
    call = session.call("code", "paid for")
    repriced = call.model_copy(update={"usage": Usage(input_tokens=7, usd=None)})
    for record in (
        Judgement(candidate=view.ranking.order[3], measurement=sample.WRONG),
        Judgement(candidate=view.ranking.order[5], measurement=timed(410)),
        Judgement(candidate=view.ranking.order[7], measurement=timed(409)),
        repriced,
        EMULATED,
        sample.GPU,
    ):
        session.add(record).flush()
        assert view.poll()
        ranking = view.session.ranking()
        assert view.ranking.order == [candidate.id for candidate in ranking]
        assert view.usage == view.session.usage
        for number in view.rounds:
            fastest = next((c.id for c in ranking if c.round == number), None)
            assert view.fastest(Item("round", number)) == fastest


async def test_the_wheel_and_the_scroll_bar(opened, small):
    async with opened(small.folder) as user:
        reader = user.bench.source.reader
        await user.press("*")
        await user.pilot._post_mouse_events([MouseScrollDown], reader, (5, 5))
        await user.until(lambda: user.rows(reader)[1].startswith("4 requires"))
        await user.pilot.click(reader, (reader.size.width - 1, reader.size.height - 1))
        await user.sees("result[at] = packs[u];")


async def test_an_older_judges_verdicts_are_labelled(opened):
    async with opened(bundled_examples() / "layernorm-mailbox") as user:
        await user.sees("An older judge gave these verdicts")
        await user.sees("· older judge")
