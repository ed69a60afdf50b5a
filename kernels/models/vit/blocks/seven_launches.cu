/* plan
arch = "sm_90a"
requires = ["x.shape[0] <= 2048", "x.shape[1] == 197", "x.shape[2] == 768"]

[tune]
CFG_FC1 = [0, 1, 2]
CFG_QKV = [0, 1, 2]
CFG_FC2 = [0, 3]
CFG_PROJ = [0, 3, 2]

[define]
IMAGES = "x.shape[0]"
TOKENS = "IMAGES * 197"

[scratch]
act = { dtype = "bfloat16", shape = ["TOKENS", 768] }
fused = { dtype = "bfloat16", shape = ["IMAGES", 197, 2304] }
mid = { dtype = "bfloat16", shape = ["TOKENS", 768] }
hid = { dtype = "bfloat16", shape = ["TOKENS", 3072] }

[tensor_map]
act_map = { tensor = "act", box = [64, 64], swizzle = 128 }
hid_map = { tensor = "hid", box = [64, 64], swizzle = 128 }
q_map = { tensor = "fused", box = [1, 64, 64], swizzle = 128 }
kv_map = { tensor = "fused", box = [1, 104, 64], swizzle = 128 }
wqkv_map = { tensor = "self.qkv", box = [64, 64], swizzle = 128 }
wproj_map = { tensor = "self.proj", box = [64, 64], swizzle = 128 }
wfc1_map = { tensor = "self.fc1", box = [64, 64], swizzle = 128 }
wfc2_map = { tensor = "self.fc2", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "norm_rows"
grid = ["cdiv(TOKENS, 8)"]
block = [256]
args = ["x", "self.norm1", "self.norm1_bias", "act"]

[[launch]]
kernel = "qkv_gemm"
grid = ["MAX_BLOCKS"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["act_map", "wqkv_map", "self.qkv_bias", "fused"]

[[launch]]
kernel = "attend"
grid = ["min(SM_COUNT, IMAGES * 12)"]
block = [512]
shared = "209920"
overlap = true
args = ["q_map", "kv_map", "act"]

[[launch]]
kernel = "proj_gemm"
grid = ["MAX_BLOCKS"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["act_map", "wproj_map", "self.proj_bias", "x", "mid"]

[[launch]]
kernel = "norm_rows"
grid = ["cdiv(TOKENS, 8)"]
block = [256]
overlap = true
args = ["mid", "self.norm2", "self.norm2_bias", "act"]

[[launch]]
kernel = "fc1_gemm"
grid = ["MAX_BLOCKS"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["act_map", "wfc1_map", "self.fc1_bias", "hid"]

[[launch]]
kernel = "fc2_gemm"
grid = ["MAX_BLOCKS"]
block = [384]
shared = "SHARED_MAX"
overlap = true
args = ["hid_map", "wfc2_map", "self.fc2_bias", "mid", "out"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

constexpr int kRows = TOKENS, kWidth = 768, kHidden = 3072, kLen = 197, kItems = IMAGES * 12;

// 0: 192 pingpong, 1: 256, 2: 128 pingpong, 3: 192
constexpr int kTileFor0 = 192;
template <int C>
using GemmOf = kt::sm90::Gemm<bf16, 128, (C == 1 ? 256 : C == 2 ? 128 : kTileFor0), 1, (C == 0 || C == 2)>;

__device__ __forceinline__ void follow_previous() {
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
}

__global__ void __launch_bounds__(256)
norm_rows(const bf16* x, const bf16* __restrict__ w, const bf16* __restrict__ b, bf16* y) {
  follow_previous();
  const int lane = threadIdx.x & 31;
  const int row = (gridDim.x - 1 - blockIdx.x) * 8 + (threadIdx.x >> 5);
  if (kRows % 8 && row >= kRows) return;
  const size_t base = (size_t)row * kWidth + lane * 8;
  kt::Vec<8> v[3];
#pragma unroll
  for (int i = 0; i < 3; i++) v[i] = kt::load<8>(x + base + i * 256);
  const float mean = kt::warp_sum(kt::vec_sum(v[0] + v[1] + v[2])) / 768.f;
  float sq = 0.f;
#pragma unroll
  for (int i = 0; i < 3; i++) {
    v[i] = v[i] - mean;
    sq += kt::vec_sum(v[i] * v[i]);
  }
  const float rstd = rsqrtf(kt::warp_sum(sq) * (1.f / 768.f) + 1e-6f);
#pragma unroll
  for (int i = 0; i < 3; i++) {
    const int c = i * 256 + lane * 8;
    kt::store(y + base + i * 256, v[i] * rstd * kt::load<8>(w + c) + kt::load<8>(b + c));
  }
}

__global__ void __launch_bounds__(384, 1)
qkv_gemm(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> w,
         const bf16* __restrict__ bias, bf16* y) {
  follow_previous();
  GemmOf<CFG_QKV>::run({kRows, 3 * kWidth, kWidth}, a, w, [&](auto& tile) {
    // Queries carry the softmax scale and log2(e).
    const float scale = tile.col < kWidth ? 0.125f * 1.4426950408889634f : 1.f;
    tile.map([&](int row, int col, kt::Vec<2> v) { return (v + kt::load<2>(bias + col)) * scale; });
    tile.store(y, 3 * kWidth);
  });
}

#define ACC_TEN(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), \
                   "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7]), "+f"(d[i + 8]), "+f"(d[i + 9])

__device__ __forceinline__ void scores_n200(float (&d)[100], uint64_t a, uint64_t b, int add) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %102, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n200k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, "
      "%10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
      "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, "
      "%30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
      "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, "
      "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, "
      "%60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
      "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, "
      "%90, %91, %92, %93, %94, %95, %96, %97, %98, %99"
      "}, %100, %101, p, 1, 1, 0, 0;\n}\n"
      : ACC_TEN(0), ACC_TEN(10), ACC_TEN(20), ACC_TEN(30), ACC_TEN(40),
        ACC_TEN(50), ACC_TEN(60), ACC_TEN(70), ACC_TEN(80), ACC_TEN(90)
      : "l"(a), "l"(b), "r"(add)
      : "memory");
}

// All 197 keys in one pass. Three warpgroups take 64-query tiles in turn.
__global__ void __launch_bounds__(512, 1)
attend(const __grid_constant__ CUtensorMap qmap, const __grid_constant__ CUtensorMap kvmap, bf16* y) {
  constexpr int kBox = 104 * 128, kStage = 4 * kBox, kQBytes = 64 * 128;
  __shared__ kt::Pipeline<3> kv_pipe;
  __shared__ kt::Pipeline<6> q_pipe;
  unsigned char* kv_smem = kt::dynamic_shared<unsigned char>();
  unsigned char* q_smem = kv_smem + 3 * kStage;
  if (threadIdx.x == 0) {
    kv_pipe.init(16);
    q_pipe.init(4);
    kt::fence_proxy_async();
    kt::prefetch_tensormap(qmap);
    kt::prefetch_tensormap(kvmap);
  }
  __syncthreads();
  follow_previous();

  const int group = __shfl_sync(0xffffffffu, (int)(threadIdx.x >> 7), 0);
  const int step = gridDim.x;
  const int first = kItems - 1 - (int)blockIdx.x;
  const int count = first / step + 1;

  if (group == 3) {
    kt::setmaxnreg_dec<32>();
    if (threadIdx.x == 384) {
#pragma unroll 1
      for (int n = 0; n < count; n++) {
        const int item = first - n * step;
        const int batch = item / 12, col = item % 12 * 64;
        unsigned char* to = kv_smem + (n % 3) * kStage;
        kt::Mbarrier& full = kv_pipe.acquire(n, kStage);
        kt::tma_load(to, kvmap, full, batch, 0, kWidth + col);
        kt::tma_load(to + kBox, kvmap, full, batch, 104, kWidth + col);
        kt::tma_load(to + 2 * kBox, kvmap, full, batch, 0, 2 * kWidth + col);
        kt::tma_load(to + 3 * kBox, kvmap, full, batch, 104, 2 * kWidth + col);
#pragma unroll 1
        for (int t = 0; t < 4; t++) {
          const int u = 4 * n + t;
          kt::Mbarrier& q_full = q_pipe.acquire(u, kQBytes);
          kt::tma_load(q_smem + (u % 6) * kQBytes, qmap, q_full, batch, t * 64, col);
        }
      }
    }
  } else {
    kt::setmaxnreg_inc<160>();
    const int lane = threadIdx.x & 31, warp = (threadIdx.x >> 5) & 3;
#pragma unroll 1
    for (int u = group; u < 4 * count; u += 3) {
      const int n = u >> 2;
      const unsigned char* kv = kv_smem + (n % 3) * kStage;
      const uint64_t dq = kt::wgmma_descriptor(q_smem + (u % 6) * kQBytes);
      const uint64_t dk = kt::wgmma_descriptor(kv);
      const uint64_t dv = kt::wgmma_descriptor(kv + 2 * kBox);
      kv_pipe.wait(n);
      q_pipe.wait(u);

      float s[100] = {};
      kt::wgmma_fence_operands(s);
      kt::wgmma_fence();
#pragma unroll
      for (int k = 0; k < 4; k++) scores_n200(s, dq + 2 * k, dk + 2 * k, k > 0);
      kt::wgmma_commit_group();
      kt::wgmma_wait_group<0>(s);
      q_pipe.release(u);

      const int key = 192 + (lane & 3) * 2;
      const float minus_inf = __int_as_float(0xff800000);
#pragma unroll
      for (int i = 0; i < 4; i++) s[96 + i] = key + (i & 1) < kLen ? s[96 + i] : minus_inf;

      float part[4] = {s[0], s[1], s[2], s[3]};
#pragma unroll
      for (int i = 4; i < 100; i++) part[i & 3] = fmaxf(part[i & 3], s[i]);
      float top[2];
#pragma unroll
      for (int r = 0; r < 2; r++) {
        float m = fmaxf(part[2 * r], part[2 * r + 1]);
        m = fmaxf(m, __shfl_xor_sync(0xffffffffu, m, 1));
        top[r] = fmaxf(m, __shfl_xor_sync(0xffffffffu, m, 2));
      }

      float sum[2] = {0.f, 0.f};
      uint32_t p[13][4];
#pragma unroll
      for (int i = 0; i < 50; i++) {
        const float e0 = kt::ex2(s[2 * i] - top[i & 1]);
        const float e1 = kt::ex2(s[2 * i + 1] - top[i & 1]);
        sum[i & 1] += e0 + e1;
        p[i >> 2][i & 3] = kt::pack<bf16>(e0, e1);
      }
      p[12][2] = 0u;
      p[12][3] = 0u;
#pragma unroll
      for (int i = 0; i < 52; i++) asm volatile("" : "+r"(p[i >> 2][i & 3]) : : "memory");

      float o[32] = {};
      kt::wgmma_fence_operands(o);
      kt::wgmma_fence();
#pragma unroll
      for (int j = 0; j < 13; j++) kt::wgmma<bf16, true>(o, p[j], dv + 128 * j, j > 0);
      kt::wgmma_commit_group();
      kt::wgmma_wait_group<0>(o);
      kv_pipe.release(n);

      const int item = first - n * step;
      const int batch = item / 12, col = item % 12 * 64 + (lane & 3) * 8;
#pragma unroll
      for (int r = 0; r < 2; r++) {
        const float inv = __fdividef(1.f, kt::quad_sum(sum[r]));
        const int query = (u & 3) * 64 + warp * 16 + r * 8 + (lane >> 2);
#pragma unroll
        for (int h = 0; h < 2; h++) {
          uint32_t pairs[4];
#pragma unroll
          for (int c = 0; c < 4; c++) {
            const int i = 16 * h + 4 * c + 2 * r;
            pairs[c] = kt::pack<bf16>(o[i] * inv, o[i + 1] * inv);
          }
          const uint4 packed = kt::quad_transpose(pairs);
          if (query < kLen)
            *reinterpret_cast<uint4*>(y + (size_t)(batch * kLen + query) * kWidth + col + 32 * h) = packed;
        }
      }
    }
  }
}

template <int LINES, class TileT>
__device__ __forceinline__ void residual_epilogue(TileT& tile, const bf16* bias, const bf16* res, bf16* y) {
  const int first_col = tile.col;
  tile.each_row([&](int row) {
    const bf16* from = res + (size_t)(row < kRows ? row : kRows - 1) * kWidth + first_col;
#pragma unroll
    for (int i = 0; i < LINES; i++)
      asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(from + 64 * i)));
  });
  tile.map([&](int row, int col, kt::Vec<2> v) {
    return v + kt::load<2>(bias + col) + kt::load<2>(res + (size_t)row * kWidth + col);
  });
  tile.store(y, kWidth);
}

__global__ void __launch_bounds__(384, 1)
proj_gemm(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> w,
          const bf16* __restrict__ bias, const bf16* res, bf16* y) {
  follow_previous();
  GemmOf<CFG_PROJ>::run({kRows, kWidth, kWidth}, a, w, [&](auto& tile) {
    residual_epilogue<(CFG_PROJ == 2 ? 2 : 3)>(tile, bias, res, y);
  });
}

// erf(v / sqrt(2)) as tanh of a fitted odd polynomial.
__device__ __forceinline__ float gelu_erf_fit(float v) {
  const float sq = fminf(v * v, 50.f);
  const float arg = v * fmaf(fmaf(-0.000351516789f, sq, 0.0370056460f), sq, 0.797507884f);
  float t;
  asm("tanh.approx.f32 %0, %1;" : "=f"(t) : "f"(arg));
  const float h = 0.5f * v;
  return fmaf(h, t, h);
}

__global__ void __launch_bounds__(384, 1)
fc1_gemm(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> w,
         const bf16* __restrict__ bias, bf16* y) {
  follow_previous();
  GemmOf<CFG_FC1>::run({kRows, kHidden, kWidth}, a, w, [&](auto& tile) {
    tile.map([&](int row, int col, kt::Vec<2> v) {
      return kt::map([](float z) { return gelu_erf_fit(z); }, v + kt::load<2>(bias + col));
    });
    tile.store(y, kHidden);
  });
}

__global__ void __launch_bounds__(384, 1)
fc2_gemm(const __grid_constant__ kt::TensorMap<bf16> a, const __grid_constant__ kt::TensorMap<bf16> w,
         const bf16* __restrict__ bias, const bf16* res, bf16* y) {
  cudaGridDependencySynchronize();
  GemmOf<CFG_FC2>::run({kRows, kWidth, kHidden}, a, w, [&](auto& tile) {
    residual_epilogue<3>(tile, bias, res, y);
  });
}
