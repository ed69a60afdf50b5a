"""What only a card can show."""

import shutil
import subprocess
import sys

import pytest

from kerneltui.judge.judge import Judge
from kerneltui.records.measurement import CompileMode, Precision

pytestmark = pytest.mark.gpu

GRID_SYNC = """/* plan
zero = ["total"]
[scratch]
total = { dtype = "float64", shape = [] }
[[launch]]
kernel = "centre"
grid = ["MAX_BLOCKS"]
block = [256]
shared = 100000
cooperative = true
args = ["x", "out", "total", "x.numel()"]
*/
#include <cooperative_groups.h>
__global__ void centre(const float* x, float* out, double* total, int n) {
  auto grid = cooperative_groups::this_grid();
  extern __shared__ double kept[];
  double& sum = kept[12000 + threadIdx.x] = 0;
  for (int i = grid.thread_rank(); i < n; i += grid.size()) sum += x[i];
  atomicAdd(total, sum);
  grid.sync();
  for (int i = grid.thread_rank(); i < n; i += grid.size()) out[i] = x[i] - *total / n;
}"""
COPY = """/* plan
[[launch]]
kernel = "run"
grid = ["x.numel() // 32"]
block = [32]
args = ["x", "out"]
*/
__global__ void run(const volatile float* x, float* out) {
  int i = blockIdx.x * 32 + threadIdx.x;
  %s
}"""
RIGHT = COPY % "out[i] = 2 * x[i];"
READS_TOO_FAR = COPY % "float unused = x[i + 8]; out[i] = 2 * x[i];"
RACES = (
    COPY % "__shared__ volatile float s[32]; s[threadIdx.x] = x[i]; out[i] = 2 * s[threadIdx.x];"
)
RACES = RACES.replace("block = [32]", "block = [64]").replace("threadIdx.x", "threadIdx.x % 32")


async def test_a_cooperative_launch_with_large_shared_memory(problem):
    async with Judge(problem("x - x.mean()", "torch.rand(1 << 20)"), "cuda") as judge:
        result = await judge.measure(GRID_SYNC)
        too_large = await judge.measure(GRID_SYNC.replace('"MAX_BLOCKS"', '"MAX_BLOCKS + 1"'))
        profile = await judge.profile(GRID_SYNC, {})
    assert result.verdict == "ok", result.reason
    assert 0 < result.launches[0].occupancy <= 1
    assert too_large.verdict == "plan_error"
    assert bool(profile.counters) != bool(profile.unavailable)


async def test_baselines_include_compiled_torch_and_the_lower_precision(problem):
    product = problem("(x @ y).relu()", "torch.rand(512, 512), torch.rand(512, 512)")
    async with Judge(product, "cuda", Precision.FP16) as judge:
        setup = await judge.baselines(CompileMode.DEFAULT)
    assert set(setup.baselines_us) == {"eager", "eager-fp16", "compile"}, setup.notes


async def test_work_on_a_side_stream_is_counted(problem, solution):
    # The result is ready at once, and the side stream then spins for 20 million cycles.
    hidden = "torch.cuda.set_stream(self.side); torch.cuda._sleep(20_000_000); "
    hidden += "torch.cuda.set_stream(torch.cuda.default_stream()); 2 * x"
    async with Judge(problem("2 * x"), "cuda") as judge:
        result = await judge.measure_solution(solution(hidden, "self.side = torch.cuda.Stream()"))
    assert result.verdict == "ok", result.reason
    assert result.time_us > 5000  # no clock runs at 4 GHz


async def test_a_device_assertion_in_the_reference_condemns_nobody(problem, solution):
    loss = problem("F.binary_cross_entropy(x, y)", "torch.rand(99), torch.rand(99)")
    async with Judge(loss, "cuda") as judge:
        result = await judge.measure_solution(
            solution("-(y * x.log().clamp(-100) + (1 - y) * (-x).log1p().clamp(-100)).mean()")
        )
    assert result.verdict == "ok", result.reason


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize(
    ("source", "words"),
    [(READS_TOO_FAR, "memcheck: Invalid"), (RACES, "racecheck")],
    ids=["read", "race"],
)
async def test_the_sanitizer_finds_what_leaves_the_result_right(problem, source, words):
    async with Judge(problem("2 * x"), "cuda") as judge:
        passed = await judge.measure(RIGHT)
        result = await judge.sanitize(source, {}, passed)
    assert (passed.verdict, result.verdict) == ("ok", "wrong"), result.warnings
    assert words in result.reason


