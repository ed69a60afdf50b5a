// A warp takes ROWS rows. A lane loads 32 weights of each at a time, and widens the 32 activations
// that they meet once for all the rows. A weight becomes a float by being put under 2^15. That
// also divides it by 256, so a sum of 32 products cannot overflow before it meets its scale.
/* plan
requires = [
  "x.numel() == COLS and self.packed.shape[1] * 2 == COLS",
  "COLS % GROUPS == 0 and COLS // GROUPS % 32 == 0",
]

[tune]
ROWS = [2, 4, 1, 8]
WARPS = [4, 8, 2]

[define]
COLS = "x.shape[-1]"
GROUPS = "self.scales.shape[1]"

[[launch]]
kernel = "gemv"
grid = ["cdiv(out.numel(), ROWS * WARPS)"]
block = ["32 * WARPS"]
args = ["x", "self.packed", "self.scales", "out", "out.numel()"]
*/
#include <cuda_bf16.h>
#include <stdint.h>

using bf16 = __nv_bfloat16;
constexpr int CHUNKS = COLS / 32, CHUNKS_PER_GROUP = CHUNKS / GROUPS;

struct alignas(16) Weights { uint32_t words[4]; };
struct alignas(16) Activations { bf16 values[8]; };

__device__ float level(uint32_t word, int i) {
  return __uint_as_float(0x47000000 | (word >> 4 * i & 15)) - (0x1p15f + 8 / 256.f);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    gemv(const Activations* __restrict__ x, const Weights* __restrict__ packed,
         const bf16* __restrict__ scales, bf16* __restrict__ out, int rows) {
  const int lane = threadIdx.x % 32, first = (blockIdx.x * WARPS + threadIdx.x / 32) * ROWS;

  float sums[ROWS] = {};
#pragma unroll 2
  for (int chunk = lane; chunk < CHUNKS; chunk += 32) {
    Weights weights[ROWS];
    float scale[ROWS], dots[ROWS] = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const size_t row = min(first + r, rows - 1);
      weights[r] = packed[row * CHUNKS + chunk];
      scale[r] = float(scales[row * GROUPS + chunk / CHUNKS_PER_GROUP]);
    }
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const Activations eight = x[4 * chunk + word];
#pragma unroll
      for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
          dots[r] = fmaf(level(weights[r].words[word], i), float(eight.values[i]), dots[r]);
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) sums[r] = fmaf(dots[r], scale[r], sums[r]);
  }

#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    for (int d = 16; d; d /= 2) sums[r] += __shfl_xor_sync(~0u, sums[r], d);
    if (lane == 0 && first + r < rows) out[first + r] = bf16(256 * sums[r]);
  }
}
