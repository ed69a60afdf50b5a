// One launch for sm_80 and later; x is read once and the hidden layer stays in registers. A block
// keeps its rows in shared memory and takes UNITS hidden units at a time: cp.async brings one
// layer's weights from L2 while mma.sync applies the other's.
/* plan
arch = "sm_80"
requires = [
  "out.shape[-1] == FEATURES and self.ln.weight.numel() == FEATURES",
  "self.up.bias.numel() == HIDDEN and self.down.bias.numel() == FEATURES",
  "self.ln.bias.numel() == FEATURES",
  "FEATURES % 32 == 0 and HIDDEN % UNITS == 0 and ROW_TILES * (FEATURES + UNITS) <= 384",
  "SHARED_BYTES <= SHARED_MAX",
]

[tune]
WARPS = [4, 8]
ROW_TILES = [2, 1]
UNITS = [64, 32, 128]

[define]
FEATURES = "x.shape[-1]"
HIDDEN = "self.up.weight.shape[0]"
ROWS = "x.numel() // FEATURES"
THREADS = "32 * WARPS"
BLOCK_ROWS = "16 * ROW_TILES * WARPS"
SHARED_BYTES = "2 * ((BLOCK_ROWS + UNITS) * (FEATURES + 8) + FEATURES * (UNITS + 8))"

[[launch]]
kernel = "mlp_norm"
grid = ["cdiv(ROWS, BLOCK_ROWS)"]
block = ["THREADS"]
shared = "SHARED_BYTES"
args = [
  "x", "self.up.weight", "self.up.bias", "self.down.weight", "self.down.bias",
  "self.ln.weight", "self.ln.bias", "self.ln.eps", "out",
]
*/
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
#pragma unroll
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

struct Shared {
  half inputs[BLOCK_ROWS][FEATURES + 8], up[UNITS][FEATURES + 8], down[FEATURES][UNITS + 8];
};

template <int COUNT>
__device__ void start_from_bias(float (&sums)[ROW_TILES][COUNT], const half2* bias) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 2) {
    const float2 pair = __half22float2(bias[i / 4 * 4 + threadIdx.x % 4]);
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) sums[r][i] = pair.x, sums[r][i + 1] = pair.y;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    mlp_norm(const half* __restrict__ x, const half* __restrict__ up,
             const half2* __restrict__ up_bias,
             const half* __restrict__ down, const half2* __restrict__ down_bias,
             const half2* __restrict__ gain, const half2* __restrict__ shift, float eps,
             uint4* __restrict__ out) {
  extern __shared__ uint4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int row0 = blockIdx.x * BLOCK_ROWS;
  const int lane = threadIdx.x % 32, mine = threadIdx.x / 32 * 16 * ROW_TILES;
  stage(shared.inputs, x + (size_t)row0 * FEATURES, FEATURES, ROWS - row0);
  stage(shared.up, up, FEATURES);

  float y[ROW_TILES][FEATURES / 2];
  start_from_bias(y, down_bias);
#pragma unroll 1
  for (int unit0 = 0; unit0 < HIDDEN; unit0 += UNITS) {
    float hidden[ROW_TILES][UNITS / 2];
    start_from_bias(hidden, up_bias + unit0 / 2);
    kt::cp_async_wait_group<0>();
    __syncthreads();
    stage(shared.down, down + unit0, HIDDEN);
    times_rows(hidden, shared.inputs + mine, shared.up);

    kt::cp_async_wait_group<0>();
    __syncthreads();
    if (unit0 + UNITS < HIDDEN) stage(shared.up, up + (unit0 + UNITS) * FEATURES, FEATURES);
#pragma unroll
    for (int k = 0; k < UNITS / 16; ++k) {
      uint32_t a[ROW_TILES][4], b[4];
#pragma unroll
      for (int r = 0; r < ROW_TILES; ++r)
        for (int i = 0; i < 4; ++i)
          a[r][i] = kt::pack_relu<half>(hidden[r][8 * k + 2 * i], hidden[r][8 * k + 2 * i + 1]);
#pragma unroll
      for (int j = 0; j < FEATURES / 16; ++j) {
        kt::ldmatrix_x4(b,
                      &shared.down[16 * j + lane / 16 * 8 + lane % 8][16 * k + lane / 8 % 2 * 8]);
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r)
          kt::mma_sync<half>(y[r] + 8 * j, a[r], b),
          kt::mma_sync<half>(y[r] + 8 * j + 4, a[r], b + 2);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * ROW_TILES; ++i) {
    float* v = y[i / 2] + i % 2 * 2;  // this row's pairs of columns are 4 apart
    float sum = 0.f, squares = 0.f;
#pragma unroll
    for (int j = 0; j < FEATURES / 2; j += 4) sum += v[j] + v[j + 1];
    const float mean = kt::quad_sum(sum) / FEATURES;
#pragma unroll
    for (int j = 0; j < FEATURES / 2; j += 4) {
      v[j] -= mean, v[j + 1] -= mean;
      squares += v[j] * v[j] + v[j + 1] * v[j + 1];
    }
    const float scale = rsqrtf(kt::quad_sum(squares) / FEATURES + eps);
    const size_t row = row0 + mine + 8 * i + lane / 4;
#pragma unroll
    for (int part = 0; part < FEATURES / 32; ++part) {
      uint32_t pairs[4];
#pragma unroll
      for (int p = 0; p < 4; ++p) {
        const int j = 16 * part + 4 * p;
        const float2 g = __half22float2(gain[j + lane % 4]);
        const float2 s = __half22float2(shift[j + lane % 4]);
        pairs[p] = kt::pack<half>(v[j] * scale * g.x + s.x, v[j + 1] * scale * g.y + s.y);
      }
      const uint4 columns = kt::quad_transpose(pairs);
      if (row < ROWS) out[row * (FEATURES / 8) + 4 * part + lane % 4] = columns;
    }
  }
}
