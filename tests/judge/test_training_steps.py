"""Optimizers, scans, softmaxes and samplers: what they may round, and what is a fault."""

import pytest

ADAM = (
    "g, m, v, step = y; m.lerp_(g, 0.1); v.mul_(0.999).addcmul_(g, g, value=0.001); "
    "c = 1 - 0.999**step; x.mul_(1 - 1e-5).sub_(1e-3 / (1 - 0.9**step) * m / ({}))"
)
ADAMS_STATE = "torch.randn(512), (*(torch.rand(512) / 100 for _ in 'gmv'), torch.tensor(10.0))"
MOMENTS = (
    "g, m, v = y; m.lerp_(g.to(m.dtype), 0.1); v.copy_(0.999 * v + 0.001 * g.float().square()); "
    "u = m.float() / (v.float().sqrt() + 1e-8); "
)
SCAN = """
def doubling(gate, x):
    for step in (1, 2, 4, 8, 16):
        x = torch.cat((x[:step], x[step:] + gate[step:] * x[:-step]))
        gate = torch.cat((gate[:step], gate[step:] * gate[:-step]))
    return x
"""
GRADIENT = (
    "q, k, v = (t.detach().requires_grad_() for t in y); "
    "torch.autograd.grad(F.scaled_dot_product_attention(q, k, v), (q, k, v), x)"
)
FLASH = (
    "q, k, v, do = (t.float() for t in (*y, x)); cut = lambda t: t.to(x.dtype).float(); "
    "s = q @ k.mT / 4; lse = s.logsumexp(-1, True); p = (s - lse).exp(); "
    "ds = cut(p * (do @ v.mT - (do * cut(cut(p) @ v)).sum(-1, True))); "
    "tuple(t.to(x.dtype) for t in (ds @ k / 4, ds.mT @ q / 4, cut(p).mT @ do))"
)
SAMPLER = "t, u = y; z = x.float() / t.clamp(min=1e-5)[:, None]; "
GREEDY = "torch.where(t == 0, x.argmax(1), {})"
LOGITS = "torch.randn(16, 128).bfloat16()"


@pytest.fixture
def verdicts(judged_on_each, problem, solution):
    def check(forward, inputs, right, wrong, init="", extra=""):
        solutions = (solution(text, init, extra) for text in (*right, *wrong))
        _, *results = judged_on_each(problem(forward, inputs, init, extra), *solutions)
        expected = ["ok"] * len(right) + ["wrong"] * len(wrong)
        assert [r.verdict for r in results] == expected, [r.reason for r in results]
        return results

    return check


def test_an_epsilon_must_be_in_its_place(verdicts):
    misplaced = [
        "(v.sqrt() + 1e-8) / c.sqrt()",
        "(v / c + 1e-8).sqrt()",
        "(v / c + 1e-16).sqrt()",
        "(v / c).sqrt().clamp(min=1e-8)",
    ]
    right = ADAM.format("v.sqrt() * c.rsqrt() + 1e-8")
    wrong = [*map(ADAM.format, misplaced)]
    verdicts(ADAM.format("(v / c).sqrt() + 1e-8"), ADAMS_STATE, [right], wrong)


def adams_state(weight="float", gradient="float"):
    moments = f"torch.randn(512).{weight}() / 100, torch.rand(512).{weight}() / 1e4"
    return f"torch.randn(512).{weight}(), (torch.randn(512).{gradient}() / 100, {moments})"


