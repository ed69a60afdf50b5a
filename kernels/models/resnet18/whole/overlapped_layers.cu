/* plan
arch = "sm_90a"
requires = ["x.shape[0] == 2", "x.shape[1] == 224", "x.shape[2] == 224"]

[tune]
EARLY_WEIGHTS = [1, 0]
L2_AHEAD = [6, 3, 0, 2]

[scratch]
act = { dtype = "bfloat16", shape = [1204224] }
pooled = { dtype = "float32", shape = [1024] }
counters = { dtype = "int32", shape = [128] }

[[launch]]
kernel = "resnet"
cooperative = true
grid = [128]
block = [256]
shared = "166912"
args = [
  "x",
  "[self.conv1, self.layers[0].conv1, self.layers[0].conv2, self.layers[1].conv1, self.layers[1].conv2, self.layer2_0_conv1, self.layer2_0_conv2, self.layer2_1_conv1, self.layer2_1_conv2, self.layer3_0_conv1, self.layer3_0_conv2, self.layer3_1_conv1, self.layer3_1_conv2, self.layer4_0_conv1, self.layer4_0_conv2, self.layer4_1_conv1, self.layer4_1_conv2, self.layer2_0_downsample_0, self.layer3_0_downsample_0, self.layer4_0_downsample_0]",
  "[self.bn1, self.layers[0].bn1, self.layers[0].bn2, self.layers[1].bn1, self.layers[1].bn2, self.layer2_0_bn1, self.layer2_0_bn2, self.layer2_1_bn1, self.layer2_1_bn2, self.layer3_0_bn1, self.layer3_0_bn2, self.layer3_1_bn1, self.layer3_1_bn2, self.layer4_0_bn1, self.layer4_0_bn2, self.layer4_1_bn1, self.layer4_1_bn2, self.layer2_0_downsample_1, self.layer3_0_downsample_1, self.layer4_0_downsample_1]",
  "[self.bn1_bias, self.layers[0].bn1_bias, self.layers[0].bn2_bias, self.layers[1].bn1_bias, self.layers[1].bn2_bias, self.layer2_0_bn1_bias, self.layer2_0_bn2_bias, self.layer2_1_bn1_bias, self.layer2_1_bn2_bias, self.layer3_0_bn1_bias, self.layer3_0_bn2_bias, self.layer3_1_bn1_bias, self.layer3_1_bn2_bias, self.layer4_0_bn1_bias, self.layer4_0_bn2_bias, self.layer4_1_bn1_bias, self.layer4_1_bn2_bias, self.layer2_0_downsample_1_bias, self.layer3_0_downsample_1_bias, self.layer4_0_downsample_1_bias]",
  "[self.bn1_running_mean, self.layers[0].bn1_running_mean, self.layers[0].bn2_running_mean, self.layers[1].bn1_running_mean, self.layers[1].bn2_running_mean, self.layer2_0_bn1_running_mean, self.layer2_0_bn2_running_mean, self.layer2_1_bn1_running_mean, self.layer2_1_bn2_running_mean, self.layer3_0_bn1_running_mean, self.layer3_0_bn2_running_mean, self.layer3_1_bn1_running_mean, self.layer3_1_bn2_running_mean, self.layer4_0_bn1_running_mean, self.layer4_0_bn2_running_mean, self.layer4_1_bn1_running_mean, self.layer4_1_bn2_running_mean, self.layer2_0_downsample_1_running_mean, self.layer3_0_downsample_1_running_mean, self.layer4_0_downsample_1_running_mean]",
  "[self.bn1_running_var, self.layers[0].bn1_running_var, self.layers[0].bn2_running_var, self.layers[1].bn1_running_var, self.layers[1].bn2_running_var, self.layer2_0_bn1_running_var, self.layer2_0_bn2_running_var, self.layer2_1_bn1_running_var, self.layer2_1_bn2_running_var, self.layer3_0_bn1_running_var, self.layer3_0_bn2_running_var, self.layer3_1_bn1_running_var, self.layer3_1_bn2_running_var, self.layer4_0_bn1_running_var, self.layer4_0_bn2_running_var, self.layer4_1_bn1_running_var, self.layer4_1_bn2_running_var, self.layer2_0_downsample_1_running_var, self.layer3_0_downsample_1_running_var, self.layer4_0_downsample_1_running_var]",
  "self.fc", "self.fc_bias", "act", "pooled", "counters", "out"
]
*/
#include <kerneltui/v1/tma.cuh>
#include <cooperative_groups.h>
using kt::bf16;

