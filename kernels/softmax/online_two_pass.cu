// One block a row, any length. The first pass keeps a running maximum and a sum scaled to it. The
// second walks the row backwards, so that it starts on the part that is still in the cache.
/* plan
requires = ["out.numel() == x.numel()", "COLS < 2 ** 30"]

[tune]
THREADS = [1024, 256, 512, 128]
UNROLL = [8, 2, 4, 1]
BACKWARDS = [1, 0]

[define]
COLS = "x.shape[-1]"
WIDTH = "4 if COLS % 4 == 0 else 1"

[[launch]]
kernel = "softmax"
grid = ["x.numel() // COLS"]
block = ["THREADS"]
args = ["x", "out"]
*/
#include <cfloat>
#include <math.h>

struct alignas(4 * WIDTH) Pack {
  float v[WIDTH];
};

constexpr int PACKS = COLS / WIDTH;
constexpr int STEPS = (PACKS + THREADS * UNROLL - 1) / (THREADS * UNROLL);

__device__ void merge_warp(float& top, float& sum) {
  float all = top;
  for (int d = 16; d; d /= 2) all = fmaxf(all, __shfl_xor_sync(~0u, all, d));
  sum *= __expf(top - all);
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  top = all;
}

__device__ void load_step(Pack (&packs)[UNROLL], const Pack* row, int step) {
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    const int at = (step * UNROLL + u) * THREADS + threadIdx.x;
    if (at < PACKS) {
      packs[u] = row[at];
    } else {
      for (float& v : packs[u].v) v = -INFINITY;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    softmax(const float* __restrict__ x, float* __restrict__ out) {
  __shared__ float tops[32], sums[32];
  const Pack* row = reinterpret_cast<const Pack*>(x) + (size_t)blockIdx.x * PACKS;
  Pack* result = reinterpret_cast<Pack*>(out) + (size_t)blockIdx.x * PACKS;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  // A finite start keeps a run of -inf from giving inf - inf.
  float top = -FLT_MAX, sum = 0.f;
  Pack packs[UNROLL];
  for (int step = 0; step < STEPS; ++step) {
    load_step(packs, row, step);
    const float before = top;
    for (const Pack& pack : packs)
      for (float v : pack.v) top = fmaxf(top, v);
    float part = 0.f;
    for (const Pack& pack : packs)
      for (float v : pack.v) part += __expf(v - top);
    sum = sum * __expf(before - top) + part;
  }

  merge_warp(top, sum);
  if (lane == 0) tops[warp] = top, sums[warp] = sum;
  __syncthreads();
  top = lane < THREADS / 32 ? tops[lane] : -FLT_MAX;
  sum = lane < THREADS / 32 ? sums[lane] : 0.f;
  merge_warp(top, sum);

  const float scale = 1.f / sum;
  for (int i = 0; i < STEPS; ++i) {
    const int step = BACKWARDS ? STEPS - 1 - i : i;
    load_step(packs, row, step);
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const int at = (step * UNROLL + u) * THREADS + threadIdx.x;
      for (float& v : packs[u].v) v = __expf(v - top) * scale;
      if (at < PACKS) result[at] = packs[u];
    }
  }
}
