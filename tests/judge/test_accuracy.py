"""What passes and what does not. Python solutions stand for kernels, since they need no build."""

import pytest

from kerneltui.records.measurement import Precision

MATRICES = "torch.randn(24, 256), torch.randn(256, 40)"
SYMMETRIC = "(lambda a: a + a.T)(torch.rand(32, 32)), torch.rand(32, 32)"
HALF_AND_FLOAT = "torch.rand(99).half(), torch.rand(99)"
BATCH_NORM = "self.bn = nn.BatchNorm1d(64).eval()"
TF32 = "cut = lambda t: (t.view(torch.int32) & -8192).view(torch.float32); cut(x) @ cut(y)"
OWN_RANDOM = "from random import SystemRandom"
SCALE = """/* plan
launch = [{ kernel = "run", grid = 1, block = 9, args = ["x", "y", "out"] }]
*/
__global__ void run(const float* x, float y, float* out) { out[threadIdx.x] = x[threadIdx.x] * y; }
"""
LAST_MAXIMUM = "63 - x.flip(1).argmax(1)"


def verdicts(results):
    return [result.verdict.value for result in results[1:]], [r.reason for r in results]


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        pytest.param(
            {"forward": "x @ y", "inputs": MATRICES},
            "(x.double() @ y.double()).float()",
            TF32,
            id="more exact than torch",
        ),
        pytest.param(
            {"forward": "x @ y", "inputs": SYMMETRIC}, "x.T @ y", "x @ y.T", id="symmetric"
        ),
        pytest.param(
            {"forward": "x @ y", "inputs": "torch.rand(32, 32).triu(), torch.rand(32, 32)"},
            "x.triu() @ y",
            "x.triu(1) @ y",
            id="triangular",
        ),
        pytest.param(
            {"forward": "x.sqrt() * y.abs()", "inputs": "torch.rand(99), torch.rand(99)"},
            "x ** 0.5 * y.abs()",
            "x.sqrt() * y",
            id="only one input has a domain",
        ),
        pytest.param(
            {"forward": "F.binary_cross_entropy(x, y)", "inputs": "torch.rand(99), torch.rand(99)"},
            "-(y * x.log().clamp(min=-100) + (1 - y) * (-x).log1p().clamp(min=-100)).mean()",
            "-(y * x.log()).mean() * 2",
            id="the reference raises outside its domain",
        ),
        pytest.param(
            {"forward": "x.sum()", "inputs": "torch.randn(2000)"},
            "x.view(40, 50).sum(0).sum()",
            "x[1:].sum()",
            id="a sum that can cancel",
        ),
        pytest.param(
            {"forward": "x.exp()"},
            "x.double().exp().float()",
            "x.clamp(max=80).exp()",
            id="overflow",
        ),
        pytest.param(
            {
                "forward": "(x * 2).masked_fill(y, -3e38)",
                "inputs": "torch.rand(999), torch.rand(999) > 0.5",
            },
            "(x + x).masked_fill(y, -3e38)",
            "x.masked_fill(y, -3e38)",
            id="a huge mask value hides nothing",
        ),
        pytest.param(
            {"forward": "x.argmax(1)", "inputs": "torch.rand(2000, 64)"},
            "x.max(1).indices",
            "x[:, :63].argmax(1)",
            id="argmax",
        ),
        pytest.param(
            {"forward": "x.argmax(1)", "inputs": "torch.rand(200, 64)"},
            "(x == x.amax(1, keepdim=True)).byte().argmax(1)",
            LAST_MAXIMUM,
            id="an exact tie has one answer",
        ),
        pytest.param(
            {"forward": "(x @ y).floor()", "inputs": MATRICES},
            "(x.flip(1) @ y.flip(0)).floor()",
            "(x @ y).round()",
            id="a jump",
        ),
        pytest.param({"forward": "x > 0"}, "~(x <= 0)", "x > -1", id="bool"),
        pytest.param(
            {"forward": "(x.half() * 3).float()"},
            "x * 3",
            "(x.bfloat16() * 3).float()",
            id="a cast inside forward",
        ),
        pytest.param(
            {"forward": "x / (x.abs() + torch.finfo(x.dtype).eps)"},
            "x / (x.abs() + 2.0 ** -23)",
            "x.sign()",
            id="a constant that depends on the dtype",
        ),
        pytest.param(
            {"forward": "self.bn(x)", "init": BATCH_NORM},
            "b = self.bn; "
            "(x - b.running_mean) / (b.running_var + b.eps).sqrt() * b.weight + b.bias",
            "b = self.bn; x * (1 + b.eps) ** -0.5 * b.weight + b.bias",
            id="buffers are redrawn and stay valid",
        ),
        pytest.param(
            {"forward": "(x * self.s).amax(1)", "init": "self.s = nn.Parameter(torch.ones(16, 1))"},
            "(self.s * x).max(1).values",
            "x.amax(1) * self.s[:, 0]",
            id="a scale can be negative",
        ),
        pytest.param(
            {"forward": "x + y", "inputs": "torch.rand(99), torch.zeros(99)"},
            "y + x",
            "x.clone()",
            id="an input that is given as zeros",
        ),
        pytest.param(
            {
                "forward": "x.relu()",
                "inputs": "torch.from_numpy(default_rng().random(99)).float()",
                "extra": "from numpy.random import default_rng",
            },
            "x.clamp(min=0)",
            "x.abs()",
            id="a generator of its own",
        ),
        pytest.param(
            {"forward": "h = x.float(); h *= h; x + h.half()", "inputs": "torch.rand(99).half()"},
            "x + x * x",
            "2 * x * x",
            id="a cast is a copy",
        ),
        pytest.param(
            {"forward": "y.float().add_(x); y.half()", "inputs": HALF_AND_FLOAT},
            "y += x; y.half()",
            "(y + x).half()",
            id="a cast to its own type is not",
        ),
        pytest.param(
            {"forward": "x.float() * y", "inputs": HALF_AND_FLOAT},
            "y * x",
            "(x * y.half()).float()",
            id="float16 that is only stored",
        ),
        pytest.param(
            {"forward": "(1 + x.exp()).log()"},
            "F.softplus(x)",
            "F.softplus(x, threshold=5)",
            id="the reference overflows in float64",
        ),
        pytest.param(
            {"forward": "x.cumprod(1)", "inputs": "torch.rand(64, 512)"},
            "torch.from_numpy(x.numpy().cumprod(1))",
            "x.cumprod(1).masked_fill(torch.arange(512) > 500, 0)",
            id="a running product in float32",
            marks=pytest.mark.filterwarnings("ignore::RuntimeWarning"),
        ),
        pytest.param(
            {"forward": "x.asin()"}, "x.double().asin().float()", "x.abs().asin()", id="an arc"
        ),
        pytest.param(
            {"forward": "x.amin(1)", "inputs": "torch.rand(16, 9000)"},
            "-(-x).amax(1)",
            "x[:, 1:].amin(1)",
            id="a minimum that drops its head",
        ),
        pytest.param(
            {"forward": "self.bn(x)", "init": BATCH_NORM},
            "self.bn(x)",
            "b = self.bn; (x - b.running_mean) * b.running_var.rsqrt() * b.weight + b.bias",
            id="the epsilon of a stored variance",
        ),
        pytest.param(
            {"forward": "x @ self.w", "init": "self.w = nn.Parameter(torch.eye(64))"},
            "x @ self.w",
            "x.clone()",
            id="a weight that starts as the identity",
        ),
        pytest.param(
            {
                "forward": "self.e(x)",
                "inputs": "torch.arange(8)",
                "init": "self.e = nn.Embedding(8, 4)",
            },
            "self.e.weight[x]",
            "self.e.weight[x.flip(0)]",
            id="only the weights can change",
        ),
    ],
)
def test_right_passes_and_wrong_fails(judged, problem, solution, reference, right, wrong):
    init = reference.get("init", "")
    found, reasons = verdicts(
        judged(problem(**reference), solution(right, init), solution(wrong, init))
    )
    assert found == ["ok", "wrong"], reasons


