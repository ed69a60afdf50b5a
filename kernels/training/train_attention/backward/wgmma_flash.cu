/* plan
arch = "sm_90a"
requires = ["query.shape[3] == 64", "query.shape[2] % 256 == 0", "key.shape[2] == query.shape[2]", "query.shape[1] % key.shape[1] == 0"]

[tune]
EARLY_DV = [1, 0]
DIRECT_RED = [0, 1]
KT_REGS = [6, 8, 4]

[define]
SEQ_LEN = "query.shape[2]"
Q_PER_KV = "query.shape[1] // key.shape[1]"
ALL_Q_ROWS = "query.numel() // 64"
ALL_K_ROWS = "key.numel() // 64"

[scratch]
dq_sum = { dtype = "float32", shape = ["ALL_Q_ROWS", 64] }
stats = { dtype = "float32", shape = ["ALL_Q_ROWS", 2] }

[tensor_map]
q_map = { tensor = "query", shape = ["ALL_Q_ROWS", 64], box = [64, 64], swizzle = 128 }
g_map = { tensor = "gradient", shape = ["ALL_Q_ROWS", 64], box = [64, 64], swizzle = 128 }
k_map = { tensor = "key", shape = ["ALL_K_ROWS", 64], box = [128, 64], swizzle = 128 }
v_map = { tensor = "value", shape = ["ALL_K_ROWS", 64], box = [128, 64], swizzle = 128 }

[[launch]]
kernel = "prepare"
grid = ["ALL_Q_ROWS // 64"]
block = [256]
args = ["gradient", "attended", "logsumexp", "stats", "dq_sum"]

[[launch]]
kernel = "backward_main"
grid = ["ALL_K_ROWS // 256"]
block = [384]
shared = "213 * 1024"
overlap = true
args = ["q_map", "g_map", "k_map", "v_map", "stats", "dq_sum", "out[1]", "out[2]"]

[[launch]]
kernel = "finish"
grid = ["ALL_Q_ROWS // 64"]
block = [128]
overlap = true
args = ["dq_sum", "out[0]"]
*/
#include <kerneltui/v1/wgmma.cuh>
using kt::bf16;

constexpr int kTiles = SEQ_LEN / 64;
constexpr int kPairs = SEQ_LEN / 256;
constexpr int kSteps = Q_PER_KV * (kTiles + 2);
constexpr unsigned kRing = 5;
constexpr unsigned kDsRing = 3;
constexpr int kBuf = 16384;
constexpr int kOffV = 2 * kBuf;
constexpr int kOffQ = 3 * kBuf;
constexpr int kOffDs = kOffQ + kRing * kBuf;
constexpr int kOffDq = kOffDs + kDsRing * kBuf;
constexpr int kOffStats = kOffDq + 2 * kBuf;
constexpr int kOffBars = kOffStats + kRing * 512;
constexpr float kLog2e = 1.4426950408889634f;
constexpr float kScale = 0.125f;

struct Bars {
  kt::Mbarrier q_full[kRing], ds_full[kDsRing], ds_empty[kDsRing], kv_full[2];
};

// Per 64 queries: -lse * log2(e) and delta, in accumulator order. Also clears dq_sum.
__global__ void __launch_bounds__(256)
prepare(const bf16* __restrict__ grad, const bf16* __restrict__ att, const float* __restrict__ lse,
        float* __restrict__ stats, float* __restrict__ dq_sum) {
  cudaTriggerProgrammaticLaunchCompletion();
  const int tid = threadIdx.x;
  const size_t tile = blockIdx.x;
  float part[2], l[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const size_t at = tile * 4096 + i * 2048 + tid * 8;
    l[i] = lse[tile * 64 + i * 32 + (tid >> 3)];
    part[i] = kt::vec_sum(kt::load<8>(grad + at) * kt::load<8>(att + at));
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    reinterpret_cast<float4*>(dq_sum + tile * 4096)[i * 256 + tid] = make_float4(0.f, 0.f, 0.f, 0.f);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float delta = kt::warp_sum<8>(part[i]);
    const int r = i * 32 + (tid >> 3);
    const int pos = (r & 48) + ((r >> 1) & 3) * 4 + ((r >> 3) & 1) * 2 + (r & 1);
    if ((tid & 7) == 0) {
      stats[tile * 128 + pos] = -l[i] * kLog2e;
      stats[tile * 128 + 64 + pos] = delta;
    }
  }
}

