/* plan
arch = "sm_90a"
requires = ["N_TOK == 4096", "N_DM == 2048", "N_FF == 8192"]

[tune]
CL_W = [2, 1]
CL_X = [2, 1]
ACT_BAND = [8, 16, 4]

[define]
N_TOK = "mul.shape[0]"
N_FF = "mul.shape[1]"
N_DM = "grad_norm.shape[2]"

[scratch]
d_up = { dtype = "bfloat16", shape = ["N_TOK", "N_FF"] }
d_gate = { dtype = "bfloat16", shape = ["N_TOK", "N_FF"] }
dx_up = { dtype = "bfloat16", shape = ["N_TOK", "N_DM"] }
dx_gate = { dtype = "bfloat16", shape = ["N_TOK", "N_DM"] }
partial = { dtype = "float32", shape = ["N_TOK // 16", "N_DM"] }

[tensor_map]
grad_map = { tensor = "grad_norm", shape = ["N_TOK", "N_DM"], box = [64, 64], swizzle = 128 }
mul_map = { tensor = "mul", box = [64, 64], swizzle = 128 }
wdown_map = { tensor = "down_proj_weight", box = [64, 64], swizzle = 128 }
wup_map = { tensor = "up_proj_weight", box = [64, 64], swizzle = 128 }
wgate_map = { tensor = "gate_proj_weight", box = [64, 64], swizzle = 128 }
wo_map = { tensor = "o_proj_weight", box = [64, 64], swizzle = 128 }
x_map = { tensor = "post_attention_layernorm", box = [64, 64], swizzle = 128 }
dup_map = { tensor = "d_up", box = [64, 64], swizzle = 128 }
dgate_map = { tensor = "d_gate", box = [64, 64], swizzle = 128 }
att_map = { tensor = "attended", shape = ["N_TOK", "N_DM"], box = [64, 64], swizzle = 128 }
gin_map = { tensor = "out[4]", shape = ["N_TOK", "N_DM"], box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "act_grad"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = "SHARED_MAX"
args = ["grad_map", "wdown_map", "gate_proj", "up_proj", "d_gate", "d_up"]

[[launch]]
kernel = "down_wgrad"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["grad_map", "mul_map", "out[0]"]

[[launch]]
kernel = "mlp_wgrad"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["dup_map", "x_map", "out[1]"]

[[launch]]
kernel = "mlp_wgrad"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["dgate_map", "x_map", "out[2]"]

[[launch]]
kernel = "mlp_xgrad"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["dgate_map", "wgate_map", "dx_gate"]

[[launch]]
kernel = "mlp_xgrad"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["dup_map", "wup_map", "dx_up"]

[[launch]]
kernel = "norm_grad"
grid = ["N_TOK // 16"]
block = [256]
overlap = true
args = ["dx_up", "dx_gate", "hidden_states", "rsqrt", "post_attention_layernorm_weight", "grad_norm", "out[4]", "partial"]

[[launch]]
kernel = "o_wgrad"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["gin_map", "att_map", "out[5]", "partial", "out[3]"]

[[launch]]
kernel = "o_xgrad"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["gin_map", "wo_map", "out[6]"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;
using BfMap = kt::TensorMap<bf16>;

__device__ __forceinline__ void follow_previous() {
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
}

__device__ __forceinline__ uint4 stream_in(const bf16* p) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
  return v;
}

__device__ __forceinline__ void stream_out(bf16* p, const uint4& v) {
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};"
               :: "l"(p), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}

__device__ __forceinline__ float low_of(uint32_t w) { return __uint_as_float(w << 16); }
__device__ __forceinline__ float high_of(uint32_t w) { return __uint_as_float(w & 0xffff0000u); }

__device__ __forceinline__ void swiglu_one(float v, float g, float u, float& dg, float& du) {
  const float e = 1.0f + kt::ex2(g * -1.4426950408889634f);
  float s;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(s) : "f"(e));
  du = v * (g * s);
  dg = (v * u) * (s * fmaf(g, 1.0f - s, 1.0f));
}

__device__ __forceinline__ void swiglu_pair(uint32_t v, uint32_t g, uint32_t u, uint32_t& dg, uint32_t& du) {
  float g0, g1, u0, u1;
  swiglu_one(low_of(v), low_of(g), low_of(u), g0, u0);
  swiglu_one(high_of(v), high_of(g), high_of(u), g1, u1);
  dg = kt::pack<bf16>(g0, g1);
  du = kt::pack<bf16>(u0, u1);
}

__device__ __forceinline__ void finish_row(const unsigned char* stash, int r, int lane, const uint4& g,
                                           const uint4& u, bf16* to_gate, bf16* to_up) {
  const uint4 v = *reinterpret_cast<const uint4*>(stash + r * 512 + ((lane ^ r) << 4));
  uint4 dg, du;
  swiglu_pair(v.x, g.x, u.x, dg.x, du.x);
  swiglu_pair(v.y, g.y, u.y, dg.y, du.y);
  swiglu_pair(v.z, g.z, u.z, dg.z, du.z);
  swiglu_pair(v.w, g.w, u.w, dg.w, du.w);
  stream_out(to_gate, dg);
  stream_out(to_up, du);
}

// Puts 8 rows x 256 columns into the warp's own swizzled buffer.
__device__ __forceinline__ void stash_rows(unsigned char* stash, int lane, const uint32_t (&words)[32]) {
  const int r = lane & 7, m = lane >> 3;
  __syncwarp();
#pragma unroll
  for (int j = 0; j < 8; ++j) kt::stmatrix_x4(stash + r * 512 + (((4 * j + m) ^ r) << 4), &words[4 * j]);
  __syncwarp();
}

// Own loop: a tile's two-output epilogue runs inside the next tile's products.
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(384, 1)
act_grad(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
         const bf16* gate, const bf16* up, bf16* d_gate, bf16* d_up) {
  constexpr int kStage = 49152, kRows = N_TOK / 256, kCols = N_FF / 256, kTiles = kRows * kCols;
  unsigned char* smem = kt::dynamic_shared<unsigned char>();
  kt::Pipeline<4>& ring = *reinterpret_cast<kt::Pipeline<4>*>(smem + 4 * kStage + 32768);
  if (threadIdx.x == 0) {
    ring.init(16);
    kt::prefetch_tensormap(a);
    kt::prefetch_tensormap(b);
  }
  __syncwarp();
  kt::cluster_sync();
  cudaTriggerProgrammaticLaunchCompletion();
  const int rank = kt::cluster_ctarank();
  const int first = blockIdx.x / 2, step = gridDim.x / 2;
  const int warp_id = __shfl_sync(0xffffffffu, (int)(threadIdx.x / 32), 0);

  if (warp_id < 4) {
    kt::setmaxnreg_dec<40>();
    if (threadIdx.x == 0) {
      unsigned n = 0;
      for (int t = first; t < kTiles; t += step) {
        const int2 pos = kt::banded_tile(t, kRows, kCols, ACT_BAND);
        const int row = pos.y * 256 + rank * 128, col = pos.x * 256 + rank * 128;
#pragma unroll 1
        for (int k = 0; k < N_DM; k += 64, ++n) {
          kt::Mbarrier& full = ring.acquire(n, kStage);
          unsigned char* sa = smem + (n % 4) * kStage;
          unsigned char* sb = sa + 16384 + rank * 16384;
          kt::tma_load_multicast<2>(sb, b, full, k, col);
          kt::tma_load_multicast<2>(sb + 8192, b, full, k, col + 64);
          kt::tma_load(sa, a, full, row, k);
          kt::tma_load(sa + 8192, a, full, row + 64, k);
        }
      }
    }
    __syncwarp();
    kt::cluster_sync();
  } else {
    kt::setmaxnreg_inc<232>();
    const int warp = warp_id - 4, lane = threadIdx.x % 32;
    unsigned char* stash = smem + 4 * kStage + warp * 4096;
    const uint64_t a_base = kt::wgmma_descriptor<128>(smem + (warp / 4) * 8192);
    const uint64_t b_base = kt::wgmma_descriptor<128>(smem + 16384, 8192);
    uint32_t held[32] = {};
    unsigned n = 0;
    int at = 0;
#pragma unroll 1
    for (int t = first; t < kTiles; t += step) {
      const bool have = t != first;
      float acc[128] = {};
      kt::wgmma_fence_operands(acc);
#pragma unroll 1
      for (int c = 0; c < 16; ++c) {
        const int here = at + c * N_FF;
        uint4 g = make_uint4(0, 0, 0, 0), u = make_uint4(0, 0, 0, 0);
        if (have) {
          g = stream_in(gate + here);
          u = stream_in(up + here);
        }
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const uint64_t shift = (n % 4) * (kStage / 16);
          const uint64_t da = a_base + shift, db = b_base + shift;
          ring.wait(n);
          kt::wgmma_fence();
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            const uint64_t ka = da + 2 * k, kb = db + 128 * k;
            kt::wgmma<bf16, true>(acc, ka, kb, true);
          }
          kt::wgmma_commit_group();
          kt::wgmma_wait_group<1>();
          if (j > 0 || c > 0) ring.release<2>(n - 1);
          ++n;
        }
        if (have) {
          if (c == 8) stash_rows(stash, lane, held);
          finish_row(stash, c & 7, lane, g, u, d_gate + here, d_up + here);
        }
      }
      kt::wgmma_wait_group<0>(acc);
      ring.release<2>(n - 1);
#pragma unroll
      for (int i = 0; i < 32; ++i) held[i] = kt::pack<bf16>(acc[4 * i], acc[4 * i + 1]);
      stash_rows(stash, lane, held);
#pragma unroll
      for (int i = 0; i < 32; ++i) held[i] = kt::pack<bf16>(acc[4 * i + 2], acc[4 * i + 3]);
      const int2 pos = kt::banded_tile(t, kRows, kCols, ACT_BAND);
      at = (pos.y * 256 + rank * 128 + warp * 16) * N_FF + pos.x * 256 + lane * 8;
    }
    if (first < kTiles) {
      uint4 g[16], u[16];
#pragma unroll
      for (int c = 0; c < 16; ++c) {
        g[c] = stream_in(gate + at + c * N_FF);
        u[c] = stream_in(up + at + c * N_FF);
      }
#pragma unroll
      for (int c = 0; c < 16; ++c) {
        if (c == 8) stash_rows(stash, lane, held);
        finish_row(stash, c & 7, lane, g[c], u[c], d_gate + at + c * N_FF, d_up + at + c * N_FF);
      }
    }
    __syncwarp();
    kt::cluster_sync();
  }
}

__global__ void __cluster_dims__(CL_W, 1, 1) __launch_bounds__(384, 1)
down_wgrad(const __grid_constant__ BfMap a, const __grid_constant__ BfMap b, bf16* out) {
  follow_previous();
  kt::sm90::Gemm<bf16, 128, 256, CL_W>::run({N_DM, N_FF, N_TOK}, kt::transposed(a), kt::transposed(b),
      [&](auto& tile) { tile.store(out, N_FF); });
}

__global__ void __cluster_dims__(CL_W, 1, 1) __launch_bounds__(384, 1)
mlp_wgrad(const __grid_constant__ BfMap a, const __grid_constant__ BfMap b, bf16* out) {
  follow_previous();
  kt::sm90::Gemm<bf16, 128, 256, CL_W>::run({N_FF, N_DM, N_TOK}, kt::transposed(a), kt::transposed(b),
      [&](auto& tile) { tile.store(out, N_DM); });
}

__global__ void __cluster_dims__(CL_X, 1, 1) __launch_bounds__(384, 1)
mlp_xgrad(const __grid_constant__ BfMap a, const __grid_constant__ BfMap b, bf16* out) {
  follow_previous();
  kt::sm90::Gemm<bf16, 128, 256, CL_X>::run({N_TOK, N_DM, N_FF}, a, kt::transposed(b),
      [&](auto& tile) { tile.store(out, N_DM); });
}

__global__ void __launch_bounds__(256, 2)
norm_grad(const bf16* dx_up, const bf16* dx_gate, const bf16* hidden, const float* inv_rms,
          const bf16* weight, const bf16* residual, bf16* out, float* partial) {
  __shared__ float dots[16][8];
  follow_previous();
  const int col = threadIdx.x * 8, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  kt::Vec<8> w = kt::load<8>(weight + col);
  kt::Vec<8> total;
#pragma unroll
  for (int i = 0; i < 8; ++i) total[i] = 0.0f;
#pragma unroll 1
  for (int base = 0; base < 16; base += 4) {
    const int row = blockIdx.x * 16 + base;
    uint4 pa[4], pb[4], ph[4], pr[4];
    float scale[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const int at = (row + r) * N_DM + col;
      pa[r] = *reinterpret_cast<const uint4*>(dx_up + at);
      pb[r] = *reinterpret_cast<const uint4*>(dx_gate + at);
      ph[r] = stream_in(hidden + at);
      pr[r] = stream_in(residual + at);
      scale[r] = inv_rms[row + r];
    }
    float gw[4][8];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const uint32_t wa[4] = {pa[r].x, pa[r].y, pa[r].z, pa[r].w};
      const uint32_t wb[4] = {pb[r].x, pb[r].y, pb[r].z, pb[r].w};
      const uint32_t wh[4] = {ph[r].x, ph[r].y, ph[r].z, ph[r].w};
      float dot = 0.0f;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float g0 = low_of(wa[i]) + low_of(wb[i]), g1 = high_of(wa[i]) + high_of(wb[i]);
        const float h0 = low_of(wh[i]), h1 = high_of(wh[i]);
        const uint32_t normed = kt::pack<bf16>(h0 * scale[r], h1 * scale[r]);
        total[2 * i] += g0 * low_of(normed);
        total[2 * i + 1] += g1 * high_of(normed);
        gw[r][2 * i] = g0 * w[2 * i];
        gw[r][2 * i + 1] = g1 * w[2 * i + 1];
        dot += gw[r][2 * i] * h0 + gw[r][2 * i + 1] * h1;
      }
      dot = kt::warp_sum(dot);
      if (lane == 0) dots[base + r][warp] = dot;
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      float dot = 0.0f;
#pragma unroll
      for (int i = 0; i < 8; ++i) dot += dots[base + r][i];
      const float s = scale[r];
      const float coef = dot * s * s * s * (-1.0f / N_DM);
      const uint32_t wh[4] = {ph[r].x, ph[r].y, ph[r].z, ph[r].w};
      const uint32_t wr[4] = {pr[r].x, pr[r].y, pr[r].z, pr[r].w};
      uint32_t o[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        o[i] = kt::pack<bf16>(low_of(wr[i]) + (gw[r][2 * i] * s + coef * low_of(wh[i])),
                              high_of(wr[i]) + (gw[r][2 * i + 1] * s + coef * high_of(wh[i])));
      *reinterpret_cast<uint4*>(out + (row + r) * N_DM + col) = make_uint4(o[0], o[1], o[2], o[3]);
    }
  }
  kt::store(partial + blockIdx.x * N_DM + col, total);
}

__global__ void __cluster_dims__(CL_W, 1, 1) __launch_bounds__(384, 1)
o_wgrad(const __grid_constant__ BfMap a, const __grid_constant__ BfMap b, bf16* out,
        const float* partial, bf16* weight_grad) {
  follow_previous();
  // The last four blocks have no tile, and finish the norm weight's gradient.
  const int spare = (int)gridDim.x - 1 - (int)blockIdx.x;
  if (spare < 4 && threadIdx.x < 256) {
    const int col = spare * 512 + threadIdx.x * 2;
    float s0 = 0.0f, s1 = 0.0f;
#pragma unroll 1
    for (int p = 0; p < N_TOK / 16; p += 32) {
      float2 v[32];
#pragma unroll
      for (int i = 0; i < 32; ++i) v[i] = *reinterpret_cast<const float2*>(partial + (p + i) * N_DM + col);
      float t0 = 0.0f, t1 = 0.0f;
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        t0 += v[i].x;
        t1 += v[i].y;
      }
      s0 += t0;
      s1 += t1;
    }
    *reinterpret_cast<uint32_t*>(weight_grad + col) = kt::pack<bf16>(s0, s1);
  }
  kt::sm90::Gemm<bf16, 128, 256, CL_W>::run({N_DM, N_DM, N_TOK}, kt::transposed(a), kt::transposed(b),
      [&](auto& tile) { tile.store(out, N_DM); });
}

__global__ void __cluster_dims__(CL_X, 1, 1) __launch_bounds__(384, 1)
o_xgrad(const __grid_constant__ BfMap a, const __grid_constant__ BfMap b, bf16* out) {
  cudaGridDependencySynchronize();
  kt::sm90::Gemm<bf16, 128, 256, CL_X>::run({N_TOK, N_DM, N_DM}, a, kt::transposed(b),
      [&](auto& tile) { tile.store(out, N_DM); });
}
