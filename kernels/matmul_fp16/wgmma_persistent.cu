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
#include <kerneltui/v1/wgmma.cuh>

struct Slab {
  half a[128][64];
  half b[4][64][64];
};

struct Shared {
  Slab slabs[STAGES];
  uint4 leaving[8][2][16][8];  // two boxes for each warp
  kt::Mbarrier full[STAGES], empty[STAGES];
};

constexpr int SLABS = (DEPTH + 63) / 64;

// Sends 16 × 64 outputs of a warp through `box`, once the store before the last has left it.
__device__ void store_box(uint4 (&box)[16][8], const uint32_t* pairs, const CUtensorMap& map,
                          int row, int col) {
  const int lane = threadIdx.x % 32;
  if (lane == 0) kt::cp_async_bulk_wait_group_read<1>();
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; ++i)
    kt::stmatrix_x4(&box[lane % 16][(2 * i + lane / 16) ^ lane % 8], pairs + 4 * i);
  kt::fence_proxy_async();
  __syncwarp();
  if (lane == 0) kt::tma_store(map, box, row, col), kt::cp_async_bulk_commit_group();
}

__device__ void produce(Shared& shared, const CUtensorMap& a_boxes, const CUtensorMap& b_boxes) {
  const int rank = blockIdx.x % CLUSTER;
  unsigned count = 0;
  for (int index = blockIdx.x / CLUSTER; index < TILES; index += CLUSTERS) {
    const int2 tile = kt::banded_tile(index, TILES_M, TILES_N, BAND);
    for (int k = 0; k < SLABS; ++k, ++count) {
      Slab& slab = shared.slabs[count % STAGES];
      kt::Mbarrier& full = shared.full[count % STAGES];
      shared.empty[count % STAGES].wait(count / STAGES - 1);
      full.arrive_expect_tx(sizeof(Slab));
      // Every other tile runs backwards, to start on the slabs of A that are still in L2.
      const int k0 = 64 * (ZIGZAG && index / CLUSTERS % 2 ? SLABS - 1 - k : k);
      kt::tma_load(slab.a, a_boxes, full, (tile.y * CLUSTER + rank) * 128, k0);
      for (int i = 0; i < 4 / CLUSTER; ++i) {
        const int box = i * CLUSTER + rank;
        kt::tma_load_multicast<CLUSTER>(slab.b[box], b_boxes, full, k0, tile.x * 256 + 64 * box);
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
    const uint64_t a = kt::wgmma_descriptor(slab.a[warp / 4 * 64]);
    const uint64_t b = kt::wgmma_descriptor(slab.b, sizeof(slab.b[0]));
    shared.full[count % STAGES].wait(count / STAGES);
    kt::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; ++i) kt::wgmma<half, true>(sums, a + 2 * i, b + 128 * i, add || i > 0);
    kt::wgmma_commit_group();
    ++count;
    kt::wgmma_wait_group<1>();
    if (add) shared.empty[(count - 2) % STAGES].warp_arrive<CLUSTER>();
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
    const int2 tile = kt::banded_tile(index, TILES_M, TILES_N, BAND);
    row = (tile.y * CLUSTER + blockIdx.x % CLUSTER) * 128 + 16 * warp;
    col = tile.x * 256;
    kt::wgmma_wait_group<0>(sums);
    shared.empty[(count - 1) % STAGES].warp_arrive<CLUSTER>();
#pragma unroll
    for (int i = 0; i < 64; ++i) finished[i] = kt::pack<half>(sums[2 * i], sums[2 * i + 1]);
  }
#pragma unroll
  for (int part = 0; part < 4; ++part) store_part(part);
  kt::cp_async_bulk_wait_group_read<0>();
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
  kt::cluster_sync();
  if (threadIdx.x >= 256) {
    kt::setmaxnreg_dec<40>();
    if (threadIdx.x == 256) produce(shared, a_boxes, b_boxes);
    __syncwarp();
  } else {
    kt::setmaxnreg_inc<232>();
    consume(shared, out_boxes);
  }
  kt::cluster_sync();  // no block leaves while another may still signal it
}
