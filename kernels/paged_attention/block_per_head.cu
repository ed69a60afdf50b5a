// A block serves one query head of one sequence. Its warps take turns over the tokens, TOKENS at a
// time, each with a running maximum, sum and output, and merge them at the end. A lane owns every
// 32nd feature. The heads of a group each read their keys and values, and meet only in the cache.
/* plan
requires = ["DIM % 32 == 0 and HEADS % KV_HEADS == 0"]

[tune]
WARPS = [8, 4, 16]
TOKENS = [4, 2, 8]

[define]
HEADS = "q.shape[1]"
DIM = "q.shape[2]"
PAGE = "k_cache.shape[1]"
KV_HEADS = "k_cache.shape[2]"

[[launch]]
kernel = "attend"
grid = ["q.shape[0] * HEADS"]
block = ["32 * WARPS"]
args = ["q", "k_cache", "v_cache", "block_table", "lengths", "out", "block_table.shape[1]"]
*/
#include <cfloat>
#include <cuda_bf16.h>
#include <math.h>

using bf16 = __nv_bfloat16;
constexpr int OWNED = DIM / 32;

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    attend(const bf16* __restrict__ q, const bf16* __restrict__ k_cache,
           const bf16* __restrict__ v_cache, const int* __restrict__ block_table,
           const int* __restrict__ lengths, bf16* __restrict__ out, int pages) {
  __shared__ float tops[WARPS], sums[WARPS], results[WARPS][DIM];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const size_t row = blockIdx.x, sequence = row / HEADS;
  const int kv_head = row % HEADS / (HEADS / KV_HEADS);
  const int length = min(lengths[sequence], pages * PAGE);
  const float scale = 1.f / sqrtf(DIM);

  float query[OWNED], result[OWNED] = {}, top = -FLT_MAX, sum = 0.f;
  for (int j = 0; j < OWNED; ++j) query[j] = __bfloat162float(q[row * DIM + 32 * j + lane]);
  for (int first = warp * TOKENS; first < length; first += WARPS * TOKENS) {
    float scores[TOKENS] = {}, values[TOKENS][OWNED];
#pragma unroll
    for (int i = 0; i < TOKENS; ++i) {
      const int token = min(first + i, length - 1);  // so that no stale slot is read
      const size_t page = block_table[sequence * pages + token / PAGE];
      const size_t at = ((page * PAGE + token % PAGE) * KV_HEADS + kv_head) * DIM + lane;
#pragma unroll
      for (int j = 0; j < OWNED; ++j) {
        scores[i] += query[j] * __bfloat162float(k_cache[at + 32 * j]);
        values[i][j] = __bfloat162float(v_cache[at + 32 * j]);
      }
    }
#pragma unroll
    for (int i = 0; i < TOKENS; ++i) {
      if (first + i >= length) break;
      for (int d = 16; d; d /= 2) scores[i] += __shfl_xor_sync(~0u, scores[i], d);
      const float best = fmaxf(top, scores[i]);  // a NaN goes on through its weight
      const float fade = __expf((top - best) * scale), weight = __expf((scores[i] - best) * scale);
      top = best;
      sum = sum * fade + weight;
#pragma unroll
      for (int j = 0; j < OWNED; ++j) result[j] = result[j] * fade + weight * values[i][j];
    }
  }

  if (lane == 0) tops[warp] = top, sums[warp] = sum;
  for (int j = 0; j < OWNED; ++j) results[warp][32 * j + lane] = result[j];
  __syncthreads();
  for (float other : tops) top = fmaxf(top, other);
  for (int d = threadIdx.x; d < DIM; d += 32 * WARPS) {
    float mixed = 0.f, total = 0.f;
    for (int w = 0; w < WARPS; ++w) {
      const float fade = __expf((tops[w] - top) * scale);
      mixed += fade * results[w][d];
      total += fade * sums[w];
    }
    out[row * DIM + d] = __float2bfloat16(total == 0.f ? 0.f : mixed / total);
  }
}
