// Every key of a launch, and much that NVRTC accepts but nvcc would not in a header.
/* plan
zero = ["sums"]

[define]
N = "x.shape[1]"
T = 2

[scratch]
packed = { dtype = "float32", shape = [3, "N", "N"] }
register = { dtype = "float32", shape = [3, "x.shape[0]", "N"] }
sums = { dtype = "float32", shape = ["N"] }

[[launch]]
kernel = "transpose"
once = true
for = { l = 3 }
grid = ["N"]
block = ["N"]
args = ["self.layers[l].weight", "packed[l]"]

[[launch]]
kernel = "layer"
for = { l = 3 }
overlap = true
grid = ["x.shape[0]"]
block = ["N"]
shared = "N * 4"
args = ["x if l == 0 else register[l - 1]", "packed[l]", "register[l]"]

[[launch]]
kernel = "add_rows"
grid = ["min(MAX_BLOCKS, x.shape[0])"]
block = ["N"]
args = ["register[2]", "sums", "x.shape[0]"]

[[launch]]
kernel = "finish<T>"
grid = ["x.shape[0] // T"]
block = ["N"]
args = ["register[2]", "sums", "out", "self.share / x.shape[0]", "gain"]

[[launch]]
kernel = "finish<1>"
when = "-x.shape[0] % T == 1"
grid = [1]
block = ["N"]
args = ["register[2][x.shape[0] - 1]", "sums", "out[x.shape[0] - 1]", "self.share / x.shape[0]", "gain"]
*/
#include <stdint.h>

#define KERNEL extern "C" __global__ void
#ifndef LOWEST
#define LOWEST -1.f
#endif

constexpr float SIGNS[] = {1.f, -1.f};

float2 max(float2 a, float2 b) { return make_float2(max(a.x, b.x), max(a.y, b.y)); }

KERNEL transpose(const float* weight, float* packed) {
  packed[threadIdx.x * N + blockIdx.x] = weight[blockIdx.x * N + threadIdx.x];
}

KERNEL layer(const float* x, const float* packed, float* y) {
  extern __shared__ float row[];
  cudaGridDependencySynchronize();
  row[threadIdx.x] = x[blockIdx.x * N + threadIdx.x];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < N; ++k) sum += row[k] * packed[k * N + threadIdx.x];
  y[blockIdx.x * N + threadIdx.x] = max(make_float2(tanhf(sum), 0), make_float2(LOWEST, 0)).x;
}

KERNEL add_rows(const float* x, float* sums, int64_t rows) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x)
    atomicAdd(sums + threadIdx.x, x[row * N + threadIdx.x]);
}

/* One pass for each row, except none for an odd last one. */
template <int ROWS>
__global__ void finish(const float* x, const float* sums, float* out, float share, double gain) {
  for (int pass = 0; pass < ROWS; ++pass) {
    const int i = (blockIdx.x * ROWS + pass) * N + threadIdx.x;
    out[i] = gain * (x[i] + SIGNS[share > 0] * share * sums[threadIdx.x]);
  }
}
