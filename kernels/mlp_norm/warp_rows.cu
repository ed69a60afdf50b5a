// One launch and no tensor cores. A warp takes WARP_ROWS rows through both layers and the norm. The
// block stages the weights of 32 hidden units at a time: a lane owns one unit on the way up, and
// every 32nd feature on the way down, so the hidden layer never leaves shared memory.
/* plan
requires = [
  "out.shape[-1] == FEATURES and self.ln.weight.numel() == FEATURES",
  "self.up.bias.numel() == HIDDEN and self.down.bias.numel() == FEATURES",
  "self.ln.bias.numel() == FEATURES",
  "FEATURES % 32 == 0 and HIDDEN % 32 == 0 and HELD_ROWS * FEATURES <= 2048",
  "SHARED_BYTES <= SHARED_MAX",
]

[tune]
WARPS = [8, 4, 2]
WARP_ROWS = [8, 4, 16, 2]

[define]
HELD_ROWS = "WARP_ROWS if SHARED_MAX > 65536 else cdiv(WARP_ROWS, 2)"  # sm_75 has less room
FEATURES = "x.shape[-1]"
HIDDEN = "self.up.weight.shape[0]"
ROWS = "x.numel() // FEATURES"
SHARED_BYTES = "4 * (WARPS * HELD_ROWS * (FEATURES + 32) + 32 * (FEATURES + 4) + FEATURES * 33)"

[[launch]]
kernel = "mlp_norm"
grid = ["cdiv(ROWS, WARPS * HELD_ROWS)"]
block = ["32 * WARPS"]
shared = "SHARED_BYTES"
args = [
  "x", "self.up.weight", "self.up.bias", "self.down.weight", "self.down.bias",
  "self.ln.weight", "self.ln.bias", "self.ln.eps", "out",
]
*/
#include <cuda_fp16.h>

struct alignas(16) Shared {
  float inputs[WARPS * HELD_ROWS][FEATURES];
  float hidden[WARPS * HELD_ROWS][32];
  float up[32][FEATURES + 4];
  float down[FEATURES][33];
};

// Unlike fmaxf, it passes a NaN on.
__device__ float relu(float v) { return v < 0.f ? 0.f : v; }

__device__ float warp_mean(float v) {
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v / FEATURES;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    mlp_norm(const half* __restrict__ x, const half* __restrict__ up, const half* up_bias,
             const half* __restrict__ down, const half* down_bias, const half* gain,
             const half* shift, float eps, half* __restrict__ out) {
  extern __shared__ float4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const size_t row0 = (size_t)blockIdx.x * WARPS * HELD_ROWS;
  const int lane = threadIdx.x % 32, mine = threadIdx.x / 32 * HELD_ROWS;
  for (int i = threadIdx.x; i < WARPS * HELD_ROWS * FEATURES; i += 32 * WARPS)
    shared.inputs[i / FEATURES][i % FEATURES] =
        row0 + i / FEATURES < ROWS ? __half2float(x[row0 * FEATURES + i]) : 0.f;

  float y[HELD_ROWS][FEATURES / 32] = {};
  for (int unit0 = 0; unit0 < HIDDEN; unit0 += 32) {
    __syncthreads();
    for (int i = threadIdx.x; i < 32 * FEATURES; i += 32 * WARPS) {
      shared.up[i / FEATURES][i % FEATURES] = __half2float(up[unit0 * FEATURES + i]);
      shared.down[i / 32][i % 32] = __half2float(down[i / 32 * HIDDEN + unit0 + i % 32]);
    }
    __syncthreads();

    float sums[HELD_ROWS] = {};
#pragma unroll 4
    for (int f = 0; f < FEATURES; f += 4) {
      const float4 w = *reinterpret_cast<float4*>(&shared.up[lane][f]);
#pragma unroll
      for (int i = 0; i < HELD_ROWS; ++i) {
        const float4 v = *reinterpret_cast<float4*>(&shared.inputs[mine + i][f]);
        sums[i] += v.x * w.x + v.y * w.y + v.z * w.z + v.w * w.w;
      }
    }
#pragma unroll
    for (int i = 0; i < HELD_ROWS; ++i)
      shared.hidden[mine + i][lane] = relu(sums[i] + __half2float(up_bias[unit0 + lane]));
    __syncwarp();
#pragma unroll 4
    for (int unit = 0; unit < 32; ++unit)
#pragma unroll
      for (int i = 0; i < HELD_ROWS; ++i)
#pragma unroll
        for (int j = 0; j < FEATURES / 32; ++j)
          y[i][j] += shared.hidden[mine + i][unit] * shared.down[32 * j + lane][unit];
  }

#pragma unroll
  for (int i = 0; i < HELD_ROWS; ++i) {
    float sum = 0.f, squares = 0.f;
#pragma unroll
    for (int j = 0; j < FEATURES / 32; ++j)
      sum += y[i][j] += __half2float(down_bias[32 * j + lane]);
    const float mean = warp_mean(sum);
    for (float v : y[i]) squares += (v - mean) * (v - mean);
    const float scale = rsqrtf(warp_mean(squares) + eps);
    if (row0 + mine + i >= ROWS) break;
#pragma unroll
    for (int j = 0; j < FEATURES / 32; ++j) {
      const int f = 32 * j + lane;
      out[(row0 + mine + i) * FEATURES + f] =
          __float2half((y[i][j] - mean) * scale * __half2float(gain[f]) + __half2float(shift[f]));
    }
  }
}
