/* plan
requires = ["x.shape[1] == 4096", "COLS % (8 * SMALL_THREADS) == 0", "COLS % (8 * BIG_THREADS) == 0"]

[tune]
SMALL_THREADS = [256, 512, 128]
BIG_THREADS = [128, 256, 512]
BIG_EARLY = [0, 1]

[define]
EPSILON = "self.eps"
COLS = "x.shape[1]"

[[launch]]
kernel = "norm_small"
when = "x.shape[0] <= 528"
grid = ["x.shape[0]"]
block = ["SMALL_THREADS"]
args = ["x", "self.norm", "self.norm_bias", "out"]

[[launch]]
kernel = "norm_big"
when = "x.shape[0] > 528"
grid = ["x.shape[0]"]
block = ["BIG_THREADS"]
args = ["x", "self.norm", "self.norm_bias", "out"]
*/
#include <kerneltui/v1/vec.cuh>

using kt::bf16;

// One row per block, held in registers; moments are merged by Chan's rule with one barrier.
template <int NT, bool EARLY>
__device__ __forceinline__ void norm_row(const bf16* __restrict__ x, const bf16* __restrict__ weight,
                                         const bf16* __restrict__ bias, bf16* __restrict__ out,
                                         float2* parts) {
  constexpr int PER = COLS / (8 * NT), WARPS = NT / 32, OWN = 8 * PER;
  const int col = 8 * threadIdx.x;
  const size_t at = (size_t)blockIdx.x * COLS + col;

  kt::Vec<8> v[PER], w[PER], b[PER];
#pragma unroll
  for (int i = 0; i < PER; ++i) v[i] = kt::load<8>(x + at + i * 8 * NT);
  if constexpr (EARLY) {
#pragma unroll
    for (int i = 0; i < PER; ++i) {
      w[i] = kt::load<8>(weight + col + i * 8 * NT);
      b[i] = kt::load<8>(bias + col + i * 8 * NT);
    }
  }

  float mean = kt::vec_sum(v[0]);
#pragma unroll
  for (int i = 1; i < PER; ++i) mean += kt::vec_sum(v[i]);
  mean *= 1.f / OWN;

  float q[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
  for (int i = 0; i < PER; ++i) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float d = v[i][j] - mean;
      q[j % 4] = fmaf(d, d, q[j % 4]);
    }
  }
  float m2 = (q[0] + q[1]) + (q[2] + q[3]);

#pragma unroll
  for (int s = 0; s < 5; ++s) {
    const float other_mean = __shfl_xor_sync(0xffffffffu, mean, 1 << s);
    const float other_m2 = __shfl_xor_sync(0xffffffffu, m2, 1 << s);
    const float d = other_mean - mean;
    mean = 0.5f * (mean + other_mean);
    m2 = fmaf(d * d, 0.5f * (OWN << s), m2 + other_m2);
  }
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = make_float2(mean, m2);
  __syncthreads();

  float means[WARPS];
  float total[2] = {0.f, 0.f}, within[2] = {0.f, 0.f}, between[2] = {0.f, 0.f};
#pragma unroll
  for (int k = 0; k < WARPS; ++k) {
    const float2 p = parts[k];
    means[k] = p.x;
    total[k % 2] += p.x;
    within[k % 2] += p.y;
  }
  const float mu = (total[0] + total[1]) * (1.f / WARPS);
#pragma unroll
  for (int k = 0; k < WARPS; ++k) {
    const float d = means[k] - mu;
    between[k % 2] = fmaf(d, d, between[k % 2]);
  }
  const float rstd = rsqrtf(fmaf(between[0] + between[1], 1.f / WARPS,
                                 fmaf(within[0] + within[1], 1.f / COLS, float(EPSILON))));

#pragma unroll
  for (int i = 0; i < PER; ++i) {
    if constexpr (!EARLY) {
      w[i] = kt::load<8>(weight + col + i * 8 * NT);
      b[i] = kt::load<8>(bias + col + i * 8 * NT);
    }
    const kt::Vec<8> y = (v[i] - mu) * rstd * w[i] + b[i];
    kt::store(out + at + i * 8 * NT, y);
  }
}

__global__ void __launch_bounds__(SMALL_THREADS)
norm_small(const bf16* __restrict__ x, const bf16* __restrict__ weight, const bf16* __restrict__ bias,
           bf16* __restrict__ out) {
  __shared__ float2 parts[SMALL_THREADS / 32];
  norm_row<SMALL_THREADS, true>(x, weight, bias, out, parts);
}

__global__ void __launch_bounds__(BIG_THREADS)
norm_big(const bf16* __restrict__ x, const bf16* __restrict__ weight, const bf16* __restrict__ bias,
         bf16* __restrict__ out) {
  __shared__ float2 parts[BIG_THREADS / 32];
  norm_row<BIG_THREADS, (BIG_EARLY != 0)>(x, weight, bias, out, parts);
}
