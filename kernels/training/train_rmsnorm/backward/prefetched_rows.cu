/* plan
requires = ["x.shape[1] == 4096", "STAGES * PER_SM <= 12"]

[tune]
T_FEW = [512, 256]
T_MID = [256, 512, 128]
T_BIG = [512, 256]
T_SUM = [512, 256, 1024]
PER_SM = [1, 2]
STAGES = [4, 3, 2, 6]

[define]
EPSILON = "self.eps"
COLS = "x.shape[1]"
PARTS = "SM_COUNT * PER_SM"
FEW = "4"
MID = "768"

[scratch]
partial = { dtype = "float32", shape = ["PARTS", "COLS"] }
scales = { dtype = "float32", shape = ["MID"] }

[[launch]]
kernel = "few_rows"
when = "x.shape[0] <= FEW"
grid = ["x.shape[0] + COLS // T_FEW"]
block = ["T_FEW"]
args = ["x", "gradient", "self.weight", "out[0]", "out[1]", "x.shape[0]"]

[[launch]]
kernel = "mid_rows"
when = "x.shape[0] > FEW and x.shape[0] <= MID"
grid = ["x.shape[0]"]
block = ["T_MID"]
args = ["x", "gradient", "self.weight", "out[0]", "scales"]

[[launch]]
kernel = "mid_columns"
when = "x.shape[0] > FEW and x.shape[0] <= MID"
grid = ["COLS // 32"]
block = ["T_SUM"]
args = ["x", "gradient", "scales", "out[1]", "x.shape[0]"]

[[launch]]
kernel = "big_rows"
when = "x.shape[0] > MID"
grid = ["PARTS"]
block = ["T_BIG"]
shared = "STAGES * COLS * 4"
args = ["x", "gradient", "self.weight", "out[0]", "partial", "x.shape[0]"]

[[launch]]
kernel = "big_columns"
when = "x.shape[0] > MID"
grid = ["COLS // 32"]
block = ["T_SUM"]
args = ["partial", "out[1]"]
*/
#include <kerneltui/v1/vec.cuh>

using kt::bf16;
using V8 = kt::Vec<8>;
constexpr int VECS = COLS / 8;

__device__ __forceinline__ V8 widen(uint4 bits) {
  const uint32_t words[4] = {bits.x, bits.y, bits.z, bits.w};
  V8 v;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    auto p = kt::unpack<bf16>(words[i]);
    v[2 * i] = p[0];
    v[2 * i + 1] = p[1];
  }
  return v;
}

__device__ __forceinline__ kt::Vec<2> rounded(float a, float b) {
  return kt::unpack<bf16>(kt::pack<bf16>(a, b));
}

__device__ __forceinline__ float scale_of(float squares) {
  return rsqrtf(fmaf(squares, 1.f / COLS, float(EPSILON)));
}

// Writes a row's input gradient and returns its rsqrt. Has one barrier.
template <int T, int H>
__device__ __forceinline__ float finish_row(V8 (&xv)[H], V8 (&gv)[H], V8 (&wv)[H], float* red, bf16* dx) {
  constexpr int W = T / 32;
  const int t = threadIdx.x, lane = t & 31;
  V8 gw[H];
  float s[2] = {0.f, 0.f}, d[2] = {0.f, 0.f};
#pragma unroll
  for (int h = 0; h < H; ++h) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      gw[h][i] = gv[h][i] * wv[h][i];
      s[i & 1] = fmaf(xv[h][i], xv[h][i], s[i & 1]);
      d[i & 1] = fmaf(gw[h][i], xv[h][i], d[i & 1]);
    }
  }
  // The low half warp sums the squares, the high half the dot product.
  const float ss = s[0] + s[1], dd = d[0] + d[1];
  const bool high = lane >= 16;
  float v = (high ? dd : ss) + __shfl_xor_sync(0xffffffffu, high ? ss : dd, 16);
  v = kt::warp_sum<16>(v);
  if ((lane & 15) == 0) red[(lane >> 4) * W + (t >> 5)] = v;
  __syncthreads();
  float squares = 0.f, dot = 0.f;
