// A row is read once, into the registers of a cluster of blocks. Each warp writes its maximum and
// sum into the shared memory of every block, so one cluster barrier is all that a row waits for.
// The smallest cluster that holds a row is best: larger ones leave some multiprocessors unused.
/* plan
arch = "sm_90"
requires = ["out.numel() == x.numel()", "COLS % 4 == 0", "HELD <= 32 and HELD * THREADS <= 8192"]

[tune]
CLUSTER = [2, 4, 8]
THREADS = [1024, 512, 256, 128]
STREAMING = [0, 1]

[define]
COLS = "x.shape[-1]"
HELD = "cdiv(COLS, 4 * CLUSTER * THREADS)"

[[launch]]
kernel = "softmax"
grid = ["x.numel() // COLS * CLUSTER"]
block = ["THREADS"]
args = ["x", "out"]
*/
#include <cfloat>
#include <math.h>
#include <kerneltui/v1/tma.cuh>

constexpr int VECTORS = COLS / 4, WARPS = THREADS / 32;
constexpr bool WHOLE = VECTORS == CLUSTER * THREADS * HELD;

__device__ float warp_max(float v) {
  for (int d = 16; d; d /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, d));
  return v;
}

__device__ void store_remote(float2* local, int block, float top, float sum) {
  asm volatile("{ .reg .b32 remote;\n"
               "mapa.shared::cluster.u32 remote, %0, %1;\n"
               "st.shared::cluster.v2.f32 [remote], {%2, %3}; }"
               ::"r"(uint32_t(__cvta_generic_to_shared(local))), "r"(block), "f"(top), "f"(sum)
               : "memory");
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREADS)
    softmax(const float4* __restrict__ x, float4* __restrict__ out) {
  __shared__ float2 parts[CLUSTER * WARPS];
  const int rank = blockIdx.x % CLUSTER, lane = threadIdx.x % 32;
  const int first = rank * HELD * THREADS + threadIdx.x;
  x += (size_t)(blockIdx.x / CLUSTER) * VECTORS + first;
  out += (size_t)(blockIdx.x / CLUSTER) * VECTORS + first;

  // A block's shared memory may be written only once it has started.
  asm volatile("barrier.cluster.arrive.relaxed;");
  float4 held[HELD];
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    held[i] = make_float4(-INFINITY, -INFINITY, -INFINITY, -INFINITY);
    if (WHOLE || first + i * THREADS < VECTORS)
      held[i] = STREAMING ? __ldcs(x + i * THREADS) : x[i * THREADS];
  }

  // A finite start keeps a run of -inf from giving inf - inf.
  float top = -FLT_MAX, sum = 0.f;
#pragma unroll
  for (const float4& v : held) top = fmaxf(fmaxf(top, fmaxf(v.x, v.y)), fmaxf(v.z, v.w));
  top = warp_max(top);
#pragma unroll
  for (float4& v : held) {
    v = make_float4(__expf(v.x - top), __expf(v.y - top), __expf(v.z - top), __expf(v.w - top));
    sum += (v.x + v.y) + (v.z + v.w);
  }
  sum = kt::warp_sum(sum);

  asm volatile("barrier.cluster.wait;" ::: "memory");
  if (lane < CLUSTER) store_remote(&parts[rank * WARPS + threadIdx.x / 32], lane, top, sum);
  kt::cluster_sync();

  float row_top = -FLT_MAX, row_sum = 0.f;
  for (int i = lane; i < CLUSTER * WARPS; i += 32) row_top = fmaxf(row_top, parts[i].x);
  row_top = warp_max(row_top);
  for (int i = lane; i < CLUSTER * WARPS; i += 32)
    row_sum += parts[i].y * __expf(parts[i].x - row_top);
  const float scale = __fdividef(__expf(top - row_top), kt::warp_sum(row_sum));

#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    if (!WHOLE && first + i * THREADS >= VECTORS) break;
    const float4 v =
        make_float4(held[i].x * scale, held[i].y * scale, held[i].z * scale, held[i].w * scale);
    if (STREAMING) __stcs(out + i * THREADS, v);
    else out[i * THREADS] = v;
  }
}
