// A row is cut into chunks, one a block, so that a few long rows still fill the card. The first
// launch leaves each chunk's maximum and sum; the second merges a row's and reads the chunk again.
/* plan
requires = ["out.numel() == x.numel()", "COLS % 4 == 0", "COLS < 2 ** 30"]

[tune]
THREADS = [256, 128, 512, 64]
PER_THREAD = [4, 8, 2, 1]

[define]
COLS = "x.shape[-1]"
CHUNKS = "cdiv(COLS, 4 * THREADS * PER_THREAD)"
BLOCKS = "x.numel() // COLS * CHUNKS"

[scratch]
partials = { dtype = "float32", shape = ["BLOCKS", 2] }

[[launch]]
kernel = "measure_chunks"
grid = ["BLOCKS"]
block = ["THREADS"]
args = ["x", "partials"]

[[launch]]
kernel = "normalize_chunks"
grid = ["BLOCKS"]
block = ["THREADS"]
args = ["x", "partials", "out"]
*/
#include <cfloat>
#include <math.h>

constexpr int VECTORS = COLS / 4;

// A maximum in x, and in y the sum of exponentials scaled to it. It is finite, so that a run of
// -inf does not give inf - inf.
__device__ float2 nothing() { return make_float2(-FLT_MAX, 0.f); }

__device__ float2 merge(float2 a, float2 b) {
  const float top = fmaxf(a.x, b.x);
  return make_float2(top, a.y * __expf(a.x - top) + b.y * __expf(b.x - top));
}

__device__ float2 merge_many(const float2* parts, int count) {
  float2 all = nothing();
  for (int i = threadIdx.x % 32; i < count; i += 32) all = merge(all, parts[i]);
  return all;
}

__device__ float2 merge_warp(float2 a) {
  for (int d = 16; d; d /= 2)
    a = merge(a, make_float2(__shfl_xor_sync(~0u, a.x, d), __shfl_xor_sync(~0u, a.y, d)));
  return a;
}

__device__ int column(int chunk, int i) { return (chunk * PER_THREAD + i) * THREADS + threadIdx.x; }

__device__ void load_chunk(float4 (&v)[PER_THREAD], const float4* row, int chunk) {
#pragma unroll
  for (int i = 0; i < PER_THREAD; ++i)
    v[i] = column(chunk, i) < VECTORS ? row[column(chunk, i)]
                                      : make_float4(-INFINITY, -INFINITY, -INFINITY, -INFINITY);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    measure_chunks(const float4* __restrict__ x, float2* __restrict__ partials) {
  __shared__ float2 of_warp[THREADS / 32];
  float4 vectors[PER_THREAD];
  load_chunk(vectors, x + (size_t)(blockIdx.x / CHUNKS) * VECTORS, blockIdx.x % CHUNKS);
  float2 mine = nothing();
  for (float4 v : vectors) mine.x = fmaxf(fmaxf(mine.x, fmaxf(v.x, v.y)), fmaxf(v.z, v.w));
  for (float4 v : vectors)
    mine.y += __expf(v.x - mine.x) + __expf(v.y - mine.x) + __expf(v.z - mine.x) +
              __expf(v.w - mine.x);
  mine = merge_warp(mine);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = mine;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  mine = merge_warp(merge_many(of_warp, THREADS / 32));
  if (threadIdx.x == 0) partials[blockIdx.x] = mine;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    normalize_chunks(const float4* __restrict__ x, const float2* __restrict__ partials,
                     float4* __restrict__ out) {
  // The last chunks come first: they are the ones still in the cache.
  const unsigned block = BLOCKS - 1 - blockIdx.x;
  const size_t row = block / CHUNKS;
  const int chunk = block % CHUNKS;
  float4 vectors[PER_THREAD];
  load_chunk(vectors, x + row * VECTORS, chunk);
  const float2 all = merge_warp(merge_many(partials + row * CHUNKS, CHUNKS));
  const float scale = 1.f / all.y;
#pragma unroll
  for (int i = 0; i < PER_THREAD; ++i) {
    const float4 v = vectors[i];
    if (column(chunk, i) < VECTORS)
      out[row * VECTORS + column(chunk, i)] =
          make_float4(__expf(v.x - all.x) * scale, __expf(v.y - all.x) * scale,
                      __expf(v.z - all.x) * scale, __expf(v.w - all.x) * scale);
  }
}
