// A TF32 implicit GEMM for a network's first layer, pooled in registers. All the weights stay in
// shared memory. Each warpgroup walks down its own run of rows with a running maximum; TMA brings
// only the input rows that are new. A thread owns two adjacent pixels and takes a window's third
// from its neighbour, so a warp's 16 pixels make 7 pooled ones.
/* plan
arch = "sm_90a"
requires = [
  "x.dim() == 4 and x.shape[3] % 4 == 0",
  "self.conv.groups == 1 and self.conv.dilation == (1, 1)",
  "self.pool.kernel_size == 3 and self.pool.stride == 2",
  "self.pool.padding == 0 and self.pool.dilation == 1 and not self.pool.ceil_mode",
  "OUT_C <= 96 and OUT_W <= 28 and PITCH <= 256 and STEPS <= 24 and CHANNELS <= 8",
  "ALL_ROWS >= 2 and PARTS <= STEPS and SHARED_BYTES <= SHARED_MAX",
]

[tune]
PARTS = [2, 3, 1]

[define]
CHANNELS = "self.conv.weight.shape[1]"
TAPS_H = "self.conv.weight.shape[2]"
TAPS_W = "self.conv.weight.shape[3]"
OUT_C = "out.shape[1]"
OUT_H = "out.shape[2]"
OUT_W = "out.shape[3]"
STRIDE_H = "self.conv.stride[0]"
STRIDE_W = "self.conv.stride[1]"
PAD_H = "self.conv.padding[0]"
PAD_W = "self.conv.padding[1]"
CONV_W = "2 * OUT_W + 1"
QUADS = "cdiv(TAPS_W, 4)"
STEPS = "cdiv(TAPS_H * QUADS, 2)"
BANDS = "cdiv(TAPS_H, STRIDE_H)"
MARGIN = "cdiv(PAD_W, 4) * 4"
PITCH = "cdiv(MARGIN - PAD_W + (CONV_W - 1) * STRIDE_W + 4 * QUADS, 4) * 4"
BAND_BYTES = "cdiv(STRIDE_H * PITCH * 4, 128) * 128"
SHARED_BYTES = "CHANNELS * (STEPS * 3072 + 2 * BANDS * BAND_BYTES + 24) + 384"
ALL_ROWS = "out.shape[0] * OUT_H"

[scratch]
packed = { dtype = "float32", shape = ["CHANNELS", "2 * STEPS", 96, 4] }

[tensor_map]
x_bands = { tensor = "x", box = [1, 1, "STRIDE_H", "PITCH"] }

[[launch]]
kernel = "pack_weights"
grid = ["CHANNELS * 2 * STEPS"]
block = [384]
args = ["self.conv.weight", "packed"]

[[launch]]
kernel = "convolve_and_pool"
grid = ["min(SM_COUNT, ALL_ROWS // 2)"]
block = [256]
shared = "SHARED_BYTES"
args = ["x_bands", "packed", "self.conv.bias", "out"]
*/
#include <kerneltui/v1/wgmma.cuh>

// A quad is four adjacent taps of a filter's row; each wgmma takes two. Missing taps are zeros.
extern "C" __global__ void pack_weights(const float* __restrict__ weight,
                                        uint32_t* __restrict__ packed) {
  const int channel = blockIdx.x / (2 * STEPS), quad = blockIdx.x % (2 * STEPS);
  const int filter = threadIdx.x / 4, dy = quad / QUADS, dx = quad % QUADS * 4 + threadIdx.x % 4;
  const bool real = filter < OUT_C && dy < TAPS_H && dx < TAPS_W;
  packed[blockIdx.x * 384 + threadIdx.x] =
      real ? kt::cvt_rn_tf32(weight[((filter * CHANNELS + channel) * TAPS_H + dy) * TAPS_W + dx])
           : 0;
}

struct Shared {
  float weights[CHANNELS][2 * STEPS][96][4];
  float bands[2][CHANNELS][BANDS][BAND_BYTES / 4];  // a band is STRIDE_H rows of the input
  float bias[96];
  kt::Mbarrier weights_full[CHANNELS], bands_full[2][CHANNELS];

  __device__ void prepare(const float* packed, const float* shifts) {
    if (threadIdx.x == 0)
      for (int c = 0; c < CHANNELS; ++c) {
        weights_full[c].init(1), bands_full[0][c].init(1), bands_full[1][c].init(1);
        weights_full[c].arrive_expect_tx(sizeof(weights[c]));
        kt::cp_async_bulk(weights[c], packed + c * STEPS * 768, STEPS * 3072, weights_full[c]);
      }
    if (threadIdx.x < 96)
      bias[threadIdx.x] = shifts && threadIdx.x < OUT_C ? shifts[threadIdx.x] : 0.f;
    __syncthreads();
  }
};

// A row of the convolution. One that is `fresh` does not follow on from the row before it.
struct Row {
  int image, y;
  bool fresh;
};

// A warpgroup's walk down rows of the convolution.
struct Walk {
  Shared& shared;
  const CUtensorMap& x_bands;
  int group;
  int count = 0;

  __device__ void sync() { kt::bar_sync(1 + group, 128); }

  __device__ void request(Row row, int channel) {
    if (threadIdx.x % 128 != 0 || row.image < 0) return;
    kt::Mbarrier& full = shared.bands_full[group][channel];
    full.arrive_expect_tx((row.fresh ? BANDS : 1) * STRIDE_H * PITCH * 4);
    for (int band = row.y + (row.fresh ? 0 : BANDS - 1); band < row.y + BANDS; ++band)
      kt::tma_load(shared.bands[group][channel][band % BANDS], x_bands, full, row.image, channel,
                   band * STRIDE_H - PAD_H, -MARGIN);
  }