#pragma unroll
  for (int i = 0; i < W / 4; ++i) {
    const float4 a = reinterpret_cast<const float4*>(red)[i];
    const float4 b = reinterpret_cast<const float4*>(red + W)[i];
    squares += (a.x + a.y) + (a.z + a.w);
    dot += (b.x + b.y) + (b.z + b.w);
  }
  const float r = scale_of(squares);
  const float c = (dot * (-1.f / COLS) * r) * (r * r);
#pragma unroll
  for (int h = 0; h < H; ++h) {
    V8 o;
#pragma unroll
    for (int i = 0; i < 8; ++i) o[i] = fmaf(gw[h][i], r, c * xv[h][i]);
    kt::store(dx + (h * T + t) * 8, o);
  }
  return r;
}

template <int T>
__device__ __forceinline__ float one_row(const uint4* x, const uint4* g, const uint4* w, bf16* dx, int row, float* red) {
  constexpr int H = VECS / T;
  uint4 xb[H], gb[H], wb[H];
#pragma unroll
  for (int h = 0; h < H; ++h) {
    const int at = h * T + threadIdx.x;
    xb[h] = x[row * VECS + at];
    gb[h] = g[row * VECS + at];
    wb[h] = w[at];
  }
  V8 xv[H], gv[H], wv[H];
#pragma unroll
  for (int h = 0; h < H; ++h) {
    xv[h] = widen(xb[h]);
    gv[h] = widen(gb[h]);
    wv[h] = widen(wb[h]);
  }
  return finish_row<T, H>(xv, gv, wv, red, dx + row * COLS);
}

// The first blocks make the weight gradient; the others take a row each.
__global__ void __launch_bounds__(T_FEW)
few_rows(const bf16* x, const bf16* g, const uint4* w, bf16* dx, bf16* dw, int rows) {
  constexpr int W = T_FEW / 32, H = VECS / T_FEW, FIRST = COLS / T_FEW;
  __shared__ __align__(16) float red[FEW * W];
  const uint4* x4 = reinterpret_cast<const uint4*>(x);
  const int t = threadIdx.x, lane = t & 31, b = blockIdx.x;
  if (b >= FIRST) {
    one_row<T_FEW>(x4, reinterpret_cast<const uint4*>(g), w, dx, b - FIRST, red);
    return;
  }
  const int col = b * T_FEW + t;
  uint4 xb[FEW][H];
  bf16 xc[FEW], gc[FEW];
#pragma unroll
  for (int r = 0; r < FEW; ++r) {
    const int row = r < rows ? r : rows - 1;
#pragma unroll
    for (int h = 0; h < H; ++h) xb[r][h] = x4[row * VECS + h * T_FEW + t];
    gc[r] = g[row * COLS + col];
    xc[r] = x[row * COLS + col];
  }
  float s[FEW];
#pragma unroll
  for (int r = 0; r < FEW; ++r) {
    s[r] = 0.f;
#pragma unroll
    for (int h = 0; h < H; ++h) {
      V8 v = widen(xb[r][h]);
#pragma unroll
      for (int i = 0; i < 8; ++i) s[r] = fmaf(v[i], v[i], s[r]);
    }
  }
  // Each eight lanes end up with one of the four rows.
  const bool high = (lane & 16) != 0, odd = (lane & 8) != 0;
  const float p = (high ? s[2] : s[0]) + __shfl_xor_sync(0xffffffffu, high ? s[0] : s[2], 16);
  const float q = (high ? s[3] : s[1]) + __shfl_xor_sync(0xffffffffu, high ? s[1] : s[3], 16);
  float v = (odd ? q : p) + __shfl_xor_sync(0xffffffffu, odd ? p : q, 8);
  v = kt::warp_sum<8>(v);
  if ((lane & 7) == 0) red[(lane >> 3) * W + (t >> 5)] = v;
  __syncthreads();
  float squares = 0.f;
#pragma unroll
  for (int i = 0; i < W / 4; ++i) {
    const float4 a = reinterpret_cast<const float4*>(red + (lane >> 3) * W)[i];
    squares += (a.x + a.y) + (a.z + a.w);
  }
  const float mine = scale_of(squares);
  float acc = 0.f;
#pragma unroll
  for (int r = 0; r < FEW; ++r) {
    const float scale = __shfl_sync(0xffffffffu, mine, 8 * r);
    auto n = rounded(__bfloat162float(xc[r]) * scale, 0.f);
    const float next = fmaf(__bfloat162float(gc[r]), n[0], acc);
    acc = r < rows ? next : acc;
  }
  dw[col] = __float2bfloat16(acc);
}

