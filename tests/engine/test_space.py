from kerneltui.engine.tuning import Space, parse_assignments, tune
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.source import with_defaults
from tests.engine.standins import H100, INFO, PROBLEM, TUNABLE, kernel

LADDER = kernel(plan="[tune]\nTILE = [32, 8, 16, 64, 128]")


def test_the_next_move_follows_the_timings():
    for faster, slower, expected in ((64, 16, 128), (16, 64, 8)):
        space = Space(LADDER, INFO, H100)
        for tile, time_us in ((32, 100), (faster, 80), (slower, 130)):
            space.record({"TILE": tile}, time_us)
        assert space.next_move({}) == {"TILE": expected}


def test_values_that_must_change_together_are_reached():
    source = kernel(plan='requires = ["A == B"]\n[tune]\nA = [1, 2]\nB = [1, 2]')
    space = Space(source, INFO, H100)
    space.take({})
    assert space.next_move({}) == {"A": 2, "B": 2}


def test_assignments_are_read_from_prose():
    text = "Try TILE=8, then FAST = true and SCALE=-0.5. On reflection TILE=16."
    assert parse_assignments(text) == {"TILE": 16, "FAST": True, "SCALE": -0.5}


def test_a_saved_file_defaults_to_its_tuned_values():
    plan = parse_plan(with_defaults(kernel(plan=TUNABLE), {"THREADS": 256})[0])
    assert plan.tune == {"THREADS": [256, 64, 128], "STEP": [1, 2, 8]}


async def test_the_tuner_keeps_its_budget_and_skips_what_it_cannot_tune(gpu_box):
    judge = gpu_box(PROBLEM, "auto", None)
    assert await tune(judge, kernel(plan=TUNABLE), INFO, H100, 0, {"STEP": 8}) == {"STEP": 8}
    assert await tune(judge, "no plan", INFO, H100, 60) == {}
    assert gpu_box.asked == []
