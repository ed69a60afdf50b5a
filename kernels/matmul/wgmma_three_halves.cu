// Three products as in wgmma_three_tf32.cu, of float16 parts: they hold as many bits as TF32 and
// multiply twice as fast. For range, each row of A and column of B is first scaled by a power of
// two that puts its largest value just under 2^15. Values down to 2^-17 of that keep 22 bits.
// Smaller ones are "faint" and keep fewer, so they are counted, and each result is checked against
// what they can have cost it. A warp with a result that fails, or that met an infinity or a NaN,
// works its own out again in plain float32.
/* plan
arch = "sm_90a"
requires = ["A.dim() == 2 and B.dim() == 2", "DEPTH % 4 == 0 and COLS % 4 == 0"]
zero = ["col_ranges"]

[tune]
CLUSTER = [2, 1]
STAGES = [4, 3]
BAND = [8, 4, 16]

[define]
ROWS = "A.shape[0]"
DEPTH = "A.shape[-1]"
COLS = "B.shape[-1]"
SLABS = "cdiv(DEPTH, 32)"
TILES_M = "cdiv(ROWS, 128 * CLUSTER)"
TILES_N = "cdiv(COLS, 256)"

[scratch]
a_split = { dtype = "float16", shape = ["ROWS", "SLABS * 64"] }
b_split = { dtype = "float16", shape = ["COLS", "SLABS * 64"] }
row_ranges = { dtype = "int32", shape = ["ROWS", 2] }
col_ranges = { dtype = "int32", shape = ["COLS", 2] }

[tensor_map]
a_boxes = { tensor = "a_split", box = [128, 64], swizzle = 128 }
b_boxes = { tensor = "b_split", box = ["256 // CLUSTER", 64], swizzle = 128 }

[[launch]]
kernel = "measure_columns"
grid = ["cdiv(COLS, 256)", "cdiv(DEPTH, 32)"]
block = [256]
args = ["B", "col_ranges"]

[[launch]]
kernel = "split_columns"
grid = ["cdiv(COLS, 64)", "cdiv(DEPTH, 64)"]
block = [256]
args = ["B", "col_ranges", "b_split"]

[[launch]]
kernel = "split_rows"
grid = ["ROWS"]
block = [256]
args = ["A", "row_ranges", "a_split"]

[[launch]]
kernel = "matmul"
grid = ["TILES_M * TILES_N * CLUSTER"]
block = [384]
shared = "STAGES * 49152 + 128"
args = ["a_boxes", "b_boxes", "row_ranges", "col_ranges", "A", "B", "out"]
*/
#include <kerneltui/v1/wgmma.cuh>

// Of a row of A or a column of B. Its values are stored divided by 2^shift().
struct alignas(8) Range {
  int top;      // the bits of its largest magnitude, which are largest of all for a NaN
  float faint;  // how many of its values are faint

  __device__ int shift() const { return max(top >> 23, 15) - 127 - 14; }
  __device__ bool is_finite() const { return top >> 23 < 255; }
  // A faint value is off by up to 2^-25, and meets one under 2^15. That is 2^-20 of a product's
  // terms if their scaled magnitudes add up to 2^10. Products with a row of zeros are exact.
  __device__ float least_sum() const { return top ? faint * 0x1p10f : -INFINITY; }
};

__device__ int magnitude(float v) { return __float_as_int(v) & 0x7fffffff; }

__device__ float two_to(int power) { return __int_as_float((power + 127) << 23); }

// In two steps, since the whole power may be out of float32's range.
__device__ float unscale(float v, int power) {
  power = max(power, -252);
  return v * two_to(power / 2) * two_to(power - power / 2);
}