@pytest.mark.parametrize(
    ("weight", "gradient"), [("float", "float"), ("float", "bfloat16"), ("bfloat16", "bfloat16")]
)
def test_a_slight_weight_decay_counts_unless_its_type_rounds_it_away(verdicts, weight, gradient):
    right = [
        "x.copy_(x.float() - 1e-4 * (u + 0.01 * x.float()))",
        "x.copy_(x.double() * torch.tensor(1 - 1e-6).item() - 1e-4 * u.double())",  # as an FMA
        "x.copy_((x.float() - 1e-4 * u) / (1 + 1e-6))",
    ]
    wrong = ["x.sub_(1e-4 * u)", "x.mul_(1 - 2e-6).sub_(1e-4 * u)"] if weight == "float" else []
    reference = MOMENTS + "x.mul_(1 - 1e-6).sub_(1e-4 * u)"
    right, wrong = ([MOMENTS + step for step in steps] for steps in (right, wrong))
    results = verdicts(reference, adams_state(weight, gradient), right, wrong)
    assert all("weight decay" in result.reason for result in results[len(right) :])


@pytest.mark.parametrize(
    "step",
    [
        "x - 1e-4 * (u + {} * x)",
        "self.w.mul_(1 - self.lr * {}).sub_(self.lr * u); u",
        "torch._foreach_mul_([self.w], 1 - 1e-4 * {}); self.w.sub_(1e-4 * u); u",
    ],
    ids=["returned", "a buffer", "foreach"],
)
def test_a_weight_decay_counts_however_it_is_written(verdicts, step):
    init = (
        "self.register_buffer('w', torch.randn(512) / 50); "
        "self.register_buffer('lr', torch.tensor(1e-4))"
    )
    right, wrong = (MOMENTS + step.format(decay) for decay in (0.01, 0))
    verdicts(right, adams_state(), [right], [wrong], init)


def test_terms_may_be_added_to_a_tensor_one_by_one(verdicts):
    serial = "[x.add_(row, alpha=1e-6) for row in y]; x"
    inputs = "torch.randn(64), torch.randn(256, 64)"
    verdicts("x.add_(y.sum(0), alpha=1e-6)", inputs, [serial], [])


@pytest.mark.parametrize(
    ("use", "softplus"),
    [
        ("z = x; {} * y", "F.softplus(z)"),
        ("z = self.dt(x); {} * y", "F.softplus(z)"),
        ("z = 0.1 * (y - x); {} * 1", "-F.logsigmoid(-z)"),
        ("z = x; {} * y", "(z.relu() + (-z.abs()).exp().log1p())"),
    ],
    ids=["an input", "a bias", "a margin", "written out"],
)
def test_a_softplus_must_keep_its_tail(verdicts, use, softplus):
    form = "z.where(z > 20, z.exp().{})"
    right, wrong = (use.format(form.format(log)) for log in ("log1p()", "add(1).log()"))
    inputs, init = "torch.randn(32, 16), torch.randn(32, 16)", "self.dt = nn.Linear(16, 16)"
    verdicts(use.format(softplus), inputs, [right], [wrong], init)


def test_a_parallel_scan_may_overflow_a_little_sooner(verdicts):
    too_soon = "h = doubling(x, y); h.where(h.abs() < 1e25, h * torch.inf)"
    inputs = "torch.rand(24, 256, 4), torch.randn(24, 256, 4)"
    serial = "h = 0; torch.stack([h := gate * h + value for gate, value in zip(x, y)])"
    verdicts(serial, inputs, ["doubling(x, y)"], [too_soon], extra=SCAN)


def test_an_fp8_cache_must_saturate(verdicts):
    store = "z = x.float() / 0.02; y.view(torch.uint8)[:8] = {}.view(torch.uint8); y"
    cast = ".to(torch.float8_e4m3fn)"
    right, wrong = "z.clamp(-448, 448)", "z.where(z.abs() <= 464, torch.nan)"
    inputs = f"torch.randn(8, 16).bfloat16(), torch.zeros(32, 16){cast}"
    right, wrong = store.format(right + cast), store.format(wrong + cast)
    verdicts(right, inputs, [right], [wrong])


def test_a_norms_epsilon_costs_no_draw(verdicts):
    norm = "(x + y) * ((x + y).square().mean(1, True) + 1e-6).rsqrt()"
    (result,) = verdicts(norm, "torch.randn(16, 16), torch.randn(16, 16)", [norm], [])
    assert not [trial for trial in result.trials if "minute" in trial.kind]


