"""References that use FP8, autograd or autocast, and what a result says of memory and tables."""

import pytest

from kerneltui.problem import tracing
from kerneltui.records.errors import UserError

FP8 = "torch.float8_e4m3fn"
OPERANDS = f"torch.randn(32, 256).to({FP8}), torch.randn(128, 256).to({FP8}).t()"
SCALES = {
    "tensor": ("torch.rand(()) + 0.5", "torch.rand(()) + 0.5", "a", "b"),
    "row": ("torch.rand(32, 1) + 0.5", "torch.rand(1, 128) + 0.5", "a", "b"),
    "block": (
        "(torch.rand(2, 32) + 0.5).t()",
        "(torch.rand(1, 2) + 0.5).t()",
        "a.repeat_interleave(128, 1)",
        "b.repeat_interleave(128, 0)",
    ),
}
GRADIENT = "x.requires_grad_(); torch.autograd.grad(x.log_softmax(1), x, y)[0]"
PAIR = "torch.randn(16, 64), torch.randn(16, 64)"
TABLE = "self.register_buffer('table', torch.arange(64.0).sin())"
KERNEL = """/* plan
[scratch]
packed = {{ dtype = "float32", shape = [64] }}
spare = {{ dtype = "float16", shape = [5] }}
[[launch]]
kernel = "pack"
once = true
grid = 1
block = 64
args = ["self.table", "packed"]
[[launch]]
kernel = "run"
grid = 16
block = 64
args = ["x", "packed", "out"]
*/
__global__ void pack(const float* table, float* packed) {{ packed[threadIdx.x] = {entry}; }}
__global__ void run(const float* x, const float* packed, float* out) {{
  out[blockIdx.x * 64 + threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x] * packed[threadIdx.x];
}}"""


def assert_told_apart(results):
    assert [result.verdict for result in results] == ["ok", "wrong"], [r.reason for r in results]


@pytest.mark.parametrize("scales", SCALES)
def test_an_fp8_product(judged_on_each, problem, solution, scales):
    scale_a, scale_b, wide_a, wide_b = SCALES[scales]
    named = "(p, q), (a, b) = x, y; "
    forward = named + "torch._scaled_mm(p, q, a, b, out_dtype=torch.bfloat16)"
    left, right = f"(p.float() * {wide_a})", f"(q.float() * {wide_b})"
    _, *results = judged_on_each(
        problem(forward, f"({OPERANDS}), ({scale_a}, {scale_b})"),
        solution(f"{named}({left} @ {right}).bfloat16()"),
        solution(f"{named}({left} @ q.float()).bfloat16()"),
    )
    assert_told_apart(results)


def test_a_grouped_product_has_a_float64_truth_and_empty_groups(judged_on_each, problem, solution):
    init = "self.w = nn.Parameter(torch.randn(4, 32, 16).bfloat16())"
    inputs = "torch.randn(64, 16).bfloat16(), torch.arange(16, 65, 16).int()"
    expert = "torch.bucketize(torch.arange(64), y.long(), right=True)"
    setup, *results = judged_on_each(
        problem("torch._grouped_mm(x, self.w.mT, y)", inputs, init),
        solution(f"(self.w[{expert}].float() @ x.float()[..., None])[..., 0].bfloat16()", init),
        solution("(x.view(4, 16, 16) @ self.w.mT).flatten(0, 1)", init),
    )
    assert (setup.notes, setup.problem.flops) == ((), 2 * 64 * 16 * 32)
    assert_told_apart(results)


def test_an_input_that_is_cast_to_the_type_of_fp8_weights(judged_on_each, problem, solution):
    init = f"self.w = nn.Parameter(torch.randn(64, 16).to({FP8}), requires_grad=False)"
    forward = "x.clamp(-448, 448).to(self.w.dtype).float() @ self.w.float()"
    unrounded = solution("x.clamp(-448, 448) @ self.w.float()", init)
    assert_told_apart(
        judged_on_each(problem(forward, init=init), solution(forward, init), unrounded)[1:]
    )


@pytest.mark.parametrize("forward", [GRADIENT, "torch.enable_grad()(gradient)(x.detach(), y)"])
def test_a_forward_that_takes_a_gradient(judged_on_each, problem, solution, forward):
    helper = "def gradient(x, y):\n    " + GRADIENT.replace("; ", "\n    return ")
    _, *results = judged_on_each(
        problem(forward, PAIR, extra=helper),
        solution("y - x.softmax(1) * y.sum(1, keepdim=True)"),
        solution("y - x.softmax(1) * y"),
    )
    assert_told_apart(results)


@pytest.mark.parametrize("device", ["'cuda'", "x.device.type"])
def test_autocast_inside_forward_follows_the_rules_of_a_gpu(
    judged_on_each, problem, solution, device
):
    helper = "def both(x, y):\n    return (h := x @ y.T), h.softmax(1)"
    setup, *results = judged_on_each(
        problem(f"torch.autocast({device}, torch.bfloat16)(both)(x, y)", PAIR, extra=helper),
        solution("h = x @ y.T; h.bfloat16(), h.softmax(1)"),
        solution("h = x @ y.T; h.bfloat16(), h.softmax(0)"),
    )
    assert [tensor.dtype for tensor in setup.problem.outputs] == ["bfloat16", "float32"]
    assert setup.precision == "bf16"
    assert_told_apart(results)


def test_our_own_failure_is_not_blamed_on_the_file(judged_on_each, problem, monkeypatch):
    monkeypatch.setattr(tracing, "_reduction", lambda *_: [][0])
    with pytest.raises(UserError, match=r"IndexError.*not at fault") as raised:
        judged_on_each(problem("x.relu()"))
    assert "Mend" not in str(raised.value)


def test_a_result_names_its_memory_and_the_tables_that_it_has_built_in(judged_on_each, problem):
    entries = ("table[threadIdx.x]", "sinf(threadIdx.x)")
    _, reads, assumes = judged_on_each(
        problem("x * self.table", init=TABLE), *(KERNEL.format(entry=entry) for entry in entries)
    )
    assert (reads.verdict, reads.assumed) == ("ok", ()), reads.reason
    assert (assumes.verdict, assumes.assumed) == ("ok", ("self.table",)), assumes.reason
    assert (reads.scratch_bytes, reads.packed_bytes) == (10, 256)


def test_a_solution_that_keeps_a_second_copy_of_the_weights_says_so(
    judged_on_each, problem, solution
):
    init = "self.w = nn.Parameter(torch.randn(64))"
    copying = solution("self.copy = self.w.double(); x * self.copy.float()", init)
    _, result = judged_on_each(problem("x * self.w", init=init), copying)
    assert (result.verdict, result.packed_bytes) == ("ok", 64 * 8)
