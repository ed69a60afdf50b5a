// Persistent blocks of 128 × 256 outputs. One thread feeds a ring of 64-deep slabs by TMA, and the
// blocks of a cluster each fetch a share of B for all. Two warpgroups multiply with wgmma. A
// finished tile waits in registers as float16, and leaves by TMA during the first slabs of the next
// one.
/* plan
arch = "sm_90a"
requires = ["A.dim() == 2 and B.dim() == 2", "DEPTH % 8 == 0 and COLS % 8 == 0"]

[tune]
CLUSTER = [2, 1]
ZIGZAG = [1, 0]
STAGES = [4, 3]
BAND = [8, 4, 16, 2]

[define]
DEPTH = "A.shape[-1]"
COLS = "B.shape[-1]"
TILES_M = "cdiv(A.shape[0], 128 * CLUSTER)"
TILES_N = "cdiv(COLS, 256)"
TILES = "TILES_M * TILES_N"
CLUSTERS = "cdiv(TILES, cdiv(TILES, SM_COUNT // CLUSTER))"

[tensor_map]
a_boxes = { tensor = "A", box = [128, 64], swizzle = 128 }
b_boxes = { tensor = "B", box = [64, 64], swizzle = 128 }
out_boxes = { tensor = "out", box = [16, 64], swizzle = 128 }

[[launch]]
kernel = "matmul"
grid = ["CLUSTERS * CLUSTER"]
block = [384]
shared = "STAGES * 49152 + 32768 + 128"
args = ["a_boxes", "b_boxes", "out_boxes"]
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

// A wgmma operand of 128-byte swizzled rows. Adding 1 to it moves on by 16 bytes. One that is read
// transposed is several boxes wide, and they lie `box_bytes` apart.
__device__ uint64_t describe(const void* tile, uint64_t box_bytes = 0) {
  return address(tile) % (1 << 18) / 16 | box_bytes / 16 << 16 | 64ull << 32 | 1ull << 62;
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

// d (64 × 256) = a (64 × 16) × b (16 × 256, read transposed), plus d if `add`.
__device__ void multiply(float (&d)[128], uint64_t a, uint64_t b, bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %130, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
      "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "
      "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, "
      "%104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "
      "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
      "%128, %129, add, 1, 1, 0, 1; }"
      : SUMS16(0), SUMS16(16), SUMS16(32), SUMS16(48), SUMS16(64), SUMS16(80), SUMS16(96),
        SUMS16(112)
      : "l"(a), "l"(b), "r"(int(add)));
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

struct Slab {
  half a[128][64];
  half b[4][64][64];
};

struct Shared {
  Slab slabs[STAGES];
  uint4 leaving[8][2][16][8];  // two boxes for each warp
  Barrier full[STAGES], empty[STAGES];
};

constexpr int SLABS = (DEPTH + 63) / 64;

// Sends 16 × 64 outputs of a warp through `box`, once the store before the last has left it.
__device__ void store_box(uint4 (&box)[16][8], const uint32_t* pairs, const CUtensorMap& map,
                          int row,
                          int col) {
  const int lane = threadIdx.x % 32;
  if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; ++i)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(address(&box[lane % 16][(2 * i + lane / 16) ^ lane % 8])), "r"(pairs[4 * i]),
                   "r"(pairs[4 * i + 1]), "r"(pairs[4 * i + 2]), "r"(pairs[4 * i + 3]) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncwarp();
  if (lane == 0)
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "cp.async.bulk.commit_group;"
                 ::"l"(&map), "r"(col), "r"(row), "r"(address(box)) : "memory");
}

__device__ void produce(Shared& shared, const CUtensorMap& a_boxes, const CUtensorMap& b_boxes) {
  const int rank = blockIdx.x % CLUSTER;
  unsigned count = 0;
  for (int index = blockIdx.x / CLUSTER; index < TILES; index += CLUSTERS) {
    const int2 tile = tile_at(index);
    for (int k = 0; k < SLABS; ++k, ++count) {
      Slab& slab = shared.slabs[count % STAGES];
      Barrier& full = shared.full[count % STAGES];
      shared.empty[count % STAGES].wait(count / STAGES - 1);
      full.expect(sizeof(Slab));
      // Every other tile runs backwards, to start on the slabs of A that are still in L2.
      const int k0 = 64 * (ZIGZAG && index / CLUSTERS % 2 ? SLABS - 1 - k : k);
      load_box(slab.a, a_boxes, (tile.y * CLUSTER + rank) * 128, k0, full);
      for (int i = 0; i < 4 / CLUSTER; ++i) {
        const int box = i * CLUSTER + rank;
        broadcast_box(slab.b[box], b_boxes, k0, tile.x * 256 + 64 * box, full);
      }
    }
  }
}

__device__ void consume(Shared& shared, const CUtensorMap& out_boxes) {
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  float sums[128];
  uint32_t finished[64];
  int row = -1, col = 0;  // where `finished` belongs
  unsigned count = 0;

  auto start_slab = [&](bool add) {
    Slab& slab = shared.slabs[count % STAGES];
    const uint64_t a = describe(slab.a[warp / 4 * 64]), b = describe(slab.b, sizeof(slab.b[0]));
    shared.full[count % STAGES].wait(count / STAGES);
    begin_products();
#pragma unroll
    for (int i = 0; i < 4; ++i) multiply(sums, a + 2 * i, b + 128 * i, add || i > 0);
    commit_products();
    ++count;
    await_products<1>();
    if (add) release(shared.empty[(count - 2) % STAGES]);
  };
  auto store_part = [&](int part) {
    if (row >= 0)
      store_box(shared.leaving[warp][part % 2], finished + 16 * part, out_boxes, row,
                col + 64 * part);
  };

  for (int index = blockIdx.x / CLUSTER; index < TILES; index += CLUSTERS) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (k < SLABS) start_slab(k > 0);
      store_part(k);
    }
#pragma unroll 1
    for (int k = 4; k < SLABS; ++k) start_slab(true);
    const int2 tile = tile_at(index);
    row = (tile.y * CLUSTER + blockIdx.x % CLUSTER) * 128 + 16 * warp;
    col = tile.x * 256;
    await_products<0>();
    pin(sums);
    release(shared.empty[(count - 1) % STAGES]);
#pragma unroll
    for (int i = 0; i < 64; ++i) finished[i] = pack(sums[2 * i], sums[2 * i + 1]);
  }
#pragma unroll
  for (int part = 0; part < 4; ++part) store_part(part);
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(384, 1)
    matmul(const __grid_constant__ CUtensorMap a_boxes, const __grid_constant__ CUtensorMap b_boxes,
           const __grid_constant__ CUtensorMap out_boxes) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < STAGES) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(8 * CLUSTER);
  }
  sync_cluster();
  if (threadIdx.x >= 256) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 256) produce(shared, a_boxes, b_boxes);
    __syncwarp();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(shared, out_boxes);
  }
  sync_cluster();  // no block leaves while another may still signal it
}
