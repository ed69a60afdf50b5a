/* plan
arch = "sm_90a"
requires = ["q_embed.shape[3] == 64", "SEQ_LEN % 256 == 0", "Q_HEADS % K_HEADS == 0", "Q_RING + DS_RING <= 7"]

[tune]
USE_BULK = [1, 0]
Q_RING = [5, 4]
DS_RING = [2, 3]

[define]
SEQ_LEN = "q_embed.shape[1]"
Q_HEADS = "q_embed.shape[2]"
K_HEADS = "k_embed.shape[2]"
ALL_TILES = "q_embed.numel() // 4096"

[scratch]
stats = { dtype = "float32", shape = ["ALL_TILES", 128] }
dq_sums = { dtype = "float32", shape = ["ALL_TILES", 4096] }

[tensor_map]
q_map = { tensor = "q_embed", box = [1, 64, 1, 64], swizzle = 128 }
g_map = { tensor = "grad_o_proj", box = [1, 64, 1, 64], swizzle = 128 }
k_map = { tensor = "k_embed", box = [1, 128, 1, 64], swizzle = 128 }
v_map = { tensor = "v_proj", box = [1, 128, 1, 64], swizzle = 128 }

[[launch]]
kernel = "prepare_rows"
grid = ["ALL_TILES"]
block = [256]
args = ["grad_o_proj", "attended", "logsumexp", "stats", "dq_sums"]

[[launch]]
kernel = "attend_backward"
grid = ["q_embed.shape[0] * K_HEADS * (SEQ_LEN // 256)"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["q_map", "g_map", "k_map", "v_map", "stats", "dq_sums", "out[1]", "out[2]"]

[[launch]]
kernel = "finish_dq"
grid = ["ALL_TILES"]
block = [256]
overlap = true
args = ["dq_sums", "out[0]"]
*/
#include <kerneltui/v1/wgmma.cuh>
#include <math.h>
using kt::bf16;

constexpr int kTiles = SEQ_LEN / 64;
constexpr int kKeyBlocks = SEQ_LEN / 128;
constexpr int kPairs = kKeyBlocks / 2;
constexpr int kGroup = Q_HEADS / K_HEADS;
constexpr int kSteps = kGroup * (kTiles + 2);
constexpr float kLog2e = 1.4426950408889634f;
constexpr float kScale = 0.125f;

struct BackwardStorage {
  unsigned char k[2][16384];
  unsigned char v[2][16384];
  unsigned char q[Q_RING][8192];
  unsigned char g[Q_RING][8192];
  unsigned char ds[DS_RING][16384];
  float4 dq[2][1024];
  float4 stats[Q_RING][32];
  kt::Pipeline<Q_RING> pipe;
  kt::Mbarrier kv_full[2];
  kt::Mbarrier ds_full[DS_RING];
  kt::Mbarrier ds_empty[DS_RING];
};

// Tiles are numbered [batch, query tile, head].
__global__ void __launch_bounds__(256)
prepare_rows(const bf16* __restrict__ grad, const bf16* __restrict__ att, const float* __restrict__ lse,
             float* __restrict__ stats, float* __restrict__ dq_sums) {
  cudaTriggerProgrammaticLaunchCompletion();
  const int tile = blockIdx.x, tid = threadIdx.x;
  const int h = tile % Q_HEADS, qt = tile / Q_HEADS % kTiles, b = tile / (Q_HEADS * kTiles);
  float sum[2], l[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = qt * 64 + tid / 8 + 32 * i;
    const size_t at = (((size_t)b * SEQ_LEN + row) * Q_HEADS + h) * 64 + (tid % 8) * 8;
    l[i] = lse[((size_t)b * Q_HEADS + h) * SEQ_LEN + row];
    sum[i] = kt::vec_sum(kt::load<8>(grad + at) * kt::load<8>(att + at));
  }
  float4* z = reinterpret_cast<float4*>(dq_sums) + (size_t)tile * 1024;
#pragma unroll
  for (int i = 0; i < 4; ++i) z[tid + 256 * i] = make_float4(0.f, 0.f, 0.f, 0.f);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float total = kt::warp_sum<8>(sum[i]);
    const int r = tid / 8 + 32 * i;
    const int pos = (r / 16) * 16 + (r % 8 / 2) * 4 + (r / 8 % 2) * 2 + r % 2;
    if (tid % 8 == 0) {
      stats[(size_t)tile * 128 + pos] = -l[i] * kLog2e;
      stats[(size_t)tile * 128 + 64 + pos] = total;
    }
  }
}

