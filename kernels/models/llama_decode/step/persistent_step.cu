// One persistent kernel. A producer thread streams each block's weights through a shared ring.
// Blocks trade activations through a zeroed mailbox, in which a nonzero word is a ready word.
/* plan
requires = [
  "SM_COUNT >= 128", "IN_FLIGHT <= RING_SLOTS",
  "LAYERS >= 1 and LAYERS <= 32",
  "len(values[:]) == LAYERS", "len(cumulative_length[:]) == LAYERS", "len(self.layers[:].q_proj) == LAYERS",
  "CACHE_LEN >= 1 and CACHE_LEN <= 4096",
  "VOCAB >= 8 and VOCAB % 8 == 0",
  "input_ids.numel() == 1", "position_ids.numel() == 1", "attention_mask.numel() == CACHE_LEN",
  "keys[0].shape[0] == 1 and keys[0].shape[1] == 8 and keys[0].shape[3] == 64",
  "values[0].shape[0] == 1 and values[0].shape[1] == 8 and values[0].shape[3] == 64",
  "values[0].shape[2] == CACHE_LEN",
  "self.embed_tokens.shape[1] == 2048", "self.norm.numel() == 2048", "self.rotary_emb_inv_freq.numel() == 32",
  "self.layers[0].input_layernorm.numel() == 2048", "self.layers[0].post_attention_layernorm.numel() == 2048",
  "self.layers[0].q_proj.shape[0] == 2048 and self.layers[0].q_proj.shape[1] == 2048",
  "self.layers[0].k_proj.shape[0] == 512 and self.layers[0].k_proj.shape[1] == 2048",
  "self.layers[0].v_proj.shape[0] == 512 and self.layers[0].v_proj.shape[1] == 2048",
  "self.layers[0].o_proj.shape[0] == 2048 and self.layers[0].o_proj.shape[1] == 2048",
  "self.layers[0].gate_proj.shape[0] == 8192 and self.layers[0].gate_proj.shape[1] == 2048",
  "self.layers[0].up_proj.shape[0] == 8192 and self.layers[0].up_proj.shape[1] == 2048",
  "self.layers[0].down_proj.shape[0] == 2048 and self.layers[0].down_proj.shape[1] == 8192",
]
zero = ["mail"]

[tune]
IN_FLIGHT = [4, 3, 5, 6, 13]
PF_AHEAD = [6, 0, 12]
PF_PACE = [850, 650]
EVICT_HINT = [1, 0]
POLL_NAP = [0, 60]

[define]
EPSILON = "self.eps"
RING_SLOTS = "13"
MAIL_WORDS = "27648"
LAYERS = "len(keys[:])"
CACHE_LEN = "keys[0].shape[2]"
VOCAB = "self.embed_tokens.shape[0]"

[scratch]
mail = { dtype = "int32", shape = ["LAYERS", "MAIL_WORDS"] }

[[launch]]
kernel = "decode"
grid = [128]
block = [288]
shared = "RING_SLOTS * 16384"
cooperative = true
args = [
  "input_ids", "position_ids", "attention_mask",
  "cumulative_length[:]",
  "keys[:]",
  "values[:]",
  "self.embed_tokens", "self.norm", "self.rotary_emb_inv_freq",
  "self.layers[:].input_layernorm", "self.layers[:].q_proj", "self.layers[:].k_proj",
  "self.layers[:].v_proj", "self.layers[:].o_proj", "self.layers[:].post_attention_layernorm",
  "self.layers[:].gate_proj", "self.layers[:].up_proj", "self.layers[:].down_proj",
  "mail", "out",
]
*/
#include <kerneltui/v1/tma.cuh>
#include <stdint.h>
#include <math.h>

using kt::bf16;
using Weights = kerneltui::PointerTable<const bf16, LAYERS>;
using Caches = kerneltui::PointerTable<bf16, LAYERS>;
using Lengths = kerneltui::PointerTable<long long, LAYERS>;

#define DEV __device__ __forceinline__

