// Wrong unless `sum` starts at zero, `x` is aligned, and `stride` is the grid's real size.
/* plan
zero = ["sum"]

[tune]
THREADS = [32, 64]

[define]
N = "x.shape[1] // 4"

[scratch]
sum = { dtype = "float64", shape = [1] }

[[launch]]
kernel = "scale<N>"
grid = ["min(MAX_BLOCKS, x.shape[0])"]
block = ["THREADS"]
args = [
  "x", "self.net[0].weight", "self.net[0].bias", "self.net[1].negative_slope", "gain",
  "x.shape[0]", "min(MAX_BLOCKS, x.shape[0])", "out[0]", "sum",
]

[[launch]]
kernel = "publish"
grid = [1]
block = [1]
args = ["sum", "None", "out[1]"]

[[launch]]
kernel = "publish"
grid = [0]
block = [1]
args = ["sum", "x", "out[1]"]
*/
#include <stdint.h>

template <int VECTORS>
__global__ void scale(const float4* x, const float* weight, const float* bias, float slope,
                      double gain, int64_t rows, int stride, float* y, double* sum) {
  for (int row = blockIdx.x; row < rows; row += stride)
    for (int i = threadIdx.x; i < VECTORS; i += THREADS) {
      float4 loaded = x[row * VECTORS + i];
      float values[] = {loaded.x, loaded.y, loaded.z, loaded.w}, squares = 0;
      for (int k = 0; k < 4; k++) {
        float v = values[k] * weight[4 * i + k] + bias[4 * i + k];
        v = gain * (v > 0 ? v : slope * v);
        y[4 * (row * VECTORS + i) + k] = v;
        squares += v * v;
      }
      atomicAdd(sum, double(squares));
    }
}

__global__ void publish(const double* sum, const float* other, float* total) {
  *total = other ? *other : *sum;
}