__device__ __forceinline__ void pin_fragments(uint32_t (&r)[4][4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm volatile("" : "+r"(r[i][0]), "+r"(r[i][1]), "+r"(r[i][2]), "+r"(r[i][3])::"memory");
  }
}

// Key block j walks the queries downwards, then its mirror block walks them upwards.
__device__ __forceinline__ int query_tile_at(int n, int first_steps) {
  return n < first_steps ? kTiles - 1 - n / kGroup : n / kGroup - 2;
}

__device__ __forceinline__ void store_key_rows(bf16* to, const float (&acc)[32], float factor) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = kt::pack<bf16>(acc[(4 * c + i) * 4 + 2 * h] * factor, acc[(4 * c + i) * 4 + 2 * h + 1] * factor);
      const uint4 w = kt::quad_transpose(pairs);
      *reinterpret_cast<uint4*>(to + h * 8 * K_HEADS * 64 + 32 * c) = w;
    }
  }
}

__global__ void __launch_bounds__(384, 1)
attend_backward(const __grid_constant__ CUtensorMap q_map, const __grid_constant__ CUtensorMap g_map,
                const __grid_constant__ CUtensorMap k_map, const __grid_constant__ CUtensorMap v_map,
                const float* stats, float* dq_sums, bf16* dk_out, bf16* dv_out) {
  BackwardStorage& sm = *reinterpret_cast<BackwardStorage*>(kt::dynamic_shared<unsigned char>());
  const int tid = threadIdx.x, lane = tid & 31;
  const int warp_id = __shfl_sync(0xffffffffu, tid >> 5, 0);
  const int wg = warp_id >> 2, warp = warp_id & 3;
  const int j = blockIdx.x % kPairs;
  const int kvh = blockIdx.x / kPairs % K_HEADS;
  const int b = blockIdx.x / (kPairs * K_HEADS);
  const int first_steps = kGroup * (kTiles - 2 * j);

  if (tid == 0) {
    sm.pipe.init(8);
    sm.kv_full[0].init(1);
    sm.kv_full[1].init(1);
#pragma unroll
    for (int i = 0; i < DS_RING; ++i) {
      sm.ds_full[i].init(8);
      sm.ds_empty[i].init(4);
    }
    kt::fence_proxy_async();
    kt::prefetch_tensormap(q_map);
    kt::prefetch_tensormap(g_map);
  }
  __syncthreads();
  if (tid == 0) {
    sm.kv_full[0].arrive_expect_tx(32768);
    kt::tma_load(sm.k[0], k_map, sm.kv_full[0], b, j * 128, kvh, 0);
    kt::tma_load(sm.v[0], v_map, sm.kv_full[0], b, j * 128, kvh, 0);
  }
  __syncwarp();
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();

  if (wg == 0) {
    // Loads, and dQ^T = K^T dS^T.
    kt::setmaxnreg_dec<104>();
    auto load_step = [&](int n) {
      const int qt = query_tile_at(n, first_steps);
      const int h = kvh * kGroup + (n + j) % kGroup;
      const int stage = n % Q_RING;
      kt::Mbarrier& full = sm.pipe.acquire(n, 16384 + 512);
      kt::tma_load(sm.q[stage], q_map, full, b, qt * 64, h, 0);
      kt::tma_load(sm.g[stage], g_map, full, b, qt * 64, h, 0);
      kt::cp_async_bulk(sm.stats[stage], stats + (size_t)((b * kTiles + qt) * Q_HEADS + h) * 128, 512, full);
    };
    if (tid == 0) {
#pragma unroll 1
      for (int i = 0; i < Q_RING - 1; ++i) load_step(i);
      sm.kv_full[1].arrive_expect_tx(32768);
      kt::tma_load(sm.k[1], k_map, sm.kv_full[1], b, (kKeyBlocks - 1 - j) * 128, kvh, 0);
      kt::tma_load(sm.v[1], v_map, sm.kv_full[1], b, (kKeyBlocks - 1 - j) * 128, kvh, 0);
    }
    __syncwarp();

    int n = 0;
#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
      uint32_t kf[8][4];
      sm.kv_full[pass].wait(0);
      __syncwarp();
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int row = 16 * k + (lane >> 4) * 8 + (lane & 7);
        const int chunk = 2 * warp + ((lane >> 3) & 1);
        kt::ldmatrix_x4_trans(kf[k], sm.k[pass] + row * 128 + ((chunk ^ (lane & 7)) << 4));
      }
      const int end = pass == 0 ? first_steps : kSteps;
#pragma unroll 1
      for (; n < end; ++n) {
        const int slot = (unsigned)n % DS_RING;
        const uint64_t ds_desc = kt::wgmma_descriptor<128>(sm.ds[slot]);
        sm.ds_full[slot].wait(n / DS_RING);
        __syncwarp();
        float acc[32] = {};
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 8; ++k) kt::wgmma<bf16, true>(acc, kf[k], ds_desc + 128 * k, k > 0);
        kt::wgmma_commit_group();
        kt::wgmma_wait_group<0>(acc);
        __syncwarp();
        sm.ds_empty[slot].warp_arrive();
        if (tid == 0 && n + Q_RING - 1 < kSteps) load_step(n + Q_RING - 1);
        __syncwarp();

        const int qt = query_tile_at(n, first_steps);
        const int h = kvh * kGroup + (n + j) % kGroup;
        float* to = dq_sums + (size_t)((b * kTiles + qt) * Q_HEADS + h) * 4096 + warp * 1024;
#if USE_BULK
        float4* staged = sm.dq[n & 1] + warp * 256;
        if (lane == 0) kt::cp_async_bulk_wait_group_read<1>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 8; ++i)
          staged[i * 32 + lane] = make_float4(acc[4 * i], acc[4 * i + 1], acc[4 * i + 2], acc[4 * i + 3]);
        kt::fence_proxy_async();
        __syncwarp();
        if (lane == 0) {
          asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
                       :: "l"(__cvta_generic_to_global(to)), "r"(kt::shared_address(staged)), "r"(4096)
                       : "memory");
          kt::cp_async_bulk_commit_group();
        }
        __syncwarp();
