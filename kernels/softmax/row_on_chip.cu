// One block a row, which is read once. Each thread keeps its first HELD vectors in registers and
// the next in shared memory; only what fits in neither is read a second time.
/* plan
requires = [
  "out.numel() == x.numel()",
  "COLS % 4 == 0",
  "COLS < 2 ** 30",
  "THREADS * HELD <= 12288",
]

[tune]
THREADS = [512, 1024, 256]
HELD = [16, 8, 4, 12, 24]
BATCH = [4, 2, 1]

[define]
COLS = "x.shape[-1]"
STEPS = "cdiv(COLS, 4 * THREADS)"
IN_REGISTERS = "min(HELD, STEPS)"
IN_SHARED = "min(STEPS - IN_REGISTERS, (SHARED_MAX - 1024) // (16 * THREADS))"

[[launch]]
kernel = "softmax"
grid = ["x.numel() // COLS"]
block = ["THREADS"]
shared = "IN_SHARED * THREADS * 16"
args = ["x", "out"]
*/
#include <cfloat>
#include <math.h>

constexpr int VECTORS = COLS / 4;

__device__ bool in_row(int step) {
  return VECTORS % THREADS == 0 ? step < STEPS : step * THREADS + threadIdx.x < VECTORS;
}

__device__ float4 load(const float4* mine, int step) {
  return in_row(step) ? mine[step * THREADS]
                      : make_float4(-INFINITY, -INFINITY, -INFINITY, -INFINITY);
}

__device__ float largest(float top, float4 v) {
  return fmaxf(fmaxf(top, fmaxf(v.x, v.y)), fmaxf(v.z, v.w));
}

__device__ float4 exps(float4 v, float top, float scale = 1.f) {
  return make_float4(__expf(v.x - top) * scale, __expf(v.y - top) * scale,
                     __expf(v.z - top) * scale, __expf(v.w - top) * scale);
}

__device__ float total(float4 v) { return (v.x + v.y) + (v.z + v.w); }

// Adds vectors to a running maximum, and to a sum of exponentials that is scaled to it.
template <int COUNT>
__device__ void absorb(float& top, float& sum, const float4 (&vectors)[COUNT]) {
  const float before = top;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) top = largest(top, vectors[i]);
  sum *= __expf(before - top);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) sum += total(exps(vectors[i], top));
}

__device__ void merge_warp(float& top, float& sum) {
  float all = top;
  for (int d = 16; d; d /= 2) all = fmaxf(all, __shfl_xor_sync(~0u, all, d));
  sum *= __expf(top - all);
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  top = all;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    softmax(const float4* __restrict__ x, float4* __restrict__ out) {
  extern __shared__ float4 parked[];
  __shared__ float tops[32], sums[32];
  x += (size_t)blockIdx.x * VECTORS + threadIdx.x;
  out += (size_t)blockIdx.x * VECTORS + threadIdx.x;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  float4 held[IN_REGISTERS];
#pragma unroll
  for (int step = 0; step < IN_REGISTERS; ++step) held[step] = load(x, step);

  // A finite start keeps a run of -inf from giving inf - inf.
  float top = -FLT_MAX, sum = 0.f;
#pragma unroll 1
  for (int first = IN_REGISTERS; first < STEPS; first += BATCH) {
    float4 batch[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) batch[i] = load(x, first + i);
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const int slot = first + i - IN_REGISTERS;
      if (slot < IN_SHARED) parked[slot * THREADS + threadIdx.x] = batch[i];
    }
    absorb(top, sum, batch);
  }
  absorb(top, sum, held);

  merge_warp(top, sum);
  if (lane == 0) tops[warp] = top, sums[warp] = sum;
  __syncthreads();
  top = lane < THREADS / 32 ? tops[lane] : -FLT_MAX;
  sum = lane < THREADS / 32 ? sums[lane] : 0.f;
  merge_warp(top, sum);

  const float scale = 1.f / sum;
#pragma unroll
  for (int step = 0; step < IN_REGISTERS; ++step)
    if (in_row(step)) out[step * THREADS] = exps(held[step], top, scale);
#pragma unroll 4
  for (int step = STEPS - 1; step >= IN_REGISTERS; --step) {
    const int slot = step - IN_REGISTERS;
    const float4 v = slot < IN_SHARED ? parked[slot * THREADS + threadIdx.x] : load(x, step);
    if (in_row(step)) out[step * THREADS] = exps(v, top, scale);
  }
}