// Stores values k to k + 3 of a split row, which holds for each slab 32 high parts and then 32 low.
// Returns how many are faint: their low parts fall between float16's smallest steps.
__device__ int store_split(uint2* row, int k, float4 v, int top) {
  const float scale = two_to(-Range{top}.shift()), values[] = {v.x, v.y, v.z, v.w};
  float high[4], low[4];
  int faint = 0;
  for (int i = 0; i < 4; ++i) {
    high[i] = values[i] * scale;
    low[i] = high[i] - __half2float(__float2half(high[i]));
    faint += values[i] != 0.f && fabsf(high[i]) < 0x1p-3f;
  }
  row += k / 32 * 16 + k % 32 / 4;
  row[0] = make_uint2(kt::pack<half>(high[0], high[1]), kt::pack<half>(high[2], high[3]));
  row[8] = make_uint2(kt::pack<half>(low[0], low[1]), kt::pack<half>(low[2], low[3]));
  return faint;
}

extern "C" __global__ void __launch_bounds__(256)
    measure_columns(const float* __restrict__ B, Range* __restrict__ col_ranges) {
  const int col = blockIdx.x * 256 + threadIdx.x;
  if (col >= COLS) return;
  int top = 0;
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const size_t k = blockIdx.y * 32 + i;
    if (DEPTH % 32 == 0 || k < DEPTH) top = max(top, magnitude(B[k * COLS + col]));
  }
  atomicMax(&col_ranges[col].top, top);
}

// Transposes too. It starts from B's last rows, which are still in L2.
extern "C" __global__ void __launch_bounds__(256)
    split_columns(const float* __restrict__ B, Range* col_ranges, uint2* __restrict__ b_split) {
  __shared__ float tile[64][65];
  __shared__ int tops[64];
  const int col0 = blockIdx.x * 64, k0 = (gridDim.y - 1 - blockIdx.y) * 64;
  const int top = col_ranges[min(col0 + int(threadIdx.x % 64), COLS - 1)].top;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int k = 4 * i + threadIdx.x / 64, col = threadIdx.x % 64;
    tile[k][col] =
        k0 + k < DEPTH && col0 + col < COLS ? B[(size_t)(k0 + k) * COLS + col0 + col] : 0.f;
  }
  if (threadIdx.x < 64) tops[threadIdx.x] = top;
  __syncthreads();
  int faint[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int col = 16 * i + threadIdx.x / 16, k = threadIdx.x % 16 * 4;
    const float4 v =
        make_float4(tile[k][col], tile[k + 1][col], tile[k + 2][col], tile[k + 3][col]);
    if (col0 + col < COLS && k0 + k < SLABS * 32)
      faint[i] = store_split(b_split + (size_t)(col0 + col) * SLABS * 16, k0 + k, v, tops[col]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (faint[i]) atomicAdd(&col_ranges[col0 + 16 * i + threadIdx.x / 16].faint, float(faint[i]));
  }
}

extern "C" __global__ void __launch_bounds__(256)
    split_rows(const float4* __restrict__ A, Range* __restrict__ row_ranges,
               uint2* __restrict__ a_split) {
  __shared__ int of_warp[8];
  A += (size_t)blockIdx.x * (DEPTH / 4);
  int top = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < DEPTH / 4; i += 256) {
    const float4 v = A[i];
    top = max(max(top, max(magnitude(v.x), magnitude(v.y))), max(magnitude(v.z), magnitude(v.w)));
  }
  top = __reduce_max_sync(~0u, top);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = top;
  if (threadIdx.x == 0) row_ranges[blockIdx.x].faint = 0.f;
  __syncthreads();
  for (int other : of_warp) top = max(top, other);
  if (threadIdx.x == 0) row_ranges[blockIdx.x].top = top;
  int faint = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < SLABS * 8; i += 256)
    faint += store_split(a_split + (size_t)blockIdx.x * SLABS * 16, 4 * i,
                         i < DEPTH / 4 ? A[i] : make_float4(0, 0, 0, 0), top);
  if (faint) atomicAdd(&row_ranges[blockIdx.x].faint, float(faint));
}

constexpr int A_BOX_WIDTH = 64, B_BOX_WIDTH = 64;

