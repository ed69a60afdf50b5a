/* plan
[[launch]]
kernel = "run"
grid = ["x.shape[0]"]
block = [1]
args = ["x", "out[0]", "out[1]", "x.shape[1]", "out[0].shape[1]"]
*/
#include <cuda_fp16.h>
__global__ void run(const half* x, half* values, int64_t* places, int cols, int k) {
  x += blockIdx.x * cols, values += blockIdx.x * k, places += blockIdx.x * k;
  for (int rank = 0; rank < k; ++rank) {
    int best = -1;
    for (int c = 0; c < cols; ++c) {
      bool taken = false;
      for (int r = 0; r < rank; ++r) taken |= places[r] == c;
      if (!taken && (best < 0 || x[c] > x[best] || __hisnan(x[c]))) best = c;
    }
    values[rank] = x[best];
    places[rank] = best;
  }
}