__device__ __forceinline__ void pin(uint32_t (&a)[4][4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int j = 0; j < 4; ++j) asm volatile("" : "+r"(a[i][j])::"memory");
  }
}

// One warpgroup: 64 keys by 64 queries, with transposed scores.
template <bool kMasked>
__device__ __forceinline__ void key_step(unsigned char* smem, Bars& bars, uint64_t q_desc0, unsigned n,
                                         int frag_off, int quad_lane, int limit,
                                         uint32_t (&kf)[4][4], uint32_t (&vf)[4][4],
                                         float (&dk)[32], float (&dv)[32]) {
  const unsigned stage = n % kRing, slot = n % kDsRing;
  const uint64_t q_desc = q_desc0 + stage * (kBuf / 16);
  const uint64_t g_desc = q_desc + 512;
  const float4* st = reinterpret_cast<const float4*>(smem + kOffStats + stage * 512) + quad_lane;
  float s[32] = {};
  float dp[32] = {};
  uint32_t pf[4][4], df[4][4];

  bars.q_full[stage].wait((int)(n / kRing));
  kt::wgmma_fence_operands(s, dp);
  kt::wgmma_fence();
#pragma unroll
  for (int g = 0; g < 4; ++g) kt::wgmma<bf16>(s, kf[g], q_desc + 2 * g, g > 0);
  kt::wgmma_commit_group();
  float4 l[4];
#pragma unroll
  for (int g = 0; g < 4; ++g) l[g] = st[4 * g];
  kt::wgmma_fence();
#pragma unroll
  for (int g = 0; g < 4; ++g) kt::wgmma<bf16>(dp, vf[g], g_desc + 2 * g, g > 0);
  kt::wgmma_commit_group();
  bars.ds_empty[slot].wait((int)(n / kDsRing) - 1);

  kt::wgmma_wait_group<1>(s);
  float p[32];
#pragma unroll
  for (int g = 0; g < 4; ++g) {
#pragma unroll
    for (int r = 0; r < 8; ++r) {
      const int i = 8 * g + r;
      const float b = r < 4 ? ((r & 1) ? l[g].y : l[g].x) : ((r & 1) ? l[g].w : l[g].z);
      float x = fmaf(s[i], kScale * kLog2e, b);
      if (kMasked) {
        if (8 * (i / 4) + (i & 1) - 8 * ((i >> 1) & 1) < limit) x = __int_as_float(0xff800000);
      }
      p[i] = kt::ex2(x);
    }
  }

#if EARLY_DV
#pragma unroll
  for (int g = 0; g < 4; ++g) {
#pragma unroll
    for (int r = 0; r < 4; ++r) pf[g][r] = kt::pack<bf16>(p[8 * g + 2 * r], p[8 * g + 2 * r + 1]);
  }
  pin(pf);
  kt::wgmma_fence();
#pragma unroll
  for (int g = 0; g < 4; ++g) kt::wgmma<bf16, true>(dv, pf[g], g_desc + 128 * g, true);
  kt::wgmma_commit_group();
  kt::wgmma_wait_group<1>(dp);
#else
#pragma unroll
  for (int i = 0; i < 16; ++i) asm volatile("" : "+f"(p[i])::"memory");
  kt::wgmma_wait_group<0>(dp);
#endif

#pragma unroll
  for (int g = 0; g < 4; ++g) {
    const float4 d = st[16 + 4 * g];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const int i = 8 * g + 2 * r;
      const float d0 = r < 2 ? d.x : d.z, d1 = r < 2 ? d.y : d.w;
      df[g][r] = kt::pack<bf16>(p[i] * (dp[i] - d0), p[i + 1] * (dp[i + 1] - d1));
#if !EARLY_DV
      pf[g][r] = kt::pack<bf16>(p[i], p[i + 1]);
#endif
    }
  }
  pin(df);
