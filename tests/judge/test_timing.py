import itertools
import random

import pytest

from kerneltui.judge.timing import USUAL, _is_enough, summarise


def two_groups(rng, slow_share, count):
    """As a convolution's single calls fall on an H200."""
    return [rng.gauss(107.2 if rng.random() < slow_share else 103.4, 0.7) for _ in range(count)]


def test_the_interval_ignores_outliers():
    timing = summarise([5000, *range(101, 140)])
    assert (timing.median_us, timing.low_us, timing.high_us) == (121.5, 112.5, 130.5)
    assert timing.samples == 40


@pytest.mark.parametrize("count", [3, 11, 12, 13, 20])
def test_one_stalled_call_does_not_move_the_time(count):
    for place in range(count):
        times = [100.0] * count
        times[place] = 5000
        assert summarise(times).median_us == 100


@pytest.mark.parametrize("count", [20, 21, 199])
def test_a_time_that_follows_the_order_of_the_turns_reads_the_same_whichever_came_first(count):
    for turns in ((100.0, 102.0), (102.0, 100.0)):
        assert summarise(list(itertools.islice(itertools.cycle(turns), count))).median_us == 101


def test_calls_in_two_groups_of_about_equal_size_give_a_steady_time():
    rng = random.Random(0)
    times = [summarise(two_groups(rng, rng.uniform(0.4, 0.6), 180)).median_us for _ in range(401)]
    within = sum(abs(before / after - 1) <= 0.01 for before, after in itertools.pairwise(times))
    assert within >= 0.98 * 400


@pytest.mark.parametrize("count", [12, 20, 60, 200])
def test_the_interval_holds_the_true_time_in_about_19_of_20(count):
    rng = random.Random(count)
    timings = [summarise(two_groups(rng, 0.5, count)) for _ in range(2000)]
    held = sum(timing.low_us <= 105.3 <= timing.high_us for timing in timings)
    assert 0.93 <= held / 2000 <= 0.99


def test_a_difference_within_the_noise_is_a_tie():
    slow, near, fast = (summarise([t + step for step in range(11)]) for t in (1000, 997, 900))
    assert not near.beats(slow) and not slow.beats(near)
    assert fast.beats(slow)


@pytest.mark.parametrize(("own", "ends"), [([90, 91, 92], True), ([90, 91, 99], False)])
def test_the_first_timing_of_a_clear_new_best_ends_early(own, ends):
    best = summarise([100, 101, 102])
    assert _is_enough({"own": own, "eager": [500] * 3}, USUAL, 0, best) is ends
