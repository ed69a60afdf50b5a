// A TF32 implicit GEMM for sm_80 and later, pooled in shared memory. cp.async stages the input
// patch under a block's pooled pixels, a few channels at a time, and warps gather their operands
// from it through a table of tap offsets. Weights come from the cache in fragment order.
/* plan
arch = "sm_80"
requires = [
  "x.dim() == 4 and self.conv.groups == 1 and self.conv.dilation == (1, 1)",
  "self.pool.padding == 0 and self.pool.dilation == 1 and not self.pool.ceil_mode",
  "PIXEL_TILES * FILTER_TILES <= 24 and SHARED_BYTES <= SHARED_MAX",
]

[tune]
POOLED_H = [3, 4, 6, 7]
POOLED_W = [14, 9, 7]
FILTER_TILES = [3, 2, 1, 4]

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
POOL = "self.pool.kernel_size"
POOL_STRIDE = "self.pool.stride"
CONV_H = "(POOLED_H - 1) * POOL_STRIDE + POOL"
CONV_W = "(POOLED_W - 1) * POOL_STRIDE + POOL"
TILES_H = "cdiv(OUT_H, POOLED_H)"
TILES_W = "cdiv(OUT_W, POOLED_W)"
IN_H = "x.shape[2]"
IN_W = "x.shape[3]"
PIXEL_TILES = "cdiv(CONV_H * CONV_W, 32)"
PATCH_H = "(CONV_H - 1) * STRIDE_H + TAPS_H"
PATCH_W = "(CONV_W - 1) * STRIDE_W + TAPS_W"
DEPTH = "min(CHANNELS, max(1, 72 // (TAPS_H * TAPS_W)))"
SLABS = "cdiv(CHANNELS, DEPTH)"
STEPS = "cdiv(DEPTH * TAPS_H * TAPS_W, 8)"
FILTER_BLOCKS = "cdiv(OUT_C, 32 * FILTER_TILES)"
SHARED_BYTES = "32 * STEPS + 4 * max(2 * DEPTH * PATCH_H * PATCH_W, 32 * (32 * PIXEL_TILES + 8))"

[scratch]
packed = { dtype = "float32", shape = ["FILTER_BLOCKS * 2 * FILTER_TILES", "SLABS * STEPS", 128] }

[[launch]]
kernel = "pack_weights"
grid = ["SLABS * STEPS", "FILTER_BLOCKS * 2 * FILTER_TILES"]
block = [128]
args = ["self.conv.weight", "packed"]

[[launch]]
kernel = "convolve_and_pool"
grid = ["x.shape[0] * TILES_H * TILES_W", "FILTER_BLOCKS"]
block = [256]
shared = "SHARED_BYTES"
args = ["x", "packed", "self.conv.bias", "out"]
*/
#include <kerneltui/v1/vec.cuh>

// d (16 × 8) += a (16 × 8) × b (8 × 8). With kt::mma_sync, the main loop is longer.
__device__ void multiply(float* d, const uint32_t* a, const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// A slab is DEPTH channels, and its taps are padded with zeros to STEPS groups of 8.
constexpr int TAPS = TAPS_H * TAPS_W, PATCH = DEPTH * PATCH_H * PATCH_W;

// Orders the weights so that a lane's fragment of 16 filters × 8 taps is one 16-byte load.
extern "C" __global__ void pack_weights(const float* __restrict__ weight,
                                        uint32_t* __restrict__ packed) {
  const int lane = threadIdx.x / 4, i = threadIdx.x % 4;
  const int filter = 16 * blockIdx.y + i % 2 * 8 + lane / 4;
  const int tap = blockIdx.x % STEPS * 8 + i / 2 * 4 + lane % 4;
  const int at = blockIdx.x / STEPS * DEPTH * TAPS + tap;
  const bool real = filter < OUT_C && tap < DEPTH * TAPS && at < CHANNELS * TAPS;
  packed[((size_t)blockIdx.y * gridDim.x + blockIdx.x) * 128 + threadIdx.x] =
      real ? kt::cvt_rna_tf32(weight[(size_t)filter * CHANNELS * TAPS + at]) : 0;
}

struct Shared {
  int offsets[8 * STEPS];  // of each tap, from a window's corner in the patch
  union {
    float patches[2][PATCH];
    float results[32][32 * PIXEL_TILES + 8];
  };
};

__device__ void stage_patch(float* patch, const float* image, int slab, int top, int left) {
  for (int line = threadIdx.x / 32; line < DEPTH * PATCH_H; line += 8) {
    const int channel = slab * DEPTH + line / PATCH_H, row = top + line % PATCH_H;
    const bool real = channel < CHANNELS && (unsigned)row < IN_H;
    const float* from = image + (real ? ((size_t)channel * IN_H + row) * IN_W : 0);
#pragma unroll
    for (int first = 0; first < PATCH_W; first += 32) {
      const int i = first + threadIdx.x % 32;
      const bool inside = real && (unsigned)(left + i) < IN_W;
      if (i < PATCH_W)  // kt::cp_async makes the loop over slabs longer
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                     ::"r"(kt::shared_address(patch + line * PATCH_W + i)),
                       "l"(from + (inside ? left + i : 0)),
                       "r"(inside ? 4 : 0) : "memory");
    }
  }
  kt::cp_async_commit_group();
}

