// Every byte crosses the memory bus once. The whole card works on one row at a time: a block owns a
// slice of the columns, keeps their weight and bias in registers and shared memory, and holds x in
// a ring that cp.async refills as results leave. Moments are taken as x arrives, over a row ahead,
// and posted in a table in global memory (to be merged by Chan's rule) some steps before they are
// needed. Loads are prefetched into L2, so that few slots of the ring are spent waiting for them.
/* plan
arch = "sm_80"
requires = [
  "out.numel() == x.numel()",
  "self.ln.bias.numel() == COLS",
  "COLS == BLOCKS * STEPS * THREADS * 4",
  "AHEAD >= STEPS",
]
zero = ["table"]

[tune]
IN_FLIGHT = [2, 1, 4]
PREFETCH = [6, 4, 10]
HELD = [26, 24]

[define]
THREADS = 256
COLS = "self.ln.weight.numel()"
ROWS = "x.numel() // COLS"
STEPS = "cdiv(COLS, 4 * THREADS * SM_COUNT)"
BLOCKS = "COLS // (4 * THREADS * STEPS)"
IN_REGISTERS = "min(HELD, STEPS)"
PARKED = "2 * (STEPS - IN_REGISTERS)"
RING = "min(2 * STEPS - 1 + IN_FLIGHT, (SHARED_MAX - 1024) // (16 * THREADS) - PARKED)"
AHEAD = "RING - IN_FLIGHT"

[scratch]
table = { dtype = "int64", shape = ["ROWS", "BLOCKS"] }

[[launch]]
kernel = "layernorm"
grid = ["BLOCKS"]
block = ["THREADS"]
shared = "(RING + PARKED) * THREADS * 16"
cooperative = true
args = ["x", "self.ln.weight", "self.ln.bias", "self.ln.eps", "table", "out"]
*/
#include <kerneltui/v1/vec.cuh>

constexpr int VECTORS = COLS / 4, WARPS = THREADS / 32;

// Merges COUNT groups of equal size, each a mean in x and a variance in y; lane l has l, l + 32,
// ...
template <int COUNT>
__device__ float2 merge(const float2* groups) {
  const int lane = threadIdx.x % 32;
  const float shift = __shfl_sync(~0u, groups[0].x, 0);
  float sum = 0.f, variance = 0.f;
#pragma unroll
  for (int i = 0; 32 * i < COUNT; ++i)
    if (32 * i + lane < COUNT) sum += groups[i].x - shift;
  const float mean = shift + kt::warp_sum(sum) * (1.f / COUNT);
#pragma unroll
  for (int i = 0; 32 * i < COUNT; ++i)
    if (32 * i + lane < COUNT)
      variance += groups[i].y + (groups[i].x - mean) * (groups[i].x - mean);
  return make_float2(mean, kt::warp_sum(variance) * (1.f / COUNT));
}

// The variance's sign bit marks an entry of the table as posted.
__device__ void post(float2 moments, volatile int64_t* entry) {
  __shared__ float2 of_warp[WARPS];
  moments = merge<32>(&moments);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = moments;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  moments = merge<WARPS>(of_warp + threadIdx.x % WARPS);
  if (threadIdx.x == 0)
    *entry = uint64_t(__float_as_uint(moments.y) | 1u << 31) << 32 | __float_as_uint(moments.x);
}

