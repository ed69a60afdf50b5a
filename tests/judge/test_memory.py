"""Stray accesses and races that leave the result right, and right kernels that resemble them."""

import asyncio

import pytest

from kerneltui.compile import nvrtc
from kerneltui.device.faults import StrayAccess
from kerneltui.judge import watching
from kerneltui.judge.judge import Judge
from kerneltui.judge.messages import Goal

N = 1003
BODY_LINE = 19
KERNEL = """/* plan
zero = ["flags"]
[scratch]
flags = { dtype = "int32", shape = [8] }
parts = { dtype = "float32", shape = [8] }
[[launch]]
kernel = "run"
grid = ["cdiv(x.numel(), 128)"]
block = [128]
args = ["x", "out", "flags", "parts", "x.numel()"]
*/
#include <cuda_pipeline.h>
__device__ int tally;
__global__ void run(const float* x, float* out, int* flags, float* parts, int n) {
  const int t = threadIdx.x, b = blockIdx.x, i = b * 128 + t;
  __shared__ float s[128];
  __shared__ int flag;
  float v = i < n ? x[i] : 0;
  %s
  if (i < n) out[i] = 2 * v;
}"""


def unused(value):
    """Reads it in a way that no compiler drops."""
    return f"float seen = __shfl_xor_sync(~0u, {value}, 1); if (!t) parts[b] = seen;"


STRAYS = {
    "reads the tail": (unused("x[i]"), "read past the end of x"),
    "reads one too many": (unused("x[min(i, n)]"), f"read past the end of x: element {N} of {N}"),
    "reads before": (unused("x[min(i, n) - 1]"), "read before the start of x, at element -1"),
    "reads far": (unused("x[i ? 0 : n + 20000]"), f"element {N + 20000} of {N}"),
    "reads a vector over the end": (
        "float4 w = ((const float4*)x)[min(i, n / 4)];" + unused("w.x + w.y + w.z + w.w"),
        "read past the end of x",
    ),
    "reads past scratch": (unused("(float)flags[b + 1]"), "read past the end of flags: element 8"),
    "copies from past the end": (
        "__pipeline_memcpy_async(s + t, x + i, 4); __pipeline_commit(); __pipeline_wait_prior(0);",
        "read past the end of x",
    ),
    "writes beyond the guard band": (
        "if (!i) atomicAdd(flags + 20000, n < 0);",
        "wrote past the end of flags: element 20000 of 8",
    ),
}

# The emulator knows only the end of all shared memory.
OVERRUNS = {
    "reads past a shared array": (
        "__shared__ float u[128]; s[t] = u[t] = v; __syncthreads();"
        + unused("s[t + n % 2] + u[t ^ 1]"),
        "read past the end of an array in shared memory, at byte 512 of 512",
    ),
    "writes into the next shared array": (
        "__shared__ float u[128], w[128]; u[t + n % 2] = s[t] = w[t] = v; __syncthreads();"
        + unused("s[t ^ 1] + u[t ^ 1] + w[t ^ 1]"),
        "wrote past the end of an array in shared memory",
    ),
    "reads before a shared array": (
        "s[t] = v; __syncthreads();" + unused("s[t - n % 2]"),
        "read before the start of an array in shared memory, at byte -4",
    ),
    "reads past a variable": (unused("(float)(&tally)[n % 2]"), "a __device__ variable"),
    "reads past a local array": (
        "float w[16]; for (int k = 0; k < 16; ++k) w[(k + n) % 16] = v + k;"
        + unused("w[16 + n % 2]"),
        "local arrays",
    ),
}

# A warp's lanes nearly always keep in step on a GPU, so these give the right result there.
LANE_RACES = {
    "a lane reads its neighbour's value": ("s[t] = v;" + unused("s[t ^ 1]"), "__syncwarp()"),
    "no warp barrier before a write": (
        "s[t] = v; __syncthreads(); float w = s[t ^ 1]; s[t] = w; __syncthreads(); v = s[t ^ 1];",
        "__syncwarp()",
    ),
    "one lane tells the others": (
        "if (t % 32 == 0) s[t] = n; if (s[t & 96] != n) v = 0;",
        "__syncwarp()",
    ),
    "through global memory": (
        "if (!t) flags[b] = n; if (t == 1 && flags[b] != n) v = 0;",
        "__syncwarp()",
    ),
}

LAST_BLOCK = """if (!t) { parts[b] = b + n; %s flag = atomicAdd(flags, 1) == gridDim.x - 1; }
  __syncthreads();
  if (flag && t < gridDim.x && parts[t] != t + n) v = 0;
  if (flag && !t) flags[0] = 0;"""

