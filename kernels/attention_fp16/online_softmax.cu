// No tensor cores, and no matrix of scores in memory. A block walks over the keys 32 at a time, and
// a warp keeps a running maximum, sum and output for QUERIES queries. A lane owns one key while it
// scores, and every 32nd feature while it adds up the values.
/* plan
requires = [
  "K.shape[-1] == DIM and V.numel() == K.numel() and K.numel() == HEADS * KEY_COUNT * DIM",
  "DIM % 32 == 0 and HELD_QUERIES * DIM <= 2048",
  "SHARED_BYTES <= SHARED_MAX",
]

[tune]
WARPS = [8, 4, 2]
QUERIES = [8, 4, 16, 2]

[define]
HELD_QUERIES = "QUERIES if SHARED_MAX > 65536 else cdiv(QUERIES, 2)"  # sm_75 has less room
DIM = "Q.shape[-1]"
QUERY_COUNT = "Q.shape[-2]"
KEY_COUNT = "K.shape[-2]"
HEADS = "Q.numel() // (QUERY_COUNT * DIM)"
TILES = "cdiv(QUERY_COUNT, WARPS * HELD_QUERIES)"
SHARED_BYTES = "4 * (WARPS * HELD_QUERIES * (DIM + 32) + 32 * (2 * DIM + 4))"

[[launch]]
kernel = "attend"
grid = ["HEADS * TILES"]
block = ["32 * WARPS"]
shared = "SHARED_BYTES"
args = ["Q", "K", "V", "out"]
*/
#include <cfloat>
#include <cuda_fp16.h>
#include <math.h>

struct alignas(16) Shared {
  float queries[WARPS * HELD_QUERIES][DIM];
  float keys[32][DIM + 4];
  float values[32][DIM];
  float weights[WARPS * HELD_QUERIES][32];
};

// Widens rows of a matrix with COUNT rows, from `first` on; those beyond its end become zeros.
template <int COUNT, int ROWS, int PITCH>
__device__ void stage(float (&tile)[ROWS][PITCH], const half* matrix, int first) {
  for (int i = threadIdx.x; i < ROWS * DIM; i += 32 * WARPS)
    tile[i / DIM][i % DIM] =
        first + i / DIM < COUNT ? __half2float(matrix[(size_t)first * DIM + i]) : 0.f;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    attend(const half* __restrict__ Q, const half* __restrict__ K, const half* __restrict__ V,
           half* __restrict__ out) {
  extern __shared__ float4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const size_t head = blockIdx.x / TILES;
  const int query0 = blockIdx.x % TILES * WARPS * HELD_QUERIES;
  const int lane = threadIdx.x % 32, mine = threadIdx.x / 32 * HELD_QUERIES;
  const float scale = 1.f / sqrtf(DIM);
  stage<QUERY_COUNT>(shared.queries, Q + head * QUERY_COUNT * DIM, query0);

  float top[HELD_QUERIES], sum[HELD_QUERIES] = {}, result[HELD_QUERIES][DIM / 32] = {};
  for (float& t : top) t = -FLT_MAX;
  for (int key0 = 0; key0 < KEY_COUNT; key0 += 32) {
    __syncthreads();
    stage<KEY_COUNT>(shared.keys, K + head * KEY_COUNT * DIM, key0);
    stage<KEY_COUNT>(shared.values, V + head * KEY_COUNT * DIM, key0);
    __syncthreads();

    float scores[HELD_QUERIES] = {};
#pragma unroll 4
    for (int d = 0; d < DIM; d += 4) {
      const float4 k = *reinterpret_cast<float4*>(&shared.keys[lane][d]);
#pragma unroll
      for (int i = 0; i < HELD_QUERIES; ++i) {
        const float4 q = *reinterpret_cast<float4*>(&shared.queries[mine + i][d]);
        scores[i] += q.x * k.x + q.y * k.y + q.z * k.z + q.w * k.w;
      }
    }
#pragma unroll
    for (int i = 0; i < HELD_QUERIES; ++i) {
      const float score = key0 + lane < KEY_COUNT ? scores[i] : -INFINITY;
      float best = fmaxf(top[i], score);
      for (int d = 16; d; d /= 2) best = fmaxf(best, __shfl_xor_sync(~0u, best, d));
      const float fade = __expf((top[i] - best) * scale), weight = __expf((score - best) * scale);
      top[i] = best;
      sum[i] = sum[i] * fade + weight;
      shared.weights[mine + i][lane] = weight;
      for (float& r : result[i]) r *= fade;
    }
    __syncwarp();
#pragma unroll 4
    for (int key = 0; key < 32; ++key)
#pragma unroll
      for (int i = 0; i < HELD_QUERIES; ++i)
#pragma unroll
        for (int j = 0; j < DIM / 32; ++j)
          result[i][j] += shared.weights[mine + i][key] * shared.values[key][32 * j + lane];
  }

#pragma unroll
  for (int i = 0; i < HELD_QUERIES; ++i) {
    for (int d = 16; d; d /= 2) sum[i] += __shfl_xor_sync(~0u, sum[i], d);
    if (sum[i] == 0.f) sum[i] = 1.f;  // as in torch, scores that are all -inf give zeros
    const int query = query0 + mine + i;
    if (query >= QUERY_COUNT) break;
#pragma unroll
    for (int j = 0; j < DIM / 32; ++j)
      out[(head * QUERY_COUNT + query) * DIM + 32 * j + lane] = __float2half(result[i][j] / sum[i]);
  }
}
