// The tiles of 16 tokens that the batch uses are laid end to end and cut into even shares, so ragged
// lengths and a batch of one both fill the card. A warp takes one KV head of a share, and reads its
// keys and values straight into the operands of mma, with no shared memory: a sum may take its terms
// in any order, so each lane loads 16 adjacent bytes. A second launch merges the sequences that
// were cut.
/* plan
arch = "sm_80"
requires = [
  "DIM % 64 == 0 and DIM <= 128 and PAGE % 16 == 0",
  "HEADS % KV_HEADS == 0 and HEADS // KV_HEADS <= 8",
]

[tune]
WARPS = [2, 4, 8]
WARPS_PER_SM = [8, 12]
LEAST_TILES = [1, 2]
EVICT_FIRST = [1, 0]

[define]
HEADS = "q.shape[1]"
DIM = "q.shape[2]"
PAGE = "k_cache.shape[1]"
KV_HEADS = "k_cache.shape[2]"
SHARES = "max(1, SM_COUNT * WARPS_PER_SM // KV_HEADS)"
SCALE = "1.4426950408889634 / DIM ** 0.5"
MOST_MERGERS = "16"

[scratch]
parts = { dtype = "float32", shape = ["SHARES + q.shape[0]", "HEADS", "DIM"] }
weights = { dtype = "float32", shape = ["SHARES + q.shape[0]", "HEADS", 2] }

[[launch]]
kernel = "attend"
grid = ["cdiv(SHARES * KV_HEADS, WARPS)"]
block = ["32 * WARPS"]
args = [
  "q", "k_cache", "v_cache", "block_table", "lengths", "out", "parts", "weights",
  "q.shape[0]", "block_table.shape[1]",
]

[[launch]]
kernel = "merge"
overlap = true
grid = ["q.shape[0] * HEADS"]
block = [32, "min(MOST_MERGERS, cdiv(min(SHARES // q.shape[0] + 1, block_table.shape[1] * PAGE // 16), 4))"]
args = ["parts", "weights", "lengths", "out", "q.shape[0]", "block_table.shape[1]"]
*/
#include <cfloat>
#include <kerneltui/v1/vec.cuh>

using kt::bf16;
constexpr int TILE = 16, GROUP = HEADS / KV_HEADS, TOKEN = KV_HEADS * DIM;

// The lengths of a batch. A whole warp calls `tiles_before` and `find` together.
struct Batch {
  const int* lengths;
  int count, pages;

  __device__ int length(int sequence) const {
    return sequence < count ? max(0, min(__ldg(lengths + sequence), pages * PAGE)) : 0;
  }
  __device__ int tiles(int sequence) const { return (length(sequence) + TILE - 1) / TILE; }
  __device__ int tiles_before(int end) const {
    int sum = 0;
    for (int first = threadIdx.x % 32; first < end; first += 128)
#pragma unroll
      for (int i = first; i < first + 128; i += 32) sum += i < end ? tiles(i) : 0;
    return __reduce_add_sync(~0u, sum);
  }
  // The sequence that holds this tile of the batch, which becomes a tile of that sequence.
  __device__ int find(int& tile) const {
    const int lane = threadIdx.x % 32;
    for (int first = 0;; first += 32) {
      int end = tiles(first + lane);
      for (int d = 1; d < 32; d *= 2) {
        const int before = __shfl_up_sync(~0u, end, d);
        if (lane >= d) end += before;
      }
      const int passed = __popc(__ballot_sync(~0u, end <= tile));
      if (passed) tile -= __shfl_sync(~0u, end, passed - 1);
      if (passed < 32) return first + passed;
    }
  }
};

__device__ int share_of(int tiles) { return max(LEAST_TILES, (tiles + SHARES - 1) / SHARES); }

// Sixteen bytes that are read only once, or zeros if they are not `used`.
__device__ uint4 stream(const bf16* from, bool used) {
  uint4 v = {};
  asm volatile(
      "{ .reg .pred p; .reg .b64 policy; setp.ne.b32 p, %5, 0;\n"
#if EVICT_FIRST
      "createpolicy.fractional.L2::evict_first.b64 policy;\n"
#else
      "createpolicy.fractional.L2::evict_normal.b64 policy;\n"
#endif
      "@p ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4], policy; }"
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w) : "l"(from), "r"((int)used));
  return v;
}

