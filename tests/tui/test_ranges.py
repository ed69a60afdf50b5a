from tests.tui.ranged import ranged
from tests.tui.sample import GPU, WRONG, Sample, timed


async def test_a_small_screen_shows_the_mark_each_size_and_replays(opened, tmp_path):
    async with opened(ranged(tmp_path / "s"), size=(80, 24)) as user:
        results, source = user.bench.results, user.bench.source
        assert "★ 50.0 µs geomean · 1.60× your baseline" in user.reads()
        assert "beat 80.0 µs · round 1/5 · engine off" in user.reads()
        assert user.rows(results)[:2] == [
            "id geomean▴ speed-up idea",
            "floor 10.0 µs 8.00× the GPU's floor",
        ]
        await user.press("4", "v")
        assert "time 10.0 µs 25.0 µs 500 µs" in user.rows(source)
        assert "compile 20.0 µs 50.0 µs 1000 µs 100 µs" in user.rows(results)
        page = " ".join(source.reader.page.text.split())
        for fact in (
            "graph 4.0 µs vs eager 3.00×",
            "once 77.0 µs",
            "given 3.0e-07 ≤ 1.0e-05 at 64",
        ):
            assert fact in page

        await user.click_on("baseline", results)
        assert "time 16.0 µs 40.0 µs 800 µs" in user.rows(source)
        await user.press("1")
        assert "from fused import ModelNew" in user.rows(source)
        await user.press("v", "*")
        assert user.rows(source)[0].startswith("#2 ★ best")
        assert "baseline 8.0 µs mine.py" in user.rows(results)


async def test_a_wrong_baseline_says_why_and_another_can_be_chosen(opened, tmp_path):
    (tmp_path / "better.py").write_text("class ModelNew: ...\nraise SystemExit\n")
    async with opened(ranged(tmp_path / "s", WRONG)) as user:
        assert "mine.py is not the time to beat. wrong: On input +1000" in user.reads()
        assert "× your baseline" not in user.reads()
        await user.type("=better")
        await user.press("enter")
        await user.sees("baseline: queued")
        assert user.session.baseline.main == "better.py"


async def test_a_launch_bound_problem_sets_replays_beside_torchs(opened, tmp_path):
    replays = {"graph_baselines_us": {"eager": 300}}
    sample = Sample(tmp_path / "s", GPU.model_copy(update={"launch_bound": True, **replays}))
    measurement = timed(200, graph_us=150, **replays)
    sample.candidate(measurement, author="bank", name="loop")
    async with opened(sample.flush().folder) as user:
        await user.press("v")
        assert "launch-bound" in user.reads()
        assert user.rows(user.bench.results)[1:] == [
            "eager 300 µs 1.00× eager torch",
            "★ #1 150 µs 2.00× loop",
        ]