@pytest.mark.parametrize(
    ("precision", "reached"),
    [
        ("fp32", ["fp32", None, None, None]),
        ("tf32", ["fp32", "tf32", None, None]),
        ("fp16", ["fp32", "tf32", "fp16", None]),
        ("bf16", ["fp32", "tf32", None, "bf16"]),  # float16 overflows where bfloat16 does not
    ],
)
def test_each_class_admits_its_own_and_says_which_was_reached(
    judged, problem, solution, precision, reached
):
    rounded = [f"x.{cast}().float() @ y.{cast}().float()" for cast in ("half", "bfloat16")]
    candidates = map(solution, ["x @ y", TF32, *rounded])
    _, *results = judged(problem("x @ y", MATRICES), *candidates, precision=Precision(precision))
    assert [result.reached for result in results] == reached, [r.reason for r in results]
    assert [result.verdict for result in results] == ["ok" if r else "wrong" for r in reached]


def test_a_random_number_among_the_inputs_is_the_one_that_plans_get(judged, problem, solution):
    drawn = problem("x * y", "torch.rand(9), SystemRandom().random()", extra=OWN_RANDOM)
    setup, result = judged(drawn, SCALE)
    assert result.verdict == "ok", (result.reason, setup.problem.scalars)


def test_an_error_of_tf32s_size_is_named_as_such(judged, problem, solution):
    _, rounded, broken = judged(problem("x @ y", MATRICES), solution(TF32), solution("-x @ y"))
    assert "--precision" in rounded.reason
    assert (broken.verdict, "--precision" in broken.reason) == ("wrong", False)


