// What only a card can run: TMA, large clusters, much shared memory and a cooperative launch.
// Its kernels and macros have the names of those in ../layers.
/* plan
arch = "sm_90a"

[define]
N = "x.shape[1]"

[scratch]
halved = { dtype = "float16", shape = ["x.shape[0]", "N"] }

[tensor_map]
x_rows = { tensor = "x", box = [1, "N"] }

[[launch]]
kernel = "layer"
grid = ["min(MAX_CLUSTERS, 2) * 16"]
block = ["N"]
shared = 60000
args = ["x_rows", "halved", "x.shape[0]", 0.5]

[[launch]]
kernel = "transpose"
cooperative = true
grid = ["min(MAX_BLOCKS, SM_COUNT)"]
block = ["N"]
args = ["halved", "None", "out", "x.shape[0]"]
*/
#include <cuda_fp16.h>

extern "C" __global__ void __cluster_dims__(16, 1, 1)
    layer(const __grid_constant__ CUtensorMap map, __half* halved, int rows, __half factor) {
  extern __shared__ __align__(128) __half room[];
  __shared__ unsigned long long arrival;
  __half* row = room + 29000 / N * N;
  const unsigned barrier = __cvta_generic_to_shared(&arrival);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier));
  asm volatile("wgmma.fence.sync.aligned;");
  for (int r = blockIdx.x, phase = 0; r < rows; r += gridDim.x, phase ^= 1) {
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0)
      asm volatile(
          "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;\n"
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%2], [%3, {%4, %5}], [%0];" ::"r"(barrier), "r"(N * 2),
          "r"(unsigned(__cvta_generic_to_shared(row))), "l"(&map), "r"(0), "r"(r)
          : "memory");
    for (unsigned done = 0; !done;)
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
          : "=r"(done) : "r"(barrier), "r"(phase) : "memory");
    halved[r * N + threadIdx.x] = row[threadIdx.x] * factor;
  }
}

extern "C" __global__ void transpose(const __half* halved, float* none, __half* out, int rows) {
  if (none) return;
  for (int r = blockIdx.x; r < rows; r += gridDim.x)
    out[r * N + threadIdx.x] = halved[(rows - 1 - r) * N + threadIdx.x];
}