struct Slab {
  uint4 a[128][8];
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

// Tensor cores round their sums toward zero, so they sum only one slab at a time.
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
      kt::ldmatrix_x4(high[i], &slab.a[row][(2 * i + lane / 16) ^ row % 8]);
      kt::ldmatrix_x4(low[i], &slab.a[row][(4 + 2 * i + lane / 16) ^ row % 8]);
    }
    // The small products go first, while the partial sum is still small.
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const uint64_t b = kt::wgmma_descriptor(slab.b[128 * side]);
      kt::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        kt::wgmma<half>(part, low[i], b + 2 * i, i > 0);
        kt::wgmma<half>(part, high[i], b + 4 + 2 * i, true);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) kt::wgmma<half>(part, high[i], b + 2 * i, true);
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

// A result can be small because its terms cancel, and then the first few of them show it.
__device__ bool has_large_terms(const float* a, const float* b, Range row, Range col) {
  if (!row.is_finite() || !col.is_finite()) return false;
  const float a_scale = two_to(-row.shift()), b_scale = two_to(-col.shift());
  float sum = 0.f;
#pragma unroll 1
  for (int first = 0; first < min(DEPTH, 256); first += 16) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const size_t k = first + i;
      if (DEPTH % 16 == 0 || k < DEPTH) sum += fabsf(a[k] * a_scale * (b[k * COLS] * b_scale));
    }
    if (sum >= row.least_sum() + col.least_sum()) return true;
  }
  return false;
}

// Unscales and stores a thread's sums. Returns whether they are all as exact as float32.
__device__ bool finish(const float (&sums)[128], const Range* row_ranges, const Range* col_ranges,
                       const float* A, const float* B, float2* out, int row0, int col0) {
  const Range rows[] = {row_ranges[min(row0, ROWS - 1)], row_ranges[min(row0 + 8, ROWS - 1)]};
  uint64_t small[2] = {};  // for each row, a bit for each column
#pragma unroll
  for (int pair = 0; pair < 32; ++pair) {
    const int col = col0 + 8 * pair;
    if (COLS % 256 != 0 && col >= COLS) continue;
    const Range cols[] = {col_ranges[col], col_ranges[col + 1]};
    float four[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float sum = sums[4 * pair + i];
      const float least = rows[i / 2].least_sum() + cols[i % 2].least_sum();
      if (!(fabsf(sum) >= least)) small[i / 2] |= 1ull << (2 * pair + i % 2);
      four[i] = unscale(sum, rows[i / 2].shift() + cols[i % 2].shift());
    }
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (row0 + 8 * i < ROWS)
        out[((size_t)(row0 + 8 * i) * COLS + col) / 2] = make_float2(four[2 * i], four[2 * i + 1]);
  }
#pragma unroll
  for (int i = 0; i < 2; ++i)
    for (uint64_t left = small[i]; left; left &= left - 1) {
      const int j = __ffsll(left) - 1, row = row0 + 8 * i, col = col0 + j / 2 * 8 + j % 2;
      if (row < ROWS &&
          !has_large_terms(A + (size_t)row * DEPTH, B + col, rows[i], col_ranges[col]))
        return false;
    }
  return true;
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(384, 1)
    matmul(const __grid_constant__ CUtensorMap a_boxes, const __grid_constant__ CUtensorMap b_boxes,
           const Range* __restrict__ row_ranges, const Range* __restrict__ col_ranges,
           const float* __restrict__ A, const float* __restrict__ B, float2* __restrict__ out) {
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
    const int warp_row = row0 + threadIdx.x / 32 * 16, lane = threadIdx.x % 32;
    const bool exact =
        finish(sums, row_ranges, col_ranges, A, B, out, warp_row + lane / 4, col0 + lane % 4 * 2);
    if (!__all_sync(~0u, exact))
      multiply_plainly(reinterpret_cast<const float4*>(A), reinterpret_cast<const float2*>(B), out,
                       warp_row, col0);
  }
  kt::cluster_sync();  // no block leaves while another may still signal it
}