__device__ uint32_t word(const uint4& v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

// What a weight that was taken against the maximum `from` is worth against `to`.
__device__ float faded(float from, float to) { return exp2f((from - to) * SCALE); }

extern "C" __global__ void __launch_bounds__(32 * WARPS, WARPS_PER_SM / WARPS)
    attend(const bf16* __restrict__ q, const bf16* __restrict__ k_cache,
           const bf16* __restrict__ v_cache, const int* __restrict__ block_table,
           const int* __restrict__ lengths, bf16* __restrict__ out, float* __restrict__ parts,
           float2* __restrict__ weights, int count, int pages) {
  cudaTriggerProgrammaticLaunchCompletion();
  const Batch batch = {lengths, count, pages};
  const int warp = blockIdx.x * WARPS + threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int share = warp / KV_HEADS, kv_head = warp % KV_HEADS;
  const int total = batch.tiles_before(count), size = share_of(total);
  int first = share * size, left = min(size, total - first);
  if (left <= 0) return;

  for (int sequence = batch.find(first); left; ++sequence, first = 0) {
    const int length = batch.length(sequence), tiles = batch.tiles(sequence);
    if (!tiles) continue;
    const int end = min(tiles, first + left);
    left -= end - first;
    const size_t row = (size_t)sequence * HEADS + kv_head * GROUP;

    // Scores are queries × keys: lane (g, t) brings head g and tokens g and g + 8, and gets tokens
    // 2t, 2t + 1, 2t + 8 and 2t + 9 of head g. The output is values × weights, so it brings those
    // tokens' values, and gets features 8g to 8g + 7 in each 64 of heads 2t and 2t + 1.
    uint4 query[DIM / 32], keys[2][DIM / 32], values[4][DIM / 64];
    const auto token = [&](int i) { return 2 * t + i % 2 + i / 2 * 8; };
    const auto page_of = [&](int tile) {
      return block_table[(size_t)sequence * pages + min(tile, end - 1) / (PAGE / TILE)];
    };
    const auto start = [&](int page, int tile) {
      return ((size_t)page * PAGE + tile % (PAGE / TILE) * TILE) * TOKEN + kv_head * DIM;
    };
    const auto used = [&](int tile) { return tile < end ? length - tile * TILE : 0; };
    const auto load_keys = [&](int page, int tile) {
      const bf16* from = k_cache + start(page, tile) + g * TOKEN + 8 * t;
#pragma unroll
      for (int n = 0; n < 2; ++n)
#pragma unroll
        for (int i = 0; i < DIM / 32; ++i)
          keys[n][i] = stream(from + 8 * n * TOKEN + 32 * i, 8 * n + g < used(tile));
    };
    const auto load_values = [&](int page, int tile) {
      const bf16* from = v_cache + start(page, tile) + 8 * g;
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int h = 0; h < DIM / 64; ++h)
          values[i][h] = stream(from + token(i) * TOKEN + 64 * h, token(i) < used(tile));
    };

    const int first_page = page_of(first);
    int next_page = page_of(first + 1);
#pragma unroll
    for (int i = 0; i < DIM / 32; ++i)
      query[i] = g < GROUP ? reinterpret_cast<const uint4*>(q + (row + g) * DIM)[4 * i + t] : uint4{};
    load_keys(first_page, first);
    load_values(first_page, first);

    float top = -FLT_MAX, sum = 0.f, result[DIM / 64][4][4] = {};
    for (int tile = first; tile < end; ++tile) {
      const int page = next_page;
      next_page = page_of(tile + 2);
      float products[2][4] = {};
#pragma unroll
      for (int i = 0; i < DIM / 32; ++i)
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          const uint32_t low[] = {query[i].x, 0, query[i].y, 0};
          const uint32_t high[] = {query[i].z, 0, query[i].w, 0};
          kt::mma_sync<bf16>(products[n], low, &keys[n][i].x);
          kt::mma_sync<bf16>(products[n], high, &keys[n][i].z);
        }
      load_keys(page, tile + 1);

      float scores[4], best = top;  // a NaN goes on through its weight
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        scores[i] = token(i) < used(tile) ? products[i / 2][i % 2] : -INFINITY;
        best = fmaxf(best, scores[i]);
      }
      for (int d = 1; d < 4; d *= 2) best = fmaxf(best, __shfl_xor_sync(~0u, best, d));
      const float fade = faded(top, best);
      top = best;
      sum *= fade;
      uint32_t pairs[2];
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        pairs[n] = kt::pack<bf16>(faded(scores[2 * n], best), faded(scores[2 * n + 1], best));
        sum += __uint_as_float(pairs[n] << 16) + __uint_as_float(pairs[n] & 0xffff0000);
      }
      const float fades[2] = {__shfl_sync(~0u, fade, 8 * t), __shfl_sync(~0u, fade, 8 * t + 4)};
