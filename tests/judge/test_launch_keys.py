"""The verdicts on a kernel with `when`, `once`, `for` and `overlap`, and on ways to misuse each."""

import re
import shutil

import pytest

from kerneltui.judge.judge import Judge
from kerneltui.records.problem import ProblemSource
from kerneltui.records.sizes import Dynamic

PROBLEM = ProblemSource(
    name="decay",
    main="decay.py",
    dynamic=Dynamic(name="steps", low=1, high=12, timed=(12,)),
    files={
        "decay.py": """import torch
steps = 12
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Parameter(torch.randn(32))
    def forward(self, x):
        rows = [x[0]]
        for row in x[1:]:
            rows.append(rows[-1] * self.rate.sigmoid() + row)
        return torch.stack(rows)
def get_inputs():
    return [torch.randn(steps, 32)]
"""
    },
)
RIGHT = """/* plan
[scratch]
gate = { dtype = "float32", shape = [32] }
[[launch]]
kernel = "squash"
once = true
grid = [1]
block = [32]
args = ["self.rate", "gate"]
[[launch]]
kernel = "step"
when = "x.shape[0] < 7"
for = { t = "x.shape[0]" }
overlap = true
grid = [1]
block = [32]
args = ["x[t]", "gate", "out[t - 1] if t else None", "out[t]"]
[[launch]]
kernel = "scan"
when = "x.shape[0] >= 7"
grid = [1]
block = [32]
args = ["x", "gate", "out", "x.shape[0]"]
*/
#define I threadIdx.x
__global__ void squash(const float* rate, float* gate) { gate[I] = 1 / (1 + expf(-rate[I])); }
__global__ void step(const float* x, float* gate, const float* before, float* out) {
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  out[I] = x[I] + (before ? before[I] * gate[I] : 0);
}
__global__ void scan(const float* x, float* gate, float* out, int steps) {
  float sum = 0;
  for (int t = 0; t < steps; ++t) out[t * 32 + I] = sum = sum * gate[I] + x[t * 32 + I];
}
"""
MISUSES = [
    ("x.shape[0] >= 7", "x.shape[0] > 8", "wrong", "out"),
    ("out[t - 1] if t", "out[0] if t", "wrong", "out["),
    ('t = "x.shape[0]"', 't = "x.shape[0] + 1"', "plan_error", "x has no item"),
    ('"self.rate", "gate"', '"x[0]", "gate"', "plan_error", "reaches x, an input"),
    ("[t * 32 + I];\n", "[t * 32 + I];\n  gate[I] = 0;\n", "wrong", "gate"),
    ("  cudaGridDependencySynchronize();\n", "", "plan_error", "must call cudaGridDependency"),
    ("[scratch]", '[define]\nN = "x.numel()"\n[scratch]', "plan_error", "in `args`"),
]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
async def test_each_key_is_judged_and_each_misuse_is_caught(request, device):
    if device == "cpu":
        request.getfixturevalue("in_process")
    async with Judge(PROBLEM, device) as judge:
        right = await judge.measure(RIGHT)
        assert right.verdict == "ok", right.reason
        assert [(each.kernel, each.once) for each in right.launches] == [
            ("squash", True),
            ("scan", False),
        ]
        assert right.once_us > 0
        assert {6, 7} <= {trial.size.plain for trial in right.trials}
        for old, new, verdict, cause in MISUSES:
            misused = await judge.measure(RIGHT.replace(old, new))
            assert (misused.verdict, cause in misused.reason) == (verdict, True), misused.reason


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize(("place", "pointer"), [("gate[I] = 1", "rate"), ("out[I] = x", "x")])
async def test_the_sanitizer_sees_a_once_launch_and_the_last_repeat(place, pointer):
    stray_read = f"float unused = ((const volatile float*){pointer})[I + 8]; "
    source = RIGHT.replace(" 7", " 99").replace(place, stray_read + place)
    async with Judge(PROBLEM, "cuda") as judge:
        watched = await judge.measure(source)
        result = await judge.sanitize(source, {}, watched)
    assert re.search(rf"read past the end of (self\.)?{pointer}:", watched.reason)
    assert "memcheck: Invalid" in result.reason


def test_the_launches_of_a_loop_are_timed_in_their_order(judged, problem):
    """`fetch` follows an index that `point` set a turn earlier, and which starts as poison."""
    launch = '[[launch]]\nkernel = "%s"\nfor = { t = 16 }\ngrid = [1]\nblock = [64]\nargs = [%s]\n'
    source = f"""/* plan
[scratch]
rows = {{ dtype = "int64", shape = [17] }}
{launch % ("fetch", '"x", "rows[t] if t else None", "out[t]"')}
{launch % ("point", '"rows[t + 1]", "t + 1"')}*/
__global__ void fetch(const float* x, const long long* row, float* out) {{
  out[threadIdx.x] = 2 * x[(row ? *row : 0) * 64 + threadIdx.x];
}}
__global__ void point(long long* row, int next) {{ if (!threadIdx.x) *row = next; }}
"""
    _, result = judged(problem("2 * x"), source)
    assert result.verdict == "ok", result.reason
    assert [(each.repeats, each.time_us > 0) for each in result.launches] == [(16, True)] * 2
