"""One kernel for a range of sizes."""

import statistics

import pytest

from kerneltui.plan import sizes
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Precision
from kerneltui.records.sizes import Dynamic, Point

RANGE = Dynamic(name="rows", low=1, high=64, timed=(1, 8, 64))
LAUNCH = """
[[launch]]
kernel = "run"
when = "%s"
grid = ["%s"]
block = [8]
args = ["x", "out", "x.shape[0]"]
"""
KERNEL = """
__global__ void run(const float* x, float* out, int rows) {
  int i = blockIdx.x * 8 + threadIdx.x;
  out[i] = %s;
}"""


def kernel(*whens, grid="x.shape[0]", value="2 * x[i]", head=""):
    launches = "".join(LAUNCH % (when, grid) for when in whens or ["1"])
    return f"/* plan\n{head}{launches}*/{KERNEL % value}"


@pytest.fixture
def doubling(problem):
    return problem("2 * x", "torch.rand(rows, 8)", extra="rows = 5", dynamic=RANGE)


def test_a_right_kernel_is_checked_over_the_range_and_ranked_by_the_mean(
    judged, doubling, solution
):
    split = kernel("x.shape[0] < 21", "x.shape[0] >= 21")
    setup, result, mine = judged(doubling, split, solution("x + x"))
    assert (result.verdict, mine.verdict) == ("ok", "ok"), result.reason + mine.reason
    assert {1, 3, 8, 9, 20, 21, 63, 64} <= {trial.size.plain for trial in result.trials}
    assert [(size.size.plain, size.bytes) for size in setup.sizes] == [
        (1, 64),
        (8, 512),
        (64, 4096),
    ]
    for measured in (result, mine):
        assert [size.size.plain for size in measured.sizes] == [1, 8, 64]
        ratios = [size.baselines_us["eager"] / size.timing.median_us for size in measured.sizes]
        assert measured.speedup == pytest.approx(statistics.geometric_mean(ratios))


def test_each_way_to_serve_only_some_sizes_fails_and_names_the_size(judged, doubling, monkeypatch):
    monkeypatch.setattr(sizes, "random_sizes", lambda dynamic: [Point([46])])
    cases = {
        kernel(grid="max(1, x.shape[0] // 8 * 8)"): ("wrong", "with rows=3, "),
        kernel("x.shape[0] < 37", "x.shape[0] > 37"): ("wrong", "with rows=37, "),
        kernel(value="rows == 46 ? 0 : 2 * x[i]"): ("wrong", "with rows=46, "),
        kernel(grid="max(x.shape[0], 2)"): ("wrong", "with rows=1, "),
        kernel(head='requires = ["x.shape[0] % 8 == 0"]'): ("plan_error", "with rows=1, "),
        kernel(head='[define]\nROWS = "x.shape[0]"'): ("plan_error", "ROWS"),
    }
    _, *results = judged(doubling, *cases)
    for result, (verdict, words) in zip(results, cases.values(), strict=True):
        assert result.verdict == verdict and words in result.reason, result.reason


def test_random_sizes_are_fresh_and_within_the_range():
    wide = Dynamic(name="rows", low=5, high=10**6, timed=(5,))
    drawn = [size for _ in range(100) for (size,) in sizes.random_sizes(wide)]
    assert len(set(drawn)) > 200
    assert 5 <= min(drawn) < 100 and 10**5 < max(drawn) <= 10**6


def test_a_mask_of_one_element_stays_a_mask(judged, problem, solution):
    inputs = "torch.rand(rows, 8), (torch.arange(rows) % 2 == 0).float()"
    masked = problem("x * y[:, None]", inputs, extra="rows = 5", dynamic=RANGE)
    _, result = judged(masked, solution("torch.where(y[:, None] > 0, x, 0)"))
    assert result.verdict == "ok", result.reason


def test_packed_weights_are_drawn_afresh(judged, problem, solution):
    packed = "self.register_buffer('codes', torch.randint(16, (64,), dtype=torch.uint8))"
    follows = solution("x * self.codes", packed)
    remembers = solution(
        "x * torch.tensor(self.seen)", f"{packed}; self.seen = self.codes.tolist()"
    )
    _, right, wrong = judged(problem("x * self.codes", init=packed), follows, remembers)
    assert (right.verdict, wrong.verdict) == ("ok", "wrong"), right.reason


def test_a_launch_for_the_middle_of_the_range_gets_every_kind_of_input(judged, doubling):
    middle = "20 < x.shape[0] < 30"
    overflows = "20 < rows && rows < 30 && x[i] > 65504 ? INFINITY : 2 * x[i]"
    _, result = judged(doubling, kernel(middle, f"not {middle}", value=overflows))
    assert result.verdict == "wrong" and "1e5" in result.reason, result.reason


def test_a_maximum_meets_its_extremes_at_odd_sizes_too(judged, problem, solution):
    maximum = problem("x.amax(0)", "torch.rand(rows, 64)", extra="rows = 5", dynamic=RANGE)
    _, result = judged(maximum, solution("x.max(0).values"))
    assert ("extremes last", 63) in {(trial.kind, *trial.size) for trial in result.trials}


@pytest.mark.filterwarnings("ignore:var")
@pytest.mark.parametrize("precision", [None, Precision.PAPER])
def test_a_size_with_no_answer_is_named_and_condemns_nobody(judged, problem, solution, precision):
    few = Dynamic(name="rows", low=1, high=2, timed=(1, 2))
    variance = problem("x.var(0)", "torch.rand(rows, 64)", extra="rows = 5", dynamic=few)
    _, result = judged(variance, solution("x.var(0)"), precision=precision)
    assert result.verdict == "ok", result.reason
    assert "nothing was checked with rows=1, because the reference gives NaN" in result.warnings


def test_an_index_beyond_a_small_size_is_the_problems_fault(judged, problem):
    inputs = "torch.rand(rows, 8), torch.randint(1, 9, (4,))"
    with pytest.raises(UserError, match=r"With rows=1: op\.py, line 9.*start the range higher"):
        judged(problem("x[y]", inputs, extra="rows = 5", dynamic=RANGE))
