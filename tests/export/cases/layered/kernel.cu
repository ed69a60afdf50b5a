// Few rows get a block each, and many share the blocks that fit.
/* plan
[scratch]
packed = { dtype = "float32", shape = [3, 32, 32] }
hidden = { dtype = "float32", shape = [2, "x.shape[0]", 32] }

[[launch]]
kernel = "transpose"
once = true
for = { t = 3 }
grid = [32]
block = [32]
args = ["self.net[2 * t].weight", "packed[t]"]

[[launch]]
kernel = "layer"
for = { t = "packed.shape[0]" }
when = "x.shape[0] < 5"
overlap = true
grid = ["x.shape[0]"]
block = [32]
args = [
  "hidden[t - 1] if t else x", "packed[t]", "self.net[2 * t].bias", "x.size(0)", "x.size(0)",
  "out if t == 2 else hidden[t]",
]

[[launch]]
kernel = "layer"
for = { t = "packed.shape[0]" }
when = "x.shape[0] >= 5"
overlap = true
grid = ["min(MAX_BLOCKS, cdiv(out.numel(), 64))"]
block = [32, "min(x.shape[0] // 5, 2)"]
args = [
  "hidden[t - 1] if t else x", "packed[t]", "self.net[2 * t].bias", "x.size(0)",
  "min(MAX_BLOCKS, cdiv(out.numel(), 64)) * min(x.shape[0] // 5, 2)",
  "out if t == 2 else hidden[t]",
]
*/
__global__ void transpose(const float* weight, float* packed) {
  packed[threadIdx.x * 32 + blockIdx.x] = weight[blockIdx.x * 32 + threadIdx.x];
}

__global__ void layer(const float* x, const float* packed, const float* bias, int rows, int stride,
                      float* y) {
  cudaGridDependencySynchronize();
  for (int row = blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += stride) {
    float sum = bias ? bias[threadIdx.x] : 0;
    for (int k = 0; k < 32; k++) sum += x[row * 32 + k] * packed[k * 32 + threadIdx.x];
    y[row * 32 + threadIdx.x] = tanhf(sum);
  }
}
