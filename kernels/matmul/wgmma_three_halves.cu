// Three products as in wgmma_three_tf32.cu, of float16 parts: they hold as many bits as TF32 and
// multiply twice as fast. For range, each row of A and column of B is first scaled by a power of
// two that puts its largest value just under 2^15. Values down to 2^-17 of that keep 22 bits, and
// smaller ones are kept to 2^-39 of it; prefer TF32 parts if such values matter. An infinite input
// gives NaN.
/* plan
arch = "sm_90a"
requires = ["A.dim() == 2 and B.dim() == 2", "DEPTH % 4 == 0 and COLS % 4 == 0"]
zero = ["col_tops"]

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
row_tops = { dtype = "int32", shape = ["ROWS"] }
col_tops = { dtype = "int32", shape = ["COLS"] }

[tensor_map]
a_boxes = { tensor = "a_split", box = [128, 64], swizzle = 128 }
b_boxes = { tensor = "b_split", box = ["256 // CLUSTER", 64], swizzle = 128 }

[[launch]]
kernel = "measure_columns"
grid = ["cdiv(COLS, 256)", "cdiv(DEPTH, 32)"]
block = [256]
args = ["B", "col_tops"]

[[launch]]
kernel = "split_columns"
grid = ["cdiv(COLS, 64)", "cdiv(DEPTH, 64)"]
block = [256]
args = ["B", "col_tops", "b_split"]

[[launch]]
kernel = "split_rows"
grid = ["ROWS"]
block = [256]
args = ["A", "row_tops", "a_split"]

[[launch]]
kernel = "matmul"
grid = ["TILES_M * TILES_N * CLUSTER"]
block = [384]
shared = "STAGES * 49152 + 128"
args = ["a_boxes", "b_boxes", "row_tops", "col_tops", "out"]
*/
#include <cuda_fp16.h>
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

// d (64 × 128) = a (64 × 16, in registers) × b, plus d if `add`.
__device__ void multiply(float (&d)[64], const uint32_t* a, uint64_t b, bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "{%64, %65, %66, %67}, %68, add, 1, 1, 0; }"
      : SUMS16(0), SUMS16(16), SUMS16(32), SUMS16(48)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add)));
}

__device__ void load_fragment(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address(row)) : "memory");
}

__device__ uint32_t pack(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Tiles are numbered down bands of BAND rows, so that those in flight share operands in L2.
__device__ int2 tile_at(int index) {
  const int first = index / (BAND * TILES_N) * BAND, height = min(BAND, TILES_M - first);
  index %= BAND * TILES_N;
  return make_int2(index / height, first + index % height);
}

// A "top" is the largest exponent field in a row or column. Values are stored divided by 2^shift.
__device__ int exponent(float v) { return __float_as_int(v) >> 23 & 255; }

__device__ int shift(int top) { return max(top, 15) - 127 - 14; }

__device__ float two_to(int power) { return __int_as_float((power + 127) << 23); }

// In two steps, since the whole power may be out of float32's range.
__device__ float unscale(float v, int power) {
  power = max(power, -252);
  return v * two_to(power / 2) * two_to(power - power / 2);
}

// Stores values k to k + 3 of a split row, which holds for each slab 32 high parts and then 32 low.
__device__ void store_split(uint2* row, int k, float4 v, int top) {
  const float scale = two_to(-shift(top));
  float high[] = {v.x * scale, v.y * scale, v.z * scale, v.w * scale}, low[4];
  for (int i = 0; i < 4; ++i) low[i] = high[i] - __half2float(__float2half(high[i]));
  row += k / 32 * 16 + k % 32 / 4;
  row[0] = make_uint2(pack(high[0], high[1]), pack(high[2], high[3]));
  row[8] = make_uint2(pack(low[0], low[1]), pack(low[2], low[3]));
}

extern "C" __global__ void __launch_bounds__(256)
    measure_columns(const float* __restrict__ B, int* __restrict__ col_tops) {
  const int col = blockIdx.x * 256 + threadIdx.x;
  if (col >= COLS) return;
  int top = 0;
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const size_t k = blockIdx.y * 32 + i;
    if (DEPTH % 32 == 0 || k < DEPTH) top = max(top, exponent(B[k * COLS + col]));
  }
  atomicMax(col_tops + col, top);
}

// Transposes too. It starts from B's last rows, which are still in L2.
extern "C" __global__ void __launch_bounds__(256)
    split_columns(const float* __restrict__ B, const int* __restrict__ col_tops,
                  uint2* __restrict__ b_split) {
  __shared__ float tile[64][65];
  const int col0 = blockIdx.x * 64, k0 = (gridDim.y - 1 - blockIdx.y) * 64;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int k = 4 * i + threadIdx.x / 64, col = threadIdx.x % 64;
    tile[k][col] =
        k0 + k < DEPTH && col0 + col < COLS ? B[(size_t)(k0 + k) * COLS + col0 + col] : 0.f;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int col = 16 * i + threadIdx.x / 16, k = threadIdx.x % 16 * 4;
    const float4 v =
        make_float4(tile[k][col], tile[k + 1][col], tile[k + 2][col], tile[k + 3][col]);
    if (col0 + col < COLS && k0 + k < SLABS * 32)
      store_split(b_split + (size_t)(col0 + col) * SLABS * 16, k0 + k, v, col_tops[col0 + col]);
  }
}

extern "C" __global__ void __launch_bounds__(256)
    split_rows(const float4* __restrict__ A, int* __restrict__ row_tops,
               uint2* __restrict__ a_split) {
  __shared__ int of_warp[8];
  A += (size_t)blockIdx.x * (DEPTH / 4);
  int top = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < DEPTH / 4; i += 256) {
    const float4 v = A[i];
    top = max(max(top, max(exponent(v.x), exponent(v.y))), max(exponent(v.z), exponent(v.w)));
  }
  top = __reduce_max_sync(~0u, top);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = top;
  __syncthreads();
  for (int other : of_warp) top = max(top, other);
  if (threadIdx.x == 0) row_tops[blockIdx.x] = top;
#pragma unroll 4
  for (int i = threadIdx.x; i < SLABS * 8; i += 256)
    store_split(a_split + (size_t)blockIdx.x * SLABS * 16, 4 * i,
                i < DEPTH / 4 ? A[i] : make_float4(0, 0, 0, 0), top);
}

constexpr int A_BOX_WIDTH = 64, B_BOX_WIDTH = 64;

struct Slab {
  uint4 a[128][8];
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
      load_fragment(high[i], &slab.a[row][(2 * i + lane / 16) ^ row % 8]);
      load_fragment(low[i], &slab.a[row][(4 + 2 * i + lane / 16) ^ row % 8]);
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

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(384, 1)
    matmul(const __grid_constant__ CUtensorMap a_boxes, const __grid_constant__ CUtensorMap b_boxes,
           const int* __restrict__ row_tops, const int2* __restrict__ col_tops,
           float2* __restrict__ out) {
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
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const int row = row0 + threadIdx.x / 32 * 16 + i % 2 * 8 + lane / 4;
      const int col = col0 + i / 2 * 8 + lane % 4 * 2;
      const int power = shift(row_tops[min(row, ROWS - 1)]);
      const int2 tops = col_tops[min(col, COLS - 2) / 2];
      if (row < ROWS && col < COLS)
        out[((size_t)row * COLS + col) / 2] =
            make_float2(unscale(sums[2 * i], power + shift(tops.x)),
                                                          unscale(sums[2 * i + 1],
                                                                  power + shift(tops.y)));
    }
  }
  sync_cluster();  // no block leaves while another may still signal it
}
