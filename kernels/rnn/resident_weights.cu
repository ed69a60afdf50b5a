// Sequences do not meet, so one block runs all the steps of one. It keeps the recurrent weights in
// its registers and, where they do not fit, in shared memory; a step then costs one barrier. An
// earlier launch projects every step's input into `out`, where the states replace it.
/* plan
requires = [
  "x.dim() == 3 and x.shape[2] == WIDTH and h.numel() == x.shape[1] * WIDTH",
  "WIDTH % 64 == 0 and ROWS <= LANES",
  "THREADS % 32 == 0 and THREADS <= 1024",
  "(ROWS * HELD * 4 + 24) * THREADS <= 65536",
  "PARKED_BYTES + 8 * WIDTH <= SHARED_MAX",
]

[tune]
LANES = [8, 4, 16]
ROWS = [8, 4, 2]
IN_REGISTERS = [6, 5, 12, 3]

[define]
WIDTH = "out.shape[-1]"
THREADS = "WIDTH // ROWS * LANES"
VECTORS = "WIDTH // (4 * LANES)"
HELD = "min(IN_REGISTERS, VECTORS)"
PARKED_BYTES = "(VECTORS - HELD) * ROWS * THREADS * 16"

[[launch]]
kernel = "project"
grid = ["cdiv(x.numel() // WIDTH, 64)", "WIDTH // 64"]
block = [128]
args = ["x", "self.input.weight", "self.input.bias", "out", "x.numel() // WIDTH"]

[[launch]]
kernel = "recur"
grid = ["x.shape[1]"]
block = ["THREADS"]
shared = "PARKED_BYTES"
args = ["h", "self.hidden.weight", "out", "x.shape[0]"]
*/
constexpr int ROW_VECTORS = WIDTH / 4;

__device__ float dot(float4 a, float4 b, float sum) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// A block makes 64 × 64 outputs and a thread 8 × 4, from slabs that are 8 vectors deep.
extern "C" __global__ void __launch_bounds__(128)
    project(const float4* __restrict__ x, const float4* __restrict__ weight,
            const float* __restrict__ bias, float* __restrict__ out, int rows) {
  __shared__ float4 inputs[64][9], weights[64][9];
  const int top = blockIdx.x * 64, left = blockIdx.y * 64;
  const int down = threadIdx.x / 16, across = threadIdx.x % 16;

  float sums[8][4] = {};
  for (int slab = 0; slab < ROW_VECTORS; slab += 8) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = 16 * i + threadIdx.x / 8, k = threadIdx.x % 8;
      inputs[row][k] = x[(size_t)min(top + row, rows - 1) * ROW_VECTORS + slab + k];
      weights[row][k] = weight[(left + row) * ROW_VECTORS + slab + k];
    }
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < 8; ++k)
#pragma unroll
      for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int j = 0; j < 4; ++j)
          sums[i][j] = dot(inputs[down + 8 * i][k], weights[across + 16 * j][k], sums[i][j]);
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < 8; ++i)
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int row = top + down + 8 * i, col = left + across + 16 * j;
      if (row < rows) out[(size_t)row * WIDTH + col] = sums[i][j] + (bias ? bias[col] : 0.f);
    }
}

// LANES lanes share ROWS rows. A lane's slot s holds row s ^ mine, so each exchange halves the
// slots with no selecting, and slot 0 ends as the whole sum of row `mine`.
__device__ float sum_across_lanes(float (&sums)[ROWS]) {
#pragma unroll
  for (int d = ROWS / 2; d; d /= 2)
#pragma unroll
    for (int s = 0; s < d; ++s) sums[s] += __shfl_xor_sync(~0u, sums[s + d], d);
#pragma unroll
  for (int d = ROWS; d < LANES; d *= 2) sums[0] += __shfl_xor_sync(~0u, sums[0], d);
  return sums[0];
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    recur(const float* __restrict__ h, const float4* __restrict__ weight, float* out, int steps) {
  extern __shared__ float4 parked[];
  __shared__ __align__(16) float states[2][WIDTH];
  const int lane = threadIdx.x % LANES, row = threadIdx.x / LANES * ROWS + lane % ROWS;
  const bool owns_row = lane < ROWS;
  const size_t stride = (size_t)gridDim.x * WIDTH;
  out += (size_t)blockIdx.x * WIDTH + row;

  float4 held[HELD][ROWS];
  auto parked_at = [&](int v, int s) { return ((v - HELD) * ROWS + s) * THREADS + threadIdx.x; };
#pragma unroll
  for (int v = 0; v < VECTORS; ++v)
#pragma unroll
    for (int s = 0; s < ROWS; ++s) {
      const float4 w = weight[(row ^ s) * ROW_VECTORS + v * LANES + lane];
      if (v < HELD) held[v][s] = w;
      else parked[parked_at(v, s)] = w;
    }
  if (owns_row) states[0][row] = h[(size_t)blockIdx.x * WIDTH + row];

#pragma unroll 1
  for (int t = 0; t < steps; ++t, out += stride) {
    const float projected = owns_row ? *out : 0.f;
    __syncthreads();
    float sums[ROWS] = {};
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const float4 state = reinterpret_cast<const float4*>(states[t % 2])[v * LANES + lane];
#pragma unroll
      for (int s = 0; s < ROWS; ++s)
        sums[s] = dot(v < HELD ? held[v][s] : parked[parked_at(v, s)], state, sums[s]);
    }
    const float next = tanhf(projected + sum_across_lanes(sums));
    if (owns_row) *out = states[(t + 1) % 2][row] = next;
  }
}
