"""One kernel for two dynamic sizes under a bound."""

import math

import pytest

from kerneltui.plan import sizes
from kerneltui.records.errors import UserError
from kerneltui.records.sizes import Dynamic, Point, Range
from tests.judge.test_dynamic import kernel

RANGES = Dynamic(
    ranges=[Range(name="batch", low=1, high=32), Range(name="tokens", low=1, high=64)],
    bounds=["batch * tokens <= 512"],
    timed=[(1, 64), (32, 16)],
    weights=[1, 3],
)
SIZES = "batch, tokens = 2, 3"
BATCH, TOKENS = "(y.shape[0] - 1)", "(x.shape[0] // (y.shape[0] - 1))"


@pytest.fixture
def doubling(problem):
    inputs = "torch.rand(batch * tokens, 8), torch.rand(batch + 1)"
    return problem("2 * x", inputs, extra=SIZES, dynamic=RANGES)


def test_it_is_checked_at_few_points_and_ranked_by_the_weighted_mean(judged, doubling):
    setup, result = judged(doubling, kernel(f"{TOKENS} < 21", f"{TOKENS} >= 21"))
    assert result.verdict == "ok", result.reason
    checked = {trial.size for trial in result.trials}
    assert {(1, 1), (32, 1), (1, 64), (8, 64), (32, 16), (3, 3), (1, 20), (1, 21)} <= checked
    assert all(map(RANGES.holds, checked)) and len(checked) < 30
    assert [(size.size, size.bytes) for size in setup.sizes] == [((1, 64), 4096), ((32, 16), 32768)]
    for overall, (light, heavy) in (
        (result.time_us, [size.timing.median_us for size in result.sizes]),
        (setup.baselines_us["eager"], [size.baselines_us["eager"] for size in setup.sizes]),
    ):
        assert overall == pytest.approx(math.pow(light * heavy**3, 1 / 4))


def test_a_fault_at_a_corner_or_between_two_whens_names_its_point(judged, doubling, monkeypatch):
    monkeypatch.setattr(sizes, "random_sizes", lambda dynamic: [])
    cases = {
        kernel(f"{BATCH} < 7", f"{BATCH} > 7"): "with batch=7, ",
        kernel(f"not (17 < {BATCH} < 20 and 21 < {TOKENS} < 25)"): "with batch=1",
        kernel("x.shape[0] < 100", "x.shape[0] > 101"): "with batch=",
        kernel(grid=f"x.shape[0] - ({BATCH} == 8 and {TOKENS} == 64)"): "batch=8, tokens=64, ",
    }
    _, *results = judged(doubling, *cases)
    for result, words in zip(results, cases.values(), strict=True):
        assert result.verdict == "wrong" and words in result.reason, result.reason


def test_nothing_is_asked_of_a_kernel_beyond_the_bound(judged, doubling):
    _, result = judged(doubling, kernel(head='requires = ["x.shape[0] <= 512"]'))
    assert result.verdict == "ok", result.reason


def test_a_point_at_which_a_formula_fails_is_the_problems_fault(judged, problem, monkeypatch):
    monkeypatch.setattr(sizes, "random_sizes", lambda dynamic: [Point((5, 46))])
    inputs = "torch.rand(batch * tokens + (1 if tokens == 46 else 0), 8), torch.rand(batch + 1)"
    with pytest.raises(UserError, match=r"With batch=5, tokens=46, x has the shape \[231, 8\]"):
        judged(problem("2 * x", inputs, extra=SIZES, dynamic=RANGES), kernel())


def test_a_problem_that_needs_values_is_traced_on_the_device(judged_on_each, problem):
    inputs = "torch.rand(batch * tokens, 8), torch.rand(batch + 1)"
    looking = problem("(2 * x, y.sum().item())[0]", inputs, extra=SIZES, dynamic=RANGES)
    split, gap = (kernel(f"{BATCH} < 7", f"{BATCH} {sign} 7") for sign in (">=", ">"))
    _, right, wrong = judged_on_each(looking, split, gap)
    assert right.verdict == "ok" and len(right.sizes) == 2, right.reason
    assert wrong.verdict == "wrong" and "with batch=7, " in wrong.reason, wrong.reason