#if !EARLY_DV
  pin(pf);
#endif
  unsigned char* ds = smem + kOffDs + slot * kBuf;
#pragma unroll
  for (int g = 0; g < 4; ++g) kt::stmatrix_x4(ds + (frag_off ^ (g << 5)), df[g]);

  kt::wgmma_fence();
#if !EARLY_DV
#pragma unroll
  for (int g = 0; g < 4; ++g) kt::wgmma<bf16, true>(dv, pf[g], g_desc + 128 * g, true);
#endif
#pragma unroll
  for (int g = 0; g < 4; ++g) kt::wgmma<bf16, true>(dk, df[g], q_desc + 128 * g, true);
  kt::wgmma_commit_group();

  kt::fence_proxy_async();
  __syncwarp();
  bars.ds_full[slot].warp_arrive();
  kt::wgmma_wait_group<0>(dk, dv);
}

__device__ __forceinline__ void store_rows(bf16* to, float (&acc)[32], float factor) {
#pragma unroll
  for (int hi = 0; hi < 2; ++hi) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      uint32_t pairs[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int i = 16 * side + 4 * k + 2 * hi;
        pairs[k] = kt::pack<bf16>(acc[i] * factor, acc[i + 1] * factor);
      }
      const uint4 v = kt::quad_transpose(pairs);
      *reinterpret_cast<uint4*>(to + hi * 512 + side * 32) = v;
    }
  }
}

