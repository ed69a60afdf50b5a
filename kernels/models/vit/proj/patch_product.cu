/* plan
arch = "sm_90a"
requires = ["x.shape[1] == 3", "x.shape[2] == 224", "x.shape[3] == 224", "self.proj.shape[0] == 768", "PING == 0 or TILE_COLS <= 192"]

[tune]
TILE_COLS = [192, 256, 128]
PING = [0, 1]
PREPACK = [0, 1]
CTAS = [1, 2]

[define]
IMAGES = "x.shape[0]"
GEMM_ROWS = "x.shape[0] * (197 if CTAS == 1 else 196)"

[scratch]
table = { dtype = "bfloat16", shape = [197, 768] }
packed = { dtype = "bfloat16", shape = ["GEMM_ROWS", 768] }

[tensor_map]
w_map = { tensor = "self.proj", shape = [768, 768], box = [64, 64], swizzle = 128 }
a_map = { tensor = "packed", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "make_table"
once = true
grid = [197]
block = [384]
args = ["self.proj_bias", "self.cls_token", "self.pos_embed", "table"]

[[launch]]
kernel = "pack_patches"
when = "PREPACK == 1"
grid = ["cdiv(GEMM_ROWS, 16)"]
block = [384]
args = ["x", "packed"]

[[launch]]
kernel = "embed"
grid = ["MAX_BLOCKS"]
block = [384]
shared = "SHARED_MAX"
args = ["x", "a_map", "w_map", "table", "out"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

// Without clusters the product has a dummy row for each class token.
__device__ __forceinline__ unsigned patch_offset(unsigned row) {
#if CTAS == 1
  const unsigned b = row / 197u, t = row % 197u;
  const unsigned p = t ? t - 1u : 0u;
#else
  const unsigned b = row / 196u, p = row % 196u;
#endif
  return b * 150528u + (p / 14u) * 3584u + (p % 14u) * 16u;
}

__device__ __forceinline__ unsigned pixel_offset(unsigned k) {
  return (k >> 8) * 50176u + ((k >> 4) & 15u) * 224u + (k & 15u);
}

__global__ void __launch_bounds__(384)
make_table(const bf16* __restrict__ bias, const bf16* __restrict__ cls, const bf16* __restrict__ pos,
           bf16* __restrict__ table) {
  const int col = threadIdx.x * 2, at = blockIdx.x * 768 + col;
  const bf16* first = blockIdx.x == 0 ? cls : bias;
  kt::store(table + at, kt::load<2>(first + col) + kt::load<2>(pos + at));
}

__global__ void __launch_bounds__(384)
pack_patches(const bf16* __restrict__ x, bf16* __restrict__ packed) {
  const unsigned lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  const unsigned k = warp * 64 + (lane & 7) * 8;
  const unsigned first = blockIdx.x * 16 + (lane >> 3);
  uint4 v[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned row = first + 4 * i;
    if (row < GEMM_ROWS) v[i] = *reinterpret_cast<const uint4*>(x + patch_offset(row) + pixel_offset(k));
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned row = first + 4 * i;
    if (row < GEMM_ROWS) *reinterpret_cast<uint4*>(packed + row * 768u + k) = v[i];
  }
}

#if CTAS == 1
#define EMBED_CLUSTER
#else
#define EMBED_CLUSTER __cluster_dims__(CTAS, 1, 1)
#endif

__global__ void EMBED_CLUSTER __launch_bounds__(384, 1)
embed(const bf16* __restrict__ x, const __grid_constant__ kt::TensorMap<bf16> a_map,
      const __grid_constant__ kt::TensorMap<bf16> w_map, const bf16* __restrict__ table,
      bf16* __restrict__ out) {
#if CTAS != 1
  if (threadIdx.x < 96) {
    for (int b = blockIdx.x; b < IMAGES; b += gridDim.x)
      reinterpret_cast<uint4*>(out + (size_t)b * 197 * 768)[threadIdx.x] =
          reinterpret_cast<const uint4*>(table)[threadIdx.x];
  }
#endif

  auto epilogue = [&](auto& tile) {
#if CTAS == 1
    tile.map([&](int row, int col, kt::Vec<2> v) {
      const unsigned t = (unsigned)row % 197u;
      v[0] = t ? v[0] : 0.0f;
      v[1] = t ? v[1] : 0.0f;
      return v + kt::load<2>(table + t * 768u + col);
    });
    tile.store(out, 768);
#else
    tile.map([&](int row, int col, kt::Vec<2> v) {
      const unsigned t = (unsigned)row % 196u + 1u;
      return v + kt::load<2>(table + t * 768u + col);
    });
    tile.each([&](int row, int col, kt::Vec<2> v) {
      const unsigned r = (unsigned)row + (unsigned)row / 196u + 1u;
      kt::store(out + r * 768u + col, v);
    });
#endif
  };

  using Product = kt::sm90::Gemm<bf16, 128, TILE_COLS, CTAS, (PING != 0)>;
#if PREPACK
  Product::run({GEMM_ROWS, 768, 768}, a_map, w_map, epilogue);
#else
  auto patches = [&](int row, int k) -> const bf16* {
    return x + (patch_offset(row) + pixel_offset(k));
  };
  Product::run({GEMM_ROWS, 768, 768}, patches, w_map, epilogue);
#endif
}
