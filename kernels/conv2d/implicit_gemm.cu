// The convolution as a product of filters × taps by taps × pixels, whose second factor is gathered
// into shared memory a slab of taps at a time and never stored. A lane owns PIXELS pixels and a
// warp FILTERS filters, so weights are broadcast and each store of a warp is one run of the output.
/* plan
requires = [
  "x.dim() == 4 and x.numel() < 2 ** 31 and ALL_PIXELS < 2 ** 30",
  "self.conv.groups == 1 and x.shape[1] == CHANNELS",
  "SLAB % WARPS == 0",
]

[tune]
WARPS = [8, 4]
FILTERS = [12, 8, 4]
PIXELS = [4, 8]
SLAB = [16, 8, 24]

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
DILATION_H = "self.conv.dilation[0]"
DILATION_W = "self.conv.dilation[1]"
ALL_PIXELS = "out.numel() // OUT_C"

[[launch]]
kernel = "convolve"
grid = ["cdiv(ALL_PIXELS, 32 * PIXELS)", "cdiv(OUT_C, WARPS * FILTERS)"]
block = ["32 * WARPS"]
args = ["x", "self.conv.weight", "self.conv.bias", "out"]
*/
struct alignas(16) Four {
  float v[4];
};

constexpr int THREADS = 32 * WARPS, TAPS = CHANNELS * TAPS_H * TAPS_W, PLANE = OUT_H * OUT_W;
constexpr int BLOCK_FILTERS = WARPS * FILTERS;
constexpr int WEIGHT_LOADS = (SLAB * BLOCK_FILTERS + THREADS - 1) / THREADS;

extern "C" __global__ void __launch_bounds__(THREADS, PIXELS == 4 ? 512 / THREADS : 1)
    convolve(const float* __restrict__ x, const float* __restrict__ weight,
             const float* __restrict__ bias, float* __restrict__ out) {
  __shared__ Four inputs[SLAB][PIXELS / 4][32];
  __shared__ Four weights[SLAB][BLOCK_FILTERS / 4 + 1];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int pixel0 = blockIdx.x * 32 * PIXELS + lane, filter0 = blockIdx.y * BLOCK_FILTERS;

  int top[PIXELS], left[PIXELS], corner[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const int pixel = min(pixel0 + 32 * p, ALL_PIXELS - 1);
    top[p] = pixel % PLANE / OUT_W * STRIDE_H - PAD_H;
    left[p] = pixel % OUT_W * STRIDE_W - PAD_W;
    corner[p] = (pixel / PLANE * CHANNELS * IN_H + top[p]) * IN_W + left[p];
  }

  Four next_inputs[SLAB / WARPS][PIXELS / 4];
  float next_weights[WEIGHT_LOADS];
  auto fetch = [&](int tap0) {
#pragma unroll
    for (int i = 0; i < SLAB / WARPS; ++i) {
      const int tap = tap0 + i * WARPS + warp;
      const int dy = tap / TAPS_W % TAPS_H * DILATION_H, dx = tap % TAPS_W * DILATION_W;
      const int offset = (tap / (TAPS_H * TAPS_W) * IN_H + dy) * IN_W + dx;
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) {
        const bool inside =
            tap < TAPS && (unsigned)(top[p] + dy) < IN_H && (unsigned)(left[p] + dx) < IN_W;
        next_inputs[i][p / 4].v[p % 4] = inside ? x[corner[p] + offset] : 0.f;
      }
    }
#pragma unroll
    for (int i = 0; i < WEIGHT_LOADS; ++i) {
      const int at = i * THREADS + threadIdx.x, filter = filter0 + at / SLAB;
      const int tap = tap0 + at % SLAB;
      next_weights[i] = filter < OUT_C && tap < TAPS ? weight[(size_t)filter * TAPS + tap] : 0.f;
    }
  };

  float sums[FILTERS][PIXELS] = {};
  fetch(0);
  for (int tap0 = 0; tap0 < TAPS; tap0 += SLAB) {
#pragma unroll
    for (int i = 0; i < SLAB / WARPS; ++i)
      for (int p = 0; p < PIXELS / 4; ++p) inputs[i * WARPS + warp][p][lane] = next_inputs[i][p];
#pragma unroll
    for (int i = 0; i < WEIGHT_LOADS; ++i) {
      const int at = i * THREADS + threadIdx.x, filter = at / SLAB;
      if (filter < BLOCK_FILTERS) weights[at % SLAB][filter / 4].v[filter % 4] = next_weights[i];
    }
    __syncthreads();
    if (tap0 + SLAB < TAPS) fetch(tap0 + SLAB);
#pragma unroll
    for (int tap = 0; tap < SLAB; ++tap) {
      Four in[PIXELS / 4], w[FILTERS / 4];
      for (int p = 0; p < PIXELS / 4; ++p) in[p] = inputs[tap][p][lane];
      for (int f = 0; f < FILTERS / 4; ++f) w[f] = weights[tap][warp * FILTERS / 4 + f];
#pragma unroll
      for (int f = 0; f < FILTERS; ++f)
#pragma unroll
        for (int p = 0; p < PIXELS; ++p) sums[f][p] += w[f / 4].v[f % 4] * in[p / 4].v[p % 4];
    }
    __syncthreads();
  }

#pragma unroll
  for (int f = 0; f < FILTERS; ++f) {
    const int filter = filter0 + warp * FILTERS + f;
    if (filter >= OUT_C) break;
    const float shift = bias ? bias[filter] : 0.f;
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
      const int pixel = pixel0 + 32 * p;
      if (pixel < ALL_PIXELS)
        out[((size_t)(pixel / PLANE) * OUT_C + filter) * PLANE + pixel % PLANE] =
            sums[f][p] + shift;
    }
  }
}