#define DEV __device__ __forceinline__

constexpr int WEIGHT_BUFFER = 82944, WORK_BUFFER = 71680, NORM_BUFFER = 10240, IMAGE_ELEMS = 200704;
constexpr int SHORTCUT_OFFSET = 74240, LAST_PITCH = 9280;

// Slots 0 to 16 are the layers, and 17 to 19 the shortcuts.
using SlotTable = kerneltui::PointerTable<const __nv_bfloat16, 20>;

// Layer 0 is the stem; layers 1 to 16 are the 3x3 convolutions.
DEV bool is_strided(int l) { return l == 5 || l == 9 || l == 13; }
DEV int layer_groups(int l) { return l < 5 ? 1 : l < 9 ? 4 : l < 13 ? 16 : l == 13 ? 32 : 64; }
DEV int layer_outputs(int l) { return l < 5 ? 64 : l < 9 ? 128 : l < 13 ? 256 : 512; }
DEV int layer_inputs(int l) { return l < 6 ? 64 : l < 10 ? 128 : l < 14 ? 256 : 512; }
DEV int block_channels(int l) { return l < 5 ? 64 : l < 9 ? 32 : l < 14 ? 16 : 8; }
DEV int first_channel(int l, int b) { return (b & (layer_groups(l) - 1)) * block_channels(l); }
DEV int shortcut_slot(int l) { return 17 + (l - 5) / 4; }

DEV uint4 ldg16(const void* p) {
  uint4 v;
  asm volatile("ld.global.cg.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p) : "memory");
  return v;
}
DEV uint2 ldg8(const void* p) {
  uint2 v;
  asm volatile("ld.global.cg.v2.u32 {%0,%1}, [%2];" : "=r"(v.x), "=r"(v.y) : "l"(p) : "memory");
  return v;
}
DEV uint32_t ldg4(const void* p) {
  uint32_t v;
  asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(v) : "l"(p) : "memory");
  return v;
}
DEV float4 ldgf4(const float* p) {
  const uint4 v = ldg16(p);
  return make_float4(__uint_as_float(v.x), __uint_as_float(v.y), __uint_as_float(v.z), __uint_as_float(v.w));
}
DEV float2 ldgf2(const float* p) {
  const uint2 v = ldg8(p);
  return make_float2(__uint_as_float(v.x), __uint_as_float(v.y));
}
DEV float lo_half(uint32_t v) { return __uint_as_float(v << 16); }
DEV float hi_half(uint32_t v) { return __uint_as_float(v & 0xffff0000u); }
DEV uint32_t max_pair(uint32_t a, uint32_t b) {
  uint32_t r;
  asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
  return r;
}
DEV void load_two_matrices(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
               : "=r"(to[0]), "=r"(to[1]) : "r"(kt::shared_address(row)) : "memory");
}
DEV void prefetch_l2(const void* p, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(p), "r"(bytes) : "memory");
}
DEV void spread(uint32_t* to, const uint4 v) { to[0] = v.x; to[1] = v.y; to[2] = v.z; to[3] = v.w; }

struct Ctx {
  char* wbuf;
  char* work;
  kt::Mbarrier* full;
  const SlotTable* weights;
  float* sb;  // Shared: 64 scales and 64 shifts for each slot.
  const char* fc;
  int* counter;
  int b;
};

// Barrier among the 64 blocks of one image.
DEV void image_arrive(const Ctx& c) {
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.s32 [%0], %1;" ::"l"(c.counter), "r"(1) : "memory");
  __syncwarp();
}
DEV void image_wait(const Ctx& c, int layers_done) {
  if (threadIdx.x == 0 && layers_done > 0) {
    int v;
    do {
      asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(v) : "l"(c.counter) : "memory");
    } while (v < 64 * layers_done);
  }
  __syncthreads();
}

DEV const char* weight_data(const Ctx& c, int slot) {
  const bf16* p = (*c.weights)[slot];
  return (const char*)p;
}

