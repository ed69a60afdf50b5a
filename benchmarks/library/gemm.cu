/* plan
arch = "sm_90a"

[define]
M = "a.shape[0]"
N = "b.shape[0]"
K = "a.shape[1]"

[tensor_map]
a_map = { tensor = "a", box = [64, 64], swizzle = 128 }
b_map = { tensor = "b", box = [64, 64], swizzle = 128 }

[[launch]]
kernel = "gemm"
grid = ["MAX_BLOCKS"]
block = [384]
shared = "SHARED_MAX"
args = ["a_map", "b_map", "out"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

__global__ void __launch_bounds__(384, 1)
    gemm(const __grid_constant__ kt::TensorMap<bf16> a,
         const __grid_constant__ kt::TensorMap<bf16> b, bf16* out) {
  kt::sm90::Gemm<bf16>::run({M, N, K}, a, b, [&](auto& tile) { tile.store(out, N); });
}