def test_a_magnitude_that_equals_its_threshold_has_one_answer(verdicts):
    inputs = "torch.randn(16, 64), torch.randn(16, 64)"
    verdicts("y * (x.abs() <= 1)", inputs, ["y * ((x >= -1) & (x <= 1))"], ["y * (x.abs() < 1)"])


@pytest.mark.parametrize(
    ("dtype", "batch"), [("half", "2"), ("half", "1, 2"), ("bfloat16", "1, 2")]
)
def test_flash_attentions_gradient_may_round_p_and_ds(verdicts, dtype, batch):
    tensor = f"torch.randn({batch}, 32, 16).{dtype}()"
    wrong = [
        FLASH.replace("(s - lse)", "(s - cut(lse))"),
        FLASH.replace("(s - lse).exp()", "s.exp() / s.exp().sum(-1, True)"),
        FLASH.replace(".sum(-1, True))", ".sum(-1, True) * 1.1)"),
    ]
    wrong += [FLASH.replace("t.to(x.dtype).float()", "t.bfloat16().float()")] * (dtype == "half")
    verdicts(GRADIENT, f"{tensor}, [{tensor} for _ in 'qkv']", [FLASH], wrong)


def test_huge_logits_may_lose_their_log_sum_exp_to_float32(verdicts):
    entropy = "z = x.float(); lse = {}; lse - (z.softmax(1) * z).sum(1)"
    wrong = ["z.exp().sum(1).log()", "z.logsumexp(1).half().float()"]
    reference = "logs = x.float().log_softmax(1); -(logs.exp() * logs).sum(1)"
    verdicts(reference, LOGITS, [entropy.format("z.logsumexp(1)")], [*map(entropy.format, wrong)])


@pytest.mark.parametrize(
    ("noise", "drawn"),
    [("-u.log()", "torch.rand(16, 128)"), ("u", "torch.empty(16, 128).exponential_()")],
)
def test_a_sampler_may_rank_logarithms(verdicts, noise, drawn):
    reference = SAMPLER + GREEDY.format(f"(z.softmax(1) / {noise}).argmax(1)")
    sample = f"(z - ({noise}).log()).argmax(1)"
    wrong = [SAMPLER + sample, SAMPLER + GREEDY.format(sample.replace("z -", "z +"))]
    inputs = f"{LOGITS}, (torch.rand(16) + 0.5, {drawn})"
    verdicts(reference, inputs, [SAMPLER + GREEDY.format(sample)], wrong)


def test_a_projections_rounding_may_decide_which_key_wins(verdicts):
    forward = (
        "x = self.norm(x); q, v = ({}).view(1, 32, 1, 16), self.v(x).view(1, 32, 1, 16); "
        "keys, values = torch.cat([{}, q], 2), torch.cat([y[1], v], 2); "
        "F.scaled_dot_product_attention(q, keys, values)"
    )
    init = (
        "self.q, self.v = (nn.Linear(128, 512, bias=False).bfloat16() for _ in 'qv'); "
        "self.norm = nn.RMSNorm(128, eps=1e-12).bfloat16()"
    )
    inputs = "torch.randn(128).bfloat16(), [torch.randn(1, 32, 3, 16).bfloat16() for _ in 'kv']"
    right = forward.format("(self.q(x * 3).float() / 3).bfloat16()", "y[0]")
    wrong = forward.format("self.q(x)", "y[0].clamp(-50, 50)")
    verdicts(forward.format("self.q(x)", "y[0]"), inputs, [right] * 8, [wrong], init)


@pytest.mark.parametrize("place", range(8))
def test_a_scalar_is_kept_in_its_domain_whatever_its_first_draw(judged, problem, place):
    setup, *_ = judged(
        problem(f"x * y[{place}].sqrt()", "torch.randn(64), [torch.rand(()) for _ in range(8)]")
    )
    assert f"the reference is defined only with y[{place}] positive" in setup.notes