#else
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                       :: "l"(__cvta_generic_to_global(to + (i * 32 + lane) * 4)), "f"(acc[4 * i]),
                          "f"(acc[4 * i + 1]), "f"(acc[4 * i + 2]), "f"(acc[4 * i + 3])
                       : "memory");
        }
#endif
      }
    }
#if USE_BULK
    if (lane == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
#endif
  } else {
    // 64 keys for each warpgroup: S^T, dP^T, dV and dK.
    kt::setmaxnreg_inc<200>();
    const int part = wg - 1;
    const int t = lane & 3;
    const int frag = (64 * part + 16 * warp + (lane & 15)) * 128 + (((lane >> 4) ^ (lane & 7)) << 4);

    int n = 0;
#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
      const int key_tile = 2 * (pass == 0 ? j : kKeyBlocks - 1 - j) + part;
      uint32_t kf[4][4], vf[4][4];
      sm.kv_full[pass].wait(0);
      __syncwarp();
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        kt::ldmatrix_x4(kf[k], sm.k[pass] + (frag ^ (k << 5)));
        kt::ldmatrix_x4(vf[k], sm.v[pass] + (frag ^ (k << 5)));
      }
      float dk[32] = {}, dv[32] = {};
      kt::wgmma_fence_operands(dk, dv);
      const int end = pass == 0 ? first_steps : kSteps;
#pragma unroll 1
      for (; n < end; ++n) {
        const int stage = (unsigned)n % Q_RING, slot = (unsigned)n % DS_RING;
        const int qt = query_tile_at(n, first_steps);
        const uint64_t q_desc = kt::wgmma_descriptor<128>(sm.q[stage]);
        const uint64_t g_desc = kt::wgmma_descriptor<128>(sm.g[stage]);
        const float4* st = sm.stats[stage] + t;
        sm.pipe.wait(n);
        __syncwarp();

        float s[32] = {}, dp[32] = {};
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; ++k) kt::wgmma<bf16>(s, kf[k], q_desc + 2 * k, k > 0);
        kt::wgmma_commit_group();
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; ++k) kt::wgmma<bf16>(dp, vf[k], g_desc + 2 * k, k > 0);
        kt::wgmma_commit_group();
        float4 ls[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) ls[k] = st[4 * k];
        kt::wgmma_wait_group<1>(s);

        float p[32];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            const float l = i < 4 ? (i % 2 ? ls[k].y : ls[k].x) : (i % 2 ? ls[k].w : ls[k].z);
            p[8 * k + i] = fmaf(s[8 * k + i], kScale * kLog2e, l);
          }
        }
        if (qt <= key_tile) {
          const int diff = (key_tile - qt) * 64 + 16 * warp + (lane >> 2) - 2 * t;
#pragma unroll
          for (int i = 0; i < 32; ++i) {
            if (diff > (i / 4) * 8 + i % 2 - (i / 2 % 2) * 8) p[i] = -INFINITY;
          }
        }
