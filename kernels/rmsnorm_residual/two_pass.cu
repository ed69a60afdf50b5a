// One block a token, of any width. The first pass updates the residual and sums its squares; the
// second reads it back, from the cache, and scales it.
/* plan
requires = ["x.numel() == residual.numel()", "self.norm.weight.numel() == WIDTH"]

[tune]
THREADS = [256, 128, 512, 1024]
UNROLL = [4, 2, 8, 1]

[define]
WIDTH = "x.shape[-1]"

[[launch]]
kernel = "add_and_normalize"
grid = ["x.numel() // WIDTH"]
block = ["THREADS"]
args = ["x", "residual", "self.norm.weight", "out", "self.norm.eps"]
*/
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;
constexpr int UNROLLED = UNROLL;

__device__ float warp_sum(float v) {
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    add_and_normalize(const bf16* __restrict__ x, bf16* __restrict__ residual,
                      const bf16* __restrict__ weight, bf16* __restrict__ out, float eps) {
  __shared__ float sums[THREADS / 32];
  const size_t row = (size_t)blockIdx.x * WIDTH;
  const int lane = threadIdx.x % 32;

  float squares = 0.f;
#pragma unroll UNROLLED
  for (int i = threadIdx.x; i < WIDTH; i += THREADS) {
    const bf16 sum = __hadd(x[row + i], residual[row + i]);
    residual[row + i] = sum;
    squares = fmaf(float(sum), float(sum), squares);
  }
  squares = warp_sum(squares);
  if (lane == 0) sums[threadIdx.x / 32] = squares;
  __syncthreads();
  const float scale = rsqrtf(warp_sum(lane < THREADS / 32 ? sums[lane] : 0.f) / WIDTH + eps);

#pragma unroll UNROLLED
  for (int i = threadIdx.x; i < WIDTH; i += THREADS)
    out[row + i] = bf16(float(residual[row + i]) * scale * float(weight[i]));
}