// A block owns a long and a short block of 128 keys. Warpgroup 0 loads and makes dQ; 1 and 2 make dK and dV.
__global__ void __launch_bounds__(384, 1)
backward_main(const __grid_constant__ CUtensorMap q_map, const __grid_constant__ CUtensorMap g_map,
              const __grid_constant__ CUtensorMap k_map, const __grid_constant__ CUtensorMap v_map,
              const float* stats, float* dq_sum, bf16* dk_out, bf16* dv_out) {
  unsigned char* smem = kt::dynamic_shared<unsigned char>();
  Bars& bars = *reinterpret_cast<Bars*>(smem + kOffBars);
  const int tid = threadIdx.x, lane = tid & 31;
  const int warp = __shfl_sync(0xffffffffu, tid >> 5, 0);
  const int group = blockIdx.x / kPairs;
  const int j0 = blockIdx.x % kPairs, j1 = 2 * kPairs - 1 - j0;

  if (tid == 0) {
    for (unsigned i = 0; i < kRing; ++i) bars.q_full[i].init(1);
    for (unsigned i = 0; i < kDsRing; ++i) {
      bars.ds_full[i].init(8);
      bars.ds_empty[i].init(4);
    }
    bars.kv_full[0].init(1);
    bars.kv_full[1].init(1);
    kt::fence_proxy_async();
    kt::prefetch_tensormap(q_map);
    kt::prefetch_tensormap(g_map);
  }
  __syncthreads();
  if (tid == 0) {
    bars.kv_full[0].arrive_expect_tx(2 * kBuf);
    kt::tma_load(smem, k_map, bars.kv_full[0], group * SEQ_LEN + j0 * 128, 0);
    kt::tma_load(smem + kOffV, v_map, bars.kv_full[0], group * SEQ_LEN + j0 * 128, 0);
  }
  __syncwarp();
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();

  if (warp < 4) {
    kt::setmaxnreg_dec<88>();
    const int tile0 = group * Q_PER_KV * kTiles;
    int next_t = 2 * j0, next_head = 0;
    auto load_next = [&](unsigned stage) {
      if (tid == 0) {
        const int tile = tile0 + (next_head % Q_PER_KV) * kTiles + next_t;
        kt::Mbarrier& full = bars.q_full[stage];
        unsigned char* to = smem + kOffQ + stage * kBuf;
        full.arrive_expect_tx(kBuf + 512);
        kt::tma_load(to, q_map, full, tile * 64, 0);
        kt::tma_load(to + 8192, g_map, full, tile * 64, 0);
        kt::cp_async_bulk(smem + kOffStats + stage * 512, stats + (size_t)tile * 128, 512, full);
      }
      if (++next_t == kTiles) {
        ++next_head;
        next_t = next_head < Q_PER_KV ? 2 * j0 : 2 * j1;
      }
    };
#pragma unroll 1
    for (unsigned i = 0; i < kRing && i < kSteps; ++i) load_next(i);
    __syncwarp();

    const uint64_t ds_desc0 = kt::wgmma_descriptor<128>(smem + kOffDs);
    unsigned n = 0;
#pragma unroll 1
    for (int item = 0; item < 2; ++item) {
      const int first = 2 * (item ? j1 : j0);
      const unsigned char* k_tile = smem + item * kBuf;
      const uint64_t k_desc = kt::wgmma_descriptor<128>(k_tile);
      bars.kv_full[item].wait(0);
      uint32_t ktf[KT_REGS][4];
      {
        const int row = (lane >> 4) * 8 + (lane & 7);
        const int chunk = 2 * warp + ((lane >> 3) & 1);
        const unsigned char* from = k_tile + row * 128 + ((chunk ^ (lane & 7)) << 4);
#pragma unroll
        for (int g = 0; g < KT_REGS; ++g) kt::ldmatrix_x4_trans(ktf[g], from + g * 2048);
      }
#pragma unroll 1
      for (int head = 0; head < Q_PER_KV; ++head) {
#pragma unroll 1
        for (int t = first; t < kTiles; ++t, ++n) {
          const unsigned slot = n % kDsRing;
          const uint64_t ds_desc = ds_desc0 + slot * (kBuf / 16);
          float acc[32] = {};
          bars.ds_full[slot].wait((int)(n / kDsRing));
          kt::wgmma_fence_operands(acc);
          kt::wgmma_fence();
#pragma unroll
          for (int g = 0; g < KT_REGS; ++g) kt::wgmma<bf16, true>(acc, ktf[g], ds_desc + 128 * g, g > 0);
#if KT_REGS < 8
#pragma unroll
          for (int g = KT_REGS; g < 8; ++g)
            kt::wgmma<bf16, true, true>(acc, k_desc + 128 * g, ds_desc + 128 * g, true);
#endif
          kt::wgmma_commit_group();

          // dS of step n is there, so step n - 1 is over and V is in registers.
          if (n == 0) {
            if (tid == 0) {
              bars.kv_full[1].arrive_expect_tx(2 * kBuf);
              kt::tma_load(smem + kBuf, k_map, bars.kv_full[1], group * SEQ_LEN + j1 * 128, 0);
              kt::tma_load(smem + kOffV, v_map, bars.kv_full[1], group * SEQ_LEN + j1 * 128, 0);
            }
          } else if (n - 1 + kRing < kSteps) {
            load_next((n - 1) % kRing);
          }
          __syncwarp();

          kt::wgmma_wait_group<0>(acc);
          bars.ds_empty[slot].warp_arrive();

          float* to = dq_sum + (size_t)(tile0 + head * kTiles + t) * 4096 + warp * 1024;
#if DIRECT_RED
#pragma unroll
          for (int c = 0; c < 8; ++c)
            asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to + c * 128 + lane * 4),
                         "f"(acc[4 * c]), "f"(acc[4 * c + 1]), "f"(acc[4 * c + 2]), "f"(acc[4 * c + 3])
                         : "memory");
#else
          float4* staging = reinterpret_cast<float4*>(smem + kOffDq + (n & 1) * kBuf + warp * 4096);
          if (lane == 0) kt::cp_async_bulk_wait_group_read<1>();
          __syncwarp();
#pragma unroll
          for (int c = 0; c < 8; ++c)
            staging[c * 32 + lane] = make_float4(acc[4 * c], acc[4 * c + 1], acc[4 * c + 2], acc[4 * c + 3]);
          kt::fence_proxy_async();
          __syncwarp();
          if (lane == 0) {
            asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to),
                         "r"(kt::shared_address(staging)), "r"(4096)
                         : "memory");
            kt::cp_async_bulk_commit_group();
          }
          __syncwarp();
#endif
        }
      }
    }
