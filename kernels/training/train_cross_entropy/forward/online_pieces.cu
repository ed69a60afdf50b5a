/* plan
requires = ["logits.shape[1] % 256 == 0"]

[tune]
T_FEW = [256, 128]
T_MID = [256, 512, 128]
S_MID = [2, 4, 1, 8]
T_BIG = [256, 512, 1024]
S_BIG = [2, 1, 4]
DEPTH = [8, 4]
STREAMING = [1, 0]

[define]
COLS = "logits.shape[1]"
U_FEW = "512 // T_FEW"

[scratch]
parts = { dtype = "float32", shape = ["logits.shape[0]", 64] }
picked = { dtype = "float32", shape = ["logits.shape[0]"] }

[[launch]]
kernel = "scan_rows<32, T_FEW, U_FEW>"
when = "logits.shape[0] <= 64"
grid = ["logits.shape[0] * 32"]
block = ["T_FEW"]
args = ["logits", "labels", "parts", "picked"]

[[launch]]
kernel = "finish_rows<32, 32>"
when = "logits.shape[0] <= 64"
grid = [1]
block = ["32 * min(logits.shape[0], 32)"]
args = ["parts", "picked", "labels", "out[0]", "out[1]", "out[2]", "out[3]", "logits.shape[0]"]

[[launch]]
kernel = "scan_rows<S_MID, T_MID, DEPTH>"
when = "logits.shape[0] > 64 and logits.shape[0] <= 512"
grid = ["logits.shape[0] * S_MID"]
block = ["T_MID"]
args = ["logits", "labels", "parts", "picked"]

[[launch]]
kernel = "finish_rows<S_MID, 1>"
when = "logits.shape[0] > 64 and logits.shape[0] <= 512"
grid = [1]
block = ["32 * cdiv(logits.shape[0], 32)"]
args = ["parts", "picked", "labels", "out[0]", "out[1]", "out[2]", "out[3]", "logits.shape[0]"]

[[launch]]
kernel = "scan_rows<S_BIG, T_BIG, DEPTH>"
when = "logits.shape[0] > 512"
grid = ["logits.shape[0] * S_BIG"]
block = ["T_BIG"]
args = ["logits", "labels", "parts", "picked"]

[[launch]]
kernel = "finish_rows<S_BIG, 1>"
when = "logits.shape[0] > 512"
grid = [1]
block = [1024]
args = ["parts", "picked", "labels", "out[0]", "out[1]", "out[2]", "out[3]", "logits.shape[0]"]
*/
#include <kerneltui/v1/vec.cuh>
#include <math.h>
#include <stdint.h>

__device__ __forceinline__ float quick_exp(float v) { return kt::ex2(v * 1.4426950408889634f); }
__device__ __forceinline__ float safe_base(float m) { return m == -INFINITY ? 0.f : m; }

