// No tensor cores. Slabs of A and B are widened to float32 on their way into shared memory, and
// each of 16 × 16 threads sums THREAD_M × THREAD_N outputs, 16 apart so that reads never clash.
/* plan
requires = ["B.dim() == 2 and B.shape[0] == DEPTH"]

[tune]
THREAD_M = [8, 4, 2]
THREAD_N = [8, 4, 2]
TILE_K = [16, 32, 8]

[define]
DEPTH = "A.shape[-1]"
ROWS = "A.numel() // DEPTH"
COLS = "B.shape[-1]"

[[launch]]
kernel = "matmul"
grid = ["cdiv(ROWS, 16 * THREAD_M)", "cdiv(COLS, 16 * THREAD_N)"]
block = [256]
args = ["A", "B", "out"]
*/
#include <cuda_fp16.h>

constexpr int TILE_M = 16 * THREAD_M, TILE_N = 16 * THREAD_N;

template <int HEIGHT, int WIDTH>
__device__ float element(const half* matrix, int row, int col) {
  return row < HEIGHT && col < WIDTH ? __half2float(matrix[(size_t)row * WIDTH + col]) : 0.f;
}

extern "C" __global__ void __launch_bounds__(256)
    matmul(const half* __restrict__ A, const half* __restrict__ B, half* __restrict__ out) {
  __shared__ float a[TILE_M][TILE_K + 4], b[TILE_K][TILE_N];
  const int row0 = blockIdx.x * TILE_M, col0 = blockIdx.y * TILE_N;
  const int tx = threadIdx.x % 16, ty = threadIdx.x / 16;

  float sums[THREAD_M][THREAD_N] = {};
  for (int k0 = 0; k0 < DEPTH; k0 += TILE_K) {
    for (int i = threadIdx.x; i < TILE_M * TILE_K; i += 256)
      a[i / TILE_K][i % TILE_K] = element<ROWS, DEPTH>(A, row0 + i / TILE_K, k0 + i % TILE_K);
    for (int i = threadIdx.x; i < TILE_K * TILE_N; i += 256)
      b[i / TILE_N][i % TILE_N] = element<DEPTH, COLS>(B, k0 + i / TILE_N, col0 + i % TILE_N);
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < TILE_K; ++k)
#pragma unroll
      for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
        for (int j = 0; j < THREAD_N; ++j) sums[i][j] += a[16 * i + ty][k] * b[k][16 * j + tx];
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_N; ++j) {
      const int row = row0 + 16 * i + ty, col = col0 + 16 * j + tx;
      if (row < ROWS && col < COLS) out[(size_t)row * COLS + col] = __float2half(sums[i][j]);
    }
}
