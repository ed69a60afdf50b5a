/* plan
requires = ["x.shape[1] == 4096"]

[tune]
NSTAGE = [3, 4, 2, 5]
NGROUP = [2, 1]
TINY_T = [512, 256]
ROW_T = [256, 512, 128]
COL_W = [32, 16]

[define]
EPSILON = "self.eps"
NPART = "SM_COUNT * (2 // NGROUP)"

[scratch]
stats = { dtype = "float32", shape = [1024, 2] }
partials = { dtype = "float32", shape = ["NPART", 8192] }

[[launch]]
kernel = "tiny_all"
when = "x.shape[0] <= 4"
grid = ["x.shape[0] + 4096 // TINY_T"]
block = ["TINY_T"]
args = ["x", "gradient", "self.norm", "out[0]", "out[1]", "out[2]", "x.shape[0]"]

[[launch]]
kernel = "mid_rows"
when = "x.shape[0] > 4 and x.shape[0] <= 1024"
grid = ["x.shape[0]"]
block = ["ROW_T"]
args = ["x", "gradient", "self.norm", "out[2]", "stats"]

[[launch]]
kernel = "mid_cols"
when = "x.shape[0] > 4 and x.shape[0] <= 1024"
grid = ["4096 // COL_W"]
block = ["16 * COL_W"]
args = ["x", "gradient", "stats", "out[0]", "out[1]", "x.shape[0]"]

[[launch]]
kernel = "big_rows"
when = "x.shape[0] > 1024"
grid = ["NPART"]
block = ["256 * NGROUP"]
shared = "NSTAGE * NGROUP * 16384"
args = ["x", "gradient", "self.norm", "out[2]", "partials", "x.shape[0]"]

[[launch]]
kernel = "big_merge"
when = "x.shape[0] > 1024"
grid = [128]
block = [512]
args = ["partials", "out[0]", "out[1]"]
*/
#include <kerneltui/v1/vec.cuh>

using bf = __nv_bfloat16;
constexpr int kCols = 4096;
constexpr float kInv = 1.f / 4096.f;
constexpr float kEps = float(EPSILON);

__device__ __forceinline__ void widen2(uint32_t u, float* f) {
  kt::Vec<2> v = kt::unpack<bf>(u);
  f[0] = v[0];
  f[1] = v[1];
}

__device__ __forceinline__ void widen8(const uint4 u, float* f) {
  widen2(u.x, f);
  widen2(u.y, f + 2);
  widen2(u.z, f + 4);
  widen2(u.w, f + 6);
}

__device__ __forceinline__ uint4 narrow8(const float* f) {
  return make_uint4(kt::pack<bf>(f[0], f[1]), kt::pack<bf>(f[2], f[3]),
                    kt::pack<bf>(f[4], f[5]), kt::pack<bf>(f[6], f[7]));
}

// Sums a and b over TH threads with one barrier; buf holds TH / 64 float4.
template <int TH>
__device__ __forceinline__ float2 sum_pair(float a, float b, float4* buf, int t) {
  const bool odd = t & 1;
  float v = (odd ? b : a) + __shfl_xor_sync(~0u, odd ? a : b, 1);
#pragma unroll
  for (int d = 2; d < 32; d *= 2) v += __shfl_xor_sync(~0u, v, d);
  if ((t & 31) < 2) reinterpret_cast<float*>(buf)[(t >> 5) * 2 + (t & 1)] = v;
  __syncthreads();
  float4 s = buf[0];
#pragma unroll
  for (int i = 1; i < TH / 64; ++i) {
    const float4 q = buf[i];
    s.x += q.x;
    s.y += q.y;
    s.z += q.z;
    s.w += q.w;
  }
  return make_float2(s.x + s.z, s.y + s.w);
}

// Centres xv; returns mean, rstd, c0, c1 with dx = rstd * (g * w - c0 - xv * c1).
template <int TH>
__device__ __forceinline__ float4 row_moments(float* xv, const float* gv, const float* wv, float4* buf, int t) {
  constexpr int E = kCols / TH;
  float a[2] = {0.f, 0.f}, b[2] = {0.f, 0.f};
#pragma unroll
  for (int i = 0; i < E; ++i) {
    a[i & 1] += xv[i];
    b[i & 1] += gv[i] * wv[i];
  }
  const float2 p = sum_pair<TH>(a[0] + a[1], b[0] + b[1], buf, t);
  const float mean = p.x * kInv;
  a[0] = a[1] = b[0] = b[1] = 0.f;
#pragma unroll
  for (int i = 0; i < E; ++i) {
    xv[i] -= mean;
    a[i & 1] += xv[i] * xv[i];
    b[i & 1] += (gv[i] * wv[i]) * xv[i];
  }
  const float2 q = sum_pair<TH>(a[0] + a[1], b[0] + b[1], buf + TH / 64, t);
  const float rstd = rsqrtf(q.x * kInv + kEps);
  return make_float4(mean, rstd, p.y * kInv, q.y * kInv * rstd * rstd);
}