// Each block gives (max, sum of exponentials) of one piece of a row.
template <int SPLIT, int NT, int NU>
__global__ void __launch_bounds__(NT, 1024 / NT)
scan_rows(const __nv_bfloat16* __restrict__ logits, const long long* __restrict__ labels,
          float2* __restrict__ parts, float* __restrict__ picked) {
  constexpr int VECS = COLS / 8 / SPLIT;
  constexpr int WARPS = NT / 32;
  __shared__ float warp_m[WARPS], warp_s[WARPS];
  const int tid = threadIdx.x;
  const int row = blockIdx.x / SPLIT, piece = blockIdx.x % SPLIT;
  const uint4* src = reinterpret_cast<const uint4*>(logits) + (size_t)blockIdx.x * VECS;
  const long long label = labels[row];

  float m = -INFINITY, s = 0.f;
#pragma unroll 1
  for (int base = 0; base < VECS; base += NT * NU) {
    uint4 raw[NU];
#pragma unroll
    for (int u = 0; u < NU; ++u) {
      const int i = base + u * NT + tid;
      raw[u] = make_uint4(0xff80ff80u, 0xff80ff80u, 0xff80ff80u, 0xff80ff80u);
      if (i < VECS) raw[u] = STREAMING ? __ldcs(src + i) : src[i];
    }
#pragma unroll
    for (int u = 0; u < NU; u += 2) {
      const uint32_t w[8] = {raw[u].x,     raw[u].y,     raw[u].z,     raw[u].w,
                             raw[u + 1].x, raw[u + 1].y, raw[u + 1].z, raw[u + 1].w};
      kt::Vec<16> v;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        v[2 * j] = __uint_as_float(w[j] << 16);
        v[2 * j + 1] = __uint_as_float(w[j] & 0xffff0000u);
      }
      const float top = kt::max_nan(m, kt::vec_max(v));
      const float b = safe_base(top);
#pragma unroll
      for (int j = 0; j < 16; ++j) v[j] = quick_exp(v[j] - b);
      s = fmaf(s, quick_exp(m - b), kt::vec_sum(v));
      m = top;
    }
  }

  const bool valid = label >= 0 && label < COLS;
  const int owner = valid ? (int)label / (VECS * 8) : 0;
  const bool picks = tid == NT - 1 && owner == piece;
  unsigned short target = 0;
  if (picks && valid) target = reinterpret_cast<const unsigned short*>(logits)[(size_t)row * COLS + label];

  const float wm = kt::warp_max(m);
  const float ws = kt::warp_sum(s * quick_exp(m - safe_base(wm)));
  if (tid % 32 == 0) {
    warp_m[tid / 32] = wm;
    warp_s[tid / 32] = ws;
  }
  __syncthreads();
  if (tid < 32) {
    const float pm = warp_m[tid % WARPS], ps = warp_s[tid % WARPS];
    const float bm = kt::warp_max<WARPS>(pm);
    const float bs = kt::warp_sum<WARPS>(ps * quick_exp(pm - safe_base(bm)));
    if (tid == 0) parts[blockIdx.x] = make_float2(bm, bs);
  }
  if (picks) picked[row] = __uint_as_float((uint32_t)target << 16);
}

// One block; a row takes one thread or one whole warp.
template <int SPLIT, int GROUP>
__global__ void __launch_bounds__(1024)
finish_rows(const float2* __restrict__ parts, const float* __restrict__ picked,
            const long long* __restrict__ labels, float* __restrict__ loss, float* __restrict__ amax,
            float* __restrict__ logsum, float* __restrict__ count, int rows) {
  constexpr int EACH = SPLIT / GROUP;
  __shared__ float warp_l[32], warp_c[32];
  const int tid = threadIdx.x, sub = tid % GROUP;
  const int step = blockDim.x / GROUP;
  float total = 0.f, n = 0.f;
#pragma unroll 1
  for (int row = tid / GROUP; row < rows; row += step) {
    float2 p[EACH];
#pragma unroll
    for (int j = 0; j < EACH; ++j) p[j] = parts[row * SPLIT + j * GROUP + sub];
    const float target = picked[row];
    const bool valid = labels[row] != -100;
    float m = p[0].x;
#pragma unroll
    for (int j = 1; j < EACH; ++j) m = kt::max_nan(m, p[j].x);
    if constexpr (GROUP > 1) m = kt::warp_max(m);
    float s = 0.f;
#pragma unroll
    for (int j = 0; j < EACH; ++j) s = fmaf(p[j].y, quick_exp(p[j].x - m), s);
    if constexpr (GROUP > 1) s = kt::warp_sum(s);
    const float lg = logf(s);
    const float row_loss = lg - (target - m);
    total += valid ? row_loss : 0.f;
    n += valid ? 1.f : 0.f;
    if (sub == 0) {
      amax[row] = m;
      logsum[row] = lg;
    }
  }
  if constexpr (GROUP == 1) {
    total = kt::warp_sum(total);
    n = kt::warp_sum(n);
  }
  if (tid % 32 == 0) {
    warp_l[tid / 32] = total;
    warp_c[tid / 32] = n;
  }
  __syncthreads();
  if (tid < 32) {
    const bool has = tid < (int)(blockDim.x / 32);
    const float l = kt::warp_sum(has ? warp_l[tid] : 0.f);
    const float c = kt::warp_sum(has ? warp_c[tid] : 0.f);
    if (tid == 0) {
      *loss = l / c;
      *count = c;
    }
  }
}
