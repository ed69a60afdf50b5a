/* plan
arch = "sm_90a"
requires = ["LM_K % 256 == 0", "LM_K <= 8192", "LM_M % 4096 == 0", "LM_V % 8 == 0"]

[tune]
LM_CFG = [0, 1, 2, 3]
LM_CL = [2, 1]
LM_BAND = [2048, 4096, 0]

[define]
EPSILON = "self.eps"
LM_SEQ = "hidden_states.shape[1]"
LM_M = "hidden_states.shape[0] * hidden_states.shape[1]"
LM_K = "hidden_states.shape[2]"
LM_V = "self.embed_tokens.shape[0]"
LM_BM = "256 if LM_CFG == 2 else 128"
LM_BN = "256 if LM_CFG == 1 else (128 if LM_CFG == 3 else 192)"
LM_PP = "1 if (LM_CFG == 0 or LM_CFG == 3) else 0"
LM_NT = "cdiv(LM_V, LM_BN)"

[scratch]
partials = { dtype = "float32", shape = ["LM_NT", "LM_M", 2] }
row_loss = { dtype = "float32", shape = ["LM_M", 2] }

[tensor_map]
a_map = { tensor = "out[1]", shape = ["LM_M", "LM_K"], box = [64, 64], swizzle = 128 }
b_map = { tensor = "self.embed_tokens", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "normalize_rows"
grid = ["LM_M"]
block = ["LM_K // 8"]
args = ["hidden_states", "self.norm", "labels", "out[0]", "out[1]", "out[3]"]

[[launch]]
kernel = "project"
grid = ["MAX_BLOCKS // LM_CL * LM_CL"]
block = [384]
shared = "SHARED_MAX"
args = ["a_map", "b_map", "out[2]", "partials"]

[[launch]]
kernel = "merge_rows"
grid = ["LM_M // 16"]
block = [512]
args = ["partials", "out[2]", "labels", "out[4]", "out[5]", "row_loss"]

[[launch]]
kernel = "mean_loss"
grid = [1]
block = [1024]
args = ["row_loss", "out[6]", "out[7]"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

__device__ __forceinline__ float lm_round(float v) { return __bfloat162float(__float2bfloat16_rn(v)); }

__global__ void __launch_bounds__(LM_K / 8)
normalize_rows(const bf16* __restrict__ x, const bf16* __restrict__ weight, const long long* __restrict__ labels,
               float* __restrict__ scales, bf16* __restrict__ normed, long long* __restrict__ padded) {
  const int row = blockIdx.x;
  const size_t at = (size_t)row * LM_K + threadIdx.x * 8;
  kt::Vec<8> v = kt::load<8>(x + at);
  kt::Vec<8> w = kt::load<8>(weight + threadIdx.x * 8);
  long long label = 0;
  if (threadIdx.x == 0) label = labels[row];
  const float scale = rsqrtf(kt::block_sum(kt::vec_sum(v * v)) * (1.0f / LM_K) + float(EPSILON));
#pragma unroll
  for (int i = 0; i < 8; i++) v[i] = lm_round(v[i] * scale) * w[i];
  kt::store(normed + at, v);
  if (threadIdx.x == 0) {
    scales[row] = scale;
    const int to = row + row / LM_SEQ;
    padded[to] = label;
    if (row % LM_SEQ == LM_SEQ - 1) padded[to + 1] = -100;
  }
}

#if LM_CL > 1
#define LM_CLUSTER_ATTR __cluster_dims__(LM_CL, 1, 1)
#else
#define LM_CLUSTER_ATTR
#endif

__global__ void LM_CLUSTER_ATTR __launch_bounds__(384, 1)
project(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> b,
        bf16* logits, float2* partials) {
  using Product = kt::sm90::Gemm<bf16, LM_BM, LM_BN, LM_CL, (LM_PP != 0)>;
  auto epilogue = [&](auto& tile) {
    // The statistics are those of the rounded logits.
    tile.map([&](int, int, kt::Vec<2> v) { return kt::unpack<bf16>(kt::pack<bf16>(v[0], v[1])); });
    auto top = tile.row_max([&](int, int, float v) { return v; });
    auto total = tile.row_sum([&](int row, int, float v) {
      return kt::ex2((v - fmaxf(top[row], -3.4e38f)) * 1.4426950408889634f);
    });
    float2* mine = partials + (size_t)(tile.col / LM_BN) * LM_M;
    tile.each_row([&](int row) { mine[row] = make_float2(top[row], total[row]); });
    tile.store(logits, (size_t)LM_V);
  };
#if LM_BAND == 0
  Product::run({LM_M, LM_V, LM_K}, a, b, epilogue);
#else
  constexpr int job_height = LM_BM * LM_CL;
  constexpr int band_jobs = LM_BAND / job_height;
  constexpr int job_count = LM_M / job_height * LM_NT;
  using namespace kt;
  using namespace kt::sm90;
  auto job_at = [&](int index) {
    const unsigned which = (unsigned)index / (band_jobs * LM_NT);
    const unsigned within = (unsigned)index % (band_jobs * LM_NT);
    const int row = (int)(which * band_jobs + within % band_jobs) * job_height;
    const int col = (int)(within / band_jobs) * LM_BN;
    return Job{row, col, LM_M, LM_V, 0, LM_K};
  };
  Product::run(job_count, job_at, a, b, epilogue);
#endif
}

// 16 rows a block, 32 threads a row.
__global__ void __launch_bounds__(512, 2)
merge_rows(const float2* __restrict__ partials, const bf16* __restrict__ logits, const long long* __restrict__ labels,
           float* __restrict__ amax, float* __restrict__ log_sum, float2* __restrict__ row_loss) {
  __shared__ float tops[32][17], totals[32][17];
  constexpr int per_thread = (LM_NT + 31) / 32;
  const int r = threadIdx.x % 16, group = threadIdx.x / 16;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int row = blockIdx.x * 16 + warp;

  long long label = -100;
  if (lane == 0 && row % LM_SEQ != LM_SEQ - 1) label = labels[row + 1];

  float2 p[per_thread];
#pragma unroll
  for (int i = 0; i < per_thread; i++) {
    const int t = group + 32 * i;
    p[i] = make_float2(-INFINITY, 0.0f);
    if (t < LM_NT) p[i] = partials[(size_t)t * LM_M + blockIdx.x * 16 + r];
  }
  const bool counted = label >= 0 && label < LM_V;
  float picked = 0.0f;
  if (counted) picked = __bfloat162float(logits[(size_t)row * LM_V + label]);

  float top = -INFINITY;
#pragma unroll
  for (int i = 0; i < per_thread; i++) top = kt::max_nan(top, p[i].x);
  const float base = fmaxf(top, -3.4e38f);
  float total = 0.0f;
#pragma unroll
  for (int i = 0; i < per_thread; i++) total += p[i].y * __expf(p[i].x - base);
  tops[group][r] = top;
  totals[group][r] = total;
  __syncthreads();

  const float local_top = tops[lane][warp];
  const float row_top = kt::warp_max(local_top);
  const float row_total = kt::warp_sum(totals[lane][warp] * expf(local_top - row_top));
  if (lane == 0) {
    const float lg = logf(row_total);
    amax[row] = row_top;
    log_sum[row] = lg;
    row_loss[row] = counted ? make_float2(lg - (picked - row_top), 1.0f) : make_float2(0.0f, 0.0f);
  }
}

__global__ void __launch_bounds__(1024)
mean_loss(const float2* __restrict__ row_loss, float* __restrict__ loss, float* __restrict__ label_count) {
  __shared__ float sums[32], counts[32];
  float sum = 0.0f, count = 0.0f;
#pragma unroll
  for (int i = 0; i < LM_M / 1024; i++) {
    const float2 v = row_loss[i * 1024 + threadIdx.x];
    sum += v.x;
    count += v.y;
  }
  sum = kt::warp_sum(sum);
  count = kt::warp_sum(count);
  if (threadIdx.x % 32 == 0) {
    sums[threadIdx.x / 32] = sum;
    counts[threadIdx.x / 32] = count;
  }
  __syncthreads();
  if (threadIdx.x < 32) {
    sum = kt::warp_sum(sums[threadIdx.x]);
    count = kt::warp_sum(counts[threadIdx.x]);
    if (threadIdx.x == 0) {
      *loss = sum / count;
      *label_count = count;
    }
  }
}
