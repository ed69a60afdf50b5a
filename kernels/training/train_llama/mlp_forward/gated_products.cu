/* plan
arch = "sm_90a"
requires = ["N_TOK % (256 * G_BAND) == 0", "D_MODEL % 512 == 0", "D_FF % 128 == 0", "N_PARTS <= 32"]

[tune]
G_BAND = [8, 16, 4]
D_CL = [2, 1]
O_CL = [2, 1]
O_PP = [0, 1]

[define]
EPSILON = "self.eps"
D_MODEL = "self.o_proj.shape[0]"
D_ATT = "self.o_proj.shape[1]"
D_FF = "self.gate_proj.shape[0]"
N_TOK = "embed_tokens.shape[0] * embed_tokens.shape[1]"
O_TN = "128 if O_PP == 1 else 256"
N_PARTS = "D_MODEL // O_TN"

[scratch]
parts = { dtype = "float32", shape = ["N_TOK", "N_PARTS"] }

[tensor_map]
att_map = { tensor = "attended", shape = ["N_TOK", "D_ATT"], box = [64, 64], swizzle = 128 }
wo_map = { tensor = "self.o_proj", box = [64, 64], swizzle = 128 }
x_map = { tensor = "out[2]", shape = ["N_TOK", "D_MODEL"], box = [128, 64], swizzle = 128 }
wg_map = { tensor = "self.gate_proj", box = [128, 64], swizzle = 128 }
wu_map = { tensor = "self.up_proj", box = [128, 64], swizzle = 128 }
g_out = { tensor = "out[3]", shape = ["N_TOK", "D_FF"], box = [16, 64], swizzle = 128 }
u_out = { tensor = "out[4]", shape = ["N_TOK", "D_FF"], box = [16, 64], swizzle = 128 }
m_out = { tensor = "out[5]", shape = ["N_TOK", "D_FF"], box = [16, 64], swizzle = 128 }
mul_map = { tensor = "out[5]", shape = ["N_TOK", "D_FF"], box = [64, 64], swizzle = 128 }
wd_map = { tensor = "self.down_proj", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "project_o"
grid = ["SM_COUNT // O_CL * O_CL"]
block = [384]
shared = "SHARED_MAX"
args = ["att_map", "wo_map", "embed_tokens", "out[0]", "parts"]

[[launch]]
kernel = "normalize_rows"
grid = ["N_TOK // 4"]
block = [128]
overlap = true
args = ["out[0]", "parts", "self.post_attention_layernorm", "out[1]", "out[2]"]

[[launch]]
kernel = "gate_up"
grid = ["SM_COUNT // 2 * 2"]
block = [384]
shared = 230400
overlap = true
args = ["x_map", "wg_map", "wu_map", "g_out", "u_out", "m_out"]

[[launch]]
kernel = "project_down"
grid = ["SM_COUNT // D_CL * D_CL"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["mul_map", "wd_map", "out[0]", "out[6]"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

#if O_CL > 1
#define O_CLUSTER_ATTR __cluster_dims__(O_CL, 1, 1)
#else
#define O_CLUSTER_ATTR
#endif
#if D_CL > 1
#define D_CLUSTER_ATTR __cluster_dims__(D_CL, 1, 1)
#else
#define D_CLUSTER_ATTR
#endif

__global__ void O_CLUSTER_ATTR __launch_bounds__(384, 1)
project_o(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> w,
          const bf16* embed, bf16* hidden, float* parts) {
  cudaTriggerProgrammaticLaunchCompletion();
  using Product = kt::sm90::Gemm<bf16, 128, O_TN, O_CL, (O_PP != 0)>;
  Product::run({N_TOK, D_MODEL, D_ATT}, a, w, [&](auto& tile) {
    tile.map([&](int row, int col, kt::Vec<2> v) {
      return v + kt::load<2>(embed + (size_t)row * D_MODEL + col);
    });
    auto total = tile.row_sum([&](int row, int col, float v) { return v * v; });
    const int part = tile.col / O_TN;
    tile.each_row([&](int row) { parts[row * N_PARTS + part] = total[row]; });
    tile.store(hidden, D_MODEL);
  });
}

__global__ void __launch_bounds__(128)
normalize_rows(const bf16* hidden, const float* parts, const bf16* weight, float* scales, bf16* normed) {
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  const int lane = threadIdx.x % 32, row = blockIdx.x * 4 + threadIdx.x / 32;
  const size_t at = (size_t)row * D_MODEL + lane * 8;
  const float part = lane < N_PARTS ? parts[row * N_PARTS + lane] : 0.0f;
  uint4 raw[D_MODEL / 256];
#pragma unroll
  for (int i = 0; i < D_MODEL / 256; i++) raw[i] = *reinterpret_cast<const uint4*>(hidden + at + i * 256);
  const float scale = rsqrtf(kt::warp_sum(part) * (1.0f / D_MODEL) + float(EPSILON));
  if (lane == 0) scales[row] = scale;
#pragma unroll
  for (int i = 0; i < D_MODEL / 256; i++) {
    const uint32_t words[4] = {raw[i].x, raw[i].y, raw[i].z, raw[i].w};
    kt::Vec<8> v;
#pragma unroll
    for (int j = 0; j < 4; j++) {
      v[2 * j] = __uint_as_float(words[j] << 16);
      v[2 * j + 1] = __uint_as_float(words[j] & 0xffff0000u);
    }
    kt::store(normed + at + i * 256, v * scale * kt::load<8>(weight + lane * 8 + i * 256));
  }
}

constexpr int GU_BOX = 128 * 128;
constexpr int GU_STAGE = 3 * GU_BOX;
constexpr int GU_STEPS = D_MODEL / 64;
constexpr int GU_COLS = D_FF / 128;
constexpr int GU_JOBS = N_TOK / 256 * GU_COLS;

__device__ __forceinline__ int job_row(int t, int rank) {
  return (t / (G_BAND * GU_COLS) * G_BAND + t % G_BAND) * 256 + rank * 128;
}
__device__ __forceinline__ int job_col(int t) { return t / G_BAND % GU_COLS * 128; }

__device__ __forceinline__ float swiglu_one(float g, float u) {
  return __fdividef(g, 1.0f + kt::ex2(-1.4426950408889634f * g)) * u;
}
__device__ __forceinline__ uint32_t swiglu_pair(uint32_t g, uint32_t u) {
  return kt::pack<bf16>(swiglu_one(__uint_as_float(g << 16), __uint_as_float(u << 16)),
                        swiglu_one(__uint_as_float(g & 0xffff0000u), __uint_as_float(u & 0xffff0000u)));
}

// One eighth of a warp's epilogue: 0-1 gate, 2-3 up, 4-7 their product.
__device__ __forceinline__ void drain_slot(const int s, const uint32_t (&held)[64], unsigned char* staging, int lane,
                                           int row, int col, const CUtensorMap& g_out, const CUtensorMap& u_out,
                                           const CUtensorMap& m_out) {
  const int side = s < 4 ? (s & 1) : ((s >> 1) & 1);
  unsigned char* buf = staging + side * 2048;
  if (s < 4 || (s & 1) == 0) {
    if (lane == 0) kt::cp_async_bulk_wait_group_read<1>();
    __syncwarp();
  }
#pragma unroll
  for (int q = 0; q < 4; q++) {
    if (s < 4 || (q >> 1) == (s & 1)) {
      uint32_t r[4];
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const int i = side * 16 + q * 4 + j;
        if (s < 2) r[j] = held[i];
        else if (s < 4) r[j] = held[32 + i];
        else r[j] = swiglu_pair(held[i], held[32 + i]);
      }
      kt::stmatrix_x4(buf + (lane & 15) * 128 + (((2 * q + (lane >> 4)) ^ (lane & 7)) << 4), r);
    }
  }
  if (s < 4 || (s & 1) == 1) {
    kt::fence_proxy_async();
    __syncwarp();
    if (lane == 0) {
      if (s < 2) kt::tma_store(g_out, buf, row, col + side * 64);
      else if (s < 4) kt::tma_store(u_out, buf, row, col + side * 64);
      else kt::tma_store(m_out, buf, row, col + side * 64);
      kt::cp_async_bulk_commit_group();
    }
    __syncwarp();
  }
}

// Three outputs per tile, written behind the next tile's products.
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(384, 1)
gate_up(const __grid_constant__ CUtensorMap x, const __grid_constant__ CUtensorMap wg,
        const __grid_constant__ CUtensorMap wu, const __grid_constant__ CUtensorMap g_out,
        const __grid_constant__ CUtensorMap u_out, const __grid_constant__ CUtensorMap m_out) {
  __shared__ kt::Pipeline<4> ring;
  unsigned char* smem = kt::dynamic_shared<unsigned char>();
  const int warp = __shfl_sync(0xffffffffu, (int)(threadIdx.x / 32), 0);
  const int lane = threadIdx.x % 32;
  const int rank = kt::cluster_ctarank();
  const int first = blockIdx.x / 2, stride = gridDim.x / 2;

  cudaTriggerProgrammaticLaunchCompletion();
  if (threadIdx.x == 0) {
    ring.init(16);
    kt::prefetch_tensormap(x);
    kt::prefetch_tensormap(wg);
    kt::prefetch_tensormap(wu);
  }
  __syncthreads();
  kt::cluster_sync();
  cudaGridDependencySynchronize();

  if (warp < 4) {
    kt::setmaxnreg_dec<24>();
    if (threadIdx.x == 0) {
      unsigned n = 0;
#pragma unroll 1
      for (int t = first; t < GU_JOBS; t += stride) {
        const int row = job_row(t, rank), col = job_col(t);
#pragma unroll 1
        for (int k = 0; k < D_MODEL; k += 64, n++) {
          kt::Mbarrier& full = ring.acquire(n, GU_STAGE);
          unsigned char* stage = smem + (n % 4) * GU_STAGE;
          if (rank == 0) kt::tma_load_multicast<2>(stage + GU_BOX, wg, full, col, k);
          else kt::tma_load_multicast<2>(stage + 2 * GU_BOX, wu, full, col, k);
          kt::tma_load(stage, x, full, row, k);
        }
      }
    }
    __syncwarp();
    kt::cluster_sync();
  } else {
    kt::setmaxnreg_inc<240>();
    const int cw = warp - 4;
    unsigned char* staging = smem + 4 * GU_STAGE + cw * 4096;
    const uint64_t a_base = kt::wgmma_descriptor<128>(smem + (cw / 4) * (GU_BOX / 2));
    const uint64_t b_base = kt::wgmma_descriptor<128>(smem + GU_BOX);
    float acc[128] = {};
    uint32_t held[64] = {};
    int held_row = -1, held_col = 0;
    unsigned n = 0;
#pragma unroll 1
    for (int t = first; t < GU_JOBS; t += stride) {
      kt::wgmma_fence_operands(acc);
#pragma unroll
      for (int s = 0; s < 8; s++) {
#pragma unroll 1
        for (int k = 0; k < GU_STEPS / 8; k++, n++) {
          const bool later = s > 0 || k > 0;
          const uint32_t shift = (n % 4) * (GU_STAGE / 16);
          const uint64_t da = a_base + shift, db = b_base + shift;
          ring.wait(n);
          kt::wgmma_fence();
#pragma unroll
          for (int j = 0; j < 4; j++)
            kt::wgmma<bf16>(acc, (uint64_t)(da + 2 * j), (uint64_t)(db + 2 * j), later || j > 0);
          kt::wgmma_commit_group();
          kt::wgmma_wait_group<1>();
          if (later) ring.release<2>(n - 1);
        }
        if (held_row >= 0) drain_slot(s, held, staging, lane, held_row, held_col, g_out, u_out, m_out);
      }
      kt::wgmma_wait_group<0>(acc);
      ring.release<2>(n - 1);
#pragma unroll
      for (int i = 0; i < 64; i++) held[i] = kt::pack<bf16>(acc[2 * i], acc[2 * i + 1]);
      held_row = job_row(t, rank) + cw * 16;
      held_col = job_col(t);
    }
    if (held_row >= 0) {
#pragma unroll
      for (int s = 0; s < 8; s++) drain_slot(s, held, staging, lane, held_row, held_col, g_out, u_out, m_out);
    }
    if (lane == 0) kt::cp_async_bulk_wait_group_read<0>();
    __syncwarp();
    kt::cluster_sync();
  }
}

__global__ void D_CLUSTER_ATTR __launch_bounds__(384, 1)
project_down(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> w,
             const bf16* hidden, bf16* result) {
  cudaGridDependencySynchronize();
  using Product = kt::sm90::Gemm<bf16, 128, 256, D_CL>;
  Product::run({N_TOK, D_MODEL, D_FF}, a, w, [&](auto& tile) {
    tile.map([&](int row, int col, kt::Vec<2> v) {
      return v + kt::load<2>(hidden + (size_t)row * D_MODEL + col);
    });
    tile.store(result, D_MODEL);
  });
}
