// One block a token, which is read once into registers; every load, the weight's too, is issued
// before the first use. A few tokens are bound by latency, and want wide blocks. Many want narrow
// ones, of which more fit on the card at once.
/* plan
requires = [
  "x.numel() == residual.numel()",
  "self.norm.weight.numel() == WIDTH",
  "WIDTH % 8 == 0 and WIDTH <= 64 * min(THREADS_IF_FEW, THREADS_IF_MANY)",
]

[tune]
THREADS_IF_FEW = [256, 512, 128]
THREADS_IF_MANY = [128, 256, 512]
STREAMING = [0, 1]

[define]
WIDTH = "x.shape[-1]"
FEW = "2 * SM_COUNT"

[[launch]]
kernel = "add_and_normalize<THREADS_IF_FEW>"
when = "x.numel() // WIDTH <= FEW"
grid = ["x.numel() // WIDTH"]
block = ["THREADS_IF_FEW"]
args = ["x", "residual", "self.norm.weight", "out", "self.norm.eps"]

[[launch]]
kernel = "add_and_normalize<THREADS_IF_MANY>"
when = "x.numel() // WIDTH > FEW"
grid = ["x.numel() // WIDTH"]
block = ["THREADS_IF_MANY"]
args = ["x", "residual", "self.norm.weight", "out", "self.norm.eps"]
*/
#include <cuda_bf16.h>

constexpr int VECTORS = WIDTH / 8;

union Eight {
  uint4 bits;
  __nv_bfloat162 pairs[4];
  __device__ Eight() : bits{} {}
};

__device__ uint4 load(const uint4* from) { return STREAMING ? __ldcs(from) : *from; }

__device__ float warp_sum(float v) {
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v;
}

template <int THREADS>
__global__ void __launch_bounds__(THREADS)
    add_and_normalize(const uint4* __restrict__ x, uint4* __restrict__ residual,
                      const uint4* __restrict__ weight, uint4* __restrict__ out, float eps) {
  constexpr int HELD = (VECTORS + THREADS - 1) / THREADS;
  __shared__ __align__(16) float sums[THREADS / 32];
  const size_t first = (size_t)blockIdx.x * VECTORS + threadIdx.x;
  auto in_row = [](int i) { return VECTORS % THREADS == 0 || i * THREADS + threadIdx.x < VECTORS; };

  Eight added[HELD], held[HELD], gains[HELD];
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    if (in_row(i)) {
      added[i].bits = load(x + first + i * THREADS);
      held[i].bits = load(residual + first + i * THREADS);
      gains[i].bits = weight[threadIdx.x + i * THREADS];
    }

  // To save registers, the compiler would load the weight only once the row has come. So the adding
  // is made to need it: blockIdx.y is 0, which the compiler does not know.
  unsigned zero = blockIdx.y;
#pragma unroll
  for (const Eight& gain : gains) zero &= gain.bits.x;
  const __nv_bfloat162 one = __bfloat162bfloat162(__ushort_as_bfloat16(0x3f80 | zero));

  float2 squares = {};
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
#pragma unroll
    for (int p = 0; p < 4; ++p) {
#if __CUDA_ARCH__ >= 800
      held[i].pairs[p] = __hfma2(added[i].pairs[p], one, held[i].pairs[p]);
#else  // no bfloat16 arithmetic
      const float2 a = __bfloat1622float2(added[i].pairs[p]), u = __bfloat1622float2(one);
      const float2 b = __bfloat1622float2(held[i].pairs[p]);
      held[i].pairs[p] = __floats2bfloat162_rn(fmaf(a.x, u.x, b.x), fmaf(a.y, u.y, b.y));
#endif
      const float2 v = __bfloat1622float2(held[i].pairs[p]);
      squares = {fmaf(v.x, v.x, squares.x), fmaf(v.y, v.y, squares.y)};
    }
    if (in_row(i)) residual[first + i * THREADS] = held[i].bits;
  }
  const float of_warp = warp_sum(squares.x + squares.y);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = of_warp;
  __syncthreads();
  float total = 0.f;
#pragma unroll
  for (float sum : sums) total += sum;
  const float scale = rsqrtf(fmaf(total, 1.f / WIDTH, eps));

#pragma unroll
  for (int i = 0; i < HELD; ++i) {
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const float2 v = __bfloat1622float2(held[i].pairs[p]);
      const float2 gain = __bfloat1622float2(gains[i].pairs[p]);
      held[i].pairs[p] = __floats2bfloat162_rn(v.x * scale * gain.x, v.y * scale * gain.y);
    }
    if (in_row(i)) out[first + i * THREADS] = held[i].bits;
  }
}
