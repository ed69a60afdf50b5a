// Float32 accuracy from three TF32 products: with v = high + low, a × b is high × high + high × low
// + low × high. An earlier launch splits and transposes B; A arrives whole by TMA and is split in
// registers. Tensor cores round their sums toward zero, so they sum only one 16-deep slab, and
// ordinary additions sum the slabs. Infinities and values under 2^-114 do not split, so with those
// the results are worked out again in plain float32.
/* plan
arch = "sm_90a"
requires = ["A.dim() == 2 and B.dim() == 2", "DEPTH % 4 == 0 and COLS % 2 == 0"]
zero = ["tiny"]

[tune]
CLUSTER = [2, 1]
STAGES = [5, 4, 3]
BAND = [8, 4, 16]

[define]
ROWS = "A.shape[0]"
DEPTH = "A.shape[-1]"
COLS = "B.shape[-1]"
SLABS = "cdiv(DEPTH, 16)"
TILES_M = "cdiv(ROWS, 128 * CLUSTER)"
TILES_N = "cdiv(COLS, 256)"

[scratch]
b_split = { dtype = "float32", shape = ["COLS", "SLABS * 32"] }
tiny = { dtype = "int32", shape = [1] }

[tensor_map]
a_boxes = { tensor = "A", box = [128, 16], swizzle = 64 }
b_boxes = { tensor = "b_split", box = ["256 // CLUSTER", 32], swizzle = 128 }

[[launch]]
kernel = "find_tiny"
grid = ["cdiv(A.numel(), 4096)"]
block = [256]
args = ["A", "A.numel() // 4", "tiny"]

[[launch]]
kernel = "find_tiny"
grid = ["cdiv(B.numel(), 4096)"]
block = [256]
args = ["B", "B.numel() // 4", "tiny"]

[[launch]]
kernel = "split_columns"
grid = ["cdiv(COLS, 64)", "cdiv(DEPTH, 64)"]
block = [256]
args = ["B", "b_split"]

[[launch]]
kernel = "matmul"
grid = ["TILES_M * TILES_N * CLUSTER"]
block = [384]
shared = "STAGES * 40960 + 128"
args = ["a_boxes", "b_boxes", "A", "B", "tiny", "out"]
*/
#include <kerneltui/v1/wgmma.cuh>

// Under 2^-114, a value's low part falls between TF32's smallest steps.
extern "C" __global__ void __launch_bounds__(256)
    find_tiny(const float4* __restrict__ values, size_t count, int* tiny) {
  auto is_tiny = [](float v) { return v != 0.f && fabsf(v) < 0x1p-114f; };
  bool found = false;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float4 v = values[min((blockIdx.x * size_t(4) + i) * 256 + threadIdx.x, count - 1)];
    found |= is_tiny(v.x) | is_tiny(v.y) | is_tiny(v.z) | is_tiny(v.w);
  }
  if (__syncthreads_or(found) && threadIdx.x == 0) atomicOr(tiny, 1);
}

__device__ void split(float v, uint32_t& high, uint32_t& low) {
  high = kt::cvt_rn_tf32(v);
  low = __float_as_uint(v - __uint_as_float(high));
}

// A row of the result is a column of B: for each slab, 16 high parts and then 16 low ones.
extern "C" __global__ void __launch_bounds__(256)
    split_columns(const float* __restrict__ B, uint4* __restrict__ b_split) {
  __shared__ float tile[64][65];
  const int col0 = blockIdx.x * 64, k0 = blockIdx.y * 64;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int k = 4 * i + threadIdx.x / 64, col = threadIdx.x % 64;
    tile[k][col] =
        k0 + k < DEPTH && col0 + col < COLS ? B[(size_t)(k0 + k) * COLS + col0 + col] : 0.f;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int col = 16 * i + threadIdx.x / 16, k = threadIdx.x % 16 * 4, slab = (k0 + k) / 16;
    if (col0 + col >= COLS || slab >= SLABS) break;
    uint4 high, low;
    split(tile[k][col], high.x, low.x);
    split(tile[k + 1][col], high.y, low.y);
    split(tile[k + 2][col], high.z, low.z);
    split(tile[k + 3][col], high.w, low.w);
    uint4* to = b_split + ((size_t)(col0 + col) * SLABS + slab) * 8 + threadIdx.x % 4;
    to[0] = high;
    to[4] = low;
  }
}

constexpr int A_BOX_WIDTH = 16, B_BOX_WIDTH = 32;

struct Slab {
  uint4 a[128][4];
  uint4 b[256][8];
};

struct Shared {
  Slab slabs[STAGES];
  kt::Mbarrier full[STAGES], empty[STAGES];
};