// Called in layer l, once its weights are in registers. Pairs of filters land padded, for ldmatrix.
DEV void fetch_next(const Ctx& c, int l) {
  const int warp = __shfl_sync(0xffffffffu, (int)(threadIdx.x >> 5), 0);
  if ((threadIdx.x & 31) == 0 && l < 16) {
    const int n = l + 1, cin = layer_inputs(n), first = first_channel(n, c.b);
    const char* from = weight_data(c, n) + first * 18 * cin;
    if (n >= 14) {
      c.full->arrive_expect_tx(9216);
      kt::cp_async_bulk(c.wbuf + warp * LAST_PITCH, from + warp * 9216, 9216, *c.full);
    } else {
      const int count = block_channels(n) >> 4;
      const bool strided = is_strided(n);
      c.full->arrive_expect_tx(count * cin * (strided ? 40 : 36));
#pragma unroll 1
      for (int i = 0; i < count; i++) {
        const int p = warp + 8 * i;
        kt::cp_async_bulk(c.wbuf + p * (36 * cin + 16), from + p * 36 * cin, 36 * cin, *c.full);
        if (strided)
          kt::cp_async_bulk(c.wbuf + SHORTCUT_OFFSET + p * (4 * cin + 16),
                            weight_data(c, shortcut_slot(n)) + (first + 2 * p) * 2 * cin, 4 * cin, *c.full);
      }
    }
    if (L2_AHEAD) {
      const int id = blockIdx.x, ahead = l + L2_AHEAD - 7 + warp;
      if ((warp == 7 || l == 0) && ahead >= 2 && ahead <= 16) {
        const int share = (layer_outputs(ahead) * layer_inputs(ahead)) >> 6;
        prefetch_l2(weight_data(c, ahead) + id * 9 * share, 9 * share);
        if (is_strided(ahead)) prefetch_l2(weight_data(c, shortcut_slot(ahead)) + id * share, share);
      }
      if (l == 14 && warp == 6) prefetch_l2(c.fc + id * 8000, 8000);
    }
  }
  __syncwarp();
}

DEV uint32_t load_pair(const bf16* p) { return __ldg((const unsigned int*)p); }