// Convolves CONV_H × CONV_W pixels from (row0, col0), and hands `finish` each filter's, a warp at a
// time.
template <class Finish>
__device__ void convolve_tile(const float* image, const uint4* packed, int row0, int col0,
                              Finish finish) {
  extern __shared__ uint4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, pixel0 = warp / 2 * 8 * PIXEL_TILES;
  const int top = row0 * STRIDE_H - PAD_H, left = col0 * STRIDE_W - PAD_W;
  stage_patch(shared.patches[0], image, 0, top, left);
  for (int tap = threadIdx.x; tap < 8 * STEPS; tap += 256)
    shared.offsets[tap] =
        tap < DEPTH * TAPS
            ? (tap / TAPS * PATCH_H + tap % TAPS / TAPS_W) * PATCH_W + tap % TAPS_W : 0;
  int corners[PIXEL_TILES];
#pragma unroll
  for (int p = 0; p < PIXEL_TILES; ++p) {
    const int pixel = min(pixel0 + 8 * p + lane / 4, CONV_H * CONV_W - 1);
    corners[p] = pixel / CONV_W * STRIDE_H * PATCH_W + pixel % CONV_W * STRIDE_W;
  }

  float sums[FILTER_TILES][PIXEL_TILES][4] = {};
  packed += (size_t)(blockIdx.y * 2 * FILTER_TILES + warp % 2) * SLABS * STEPS * 32 + lane;
  // Of the step's 8 taps, `real` are no padding. The rest get no input, since 0 × infinity is NaN.
  auto take_step = [&](const float* patch, int step, int real) {
    uint4 weights[FILTER_TILES];
#pragma unroll
    for (int f = 0; f < FILTER_TILES; ++f) weights[f] = __ldg(packed + 2 * f * SLABS * STEPS * 32);
    packed += 32;
    const float* near = patch + shared.offsets[8 * step + lane % 4];
    const float* far = patch + shared.offsets[8 * step + 4 + lane % 4];
#pragma unroll
    for (int p = 0; p < PIXEL_TILES; ++p) {
      const uint32_t inputs[] = {lane % 4 < real ? kt::cvt_rna_tf32(near[corners[p]]) : 0,
                                 lane % 4 + 4 < real ? kt::cvt_rna_tf32(far[corners[p]]) : 0};
#pragma unroll
      for (int f = 0; f < FILTER_TILES; ++f) multiply(sums[f][p], &weights[f].x, inputs);
    }
  };
#pragma unroll 1
  for (int slab = 0; slab < SLABS; ++slab) {
    kt::cp_async_wait_group<0>();
    __syncthreads();
    if (slab + 1 < SLABS) stage_patch(shared.patches[(slab + 1) % 2], image, slab + 1, top, left);
#pragma unroll 1
    for (int step = 0; step < DEPTH * TAPS / 8; ++step)
      take_step(shared.patches[slab % 2], step, 8);
    if (DEPTH * TAPS % 8) take_step(shared.patches[slab % 2], STEPS - 1, DEPTH * TAPS % 8);
  }

#pragma unroll
  for (int f = 0; f < FILTER_TILES; ++f) {
    __syncthreads();
#pragma unroll
    for (int p = 0; p < PIXEL_TILES; ++p)
      for (int i = 0; i < 2; ++i) {
        float* line = shared.results[warp % 2 * 16 + 8 * i + lane / 4];
        reinterpret_cast<float2&>(line[pixel0 + 8 * p + lane % 4 * 2]) =
            make_float2(sums[f][p][2 * i], sums[f][p][2 * i + 1]);
      }
    __syncthreads();
#pragma unroll 1
    for (int i = warp; i < 32; i += 8) {
      const int filter = (blockIdx.y * FILTER_TILES + f) * 32 + i;
      if (filter < OUT_C) finish(filter, shared.results[i]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(256, 2)
    convolve_and_pool(const float* __restrict__ x, const uint4* __restrict__ packed,
                      const float* __restrict__ bias, float* __restrict__ out) {
  const size_t image = blockIdx.x / (TILES_H * TILES_W);
  const int row0 = blockIdx.x / TILES_W % TILES_H * POOLED_H;
  const int col0 = blockIdx.x % TILES_W * POOLED_W;
  auto pool = [&](int filter, const float* tile) {
    const float shift = bias ? bias[filter] : 0.f;
    float* plane = out + (image * OUT_C + filter) * OUT_H * OUT_W;
    for (int i = threadIdx.x % 32; i < POOLED_H * POOLED_W; i += 32) {
      const int row = i / POOLED_W, col = i % POOLED_W;
      const float* window = tile + (row * CONV_W + col) * POOL_STRIDE;
      float best = window[0];
      for (int j = 1; j < POOL * POOL; ++j)
        best = kt::max_nan(best, window[j / POOL * CONV_W + j % POOL]);
      if (row0 + row < OUT_H && col0 + col < OUT_W)
        plane[(row0 + row) * OUT_W + col0 + col] = kt::relu(best + shift);
    }
  };
  convolve_tile(x + image * CHANNELS * IN_H * IN_W, packed, row0 * POOL_STRIDE, col0 * POOL_STRIDE,
                pool);
}
