/* plan
requires = ["grad_lm_head.shape[1] % 8 == 0", "THREADS * PER_THREAD >= 256"]

[tune]
PER_THREAD = [4, 2, 1]
THREADS = [256, 128, 512]
CACHE_HINT = [0, 1, 2]
RESIDENT = [1024, 1536]
CHUNK = [16, 32]

[define]
NTOK = "x.numel()"
VOCAB = "grad_lm_head.shape[0]"
WIDTH = "grad_lm_head.shape[1]"
ROW_VECS = "WIDTH // 8"
NCHUNK = "cdiv(NTOK, CHUNK)"
COL_TILES = "cdiv(ROW_VECS, THREADS)"
NWORK = "NCHUNK * COL_TILES"

[scratch]
spans = { dtype = "int32", shape = ["VOCAB", 2] }
entries = { dtype = "int32", shape = ["NTOK", 2] }
arrivals = { dtype = "int32", shape = ["NWORK"] }
partials = { dtype = "float32", shape = ["NCHUNK * 2", "WIDTH"] }

[[launch]]
kernel = "index_tokens"
grid = ["cdiv(VOCAB, 512)"]
block = [512]
args = ["x", "spans", "entries", "arrivals"]

[[launch]]
kernel = "stream_rows"
grid = ["NWORK + cdiv(VOCAB * ROW_VECS, THREADS * PER_THREAD)"]
block = ["THREADS"]
args = ["grad_input", "grad_lm_head", "spans", "entries", "arrivals", "partials", "out"]
overlap = true
*/
#include <kerneltui/v1/vec.cuh>

using kt::bf16;

__device__ __forceinline__ void load_keys(int (&key)[8], const long long* x, int first, int end) {
  long long raw[8];
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    const int t = first + 32 * j;
    raw[j] = t < end ? x[t] : -1LL;
  }
#pragma unroll
  for (int j = 0; j < 8; ++j)
    key[j] = (unsigned long long)raw[j] < (unsigned long long)VOCAB ? (int)raw[j] : 0x7fffffff;
}

// Stable counting sort, 512 ids a block. spans: (start, count); entries: (token, id).
__global__ void __launch_bounds__(512, 2)
index_tokens(const long long* __restrict__ x, int2* spans, int2* entries, int* arrivals) {
  cudaTriggerProgrammaticLaunchCompletion();
  __shared__ int bins[16][512];
  __shared__ int warp_total[16], warp_below[16];
  constexpr int SEGMENT = (NTOK + 511) / 512 * 32;
  const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5;
  const int lo = blockIdx.x * 512;
  const int begin = warp * SEGMENT;
  const int end = min(begin + SEGMENT, (int)NTOK);

  int key[8];
  load_keys(key, x, begin + lane, end);
#pragma unroll
  for (int w = 0; w < 16; ++w) bins[w][tid] = 0;
  for (int i = lo + tid; i < NWORK; i += gridDim.x * 512) arrivals[i] = 0;
  __syncthreads();

  int below = 0;
  for (int s = 0; s < SEGMENT; s += 256) {
    if (s > 0) load_keys(key, x, begin + s + lane, end);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      below += key[j] < lo;
      const unsigned k = (unsigned)(key[j] - lo);
      if (k < 512u) atomicAdd(&bins[warp][k], 1);
    }
  }
  below = __reduce_add_sync(0xffffffffu, below);
  __syncthreads();

  int count = 0;
#pragma unroll
  for (int w = 0; w < 16; ++w) count += bins[w][tid];
  int scan = count;
#pragma unroll
  for (int d = 1; d < 32; d *= 2) {
    const int other = __shfl_up_sync(0xffffffffu, scan, d);
    if (lane >= d) scan += other;
  }
  if (lane == 31) {
    warp_total[warp] = scan;
    warp_below[warp] = below;
  }
  __syncthreads();

  const int lane_below = lane < 16 ? warp_below[lane] : 0;
  const int lane_total = lane < 16 ? warp_total[lane] : 0;
  const int start = __reduce_add_sync(0xffffffffu, lane_below + (lane < warp ? lane_total : 0)) + scan - count;
  const int filled = __reduce_add_sync(0xffffffffu, lane_below + lane_total);
  if (lo + tid < VOCAB) spans[lo + tid] = make_int2(start, count);
  if (count > 0) {
    int at = start;
#pragma unroll
    for (int w = 0; w < 16; ++w) {
      const int n = bins[w][tid];
      bins[w][tid] = at;
      at += n;
    }
  }
  if (blockIdx.x == gridDim.x - 1)
    for (int p = filled + tid; p < NTOK; p += 512) entries[p] = make_int2(0, -1);
  __syncthreads();

  for (int s = 0; s < SEGMENT; s += 256) {
    if (SEGMENT > 256) load_keys(key, x, begin + s + lane, end);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const unsigned k = (unsigned)(key[j] - lo);
      const bool mine = k < 512u;
      if (__any_sync(0xffffffffu, mine)) {
        const unsigned peers = __match_any_sync(0xffffffffu, mine ? k : 512u);
        const int rank = __popc(peers & ((1u << lane) - 1u));
        int at = 0;
        if (mine) at = bins[warp][k];
        __syncwarp();
        if (mine) {
          if (rank == 0) bins[warp][k] = at + __popc(peers);
          entries[at + rank] = make_int2(begin + s + 32 * j + lane, key[j]);
        }
        __syncwarp();
      }
    }
  }
}

