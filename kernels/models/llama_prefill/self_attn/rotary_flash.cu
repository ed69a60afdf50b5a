/* plan
arch = "sm_90a"
requires = ["hidden_states.shape[0] == 1", "hidden_states.shape[2] == 2048", "SEQ_LEN % 512 == 0"]

[tune]
QKV_CFG = [0, 1, 2, 3]
QKV_CL = [1, 2]
OUT_CFG = [0, 1, 2]
OUT_CL = [1, 2]
L2_WARM = [0, 1, 2]

[define]
EPSILON = "self.eps"
SEQ_LEN = "hidden_states.shape[1]"
QKV_TM = "256 if QKV_CFG == 3 else 128"
QKV_TN = "128 if QKV_CFG == 1 else 192"
QKV_PP = "1 if (QKV_CFG == 1 or QKV_CFG == 2) else 0"
OUT_TM = "256 if OUT_CFG == 2 else 128"
OUT_TN = "256 if OUT_CFG == 0 else 128"
OUT_PP = "1 if OUT_CFG == 1 else 0"

[scratch]
wqkv = { dtype = "bfloat16", shape = [3072, 2048] }
xn = { dtype = "bfloat16", shape = ["SEQ_LEN", 2048] }
rope = { dtype = "bfloat16", shape = ["SEQ_LEN", 128] }
qbuf = { dtype = "bfloat16", shape = ["SEQ_LEN", 2048] }
abuf = { dtype = "bfloat16", shape = ["SEQ_LEN", 2048] }

[tensor_map]
xn_map = { tensor = "xn", box = [64, 64], swizzle = 128 }
wqkv_map = { tensor = "wqkv", box = [64, 64], swizzle = 128 }
q_map = { tensor = "qbuf", shape = [1, 32, "SEQ_LEN", 64], strides = ["SEQ_LEN * 2048", 64, 2048, 1], box = [1, 1, 64, 64], swizzle = 128 }
k_map = { tensor = "out[1]", shape = [1, 8, "SEQ_LEN", 64], strides = ["SEQ_LEN * 512", 64, 512, 1], box = [1, 1, 64, 64], swizzle = 128 }
v_map = { tensor = "out[0]", shape = [1, 8, "SEQ_LEN", 64], strides = ["SEQ_LEN * 512", 64, 512, 1], box = [1, 1, 64, 64], swizzle = 128 }
a_map = { tensor = "abuf", box = [64, 64], swizzle = 128 }
wo_map = { tensor = "self.o_proj", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "norm_rows"
grid = ["(SEQ_LEN + 3072) // 4"]
block = [128]
args = ["hidden_states", "self.input_layernorm", "cos", "sin", "self.q_proj", "self.k_proj", "self.v_proj", "xn", "rope", "wqkv"]

[[launch]]
kernel = "project_qkv"
grid = ["SM_COUNT // QKV_CL * QKV_CL"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["xn_map", "wqkv_map", "rope", "qbuf", "out[1]", "out[0]"]

[[launch]]
kernel = "attend"
grid = ["MAX_BLOCKS"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["q_map", "k_map", "v_map", "abuf", "self.o_proj", "hidden_states"]

[[launch]]
kernel = "project_out"
grid = ["SM_COUNT // OUT_CL * OUT_CL"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["a_map", "wo_map", "hidden_states", "out[2]"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

// At each call, since a `once` launch would keep the layer out of the model's CUDA graph.
__device__ __forceinline__ void join_weights(int row, int lane, const bf16* wq, const bf16* wk, const bf16* wv, bf16* joined) {
  const bf16* from = row < 2048 ? wq + row * 2048 : row < 2560 ? wk + (row - 2048) * 2048 : wv + (row - 2560) * 2048;
  uint4 pieces[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) pieces[i] = __ldcs(reinterpret_cast<const uint4*>(from) + i * 32 + lane);
#pragma unroll
  for (int i = 0; i < 8; ++i) reinterpret_cast<uint4*>(joined + row * 2048)[i * 32 + lane] = pieces[i];
}

// One warp a row. Also packs (cos[i], cos[i + 32], sin[i], sin[i + 32]) for the RoPE epilogue.
__global__ void __launch_bounds__(128)
norm_rows(const bf16* __restrict__ x, const bf16* __restrict__ weight, const bf16* __restrict__ cs,
          const bf16* __restrict__ sn, const bf16* wq, const bf16* wk, const bf16* wv, bf16* __restrict__ xn,
          bf16* __restrict__ rope, bf16* joined) {
  cudaTriggerProgrammaticLaunchCompletion();
  const int lane = threadIdx.x & 31;
  const int row = blockIdx.x * 4 + (threadIdx.x >> 5);
  if (row >= SEQ_LEN) return join_weights(row - SEQ_LEN, lane, wq, wk, wv, joined);
  uint4 xs[8], ws[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) xs[i] = reinterpret_cast<const uint4*>(x + row * 2048)[i * 32 + lane];
#pragma unroll
  for (int i = 0; i < 8; ++i) ws[i] = reinterpret_cast<const uint4*>(weight)[i * 32 + lane];
  const unsigned short* c16 = reinterpret_cast<const unsigned short*>(cs) + row * 64 + lane;
  const unsigned short* s16 = reinterpret_cast<const unsigned short*>(sn) + row * 64 + lane;
  const uint32_t c0 = c16[0], c1 = c16[32], s0 = s16[0], s1 = s16[32];

  float even = 0.f, odd = 0.f;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const uint32_t words[4] = {xs[i].x, xs[i].y, xs[i].z, xs[i].w};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float lo = __uint_as_float(words[j] << 16), hi = __uint_as_float(words[j] & 0xffff0000u);
      even = fmaf(lo, lo, even);
      odd = fmaf(hi, hi, odd);
    }
  }
  const float scale = rsqrtf(kt::warp_sum(even + odd) * (1.0f / 2048.0f) + EPSILON);
  auto apply = [&](uint32_t a, uint32_t g) -> uint32_t {
    const uint32_t n = kt::pack<bf16>(__uint_as_float(a << 16) * scale, __uint_as_float(a & 0xffff0000u) * scale);
    return kt::pack<bf16>(__uint_as_float(n << 16) * __uint_as_float(g << 16),
                          __uint_as_float(n & 0xffff0000u) * __uint_as_float(g & 0xffff0000u));
  };
#pragma unroll
  for (int i = 0; i < 8; ++i)
    reinterpret_cast<uint4*>(xn + row * 2048)[i * 32 + lane] = make_uint4(
        apply(xs[i].x, ws[i].x), apply(xs[i].y, ws[i].y), apply(xs[i].z, ws[i].z), apply(xs[i].w, ws[i].w));
  reinterpret_cast<uint2*>(rope)[row * 32 + lane] = make_uint2(c0 | (c1 << 16), s0 | (s1 << 16));
}

// Columns: q in [0, 2048), k in [2048, 2560), v in [2560, 3072).
__global__ void __cluster_dims__(QKV_CL, 1, 1) __launch_bounds__(384, 1)
project_qkv(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> b,
            const bf16* rope, bf16* qout, bf16* kout, bf16* vout) {
  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(a);
    kt::prefetch_tensormap(b);
  }
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  const uint2* table = reinterpret_cast<const uint2*>(rope);
  using Product = kt::sm90::Gemm<bf16, QKV_TM, QKV_TN, QKV_CL, (QKV_PP != 0)>;
  Product::run({SEQ_LEN, 3072, 2048}, a, b, [&](auto& tile) {
    const int first = tile.col, end = first + QKV_TN;
    if (first < 2560) {
      tile.template map_pairs<32>([&](int row, int col, float& v, float& w) {
        const uint2 t = table[row * 32 + (col & 31)];
        const float c0 = __uint_as_float(t.x << 16), c1 = __uint_as_float(t.x & 0xffff0000u);
        const float s0 = __uint_as_float(t.y << 16), s1 = __uint_as_float(t.y & 0xffff0000u);
        const float lo = v * c0 - w * s0, hi = w * c1 + v * s1;
        const bool rotate = QKV_TN == 128 || col < 2560;
        v = rotate ? lo : v;
        w = rotate ? hi : w;
      });
    }
#if QKV_TN != 128
    if ((first < 2048 && end > 2048) || (first < 2560 && end > 2560)) {
      tile.each([&](int row, int col, kt::Vec<2> v) {
        bf16* to = col < 2048   ? qout + (row * 2048 + col)
                   : col < 2560 ? kout + (row * 512 + col - 2048)
                                : vout + (row * 512 + col - 2560);
        *reinterpret_cast<uint32_t*>(to) = kt::pack<bf16>(v[0], v[1]);
      });
    } else
#endif
    {
      bf16* to = end <= 2048 ? qout : end <= 2560 ? kout - 2048 : vout - 2560;
      tile.store(to, (size_t)(end <= 2048 ? 2048 : 512));
    }
  });
}

__device__ __forceinline__ void warm_l2(const bf16* data, int count) {
  for (int i = (blockIdx.x * 384 + threadIdx.x) * 64; i < count; i += gridDim.x * 384 * 64)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(data + i)));
}

__global__ void __launch_bounds__(384, 1)
attend(const __grid_constant__ kt::TensorMap<bf16, 4> q, const __grid_constant__ kt::TensorMap<bf16, 4> k,
       const __grid_constant__ kt::TensorMap<bf16, 4> v, bf16* result, const bf16* wo, const bf16* x) {
  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(q);
    kt::prefetch_tensormap(k);
    kt::prefetch_tensormap(v);
  }
  if (L2_WARM >= 1) warm_l2(wo, 2048 * 2048);
  if (L2_WARM >= 2) warm_l2(x, SEQ_LEN * 2048);
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  kt::sm90::Attention<bf16, 64>::run({1, 32, 8, SEQ_LEN, SEQ_LEN}, 0.125f, kt::causal(), q, k, v,
      [&](auto& tile) { tile.store(result + tile.head * 64, 2048); });
}

__global__ void __cluster_dims__(OUT_CL, 1, 1) __launch_bounds__(384, 1)
project_out(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> b,
            const bf16* __restrict__ x, bf16* __restrict__ result) {
  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(a);
    kt::prefetch_tensormap(b);
  }
  cudaGridDependencySynchronize();
  using Product = kt::sm90::Gemm<bf16, OUT_TM, OUT_TN, OUT_CL, (OUT_PP != 0)>;
  Product::run({SEQ_LEN, 2048, 2048}, a, b, [&](auto& tile) {
    tile.map([&](int row, int col, kt::Vec<2> v) { return v + kt::load<2>(x + (size_t)row * 2048 + col); });
    tile.store(result, 2048);
  });
}