# On a GPU these go wrong only if a warp or a block is late.
RACES = {
    "no barrier before a read": (
        "s[t] = v; __syncthreads(); float w = s[t ^ 32]; __syncthreads(); s[t] = w;"
        "__syncwarp(); for (int k = 0; k < 40; ++k) v = __shfl_xor_sync(~0u, v, 1);"
        "v = s[t ^ 32];",
        "shared memory",
    ),
    "no barrier before a write": (
        "s[t] = v; __syncthreads(); float w = s[t ^ 32];"
        "for (int k = 0; k < 40; ++k) w = __shfl_xor_sync(~0u, w, 1);"
        "s[t] = w; __syncthreads(); v = s[t ^ 32];",
        "shared memory",
    ),
}
# Whatever these do to memory, the result is right. The emulator sees them all.
SILENT_RACES = {
    "blocks add with no atomic": ("if (!t) flags[3] += 1;", "element 3 of flags"),
    "threads add with no atomic": (
        "if (!t) flag = 0; __syncthreads(); flag += 1;" + unused("flag"),
        "shared",
    ),
    "lanes add with no atomic": ("if (t < 2) flags[b] += 1;", "__syncwarp()"),
    "a variable": ("if (!t) tally += 1;", "a __device__ variable"),
    "one block clears what others add to": (
        "if (!i) flags[0] = 100; else if (!t) atomicAdd(flags, 1);",
        "element 0 of flags",
    ),
    "last block with no fence": (LAST_BLOCK % "", "__threadfence()"),
    "last block with a block's fence": (LAST_BLOCK % "__threadfence_block();", "of parts"),
    "neighbouring bytes": ("if (t < 2) ((char*)(flags + b))[t / 2] += 1;", "of flags"),
    "any thread wins": ("flag = t; __syncthreads();" + unused("flag"), "different values"),
    "half a warp meets": (
        "s[t] = v; __syncwarp(0xffffu << (t & 16));" + unused("s[t ^ 16]"),
        "shared memory",
    ),
    "reads past shared memory": ("s[t] = v; __syncthreads();" + unused("s[t + n]"), "outside"),
}

