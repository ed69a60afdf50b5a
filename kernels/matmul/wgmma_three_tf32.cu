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
#include <stdint.h>

__device__ uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }

struct Barrier {
  uint64_t state;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n"
                 "fence.mbarrier_init.release.cluster;" ::"r"(address(this)), "r"(arrivals)
                 : "memory");
  }
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(address(this)), "r"(bytes) : "memory");
  }
  // Returns once phase number `phase` is over. Phase -1 is over from the start.
  __device__ void wait(int phase) {
    asm volatile("{ .reg .pred over;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                 "@!over bra again; }" ::"r"(address(this)), "r"(phase & 1) : "memory");
  }
};

// One arrival for the warp, in every block of the cluster.
__device__ void release(Barrier& barrier) {
  __syncwarp();
  if (threadIdx.x % 32 < CLUSTER)
    asm volatile("{ .reg .b32 remote;\n"
                 "mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
                 ::"r"(address(&barrier)), "r"(threadIdx.x % 32) : "memory");
}

__device__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

__device__ void load_box(void* to, const CUtensorMap& map, int row, int col, Barrier& barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3}], [%4];"
               ::"r"(address(to)), "l"(&map), "r"(col), "r"(row), "r"(address(&barrier))
               : "memory");
}

// The box lands, and the barrier hears of it, at the same place in every block of the cluster.
__device__ void broadcast_box(void* to, const CUtensorMap& map, int row, int col,
                              Barrier& barrier) {
  if (CLUSTER == 1) return load_box(to, map, row, col, barrier);
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(address(to)), "l"(&map), "r"(col), "r"(row), "r"(address(&barrier)),
                 "h"(uint16_t((1 << CLUSTER) - 1)) : "memory");
}

// A wgmma operand of 128-byte swizzled rows. Adding 1 to it moves on by 16 bytes.
__device__ uint64_t describe(const void* tile) {
  return address(tile) % (1 << 18) / 16 | 64ull << 32 | 1ull << 62;
}

__device__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of an accumulator across this point.
template <int COUNT>
__device__ void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

#define SUMS4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS16(i) SUMS4(i), SUMS4(i + 4), SUMS4(i + 8), SUMS4(i + 12)

// d (64 × 128) = a (64 × 8, in registers) × b, plus d if `add`.
__device__ void multiply(float (&d)[64], const uint32_t* a, uint64_t b, bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "{%64, %65, %66, %67}, %68, add, 1, 1; }"
      : SUMS16(0), SUMS16(16), SUMS16(32), SUMS16(48)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add)));
}

__device__ void load_fragment(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address(row)) : "memory");
}

__device__ uint32_t to_tf32(float v) {
  uint32_t rounded;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(v));
  return rounded;
}

// Tiles are numbered down bands of BAND rows, so that those in flight share operands in L2.
__device__ int2 tile_at(int index) {
  const int first = index / (BAND * TILES_N) * BAND, height = min(BAND, TILES_M - first);
  index %= BAND * TILES_N;
  return make_int2(index / height, first + index % height);
}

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
  high = to_tf32(v);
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
  Barrier full[STAGES], empty[STAGES];
};

__device__ void produce(Shared& shared, const CUtensorMap& a_boxes, const CUtensorMap& b_boxes,
                        int row0, int col0) {
  const int share = blockIdx.x % CLUSTER * (256 / CLUSTER);
  for (unsigned k = 0; k < SLABS; ++k) {
    Slab& slab = shared.slabs[k % STAGES];
    Barrier& full = shared.full[k % STAGES];
    shared.empty[k % STAGES].wait(k / STAGES - 1);
    full.expect(sizeof(Slab));
    load_box(slab.a, a_boxes, row0, A_BOX_WIDTH * k, full);
    broadcast_box(slab.b[share], b_boxes, col0 + share, B_BOX_WIDTH * k, full);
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
      load_fragment(high[i], &slab.a[row][(2 * i + lane / 16) ^ row / 2 % 4]);
      for (int j = 0; j < 4; ++j) split(__uint_as_float(high[i][j]), high[i][j], low[i][j]);
    }
    // The small products go first, while the partial sum is still small.
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const uint64_t b = describe(slab.b[128 * side]);
      begin_products();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        multiply(part, low[i], b + 2 * i, i > 0);
        multiply(part, high[i], b + 4 + 2 * i, true);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) multiply(part, high[i], b + 2 * i, true);
      commit_products();
      await_products<0>();
      pin(part);
      if (side == 1) release(shared.empty[k % STAGES]);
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
  const int2 tile = tile_at(blockIdx.x / CLUSTER);
  const int row0 = (tile.y * CLUSTER + blockIdx.x % CLUSTER) * 128, col0 = tile.x * 256;
  if (threadIdx.x < STAGES) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(8 * CLUSTER);
  }
  sync_cluster();
  if (threadIdx.x >= 256) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 256) produce(shared, a_boxes, b_boxes, row0, col0);
    __syncwarp();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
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
  sync_cluster();  // no block leaves while another may still signal it
}
