// A block makes TILE_M × TILE_N of the product and a thread THREAD_M × THREAD_N of that, as 4 × 4
// patches spread out so that a warp's 16-byte reads of shared memory never clash. Slabs of A
// (transposed) and B are double-buffered: the next is fetched while this one is multiplied.
/* plan
requires = [
  "B.dim() == 2 and B.shape[0] == DEPTH",
  "THREADS >= 64 and THREADS <= 512",
  "TILE_M * TILE_K % (4 * THREADS) == 0 and TILE_N * TILE_K % (4 * THREADS) == 0",
]

[tune]
TILE_M = [128, 64]
TILE_N = [128, 64, 256]
TILE_K = [8, 16, 32]
THREAD_M = [8, 4]
THREAD_N = [8, 4]

[define]
DEPTH = "A.shape[-1]"
ROWS = "A.numel() // DEPTH"
COLS = "B.shape[-1]"
THREADS = "TILE_M * TILE_N // (THREAD_M * THREAD_N)"

[[launch]]
kernel = "matmul"
grid = ["cdiv(ROWS, TILE_M) * cdiv(COLS, TILE_N)"]
block = ["THREADS"]
shared = "2 * TILE_K * (TILE_M + 4 + TILE_N) * 4"
args = ["A", "B", "out"]
*/
struct alignas(16) Four {
  float v[4];
};

struct Slab {
  alignas(16) float a[TILE_K][TILE_M + 4];
  alignas(16) float b[TILE_K][TILE_N];
};

constexpr int ACROSS = TILE_N / THREAD_N, DOWN = TILE_M / THREAD_M;
constexpr int A_LOADS = TILE_M * TILE_K / (4 * THREADS), B_LOADS = TILE_N * TILE_K / (4 * THREADS);
constexpr bool WHOLE = ROWS % TILE_M == 0 && COLS % TILE_N == 0 && DEPTH % TILE_K == 0;

// Four neighbours in a row of a HEIGHT × WIDTH matrix, with zeros beyond its edges.
template <int HEIGHT, int WIDTH>
__device__ Four load_four(const float* matrix, int row, int col) {
  const float* at = matrix + (size_t)row * WIDTH + col;
  Four four = {};
  if (WIDTH % 4 != 0) {
    for (int i = 0; i < 4; ++i)
      if (row < HEIGHT && col + i < WIDTH) four.v[i] = at[i];
  } else if (WHOLE || (row < HEIGHT && col < WIDTH)) {
    four = *reinterpret_cast<const Four*>(at);
  }
  return four;
}

extern "C" __global__ void __launch_bounds__(THREADS, 512 / THREADS)
    matmul(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ out) {
  extern __shared__ float4 memory[];
  Slab* slabs = reinterpret_cast<Slab*>(memory);
  constexpr int TILES_ACROSS = (COLS + TILE_N - 1) / TILE_N;
  const int row0 = blockIdx.x / TILES_ACROSS * TILE_M, col0 = blockIdx.x % TILES_ACROSS * TILE_N;
  // A warp covers 4 × 8 threads of the tile.
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int tx = warp % (ACROSS / 8) * 8 + lane % 8, ty = warp / (ACROSS / 8) * 4 + lane / 8;

  Four next_a[A_LOADS], next_b[B_LOADS];
  auto fetch = [&](int k0) {
#pragma unroll
    for (int i = 0; i < A_LOADS; ++i) {
      const int at = 4 * (i * THREADS + threadIdx.x);
      next_a[i] = load_four<ROWS, DEPTH>(A, row0 + at / TILE_K, k0 + at % TILE_K);
    }
#pragma unroll
    for (int i = 0; i < B_LOADS; ++i) {
      const int at = 4 * (i * THREADS + threadIdx.x);
      next_b[i] = load_four<DEPTH, COLS>(B, k0 + at / TILE_N, col0 + at % TILE_N);
    }
  };
  auto stash = [&](Slab& slab) {
#pragma unroll
    for (int i = 0; i < A_LOADS; ++i) {
      const int at = 4 * (i * THREADS + threadIdx.x);
      for (int j = 0; j < 4; ++j) slab.a[at % TILE_K + j][at / TILE_K] = next_a[i].v[j];
    }
#pragma unroll
    for (int i = 0; i < B_LOADS; ++i)
      reinterpret_cast<Four*>(slab.b)[i * THREADS + threadIdx.x] = next_b[i];
  };

  Four sums[THREAD_M][THREAD_N / 4] = {};
  fetch(0);
  for (int k0 = 0; k0 < DEPTH; k0 += TILE_K) {
    Slab& slab = slabs[k0 / TILE_K % 2];
    stash(slab);
    __syncthreads();
    if (k0 + TILE_K < DEPTH) fetch(k0 + TILE_K);
#pragma unroll
    for (int k = 0; k < TILE_K; ++k) {
      Four a[THREAD_M / 4], b[THREAD_N / 4];
      for (int i = 0; i < THREAD_M / 4; ++i)
        a[i] = reinterpret_cast<Four*>(slab.a[k])[i * DOWN + ty];
      for (int j = 0; j < THREAD_N / 4; ++j)
        b[j] = reinterpret_cast<Four*>(slab.b[k])[j * ACROSS + tx];
#pragma unroll
      for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
        for (int j = 0; j < THREAD_N; ++j)
          sums[i][j / 4].v[j % 4] += a[i / 4].v[i % 4] * b[j / 4].v[j % 4];
    }
  }

#pragma unroll
  for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_N / 4; ++j) {
      const int row = row0 + (i / 4 * DOWN + ty) * 4 + i % 4, col = col0 + (j * ACROSS + tx) * 4;
      if (row >= ROWS || col >= COLS) continue;
      float* at = out + (size_t)row * COLS + col;
      if (COLS % 4 == 0) {
        *reinterpret_cast<Four*>(at) = sums[i][j];
      } else {
        for (int c = 0; c < 4; ++c)
          if (col + c < COLS) at[c] = sums[i][j].v[c];
      }
    }
}
