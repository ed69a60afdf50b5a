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
#include <cuda_fp16.h>
#include <stdint.h>

__device__ uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }

// Copies 16 bytes, or writes zeros if not `inside`.
__device__ void copy_async(void* to, const void* from, bool inside = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(address(to)), "l"(from), "r"(inside ? 16 : 0) : "memory");
}

__device__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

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
      copy_async(&tile[row][col], from + (row < valid ? row * stride + col : 0), row < valid);
  }
  commit_copies();
}

__device__ void load_fragment(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address(row)) : "memory");
}

__device__ void load_transposed(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address(row)) : "memory");
}

// d (16 × 8) += a (16 × 16) × b (16 × 8)
__device__ void multiply(float* d, const uint32_t* a, const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// sums += this warp's rows of `left` × the transpose of `right`
template <int HEIGHT, int PITCH>
__device__ void times_rows(float (&sums)[ROW_TILES][HEIGHT / 2], const half (*left)[PITCH],
                           const half (&right)[HEIGHT][PITCH]) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int k = 0; k < PITCH - 8; k += 16) {
    uint32_t a[ROW_TILES][4], b[4];
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r)
      load_fragment(a[r], &left[16 * r + lane % 16][k + lane / 16 * 8]);
#pragma unroll
    for (int j = 0; j < HEIGHT / 16; ++j) {
      load_fragment(b, &right[16 * j + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
#pragma unroll
      for (int r = 0; r < ROW_TILES; ++r)
        multiply(sums[r] + 8 * j, a[r], b), multiply(sums[r] + 8 * j + 4, a[r], b + 2);
    }
  }
}

__device__ uint32_t pack(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ float power_of_two(float v) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

// The four lanes of a quad share a row of an accumulator.
__device__ float quad_sum(float v) {
  v += __shfl_xor_sync(~0u, v, 1);
  return v + __shfl_xor_sync(~0u, v, 2);
}

__device__ float quad_max(float v) {
  v = fmaxf(v, __shfl_xor_sync(~0u, v, 1));
  return fmaxf(v, __shfl_xor_sync(~0u, v, 2));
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
  const float fade = power_of_two((top - best) * SCALE);
  top = best;
  sum *= fade;
#pragma unroll
  for (int i = 0; i < KEYS / 4; ++i) {
    float& score = scores[i / 2 * 4 + i % 2];
    sum += score = power_of_two((score - best) * SCALE);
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
    await_copies<0>();
    __syncthreads();
    stage(shared.values, V + (size_t)key0 * DIM, DIM);
    float scores[ROW_TILES][KEYS / 2] = {};
    times_rows(scores, shared.queries + mine, shared.keys);

    await_copies<0>();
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
          a[r][i] = pack(scores[r][8 * k + 2 * i], scores[r][8 * k + 2 * i + 1]);
#pragma unroll
      for (int j = 0; j < DIM / 16; ++j) {
        load_transposed(b, &shared.values[16 * k + lane % 16][16 * j + lane / 16 * 8]);
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r)
          multiply(result[r] + 8 * j, a[r], b), multiply(result[r] + 8 * j + 4, a[r], b + 2);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * ROW_TILES; ++i) {
    // As in torch, a query whose scores are all -inf gives zeros.
    const float total = quad_sum(sum[i]), scale = total == 0.f ? 0.f : 1.f / total;
    const int query = query0 + mine + 8 * i + lane / 4;
#pragma unroll
    for (int j = 0; j < DIM / 8; ++j) {
      const float* pair = result[i / 2] + 4 * j + i % 2 * 2;
      if (query < QUERY_COUNT)
        out[(head * QUERY_COUNT + query) * (DIM / 2) + 4 * j + lane % 4] =
            pack(pair[0] * scale, pair[1] * scale);
    }
  }
}