RIGHT = {
    "plain": "",
    "a barrier": "s[t ^ 32] = v; __syncthreads(); v = s[t ^ 32];",
    "a warp's barrier": "s[t ^ 1] = v; __syncwarp(); v = s[t ^ 1];",
    "barriers of parts of a warp": (
        "s[t] = v; __syncwarp(0xffffu << (t & 16)); __syncwarp(0x00ff00ffu << (t & 8));"
        + unused("s[t ^ 17]")
    ),
    "all store one value": "flag = n; flags[0] = 7; __syncwarp(); if (flag != n) v = 0;",
    "idle threads dump values": "s[t < 64 ? t : 127] = v; __syncthreads(); if (t < 64) v = s[t];",
    "a warp's barriers in a loop": (
        "for (int k = 0; k < n % 3 * 2; ++k) { s[t] = v; __syncwarp(); v = s[t ^ 1];"
        "if (n > k) __syncwarp(); }"
    ),
    "each lane its own slot": "s[t ^ 1] = v; v = s[t ^ (n & 1)];",
    "a choice of shared arrays": (
        "__shared__ float u[256]; float* p = n & 1 ? u + 128 : s; p[t] = v; __syncthreads();"
        "v = p[t ^ (n & 2) ^ 2];"
    ),
    "each its own byte": "if (t < 4) ((char*)(flags + b))[t] += 1;",
    "volatile lanes in step": (
        "s[t] = 1; __syncthreads(); volatile float* w = s;"
        "if (t < 32) for (int k = 32; k; k /= 2) w[t] += w[t + k];"
        "if (!t && s[0] != 64) v = 0;"
    ),
    "last block": LAST_BLOCK % "__threadfence();",
    "look-back": (
        "if (!t) { int turn = atomicAdd(&tally, 1) % gridDim.x; volatile int* done = flags;"
        "while (turn && !done[turn - 1]); __threadfence();"
        "float before = turn ? parts[turn - 1] : 0; if (before != turn) v = 0;"
        "parts[turn] = before + 1; __threadfence(); done[turn] = 1; }"
    ),
    "a lock": (
        "if (t % 32 == 0) { while (atomicCAS(flags, 0, 1)); __threadfence();"
        "flags[1] += 1; __threadfence(); atomicExch(flags, 0); }"
    ),
    "a loop of atomicCAS": (
        "int old = flags[0], seen;"
        "do old = atomicCAS(flags, seen = old, max(old, i)); while (old != seen);"
    ),
    "a flag between warps": (
        "if (!t) flag = 0; __syncthreads(); volatile int* ready = &flag;"
        "if (t == 32) { s[0] = n; __threadfence_block(); *ready = 1; }"
        "if (t == 64) { while (!*ready); __threadfence_block(); if (s[0] != n) v = 0; }"
    ),
    "a pointer that leaves its tensor and returns": (
        "const float* volatile far = x - 100000; if (i < n) v = far[i + 100000];"
    ),
    "one tensor reached from another": (
        "volatile long long apart = parts - x; if (!t) ((float*)x)[apart + b] = 1;"
    ),
    "a copy that is filled with zeros": (
        "if (i < n) __pipeline_memcpy_async(s + t, x + i, 4);"
        "else __pipeline_memcpy_async(s + t, x + i, 4, 4);"
        "__pipeline_commit(); __pipeline_wait_prior(0); v = s[t];"
    ),
    "the library's own tables": "if (__isGlobal(x) && sinf(1e30f * n) > 2) v = 0; assert(x);",
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("in_process")
    return request.param


@pytest.fixture
def verdicts(problem):
    async def judge_all(device, bodies):
        async with Judge(problem("2 * x", f"torch.randn({N})"), device) as judge:
            return {name: await judge.measure(KERNEL % body) for name, body in bodies.items()}

    return judge_all


def bodies_of(cases):
    return {name: body for name, (body, _) in cases.items()}


def missed(cases, results):
    return {
        name: (result.verdict, result.reason)
        for name, result in results.items()
        if result.verdict != "wrong" or cases[name][1] not in result.reason
    }


async def test_a_stray_access_is_wrong_and_has_its_line(verdicts, device):
    results = await verdicts(device, bodies_of(STRAYS))
    assert not missed(STRAYS, results)
    assert {result.line for result in results.values()} == {BODY_LINE}


@pytest.mark.gpu
async def test_a_gpu_holds_each_array_to_its_own_ends(verdicts):
    results = await verdicts("cuda", bodies_of(OVERRUNS))
    assert not missed(OVERRUNS, results)
    assert {result.line for result in results.values()} == {BODY_LINE}


async def test_a_race_within_a_warp_is_wrong(verdicts, device):
    assert not missed(LANE_RACES, await verdicts(device, bodies_of(LANE_RACES)))


async def test_right_kernels_pass(verdicts, device):
    results = await verdicts(device, RIGHT)
    assert not {name: result.reason for name, result in results.items() if result.verdict != "ok"}
    assert not any("not looked for" in str(result.warnings) for result in results.values())


async def test_the_emulator_names_a_race(verdicts, in_process):
    cases = RACES | SILENT_RACES
    results = await verdicts("cpu", bodies_of(cases))
    assert not missed(cases, results)
    assert all(result.line >= BODY_LINE for result in results.values())


@pytest.mark.gpu
async def test_a_gpu_finds_a_race_that_usually_goes_well(verdicts):
    results = await verdicts("cuda", bodies_of(RACES))
    assert {name: result.verdict for name, result in results.items()} == dict.fromkeys(
        RACES, "wrong"
    )
    assert all("race" in result.reason for result in results.values())


async def test_what_a_watched_build_finds_becomes_the_verdict(problem, in_process, monkeypatch):
    """With no card, a stand-in reports the build's second access, the store."""

    def stray(*_):
        raise StrayAccess("it wrote past the end of out", 1)

    async with Judge(problem("2 * x", f"torch.randn({N})"), "cpu") as judge:
        built = await judge.build(KERNEL % "", {})
        monkeypatch.setattr(watching, "_try_sizes", stray)
        result = await judge._run_and_watch(built.job, Goal())
    assert (result.verdict, result.line, result.timing) == ("wrong", BODY_LINE + 1, None)
    assert result.reason == f"it wrote past the end of out (line {BODY_LINE + 1})"


async def test_the_watched_build_is_begun_beside_the_plain_one(
    problem, in_process, monkeypatch, tmp_path
):
    monkeypatch.setenv("KERNELTUI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4))
    source = (KERNEL % "").replace("void run", "void __launch_bounds__(128) run")
    async with Judge(problem("2 * x", f"torch.randn({N})"), "cpu") as judge:
        built = await judge.build(source, {}, will_watch=True)
        await asyncio.gather(*judge._compiler._begun.values())
        monkeypatch.setattr(nvrtc, "compile_source", None)
        assert (await judge._compiler.watched(built.job)).build.is_watched
