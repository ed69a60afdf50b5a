/* plan
requires = ["logits.shape[1] % 8 == 0"]

[tune]
THREADS_MANY = [256, 128, 512]
HELD_MANY = [2, 4, 1]
THREADS_FEW = [128, 256, 384]
STREAMING = [0, 1]

[define]
COLS = "logits.shape[1]"
FEW = "8"

[[launch]]
kernel = "loss_backward<THREADS_FEW, 1>"
when = "logits.shape[0] <= FEW"
grid = ["cdiv(COLS // 8, THREADS_FEW)", "logits.shape[0]"]
block = ["THREADS_FEW"]
args = ["logits", "labels", "gradient", "amax", "log", "label_count", "out"]

[[launch]]
kernel = "loss_backward<THREADS_MANY, HELD_MANY>"
when = "logits.shape[0] > FEW"
grid = ["cdiv(COLS // 8, THREADS_MANY * HELD_MANY)", "logits.shape[0]"]
block = ["THREADS_MANY"]
args = ["logits", "labels", "gradient", "amax", "log", "label_count", "out"]
*/
#include <kerneltui/v1/vec.cuh>

constexpr int VECTORS = COLS / 8;
constexpr float LOG2_OF_E = 1.4426950408889634f;

template <int THREADS, int HELD>
__global__ void __launch_bounds__(THREADS)
loss_backward(const uint4* __restrict__ logits, const long long* __restrict__ labels,
              const float* __restrict__ gradient, const float* __restrict__ amax,
              const float* __restrict__ log_sum, const float* __restrict__ label_count,
              __nv_bfloat16* __restrict__ out) {
  const int row = blockIdx.y;
  const int first = blockIdx.x * (THREADS * HELD) + threadIdx.x;
  const size_t base = (size_t)row * VECTORS;

  // All loads are independent, and are issued before the first use.
  uint4 held[HELD];
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    const int at = first + i * THREADS;
    held[i] = make_uint4(0, 0, 0, 0);
    if (at < VECTORS) {
#if STREAMING
      held[i] = __ldcs(logits + base + at);
#else
      held[i] = logits[base + at];
#endif
    }
  }
  const int label = (int)labels[row];
  const float upstream = gradient[0];
  const float count = label_count[0];
  const float top = amax[row];
  const float shift = -LOG2_OF_E * log_sum[row];

  // The count is a whole number. An ignored row gets 0, even if the count is 0.
  const bool ignored = label == -100;
  const float scale = __fdividef(ignored ? 0.f : upstream, ignored ? 1.f : count);

#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    const int at = first + i * THREADS;
    const uint32_t words[4] = {held[i].x, held[i].y, held[i].z, held[i].w};
    kt::Vec<8> v;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      kt::Vec<2> x = kt::unpack<kt::bf16>(words[p]);
      v[2 * p] = scale * kt::ex2(fmaf(x[0] - top, LOG2_OF_E, shift));
      v[2 * p + 1] = scale * kt::ex2(fmaf(x[1] - top, LOG2_OF_E, shift));
    }
    const unsigned slot = (unsigned)(label - 8 * at);
    if (slot < 8u) {
#pragma unroll
      for (int j = 0; j < 8; ++j) v[j] -= slot == (unsigned)j ? scale : 0.f;
    }
    if (at < VECTORS) kt::store(out + (base + at) * 8, v);
  }
}