#if !DIRECT_RED
    if (lane == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
#endif
  } else {
    kt::setmaxnreg_inc<208>();
    const int row0 = (warp - 4) * 16;
    const int frag_off = (row0 + (lane & 15)) * 128 + (((lane >> 4) ^ (lane & 7)) << 4);
    const int quad_lane = lane & 3;
    const uint64_t q_desc0 = kt::wgmma_descriptor<128>(smem + kOffQ);
    unsigned n = 0;
#pragma unroll 1
    for (int item = 0; item < 2; ++item) {
      const int j = item ? j1 : j0;
      uint32_t kf[4][4], vf[4][4];
      float dk[32] = {};
      float dv[32] = {};
      bars.kv_full[item].wait(0);
#pragma unroll
      for (int g = 0; g < 4; ++g) {
        kt::ldmatrix_x4(kf[g], smem + item * kBuf + (frag_off ^ (g << 5)));
        kt::ldmatrix_x4(vf[g], smem + kOffV + (frag_off ^ (g << 5)));
      }
      pin(kf);
      pin(vf);
      kt::wgmma_fence_operands(dk, dv);
#pragma unroll 1
      for (int head = 0; head < Q_PER_KV; ++head) {
#pragma unroll 1
        for (int t = 0; t < 2; ++t, ++n)
          key_step<true>(smem, bars, q_desc0, n, frag_off, quad_lane,
                         row0 + (lane >> 2) - 2 * quad_lane - 64 * t, kf, vf, dk, dv);
#pragma unroll 1
        for (int t = 2 * j + 2; t < kTiles; ++t, ++n)
          key_step<false>(smem, bars, q_desc0, n, frag_off, quad_lane, 0, kf, vf, dk, dv);
      }
      const size_t at = (size_t)(group * SEQ_LEN + j * 128 + row0 + (lane >> 2)) * 64 + quad_lane * 8;
      store_rows(dk_out + at, dk, kScale);
      store_rows(dv_out + at, dv, 1.0f);
    }
  }
}

// dq_sum holds transposed tiles in accumulator order. A thread makes 2 queries by 16 columns.
__global__ void __launch_bounds__(128)
finish(const float* dq_sum, bf16* dq) {
  const int tid = threadIdx.x;
  const int p = tid & 3, w = (tid >> 2) & 3, c = tid >> 4;
  const size_t tile = gridDim.x - 1 - blockIdx.x;
  const float4* from = reinterpret_cast<const float4*>(dq_sum + tile * 4096) + w * 256 + c * 32 + p;
  cudaGridDependencySynchronize();
  float4 v[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) v[i] = from[4 * i];
  uint32_t x[4], y[4], z[4], u[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    x[i] = kt::pack<bf16>(v[2 * i].x * kScale, v[2 * i + 1].x * kScale);
    y[i] = kt::pack<bf16>(v[2 * i].y * kScale, v[2 * i + 1].y * kScale);
    z[i] = kt::pack<bf16>(v[2 * i].z * kScale, v[2 * i + 1].z * kScale);
    u[i] = kt::pack<bf16>(v[2 * i].w * kScale, v[2 * i + 1].w * kScale);
  }
  uint4* to = reinterpret_cast<uint4*>(dq + tile * 4096 + (8 * c + 2 * p) * 64 + 16 * w);
  to[0] = make_uint4(x[0], x[1], x[2], x[3]);
  to[1] = make_uint4(z[0], z[1], z[2], z[3]);
  to[8] = make_uint4(y[0], y[1], y[2], y[3]);
  to[9] = make_uint4(u[0], u[1], u[2], u[3]);
}