// A layer's mailbox, in words.
constexpr int M_X = 0, M_QKV = 1024, M_PO = 4096, M_ML = 20480, M_ATT = 21504, M_X2 = 22528, M_H = 23552;
constexpr int LAYER_ITEMS = 58, BODY_ITEMS = LAYERS * LAYER_ITEMS;
// In a round, each of a group's 16 blocks takes 64 keys.
constexpr int ROUND_KEYS = 1024, KEY_ROUNDS = (CACHE_LEN + ROUND_KEYS - 1) / ROUND_KEYS;

// Mbarrier::wait, without the waiting.
DEV bool mb_test(kt::Mbarrier& bar, int phase) {
  uint32_t ok;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(ok) : "r"(kt::shared_address(&bar)), "r"(phase & 1) : "memory");
  return ok != 0;
}
DEV uint32_t ticks() {
  uint32_t c;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(c));
  return c;
}

DEV uint4 peek4(const uint32_t* p) {
  uint4 v;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p) : "memory");
  return v;
}
DEV uint2 peek2(const uint32_t* p) {
  uint2 v;
  asm volatile("ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%2];" : "=r"(v.x), "=r"(v.y) : "l"(p) : "memory");
  return v;
}
DEV uint32_t peek1(const uint32_t* p) {
  uint32_t v;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(v) : "l"(p) : "memory");
  return v;
}
// Zero is sent as minus zero.
DEV void post(uint32_t* p, uint32_t v) {
  v = v ? v : 0x80000000u;
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(p), "r"(v) : "memory");
}
DEV bool ready(const uint4& v) { return v.x != 0 && v.y != 0 && v.z != 0 && v.w != 0; }
DEV void nap() {
#if POLL_NAP
  __nanosleep(POLL_NAP);
#endif
}
DEV uint4 poll4(const uint32_t* p) {
  uint4 v = peek4(p);
  while (!ready(v)) {
    nap();
    v = peek4(p);
  }
  __syncwarp();
  return v;
}
// A load that stays where it is written.
DEV uint4 early(const bf16* p) {
  uint4 v;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p) : "memory");
  return v;
}

// A thread's quarter of one key and its value.
struct CacheRow {
  uint4 k0, k1, v0, v1;
};
DEV bool in_cache(int first_key, int c) {
  return (c + 1) * ROUND_KEYS <= CACHE_LEN || first_key + c * ROUND_KEYS < CACHE_LEN;
}
DEV void fetch_cache(CacheRow (&rows)[KEY_ROUNDS], const bf16* k, const bf16* v, int cache_at, int first_key) {
#pragma unroll
  for (int c = 0; c < KEY_ROUNDS; ++c) {
    rows[c].k0 = rows[c].k1 = rows[c].v0 = rows[c].v1 = make_uint4(0, 0, 0, 0);
    if (in_cache(first_key, c)) {
      const int at = cache_at + c * ROUND_KEYS * 64;
      rows[c].k0 = early(k + at);
      rows[c].k1 = early(k + at + 32);
      rows[c].v0 = early(v + at);
      rows[c].v1 = early(v + at + 32);
    }
  }
}

DEV void widen(const uint4& v, float (&f)[8]) {
  const uint32_t words[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    kt::Vec<2> two = kt::unpack<bf16>(words[i]);
    f[2 * i] = two[0];
    f[2 * i + 1] = two[1];
  }
}

// Sums eight values over eight lanes; the lane with index g gets sum g.
template <int X4, int X2, int X1>
DEV float reduce8(float (&v)[8], int g) {
  const bool b4 = (g & 4) != 0, b2 = (g & 2) != 0, b1 = (g & 1) != 0;
  float a[4], c[2];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float p = v[i], q = v[4 + i];
    a[i] = (b4 ? q : p) + __shfl_xor_sync(~0u, b4 ? p : q, X4);
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float p = a[i], q = a[2 + i];
    c[i] = (b2 ? q : p) + __shfl_xor_sync(~0u, b2 ? p : q, X2);
  }
  const float p = c[0], q = c[1];
  return (b1 ? q : p) + __shfl_xor_sync(~0u, b1 ? p : q, X1);
}

