// For sm_80 and later. cp.async keeps a ring of slabs filled, with rows padded by 16 bytes so that
// ldmatrix never clashes. Each warp makes 64 × 64 outputs with mma.sync.
/* plan
arch = "sm_80"
requires = [
  "B.dim() == 2 and DEPTH % TILE_K == 0 and COLS % TILE_N == 0",
  "THREADS <= 256 and SHARED_BYTES <= SHARED_MAX",
]

[tune]
TILE_M = [128, 256, 64]
TILE_N = [128, 256, 64]
TILE_K = [64, 32]
STAGES = [2, 3, 4]

[define]
DEPTH = "A.shape[-1]"
ROWS = "A.numel() // DEPTH"
COLS = "B.shape[-1]"
THREADS = "TILE_M * TILE_N // 128"
TILES_M = "cdiv(ROWS, TILE_M)"
TILES_N = "COLS // TILE_N"
SHARED_BYTES = "2 * STAGES * (TILE_M * (TILE_K + 8) + TILE_K * (TILE_N + 8))"

[[launch]]
kernel = "matmul"
grid = ["TILES_M * TILES_N"]
block = ["THREADS"]
shared = "SHARED_BYTES"
args = ["A", "B", "out"]
*/
#include <cuda_fp16.h>
#include <stdint.h>

constexpr int BAND = 8, SLABS = DEPTH / TILE_K;

__device__ uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }

// Copies 16 bytes, or writes zeros if not `inside`.
__device__ void copy_async(void* to, const void* from, bool inside = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(address(to)), "l"(from), "r"(inside ? 16 : 0) : "memory");
}

__device__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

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
      copy_async(&tile[row][col], from + (row < valid ? row * stride + col : 0), row < valid);
  }
  commit_copies();
}

__device__ void load_fragment(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address(row)) : "memory");
}

__device__ void load_transposed(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address(row)) : "memory");
}

// d (16 × 8) += a (16 × 16) × b (16 × 8)
__device__ void multiply(float* d, const uint32_t* a, const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ uint32_t pack(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// A 4 × 4 transpose within a quad: four pairs that lay 8 columns apart become 8 adjacent columns.
__device__ uint4 gather_columns(uint32_t (&pairs)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit)
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      const bool upper = threadIdx.x & bit;
      const uint32_t got = __shfl_xor_sync(~0u, upper ? pairs[i] : pairs[i + bit], bit);
      pairs[i] = upper ? got : pairs[i];
      pairs[i + bit] = upper ? pairs[i + bit] : got;
    }
  return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
}

// Tiles are numbered down bands of BAND rows, so that those in flight share operands in L2.
__device__ int2 tile_at(int index) {
  const int first = index / (BAND * TILES_N) * BAND, height = min(BAND, TILES_M - first);
  index %= BAND * TILES_N;
  return make_int2(index / height, first + index % height);
}

struct Slab {
  half a[TILE_M][TILE_K + 8];
  half b[TILE_K][TILE_N + 8];
};

extern "C" __global__ void __launch_bounds__(THREADS)
    matmul(const half* __restrict__ A, const half* __restrict__ B, uint4* __restrict__ out) {
  extern __shared__ uint4 memory[];
  Slab* slabs = reinterpret_cast<Slab*>(memory);
  const int2 tile = tile_at(blockIdx.x);
  const int row0 = tile.y * TILE_M, col0 = tile.x * TILE_N;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / (TILE_N / 64) * 64, warp_col = warp % (TILE_N / 64) * 64;

  auto fetch = [&](unsigned k) {
    if (k >= SLABS) return commit_copies(), commit_copies();
    stage(slabs[k % STAGES].a, A + (size_t)row0 * DEPTH + k * TILE_K, DEPTH,
          ROWS % TILE_M == 0 ? TILE_M : ROWS - row0);
    stage(slabs[k % STAGES].b, B + (size_t)k * TILE_K * COLS + col0, COLS);
  };
  // Two sets of fragments: one is loaded while the other is multiplied.
  uint32_t a[2][4][4], b[2][16];
  auto read = [&](unsigned k, int step) {
    const Slab& slab = slabs[k % STAGES];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      load_fragment(a[step % 2][i],
                    &slab.a[warp_row + 16 * i + lane % 16][16 * step + lane / 16 * 8]);
      load_transposed(b[step % 2] + 4 * i,
                      &slab.b[16 * step + lane % 16][warp_col + 16 * i + lane / 16 * 8]);
    }
  };

  float sums[4][32] = {};
  for (int k = 0; k < STAGES; ++k) fetch(k);
  await_copies<2 * (STAGES - 1)>();
  __syncthreads();
  read(0, 0);
#pragma unroll 1
  for (int k = 0; k < SLABS; ++k)
#pragma unroll
    for (int step = 0; step < TILE_K / 16; ++step) {
      if (step + 1 < TILE_K / 16) {
        read(k, step + 1);
      } else {
        await_copies<2 * (STAGES - 2)>();
        __syncthreads();
        read(k + 1, 0);
        fetch(k + STAGES);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 8; ++j) multiply(sums[i] + 4 * j, a[step % 2][i], b[step % 2] + 2 * j);
    }

#pragma unroll
  for (int i = 0; i < 8; ++i)
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      uint32_t pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float* pair = sums[i / 2] + 16 * part + 4 * j + i % 2 * 2;
        pairs[j] = pack(pair[0], pair[1]);
      }
      const uint4 columns = gather_columns(pairs);
      const size_t row = row0 + warp_row + 8 * i + lane / 4;
      if (row < ROWS) out[(row * COLS + col0 + warp_col) / 8 + 4 * part + lane % 4] = columns;
    }
}
