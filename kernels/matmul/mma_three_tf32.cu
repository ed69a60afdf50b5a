// For sm_80 and later: float32 accuracy from three TF32 products. cp.async keeps a ring of padded
// slabs filled, and a warp splits its fragments into high and low parts in registers. Tensor cores
// round their sums toward zero, so they sum only one slab, and ordinary additions sum the slabs.
// Infinities and values under 2^-114 do not split, so with those the results are worked out again
// in plain float32.
/* plan
arch = "sm_80"
requires = ["B.dim() == 2 and DEPTH % 4 == 0 and COLS % 4 == 0", "SHARED_BYTES <= SHARED_MAX"]
zero = ["tiny"]

[tune]
TILE_M = [128, 64]
TILE_N = [64, 128]
TILE_K = [32, 16]
STAGES = [3, 2, 4]

[define]
DEPTH = "A.shape[-1]"
ROWS = "A.numel() // DEPTH"
COLS = "B.shape[-1]"
THREADS = "TILE_M * TILE_N // 64"
TILES_M = "cdiv(ROWS, TILE_M)"
TILES_N = "cdiv(COLS, TILE_N)"
SHARED_BYTES = "4 * STAGES * (TILE_M * (TILE_K + 4) + TILE_K * (TILE_N + 8))"

[scratch]
tiny = { dtype = "int32", shape = [1] }

[[launch]]
kernel = "find_tiny"
grid = ["cdiv(A.numel(), 4096)"]
block = [256]
args = ["A", "A.numel() // 4", "tiny"]

[[launch]]
kernel = "find_tiny"
grid = ["cdiv(B.numel(), 4096)"]
block = [256]
args = ["B", "B.numel() // 4", "tiny"]

[[launch]]
kernel = "matmul"
grid = ["TILES_M * TILES_N"]
block = ["THREADS"]
shared = "SHARED_BYTES"
args = ["A", "B", "tiny", "out"]
*/
#include <kerneltui/v1/vec.cuh>

constexpr int BAND = 8, SLABS = (DEPTH + TILE_K - 1) / TILE_K;
constexpr bool WHOLE = ROWS % TILE_M == 0 && COLS % TILE_N == 0 && DEPTH % TILE_K == 0;

// Under 2^-114, a value's low part falls between TF32's smallest steps.
extern "C" __global__ void __launch_bounds__(256)
    find_tiny(const float4* __restrict__ values, size_t count, int* tiny) {
  auto is_tiny = [](float v) { return v != 0.f && fabsf(v) < 0x1p-114f; };
  bool found = false;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float4 v = values[min((blockIdx.x * size_t(4) + i) * 256 + threadIdx.x, count - 1)];
    found |= is_tiny(v.x) | is_tiny(v.y) | is_tiny(v.z) | is_tiny(v.w);
  }
  if (__syncthreads_or(found) && threadIdx.x == 0) atomicOr(tiny, 1);
}

__device__ void split(uint32_t bits, uint32_t& high, uint32_t& low) {
  high = (bits + 0x1000) & ~0x1fff;
  low = __float_as_uint(__uint_as_float(bits) - __uint_as_float(high));
}

// Starts to copy WIDTH columns into each row of `tile`, with zeros beyond the matrix's edges.
template <int WIDTH, int HEIGHT, int PITCH>
__device__ void stage(uint32_t (&tile)[HEIGHT][PITCH], const float* matrix, int rows, int cols,
                      int row0, int col0) {
#pragma unroll
  for (int first = 0; first < HEIGHT * WIDTH / 4; first += THREADS) {
    const int row = (first + threadIdx.x) / (WIDTH / 4);
    const int col = (first + threadIdx.x) % (WIDTH / 4) * 4;
    const bool inside = WHOLE || (row0 + row < rows && col0 + col < cols);
    kt::cp_async(&tile[row][col], matrix + (inside ? (size_t)(row0 + row) * cols + col0 + col : 0),
                 inside);
  }
}

