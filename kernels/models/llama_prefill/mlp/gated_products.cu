/* plan
arch = "sm_90a"
requires = ["WIDTH % 256 == 0", "HIDDEN % 128 == 0"]

[tune]
UP_CLUSTER = [2, 1]
DOWN_CLUSTER = [1, 2]
UP_MODE = [0, 1, 2]
DOWN_TILE_M = [128, 256]

[define]
EPSILON = "self.eps"
WIDTH = "hidden_states.shape[2]"
TOKENS = "hidden_states.shape[0] * hidden_states.shape[1]"
HIDDEN = "self.up_proj.shape[0]"

[scratch]
xn = { dtype = "bfloat16", shape = ["TOKENS", "WIDTH"] }
h = { dtype = "bfloat16", shape = ["TOKENS", "HIDDEN"] }

[tensor_map]
x_map = { tensor = "xn", box = [64, 64], swizzle = 128 }
gate_map = { tensor = "self.gate_proj", box = [64, 64], swizzle = 128 }
up_map = { tensor = "self.up_proj", box = [64, 64], swizzle = 128 }
h_map = { tensor = "h", box = [64, 64], swizzle = 128 }
down_map = { tensor = "self.down_proj", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "rms_rows"
grid = ["cdiv(TOKENS, 4)"]
block = [128]
args = ["hidden_states", "self.post_attention_layernorm", "xn"]

[[launch]]
kernel = "expand"
grid = ["MAX_BLOCKS // UP_CLUSTER * UP_CLUSTER"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["x_map", "gate_map", "up_map", "h"]

[[launch]]
kernel = "contract"
grid = ["MAX_BLOCKS // DOWN_CLUSTER * DOWN_CLUSTER"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["h_map", "down_map", "hidden_states", "out"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

#if UP_CLUSTER > 1
#define UP_DIMS __cluster_dims__(UP_CLUSTER, 1, 1)
#else
#define UP_DIMS
#endif
#if DOWN_CLUSTER > 1
#define DOWN_DIMS __cluster_dims__(DOWN_CLUSTER, 1, 1)
#else
#define DOWN_DIMS
#endif

// One warp for each row.
__global__ void __launch_bounds__(128)
rms_rows(const bf16* __restrict__ x, const bf16* __restrict__ weight, bf16* __restrict__ xn) {
  cudaTriggerProgrammaticLaunchCompletion();
  const int row = blockIdx.x * 4 + threadIdx.x / 32;
  if (row >= TOKENS) return;
  constexpr int kChunks = WIDTH / 256;
  const int col = threadIdx.x % 32 * 8;
  const size_t base = (size_t)row * WIDTH + col;
  kt::Vec<8> v[kChunks];
#pragma unroll
  for (int i = 0; i < kChunks; ++i) v[i] = kt::load<8>(x + base + i * 256);
  float sum = 0.f;
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    sum += kt::vec_sum(v[i] * v[i]);
    v[i] = v[i] * kt::load<8>(weight + col + i * 256);
  }
  const float scale = rsqrtf(kt::warp_sum(sum) * (1.0f / WIDTH) + EPSILON);
#pragma unroll
  for (int i = 0; i < kChunks; ++i) kt::store(xn + base + i * 256, v[i] * scale);
}

// silu(g) = g/2 * (1 + tanh(g/2))
__device__ __forceinline__ float swiglu(float g, float u) {
  const float a = 0.5f * g;
  float t;
  asm("tanh.approx.f32 %0, %1;" : "=f"(t) : "f"(a));
  return fmaf(a, t, a) * u;
}

__global__ void UP_DIMS __launch_bounds__(384, 1)
expand(const __grid_constant__ kt::TensorMap<bf16> x, const __grid_constant__ kt::TensorMap<bf16> gate,
       const __grid_constant__ kt::TensorMap<bf16> up, bf16* h) {
  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(x);
    kt::prefetch_tensormap(gate);
    kt::prefetch_tensormap(up);
  }
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  using Product = kt::sm90::Gemm<bf16, (UP_MODE == 2 ? 64 : 128), (UP_MODE == 1 ? 128 : 256), UP_CLUSTER, (UP_MODE != 0)>;
  Product::run({TOKENS, HIDDEN, WIDTH}, x,
      kt::gated(gate, up, [](int row, int col, float g, float u) { return swiglu(g, u); }),
      [&](auto& tile) { tile.store(h, HIDDEN); });
}

__global__ void DOWN_DIMS __launch_bounds__(384, 1)
contract(const __grid_constant__ kt::TensorMap<bf16> h, const __grid_constant__ kt::TensorMap<bf16> down,
         const bf16* __restrict__ x, bf16* out) {
  if (threadIdx.x == 0) {
    kt::prefetch_tensormap(h);
    kt::prefetch_tensormap(down);
  }
  cudaGridDependencySynchronize();
  using Product = kt::sm90::Gemm<bf16, DOWN_TILE_M, 32768 / DOWN_TILE_M, DOWN_CLUSTER, false>;
  Product::run({TOKENS, WIDTH, HIDDEN}, h, down, [&](auto& tile) {
    tile.map([&](int row, int col, kt::Vec<2> v) {
      return v + kt::load<2>(x + (size_t)row * WIDTH + col);
    });
    tile.store(out, WIDTH);
  });
}
