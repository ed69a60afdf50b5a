/* plan
arch = "sm_90a"
requires = ["q_embed.shape[0] == 2", "q_embed.shape[1] == 2048", "q_embed.shape[2] == 32", "q_embed.shape[3] == 64", "k_embed.shape[1] == 2048", "k_embed.shape[2] == 8", "KREG == 0 or CREGS == 240"]

[tune]
PING = [1, 0, 2]
KREG = [0, 1]
CREGS = [240, 232]

[scratch]
stats = { dtype = "float32", shape = [1024, 256] }
partial = { dtype = "float32", shape = [2048, 4096] }
flags = { dtype = "int32", shape = [2048] }

[tensor_map]
q_map = { tensor = "q_embed", box = [1, 128, 1, 64], swizzle = 128 }
g_map = { tensor = "grad_o_proj", box = [1, 128, 1, 64], swizzle = 128 }
k_map = { tensor = "k_embed", box = [1, 128, 1, 64], swizzle = 128 }
v_map = { tensor = "v_proj", box = [1, 128, 1, 64], swizzle = 128 }

[[launch]]
kernel = "prepare"
grid = [8, 64, 2]
block = [256]
args = ["grad_o_proj", "attended", "logsumexp", "stats", "flags"]

[[launch]]
kernel = "backward"
grid = [128]
block = [384]
shared = "SHARED_MAX"
cooperative = true
args = ["q_map", "g_map", "k_map", "v_map", "stats", "partial", "flags", "out[0]", "out[1]", "out[2]"]
*/
#include <kerneltui/v1/wgmma.cuh>
using kt::bf16;

constexpr float kLog2e = 1.4426950408889634f;
constexpr int kItems = 68;
constexpr int kOffV = 16384, kOffQ = 32768, kOffDs = 131072, kOffDq = 196608;
constexpr int kOffStats = 229376, kOffBars = 231424;

struct BlockBarriers {
  kt::Pipeline<3> tiles;
  kt::Pipeline<2> rows;
  kt::Mbarrier kv_full, kv_free, cross, ready[2], filled[2];
};

__global__ void __launch_bounds__(256)
prepare(const bf16* __restrict__ grad, const bf16* __restrict__ att, const float* __restrict__ lse,
        float* __restrict__ stats, int* __restrict__ flags) {
  __shared__ float sums[4][33];
  const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5;
  const int b = blockIdx.z, q0 = blockIdx.y * 32, h0 = blockIdx.x * 4;
  const int bh = b * 32 + h0 + (warp & 3), q = q0 + lane;
  float value = 0.f;
  if (warp < 4) value = -kLog2e * lse[bh * 2048 + q];
  float part[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const size_t at = ((size_t)(b * 2048 + q0 + i * 8 + warp) * 32 + h0) * 64 + lane * 8;
    part[i] = kt::vec_sum(kt::load<8>(grad + at) * kt::load<8>(att + at));
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const float total = kt::warp_sum<8>(part[i]);
    if ((lane & 7) == 0) sums[lane >> 3][i * 8 + warp] = total;
  }
  __syncthreads();
  if (warp >= 4) value = sums[warp & 3][lane];
  // Permuted so that one float4 serves 16 accumulator columns.
  const int pos = (q & 112) + ((q & 7) >> 1) * 4 + ((q >> 3) & 1) * 2 + (q & 1);
  stats[(bh * 16 + (q >> 7)) * 256 + (warp >> 2) * 128 + pos] = value;
  if (tid < 2) flags[((blockIdx.z * 64 + blockIdx.y) * 8 + blockIdx.x) * 2 + tid] = 0;
}

// Block p owns key tiles p and 15 - p. A dQ tile's first contributor stores, the next ones add,
// and the last one finishes it. Each depends only on earlier steps t.
__device__ __forceinline__ int query_tile(int p, int t) {
  if (t >= 16 - p) return t == 16 ? 15 - p : t;
  if (p) return t ? 16 - t : p;
  return t < 8 ? 15 - t : (t < 10 ? t - 8 : 17 - t);
}
__device__ __forceinline__ bool step_is_first(int p, int t) { return p ? t == 0 : t < 8; }
__device__ __forceinline__ bool step_is_last(int p, int t) { return t == 16 || (p == 0 && t >= 8); }