#pragma unroll
        for (int i = 0; i < 32; ++i) p[i] = kt::ex2(p[i]);
        uint32_t pf[4][4];
#pragma unroll
        for (int i = 0; i < 16; ++i) pf[i / 4][i % 4] = kt::pack<bf16>(p[2 * i], p[2 * i + 1]);
        pin_fragments(pf);
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; ++k) kt::wgmma<bf16, true>(dv, pf[k], g_desc + 128 * k, true);
        kt::wgmma_commit_group();
        kt::wgmma_wait_group<1>(dp);

        uint32_t df[4][4];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const float4 m = st[16 + 4 * k];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const int at = 8 * k + 2 * i;
            df[k][i] = kt::pack<bf16>(p[at] * (dp[at] - (i < 2 ? m.x : m.z)),
                                      p[at + 1] * (dp[at + 1] - (i < 2 ? m.y : m.w)));
          }
        }
        pin_fragments(df);
        sm.ds_empty[slot].wait(n / DS_RING - 1);
        __syncwarp();
#pragma unroll
        for (int k = 0; k < 4; ++k) kt::stmatrix_x4(sm.ds[slot] + (frag ^ (k << 5)), df[k]);
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; ++k) kt::wgmma<bf16, true>(dk, df[k], q_desc + 128 * k, true);
        kt::wgmma_commit_group();
        kt::fence_proxy_async();
        __syncwarp();
        sm.ds_full[slot].warp_arrive();
        __syncwarp();
        kt::wgmma_wait_group<0>(dk, dv);
        sm.pipe.release(n);
      }
      __syncwarp();
      const int key = key_tile * 64 + 16 * warp + (lane >> 2);
      const size_t at = (((size_t)b * SEQ_LEN + key) * K_HEADS + kvh) * 64 + 8 * t;
      store_key_rows(dk_out + at, dk, kScale);
      store_key_rows(dv_out + at, dv, 1.0f);
    }
  }
}

// The sums are transposed tiles in accumulator order.
__global__ void __launch_bounds__(256)
finish_dq(const float* dq_sums, bf16* dq) {
  __shared__ __align__(16) unsigned short rows[64 * 72];
  const int tile = blockIdx.x, tid = threadIdx.x, lane = tid & 31;
  const int h = tile % Q_HEADS, row0 = tile / Q_HEADS * 64;
  cudaGridDependencySynchronize();
  const float4* from = reinterpret_cast<const float4*>(dq_sums) + (size_t)tile * 1024;
  float4 v[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) v[i] = from[tid + 256 * i];
  const int q = (tid >> 5) * 8 + 2 * (lane & 3);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int d = 16 * i + (lane >> 2);
    const uint32_t low = kt::pack<bf16>(v[i].x * kScale, v[i].y * kScale);
    const uint32_t high = kt::pack<bf16>(v[i].z * kScale, v[i].w * kScale);
    rows[q * 72 + d] = (unsigned short)(low & 0xffffu);
    rows[(q + 1) * 72 + d] = (unsigned short)(low >> 16);
    rows[q * 72 + d + 8] = (unsigned short)(high & 0xffffu);
    rows[(q + 1) * 72 + d + 8] = (unsigned short)(high >> 16);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int r = tid / 8 + 32 * i, c = (tid % 8) * 8;
    *reinterpret_cast<uint4*>(dq + ((size_t)(row0 + r) * Q_HEADS + h) * 64 + c) =
        *reinterpret_cast<const uint4*>(rows + r * 72 + c);
  }
}
