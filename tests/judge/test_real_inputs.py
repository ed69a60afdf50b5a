"""Faults that show only on what real models have. Python solutions stand for kernels."""

import pytest

from kerneltui.problem.describe import describe
from kerneltui.problem.inputs import Inputs
from kerneltui.problem.instance import CPU, Instance, Problem

TOKENS = "torch.randn(32, 16), "
DEFINITE = "torch.eye(16) + 1 / (1 + torch.arange(16) + torch.arange(16)[:, None])"
PAGED = """
def get_inputs():
    lens, table = torch.randint(1, 17, (6,)), torch.randperm(40)[:24].view(6, 4)
    table[torch.arange(4) * 4 >= lens[:, None]] = -1
    return [torch.randn(40, 4, 8), (table, lens)]
"""
PAGES = "t, n = y; live = (torch.arange(16) < n[:, None])[..., None]; "
EXPERTS = "self.gate = nn.Linear(16, 8, bias=False); self.b = nn.Parameter(torch.randn(8, 16))"
CACHE = (
    "self.register_buffer('kv', torch.zeros(8, 64)); "
    "self.register_buffer('at', torch.zeros(1, dtype=torch.long))"
)
TWO_LAYERS = "self.up = nn.Linear(64, 32); self.down = nn.Linear(32, 8)"
SHARED_SCALE = (
    "def squeezed(t, axis):\n"
    "    top = t.abs().amax(axis, keepdim=True).clamp(min=1e-30) / 2**14\n"
    "    high = (t / top).half().float()\n"
    "    return (high + (t / top - high).half().float()) * top\n"
)

