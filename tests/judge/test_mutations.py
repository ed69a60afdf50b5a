"""Seeded mutations of a right kernel: those that change its meaning fail, and the others pass."""

import random

import pytest

TEMPLATE = """/* plan
[[launch]]
kernel = "run"
grid = ["x.shape[0]"]
block = [{threads}]
args = ["x", "self.ln.weight", "self.ln.bias", "out", "x.shape[1]", "self.ln.eps"]
*/
#include <cuda_fp16.h>
__device__ {real} total({real} value) {{
  __shared__ {real} parts[{threads}];
  __syncthreads();
  parts[threadIdx.x] = value;
  {barrier}
  {real} sum = 0;
  for (int i = 0; i < {threads}; ++i) sum += parts[{order}];
  return sum;
}}
__global__ void run(float* x, float* weight, float* bias, float* out, int n, float eps) {{
  x += blockIdx.x * n, out += blockIdx.x * n;
  {real} sum = 0, squares = 0;
  for (int i = threadIdx.x; i < {summed}; i += {threads}) sum += x[i];
  {real} mean = total(sum) / n;
  for (int i = threadIdx.x; i < n; i += {threads}) squares += {square};
  {real} variance = total(squares) / {count}{correction};
  for (int i = threadIdx.x; i < {written}; i += {threads})
    out[i] {assign} {cast}((x[i] - mean) * {scale} * {weight} + {bias});
  {afterwards}
}}"""
HARMLESS = {
    "threads": [32, 64, 96, 128],
    "real": ["float", "double"],
    "order": ["i", "blockDim.x - 1 - i", "(i + 7) % blockDim.x"],
    "scale": ["rsqrtf(variance + eps)", "(1 / sqrt(variance + (double)eps))"],
}
RIGHT = {
    "barrier": "__syncthreads();",
    "summed": "n",
    "square": "(x[i] - mean) * (x[i] - mean)",
    "count": "n",
    "correction": "",
    "written": "n",
    "assign": "=",
    "cast": "",
    "weight": "weight[i]",
    "bias": "bias[i]",
    "afterwards": "",
}
FAULTS = {
    "no barrier": {"barrier": ""},
    "a term left out": {"summed": "n - 1"},
    "mean of squares": {"square": "x[i] * x[i]", "correction": " - mean * mean", "real": "float"},
    "unbiased variance": {"count": "(n - 1)"},
    "no eps": {"scale": "rsqrtf(variance)"},
    "eps outside the root": {"scale": "(1 / (sqrtf(variance) + eps))"},
    "last output left out": {"written": "n - 1"},
    "one output too many": {"written": "n + (blockIdx.x == gridDim.x - 1)"},
    "accumulates into the output": {"assign": "+="},
    "rounds to half": {"cast": "(float)(__half)(float)"},
    "the wrong weight": {"weight": "weight[threadIdx.x]"},
    "no bias": {"bias": "0"},
    "writes before the output": {"afterwards": "if (!blockIdx.x) out[-1] = 0;"},
    "writes past a parameter": {"afterwards": "if (!blockIdx.x) bias[n] = bias[n + 1] = 0;"},
    "swaps two inputs": {
        "afterwards": "__syncthreads();if (!threadIdx.x) { float a = x[0]; x[0] = x[2]; x[2] = a; }"
    },
}


@pytest.fixture
def layernorm(problem):
    def make(luck):
        width = luck.randrange(300, 1500)
        return problem(
            "self.ln(x)",
            f"torch.randn({luck.randrange(2, 6)}, {width})",
            f"self.ln = nn.LayerNorm({width})",
        )

    return make


def variant(luck, fault=None):
    harmless = {name: luck.choice(choices) for name, choices in HARMLESS.items()}
    return TEMPLATE.format(**RIGHT | harmless | (fault or {}))


@pytest.mark.parametrize("seed", range(6))
def test_harmless_changes_pass(judged, layernorm, seed):
    luck = random.Random(seed)
    _, result = judged(layernorm(luck), variant(luck))
    assert result.verdict == "ok", result.reason
    assert all(trial.error < trial.bound / 2 for trial in result.trials if trial.bound)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found(judged, layernorm, name):
    luck = random.Random(name)
    _, result = judged(layernorm(luck), variant(luck, FAULTS[name]))
    assert result.verdict == "wrong", result.reason