__device__ __forceinline__ void await_flag(const int* flag, int need) {
  while (true) {
    int seen;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
    if (seen >= need) break;
    __nanosleep(64);
  }
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

__device__ __forceinline__ void write_rows(bf16* to, int stride, const float (&v)[32], float scale) {
#pragma unroll
  for (int r = 0; r < 2; r++) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      uint32_t pairs[4];
#pragma unroll
      for (int c = 0; c < 4; c++)
        pairs[c] = kt::pack<bf16>(v[16 * h + 4 * c + 2 * r] * scale, v[16 * h + 4 * c + 2 * r + 1] * scale);
      const uint4 words = kt::quad_transpose(pairs);
      *reinterpret_cast<uint4*>(to + r * 8 * stride + 32 * h) = words;
    }
  }
}

__device__ __forceinline__ void emit_dq(const float (&dq)[32], int n, int p, int group, int w,
                                        unsigned char* smem, BlockBarriers& bars, bf16* out_q) {
  const int tid = threadIdx.x & 127;
  float4* stage = reinterpret_cast<float4*>(smem + kOffDq + w * 16384) + tid;
  bars.ready[w].wait(n);
  if (step_is_last(p, n >> 2)) {
    const int tile = query_tile(p, n >> 2);
    float v[32];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      float4 x = make_float4(0.f, 0.f, 0.f, 0.f);
      if (tile > 0) x = stage[i * 128];
      v[4 * i] = dq[4 * i] + x.x;
      v[4 * i + 1] = dq[4 * i + 1] + x.y;
      v[4 * i + 2] = dq[4 * i + 2] + x.z;
      v[4 * i + 3] = dq[4 * i + 3] + x.w;
    }
    const int row = (group >> 3) * 2048 + tile * 128 + w * 64 + (tid >> 5) * 16 + ((tid & 31) >> 2);
    write_rows(out_q + (row * 2048 + ((group & 7) * 4 + (n & 3)) * 64 + (tid & 3) * 8), 2048, v, 0.125f);
  } else {
#pragma unroll
    for (int i = 0; i < 8; i++)
      stage[i * 128] = make_float4(dq[4 * i], dq[4 * i + 1], dq[4 * i + 2], dq[4 * i + 3]);
    kt::fence_proxy_async();
  }
  __syncwarp();
  bars.filled[w].warp_arrive();
}