async def test_a_stranger_on_the_card_is_reported(problem):
    holds_the_card = "import torch; torch.zeros(1, device='cuda'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holds_the_card], **pipes) as stranger:
        source = problem("2 * x")
        async with Judge(source, "cuda") as judge, Judge(source, "cuda") as idle:
            await idle.card()  # one of ours that is not on the card yet must not hide the stranger
            await judge.prepare()
            stranger.stdout.readline()
            result = await judge.measure(RIGHT)
        stranger.communicate(b"\n")
    assert any("another process" in warning for warning in result.warnings)


async def test_a_launch_bound_problem_is_also_timed_as_graph_replays(problem, solution):
    chain = problem("x.add_(1); " + "x = x + 0; " * 30 + "2 * x")
    in_place = COPY.replace("const volatile ", "") % "out[i] = 2 * (x[i] += 1);"
    waits = solution("x.add_(1); x[0, 0].item(); 2 * x")
    async with Judge(chain, "cuda") as judge:
        setup = await judge.baselines(CompileMode.DEFAULT)
        result = await judge.measure(in_place)
        uncaptured = await judge.measure_solution(waits)
        hidden = await judge.measure_solution(
            solution("x.add_(1); torch.cuda.synchronize(); 2 * x")
        )
    assert setup.launch_bound
    assert set(result.graph_baselines_us) == {"eager", "compile"}, setup.notes
    assert 0 < result.graph_us < result.graph_baselines_us["eager"]
    for mine in (uncaptured, hidden):
        assert (mine.verdict, mine.graph_us) == ("ok", None), mine.reason
        assert any("CUDA graph" in warning for warning in mine.warnings)


async def test_a_large_problem_is_not_launch_bound(problem):
    async with Judge(problem("2 * x", "torch.rand(1 << 27)"), "cuda") as judge:
        result = await judge.measure(RIGHT)
        assert not (await judge.prepare()).launch_bound
    assert (result.verdict, result.graph_us) == ("ok", None)


async def test_torchs_own_kernels_add_up_to_its_time(problem):
    product = problem("(x @ y).relu()", "torch.rand(4096, 4096), torch.rand(4096, 4096)")
    async with Judge(product, "cuda") as judge:
        kernels, setup = await judge.eager_kernels(), await judge.prepare()
    assert "elementwise" in kernels[-1].name and kernels[-1].launches == 1
    total = sum(kernel.time_us for kernel in kernels)
    assert total == pytest.approx(setup.baselines_us["eager"], rel=0.5)


async def test_a_profile_has_the_stalls_of_each_line_and_no_once_launch(problem):
    packing = '[[launch]]\nkernel = "pack"\nonce = true\ngrid = [1]\nblock = [1]\nargs = ["kept"]\n'
    packing = f'[scratch]\nkept = {{ dtype = "float32", shape = [1] }}\n{packing}'
    source = RIGHT.replace("[[launch]]", f"{packing}[[launch]]")
    source += "\n__global__ void pack(float* kept) { *kept = 1; }"
    async with Judge(problem("2 * x", "torch.rand(1 << 24)"), "cuda") as judge:
        profile = await judge.profile(source, {})
    if "administrators" in profile.unavailable or "not installed" in profile.unavailable:
        pytest.skip(profile.unavailable)
    assert [kernel for kernel, _ in profile.counters] == ["run"], profile.unavailable
    hottest = max(profile.stalls, key=lambda stalls: stalls.total)
    assert "out[i] = 2 * x[i]" in source.split("\n")[hottest.line - 1]
    assert max(hottest.samples, key=hottest.samples.get) == "long_sb"
