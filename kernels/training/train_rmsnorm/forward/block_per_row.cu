/* plan
requires = [
  "self.weight.numel() == WIDTH",
  "WIDTH % (8 * THREADS_IF_FEW) == 0",
  "WIDTH % (8 * THREADS_IF_MANY) == 0",
]

[tune]
THREADS_IF_FEW = [256, 512, 128]
THREADS_IF_MANY = [256, 128, 512]
STREAMING = [0, 1]

[define]
EPSILON = "self.eps"
WIDTH = "x.shape[1]"
FEW = "4 * SM_COUNT"

[[launch]]
kernel = "rms_norm<THREADS_IF_FEW>"
when = "x.shape[0] <= FEW"
grid = ["x.shape[0]"]
block = ["THREADS_IF_FEW"]
args = ["x", "self.weight", "out"]

[[launch]]
kernel = "rms_norm<THREADS_IF_MANY>"
when = "x.shape[0] > FEW"
grid = ["x.shape[0]"]
block = ["THREADS_IF_MANY"]
args = ["x", "self.weight", "out"]
*/
#include <kerneltui/v1/vec.cuh>

constexpr int VECTORS = WIDTH / 8;

__device__ __forceinline__ uint4 load_row(const uint4* from) {
#if STREAMING
  return __ldcs(from);
#else
  return *from;
#endif
}

__device__ __forceinline__ void add_squares(uint32_t pair, float& low, float& high) {
  auto v = kt::unpack<kt::bf16>(pair);
  low = fmaf(v[0], v[0], low);
  high = fmaf(v[1], v[1], high);
}

// Rounds before and after the weight, as the module does.
__device__ __forceinline__ uint32_t scale_pair(uint32_t pair, uint32_t gain, float scale) {
  auto v = kt::unpack<kt::bf16>(pair);
  auto n = kt::unpack<kt::bf16>(kt::pack<kt::bf16>(v[0] * scale, v[1] * scale));
  auto g = kt::unpack<kt::bf16>(gain);
  return kt::pack<kt::bf16>(n[0] * g[0], n[1] * g[1]);
}

// One block a row, held in registers.
template <int THREADS>
__global__ void __launch_bounds__(THREADS)
rms_norm(const uint4* __restrict__ x, const uint4* __restrict__ weight, uint4* __restrict__ out) {
  constexpr int HELD = VECTORS / THREADS;
  __shared__ __align__(16) float sums[THREADS / 32];
  const size_t first = (size_t)blockIdx.x * VECTORS + threadIdx.x;

  uint4 held[HELD], gains[HELD];
#pragma unroll
  for (int i = 0; i < HELD; ++i) held[i] = load_row(x + first + i * THREADS);
#pragma unroll
  for (int i = 0; i < HELD; ++i) gains[i] = weight[threadIdx.x + i * THREADS];

  // blockIdx.y is 0: this dependence keeps the weight's loads ahead of the barrier.
  unsigned zero = blockIdx.y;
#pragma unroll
  for (int i = 0; i < HELD; ++i) zero &= gains[i].x;

  float low = __uint_as_float(zero), high = 0.f;
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    add_squares(held[i].x, low, high);
    add_squares(held[i].y, low, high);
    add_squares(held[i].z, low, high);
    add_squares(held[i].w, low, high);
  }
  const float of_warp = kt::warp_sum(low + high);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = of_warp;
  __syncthreads();

  float total = kt::vec_sum(kt::load<4>(sums));
#pragma unroll
  for (int i = 4; i < THREADS / 32; i += 4) total += kt::vec_sum(kt::load<4>(sums + i));
  const float scale = rsqrtf(fmaf(total, 1.f / WIDTH, float(EPSILON)));

#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    uint4 result;
    result.x = scale_pair(held[i].x, gains[i].x, scale);
    result.y = scale_pair(held[i].y, gains[i].y, scale);
    result.z = scale_pair(held[i].z, gains[i].z, scale);
    result.w = scale_pair(held[i].w, gains[i].w, scale);
    out[first + i * THREADS] = result;
  }
}