__device__ __forceinline__ void add_packed(float (&acc)[8], const uint4 v) {
  const uint32_t words[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    auto pair = kt::unpack<bf16>(words[i]);
    acc[2 * i] += pair[0];
    acc[2 * i + 1] += pair[1];
  }
}

__device__ __forceinline__ uint4 round_packed(const float (&acc)[8]) {
  return make_uint4(kt::pack<bf16>(acc[0], acc[1]), kt::pack<bf16>(acc[2], acc[3]),
                    kt::pack<bf16>(acc[4], acc[5]), kt::pack<bf16>(acc[6], acc[7]));
}

__device__ __forceinline__ void add_tokens(float (&acc)[8], const uint4* column, const int2* entries, int from, int to) {
#pragma unroll 1
  for (int p = from; p < to; p += 4) {
    int token[4];
    uint4 g[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) token[j] = entries[min(p + j, to - 1)].x;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      g[j] = make_uint4(0, 0, 0, 0);
      if (p + j < to) g[j] = column[(size_t)token[j] * ROW_VECS];
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) add_packed(acc, g[j]);
  }
}

__global__ void __launch_bounds__(THREADS, RESIDENT / THREADS)
stream_rows(const bf16* __restrict__ grad_input, const bf16* __restrict__ grad_lm_head, int2* spans, int2* entries,
            int* arrivals, float* partials, bf16* __restrict__ out) {
  const uint4* grad = reinterpret_cast<const uint4*>(grad_input);
  const uint4* src = reinterpret_cast<const uint4*>(grad_lm_head);
  uint4* dst = reinterpret_cast<uint4*>(out);

  if (blockIdx.x >= NWORK) {
    constexpr size_t TOTAL = (size_t)VOCAB * ROW_VECS;
    constexpr bool EXACT = TOTAL % (THREADS * PER_THREAD) == 0;
    const size_t base = (size_t)(blockIdx.x - NWORK) * (THREADS * PER_THREAD) + threadIdx.x;
    uint4 v[PER_THREAD];
    int2 span[PER_THREAD];
#pragma unroll
    for (int u = 0; u < PER_THREAD; ++u) {
      const size_t i = base + u * THREADS;
      v[u] = make_uint4(0, 0, 0, 0);
      if (EXACT || i < TOTAL) v[u] = CACHE_HINT == 1 ? __ldcs(src + i) : src[i];
    }
    cudaGridDependencySynchronize();
#pragma unroll
    for (int u = 0; u < PER_THREAD; ++u) {
      const size_t i = base + u * THREADS;
      span[u] = make_int2(0, CHUNK + 1);
      if (EXACT || i < TOTAL) span[u] = spans[i / ROW_VECS];
    }
#pragma unroll
    for (int u = 0; u < PER_THREAD; ++u) {
      const size_t i = base + u * THREADS;
      if (span[u].y <= CHUNK) {
        if (span[u].y > 0) {
          float acc[8] = {};
          add_tokens(acc, grad + i % ROW_VECS, entries, span[u].x, span[u].x + span[u].y);
          add_packed(acc, v[u]);
          v[u] = round_packed(acc);
        }
        if (CACHE_HINT != 0) __stcs(dst + i, v[u]);
        else dst[i] = v[u];
      }
    }
    return;
  }

  // An id with more than CHUNK tokens touches an end of each chunk that it meets.
  cudaGridDependencySynchronize();
  const int chunk = blockIdx.x / COL_TILES, tile = blockIdx.x % COL_TILES;
  const int col = tile * THREADS + threadIdx.x;
  const bool active = col < ROW_VECS;
  const int p0 = chunk * CHUNK, p1 = min(p0 + CHUNK, (int)NTOK);
  const int id0 = entries[p0].y, id1 = entries[p1 - 1].y;
  float4* sums = reinterpret_cast<float4*>(partials);
#pragma unroll 1
  for (int side = 0; side < 2; ++side) {
    const int id = side ? id1 : id0;
    if (id < 0 || (side && id1 == id0)) continue;
    const int2 span = spans[id];
    if (span.y <= CHUNK) continue;
    const int first = span.x / CHUNK, last = (span.x + span.y - 1) / CHUNK;
    if (active) {
      float acc[8] = {};
      add_tokens(acc, grad + col, entries, max(p0, span.x), min(p1, span.x + span.y));
      float4* to = sums + (size_t)(2 * chunk + (chunk == first)) * (2 * ROW_VECS) + col;
      to[0] = make_float4(acc[0], acc[1], acc[2], acc[3]);
      to[ROW_VECS] = make_float4(acc[4], acc[5], acc[6], acc[7]);
    }
    __threadfence();
    __syncthreads();
    int finishes = 0;
    if (threadIdx.x == 0) {
      __threadfence();
      finishes = atomicAdd(arrivals + first * COL_TILES + tile, 1) == last - first;
      __threadfence();
    }
    finishes = __syncthreads_or(finishes);
    // The last block to arrive adds the partial sums in a fixed order.
    if (finishes && active) {
      __threadfence();
      float acc[8] = {};
#pragma unroll 4
      for (int c = first; c <= last; ++c) {
        const float4* from = sums + (size_t)(2 * c + (c == first)) * (2 * ROW_VECS) + col;
        const float4 a = __ldcg(from), b = __ldcg(from + ROW_VECS);
        acc[0] += a.x; acc[1] += a.y; acc[2] += a.z; acc[3] += a.w;
        acc[4] += b.x; acc[5] += b.y; acc[6] += b.z; acc[7] += b.w;
      }
      const size_t i = (size_t)id * ROW_VECS + col;
      add_packed(acc, src[i]);
      dst[i] = round_packed(acc);
    }
  }
}