template <int TH>
__device__ __forceinline__ void store_row(const float* xv, const float* gv, const float* wv, const float4 m, bf* to, int t) {
#pragma unroll
  for (int j = 0; j < 512 / TH; ++j) {
    float o[8];
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int i = j * 8 + k;
      o[k] = m.y * ((gv[i] * wv[i] - m.z) - xv[i] * m.w);
    }
    reinterpret_cast<uint4*>(to)[j * TH + t] = narrow8(o);
  }
}

template <int TH>
__device__ __forceinline__ float2 one_row(const bf* __restrict__ x, const bf* __restrict__ g, const bf* __restrict__ w,
                                          bf* __restrict__ dx, float4* buf) {
  constexpr int NV = 512 / TH;
  const int t = threadIdx.x;
  uint4 rx[NV], rg[NV], rw[NV];
#pragma unroll
  for (int j = 0; j < NV; ++j) {
    rx[j] = reinterpret_cast<const uint4*>(x)[j * TH + t];
    rg[j] = reinterpret_cast<const uint4*>(g)[j * TH + t];
    rw[j] = reinterpret_cast<const uint4*>(w)[j * TH + t];
  }
  float xv[NV * 8], gv[NV * 8], wv[NV * 8];
#pragma unroll
  for (int j = 0; j < NV; ++j) {
    widen8(rx[j], xv + 8 * j);
    widen8(rg[j], gv + 8 * j);
    widen8(rw[j], wv + 8 * j);
  }
  const float4 m = row_moments<TH>(xv, gv, wv, buf, t);
  store_row<TH>(xv, gv, wv, m, dx, t);
  return make_float2(m.x, m.y);
}

__global__ void __launch_bounds__(TINY_T)
tiny_all(const bf* __restrict__ x, const bf* __restrict__ g, const bf* __restrict__ w,
         bf* __restrict__ dw, bf* __restrict__ db, bf* __restrict__ dx, int rows) {
  __shared__ float4 buf[TINY_T / 32];
  __shared__ float sums[TINY_T / 32];
  __shared__ float squares[TINY_T / 32];
  const int blk = blockIdx.x, t = threadIdx.x;
  if (blk < rows) {
    one_row<TINY_T>(x + blk * kCols, g + blk * kCols, w, dx + blk * kCols, buf);
    return;
  }
  // Column blocks recompute the moments, a quarter of the block per row.
  constexpr int PER = TINY_T / 4, NV = 512 / PER, NW = PER / 32;
  const int mine = t / PER, col = (blk - rows) * TINY_T + t;
  const uint4* src = reinterpret_cast<const uint4*>(x + min(mine, rows - 1) * kCols) + t % PER;
  uint4 raw[NV];
#pragma unroll
  for (int j = 0; j < NV; ++j) raw[j] = src[j * PER];
  float cx[4], cg[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const int at = min(r, rows - 1) * kCols + col;
    cx[r] = __bfloat162float(x[at]);
    cg[r] = __bfloat162float(g[at]);
  }
  float v[NV * 8];
#pragma unroll
  for (int j = 0; j < NV; ++j) widen8(raw[j], v + 8 * j);
  float a[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
  for (int i = 0; i < NV * 8; ++i) a[i & 3] += v[i];
  const float s = kt::warp_sum((a[0] + a[1]) + (a[2] + a[3]));
  if ((t & 31) == 0) sums[t >> 5] = s;
  __syncthreads();
  float mean = 0.f;
#pragma unroll
  for (int i = 0; i < NW; ++i) mean += sums[mine * NW + i];
  mean *= kInv;
  a[0] = a[1] = a[2] = a[3] = 0.f;
#pragma unroll
  for (int i = 0; i < NV * 8; ++i) {
    const float d = v[i] - mean;
    a[i & 3] += d * d;
  }
  const float q = kt::warp_sum((a[0] + a[1]) + (a[2] + a[3]));
  if ((t & 31) == 0) squares[t >> 5] = q;
  __syncthreads();
  float aw = 0.f, ab = 0.f;
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    float m = 0.f, m2 = 0.f;
#pragma unroll
    for (int i = 0; i < NW; ++i) {
      m += sums[r * NW + i];
      m2 += squares[r * NW + i];
    }
    const float term = cg[r] * ((cx[r] - m * kInv) * rsqrtf(m2 * kInv + kEps));
    aw += r < rows ? term : 0.f;
    ab += r < rows ? cg[r] : 0.f;
  }
  dw[col] = __float2bfloat16(aw);
  db[col] = __float2bfloat16(ab);
}

