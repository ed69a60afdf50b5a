// A block makes POOLED_H × POOLED_W pooled pixels, so the convolution's output never reaches
// memory. It stages the input patch under them one channel at a time, with columns sorted by their
// phase in the stride so that neighbouring lanes read neighbouring words. A warp owns FILTERS
// filters and pools each through a small shared buffer.
/* plan
requires = [
  "x.dim() == 4",
  "self.conv.groups == 1 and self.conv.dilation == (1, 1)",
  "self.pool.padding == 0 and self.pool.dilation == 1 and not self.pool.ceil_mode",
  "PIXELS * FILTERS <= 100",
  "SHARED_BYTES <= SHARED_MAX",
]

[tune]
POOLED_H = [4, 3, 7]
POOLED_W = [7, 9, 14]
WARPS = [8, 4]
FILTERS = [12, 8, 4]

[define]
CHANNELS = "self.conv.weight.shape[1]"
TAPS_H = "self.conv.weight.shape[2]"
TAPS_W = "self.conv.weight.shape[3]"
IN_H = "x.shape[2]"
IN_W = "x.shape[3]"
OUT_C = "out.shape[1]"
OUT_H = "out.shape[2]"
OUT_W = "out.shape[3]"
STRIDE_H = "self.conv.stride[0]"
STRIDE_W = "self.conv.stride[1]"
PAD_H = "self.conv.padding[0]"
PAD_W = "self.conv.padding[1]"
POOL = "self.pool.kernel_size"
POOL_STRIDE = "self.pool.stride"
CONV_H = "(POOLED_H - 1) * POOL_STRIDE + POOL"
CONV_W = "(POOLED_W - 1) * POOL_STRIDE + POOL"
PIXELS = "cdiv(CONV_H * CONV_W, 32)"
PATCH_H = "(CONV_H - 1) * STRIDE_H + TAPS_H"
PHASE_W = "CONV_W + (TAPS_W - 1) // STRIDE_W"
WEIGHT_WORDS = "TAPS_H * TAPS_W * (WARPS * FILTERS + 4)"
SHARED_BYTES = "4 * (WEIGHT_WORDS + PATCH_H * STRIDE_W * PHASE_W + WARPS * 32 * PIXELS)"

[[launch]]
kernel = "convolve_and_pool"
grid = [
  "x.shape[0] * cdiv(OUT_H, POOLED_H) * cdiv(OUT_W, POOLED_W)",
  "cdiv(OUT_C, WARPS * FILTERS)",
]
block = ["32 * WARPS"]
shared = "SHARED_BYTES"
args = ["x", "self.conv.weight", "self.conv.bias", "out"]
*/
struct alignas(16) Four {
  float v[4];
};

constexpr int THREADS = 32 * WARPS, TAPS = TAPS_H * TAPS_W, BLOCK_FILTERS = WARPS * FILTERS;
constexpr int PATCH_W = STRIDE_W * PHASE_W;
constexpr int TILES_H = (OUT_H + POOLED_H - 1) / POOLED_H;
constexpr int TILES_W = (OUT_W + POOLED_W - 1) / POOLED_W;

__device__ int by_phase(int column) { return column % STRIDE_W * PHASE_W + column / STRIDE_W; }

// Unlike fmaxf, it passes a NaN on.
__device__ float larger(float a, float b) { return a > b || a != a ? a : b; }

extern "C" __global__ void __launch_bounds__(THREADS)
    convolve_and_pool(const float* __restrict__ x, const float* __restrict__ weight,
                      const float* __restrict__ bias, float* __restrict__ out) {
  extern __shared__ float4 memory[];
  auto weights = reinterpret_cast<Four(*)[BLOCK_FILTERS / 4 + 1]>(memory);
  float* patch = reinterpret_cast<float*>(weights + TAPS);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float* unpooled = patch + PATCH_H * PATCH_W + warp * 32 * PIXELS;

  const size_t image = blockIdx.x / (TILES_H * TILES_W);
  const int row0 = blockIdx.x / TILES_W % TILES_H * POOLED_H;
  const int col0 = blockIdx.x % TILES_W * POOLED_W;
  const int top = row0 * POOL_STRIDE * STRIDE_H - PAD_H;
  const int left = col0 * POOL_STRIDE * STRIDE_W - PAD_W;
  const int filter0 = blockIdx.y * BLOCK_FILTERS, filters = min(BLOCK_FILTERS, OUT_C - filter0);

  int corner[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const int pixel = min(lane + 32 * p, CONV_H * CONV_W - 1);
    corner[p] = pixel / CONV_W * STRIDE_H * PATCH_W + pixel % CONV_W;
  }

  float sums[FILTERS][PIXELS] = {};
  for (int channel = 0; channel < CHANNELS; ++channel) {
    const float* plane = x + (image * CHANNELS + channel) * IN_H * IN_W;
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < PATCH_H * PATCH_W; i += THREADS) {
      const int row = top + i / PATCH_W, col = left + i % PATCH_W;
      const bool inside = (unsigned)row < IN_H && (unsigned)col < IN_W;
      patch[i / PATCH_W * PATCH_W + by_phase(i % PATCH_W)] = inside ? plane[row * IN_W + col] : 0.f;
    }
#pragma unroll 4
    for (int i = threadIdx.x; i < BLOCK_FILTERS * TAPS; i += THREADS) {
      const int f = i / TAPS, tap = i % TAPS;
      weights[tap][f / 4].v[f % 4] =
          f < filters ? weight[((size_t)(filter0 + f) * CHANNELS + channel) * TAPS + tap] : 0.f;
    }
    __syncthreads();
    if (warp * FILTERS >= filters) continue;
#pragma unroll 1
    for (int dy = 0; dy < TAPS_H; ++dy)
#pragma unroll
      for (int dx = 0; dx < TAPS_W; ++dx) {
        Four w[FILTERS / 4];
        for (int f = 0; f < FILTERS / 4; ++f)
          w[f] = weights[dy * TAPS_W + dx][warp * FILTERS / 4 + f];
#pragma unroll
        for (int p = 0; p < PIXELS; ++p) {
          const float in = patch[corner[p] + dy * PATCH_W + by_phase(dx)];
#pragma unroll
          for (int f = 0; f < FILTERS; ++f) sums[f][p] += w[f / 4].v[f % 4] * in;
        }
      }
  }

#pragma unroll
  for (int f = 0; f < FILTERS; ++f) {
    const int filter = filter0 + warp * FILTERS + f;
    if (filter >= OUT_C) break;
    const float shift = bias ? bias[filter] : 0.f;
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) unpooled[lane + 32 * p] = sums[f][p] + shift;
    __syncwarp();
    for (int i = lane; i < POOLED_H * POOLED_W; i += 32) {
      const int row = i / POOLED_W, col = i % POOLED_W;
      float best = 0.f;  // the ReLU
      for (int dy = 0; dy < POOL; ++dy)
        for (int dx = 0; dx < POOL; ++dx)
          best = larger(best, unpooled[(row * POOL_STRIDE + dy) * CONV_W + col * POOL_STRIDE + dx]);
      if (row0 + row < OUT_H && col0 + col < OUT_W)
        out[((image * OUT_C + filter) * OUT_H + row0 + row) * OUT_W + col0 + col] = best;
    }
    __syncwarp();
  }
}