struct Cursor {
  uint32_t slot;
  int phase;
  DEV void next() {
    if (++slot == RING_SLOTS) {
      slot = 0;
      ++phase;
    }
  }
};

struct Reader {
  const uint4* data;
  kt::Mbarrier *full, *empty;
  Cursor at;
};

// Each step takes two slots, or eight rows of 2048. The dot products lie on the mma's diagonal.
DEV void gemv(Reader& r, const uint4 x0, const uint4 x1, const uint4 x2, const uint4 x3, int steps, float* part) {
  const int lane = threadIdx.x & 31, g = lane >> 2;
  const uint4 x[4] = {x0, x1, x2, x3};
#pragma unroll 1
  for (int it = 0; it < steps; ++it) {
    const Cursor ca = r.at;
    r.at.next();
    const Cursor cb = r.at;
    r.at.next();
    uint4 wa[4], wb[4];
    r.full[ca.slot].wait(ca.phase);
#pragma unroll
    for (int q = 0; q < 4; ++q) wa[q] = r.data[ca.slot * 1024 + q * 256];
    r.full[cb.slot].wait(cb.phase);
#pragma unroll
    for (int q = 0; q < 4; ++q) wb[q] = r.data[cb.slot * 1024 + q * 256];
    __syncwarp();
    float v[8];
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      float c[4] = {0.f, 0.f, 0.f, 0.f};
      const uint32_t a0[4] = {wa[q].x, wb[q].x, wa[q].y, wb[q].y}, b0[2] = {x[q].x, x[q].y};
      const uint32_t a1[4] = {wa[q].z, wb[q].z, wa[q].w, wb[q].w}, b1[2] = {x[q].z, x[q].w};
      kt::mma_sync<bf16>(c, a0, b0);
      kt::mma_sync<bf16>(c, a1, b1);
      const float c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3];
      v[q] = (g & 1) ? c1 : c0;
      v[4 + q] = (g & 1) ? c3 : c2;
    }
    const float sum = reduce8<18, 9, 4>(v, g);
    __syncwarp();
    if (lane == 0) {
      r.empty[ca.slot].arrive();
      r.empty[cb.slot].arrive();
    }
    if ((lane & 3) == (g >> 1)) part[it * 8 + g] = sum;
  }
  __syncwarp();
}

// Applies a norm's weight and leaves the warp's sum of squares; the scale follows the product.
DEV uint4 weigh(const uint4 x, const uint4 w, float* squares) {
  float a[8], c[8], s = 0.f;
  widen(x, a);
  widen(w, c);
#pragma unroll
  for (int i = 0; i < 8; ++i) s = fmaf(a[i], a[i], s);
  s = kt::warp_sum(s);
  if ((threadIdx.x & 31) == 0) squares[threadIdx.x >> 5] = s;
  return make_uint4(kt::pack<bf16>(a[0] * c[0], a[1] * c[1]), kt::pack<bf16>(a[2] * c[2], a[3] * c[3]),
                    kt::pack<bf16>(a[4] * c[4], a[5] * c[5]), kt::pack<bf16>(a[6] * c[6], a[7] * c[7]));
}

template <int STEP>
DEV float sum8(const float* p) {
  return ((p[0] + p[STEP]) + (p[2 * STEP] + p[3 * STEP])) + ((p[4 * STEP] + p[5 * STEP]) + (p[6 * STEP] + p[7 * STEP]));
}
DEV float rms_scale(const float* squares) { return rsqrtf(sum8<1>(squares) * (1.f / 2048.f) + EPSILON); }
DEV void team_sync() {
  __syncwarp();
  kt::bar_sync(1, 256);
}