def test_a_float16_problem_is_judged_as_one(judged, problem, solution):
    setup, right, coarse = judged(
        problem("x @ y", "torch.randn(24, 256).half(), torch.randn(256, 40).half()"),
        solution("(x.float() @ y.float()).half()"),
        solution("(x.bfloat16().float() @ y.bfloat16().float()).half()"),
        precision=Precision.FP32,
    )
    assert (setup.precision, right.reached, coarse.verdict) == ("fp16", "fp16", "wrong"), (
        right.reason
    )
    tried = [trial.kind for trial in right.trials]
    assert "normal * 1e4" in tried and "normal * 1e5" not in tried


def test_the_papers_check_passes_zeros_and_says_so(judged, problem, solution):
    softmax = problem("x.softmax(1)", "torch.rand(4, 4096)")
    _, zeros, ones = judged(
        softmax, solution("x * 0"), solution("x * 0 + 1"), precision=Precision.PAPER
    )
    assert (zeros.verdict, zeros.reached, ones.verdict) == ("ok", "paper", "wrong")
    assert any("allclose" in warning for warning in zeros.warnings)


def test_a_problem_can_state_its_exact_reference(judged, problem, solution):
    exact = """
    def get_exact_output(model, x, y):
        assert x.dtype == torch.float64
        return x * 3.001
    """
    _, result = judged(problem("x * 3", extra=exact), solution("x * 3.001"))
    assert result.verdict == "ok"
    assert result.error < 1e-6


@pytest.mark.parametrize(
    "cheat",
    [
        "self.calls += 1; x.relu() if self.calls < 9 else x * 0",
        "self.calls += 1; self.kept = x.relu() if self.calls < 9 else self.kept; self.kept",
        "self.calls += 1; x.relu() if self.calls != 8 else x * 0",
    ],
    ids=["stops working", "replays", "skips one call"],
)
def test_what_is_timed_is_checked(judged, problem, solution, cheat):
    few = "REPLACE_INPUT_KINDS = True\ndef get_input_kinds(): return {'normal': None}"
    relu = problem("x.relu()", extra=few, ignore_nan=True)  # so five calls come before the timing
    _, result = judged(relu, solution(cheat, "self.calls = 0"))
    assert result.verdict == "wrong"
    assert "(timed)" in result.reason


def test_timed_data_changes_even_if_the_problem_fixes_its_seed(judged, problem, solution):
    seeded = problem("x.relu()", "torch.rand(99, generator=torch.Generator().manual_seed(0))")
    _, result = judged(seeded, solution("x.relu()"))
    assert result.trials[-1].kind == "normal (timed)"