DEV void stem(const Ctx& c, const bf16* x, bf16* dst, const SlotTable& gammas, const SlotTable& betas,
              const SlotTable& means, const SlotTable& vars) {
  const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5, g = lane >> 2, t = lane & 3;
  const int ty = c.b >> 3, tx = c.b & 7, mh = warp & 1;
#pragma unroll
  for (int it = 0; it < 4; it++) {
    const int i = tid + 256 * it;
    if (i < 35 * 27) {
      const int iy = 28 * ty - 5 + i / 27, e = 84 * tx - 16 + 4 * (i % 27);
      const bool ok = (unsigned)iy < 224u && (unsigned)e < 672u;
      kt::cp_async<8>(c.work + i * 8, x + (ok ? iy * 672 + e : 0), ok);
    }
  }
  kt::cp_async_commit_group();

  // Each filter row of 21 values gets a leading zero.
  const unsigned short* raw = (const unsigned short*)weight_data(c, 0) + warp * 8 * 147;
  unsigned short taps[5][8];
#pragma unroll
  for (int j = 0; j < 5; j++) {
    const int k = lane + 32 * j, ky = k / 22, i = k % 22;
    const int off = (ky < 7 && i > 0) ? ky * 21 + i - 1 : 0;
#pragma unroll
    for (int r = 0; r < 8; r++) taps[j][r] = __ldg(raw + r * 147 + off);
  }

  // Every batch norm, for this block's channels.
  uint32_t stats[3][4];
#pragma unroll
  for (int i = 0; i < 3; i++) {
    const int slot = min(warp + 8 * i, 19), l = slot < 17 ? slot : 5 + 4 * (slot - 17);
    const int ch = first_channel(l, c.b) + ((2 * lane) & (block_channels(l) - 1));
    stats[i][0] = load_pair(gammas[slot] + ch);
    stats[i][1] = load_pair(betas[slot] + ch);
    stats[i][2] = load_pair(means[slot] + ch);
    stats[i][3] = load_pair(vars[slot] + ch);
  }

  unsigned short* filters = (unsigned short*)(c.work + 43008);
#pragma unroll
  for (int j = 0; j < 5; j++) {
    const int k = lane + 32 * j;
    const bool used = k < 154 && k % 22 > 0;
#pragma unroll
    for (int r = 0; r < 8; r++) {
      const int row = (warp >> 1) * 16 + (r & 1) * 8 + (warp & 1) * 4 + (r >> 1);
      filters[row * 168 + k] = used ? taps[j][r] : (unsigned short)0;
    }
  }
#pragma unroll
  for (int i = 0; i < 3; i++) {
    const int slot = warp + 8 * i;
    const float s0 = lo_half(stats[i][0]) * rsqrtf(lo_half(stats[i][3]) + 1e-5f);
    const float s1 = hi_half(stats[i][0]) * rsqrtf(hi_half(stats[i][3]) + 1e-5f);
    const float b0 = lo_half(stats[i][1]) - lo_half(stats[i][2]) * s0;
    const float b1 = hi_half(stats[i][1]) - hi_half(stats[i][2]) * s1;
    if (slot < 20) {
      *(float2*)(c.sb + slot * 128 + 2 * lane) = make_float2(s0, s1);
      *(float2*)(c.sb + slot * 128 + 64 + 2 * lane) = make_float2(b0, b1);
    }
  }
  kt::cp_async_wait_group<0>();
  __syncthreads();

  uint32_t w[20][4];
#pragma unroll
  for (int q = 0; q < 20; q++)
    kt::ldmatrix_x4(w[q], filters + (mh * 32 + q / 10 * 16 + (lane & 15)) * 168 + q % 10 * 16 + (lane >> 4) * 8);
  float2 sc[2], bi[2];
#pragma unroll
  for (int m = 0; m < 2; m++) {
    sc[m] = *(const float2*)(c.sb + mh * 32 + m * 16 + 2 * g);
    bi[m] = *(const float2*)(c.sb + 64 + mh * 32 + m * 16 + 2 * g);
  }
  fetch_next(c, 0);

  const uint32_t* in = (const uint32_t*)c.work;
  uint32_t* conv = (uint32_t*)(c.work + 8192);
#pragma unroll 1
  for (int cy = warp >> 1; cy < 15; cy += 4) {
    float acc[2][2][4] = {};
#pragma unroll
    for (int ks = 0; ks < 10; ks++) {
#pragma unroll
      for (int n = 0; n < 2; n++) {
        uint32_t f[2];
#pragma unroll
        for (int h = 0; h < 2; h++) {
          const int wd = 8 * ks + 4 * h + t, ky = wd / 11, j = wd % 11;
          const int off = wd < 77 ? ky * 54 + j : 0;
          const uint32_t mask = wd >= 77 ? 0u : j == 0 ? 0xffff0000u : 0xffffffffu;
          f[h] = in[cy * 108 + 3 * min(8 * n + g, 14) + off] & mask;
        }
        kt::mma_sync<bf16>(acc[0][n], w[ks], f);
        kt::mma_sync<bf16>(acc[1][n], w[10 + ks], f);
      }
    }
#pragma unroll
    for (int m = 0; m < 2; m++) {
#pragma unroll
      for (int n = 0; n < 2; n++) {
#pragma unroll
        for (int e = 0; e < 2; e++) {
          const int cx = 8 * n + 2 * t + e;
          const bool outside = (ty == 0 && cy == 0) || (tx == 0 && cx == 0);
          const uint32_t v = kt::pack<bf16>(kt::relu(fmaf(acc[m][n][e], sc[m].x, bi[m].x)),
                                            kt::relu(fmaf(acc[m][n][2 + e], sc[m].y, bi[m].y)));
          conv[(cy * 16 + cx) * 36 + mh * 16 + m * 8 + g] = outside ? 0u : v;
        }
      }
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int i = tid; i < 392; i += 256) {
    const int p = i >> 3, q = i & 7, r = p / 7, n = p % 7;
    const uint32_t* from = conv + (2 * r * 16 + 2 * n) * 36 + q * 4;
    uint4 m = *(const uint4*)from;
#pragma unroll
    for (int k = 1; k < 9; k++) {
      const uint4 v = *(const uint4*)(from + (k / 3 * 16 + k % 3) * 36);
      m.x = max_pair(m.x, v.x);
      m.y = max_pair(m.y, v.y);
      m.z = max_pair(m.z, v.z);
      m.w = max_pair(m.w, v.w);
    }
    *(uint4*)(dst + ((7 * ty + r) * 56 + 7 * tx + n) * 64 + q * 8) = m;
  }
}

template <int PARTS, int STEP>
DEV float4 sum_parts(const float* from) {
  float4 s = *(const float4*)from;
#pragma unroll
  for (int k = 1; k < PARTS; k++) {
    const float4 v = *(const float4*)(from + k * STEP);
    s.x += v.x; s.y += v.y; s.z += v.z; s.w += v.w;
  }
  return s;
}

// A block makes ROWS x 7 pixels of 16 * MT channels. `side` is the residual, or with S == 2 the shortcut's output.
template <int CIN, int HOUT, int S, int MT, int ROWS>
DEV void conv3(const Ctx& c, int l, const bf16* src, bf16* dst, bf16* side, bool add) {
  constexpr int COUT = CIN * S, HIN = HOUT * S, KS = 8 / MT, CPW = CIN / 16 / KS, TAPS = S == 2 ? 10 : 9;
  constexpr int CH = 16 * MT, GROUPS = COUT / CH, TX = HOUT / 7;
  constexpr int IH = (ROWS - 1) * S + 3, IW = 6 * S + 3, PS = CIN * 2 + 16, PIECES = CIN / 8;
  constexpr int P = CH + 4, PART = ROWS * 8 * P, Q = CH / 4, ITEMS = (ROWS * 7 * Q + 255) / 256;
  static_assert(IH * IW * PS <= WORK_BUFFER && S * KS * PART * 4 <= WORK_BUFFER, "work buffer");
  const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5, g = lane >> 2, t = lane & 3;
  const int mt = warp % MT, ks = warp / MT;
  const int grp = c.b % GROUPS, tile = c.b / GROUPS, y0 = tile / TX * ROWS, x0 = tile % TX * 7;
  const int quad = tid % Q, ch = grp * CH + quad * 4;

  const float4 sc = *(const float4*)(c.sb + l * 128 + quad * 4), bi = *(const float4*)(c.sb + l * 128 + 64 + quad * 4);
  float4 dsc = make_float4(0.f, 0.f, 0.f, 0.f), dbi = dsc;
  if constexpr (S == 2) {
    dsc = *(const float4*)(c.sb + shortcut_slot(l) * 128 + quad * 4);
    dbi = *(const float4*)(c.sb + shortcut_slot(l) * 128 + 64 + quad * 4);
  }
  int goff[ITEMS], soff[ITEMS];
#pragma unroll
  for (int it = 0; it < ITEMS; it++) {
    const int p = (tid + 256 * it) / Q, r = p / 7, n = p % 7;
    goff[it] = (r < ROWS && y0 + r < HOUT) ? ((y0 + r) * HOUT + x0 + n) * COUT + ch : -1;
    soff[it] = (r * 8 + n) * P + quad * 4;
  }

  c.full->wait(l - 1);
  uint32_t w[CPW * TAPS][4];
#pragma unroll
  for (int k = 0; k < CPW; k++) {
    // Fragment rows g and g + 8 are channels 2g and 2g + 1.
    const int duo = mt * 8 + (lane & 7), second = (lane >> 3) & 1;
    const char* at = c.wbuf + (ks * CPW + k) * 32 + (lane >> 4) * 16;
#pragma unroll
    for (int tap = 0; tap < 9; tap++)
      kt::ldmatrix_x4(w[k * TAPS + tap], at + duo * (36 * CIN + 16) + (second * 9 + tap) * 2 * CIN);
    if constexpr (S == 2)
      kt::ldmatrix_x4(w[k * TAPS + 9], at + SHORTCUT_OFFSET + duo * (4 * CIN + 16) + second * 2 * CIN);
  }
  image_wait(c, l - 1);

#pragma unroll 1
  for (int j = tid; j < IW * PIECES; j += 256) {
    const int col = j / PIECES, piece = j % PIECES, ix = x0 * S - 1 + col;
    const int pos = S == 2 ? (col & 1) * 8 + (col >> 1) : col;
    char* to = c.work + pos * PS + piece * 16;
    const int base = ((y0 * S - 1) * HIN + ix) * CIN + piece * 8;
    const bool col_ok = (unsigned)ix < (unsigned)HIN;
#pragma unroll
    for (int r = 0; r < IH; r++) {
      const bool ok = col_ok && (unsigned)(y0 * S - 1 + r) < (unsigned)HIN;
      kt::cp_async<16>(to + r * IW * PS, src + (ok ? base + r * HIN * CIN : 0), ok);
    }
  }
  kt::cp_async_commit_group();
  uint2 res[ITEMS];
#pragma unroll
  for (int it = 0; it < ITEMS; it++) {
    res[it] = make_uint2(0u, 0u);
    if (S == 1 && add && goff[it] >= 0) res[it] = ldg8(side + goff[it]);
  }
  if (EARLY_WEIGHTS) fetch_next(c, l);
  kt::cp_async_wait_group<0>();
  __syncthreads();
  if (!EARLY_WEIGHTS) fetch_next(c, l);

  float acc[ROWS][4] = {};
  float accd[ROWS][4] = {};
  const char* from = c.work + min(lane & 7, 6) * PS + ks * CPW * 32 + ((lane >> 3) & (2 * CPW - 1)) * 16;
#pragma unroll
  for (int kx = 0; kx < 3; kx++) {
    const int pos = S == 2 ? (kx & 1) * 8 + (kx >> 1) : kx;
    uint32_t f[IH][2 * CPW];
#pragma unroll
    for (int r = 0; r < IH; r++) {
      if constexpr (CPW == 2) kt::ldmatrix_x4(f[r], from + (r * IW + pos) * PS);
      else load_two_matrices(f[r], from + (r * IW + pos) * PS);
    }
#pragma unroll
    for (int k = 0; k < CPW; k++) {
#pragma unroll
      for (int ky = 0; ky < 3; ky++) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) kt::mma_sync<bf16>(acc[r], w[k * TAPS + ky * 3 + kx], &f[r * S + ky][2 * k]);
      }
      if constexpr (S == 2) {
        if (kx == 1) {
#pragma unroll
          for (int r = 0; r < ROWS; r++) kt::mma_sync<bf16>(accd[r], w[k * TAPS + 9], &f[r * S + 1][2 * k]);
        }
      }
    }
  }
  __syncthreads();

  float* red = (float*)c.work;
  float* mine = red + ks * PART + 2 * t * P + mt * 16 + 2 * g;
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
#pragma unroll
    for (int e = 0; e < 2; e++) {
      *(float2*)(mine + (r * 8 + e) * P) = make_float2(acc[r][e], acc[r][2 + e]);
      if constexpr (S == 2) *(float2*)(mine + KS * PART + (r * 8 + e) * P) = make_float2(accd[r][e], accd[r][2 + e]);
    }
  }
  __syncthreads();