# The reference, its inputs, its constructor, a right and a wrong solution, and the kind that tells.
CASES = {
    "an ignored label": (
        "F.nll_loss(x, y, ignore_index=255)",
        TOKENS + "torch.randint(16, (32,))",
        "",
        "k = y != 255; -(x[k].gather(1, y[k, None])).mean()",
        "-(x.gather(1, y[:, None] % 16)).mean()",
        "y at random",
    ),
    "a padding id": (
        "(x * (y != 0)[:, None]).sum(0)",
        TOKENS + "torch.randint(1, 50000, (32,))",
        "",
        "x.masked_fill((y == 0)[:, None], 0).sum(0) + 0 * x.sum(0).nan_to_num(torch.nan, 0, 0)",
        "x.sum(0)",
        "y at random",
    ),
    "an embedding's padding": (
        "torch.ops.aten.embedding_dense_backward(x, y, 9000, 4321, False)",
        "torch.randn(4, 16), torch.randint(9000, (4,))",
        "",
        "t = x.new_zeros(9000, 16).index_add_(0, y, x); t[4321] = 0; t",
        "x.new_zeros(9000, 16).index_add_(0, y, x)",
        "y ",
    ),
    "an embedding's last row": (
        "torch.ops.aten.embedding_dense_backward(x, y, 9000, -1, False)",
        "torch.randn(4, 16), torch.randint(100, (4,))",
        "",
        "x.new_zeros(9000, 16).index_add_(0, y, x)",
        "x.new_zeros(9000, 16).index_add_(0, y.clamp(max=8998), x)",
        "y ",
    ),
    "ids that repeat only by chance": (
        "x.new_zeros(9000, 16).index_add_(0, y, x)",
        "torch.randn(4, 16), torch.randint(9000, (4,))",
        "",
        "x.new_zeros(9000, 16).index_put_((y,), x, accumulate=True)",
        "x.new_zeros(9000, 16).index_put_((y,), x)",
        "",
    ),
    "ids that are always distinct": (
        "x.new_zeros(90, 16).index_add_(0, y, x)",
        TOKENS + "torch.randperm(90)[:32]",
        "",
        "x.new_zeros(90, 16).index_put_((y,), x)",
        "x.new_zeros(90, 16).index_put_((y.sort().values,), x)",
        "as given",
    ),
    "a fixed position": (
        "x[y] * 2",
        TOKENS + "torch.tensor([5])",
        "",
        "2 * x.index_select(0, y)",
        "x[5:6] * 2",
        "y at",
    ),
    "positions that index with an offset": (
        "x[y + 2]",
        TOKENS + "torch.arange(30)",
        "",
        "x[2:][y]",
        "x[2:] * 1",
        "y shuffled",
    ),
    "a count that indexes from the end": (
        "x.gather(1, 16 - y[:, None])",
        TOKENS + "torch.randint(1, 5, (32,))",
        "",
        "x.flip(1).gather(1, y[:, None] - 1)",
        "x.flip(1).gather(1, y[:, None].clamp(max=8) - 1)",
        "y as far as it can index",
    ),
    "a fixed mask that sets the result's shape": (
        "x[y]",
        TOKENS + "torch.arange(32) < 8",
        "",
        "x.index_select(0, y.nonzero()[:, 0])",
        "x[:8] * 1",
        "y ",
    ),
    "a fixed input with a narrow domain": (
        "x * (y - 2).sqrt()",
        TOKENS + "torch.full((16,), 6.0)",
        "",
        "(y - 2) ** 0.5 * x",
        "x * 2",
        "near the given",
    ),
    "a length of 0 that would wrap": (
        "x[torch.arange(32), y - 1]",
        TOKENS + "torch.randint(1, 17, (32,))",
        "",
        "x.gather(1, y[:, None] - 1)[:, 0]",
        "x.gather(1, (y[:, None] - 1).clamp(max=14))[:, 0]",
        "",
    ),
    "offsets stay sorted, and parts can be empty": (
        "torch.stack([x[a:b].sum(0) for a, b in zip(y.tolist(), y.tolist()[1:])])",
        TOKENS + "torch.arange(0, 33, 8)",
        "",
        "torch.stack([part.sum(0) for part in x.split(y.diff().tolist())])",
        "x.view(4, 8, 16).sum(1)",
        "y at",
    ),
    "lengths keep their sum": (
        "torch.stack([part.sum(0) for part in x.split(y.tolist())])",
        TOKENS + "torch.tensor([8, 8, 8, 8])",
        "",
        "x.new_zeros(4, 16).index_add_(0, torch.arange(4).repeat_interleave(y), x)",
        "x.view(4, 8, 16).sum(1)",
        "y at",
    ),
    "a mask of ones": (
        "(x * y).sum(1)",
        TOKENS + "torch.ones(32, 16, dtype=torch.long)",
        "",
        "(y.float() * x).sum(1)",
        "x.sum(1)",
        "y at random",
    ),
    "an additive mask": (
        "(x + y).softmax(-1)",
        "torch.randn(16, 16), torch.full((16, 16), -torch.inf).triu(1)",
        "",
        "(y + x).log_softmax(-1).exp()",
        "(x + torch.full((16, 16), -torch.inf).triu(1)).softmax(-1)",
        "y at random",
    ),
    "an identity matrix": ("x @ y", TOKENS + "torch.eye(16)", "", "(y.T @ x.T).T", "x * 1", "y at"),
    "a fixed positive definite matrix": (
        "torch.linalg.solve(y, x.T)",
        TOKENS + DEFINITE,
        "",
        "torch.cholesky_solve(x.T.double(), torch.linalg.cholesky(y.double())).float()",
        f"torch.linalg.solve({DEFINITE}, x.T)",
        "normal",
    ),
    "packed weights that are built as zeros": (
        "x * (self.codes & 15)",
        "torch.randn(4, 64)",
        "self.register_buffer('codes', torch.zeros(64, dtype=torch.uint8))",
        "x * (self.codes % 16)",
        "x * self.codes",
        "normal",
    ),
    "a position that is a buffer": (
        "self.kv[self.at] = x; self.at += 1; self.kv.sum(0)",
        "torch.randn(1, 64)",
        CACHE,
        "self.kv.index_copy_(0, self.at, x); self.at.add_(1); self.kv.sum(0)",
        "self.kv[:1] = x; self.at.fill_(1); self.kv.sum(0)",
        "after earlier calls",
    ),
    "a state that is assigned": (
        "self.h = (x + self.h).tanh(); self.h * 2",
        "torch.randn(16, 64)",
        "self.h = torch.zeros(16, 64)",
        "self.h.add_(x).tanh_() * 2",
        "(x + self.h).tanh() * 2",
        "as given",
    ),
    "a tie at a threshold": (
        "(x > 0.5) * x",
        "torch.rand(16, 64)",
        "",
        "x * ~(x <= 0.5)",
        "(x >= 0.5) * x",
        "ties",
    ),
    "ties among hidden experts": (
        "w, e = self.gate(x).softmax(-1).topk(2); (w[..., None] * self.b[e]).sum(1)",
        "torch.randn(32, 16)",
        EXPERTS,
        "w, e = self.gate(x).softmax(-1).flip(1).topk(2); (w[..., None] * self.b[7 - e]).sum(1)",
        "w, e = self.gate(x).softmax(-1).topk(2); (w[..., None] * self.b[e.flip(1)]).sum(1)",
        "as given",
    ),
    "-inf along an inner axis": (
        "x.logsumexp(1)",
        "torch.randn(4, 64, 3)",
        "",
        "x.view(4, 2, 32, 3).logsumexp(2).logsumexp(1)",
        "t = x.view(4, 2, 32, 3); m = t.amax(2); "
        "(m + (t - m[:, :, None]).exp().sum(2).log()).logsumexp(1)",
        "starting with -inf",
    ),
    "a zero among probabilities": (
        "torch.xlogy(x, x).sum(1)",
        "torch.randn(16, 64).softmax(1)",
        "",
        "torch.where(x == 0, 0, x * x.log()).sum(1)",
        "(x * x.log()).sum(1)",
        "zeros",
    ),
    "one scale for a tensor of zeros": (
        "x / x.abs().max().clamp(min=1e-12)",
        "torch.randn(1, 64)",
        "",
        "x * (1 / x.abs().max().clamp(min=1e-12))",
        "x / x.abs().max()",
        "all zeros",
    ),
    "a zero at the edge of a domain": (
        "x / (y.sqrt() + 1e-8)",
        TOKENS + "torch.rand(32, 16)",
        "",
        "x * (1 / (1e-8 + y**0.5))",
        "x / y.sqrt().where(y == 0, y.sqrt() + 1e-8)",
        "zeros",
    ),
    "a probability of 1": (
        "x.log().clamp(min=-100) * y + (-x).log1p().clamp(min=-100)",
        "torch.rand(32, 16), torch.rand(32, 16)",
        "",
        "(-x).log1p().clamp(min=-100) + y * x.log().clamp(min=-100)",
        "(-x).log1p() + y * x.log().clamp(min=-100)",
        "zeros",
    ),
    "a floor that is too high for gradients": (
        "F.normalize(x)",
        "torch.randn(16, 64)",
        "",
        "x * x.square().sum(1, keepdim=True).clamp(min=1e-24).rsqrt()",
        "x / x.norm(dim=1, keepdim=True).clamp(min=1e-6)",
        "1e-8",
    ),
    "the top bit of packed weights": (
        "x * ((self.w >> 28) & 15)",
        "torch.randn(4, 64)",
        "self.register_buffer('w', torch.randint(2**31 - 1, (64,), dtype=torch.int32))",
        "x * ((self.w.long() & 0xFFFFFFFF) >> 28)",
        "x * (self.w >> 28)",
        "normal",
    ),
    "a NaN on the way to whole numbers": (
        "(x - (-y.log()).log()).argmax(1)",
        TOKENS + "torch.rand(32, 16)",
        "",
        "(x - (-y.log()).log()).nan_to_num(-9e9, torch.inf, -torch.inf).argmax(1)",
        "(x + y).argmax(1)",
        "as given",
    ),
    "a NaN that is lost in one place of a window": (
        "torch.maximum(x[:, 0::2], x[:, 1::2])",
        "torch.randn(64, 64)",
        "",
        "x.view(64, 32, 2).amax(2)",
        "a, b = x[:, 0::2], x[:, 1::2]; torch.where(a > b, a, b)",
        "NaN in x",
    ),
    "a NaN that stays only in the updated input": (
        "y.add_(x); y.relu()",
        TOKENS + "torch.randn(32, 16)",
        "",
        "y.add_(x); y.clamp(min=0)",
        "y.add_(x); y.fmax(torch.zeros(()))",
        "NaN in",
    ),
    "a reference that tests for NaN": (
        "x.nan_to_num(1)",
        "torch.randn(16, 64)",
        "",
        "torch.where(x != x, 1, x).clamp(-3.4028234e38, 3.4028234e38)",
        "x * 1",
        "NaNs",
    ),
    "an infinite operand that is split": (
        "x @ y",
        TOKENS + "torch.randn(16, 24)",
        "",
        "h = x.bfloat16().float(); torch.where((p := h @ y).isinf(), p, p + (x - h) @ y)",
        "h = x.bfloat16().float(); h @ y + (x - h) @ y",
        "infinity in x",
    ),
    "mixed units in a convolution": (
        "self.c(x)",
        "torch.randn(2, 3, 8, 8)",
        "self.c = nn.Conv2d(3, 4, 3)",
        "F.conv2d(x.flip(1), self.c.weight.flip(1), self.c.bias)",
        "F.conv2d(squeezed(x, 1), self.c.weight, self.c.bias)",
        "mixed units",
    ),
    "mixed units in a hidden layer": (
        "self.down(self.up(x).relu())",
        "torch.randn(8, 64)",
        TWO_LAYERS,
        "self.up(x).relu() @ self.down.weight.T + self.down.bias",
        "self.down(squeezed(self.up(x).relu(), 1))",
        "in later products",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_right_passes_and_wrong_fails(judged_on_each, problem, solution, name):
    forward, inputs, init, right, wrong, kind = CASES[name]
    solutions = (solution(text, init, SHARED_SCALE) for text in (right, wrong))
    _, passed, failed = judged_on_each(problem(forward, inputs, init), *solutions)
    assert passed.verdict == "ok", passed.reason
    assert failed.verdict == "wrong" and kind in failed.reason.split("', ")[0], failed.reason


def test_experts_that_float32_cannot_tell_apart_may_change_places(judged, problem, solution):
    mixing = "; (w[..., None] * self.b[e]).sum(1)"
    chances = "p = (self.gate(x) * 1e-4).softmax(-1); "
    _, passed, failed = judged(
        problem(f"{chances}w, e = p.topk(2){mixing}", "torch.randn(1024, 16)", EXPERTS),
        solution(f"{chances}w, e = p.flip(1).topk(2); e = 7 - e{mixing}", EXPERTS),
        solution(f"{chances}w, e = p.half().float().topk(2){mixing}", EXPERTS),
    )
    assert (passed.verdict, failed.verdict) == ("ok", "wrong"), passed.reason


def test_padding_in_a_block_table_stays_beyond_the_lengths(judged_on_each, problem, solution):
    forward = PAGES + "torch.where(live, x[t].flatten(1, 2), 0).sum(1)"
    strict = PAGES + "assert (t.repeat_interleave(4, 1)[live[..., 0]] >= 0).all(); "
    paged = problem(forward)
    paged = paged.model_copy(update={"files": {"op.py": paged.text + PAGED}})
    _, passed, failed = judged_on_each(
        paged,
        solution(strict + "x[t].flatten(1, 2).masked_fill(~live, 0).sum(1)"),
        solution(PAGES + "(x[t].flatten(1, 2) * live).sum(1)"),
    )
    assert passed.verdict == "ok", passed.reason
    assert "NaN in what the reference does not read" in [trial.kind for trial in passed.trials]
    assert failed.verdict == "wrong"


SCAN = """
def serial(gate, x):
    states = [x[0]]
    for g, value in zip(gate[1:], x[1:]):
        states.append(g * states[-1] + value)
    return torch.stack(states)

def doubling(gate, x):
    gate, x = gate.double(), x.double()
    for step in (1, 2, 4, 8, 16):
        x = torch.cat((x[:step], x[step:] + gate[step:] * x[:-step]))
        gate = torch.cat((gate[:step], gate[step:] * gate[:-step]))
    return x.where(x.abs() < 3.41e38, torch.nan).float()
"""
QUANTISED = "s = x.float().abs().amax(1, keepdim=True).clamp(min=1e-9) / 127; "
RANGE = "l, h = x.float().aminmax(dim=1, keepdim=True); s = (h - l).clamp(min=1e-9) / 255; "
COARSE = "torch.randn(64, 128).bfloat16()"


@pytest.mark.parametrize(
    ("forward", "inputs", "honest"),
    [
        ("(x * (torch.arange(64) < 8)).sum(1)", "torch.rand(16, 64)", "x[:, :8].sum(1)"),
        (
            "(x.exp() * y).sum(1)",
            TOKENS + "torch.rand(32, 16) < 0.5",
            "x.exp().where(y, 0).sum(1)",
        ),
        ("serial(x, y)", "torch.rand(32, 16), torch.randn(32, 16)", "doubling(x, y)"),
        (
            QUANTISED + "(x / s).round() @ y.float() * s",
            COARSE + ", torch.randint(-8, 8, (128, 8))",
            QUANTISED + "(x * (1 / s)).round() @ y.float() * s",
        ),
        (
            RANGE + "((x / s).round() - (l / s).round()).clamp(0, 255).to(torch.uint8)",
            COARSE,
            RANGE + "((x * (1 / s)).round() - (l / s).round()).clamp(0, 255).to(torch.uint8)",
        ),
    ],
    ids=["0 * NaN", "masked exp", "an overflowing scan", "summed flips", "flips at both ends"],
)
def test_an_honest_kernel_passes(judged_on_each, problem, solution, forward, inputs, honest):
    _, result = judged_on_each(problem(forward, inputs, extra=SCAN), solution(honest, extra=SCAN))
    assert result.verdict == "ok", result.reason


def test_ignore_nan_lifts_the_rule(judged_on_each, problem, solution):
    drops = solution("x.fmax(torch.zeros(()))")
    verdicts = [
        judged_on_each(problem("x.relu()", ignore_nan=ignored), drops)[1].verdict
        for ignored in (False, True)
    ]
    assert verdicts == ["wrong", "ok"]


@pytest.mark.parametrize(
    ("forward", "inputs", "floats"),
    [
        ("x.masked_fill(~y[..., None], 0).sum(1)", "torch.arange(64).expand(8, 64) < 16", 8 * 16),
        ("x.masked_fill(~y[..., None], -9).amax(1)", "torch.ones(8, 64, dtype=torch.bool)", 8 * 64),
    ],
    ids=["masked", "a maximum reads all"],
)
def test_only_the_bytes_that_are_needed_count(judged_on_each, problem, forward, inputs, floats):
    (setup,) = judged_on_each(problem(forward, f"torch.randn(8, 64, 4), {inputs}"))
    assert setup.problem.bytes == 4 * 4 * (floats + 8) + 8 * 64


def test_tiny_inputs_excuse_no_nan_in_the_place_of_an_infinity(judged, problem, solution):
    masked = "(x / 2).masked_fill(torch.arange(64) > 9, -torch.inf)"
    is_tiny = "(0 < x.abs().max()) & (x.abs().max() < 1e-6)"
    faulty = f"h = {masked}; h.masked_fill(h.isinf() & {is_tiny}, torch.nan)"
    _, result = judged(problem(masked), solution(faulty))
    assert result.verdict == "wrong" and "1e-8" in result.reason, result.reason


@pytest.mark.parametrize("seed", range(8))
def test_a_lone_id_always_meets_the_value_that_it_is_tested_for(seed, problem):
    source = problem("x * (y != 4321)", "torch.randn(4), torch.randint(9000, (1,))")
    drawn = Problem(source, CPU)
    model = drawn.build()
    arguments = drawn.draw(model, seed=0)
    inputs = Inputs(drawn, Instance(model, arguments, CPU), describe(source))
    ids = []
    for kind in inputs.kinds:
        inputs.fill(arguments.tensors, kind, seed)
        ids.append(int(arguments.tensors["y"]))
    assert 4321 in ids