__global__ void __launch_bounds__(ROW_T)
mid_rows(const bf* __restrict__ x, const bf* __restrict__ g, const bf* __restrict__ w,
         bf* __restrict__ dx, float2* __restrict__ stats) {
  __shared__ float4 buf[ROW_T / 32];
  const int at = blockIdx.x * kCols;
  const float2 m = one_row<ROW_T>(x + at, g + at, w, dx + at, buf);
  if (threadIdx.x == 0) stats[blockIdx.x] = m;
}

__global__ void __launch_bounds__(16 * COL_W)
mid_cols(const bf* __restrict__ x, const bf* __restrict__ g, const float2* __restrict__ stats,
         bf* __restrict__ dw, bf* __restrict__ db, int rows) {
  constexpr int LN = COL_W / 4, NW = COL_W / 2;
  __shared__ float4 part[NW * 2 * LN];
  const int t = threadIdx.x, col = blockIdx.x * COL_W + (t % LN) * 4;
  float aw[4] = {0.f, 0.f, 0.f, 0.f}, ab[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll 1
  for (int first = t / LN; first < rows; first += 256) {
    uint2 rx[4], rg[4];
    float2 m[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int r = min(first + 64 * j, rows - 1);
      rx[j] = *reinterpret_cast<const uint2*>(x + r * kCols + col);
      rg[j] = *reinterpret_cast<const uint2*>(g + r * kCols + col);
      m[j] = stats[r];
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const bool ok = first + 64 * j < rows;
      float xv[4], gv[4];
      widen2(rx[j].x, xv);
      widen2(rx[j].y, xv + 2);
      widen2(rg[j].x, gv);
      widen2(rg[j].y, gv + 2);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const float gk = ok ? gv[k] : 0.f;
        // A clamped row is a real row, so its NaNs reach this column anyway.
        aw[k] += gk * ((xv[k] - m[j].x) * m[j].y);
        ab[k] += gk;
      }
    }
  }
#pragma unroll
  for (int d = LN; d < 32; d *= 2) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      aw[k] += __shfl_xor_sync(~0u, aw[k], d);
      ab[k] += __shfl_xor_sync(~0u, ab[k], d);
    }
  }
  if ((t & 31) < LN) {
    part[(t >> 5) * 2 * LN + (t & 31)] = make_float4(aw[0], aw[1], aw[2], aw[3]);
    part[(t >> 5) * 2 * LN + LN + (t & 31)] = make_float4(ab[0], ab[1], ab[2], ab[3]);
  }
  __syncthreads();
  if (t < 2 * COL_W) {
    const float* p = reinterpret_cast<const float*>(part) + t;
    float s[2] = {0.f, 0.f};
#pragma unroll
    for (int i = 0; i < NW; ++i) s[i & 1] += p[i * 2 * COL_W];
    (t < COL_W ? dw : db)[blockIdx.x * COL_W + t % COL_W] = __float2bfloat16(s[0] + s[1]);
  }
}

// A thread copies only what it later reads itself.
__device__ __forceinline__ void fetch_row(uint4* slot, const bf* x, const bf* g, int row, int rows, int t) {
  if (row < rows) {
    const size_t at = (size_t)row * kCols + t * 8;
    kt::cp_async<16>(slot, x + at);
    kt::cp_async<16>(slot + 256, x + at + 2048);
    kt::cp_async<16>(slot + 512, g + at);
    kt::cp_async<16>(slot + 768, g + at + 2048);
  }
  kt::cp_async_commit_group();
}