  // Element i of `sums` is for pixels[i / 2 % 2] and filter i / 4 × 8 + lane % 4 × 2 + i % 2.
  __device__ void convolve(float (&sums)[48], const int (&pixels)[2], Row row, Row next) {
    const int tap = threadIdx.x % 4;
    // Starting a row apart, one warpgroup has the tensor cores while the other stores.
    if (count == 0 && group == 1) kt::bar_sync(3, 256);
    // A channel is taken in PARTS parts, each gathered while the one before it is multiplied.
#pragma unroll
    for (int part = 0; part < CHANNELS * PARTS; ++part) {
      const int channel = part / PARTS;
      const int first = part % PARTS * STEPS / PARTS, last = (part % PARTS + 1) * STEPS / PARTS;
      if (part % PARTS == 0) shared.bands_full[group][channel].wait(count);
      if (part % PARTS == 0 && count == 0) shared.weights_full[channel].wait(0);
      uint32_t inputs[4 * STEPS];
#pragma unroll
      for (int i = 0; i < 4 * STEPS; ++i) {
        if (i < 4 * first || i >= 4 * last) continue;
        const int dy = i / 2 / QUADS, dx = i / 2 % QUADS * 4 + tap;
        const float* band = shared.bands[group][channel][unsigned(row.y + dy / STRIDE_H) % BANDS];
        const int column = MARGIN - PAD_W + min(pixels[i % 2], CONV_W - 1) * STRIDE_W + dx;
        inputs[i] =
            dy < TAPS_H && dx < TAPS_W ? kt::cvt_rn_tf32(band[dy % STRIDE_H * PITCH + column]) : 0;
        asm volatile("" : "+r"(inputs[i]));
      }
      // Unswizzled: a step's two quads are 1536 bytes apart, and groups of 8 filters 128.
      const uint64_t weights =
          kt::shared_address(shared.weights[channel]) % (1 << 18) / 16 | 96ull << 16 | 8ull << 32;
      kt::wgmma_fence();
#pragma unroll
      for (int step = 0; step < STEPS; ++step)
        if (step >= first && step < last)
          kt::wgmma<float>(sums, inputs + 4 * step, weights + 192 * step, channel > 0 || step > 0);
      kt::wgmma_commit_group();
      if (part % PARTS == PARTS - 1) {
        sync();
        request(next, channel);
      }
      kt::wgmma_wait_group<1>();
    }
    if (count == 0 && group == 0) kt::bar_arrive(3, 256);
    kt::wgmma_wait_group<0>(sums);
    ++count;
  }
};

extern "C" __global__ void __launch_bounds__(256, 1)
    convolve_and_pool(const __grid_constant__ CUtensorMap x_bands, const float* __restrict__ packed,
                      const float* __restrict__ bias, float* __restrict__ out) {
  extern __shared__ __align__(128) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  shared.prepare(packed, bias);
  Walk walk{shared, x_bands, int(__shfl_sync(~0u, threadIdx.x / 128, 0))};
  const int walker = 2 * blockIdx.x + walk.group, lane = threadIdx.x % 32;
  const int begin = (int64_t)ALL_ROWS * walker / (2 * gridDim.x);
  const int end = (int64_t)ALL_ROWS * (walker + 1) / (2 * gridDim.x);
  // The upper half of a warp has its two pixels the other way round, to spread over all the banks.
  const int pooled = threadIdx.x / 32 % 4 * 7 + lane / 4, upper = lane / 16;
  const int pixels[2] = {2 * pooled + upper, 2 * pooled + 1 - upper};

  Row row{begin / OUT_H, begin % OUT_H * 2, true};
  for (int channel = 0; channel < CHANNELS; ++channel) walk.request(row, channel);
  float best[48] = {};
  for (int index = begin; index < end;) {
    const bool closes = !row.fresh && row.y % 2 == 0;  // the third row of a window
    index += closes;
    Row next{row.image, row.y + 1, false};
    if (row.y == 2 * OUT_H) next = Row{row.image + 1, 0, true};
    if (index == end) next.image = -1;

    float sums[48];
    walk.convolve(sums, pixels, row, next);
    if (closes) {
      const size_t first_plane = (size_t)row.image * OUT_C + lane % 4 * 2;
      float* to = out + (first_plane * OUT_H + row.y / 2 - 1) * OUT_W + pooled;
#pragma unroll
      for (int j = 0; j < 24; ++j) {
        const int i = j / 2 * 4 + j % 2, plane = j / 2 * 8 + j % 2, filter = plane + lane % 4 * 2;
        const float one = kt::max_nan(best[i], sums[i]);
        const float other = kt::max_nan(best[i + 2], sums[i + 2]);
        const float third = __shfl_down_sync(~0u, upper ? other : one, 4);
        const float v =
            kt::max_nan(kt::max_nan(kt::max_nan(one, other), third) + shared.bias[filter], 0.f);
        if (lane < 28 && pooled < OUT_W && filter < OUT_C) to[(size_t)plane * OUT_H * OUT_W] = v;
      }
    }
#pragma unroll
    for (int i = 0; i < 48; ++i) best[i] = row.y % 2 ? kt::max_nan(best[i], sums[i]) : sums[i];
    row = next;
  }
}