// The first warp waits for every block's entry.
__device__ float2 collect(const volatile int64_t* entries) {
  constexpr int EACH = (BLOCKS + 31) / 32;
  float2 all[EACH];
  for (bool missing = true; __any_sync(~0u, missing);) {
    missing = false;
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      const int64_t entry = entries[min(32 * i + threadIdx.x, BLOCKS - 1)];
      missing |= entry >= 0;
      all[i] = make_float2(__int_as_float(entry), fabsf(__int_as_float(entry >> 32)));
    }
  }
  return merge<BLOCKS>(all);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    layernorm(const float4* __restrict__ x, const float4* __restrict__ weight,
              const float4* __restrict__ bias, float eps, int64_t* table,
                float4* __restrict__ out) {
  extern __shared__ float4 memory[];
  __shared__ float2 of_row;
  // Each thread has its own column of the ring, so the ring needs no barrier.
  float4* const ring = memory + threadIdx.x;
  float4* const parked = ring + RING * THREADS;
  const int first = blockIdx.x * STEPS * THREADS + threadIdx.x;
  x += first, weight += first, bias += first, out += first;

  // Step s of this row; beyond STEPS it runs on into the next rows.
  auto source = [&](int step) {
    return x + (size_t)(step / STEPS) * VECTORS + step % STEPS * THREADS;
  };
  int row = 0, head = 0;
  auto exists = [&](int step) { return row + step / STEPS < ROWS; };
  auto slot = [&](int step) {
    return ring + (head + step - (head + step < RING ? 0 : RING)) * THREADS;
  };
  auto prefetch = [&](int step) {
    if (exists(step)) asm volatile("prefetch.global.L2 [%0];" ::"l"(source(step)));
  };
  // A thread sums about the mean of its first vector, which is near enough to its own.
  float shift, sum, squares;
  auto measure = [&](int step) {
    float4 v = *slot(step % RING);
    if (step % STEPS == 0) shift = 0.25f * ((v.x + v.y) + (v.z + v.w)), sum = squares = 0.f;
    v.x -= shift, v.y -= shift, v.z -= shift, v.w -= shift;
    sum += (v.x + v.y) + (v.z + v.w);
    squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    if (step % STEPS < STEPS - 1 || !exists(step)) return;
    const float offset = sum * (0.25f / STEPS);
    post(make_float2(shift + offset, squares * (0.25f / STEPS) - offset * offset),
         table + (size_t)(row + step / STEPS) * BLOCKS + blockIdx.x);
  };

#pragma unroll
  for (int step = IN_REGISTERS; step < STEPS; ++step) {
    kt::cp_async(parked + 2 * (step - IN_REGISTERS) * THREADS, weight + step * THREADS);
    kt::cp_async(parked + (2 * (step - IN_REGISTERS) + 1) * THREADS, bias + step * THREADS);
  }
#pragma unroll
  for (int step = 0; step < RING; ++step) {
    if (exists(step)) kt::cp_async(slot(step), source(step));
    if (step >= AHEAD - 1) kt::cp_async_commit_group();
  }
  float4 w[IN_REGISTERS], b[IN_REGISTERS];
#pragma unroll
  for (int step = 0; step < IN_REGISTERS; ++step)
    w[step] = __ldcs(weight + step * THREADS), b[step] = __ldcs(bias + step * THREADS);
  kt::cp_async_wait_group<IN_FLIGHT>();
#pragma unroll
  for (int step = 0; step < AHEAD; ++step) measure(step);

#pragma unroll 1
  for (; row < ROWS; ++row, x += VECTORS, out += VECTORS, head = (head + STEPS) % RING) {
    if (threadIdx.x < 32) {
      const float2 moments = collect(table + (size_t)row * BLOCKS);
      if (threadIdx.x == 0) of_row = make_float2(moments.x, rsqrtf(moments.y + eps));
    }
    __syncthreads();

    const float mean = of_row.x, scale = of_row.y;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const float4 v = *slot(step);
      const float4* late = parked + 2 * (step - IN_REGISTERS) * THREADS;
      const float4 g = step < IN_REGISTERS ? w[step] : late[0];
      const float4 h = step < IN_REGISTERS ? b[step] : late[THREADS];
      __stcs(out + step * THREADS,
             make_float4((v.x - mean) * scale * g.x + h.x, (v.y - mean) * scale * g.y + h.y,
                         (v.z - mean) * scale * g.z + h.z, (v.w - mean) * scale * g.w + h.w));
      if (exists(step + RING)) kt::cp_async(slot(step), source(step + RING));
      prefetch(step + RING + PREFETCH);
      kt::cp_async_commit_group();
      kt::cp_async_wait_group<IN_FLIGHT>();
      measure(step + AHEAD);
    }
  }
}