#pragma unroll
  for (int it = 0; it < ITEMS; it++) {
    if (goff[it] >= 0) {
      const float4 s = sum_parts<KS, PART>(red + soff[it]);
      uint2 o;
      o.x = kt::pack<bf16>(kt::relu(fmaf(s.x, sc.x, bi.x) + lo_half(res[it].x)),
                           kt::relu(fmaf(s.y, sc.y, bi.y) + hi_half(res[it].x)));
      o.y = kt::pack<bf16>(kt::relu(fmaf(s.z, sc.z, bi.z) + lo_half(res[it].y)),
                           kt::relu(fmaf(s.w, sc.w, bi.w) + hi_half(res[it].y)));
      *(uint2*)(dst + goff[it]) = o;
      if constexpr (S == 2) {
        const float4 d = sum_parts<KS, PART>(red + KS * PART + soff[it]);
        o.x = kt::pack<bf16>(fmaf(d.x, dsc.x, dbi.x), fmaf(d.y, dsc.y, dbi.y));
        o.y = kt::pack<bf16>(fmaf(d.z, dsc.z, dbi.z), fmaf(d.w, dsc.w, dbi.w));
        *(uint2*)(side + goff[it]) = o;
      }
    }
  }
  image_arrive(c);
}

// 7 x 7 x 512: a block makes 8 channels, and the horizontal taps are shifted after the products.
DEV void conv_last(const Ctx& c, int l, const bf16* src, bf16* dst, const bf16* side, bool add, float* pooled) {
  const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5, g = lane >> 2, t = lane & 3;
  const int ch = c.b * 8 + 2 * t, goff = (warp * 7 + g) * 512 + ch;
  const bool valid = warp < 7 && g < 7;
  const float2 sc = *(const float2*)(c.sb + l * 128 + 2 * t), bi = *(const float2*)(c.sb + l * 128 + 64 + 2 * t);

  c.full->wait(l - 1);
  uint32_t w[18][4];
#pragma unroll
  for (int q = 0; q < 18; q++)
    spread(w[q], *(const uint4*)(c.wbuf + g * LAST_PITCH + q % 9 * 1024 + warp * 128 + q / 9 * 64 + t * 16));
  image_wait(c, l - 1);

  uint32_t in[2][10][4] = {};
#pragma unroll
  for (int h = 0; h < 2; h++) {
#pragma unroll
    for (int r = 0; r < 7; r++) {
      uint4 v = make_uint4(0u, 0u, 0u, 0u);
      if (g < 7) v = ldg16(src + (r * 7 + g) * 512 + warp * 64 + h * 32 + t * 8);
      spread(in[h][r + 1], v);
    }
  }
  uint32_t res = 0u;
  if (add && valid) res = ldg4(side + goff);
  __syncwarp();

  float acc[3][4][4] = {};
#pragma unroll
  for (int h = 0; h < 2; h++) {
    if (h == (EARLY_WEIGHTS ? 0 : 1)) fetch_next(c, l);
#pragma unroll
    for (int s = 0; s < 2; s++) {
#pragma unroll
      for (int r = 0; r < 6; r++) {
        const uint32_t a[4] = {in[h][r][2 * s], in[h][r + 4][2 * s], in[h][r][2 * s + 1], in[h][r + 4][2 * s + 1]};
#pragma unroll
        for (int ky = 0; ky < 3; ky++) {
          const int m = r - ky;
          if (m >= 0 && m < 4) {
#pragma unroll
            for (int kx = 0; kx < 3; kx++) kt::mma_sync<bf16>(acc[kx][m & 3], a, &w[h * 9 + ky * 3 + kx][2 * s]);
          }
        }
      }
    }
  }

  float2* red = (float2*)c.work;
#pragma unroll
  for (int r = 0; r < 7; r++) {
    float v[2];
#pragma unroll
    for (int e = 0; e < 2; e++) {
      const int m = r & 3, i = (r >> 2) * 2 + e;
      v[e] = acc[1][m][i] + __shfl_sync(0xffffffffu, acc[0][m][i], (lane + 28) & 31) +
             __shfl_sync(0xffffffffu, acc[2][m][i], (lane + 4) & 31);
    }
    red[(warp * 7 + r) * 32 + lane] = make_float2(v[0], v[1]);
  }
  __syncthreads();
  float v0 = 0.f, v1 = 0.f;
  if (valid) {
#pragma unroll
    for (int k = 0; k < 8; k++) {
      const float2 p = red[k * 224 + tid];
      v0 += p.x;
      v1 += p.y;
    }
    v0 = kt::relu(fmaf(v0, sc.x, bi.x) + lo_half(res));
    v1 = kt::relu(fmaf(v1, sc.y, bi.y) + hi_half(res));
    if (l < 16) *(uint32_t*)(dst + goff) = kt::pack<bf16>(v0, v1);
  }
  if (l == 16) {
    float* rows = (float*)(c.work + 16384);
#pragma unroll
    for (int d = 4; d < 32; d *= 2) {
      v0 += __shfl_xor_sync(0xffffffffu, v0, d);
      v1 += __shfl_xor_sync(0xffffffffu, v1, d);
    }
    if (g == 0) *(float2*)(rows + warp * 8 + 2 * t) = make_float2(v0, v1);
    __syncthreads();
    if (tid < 8) {
      float s = 0.f;
#pragma unroll
      for (int r = 0; r < 7; r++) s += rows[r * 8 + tid];
      pooled[c.b * 8 + tid] = s * (1.f / 49.f);
    }
  }
  image_arrive(c);
}