#pragma unroll
      for (int h = 0; h < DIM / 64; ++h)
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          uint32_t v[4];
#pragma unroll
          for (int i = 0; i < 4; ++i) v[i] = word(values[i][h], w), result[h][w][i] *= fades[i % 2];
          const uint32_t a[] = {__byte_perm(v[0], v[1], 0x5410), __byte_perm(v[0], v[1], 0x7632),
                                __byte_perm(v[2], v[3], 0x5410), __byte_perm(v[2], v[3], 0x7632)};
          kt::mma_sync<bf16>(result[h][w], a, pairs);
        }
      load_values(page, tile + 1);
    }

    // Each later part has a later share or a later sequence, so their sum is a slot of its own.
    sum = kt::quad_sum(sum);
    const bool is_whole = first == 0 && end == tiles;
    const size_t slot = row + (size_t)share * HEADS;
    if (!is_whole && g < GROUP && t == 0) weights[slot + g] = {top, sum};
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      const int head = 2 * t + c;
      const float all = __shfl_sync(~0u, sum, 4 * head), norm = all == 0.f ? 0.f : 1.f / all;
      if (head >= GROUP) continue;
#pragma unroll
      for (int h = 0; h < DIM / 64; ++h) {
        const auto& r = result[h];
        const auto pair = [&](int w) { return kt::pack<bf16>(r[w][c] * norm, r[w][c + 2] * norm); };
        if (is_whole) {
          *reinterpret_cast<uint4*>(out + (row + head) * DIM + 64 * h + 8 * g) = {pair(0), pair(1), pair(2), pair(3)};
        } else {
          float4* to = reinterpret_cast<float4*>(parts + (slot + head) * DIM + 64 * h + 8 * g);
          to[0] = {r[0][c], r[0][c + 2], r[1][c], r[1][c + 2]};
          to[1] = {r[2][c], r[2][c + 2], r[3][c], r[3][c + 2]};
        }
      }
    }
  }
}

// Four features of a head's output over some tokens, not yet divided by the sum of their weights.
struct Part {
  float4 values;
  float top, sum;

  __device__ void add(const Part& other) {
    const float best = fmaxf(top, other.top), a = faded(top, best), b = faded(other.top, best);
    const float4 v = values, w = other.values;
    *this = {{a * v.x + b * w.x, a * v.y + b * w.y, a * v.z + b * w.z, a * v.w + b * w.w},
             best, a * sum + b * other.sum};
  }
};

// A block merges the parts of one head of one sequence, and its warps take turns over them.
extern "C" __global__ void __launch_bounds__(32 * MOST_MERGERS)
    merge(const float4* parts, const float2* weights, const int* __restrict__ lengths,
          bf16* __restrict__ out, int count, int pages) {
  __shared__ float4 values[MOST_MERGERS][DIM / 4];
  __shared__ float2 totals[MOST_MERGERS];
  const Batch batch = {lengths, count, pages};
  const size_t row = blockIdx.x;
  const int sequence = blockIdx.x / HEADS, quad = min(threadIdx.x, DIM / 4 - 1), warp = threadIdx.y;
  const int size = share_of(batch.tiles_before(count));
  const int before = batch.tiles_before(sequence), tiles = batch.tiles(sequence);
  const int first = before / size, end = tiles ? (before + tiles - 1) / size + 1 : first;
  if (end == first + 1) return;  // it was whole
  cudaGridDependencySynchronize();

  constexpr int AT_ONCE = 4;
  const Part nothing = {{}, -FLT_MAX, 0.f};
  Part mine = nothing;
  for (int share = first + warp; share < end; share += AT_ONCE * blockDim.y) {
    Part read[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const size_t own = share + i * blockDim.y, slot = row + own * HEADS;
      read[i] = nothing;
      if (own < end) read[i] = {parts[slot * (DIM / 4) + quad], weights[slot].x, weights[slot].y};
    }
#pragma unroll
    for (const Part& part : read) mine.add(part);
  }
  if (quad == threadIdx.x) values[warp][quad] = mine.values;
  if (threadIdx.x == 0) totals[warp] = {mine.top, mine.sum};
  __syncthreads();
  if (warp || quad != threadIdx.x) return;
#pragma unroll 4
  for (int w = 1; w < blockDim.y; ++w) mine.add({values[w][quad], totals[w].x, totals[w].y});
  const float norm = mine.sum == 0.f ? 0.f : 1.f / mine.sum;
  const float4 v = mine.values;
  reinterpret_cast<uint2*>(out + row * DIM)[quad] = {kt::pack<bf16>(v.x * norm, v.y * norm),
                                                     kt::pack<bf16>(v.z * norm, v.w * norm)};
}
