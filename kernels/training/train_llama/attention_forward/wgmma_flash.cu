/* plan
arch = "sm_90a"
requires = ["q_embed.shape[3] == 64", "q_embed.shape[2] % k_embed.shape[2] == 0", "q_embed.shape[1] == k_embed.shape[1]"]

[tune]
KEY_TILE = [128, 64]

[define]
N_BATCH = "q_embed.shape[0]"
SEQ_LEN = "q_embed.shape[1]"
Q_HEADS = "q_embed.shape[2]"
KV_HEADS = "k_embed.shape[2]"
HEAD_DIM = "q_embed.shape[3]"

[tensor_map]
q_map = { tensor = "q_embed", shape = ["N_BATCH", "Q_HEADS", "SEQ_LEN", "HEAD_DIM"], strides = ["SEQ_LEN * Q_HEADS * HEAD_DIM", "HEAD_DIM", "Q_HEADS * HEAD_DIM", 1], box = [1, 1, 64, 64], swizzle = 128 }
k_map = { tensor = "k_embed", shape = ["N_BATCH", "KV_HEADS", "SEQ_LEN", "HEAD_DIM"], strides = ["SEQ_LEN * KV_HEADS * HEAD_DIM", "HEAD_DIM", "KV_HEADS * HEAD_DIM", 1], box = [1, 1, 64, 64], swizzle = 128 }
v_map = { tensor = "v_proj", shape = ["N_BATCH", "KV_HEADS", "SEQ_LEN", "HEAD_DIM"], strides = ["SEQ_LEN * KV_HEADS * HEAD_DIM", "HEAD_DIM", "KV_HEADS * HEAD_DIM", 1], box = [1, 1, 64, 64], swizzle = 128 }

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
      {N_BATCH, Q_HEADS, KV_HEADS, SEQ_LEN, SEQ_LEN}, 0.125f, kt::causal(), q, k, v, [&](auto& tile) {
        tile.store(out + ((size_t)tile.batch * SEQ_LEN * Q_HEADS + tile.head) * HEAD_DIM, Q_HEADS * HEAD_DIM);
        float* head_lse = logsumexp + ((size_t)tile.batch * Q_HEADS + tile.head) * SEQ_LEN;
        tile.each_row([&](int row) { head_lse[row] = tile.lse[row]; });
      });
}