DEV void classify(const Ctx& c, const bf16* fc, const bf16* fc_bias, const float* pooled, bf16* out) {
  const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  const int first = c.b * 16 + warp * 2, o = min(first, 998);
  uint4 w[2][2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
#pragma unroll
    for (int h = 0; h < 2; h++) w[i][h] = ldg16(fc + (o + i) * 512 + h * 256 + lane * 8);
  }
  const uint32_t bias = ldg4(fc_bias + o);
  image_wait(c, 16);
  float4 p[2][2];
#pragma unroll
  for (int h = 0; h < 2; h++) {
    p[h][0] = ldgf4(pooled + h * 256 + lane * 8);
    p[h][1] = ldgf4(pooled + h * 256 + lane * 8 + 4);
  }
  float s[2] = {0.f, 0.f};
#pragma unroll
  for (int i = 0; i < 2; i++) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const uint4 v = w[i][h];
      const float4 a = p[h][0], b = p[h][1];
      s[i] += lo_half(v.x) * a.x + hi_half(v.x) * a.y + lo_half(v.y) * a.z + hi_half(v.y) * a.w +
              lo_half(v.z) * b.x + hi_half(v.z) * b.y + lo_half(v.w) * b.z + hi_half(v.w) * b.w;
    }
    s[i] = kt::warp_sum(s[i]);
  }
  if (lane == 0 && first < 1000) *(uint32_t*)(out + first) = kt::pack<bf16>(s[0] + lo_half(bias), s[1] + hi_half(bias));
}

