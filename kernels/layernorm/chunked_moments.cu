// Reads x twice, and the weight and bias once. The first launch leaves each chunk's mean and its
// squares about that mean, the second merges a row's (Chan's rule, so a large or drifting mean is
// safe), and in the third a thread keeps its weight and bias while it walks down ROWS_AT_ONCE rows.
/* plan
requires = [
  "out.numel() == x.numel()",
  "self.ln.bias.numel() == COLS",
  "COLS % 4 == 0",
  "COLS < 2 ** 30",
]

[tune]
THREADS = [256, 128, 512]
PER_THREAD = [8, 4, 2]
ROWS_AT_ONCE = [16, 8, 4]

[define]
COLS = "self.ln.weight.numel()"
ROWS = "x.numel() // COLS"
CHUNKS = "cdiv(COLS, 4 * THREADS * PER_THREAD)"
STRIPS = "cdiv(COLS, 4 * THREADS)"
ROW_GROUPS = "cdiv(ROWS, ROWS_AT_ONCE)"

[scratch]
partials = { dtype = "float32", shape = ["ROWS * CHUNKS", 2] }
moments = { dtype = "float32", shape = ["ROWS", 2] }

[[launch]]
kernel = "measure_chunks"
grid = ["ROWS * CHUNKS"]
block = ["THREADS"]
args = ["x", "partials"]

[[launch]]
kernel = "merge_chunks"
grid = ["ROWS"]
block = ["THREADS"]
args = ["partials", "moments", "self.ln.eps"]

[[launch]]
kernel = "normalize"
grid = ["STRIPS * ROW_GROUPS"]
block = ["THREADS"]
args = ["x", "self.ln.weight", "self.ln.bias", "moments", "out"]
*/
constexpr int VECTORS = COLS / 4;
constexpr int CHUNK = THREADS * PER_THREAD;

__device__ float block_sum(float v) {
  __shared__ float of_warp[THREADS / 32];
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = v;
  __syncthreads();
  v = 0.f;
  for (float part : of_warp) v += part;
  return v;
}

__device__ float floats_in(int chunk) { return 4.f * min(CHUNK, VECTORS - chunk * CHUNK); }

__device__ float square(float v) { return v * v; }

extern "C" __global__ void __launch_bounds__(THREADS)
    measure_chunks(const float4* __restrict__ x, float2* __restrict__ partials) {
  const int chunk = blockIdx.x % CHUNKS, first = chunk * CHUNK + threadIdx.x;
  x += (size_t)(blockIdx.x / CHUNKS) * VECTORS;
  float4 v[PER_THREAD];
#pragma unroll
  for (int i = 0; i < PER_THREAD; ++i)
    v[i] = first + i * THREADS < VECTORS ? x[first + i * THREADS] : make_float4(0, 0, 0, 0);
  float sum = 0.f, squares = 0.f;
#pragma unroll
  for (int i = 0; i < PER_THREAD; ++i) sum += (v[i].x + v[i].y) + (v[i].z + v[i].w);
  const float mean = block_sum(sum) / floats_in(chunk);
#pragma unroll
  for (int i = 0; i < PER_THREAD; ++i)
    if (first + i * THREADS < VECTORS)
      squares += square(v[i].x - mean) + square(v[i].y - mean) + square(v[i].z - mean) +
                 square(v[i].w - mean);
  squares = block_sum(squares);
  if (threadIdx.x == 0) partials[blockIdx.x] = make_float2(mean, squares);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    merge_chunks(const float2* __restrict__ partials, float2* __restrict__ moments, float eps) {
  partials += (size_t)blockIdx.x * CHUNKS;
  const float shift = partials[0].x;
  float sum = 0.f, squares = 0.f;
  for (int c = threadIdx.x; c < CHUNKS; c += THREADS) sum += floats_in(c) * (partials[c].x - shift);
  const float mean = shift + block_sum(sum) / COLS;
  for (int c = threadIdx.x; c < CHUNKS; c += THREADS)
    squares += partials[c].y + floats_in(c) * square(partials[c].x - mean);
  const float variance = block_sum(squares) / COLS;
  if (threadIdx.x == 0) moments[blockIdx.x] = make_float2(mean, 1.f / sqrtf(variance + eps));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    normalize(const float4* __restrict__ x, const float4* __restrict__ weight,
              const float4* __restrict__ bias, const float2* __restrict__ moments,
              float4* __restrict__ out) {
  const int column = blockIdx.x / ROW_GROUPS * THREADS + threadIdx.x;
  const size_t first = (size_t)(blockIdx.x % ROW_GROUPS) * ROWS_AT_ONCE;
  if (column >= VECTORS) return;
  const float4 w = weight[column], b = bias[column];
  float4 v[ROWS_AT_ONCE];
#pragma unroll
  for (int i = 0; i < ROWS_AT_ONCE; ++i)
    if (first + i < ROWS) v[i] = x[(first + i) * VECTORS + column];
#pragma unroll
  for (int i = 0; i < ROWS_AT_ONCE; ++i) {
    if (first + i >= ROWS) break;
    const float mean = moments[first + i].x, scale = moments[first + i].y;
    out[(first + i) * VECTORS + column] =
        make_float4((v[i].x - mean) * scale * w.x + b.x, (v[i].y - mean) * scale * w.y + b.y,
                    (v[i].z - mean) * scale * w.z + b.z, (v[i].w - mean) * scale * w.w + b.w);
  }
}
