/* plan
arch = "sm_90a"
requires = ["grad_query.numel() == 4096 * 2048", "grad_key.numel() == 4096 * 512", "hidden_states.shape[1] == 2048", "hidden_states.shape[2] == 2048"]

[tune]
DX_CLUSTER = [1, 2]
DW_CLUSTER = [1, 2]
DW_HEIGHT = [256, 128]
NORM_ROWS = [16, 8]

[define]
DW_JOBS = "3072 // (DW_HEIGHT * DW_CLUSTER) * 11"

[scratch]
grads = { dtype = "bfloat16", shape = [4096, 3072] }
wcat = { dtype = "bfloat16", shape = [3072, 2048] }
dx = { dtype = "bfloat16", shape = [4096, 2048] }
sums = { dtype = "float32", shape = [2048] }

[tensor_map]
g_map = { tensor = "grads", box = [64, 64], swizzle = 128 }
w_map = { tensor = "wcat", box = [64, 64], swizzle = 128 }
x_map = { tensor = "input_layernorm", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "gather_operands"
grid = [2048]
block = [192]
args = ["grad_query", "grad_key", "grad_value", "sin", "cos", "q_proj_weight", "k_proj_weight", "v_proj_weight", "grads", "wcat", "sums"]

[[launch]]
kernel = "input_grad"
grid = [128]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["g_map", "w_map", "dx"]

[[launch]]
kernel = "norm_grad"
grid = ["4096 // NORM_ROWS"]
block = [256]
overlap = true
args = ["dx", "hidden_states", "add", "input_layernorm_weight", "rsqrt", "out[4]", "sums"]

[[launch]]
kernel = "weight_grad"
grid = ["min(DW_JOBS, SM_COUNT // DW_CLUSTER) * DW_CLUSTER"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["g_map", "x_map", "out[2]", "out[1]", "out[0]", "sums", "out[3]"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

__device__ __forceinline__ uint4 read16(const bf16* p) { return *reinterpret_cast<const uint4*>(p); }
__device__ __forceinline__ void write16(bf16* p, const uint4& v) { *reinterpret_cast<uint4*>(p) = v; }

__device__ __forceinline__ void widen8(const uint4& v, float (&f)[8]) {
  f[0] = __uint_as_float(v.x << 16);
  f[1] = __uint_as_float(v.x & 0xffff0000u);
  f[2] = __uint_as_float(v.y << 16);
  f[3] = __uint_as_float(v.y & 0xffff0000u);
  f[4] = __uint_as_float(v.z << 16);
  f[5] = __uint_as_float(v.z & 0xffff0000u);
  f[6] = __uint_as_float(v.w << 16);
  f[7] = __uint_as_float(v.w & 0xffff0000u);
}

__device__ __forceinline__ uint4 narrow8(const float (&f)[8]) {
  uint4 v;
  v.x = kt::pack<bf16>(f[0], f[1]);
  v.y = kt::pack<bf16>(f[2], f[3]);
  v.z = kt::pack<bf16>(f[4], f[5]);
  v.w = kt::pack<bf16>(f[6], f[7]);
  return v;
}

// grads = [rope'(q), rope'(k), v], wcat = [Wq; Wk; Wv]. One position a block.
__global__ void __launch_bounds__(192)
gather_operands(const bf16* __restrict__ gq, const bf16* __restrict__ gk, const bf16* __restrict__ gv,
                const bf16* __restrict__ sines, const bf16* __restrict__ cosines,
                const bf16* __restrict__ wq, const bf16* __restrict__ wk, const bf16* __restrict__ wv,
                bf16* __restrict__ grads, bf16* __restrict__ wcat, float* __restrict__ sums) {
  cudaTriggerProgrammaticLaunchCompletion();
  const int t = threadIdx.x, pos = blockIdx.x;
  const int head = t >> 2, d = (t & 3) * 8;
  const bf16* src = head < 32 ? gq + head * 64 : head < 40 ? gk + (head - 32) * 64 : gv + (head - 40) * 64;
  const int stride = head < 32 ? 2048 : 512;

  uint4 lo[2], hi[2], w[2];
#pragma unroll
  for (int b = 0; b < 2; b++) {
    const bf16* p = src + (b * 2048 + pos) * stride + d;
    lo[b] = read16(p);
    hi[b] = read16(p + 32);
  }
#pragma unroll
  for (int b = 0; b < 2; b++) {
    const int i = (pos * 384 + b * 192 + t) * 8;
    const bf16* p = i < 2048 * 2048 ? wq + i : i < 2560 * 2048 ? wk + (i - 2048 * 2048) : wv + (i - 2560 * 2048);
    w[b] = read16(p);
  }
  if (head < 40) {
    float s0[8], s1[8], c0[8], c1[8];
    widen8(read16(sines + pos * 64 + d), s0);
    widen8(read16(sines + pos * 64 + d + 32), s1);
    widen8(read16(cosines + pos * 64 + d), c0);
    widen8(read16(cosines + pos * 64 + d + 32), c1);
#pragma unroll
    for (int b = 0; b < 2; b++) {
      float x[8], y[8], u[8], v[8];
      widen8(lo[b], x);
      widen8(hi[b], y);
#pragma unroll
      for (int j = 0; j < 8; j++) {
        u[j] = x[j] * c0[j] + y[j] * s1[j];
        v[j] = y[j] * c1[j] - x[j] * s0[j];
      }
      lo[b] = narrow8(u);
      hi[b] = narrow8(v);
    }
  }
#pragma unroll
  for (int b = 0; b < 2; b++) {
    bf16* p = grads + (b * 2048 + pos) * 3072 + head * 64 + d;
    write16(p, lo[b]);
    write16(p + 32, hi[b]);
    write16(wcat + (pos * 384 + b * 192 + t) * 8, w[b]);
  }
  if (pos < 16 && t < 128) sums[pos * 128 + t] = 0.f;
}

__global__ void
#if DX_CLUSTER > 1
__cluster_dims__(DX_CLUSTER, 1, 1)
#endif
__launch_bounds__(384, 1)
input_grad(const __grid_constant__ kt::TensorMap<bf16> g, const __grid_constant__ kt::TensorMap<bf16> w, bf16* dx) {
  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(g);
    kt::prefetch_tensormap(w);
  }
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  kt::sm90::Gemm<bf16, 128, 256, DX_CLUSTER>::run({4096, 2048, 3072}, g, kt::transposed(w),
      [&](auto& tile) { tile.store(dx, 2048); });
}

__global__ void __launch_bounds__(256, 2)
norm_grad(const bf16* dx, const bf16* __restrict__ hidden, const bf16* __restrict__ residual,
          const bf16* __restrict__ weight, const float* __restrict__ inv_rms, bf16* result, float* sums) {
  __shared__ __align__(16) float partial[NORM_ROWS][8];
  const int t = threadIdx.x, c = t * 8;
  float w[8], column[8] = {};
  widen8(read16(weight + c), w);
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();

#pragma unroll 1
  for (int base = 0; base < NORM_ROWS; base += 4) {
    const int row = 4096 - ((int)blockIdx.x + 1) * NORM_ROWS + base;
    uint4 gs[4], hs[4], rs[4];
    float r[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      gs[i] = read16(dx + (row + i) * 2048 + c);
      hs[i] = read16(hidden + (row + i) * 2048 + c);
      r[i] = inv_rms[row + i];
    }
#pragma unroll
    for (int i = 0; i < 4; i++) rs[i] = read16(residual + (row + i) * 2048 + c);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      float g[8], h[8], n[8];
      widen8(gs[i], g);
      widen8(hs[i], h);
      float dot = 0.f;
#pragma unroll
      for (int j = 0; j < 8; j++) {
        dot += (g[j] * w[j]) * h[j];
        n[j] = h[j] * r[i];
      }
      const uint4 rounded = narrow8(n);
      widen8(rounded, n);
#pragma unroll
      for (int j = 0; j < 8; j++) column[j] += g[j] * n[j];
      dot = kt::warp_sum(dot);
      if ((t & 31) == 0) partial[base + i][t >> 5] = dot;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float4 p = *reinterpret_cast<const float4*>(&partial[base + i][0]);
      const float4 q = *reinterpret_cast<const float4*>(&partial[base + i][4]);
      const float dot = ((p.x + p.y) + (p.z + p.w)) + ((q.x + q.y) + (q.z + q.w));
      const float coef = dot * (-1.f / 2048.f) * r[i] * r[i] * r[i];
      float g[8], h[8], o[8];
      widen8(gs[i], g);
      widen8(hs[i], h);
      widen8(rs[i], o);
#pragma unroll
      for (int j = 0; j < 8; j++) o[j] += (g[j] * w[j]) * r[i] + coef * h[j];
      write16(result + (row + i) * 2048 + c, narrow8(o));
    }
  }
#pragma unroll
  for (int j = 0; j < 8; j += 4)
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(__cvta_generic_to_global(sums + c + j)), "f"(column[j]), "f"(column[j + 1]),
                   "f"(column[j + 2]), "f"(column[j + 3])
                 : "memory");
}

__global__ void
#if DW_CLUSTER > 1
__cluster_dims__(DW_CLUSTER, 1, 1)
#endif
__launch_bounds__(384, 1)
weight_grad(const __grid_constant__ kt::TensorMap<bf16> g, const __grid_constant__ kt::TensorMap<bf16> x,
            bf16* dwq, bf16* dwk, bf16* dwv, const float* sums, bf16* dnorm) {
  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(g);
    kt::prefetch_tensormap(x);
  }
  cudaGridDependencySynchronize();
  const int i = blockIdx.x * 384 + threadIdx.x;
  if (i < 2048) dnorm[i] = __float2bfloat16(sums[i]);

  // A job's `split` names the output that it belongs to.
  auto job_at = [&](int index) {
    const int row = index / 11 * (DW_HEIGHT * DW_CLUSTER);
    const int col = index % 11 * 192;
    const int which = row < 2048 ? 0 : row < 2560 ? 1 : 2;
    return kt::Job{row, col, 3072, 2048, 0, 4096, 0, which};
  };
  kt::sm90::Gemm<bf16, DW_HEIGHT, 192, DW_CLUSTER>::run(DW_JOBS, job_at, kt::transposed(g), kt::transposed(x),
      [&](auto& tile) {
        bf16* to = tile.split == 0 ? dwq : tile.split == 1 ? dwk - 2048 * 2048 : dwv - 2560 * 2048;
        tile.store(to, 2048);
      });
}