// A thread's sums again, in plain float32: 8 rows and 4 pairs of columns, each 8 apart.
__device__ void multiply_plainly(float (&sums)[64], const float* A, const float* B, int row,
                                 int col) {
#pragma unroll
  for (int i = 0; i < 64; ++i) sums[i] = 0.f;
#pragma unroll 1
  for (size_t k = 0; k < DEPTH; ++k)
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const size_t r = min(row + i / 16 * 16 + i / 2 % 2 * 8, ROWS - 1);
      sums[i] += A[r * DEPTH + k] * B[k * COLS + min(col + i / 4 % 4 * 8 + i % 2, COLS - 1)];
    }
}

struct Slab {
  uint32_t a[TILE_M][TILE_K + 4];
  uint32_t b[TILE_K][TILE_N + 8];
};

extern "C" __global__ void __launch_bounds__(THREADS)
    matmul(const float* __restrict__ A, const float* __restrict__ B, const int* __restrict__ tiny,
           float2* __restrict__ out) {
  extern __shared__ uint4 memory[];
  Slab* slabs = reinterpret_cast<Slab*>(memory);
  const int2 tile = kt::banded_tile(blockIdx.x, TILES_M, TILES_N, BAND);
  const int row0 = tile.y * TILE_M, col0 = tile.x * TILE_N;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / (TILE_N / 32) * 64, warp_col = warp % (TILE_N / 32) * 32;

  auto fetch = [&](unsigned k) {
    if (k < SLABS) {
      stage<TILE_K>(slabs[k % STAGES].a, A, ROWS, DEPTH, row0, k * TILE_K);
      stage<TILE_N>(slabs[k % STAGES].b, B, DEPTH, COLS, k * TILE_K, col0);
    }
    kt::cp_async_commit_group();
  };

  float sums[64] = {};
  for (int k = 0; k < STAGES - 1; ++k) fetch(k);
#pragma unroll 1
  for (unsigned k = 0; k < SLABS; ++k) {
    kt::cp_async_wait_group<STAGES - 2>();
    __syncthreads();
    fetch(k + STAGES - 1);
    const Slab& slab = slabs[k % STAGES];
    float part[64] = {};
#pragma unroll
    for (int step = 0; step < TILE_K; step += 8) {
      uint32_t b_high[8], b_low[8];
#pragma unroll
      for (int j = 0; j < 8; ++j)
        split(slab.b[step + j % 2 * 4 + lane % 4][warp_col + j / 2 * 8 + lane / 4], b_high[j],
              b_low[j]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t high[4], low[4];
        kt::ldmatrix_x4(high, &slab.a[warp_row + 16 * i + lane % 16][step + lane / 16 * 4]);
        for (int j = 0; j < 4; ++j) split(high[j], high[j], low[j]);
        for (int j = 0; j < 4; ++j) kt::mma_sync<float>(part + 16 * i + 4 * j, low, b_high + 2 * j);
        for (int j = 0; j < 4; ++j) kt::mma_sync<float>(part + 16 * i + 4 * j, high, b_low + 2 * j);
        for (int j = 0; j < 4; ++j)
          kt::mma_sync<float>(part + 16 * i + 4 * j, high, b_high + 2 * j);
      }
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) sums[i] += part[i];
  }

  bool exact = !*tiny;
#pragma unroll
  for (int i = 0; i < 64; ++i) exact &= isfinite(sums[i]);
  if (!exact)
    multiply_plainly(sums, A, B, row0 + warp_row + lane / 4, col0 + warp_col + lane % 4 * 2);

#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const size_t row = row0 + warp_row + i / 8 * 16 + i % 2 * 8 + lane / 4;
    const int col = col0 + warp_col + i / 2 % 4 * 8 + lane % 4 * 2;
    if (row < ROWS && col < COLS)
      out[(row * COLS + col) / 2] = make_float2(sums[2 * i], sums[2 * i + 1]);
  }
}
