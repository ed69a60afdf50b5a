// For sm_80 and later. cp.async keeps a ring of slabs filled, with rows padded by 16 bytes so that
// ldmatrix never clashes. Each warp makes 64 × 64 outputs with mma.sync.
/* plan
arch = "sm_80"
requires = [
  "B.dim() == 2 and DEPTH % TILE_K == 0 and COLS % TILE_N == 0",
  "THREADS <= 256 and SHARED_BYTES <= SHARED_MAX",
]

[tune]
TILE_M = [128, 256, 64]
TILE_N = [128, 256, 64]
TILE_K = [64, 32]
STAGES = [2, 3, 4]

[define]
DEPTH = "A.shape[-1]"
ROWS = "A.numel() // DEPTH"
COLS = "B.shape[-1]"
THREADS = "TILE_M * TILE_N // 128"
TILES_M = "cdiv(ROWS, TILE_M)"
TILES_N = "COLS // TILE_N"
SHARED_BYTES = "2 * STAGES * (TILE_M * (TILE_K + 8) + TILE_K * (TILE_N + 8))"

[[launch]]
kernel = "matmul"
grid = ["TILES_M * TILES_N"]
block = ["THREADS"]
shared = "SHARED_BYTES"
args = ["A", "B", "out"]
*/
#include <kerneltui/v1/vec.cuh>

constexpr int BAND = 8, SLABS = DEPTH / TILE_K;

// Starts to copy HEIGHT rows of a matrix into a tile whose rows are padded by 16 bytes. Rows from
// `valid` on become zeros.
template <int HEIGHT, int PITCH>
__device__ void stage(half (&tile)[HEIGHT][PITCH], const half* from, int stride,
                      int valid = HEIGHT) {
  constexpr int ACROSS = PITCH / 8 - 1;
#pragma unroll
  for (int first = 0; first < HEIGHT * ACROSS; first += THREADS) {
    const int row = (first + threadIdx.x) / ACROSS, col = (first + threadIdx.x) % ACROSS * 8;
    if (HEIGHT * ACROSS % THREADS == 0 || row < HEIGHT)
      kt::cp_async(&tile[row][col], from + (row < valid ? row * stride + col : 0), row < valid);
  }
  kt::cp_async_commit_group();
}

struct Slab {
  half a[TILE_M][TILE_K + 8];
  half b[TILE_K][TILE_N + 8];
};

extern "C" __global__ void __launch_bounds__(THREADS)
    matmul(const half* __restrict__ A, const half* __restrict__ B, uint4* __restrict__ out) {
  extern __shared__ uint4 memory[];
  Slab* slabs = reinterpret_cast<Slab*>(memory);
  const int2 tile = kt::banded_tile(blockIdx.x, TILES_M, TILES_N, BAND);
  const int row0 = tile.y * TILE_M, col0 = tile.x * TILE_N;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / (TILE_N / 64) * 64, warp_col = warp % (TILE_N / 64) * 64;

  auto fetch = [&](unsigned k) {
    if (k >= SLABS) return kt::cp_async_commit_group(), kt::cp_async_commit_group();
    stage(slabs[k % STAGES].a, A + (size_t)row0 * DEPTH + k * TILE_K, DEPTH,
          ROWS % TILE_M == 0 ? TILE_M : ROWS - row0);
    stage(slabs[k % STAGES].b, B + (size_t)k * TILE_K * COLS + col0, COLS);
  };
  // Two sets of fragments: one is loaded while the other is multiplied.
  uint32_t a[2][4][4], b[2][16];
  auto read = [&](unsigned k, int step) {
    const Slab& slab = slabs[k % STAGES];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      kt::ldmatrix_x4(a[step % 2][i],
                    &slab.a[warp_row + 16 * i + lane % 16][16 * step + lane / 16 * 8]);
      kt::ldmatrix_x4_trans(b[step % 2] + 4 * i,
                      &slab.b[16 * step + lane % 16][warp_col + 16 * i + lane / 16 * 8]);
    }
  };

  float sums[4][32] = {};
  for (int k = 0; k < STAGES; ++k) fetch(k);
  kt::cp_async_wait_group<2 * (STAGES - 1)>();
  __syncthreads();
  read(0, 0);
#pragma unroll 1
  for (int k = 0; k < SLABS; ++k)
#pragma unroll
    for (int step = 0; step < TILE_K / 16; ++step) {
      if (step + 1 < TILE_K / 16) {
        read(k, step + 1);
      } else {
        kt::cp_async_wait_group<2 * (STAGES - 2)>();
        __syncthreads();
        read(k + 1, 0);
        fetch(k + STAGES);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 8; ++j)
          kt::mma_sync<half>(sums[i] + 4 * j, a[step % 2][i], b[step % 2] + 2 * j);
    }

#pragma unroll
  for (int i = 0; i < 8; ++i)
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      uint32_t pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float* pair = sums[i / 2] + 16 * part + 4 * j + i % 2 * 2;
        pairs[j] = kt::pack<half>(pair[0], pair[1]);
      }
      const uint4 columns = kt::quad_transpose(pairs);
      const size_t row = row0 + warp_row + 8 * i + lane / 4;
      if (row < ROWS) out[(row * COLS + col0 + warp_col) / 8 + 4 * part + lane % 4] = columns;
    }
}