__global__ void __launch_bounds__(256 * NGROUP, 2 / NGROUP)
big_rows(const bf* __restrict__ x, const bf* __restrict__ g, const bf* __restrict__ w,
         bf* __restrict__ dx, float4* __restrict__ partials, int rows) {
  constexpr int STEP = NPART * NGROUP;
  __shared__ float4 buf[NGROUP * 8];
  const int t = threadIdx.x & 255, grp = threadIdx.x >> 8;
  uint4* ring = kt::dynamic_shared<uint4>() + grp * NSTAGE * 1024 + t;
  const int start = blockIdx.x * NGROUP;
#pragma unroll
  for (int s = 0; s < NSTAGE - 1; ++s) fetch_row(ring + s * 1024, x, g, start + grp + s * STEP, rows, t);

  float wv[16], aw[16], ab[16];
  widen8(reinterpret_cast<const uint4*>(w)[t], wv);
  widen8(reinterpret_cast<const uint4*>(w)[256 + t], wv + 8);
#pragma unroll
  for (int i = 0; i < 16; ++i) aw[i] = ab[i] = 0.f;

  int cur = 0, fill = NSTAGE - 1;
#pragma unroll 1
  for (int base = start; base < rows; base += STEP) {
    const int row = base + grp;
    const bool ok = row < rows;
    fetch_row(ring + fill * 1024, x, g, row + (NSTAGE - 1) * STEP, rows, t);
    kt::cp_async_wait_group<NSTAGE - 1>();
    uint4 raw[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      raw[j] = make_uint4(0u, 0u, 0u, 0u);
      if (ok) raw[j] = ring[cur * 1024 + j * 256];
    }
    float xv[16], gv[16];
    widen8(raw[0], xv);
    widen8(raw[1], xv + 8);
    widen8(raw[2], gv);
    widen8(raw[3], gv + 8);
    const float4 m = row_moments<256>(xv, gv, wv, buf + grp * 8, t);
    if (ok) {
      store_row<256>(xv, gv, wv, m, dx + (size_t)row * kCols, t);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        aw[i] += gv[i] * (xv[i] * m.y);
        ab[i] += gv[i];
      }
    }
    fill = cur;
    cur = cur + 1 == NSTAGE ? 0 : cur + 1;
  }
  kt::cp_async_wait_group<0>();

  if (NGROUP == 2) {
    float* swap = kt::dynamic_shared<float>() + t;
    __syncthreads();
    if (grp == 1) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        swap[i * 256] = aw[i];
        swap[(16 + i) * 256] = ab[i];
      }
    }
    __syncthreads();
    if (grp == 0) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        aw[i] += swap[i * 256];
        ab[i] += swap[(16 + i) * 256];
      }
    }
  }
  if (grp == 0) {
    float4* to = partials + (size_t)blockIdx.x * 2048 + 2 * t;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int at = (j >> 1) * 512 + (j & 1);
      to[at] = make_float4(aw[4 * j], aw[4 * j + 1], aw[4 * j + 2], aw[4 * j + 3]);
      to[1024 + at] = make_float4(ab[4 * j], ab[4 * j + 1], ab[4 * j + 2], ab[4 * j + 3]);
    }
  }
}

__global__ void __launch_bounds__(512)
big_merge(const float4* __restrict__ partials, bf* __restrict__ dw, bf* __restrict__ db) {
  constexpr int NV = (NPART + 31) / 32;
  __shared__ float4 part[512];
  const int t = threadIdx.x;
  float4 v[NV];
#pragma unroll
  for (int j = 0; j < NV; ++j) {
    const int p = (t >> 4) + 32 * j;
    v[j] = make_float4(0.f, 0.f, 0.f, 0.f);
    if (p < NPART) v[j] = partials[p * 2048 + blockIdx.x * 16 + (t & 15)];
  }
  float4 s = v[0];
#pragma unroll
  for (int j = 1; j < NV; ++j) {
    s.x += v[j].x;
    s.y += v[j].y;
    s.z += v[j].z;
    s.w += v[j].w;
  }
  part[t] = s;
  __syncthreads();
  if (t < 64) {
    const float* p = reinterpret_cast<const float*>(part) + t;
    float a[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
    for (int i = 0; i < 32; ++i) a[i & 3] += p[i * 64];
    const int col = blockIdx.x * 64 + t;
    (col < kCols ? dw : db)[col % kCols] = __float2bfloat16((a[0] + a[1]) + (a[2] + a[3]));
  }
}