__global__ void __launch_bounds__(288, 1)
decode(const long long* input_ids, const long long* position_ids, const bool* mask,
       const __grid_constant__ Lengths lengths, const __grid_constant__ Caches keys,
       const __grid_constant__ Caches values, const bf16* embed, const bf16* final_norm, const float* inv_freq,
       const __grid_constant__ Weights ln1, const __grid_constant__ Weights wq, const __grid_constant__ Weights wk,
       const __grid_constant__ Weights wv, const __grid_constant__ Weights wo, const __grid_constant__ Weights ln2,
       const __grid_constant__ Weights wg, const __grid_constant__ Weights wu, const __grid_constant__ Weights wd,
       uint32_t* mail, bf16* out) {
  uint4* const ring = kt::dynamic_shared<uint4>();
  __shared__ uint4 v_tile[512];
  __shared__ __align__(16) float part_a[8 * 128];
  __shared__ __align__(16) float part_b[8 * 64];
  __shared__ __align__(16) float q_rot[256];
  __shared__ __align__(16) unsigned short fresh[128];
  __shared__ float scores[4 * 72];
  __shared__ __align__(16) float squares[8];
  __shared__ long long places[LAYERS];
  __shared__ kt::Mbarrier full[RING_SLOTS];
  __shared__ kt::Mbarrier empty[RING_SLOTS];

  const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5, b = blockIdx.x;
  // The vocabulary is dealt to the blocks eight rows at a time.
  const int head_steps = (VOCAB / 8 + 127 - b) / 128;

  if (tid == 0) {
    for (int i = 0; i < RING_SLOTS; ++i) {
      full[i].init(1);
      empty[i].init(8);
    }
    kt::fence_proxy_async();
  }
  __syncthreads();

  if (warp == 8) {
    if (lane == 0) {
      const int total = BODY_ITEMS + 2 * head_steps;
      const auto source = [&](int n) -> const bf16* {
        if (n >= BODY_ITEMS) {
          const int m = n - BODY_ITEMS;
          return embed + (size_t)((m >> 1) * 128 + b) * 16384 + (m & 1) * 8192;
        }
        const int l = n / LAYER_ITEMS, i = n - l * LAYER_ITEMS;
        if (i < 4) return wq[l] + (b * 4 + i) * 8192;
        if (i == 4) return wk[l] + b * 8192;
        if (i == 5) return wv[l] + b * 8192;
        if (i < 10) return wo[l] + (b * 4 + i - 6) * 8192;
        if (i < 26) return wg[l] + (b * 16 + i - 10) * 8192;
        if (i < 42) return wu[l] + (b * 16 + i - 26) * 8192;
        return wd[l] + (b * 16 + i - 42) * 8192;
      };
#if EVICT_HINT
      unsigned long long policy;
      asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif
      Cursor put = {0, 0}, landed = {0, 0};
#if PF_AHEAD
      int pf = 0;
      uint32_t last = ticks();
      // While the ring is full, the stream goes on into L2 at about the pace of DRAM.
      const auto run_ahead = [&](int n) {
        if (pf < total && pf < n + PF_AHEAD) {
          const uint32_t now = ticks();
          if (now - last >= (uint32_t)PF_PACE) {
            const bf16* next = source(pf);
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(next), "r"(16384) : "memory");
            ++pf;
            last = now;
          }
        }
      };
#endif
#pragma unroll 1
      for (int n = 0; n < total; ++n) {
        const bf16* from = source(n);
        if (n >= IN_FLIGHT) {
#if PF_AHEAD
          if (pf > n) {
            do {
              run_ahead(n);
            } while (!mb_test(full[landed.slot], landed.phase));
          }
#endif
          full[landed.slot].wait(landed.phase);
          landed.next();
        }
        if (n >= RING_SLOTS) {
#if PF_AHEAD
          while (pf < total && pf < n + PF_AHEAD && !mb_test(empty[put.slot], put.phase - 1)) run_ahead(n);
#endif
          empty[put.slot].wait(put.phase - 1);
        }
        kt::Mbarrier& bar = full[put.slot];
        uint4* to = ring + put.slot * 1024;
        bar.arrive_expect_tx(16384);
#if EVICT_HINT
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                     ::"r"(kt::shared_address(to)), "l"(from), "r"(16384), "r"(kt::shared_address(&bar)), "l"(policy)
                     : "memory");
#else
        kt::cp_async_bulk(to, from, 16384, bar);
#endif
        put.next();
#if PF_AHEAD
        if (pf <= n) {
          pf = n + 1;
          last = ticks();
        }
#endif
      }
    }
    return;
  }

  Reader reader = {ring + tid, full, empty, {0, 0}};
  const int g = lane >> 2, t = lane & 3;
  const int group = b >> 4, split = b & 15, key = tid >> 2;
  const int first_key = split * 64 + key;
  const int cache_at = (group * CACHE_LEN + first_key) * 64 + t * 8;

  const bf16* token = embed + (size_t)input_ids[0] * 2048;
  uint4 norm_w = early(ln1[0] + tid * 8);
  CacheRow cached[KEY_ROUNDS];
  fetch_cache(cached, keys[0], values[0], cache_at, first_key);
  float bias[KEY_ROUNDS];
