// Flash attention for sm_80 and later. A block keeps its queries in shared memory and walks over
// the keys; cp.async brings the values while scores are multiplied, and the next keys while values
// are. A warp owns 16 × ROW_TILES queries, whose scores become the next product's operand in
// registers.
/* plan
arch = "sm_80"
requires = [
  "K.shape[-1] == DIM and V.numel() == K.numel() and K.numel() == HEADS * KEY_COUNT * DIM",
  "DIM % 32 == 0 and KEY_COUNT % KEYS == 0 and ROW_TILES * (DIM + KEYS) <= 384",
  "SHARED_BYTES <= SHARED_MAX",
]

[tune]
WARPS = [4, 8]
ROW_TILES = [2, 1]
KEYS = [64, 32, 128]

[define]
DIM = "Q.shape[-1]"
QUERY_COUNT = "Q.shape[-2]"
KEY_COUNT = "K.shape[-2]"
HEADS = "Q.numel() // (QUERY_COUNT * DIM)"
THREADS = "32 * WARPS"
QUERIES = "16 * ROW_TILES * WARPS"
TILES = "cdiv(QUERY_COUNT, QUERIES)"
SHARED_BYTES = "2 * (QUERIES + 2 * KEYS) * (DIM + 8)"
SCALE = "1.4426950408889634 / DIM ** 0.5"

[[launch]]
kernel = "attend"
grid = ["HEADS * TILES"]
block = ["THREADS"]
shared = "SHARED_BYTES"
args = ["Q", "K", "V", "out"]
*/
#include <cfloat>
#include <kerneltui/v1/vec.cuh>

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

// sums += this warp's rows of `left` × the transpose of `right`
template <int HEIGHT, int PITCH>
__device__ void times_rows(float (&sums)[ROW_TILES][HEIGHT / 2], const half (*left)[PITCH],
                           const half (&right)[HEIGHT][PITCH]) {
  const int lane = threadIdx.x % 32;
#if __CUDA_ARCH__ >= 1000 && __CUDACC_VER_MAJOR__ < 13
#pragma unroll 4  // CUDA 12 spills registers on Blackwell if it unrolls the whole loop
#else
#pragma unroll
#endif
  for (int k = 0; k < PITCH - 8; k += 16) {
    uint32_t a[ROW_TILES][4], b[4];
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r)
      kt::ldmatrix_x4(a[r], &left[16 * r + lane % 16][k + lane / 16 * 8]);
#pragma unroll
    for (int j = 0; j < HEIGHT / 16; ++j) {
      kt::ldmatrix_x4(b, &right[16 * j + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
#pragma unroll
      for (int r = 0; r < ROW_TILES; ++r)
        kt::mma_sync<half>(sums[r] + 8 * j, a[r], b),
        kt::mma_sync<half>(sums[r] + 8 * j + 4, a[r], b + 2);
    }
  }
}

__device__ float quad_max(float v) {
  return kt::quad_reduce(v, [](float a, float b) { return fmaxf(a, b); });
}

struct Shared {
  half queries[QUERIES][DIM + 8], keys[KEYS][DIM + 8], values[KEYS][DIM + 8];
};

// Turns the scores of one of a thread's two rows into weights, and rescales what came before. The
// maximum is subtracted before scaling, which is exact for any size.
__device__ void absorb(float* scores, float* result, float& top, float& sum) {
  float best = top;
#pragma unroll
  for (int i = 0; i < KEYS / 2; i += 4) best = fmaxf(best, fmaxf(scores[i], scores[i + 1]));
  best = quad_max(best);
  const float fade = kt::ex2((top - best) * SCALE);
  top = best;
  sum *= fade;
#pragma unroll
  for (int i = 0; i < KEYS / 4; ++i) {
    float& score = scores[i / 2 * 4 + i % 2];
    sum += score = kt::ex2((score - best) * SCALE);
  }
#pragma unroll
  for (int i = 0; i < DIM / 2; i += 4) result[i] *= fade, result[i + 1] *= fade;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    attend(const half* __restrict__ Q, const half* __restrict__ K, const half* __restrict__ V,
           uint32_t* __restrict__ out) {
  extern __shared__ uint4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const size_t head = blockIdx.x / TILES;
  const int query0 = blockIdx.x % TILES * QUERIES;
  const int lane = threadIdx.x % 32, mine = threadIdx.x / 32 * 16 * ROW_TILES;
  K += head * KEY_COUNT * DIM, V += head * KEY_COUNT * DIM;
  stage(shared.queries, Q + (head * QUERY_COUNT + query0) * DIM, DIM, QUERY_COUNT - query0);
  stage(shared.keys, K, DIM);

  float result[ROW_TILES][DIM / 2] = {}, top[2 * ROW_TILES], sum[2 * ROW_TILES] = {};
  for (float& t : top) t = -FLT_MAX;
#pragma unroll 1
  for (int key0 = 0; key0 < KEY_COUNT; key0 += KEYS) {
    kt::cp_async_wait_group<0>();
    __syncthreads();
    stage(shared.values, V + (size_t)key0 * DIM, DIM);
    float scores[ROW_TILES][KEYS / 2] = {};
    times_rows(scores, shared.queries + mine, shared.keys);

    kt::cp_async_wait_group<0>();
    __syncthreads();
    if (key0 + KEYS < KEY_COUNT) stage(shared.keys, K + (size_t)(key0 + KEYS) * DIM, DIM);
#pragma unroll
    for (int i = 0; i < 2 * ROW_TILES; ++i)
      absorb(scores[i / 2] + i % 2 * 2, result[i / 2] + i % 2 * 2, top[i], sum[i]);
#pragma unroll
    for (int k = 0; k < KEYS / 16; ++k) {
      uint32_t a[ROW_TILES][4], b[4];
#pragma unroll
      for (int r = 0; r < ROW_TILES; ++r)
        for (int i = 0; i < 4; ++i)
          a[r][i] = kt::pack<half>(scores[r][8 * k + 2 * i], scores[r][8 * k + 2 * i + 1]);
#pragma unroll
      for (int j = 0; j < DIM / 16; ++j) {
        kt::ldmatrix_x4_trans(b, &shared.values[16 * k + lane % 16][16 * j + lane / 16 * 8]);
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r)
          kt::mma_sync<half>(result[r] + 8 * j, a[r], b),
          kt::mma_sync<half>(result[r] + 8 * j + 4, a[r], b + 2);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * ROW_TILES; ++i) {
    // As in torch, a query whose scores are all -inf gives zeros.
    const float total = kt::quad_sum(sum[i]), scale = total == 0.f ? 0.f : 1.f / total;
    const int query = query0 + mine + 8 * i + lane / 4;
#pragma unroll
    for (int j = 0; j < DIM / 8; ++j) {
      const float* pair = result[i / 2] + 4 * j + i % 2 * 2;
      if (query < QUERY_COUNT)
        out[(head * QUERY_COUNT + query) * (DIM / 2) + 4 * j + lane % 4] =
            kt::pack<half>(pair[0] * scale, pair[1] * scale);
    }
  }
}