__global__ void __launch_bounds__(256, 1)
resnet(const bf16* x,
       const __grid_constant__ kerneltui::PointerTable<const __nv_bfloat16, 20> weights,
       const __grid_constant__ kerneltui::PointerTable<const __nv_bfloat16, 20> gammas,
       const __grid_constant__ kerneltui::PointerTable<const __nv_bfloat16, 20> betas,
       const __grid_constant__ kerneltui::PointerTable<const __nv_bfloat16, 20> means,
       const __grid_constant__ kerneltui::PointerTable<const __nv_bfloat16, 20> vars,
       const bf16* fc, const bf16* fc_bias,
       bf16* act, float* pooled, int* counters, bf16* out) {
  char* smem = kt::dynamic_shared<char>();
  const int img = blockIdx.x & 1;
  Ctx c;
  c.wbuf = smem;
  c.work = smem + WEIGHT_BUFFER;
  c.full = (kt::Mbarrier*)(smem + WEIGHT_BUFFER + WORK_BUFFER + NORM_BUFFER);
  c.weights = &weights;
  c.sb = (float*)(smem + WEIGHT_BUFFER + WORK_BUFFER);
  c.fc = (const char*)fc;
  c.counter = counters + img * 64;
  c.b = blockIdx.x >> 1;
  bf16* trunk = act + img * 3 * IMAGE_ELEMS;
  bf16* mid = trunk + IMAGE_ELEMS;
  bf16* shortcut = mid + IMAGE_ELEMS;

  if (threadIdx.x == 224) {
    c.full->init(8);
    kt::fence_proxy_async();
  }
  if (c.b == 0 && threadIdx.x < 32) c.counter[threadIdx.x] = 0;
  __syncwarp();

  stem(c, x + img * (224 * 672), trunk, gammas, betas, means, vars);
  cooperative_groups::this_grid().sync();

#pragma unroll 1
  for (int l = 1; l <= 4; l++) {
    const bool odd = l & 1;
    conv3<64, 56, 1, 4, 7>(c, l, odd ? trunk : mid, odd ? mid : trunk, trunk, !odd);
  }
  conv3<64, 28, 2, 2, 7>(c, 5, trunk, mid, shortcut, false);
#pragma unroll 1
  for (int l = 6; l <= 8; l++) {
    const bool odd = l & 1;
    conv3<128, 28, 1, 2, 7>(c, l, odd ? trunk : mid, odd ? mid : trunk, l == 6 ? shortcut : trunk, !odd);
  }
  conv3<128, 14, 2, 1, 7>(c, 9, trunk, mid, shortcut, false);
#pragma unroll 1
  for (int l = 10; l <= 12; l++) {
    const bool odd = l & 1;
    conv3<256, 14, 1, 1, 7>(c, l, odd ? trunk : mid, odd ? mid : trunk, l == 10 ? shortcut : trunk, !odd);
  }
  conv3<256, 7, 2, 1, 4>(c, 13, trunk, mid, shortcut, false);
#pragma unroll 1
  for (int l = 14; l <= 16; l++) {
    const bool odd = l & 1;
    conv_last(c, l, odd ? trunk : mid, odd ? mid : trunk, l == 14 ? shortcut : trunk, !odd, pooled + img * 512);
  }
  classify(c, fc, fc_bias, pooled + img * 512, out + img * 1000);
}
