import pytest

from kerneltui.records.problem import PythonSource

TWO_LAYERS = "self.a, self.b, self.ln = nn.Linear(64, 64), nn.Linear(64, 64), nn.LayerNorm(64)"


@pytest.mark.parametrize(
    ("init", "forward"),
    [
        (
            "self.net = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64), nn.LayerNorm(64))",
            "self.net(x)",
        ),
        (
            "self.ln, self.b, self.a = nn.LayerNorm(64), nn.Linear(64, 64), nn.Linear(64, 64)",
            "self.ln(self.b(self.a(x)))",
        ),
        (
            "p, q = nn.Linear(64, 64), nn.Linear(64, 64); self.second = q; self.c = p.bias; "
            "self.w = nn.Parameter(p.weight.T.contiguous()); "
            "self.beta = nn.Parameter(torch.zeros(64)); "
            "self.gamma = nn.Parameter(torch.ones(1, 64))",
            "F.layer_norm(self.second(x @ self.w + self.c), [64]) * self.gamma + self.beta",
        ),
    ],
    ids=["renamed", "built in another order", "transposed, reshaped and reordered"],
)
def test_its_weights_follow_the_references(judged, problem, solution, init, forward):
    reference = problem("self.ln(self.b(self.a(x)))", init=TWO_LAYERS)
    _, result = judged(reference, solution(forward, init))
    assert result.verdict == "ok", result.reason
    assert any("trusted" in warning for warning in result.warnings)


def test_a_weight_that_it_lacks_is_named(judged, problem, solution):
    reference = problem("self.ln(x)", init="self.ln = nn.LayerNorm(64)")
    _, result = judged(reference, solution("F.layer_norm(x, [64])"))
    assert result.verdict == "wrong"
    assert "self.ln.weight" in result.warnings[-1]


@pytest.mark.parametrize(
    ("forward", "extra", "verdict", "cause"),
    [
        ("x.relu_()", "", "wrong", "changed x["),
        ("x.relu().double()", "", "wrong", "float64"),
        ("x.relu().flatten()", "", "wrong", "[1024]"),
        ("None", "", "wrong", "expected"),
        ("torch.empty_like(x)", "", "wrong", "out["),
        ("x.rleu()", "", "crash", "mine.py, line 9, raised AttributeError"),
        ("x", "1 / 0", "compile_error", "ZeroDivisionError"),
        ("x", "import triton", "needs_gpu", "GPU"),
    ],
)
def test_its_faults_get_verdicts(judged, problem, solution, forward, extra, verdict, cause):
    _, result = judged(problem("x.relu()"), solution(forward, extra=extra))
    assert result.verdict == verdict
    assert cause in result.reason


def test_a_file_without_modelnew_says_so(judged, problem):
    _, result = judged(problem("x.relu()"), PythonSource(main="a.py", files={"a.py": ""}))
    assert (result.verdict, "no ModelNew" in result.reason) == ("compile_error", True)


def test_a_solution_gets_its_own_neighbour_of_the_same_name(judged, problem, solution):
    def beside(source, helpers):
        return source.model_copy(update={"files": source.files | {"op_helpers.py": helpers}})

    slow = beside(problem("slow(x)", extra="from op_helpers import slow"), "slow = lambda x: x * 2")
    fast = beside(
        solution("fast(x)", extra="from op_helpers import fast"), "fast = lambda x: x + x"
    )
    _, result = judged(slow, fast)
    assert result.verdict == "ok", result.reason


def test_a_solution_that_imports_the_problem_sees_what_was_set(judged, problem, solution):
    narrow = problem(
        "x * width", "torch.rand(width)", extra="width = 64", overrides={"width": "40"}
    )
    mine = solution("x * op.width", extra="import op")
    _, result = judged(narrow, mine.model_copy(update={"files": mine.files | narrow.files}))
    assert result.verdict == "ok", result.reason