__global__ void __launch_bounds__(T_MID)
mid_rows(const uint4* __restrict__ x, const uint4* __restrict__ g, const uint4* __restrict__ w,
         bf16* __restrict__ dx, float* __restrict__ scales) {
  __shared__ __align__(16) float red[2 * (T_MID / 32)];
  const float r = one_row<T_MID>(x, g, w, dx, blockIdx.x, red);
  if (threadIdx.x == 0) scales[blockIdx.x] = r;
}

// A block sums 32 columns; a thread holds the four from 4 * (lane % 8) on.
__device__ __forceinline__ void finish_columns(float (&a)[4], bf16* dw) {
  constexpr int W = T_SUM / 32;
  __shared__ float sums[W * 32];
  const int t = threadIdx.x, lane = t & 31;
  const bool high = (lane & 16) != 0, odd = (lane & 8) != 0;
  const float p = (high ? a[2] : a[0]) + __shfl_xor_sync(0xffffffffu, high ? a[0] : a[2], 16);
  const float q = (high ? a[3] : a[1]) + __shfl_xor_sync(0xffffffffu, high ? a[1] : a[3], 16);
  const float v = (odd ? q : p) + __shfl_xor_sync(0xffffffffu, odd ? p : q, 8);
  sums[(t >> 5) * 32 + (lane & 7) * 4 + (lane >> 3)] = v;
  __syncthreads();
  if (t < 32) {
    float s[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
    for (int i = 0; i < W; ++i) s[i & 3] += sums[i * 32 + t];
    dw[blockIdx.x * 32 + t] = __float2bfloat16((s[0] + s[1]) + (s[2] + s[3]));
  }
}

__global__ void __launch_bounds__(T_SUM)
mid_columns(const bf16* __restrict__ x, const bf16* __restrict__ g, const float* __restrict__ scales,
            bf16* __restrict__ dw, int rows) {
  constexpr int STEP = T_SUM / 8, U = 256 / STEP;
  const int col = blockIdx.x * 32 + (threadIdx.x & 7) * 4;
  float acc[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll 1
  for (int base = threadIdx.x >> 3; base < rows; base += 256) {
    uint2 xb[U], gb[U];
    float r[U];
#pragma unroll
    for (int u = 0; u < U; ++u) {
      const int row = base + u * STEP;
      xb[u] = make_uint2(0u, 0u);
      gb[u] = make_uint2(0u, 0u);
      r[u] = 0.f;
      if (row < rows) {
        xb[u] = *reinterpret_cast<const uint2*>(x + row * COLS + col);
        gb[u] = *reinterpret_cast<const uint2*>(g + row * COLS + col);
        r[u] = scales[row];
      }
    }
#pragma unroll
    for (int u = 0; u < U; ++u) {
      V8 v = widen(make_uint4(xb[u].x, xb[u].y, gb[u].x, gb[u].y));
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        auto n = rounded(v[i] * r[u], v[i + 1] * r[u]);
        acc[i] = fmaf(v[4 + i], n[0], acc[i]);
        acc[i + 1] = fmaf(v[5 + i], n[1], acc[i + 1]);
      }
    }
  }
  finish_columns(acc, dw);
}

// Persistent; each thread prefetches into its own slots of a shared ring.
__global__ void __launch_bounds__(T_BIG, PER_SM)
big_rows(const uint4* __restrict__ x, const uint4* __restrict__ g, const uint4* __restrict__ w,
         bf16* __restrict__ dx, float* __restrict__ partial, int rows) {
  constexpr int H = VECS / T_BIG, W = T_BIG / 32;
  __shared__ __align__(16) float red[4 * W];
  uint4* ring = kt::dynamic_shared<uint4>();
  const int t = threadIdx.x;
  auto fetch = [&](int row, int stage) {
    if (row < rows) {
#pragma unroll
      for (int h = 0; h < H; ++h) {
        const int at = h * T_BIG + t;
        kt::cp_async<16>(ring + stage * 2 * VECS + at, x + row * VECS + at);
        kt::cp_async<16>(ring + stage * 2 * VECS + VECS + at, g + row * VECS + at);
      }
    }
    kt::cp_async_commit_group();
  };
#pragma unroll
  for (int s = 0; s < STAGES; ++s) fetch((int)blockIdx.x + s * PARTS, s);

  V8 wv[H], acc[H];
#pragma unroll
  for (int h = 0; h < H; ++h) {
    wv[h] = widen(w[h * T_BIG + t]);
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[h][i] = 0.f;
  }

  int stage = 0, flip = 0;
#pragma unroll 1
  for (int row = blockIdx.x; row < rows; row += PARTS) {
    kt::cp_async_wait_group<STAGES - 1>();
    V8 xv[H], gv[H];
#pragma unroll
    for (int h = 0; h < H; ++h) {
      xv[h] = widen(ring[stage * 2 * VECS + h * T_BIG + t]);
      gv[h] = widen(ring[stage * 2 * VECS + VECS + h * T_BIG + t]);
    }
    const float r = finish_row<T_BIG, H>(xv, gv, wv, red + flip * 2 * W, dx + (size_t)row * COLS);
    fetch(row + STAGES * PARTS, stage);
#pragma unroll
    for (int h = 0; h < H; ++h) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        auto n = rounded(xv[h][i] * r, xv[h][i + 1] * r);
        acc[h][i] = fmaf(gv[h][i], n[0], acc[h][i]);
        acc[h][i + 1] = fmaf(gv[h][i + 1], n[1], acc[h][i + 1]);
      }
    }
    stage = stage + 1 == STAGES ? 0 : stage + 1;
    flip ^= 1;
  }
  kt::cp_async_wait_group<0>();
#pragma unroll
  for (int h = 0; h < H; ++h) kt::store(partial + (size_t)blockIdx.x * COLS + (h * T_BIG + t) * 8, acc[h]);
}

__global__ void __launch_bounds__(T_SUM)
big_columns(const float* __restrict__ partial, bf16* __restrict__ dw) {
  constexpr int STEP = T_SUM / 8, U = (PARTS + STEP - 1) / STEP;
  const int col = blockIdx.x * 32 + (threadIdx.x & 7) * 4;
  float4 v[U];
#pragma unroll
  for (int u = 0; u < U; ++u) {
    const int row = (threadIdx.x >> 3) + u * STEP;
    v[u] = make_float4(0.f, 0.f, 0.f, 0.f);
    if (row < PARTS) v[u] = *reinterpret_cast<const float4*>(partial + row * COLS + col);
  }
  float acc[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
  for (int u = 0; u < U; ++u) {
    acc[0] += v[u].x;
    acc[1] += v[u].y;
    acc[2] += v[u].z;
    acc[3] += v[u].w;
  }
  finish_columns(acc, dw);
}