__global__ void __launch_bounds__(384, 1)
backward(const __grid_constant__ CUtensorMap q_map, const __grid_constant__ CUtensorMap g_map,
         const __grid_constant__ CUtensorMap k_map, const __grid_constant__ CUtensorMap v_map,
         const float* stats, float* partial, int* flags, bf16* out_q, bf16* out_k, bf16* out_v) {
  unsigned char* smem = kt::dynamic_shared<unsigned char>();
  BlockBarriers& bars = *reinterpret_cast<BlockBarriers*>(smem + kOffBars);
  const int p = blockIdx.x & 7, group = blockIdx.x >> 3;
  const int turn = 4 * (16 - p);
  const int lane = threadIdx.x & 31;
  const int role = __shfl_sync(0xffffffffu, (int)(threadIdx.x >> 7), 0);

  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(q_map);
    kt::prefetch_tensormap(g_map);
    kt::prefetch_tensormap(k_map);
    kt::prefetch_tensormap(v_map);
    bars.tiles.init(8);
    bars.rows.init(8);
    bars.kv_full.init(1);
    bars.kv_free.init(8);
    bars.cross.init(8);
    for (int i = 0; i < 2; i++) {
      bars.ready[i].init(2);
      bars.filled[i].init(4);
    }
    kt::fence_proxy_async();
  }
  __syncthreads();

  if (role == 0) {
    kt::setmaxnreg_dec<(CREGS == 240 ? 24 : 40)>();
    const int warp = __shfl_sync(0xffffffffu, (int)(threadIdx.x >> 5), 0);
    if (warp == 0) {
      if (lane == 0) {  // loads
        const int b = group >> 3, kvh = group & 7;
#pragma unroll 1
        for (int n = 0; n < kItems; n++) {
          const int tile = query_tile(p, n >> 2), head = kvh * 4 + (n & 3);
          unsigned char* to = smem + kOffQ + (n % 3) * 32768;
          kt::Mbarrier& full = bars.tiles.acquire(n, 32768);
          kt::tma_load(to, q_map, full, b, tile * 128, head, 0);
          kt::tma_load(to + 16384, g_map, full, b, tile * 128, head, 0);
          kt::Mbarrier& rows_full = bars.rows.acquire(n, 1024);
          kt::cp_async_bulk(smem + kOffStats + (n & 1) * 1024, stats + ((b * 32 + head) * 16 + tile) * 256, 1024,
                            rows_full);
          if (n == 0 || n == turn) {
            if (n) bars.kv_free.wait(0);
            const int key = (n ? 15 - p : p) * 128;
            bars.kv_full.arrive_expect_tx(32768);
            kt::tma_load(smem, k_map, bars.kv_full, b, key, kvh, 0);
            kt::tma_load(smem + kOffV, v_map, bars.kv_full, b, key, kvh, 0);
          }
        }
      }
    } else if (warp == 3) {
      if (lane < 2) {  // holds additions back until the first store has landed
#pragma unroll 1
        for (int n = 0; n < kItems; n++) {
          const int t = n >> 2;
          if (!step_is_first(p, t) && !step_is_last(p, t))
            await_flag(flags + ((group * 4 + (n & 3)) * 16 + query_tile(p, t)) * 2 + lane, 1);
          bars.ready[lane].wait(n - 1);
          bars.ready[lane].arrive();
        }
      }
    } else if (lane == 0) {  // dQ traffic of one warpgroup
      const int w = warp - 1;
      unsigned char* stage = smem + kOffDq + w * 16384;
      int older = -1, newer = -1;
#pragma unroll 1
      for (int n = 0; n < kItems; n++) {
        const int t = n >> 2, tile = query_tile(p, t);
        const int slot = ((group * 4 + (n & 3)) * 16 + tile) * 2 + w;
        const bool last = step_is_last(p, t);
        if (last && tile > 0) {
          await_flag(flags + slot, tile);
          kt::cp_async_bulk_wait_group_read<0>();
          bars.ready[w].arrive_expect_tx(16384);
          kt::cp_async_bulk(stage, partial + slot * 4096, 16384, bars.ready[w]);
        } else {
          kt::cp_async_bulk_wait_group_read<0>();
          bars.ready[w].arrive();
        }
        if (older >= 0) {
          asm volatile("cp.async.bulk.wait_group 1;" ::: "memory");
          asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(flags + older) : "memory");
        }
        bars.filled[w].wait(n);
        if (step_is_first(p, t)) {
          asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                       ::"l"(partial + slot * 4096), "r"(kt::shared_address(stage)), "r"(16384) : "memory");
        } else if (!last) {
          asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
                       ::"l"(partial + slot * 4096), "r"(kt::shared_address(stage)), "r"(16384) : "memory");
        }
        kt::cp_async_bulk_commit_group();
        older = newer;
        newer = last ? -1 : slot;
      }
      asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    }
  } else {
    kt::setmaxnreg_inc<CREGS>();
    const int w = role - 1;
    const int row0 = w * 64 + ((threadIdx.x >> 5) & 3) * 16;
    const int frag = (row0 + (lane & 15)) * 128 + (((lane >> 4) ^ (lane & 7)) << 4);
    const uint64_t k_all = kt::wgmma_descriptor(smem);
    const uint64_t k_own = k_all + w * 512;
    const uint64_t v_own = k_own + kOffV / 16;
    const uint64_t ds_own = k_all + (kOffDs / 16 + w * 1024);
    if (PING != 0 && w == 1) kt::bar_arrive(1, 256);

#pragma unroll 1
    for (int job = 0; job < 2; job++) {
      const int key_tile = job ? 15 - p : p;
      const int begin = job ? turn : 0, end = job ? kItems : turn;
      const int diagonal = job ? 16 : (p ? 0 : 8);
      float dk[32] = {}, dv[32] = {};
      kt::wgmma_fence_operands(dk, dv);
      bars.kv_full.wait(job);
#if KREG
      uint32_t ka[4][4];
#pragma unroll
      for (int k = 0; k < 4; k++) kt::ldmatrix_x4(ka[k], smem + (frag ^ (k << 5)));
#endif

#pragma unroll 1
      for (int n = begin; n < end; n++) {
        const uint64_t q_desc = k_all + (kOffQ / 16 + ((unsigned)n % 3) * 2048);
        const uint64_t g_desc = q_desc + 1024;
        float s[64] = {}, dp[64] = {};
        bars.tiles.wait(n);
        kt::wgmma_fence_operands(s, dp);
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; k++) {
#if KREG
          kt::wgmma<bf16>(s, ka[k], q_desc + 2 * k, k > 0);
#else
          kt::wgmma<bf16>(s, k_own + 2 * k, q_desc + 2 * k, k > 0);
#endif
        }
        kt::wgmma_commit_group();
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; k++) kt::wgmma<bf16>(dp, v_own + 2 * k, g_desc + 2 * k, k > 0);
        kt::wgmma_commit_group();

        bars.rows.wait(n);
        const float4* st = reinterpret_cast<const float4*>(smem + kOffStats + (n & 1) * 1024) + (lane & 3);
        if (PING != 0) kt::bar_sync(1 + w, 256);
        kt::wgmma_wait_group<1>(s);
        if ((n >> 2) == diagonal) {
          const int edge = row0 + (lane >> 2) - 2 * (lane & 3);
#pragma unroll
          for (int i = 0; i < 64; i++)
            if (i / 4 * 8 + i % 2 - i / 2 % 2 * 8 < edge) s[i] = __int_as_float(0xff800000);
        }
#pragma unroll
        for (int j = 0; j < 8; j++) {
          const float4 l = st[4 * j];
          const float shift[4] = {l.x, l.y, l.z, l.w};
#pragma unroll
          for (int e = 0; e < 8; e++)
            s[8 * j + e] = kt::ex2(fmaf(s[8 * j + e], 0.125f * kLog2e, shift[e / 4 * 2 + e % 2]));
        }
        kt::wgmma_fence_operands(s);
        if (PING == 2 && (w == 0 || n + 1 < kItems)) kt::bar_arrive(2 - w, 256);
        kt::wgmma_wait_group<0>(dp);

        uint32_t pa[8][4], da[8][4];
#pragma unroll
        for (int j = 0; j < 8; j++) {
          const float4 m = st[32 + 4 * j];
#pragma unroll
          for (int e = 0; e < 4; e++) {
            const int i = 8 * j + 2 * e;
            const float m0 = e < 2 ? m.x : m.z, m1 = e < 2 ? m.y : m.w;
            da[j][e] = kt::pack<bf16>(s[i] * (dp[i] - m0), s[i + 1] * (dp[i + 1] - m1));
            pa[j][e] = kt::pack<bf16>(s[i], s[i + 1]);
            asm volatile("" : "+r"(pa[j][e]), "+r"(da[j][e]));
          }
        }
        if (PING == 1 && (w == 0 || n + 1 < kItems)) kt::bar_arrive(2 - w, 256);
        __syncwarp();
        bars.rows.release(n);

        // dQ runs one item behind; a job's first product is discarded.
        bars.cross.wait(n - 1);
        const uint64_t ds_desc = ds_own + ((n + 1) & 1) * 2048;
        float dq[32] = {};
        kt::wgmma_fence_operands(dq, dk, dv);
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 8; k++) kt::wgmma<bf16, true, true>(dq, ds_desc + 128 * k, k_all + 128 * k, k > 0);
        kt::wgmma_commit_group();
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 8; k++) kt::wgmma<bf16, true>(dv, pa[k], g_desc + 128 * k);
        kt::wgmma_commit_group();

        unsigned char* ds_to = smem + kOffDs + (n & 1) * 32768;
