import pytest

from kerneltui.problem.reference import Reference


@pytest.mark.parametrize(
    ("reference", "causes"),
    [
        ({"forward": "x * 0"}, ["constant"]),
        (
            {
                "forward": "x[:, :1].softmax(1) * self.w",
                "init": "self.w = nn.Parameter(torch.ones(1))",
            },
            ["constant"],
        ),
        ({"forward": "F.layer_norm(x, [64]).mean(1)"}, ["constant"]),
        ({"forward": "x + torch.randn_like(x)"}, ["random", "randn", "inputs of forward"]),
        ({"forward": "F.dropout(x, 0.1)"}, ["random"]),
        ({"forward": "x + (x > 500) * torch.randn_like(x)"}, ["random"]),
        ({"forward": "self.d(x)", "init": "self.d = nn.Dropout(0.1)"}, ["Dropout (d)", "--eval"]),
        ({"forward": "(-x.abs() - 1).log()"}, ["never finite"]),
        ({"forward": "x.abs() / 0"}, ["never finite"]),
        ({"forward": "(x + 1e13) - 1e13"}, ["rounding error"]),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(judged, problem, solution, reference, causes):
    setup, result = judged(problem(**reference), solution("x"))
    assert setup.fault == result.verdict == "bad_problem"
    assert all(cause in result.reason for cause in causes), result.reason


@pytest.mark.parametrize(
    "reference",
    [
        {"forward": "self.d(x)", "init": "self.d = nn.Dropout(0.0)"},
        {"forward": "(-x).relu()"},
        {"forward": "x * self.gate", "init": "self.gate = nn.Parameter(torch.zeros(1))"},
        {"forward": "self.bn(x)", "init": "self.bn = nn.BatchNorm1d(64)"},
        {"forward": "self.h = (x + self.h).tanh(); self.h", "init": "self.h = torch.zeros(16, 64)"},
        {"forward": "self.rnn(x)[0]", "init": "self.rnn = nn.LSTM(64, 8)"},
        {
            "forward": "self.e(x)",
            "inputs": "torch.randint(9, (30,))",
            "init": "self.e = nn.Embedding(9, 4)",
        },
        {"forward": "x.T"},
        {"forward": "x.view(torch.int32) & 255"},
    ],
    ids=[
        "no dropout",
        "zero as given",
        "zero as built",
        "statistics",
        "state",
        "lstm",
        "integer input",
        "view",
        "bits",
    ],
)
def test_an_odd_problem_passes_itself(judged, problem, solution, reference):
    itself = solution(reference["forward"], reference.get("init", ""))
    setup, result = judged(problem(**reference), itself)
    assert result.verdict == "ok", result.reason
    assert setup.baselines_us["eager"] > 0


@pytest.mark.parametrize("forward", ["x.relu()", "x[:4].relu()"])
def test_a_large_problem_waits_for_a_gpu(judged, problem, forward):
    (setup,) = judged(problem(forward, "torch.rand(2**30)"))
    assert setup.fault == "needs_gpu"
    assert "--set" in setup.reason


def test_an_operator_that_the_cpu_lacks_waits_for_a_gpu(judged, problem):
    (setup,) = judged(problem("F.avg_pool3d(x, 2)", "torch.rand(1, 4, 4, 4).half()"))
    assert setup.fault == "needs_gpu"
    assert "Half" in setup.reason and "Mend" not in setup.reason


def test_emulator_shapes_apply_under_the_users_own(judged, problem):
    shapes = "rows = cols = 2**20\nEMULATOR_SHAPES = {'rows': 3, 'cols': 5}"
    (setup,) = judged(
        problem("x.relu()", "torch.rand(rows, cols)", extra=shapes, overrides={"cols": "7"})
    )
    assert setup.problem.inputs[0].shape == (3, 7)


def test_too_little_memory_is_nobodys_fault(judged, problem, solution, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(Reference, "truth", exhausted)
    _, result = judged(problem("x.relu()"), solution("x.relu()"))
    assert result.verdict == "unjudged"
    assert "--set" in result.reason


def test_the_key_changes_with_shapes_and_precision(judged, problem):
    sized = {"forward": "x.relu()", "inputs": "torch.rand(n)", "extra": "n = 8"}
    keys = [
        judged(problem(**sized))[0].key,
        judged(problem(**sized, overrides={"n": "9"}))[0].key,
        judged(problem(**sized), precision="bf16")[0].key,
    ]
    assert len(set(keys)) == 3
    assert judged(problem(**sized))[0].key == keys[0]


@pytest.mark.parametrize(
    ("forward", "right", "wrong"),
    [
        ("(x > 0) * (x + 1)", "torch.where(x <= 0, 0, x + 1)", "(x >= 0) * (x + 1)"),
        ("x[:8] > 2 * x[8:]", "2 * x[8:] < x[:8]", "x[:8] >= 2 * x[8:]"),
        ("x.sign()", "(x > 0).float() - (x < 0).float()", "torch.ones_like(x).copysign(x)"),
    ],
)
def test_a_comparison_is_tried_on_exact_zeros(judged, problem, solution, forward, right, wrong):
    _, passed, failed = judged(problem(forward), solution(right), solution(wrong))
    assert passed.verdict == "ok", passed.reason
    assert failed.verdict == "wrong" and "with zeros" in failed.reason, failed.reason