#pragma unroll
  for (int c = 0; c < KEY_ROUNDS; ++c)
    bias[c] = (in_cache(first_key, c) && mask[first_key + c * ROUND_KEYS]) ? 0.f : -INFINITY;
  const float angle = inv_freq[lane] * (float)position_ids[0];
  long long my_length = 0;
  if (tid < LAYERS) my_length = lengths[tid][0];
  uint4 x = early(token + tid * 8);
  float residual = __bfloat162float(token[b * 16 + (tid & 15)]);
  if (tid < LAYERS) places[tid] = my_length;
  const float rot_c = __bfloat162float(__float2bfloat16(cosf(angle)));
  const float rot_s = __bfloat162float(__float2bfloat16(sinf(angle)));
  team_sync();

#pragma unroll 1
  for (int l = 0; l < LAYERS; ++l) {
    uint32_t* box = mail + l * MAIL_WORDS;

    // Q, K and V.
    x = weigh(x, norm_w, squares);
    gemv(reader, x, x, x, x, 3, part_a + warp * 128);
    team_sync();
    uint32_t* qkv = box + M_QKV + group * 384;
    if (tid < 24) {
      const float y = sum8<128>(part_a + tid) * rms_scale(squares);
      const int at = tid < 16 ? split * 16 + tid : tid < 20 ? 256 + split * 4 + tid - 16 : 320 + split * 4 + tid - 20;
      post(qkv + at, __float_as_uint(y));
    }
    __syncwarp();

    // Attention of four heads over 64 keys a round, with a running softmax.
    const int place = (int)places[l];
    const bool owner = place >= 0 && place < CACHE_LEN && ((place >> 6) & 15) == split;
    if (warp < 4 || (owner && warp < 6)) {
      const uint32_t* p = qkv + warp * 64 + lane;
      uint32_t u1, u2;
      while (true) {
        u1 = peek1(p);
        u2 = peek1(p + 32);
        if (u1 != 0 && u2 != 0) break;
        nap();
      }
      const float f1 = __uint_as_float(u1), f2 = __uint_as_float(u2);
      const float r1 = warp < 5 ? f1 * rot_c - f2 * rot_s : f1;
      const float r2 = warp < 5 ? f2 * rot_c + f1 * rot_s : f2;
      if (warp < 4) {
        q_rot[warp * 64 + lane] = r1;
        q_rot[warp * 64 + 32 + lane] = r2;
      } else {
        fresh[(warp - 4) * 64 + lane] = __bfloat16_as_ushort(__float2bfloat16(r1));
        fresh[(warp - 4) * 64 + 32 + lane] = __bfloat16_as_ushort(__float2bfloat16(r2));
      }
    }
    team_sync();
    {
      const int h = warp >> 1, side = warp & 1;
      float acc[8] = {}, sum = 0.f, top = -INFINITY;
#pragma unroll
      for (int c = 0; c < KEY_ROUNDS; ++c) {
        CacheRow& row = cached[c];
        if (c > 0) team_sync();
        if (owner && first_key + c * ROUND_KEYS == place) {
          const uint4* f = reinterpret_cast<const uint4*>(fresh);
          const int at = cache_at + c * ROUND_KEYS * 64;
          row.k0 = f[t];
          row.k1 = f[4 + t];
          row.v0 = f[8 + t];
          row.v1 = f[12 + t];
          *reinterpret_cast<uint4*>(keys[l] + at) = row.k0;
          *reinterpret_cast<uint4*>(keys[l] + at + 32) = row.k1;
          *reinterpret_cast<uint4*>(values[l] + at) = row.v0;
          *reinterpret_cast<uint4*>(values[l] + at + 32) = row.v1;
        }
        __syncwarp();
        v_tile[key * 8 + (t ^ ((key & 1) * 4))] = row.v0;
        v_tile[key * 8 + ((4 + t) ^ ((key & 1) * 4))] = row.v1;
        float ka[8], kb[8], mine = 0.f;
        widen(row.k0, ka);
        widen(row.k1, kb);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float4* qp = reinterpret_cast<const float4*>(q_rot + j * 64 + t * 8);
          const float4 qa = qp[0], qb = qp[1], qc = qp[8], qd = qp[9];
          const float s0 = qa.x * ka[0] + qa.y * ka[1] + qa.z * ka[2] + qa.w * ka[3];
          const float s1 = qb.x * ka[4] + qb.y * ka[5] + qb.z * ka[6] + qb.w * ka[7];
          const float s2 = qc.x * kb[0] + qc.y * kb[1] + qc.z * kb[2] + qc.w * kb[3];
          const float s3 = qd.x * kb[4] + qd.y * kb[5] + qd.z * kb[6] + qd.w * kb[7];
          const float dot = kt::quad_sum((s0 + s1) + (s2 + s3));
          if (j == t) mine = dot;
        }
        scores[t * 72 + key] = in_cache(first_key, c) ? mine * (0.125f * 1.4426950408889634f) + bias[c] : -INFINITY;
        team_sync();

        const float old_top = top;
        float s[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          s[i] = scores[h * 72 + g + 8 * i];
          top = fmaxf(top, s[i]);
        }
#pragma unroll
        for (int d = 4; d < 32; d *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
        const float ref = top == -INFINITY ? 0.f : top;
        if (c > 0) {
          const float shrink = kt::ex2(old_top - ref);
          sum *= shrink;
#pragma unroll
          for (int j = 0; j < 8; ++j) acc[j] *= shrink;
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float p = kt::ex2(s[i] - ref);
          sum += p;
          float f[8];
          const uint4 raw = v_tile[(g + 8 * i) * 8 + ((side * 4 + t) ^ ((g & 1) * 4))];
          widen(raw, f);
#pragma unroll
          for (int j = 0; j < 8; ++j) acc[j] = fmaf(p, f[j], acc[j]);
        }
      }
#pragma unroll
      for (int d = 4; d < 32; d *= 2) sum += __shfl_xor_sync(~0u, sum, d);
      const float o = reduce8<16, 8, 4>(acc, g);
      const float other = __shfl_xor_sync(~0u, o, 4);
      const int piece = (group * 4 + h) * 16 + split;
      if ((g & 1) == 0) post(box + M_PO + piece * 32 + side * 16 + t * 4 + (g >> 1), kt::pack<bf16>(o, other));
      if (side == 0 && lane < 2) post(box + M_ML + piece * 2 + lane, __float_as_uint(lane ? sum : top));
      __syncwarp();
    }

    // Each block merges 16 features of one head.
    if (warp < 2) {
      const int piece = (b >> 2) * 16 + (lane & 15), quad = tid >> 4;
      uint2 po, ml;
      while (true) {
        po = peek2(box + M_PO + piece * 32 + (b & 3) * 8 + quad * 2);
        ml = peek2(box + M_ML + piece * 2);
        if (po.x != 0 && po.y != 0 && ml.x != 0 && ml.y != 0) break;
        nap();
      }
      __syncwarp();
      const float m = __uint_as_float(ml.x);
      const float top = kt::warp_max<16>(m);
      const float f = kt::ex2(m - (top == -INFINITY ? 0.f : top));
      kt::Vec<2> pa = kt::unpack<bf16>(po.x), pb = kt::unpack<bf16>(po.y);
      float r[5] = {f * pa[0], f * pa[1], f * pb[0], f * pb[1], f * __uint_as_float(ml.y)};
#pragma unroll
      for (int i = 0; i < 5; ++i) r[i] = kt::warp_sum<16>(r[i]);
      const float inv = r[4] == 0.f ? 0.f : __fdividef(1.f, r[4]);
      const uint32_t w0 = kt::pack<bf16>(r[0] * inv, r[1] * inv), w1 = kt::pack<bf16>(r[2] * inv, r[3] * inv);
      if ((lane & 15) < 2) post(box + M_ATT + b * 8 + quad * 2 + (lane & 1), (lane & 1) ? w1 : w0);
    }
    team_sync();

    // Output projection.
    x = poll4(box + M_ATT + tid * 4);
    norm_w = early(ln2[l] + tid * 8);
    gemv(reader, x, x, x, x, 2, part_b + warp * 64);
    team_sync();
    if (warp == 0) {
      residual += sum8<64>(part_b + (lane & 15));
      const float other = __shfl_xor_sync(~0u, residual, 1);
      if (lane < 16 && (lane & 1) == 0) post(box + M_X2 + b * 8 + (lane >> 1), kt::pack<bf16>(residual, other));
    }
    team_sync();

    // Gate and up. The next layer's cache and norm load behind them.
    x = poll4(box + M_X2 + tid * 4);
    x = weigh(x, norm_w, squares);
    if (l + 1 < LAYERS) {
      norm_w = early(ln1[l + 1] + tid * 8);
      fetch_cache(cached, keys[l + 1], values[l + 1], cache_at, first_key);
    } else {
      norm_w = early(final_norm + tid * 8);
    }
    gemv(reader, x, x, x, x, 16, part_a + warp * 128);
    team_sync();
    if (warp < 2) {
      const float scale = rms_scale(squares);
      const float gate = sum8<128>(part_a + tid) * scale, up = sum8<128>(part_a + 64 + tid) * scale;
      const float y = kt::silu(gate) * up;
      const float other = __shfl_xor_sync(~0u, y, 1);
      if ((lane & 1) == 0) post(box + M_H + b * 32 + (tid >> 1), kt::pack<bf16>(y, other));
    }
    team_sync();

    // Down.
    {
      const uint32_t* p = box + M_H + tid * 4;
      uint4 h0 = peek4(p), h1 = peek4(p + 1024), h2 = peek4(p + 2048), h3 = peek4(p + 3072);
      while (true) {
        const bool r0 = ready(h0), r1 = ready(h1), r2 = ready(h2), r3 = ready(h3);
        if (r0 && r1 && r2 && r3) break;
        nap();
        if (!r0) h0 = peek4(p);
        if (!r1) h1 = peek4(p + 1024);
        if (!r2) h2 = peek4(p + 2048);
        if (!r3) h3 = peek4(p + 3072);
      }
      __syncwarp();
      gemv(reader, h0, h1, h2, h3, 8, part_b + warp * 64);
    }
    team_sync();
    if (warp == 0) {
      float y = 0.f;
#pragma unroll
      for (int w = 0; w < 8; ++w) {
        const float4 p = *reinterpret_cast<const float4*>(part_b + w * 64 + (lane & 15) * 4);
        y += (p.x + p.y) + (p.z + p.w);
      }
      residual += y;
      const float other = __shfl_xor_sync(~0u, residual, 1);
      if (lane < 16 && (lane & 1) == 0) post(box + M_X + b * 8 + (lane >> 1), kt::pack<bf16>(residual, other));
    }
    team_sync();
    x = poll4(box + M_X + tid * 4);
  }

  // Logits.
  x = weigh(x, norm_w, squares);
#pragma unroll 1
  for (int first = 0; first < head_steps; first += 16) {
    const int steps = min(16, head_steps - first);
    gemv(reader, x, x, x, x, steps, part_a + warp * 128);
    team_sync();
    if (tid < steps * 8)
      out[((first + (tid >> 3)) * 128 + b) * 8 + (tid & 7)] =
          __float2bfloat16(sum8<128>(part_a + tid) * rms_scale(squares));
    team_sync();
  }
  // Every block read the lengths before it posted anything.
  if (b == 0 && tid < LAYERS) lengths[tid][0] = places[tid] + 1;
}