__device__ void produce(Shared& shared, const CUtensorMap& a_boxes, const CUtensorMap& b_boxes,
                        int row0, int col0) {
  const int share = blockIdx.x % CLUSTER * (256 / CLUSTER);
  for (unsigned k = 0; k < SLABS; ++k) {
    Slab& slab = shared.slabs[k % STAGES];
    kt::Mbarrier& full = shared.full[k % STAGES];
    shared.empty[k % STAGES].wait(k / STAGES - 1);
    full.arrive_expect_tx(sizeof(Slab));
    kt::tma_load(slab.a, a_boxes, full, row0, A_BOX_WIDTH * k);
    kt::tma_load_multicast<CLUSTER>(slab.b[share], b_boxes, full, col0 + share, B_BOX_WIDTH * k);
  }
}

__device__ void consume(Shared& shared, float (&sums)[128]) {
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
  float part[64];
#pragma unroll 1
  for (unsigned k = 0; k < SLABS; ++k) {
    Slab& slab = shared.slabs[k % STAGES];
    shared.full[k % STAGES].wait(k / STAGES);
    uint32_t high[2][4], low[2][4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      kt::ldmatrix_x4(high[i], &slab.a[row][(2 * i + lane / 16) ^ row / 2 % 4]);
      for (int j = 0; j < 4; ++j) split(__uint_as_float(high[i][j]), high[i][j], low[i][j]);
    }
    // The small products go first, while the partial sum is still small.
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const uint64_t b = kt::wgmma_descriptor(slab.b[128 * side]);
      kt::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        kt::wgmma<float>(part, low[i], b + 2 * i, i > 0);
        kt::wgmma<float>(part, high[i], b + 4 + 2 * i, true);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) kt::wgmma<float>(part, high[i], b + 2 * i, true);
      kt::wgmma_commit_group();
      kt::wgmma_wait_group<0>(part);
      if (side == 1) shared.empty[k % STAGES].warp_arrive<CLUSTER>();
#pragma unroll
      for (int i = 0; i < 64; ++i) sums[64 * side + i] += part[i];
    }
  }
}

// A warp's 16 × 256 outputs again, in plain float32. A lane has four pairs of columns, 64 apart.
__device__ void multiply_plainly(const float4* A, const float2* B, float2* out, int row0,
                                 int col0) {
  const int first = col0 / 2 + threadIdx.x % 32;
  float2 sums[16][4] = {};
#pragma unroll 1
  for (size_t k = 0; k < DEPTH; k += 4) {
    float2 b[4][4];
#pragma unroll
    for (int i = 0; i < 16; ++i)
      b[i / 4][i % 4] = B[(k + i % 4) * (COLS / 2) + min(first + i / 4 * 32, COLS / 2 - 1)];
#pragma unroll
    for (int r = 0; r < 16; ++r) {
      const float4 four = A[((size_t)min(row0 + r, ROWS - 1) * DEPTH + k) / 4];
      const float a[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        sums[r][i / 4].x += a[i % 4] * b[i / 4][i % 4].x;
        sums[r][i / 4].y += a[i % 4] * b[i / 4][i % 4].y;
      }
    }
  }
  __syncwarp();  // other lanes stored here first
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const size_t row = row0 + i / 4, pair = first + i % 4 * 32;
    if (row < ROWS && pair < COLS / 2) out[row * (COLS / 2) + pair] = sums[i / 4][i % 4];
  }
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(384, 1)
    matmul(const __grid_constant__ CUtensorMap a_boxes, const __grid_constant__ CUtensorMap b_boxes,
           const float4* __restrict__ A, const float2* __restrict__ B,
           const int* __restrict__ tiny, float2* __restrict__ out) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int2 tile = kt::banded_tile(blockIdx.x / CLUSTER, TILES_M, TILES_N, BAND);
  const int row0 = (tile.y * CLUSTER + blockIdx.x % CLUSTER) * 128, col0 = tile.x * 256;
  if (threadIdx.x < STAGES) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(8 * CLUSTER);
  }
  kt::cluster_sync();
  if (threadIdx.x >= 256) {
    kt::setmaxnreg_dec<24>();
    if (threadIdx.x == 256) produce(shared, a_boxes, b_boxes, row0, col0);
    __syncwarp();
  } else {
    kt::setmaxnreg_inc<240>();
    float sums[128] = {};
    consume(shared, sums);
    bool exact = !*tiny;
    const int warp_row = row0 + threadIdx.x / 32 * 16, lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const int row = warp_row + i % 2 * 8 + lane / 4, col = col0 + i / 2 * 8 + lane % 4 * 2;
      exact &= isfinite(sums[2 * i]) & isfinite(sums[2 * i + 1]);
      if (row < ROWS && col < COLS)
        out[((size_t)row * COLS + col) / 2] = make_float2(sums[2 * i], sums[2 * i + 1]);
    }
    if (!__all_sync(~0u, exact)) multiply_plainly(A, B, out, warp_row, col0);
  }
  kt::cluster_sync();  // no block leaves while another may still signal it
}
