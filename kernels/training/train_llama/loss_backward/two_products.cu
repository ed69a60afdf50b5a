/* plan
arch = "sm_90a"
requires = ["N_TOK == 4096", "N_HID == 2048", "N_VOC % 64 == 0", "N_VOC > 64 * K_TAIL"]

[tune]
CL_X = [2, 1]
CL_W = [2, 1]
K_TAIL = [54, 0, 44]
EW_VECS = [2, 4]

[define]
N_TOK = "norm.shape[0]"
N_HID = "norm.shape[1]"
N_VOC = "lm_head.shape[2]"
N_SEQ = "lm_head.shape[1]"

[scratch]
dlogits = { dtype = "bfloat16", shape = ["N_TOK", "N_VOC"] }
dx = { dtype = "bfloat16", shape = [2, "N_TOK", "N_HID"] }
partial = { dtype = "float32", shape = ["N_TOK // 8", "N_HID"] }

[tensor_map]
g_map = { tensor = "dlogits", box = [64, 64], swizzle = 128 }
w_map = { tensor = "embed_tokens_weight", box = [64, 64], swizzle = 128 }
n_map = { tensor = "norm", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "logit_grad"
grid = ["cdiv(N_VOC // 8, 256 * EW_VECS)", "N_TOK"]
block = [256]
args = ["lm_head", "gradient_2", "amax", "log", "gradient", "labels", "label_count", "dlogits"]

[[launch]]
kernel = "input_grad"
grid = [132]
block = [384]
shared = "SHARED_MAX"
args = ["g_map", "w_map", "dx"]

[[launch]]
kernel = "norm_grad"
grid = ["N_TOK // 8"]
block = [256]
args = ["dx", "hidden_states", "rsqrt", "norm_weight", "out[2]", "partial"]

[[launch]]
kernel = "column_sums"
grid = ["N_HID // 32"]
block = [1024]
args = ["partial", "out[1]"]

[[launch]]
kernel = "weight_grad"
grid = [132]
block = [384]
shared = "SHARED_MAX"
args = ["g_map", "n_map", "out[0]"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

__device__ __forceinline__ uint32_t grad_pair(uint32_t logits, uint32_t extra, float top, float lg,
                                              float scale, int hit) {
  kt::Vec<2> x = kt::unpack<bf16>(logits);
  kt::Vec<2> e = kt::unpack<bf16>(extra);
  float a = kt::ex2(((x[0] - top) - lg) * 1.4426950408889634f) * scale;
  float b = kt::ex2(((x[1] - top) - lg) * 1.4426950408889634f) * scale;
  if (hit == 0) a -= scale;
  if (hit == 1) b -= scale;
  kt::Vec<2> r = kt::unpack<bf16>(kt::pack<bf16>(a, b));
  return kt::pack<bf16>(r[0] + e[0], r[1] + e[1]);
}

__global__ void __launch_bounds__(256)
logit_grad(const bf16* __restrict__ logits, const bf16* __restrict__ extra, const float* __restrict__ tops,
           const float* __restrict__ logs, const float* __restrict__ gradient,
           const long long* __restrict__ labels, const float* __restrict__ count, bf16* __restrict__ g) {
  const int row = blockIdx.y;
  const size_t base = (size_t)row * N_VOC;
  const int first = (blockIdx.x * (256 * EW_VECS) + threadIdx.x) * 8;
  uint4 x[EW_VECS] = {}, e[EW_VECS] = {};
#pragma unroll
  for (int u = 0; u < EW_VECS; ++u) {
    const int col = first + u * 2048;
    if (col < N_VOC) {
      x[u] = *reinterpret_cast<const uint4*>(logits + base + col);
      e[u] = *reinterpret_cast<const uint4*>(extra + base + col);
    }
  }
  const int label = (int)labels[row / N_SEQ * (N_SEQ + 1) + row % N_SEQ + 1];
  const float top = tops[row], lg = logs[row];
  const float ratio = gradient[0] / count[0];
  const float scale = label == -100 ? 0.f : ratio;
#pragma unroll
  for (int u = 0; u < EW_VECS; ++u) {
    const int col = first + u * 2048;
    if (col < N_VOC) {
      const int hit = label - col;
      uint4 r;
      r.x = grad_pair(x[u].x, e[u].x, top, lg, scale, hit);
      r.y = grad_pair(x[u].y, e[u].y, top, lg, scale, hit - 2);
      r.z = grad_pair(x[u].z, e[u].z, top, lg, scale, hit - 4);
      r.w = grad_pair(x[u].w, e[u].w, top, lg, scale, hit - 6);
      *reinterpret_cast<uint4*>(g + base + col) = r;
    }
  }
}

// 128 blocks take two tiles each; the 4 spare blocks take the tail of K of every tile.
__global__ void __cluster_dims__(CL_X, 1, 1) __launch_bounds__(384, 1)
input_grad(const __grid_constant__ kt::TensorMap<bf16> g, const __grid_constant__ kt::TensorMap<bf16> w,
           bf16* dx) {
  constexpr int kUnits = 132 / CL_X, kMain = 128 / CL_X, kSpare = kUnits - kMain;
  constexpr int kCut = N_VOC - 64 * K_TAIL;
  constexpr int kJobs = kUnits * (K_TAIL > 0 ? 64 : 2);
  auto job_at = [&](int index) {
    const int unit = index % kUnits, step = index / kUnits;
    const bool spare = unit >= kMain;
    const bool live = spare ? (K_TAIL > 0) : (step < 2);
    const int t = spare ? step * kSpare + unit - kMain : step * kMain + unit;
    const bool tail = spare && live;
    const int row = live ? t / 8 * (128 * CL_X) : (int)N_TOK;
    const int col = t % 8 * 256;
    const int k0 = tail ? (int)kCut : 0;
    const int k1 = tail ? (int)N_VOC : (int)kCut;
    return kt::Job{row, col, N_TOK, N_HID, k0, k1, 0, tail ? 1 : 0};
  };
  kt::sm90::Gemm<bf16, 128, 256, CL_X>::run(kJobs, job_at, g, kt::transposed(w), [&](auto& tile) {
    tile.store(dx + (size_t)tile.split * N_TOK * N_HID, N_HID);
  });
}

__global__ void __cluster_dims__(CL_W, 1, 1) __launch_bounds__(384, 1)
weight_grad(const __grid_constant__ kt::TensorMap<bf16> g, const __grid_constant__ kt::TensorMap<bf16> x,
            bf16* dw) {
  kt::sm90::Gemm<bf16, 128, 256, CL_W>::run({N_VOC, N_HID, N_TOK}, kt::transposed(g), kt::transposed(x),
      [&](auto& tile) { tile.store(dw, N_HID); });
}

__global__ void __launch_bounds__(256)
norm_grad(const bf16* __restrict__ dx, const bf16* __restrict__ hidden, const float* __restrict__ inv_rms,
          const bf16* __restrict__ weight, bf16* __restrict__ dh, float* __restrict__ partial) {
  __shared__ float red[8][8];
  const int col = threadIdx.x * 8;
  kt::Vec<8> w = kt::load<8>(weight + col);
  kt::Vec<8> acc;
#pragma unroll
  for (int i = 0; i < 8; ++i) acc[i] = 0.f;
#pragma unroll 2
  for (int j = 0; j < 8; ++j) {
    const int row = blockIdx.x * 8 + j;
    const size_t at = (size_t)row * N_HID + col;
    kt::Vec<8> d = kt::load<8>(dx + at);
    if (K_TAIL > 0) d = d + kt::load<8>(dx + (size_t)N_TOK * N_HID + at);
    kt::Vec<8> h = kt::load<8>(hidden + at);
    const float r = inv_rms[row];
    float dot = 0.f;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      acc[i] += d[i] * __bfloat162float(__float2bfloat16(h[i] * r));
      d[i] *= w[i];
      dot += d[i] * h[i];
    }
    dot = kt::warp_sum(dot);
    if (threadIdx.x % 32 == 0) red[j][threadIdx.x / 32] = dot;
    __syncthreads();
    float total = 0.f;
#pragma unroll
    for (int i = 0; i < 8; ++i) total += red[j][i];
    const float c = (total * -0.5f) * (r * r * r) * (1.f / N_HID);
#pragma unroll
    for (int i = 0; i < 8; ++i) d[i] = d[i] * r + c * (2.f * h[i]);
    kt::store(dh + at, d);
  }
  kt::store(partial + (size_t)blockIdx.x * N_HID + col, acc);
}

__global__ void __launch_bounds__(1024)
column_sums(const float* __restrict__ partial, bf16* __restrict__ result) {
  __shared__ float red[32][33];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float sum = 0.f;
#pragma unroll
  for (int i = 0; i < N_TOK / 8 / 32; ++i)
    sum += partial[(size_t)(i * 32 + warp) * N_HID + blockIdx.x * 32 + lane];
  red[warp][lane] = sum;
  __syncthreads();
  sum = kt::warp_sum(red[lane][warp]);
  if (lane == 0) result[blockIdx.x * 32 + warp] = __float2bfloat16(sum);
}