#pragma unroll
        for (int j = 0; j < 8; j++) kt::stmatrix_x4(ds_to + (j >> 2) * 16384 + (frag ^ ((j & 3) << 5)), da[j]);
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 8; k++) kt::wgmma<bf16, true>(dk, da[k], q_desc + 128 * k);
        kt::wgmma_commit_group();
        kt::fence_proxy_async();

        kt::wgmma_wait_group<2>(dq);
        __syncwarp();
        bars.cross.warp_arrive();
        if (n > begin) emit_dq(dq, n - 1, p, group, w, smem, bars, out_q);
        kt::wgmma_wait_group<0>(dk, dv);
        bars.tiles.release(n);
      }

      {
        bars.cross.wait(end - 1);
        const uint64_t ds_desc = ds_own + ((end - 1) & 1) * 2048;
        float dq[32] = {};
        kt::wgmma_fence_operands(dq);
        kt::wgmma_fence();
#pragma unroll
        for (int k = 0; k < 8; k++) kt::wgmma<bf16, true, true>(dq, ds_desc + 128 * k, k_all + 128 * k, k > 0);
        kt::wgmma_commit_group();
        kt::wgmma_wait_group<0>(dq);
        __syncwarp();
        if (job == 0) bars.kv_free.warp_arrive();
        const int at = ((group >> 3) * 2048 + key_tile * 128 + row0 + (lane >> 2)) * 512 + (group & 7) * 64 +
                       (lane & 3) * 8;
        write_rows(out_k + at, 512, dk, 0.125f);
        write_rows(out_v + at, 512, dv, 1.f);
        emit_dq(dq, end - 1, p, group, w, smem, bars, out_q);
      }
    }
  }
}
