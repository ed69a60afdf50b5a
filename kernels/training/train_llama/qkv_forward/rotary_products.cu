/* plan
arch = "sm_90a"
requires = ["embed_tokens.shape[2] == 2048", "self.q_proj.shape[0] == 2048", "self.k_proj.shape[0] == 512", "self.v_proj.shape[0] == 512", "cos.shape[3] == 64", "N_TOKENS % 256 == 0"]

[tune]
CFG_BN = [256, 128]
CFG_PP = [0, 1]
CFG_CL = [1, 2]
NORM_THREADS = [128, 64, 256]

[define]
EPSILON = "self.eps"
SEQ_LEN = "embed_tokens.shape[1]"
N_TOKENS = "embed_tokens.shape[0] * embed_tokens.shape[1]"
CFG_BM = "64 if (CFG_PP == 1 and CFG_BN == 256) else 128"
KV_UNITS = "SM_COUNT // (6 * CFG_CL)"

[tensor_map]
h_map = { tensor = "out[1]", shape = ["N_TOKENS", 2048], box = [64, 64], swizzle = 128 }
q_map = { tensor = "self.q_proj", box = [64, 64], swizzle = 128 }
k_map = { tensor = "self.k_proj", box = [64, 64], swizzle = 128 }
v_map = { tensor = "self.v_proj", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "rms_norm"
grid = ["N_TOKENS"]
block = ["NORM_THREADS"]
args = ["embed_tokens", "self.input_layernorm", "cos", "sin", "out[0]", "out[1]"]

[[launch]]
kernel = "project_qkv"
grid = ["6 * KV_UNITS * CFG_CL"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["h_map", "q_map", "k_map", "v_map", "cos", "sin", "out[3]", "out[4]", "out[2]"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

__device__ __forceinline__ float low_half(uint32_t p) { return __uint_as_float(p << 16); }
__device__ __forceinline__ float high_half(uint32_t p) { return __uint_as_float(p & 0xffff0000u); }
__device__ __forceinline__ float pick_half(uint32_t p, bool odd) { return odd ? high_half(p) : low_half(p); }

__device__ __forceinline__ float square_pair(uint32_t p) {
  const float a = low_half(p), b = high_half(p);
  return a * a + b * b;
}

__device__ __forceinline__ uint32_t norm_pair(uint32_t p, uint32_t w, float r) {
  const uint32_t n = kt::pack<bf16>(low_half(p) * r, high_half(p) * r);
  return kt::pack<bf16>(low_half(n) * low_half(w), high_half(n) * high_half(w));
}

__global__ void __launch_bounds__(NORM_THREADS)
rms_norm(const bf16* __restrict__ x, const bf16* __restrict__ weight, const bf16* __restrict__ cs,
         const bf16* __restrict__ sn, float* __restrict__ rs, bf16* __restrict__ h) {
  cudaTriggerProgrammaticLaunchCompletion();
  constexpr int kChunks = 256 / NORM_THREADS;
  const int row = blockIdx.x, t = threadIdx.x;
  const uint4* src = reinterpret_cast<const uint4*>(x) + (size_t)row * 256;
  uint4* dst = reinterpret_cast<uint4*>(h) + (size_t)row * 256;
  uint4 v[kChunks], w[kChunks];
#pragma unroll
  for (int i = 0; i < kChunks; ++i) v[i] = __ldcs(src + t + i * NORM_THREADS);
#pragma unroll
  for (int i = 0; i < kChunks; ++i) w[i] = reinterpret_cast<const uint4*>(weight)[t + i * NORM_THREADS];
  // Warm L2 with the RoPE tables.
  if (row < SEQ_LEN && t < 8) {
    const bf16* p = (t < 4 ? cs : sn) + row * 64 + (t & 3) * 16;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(p)));
  }
  float sum = 0.f;
#pragma unroll
  for (int i = 0; i < kChunks; ++i)
    sum += (square_pair(v[i].x) + square_pair(v[i].y)) + (square_pair(v[i].z) + square_pair(v[i].w));
  const float r = rsqrtf(kt::block_sum(sum) * (1.f / 2048.f) + float(EPSILON));
  if (t == 0) rs[row] = r;
#pragma unroll
  for (int i = 0; i < kChunks; ++i)
    dst[t + i * NORM_THREADS] = make_uint4(norm_pair(v[i].x, w[i].x, r), norm_pair(v[i].y, w[i].y, r),
                                           norm_pair(v[i].z, w[i].z, r), norm_pair(v[i].w, w[i].w, r));
}

#if CFG_CL == 2
#define QKV_CLUSTER_DIMS __cluster_dims__(2, 1, 1)
#else
#define QKV_CLUSTER_DIMS
#endif

__global__ void QKV_CLUSTER_DIMS __launch_bounds__(384, 1)
project_qkv(const __grid_constant__ kt::TensorMap<bf16> h, const __grid_constant__ kt::TensorMap<bf16> wq,
            const __grid_constant__ kt::TensorMap<bf16> wk, const __grid_constant__ kt::TensorMap<bf16> wv,
            const bf16* __restrict__ cs, const bf16* __restrict__ sn, bf16* oq, bf16* ok, bf16* ov) {
  using Product = kt::sm90::Gemm<bf16, CFG_BM, CFG_BN, CFG_CL, (CFG_PP != 0)>;
  constexpr int kUnits = 6 * KV_UNITS;
  constexpr int kJobRows = CFG_BM * CFG_CL;
  constexpr int kKvTiles = (N_TOKENS / kJobRows) * (512 / CFG_BN);
  constexpr int kRounds = (kKvTiles + KV_UNITS - 1) / KV_UNITS;

  // Each block keeps to one weight: four sixths take Q, one sixth K, one sixth V.
  const int unit = blockIdx.x / CFG_CL;
  const bool is_q = unit < 4 * KV_UNITS, is_v = unit >= 5 * KV_UNITS;
  const int place = is_q ? unit : unit - (is_v ? 5 : 4) * KV_UNITS;
  const int team = is_q ? 4 * KV_UNITS : KV_UNITS;
  const int shift = (CFG_BN == 256 ? 1 : 2) + (is_q ? 2 : 0);
  const kt::TensorMap<bf16>* weight = is_q ? &wq : (is_v ? &wv : &wk);
  bf16* dst = is_q ? oq : (is_v ? ov : ok);
  const int stride = is_q ? 2048 : 512;
  const uint32_t* cos_words = reinterpret_cast<const uint32_t*>(cs);
  const uint32_t* sin_words = reinterpret_cast<const uint32_t*>(sn);

  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(h);
    kt::prefetch_tensormap(*weight);
  }
  cudaGridDependencySynchronize();

  Product::run(
      kRounds * kUnits,
      [&](int index) {
        const int t = index / kUnits * team + place;
        const int row = (t >> shift) * kJobRows;
        const int col = (t & ((1 << shift) - 1)) * CFG_BN;
        return kt::Job{row, col, N_TOKENS, 2048, 0, 2048};
      },
      h, *weight,
      [&](auto& tile) {
        if (!is_v) {
          const int first = tile.col;
          tile.template map_pairs<32>([&](int row, int col, float& a, float& b) {
            const unsigned d = (unsigned)(col - first) & 31u;
            const unsigned at = ((unsigned)row % SEQ_LEN) * 32u + (d >> 1);
            const bool odd = (d & 1u) != 0;
            const uint32_t* c = cos_words + at;
            const uint32_t* s = sin_words + at;
            const float x1 = a, x2 = b;
            a = x1 * pick_half(c[0], odd) - x2 * pick_half(s[0], odd);
            b = x2 * pick_half(c[16], odd) + x1 * pick_half(s[16], odd);
          });
        }
        tile.store(dst, stride);
      });
}
