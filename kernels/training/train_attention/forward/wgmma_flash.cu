/* plan
arch = "sm_90a"
requires = ["query.shape[3] == 64", "query.shape[1] % key.shape[1] == 0"]

[tune]
KEY_TILE = [128, 64]

[define]
N_BATCH = "query.shape[0]"
Q_HEADS = "query.shape[1]"
KV_HEADS = "key.shape[1]"
Q_LEN = "query.shape[2]"
KV_LEN = "key.shape[2]"
HEAD_DIM = "query.shape[3]"

[tensor_map]
q_map = { tensor = "query", box = [1, 1, 64, 64], swizzle = 128 }
k_map = { tensor = "key", box = [1, 1, 64, 64], swizzle = 128 }
v_map = { tensor = "value", box = [1, 1, 64, 64], swizzle = 128 }

[[launch]]
kernel = "attend"
grid = ["MAX_BLOCKS"]
block = [384]
shared = "SHARED_MAX"
args = ["q_map", "k_map", "v_map", "out[0]", "out[1]"]
*/
#include <kerneltui/v1/sm90.cuh>
using kt::bf16;

__global__ void __launch_bounds__(384, 1)
attend(const __grid_constant__ kt::TensorMap<bf16, 4> q, const __grid_constant__ kt::TensorMap<bf16, 4> k,
       const __grid_constant__ kt::TensorMap<bf16, 4> v, bf16* out, float* logsumexp) {
  kt::sm90::Attention<bf16, HEAD_DIM, KEY_TILE>::run(
      {N_BATCH, Q_HEADS, KV_HEADS, Q_LEN, KV_LEN}, 0.125f, kt::causal(), q, k, v, [&](auto& tile) {
        const size_t first = ((size_t)tile.batch * Q_HEADS + tile.head) * Q_LEN;
        tile.store(out + first * HEAD_DIM, HEAD_DIM);
        tile.each_row([&](int row) { logsumexp[first + row] = tile.lse[row]; });
      });
}
