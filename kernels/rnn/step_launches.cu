// One launch a step, as the Python has. The weights are transposed once, so that neighbouring
// threads read neighbouring ones. A step starts while the one before still runs: it projects its
// input and loads its recurrent weights, and only then waits for the state.
/* plan
requires = [
  "x.dim() == 3 and x.shape[2] == WIDTH and h.numel() == x.shape[1] * WIDTH",
  "WIDTH % 32 == 0 and WIDTH % (4 * WARPS) == 0 and WIDTH <= 64 * WARPS",
]

[tune]
WARPS = [8, 4, 16]
SEQUENCES = [2, 1, 4]

[define]
WIDTH = "out.shape[-1]"

[scratch]
transposed = { dtype = "float32", shape = [2, "WIDTH", "WIDTH"] }

[[launch]]
kernel = "transpose"
once = true
grid = ["WIDTH"]
block = [128]
args = ["self.input.weight", "self.hidden.weight", "transposed"]

[[launch]]
kernel = "step"
for = { t = "x.shape[0]" }
overlap = true
grid = ["cdiv(x.shape[1], SEQUENCES)", "WIDTH // 32"]
block = [32, "WARPS"]
args = ["x[t]", "out[t - 1] if t else h", "transposed", "self.input.bias", "out[t]", "x.shape[1]"]
*/
constexpr int SHARE = WIDTH / WARPS;  // the terms of each sum that one warp adds

extern "C" __global__ void transpose(const float* input_weight, const float* hidden_weight,
                                     float* transposed) {
  for (int col = threadIdx.x; col < WIDTH; col += blockDim.x) {
    transposed[blockIdx.x * WIDTH + col] = input_weight[col * WIDTH + blockIdx.x];
    transposed[(WIDTH + blockIdx.x) * WIDTH + col] = hidden_weight[col * WIDTH + blockIdx.x];
  }
}

__device__ void load_weights(float (&weights)[SHARE], const float* column) {
#pragma unroll
  for (int k = 0; k < SHARE; ++k) weights[k] = column[(threadIdx.y * SHARE + k) * WIDTH];
}

__device__ void add_products(float (&sums)[SEQUENCES], const float (&weights)[SHARE],
                             const float4* vectors, int sequences) {
#pragma unroll
  for (int s = 0; s < SEQUENCES; ++s) {
    const size_t sequence = min(int(blockIdx.x) * SEQUENCES + s, sequences - 1);
#pragma unroll
    for (int k = 0; k < SHARE; k += 4) {
      const float4 v = vectors[(sequence * WIDTH + threadIdx.y * SHARE + k) / 4];
      const float* w = weights + k;
      sums[s] = fmaf(w[3], v.w, fmaf(w[2], v.z, fmaf(w[1], v.y, fmaf(w[0], v.x, sums[s]))));
    }
  }
}

// Without __restrict__, which would let the compiler read the state before the wait.
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    step(const float4* x, const float4* state, const float* transposed, const float* bias,
         float* next, int sequences) {
  __shared__ float parts[SEQUENCES][WARPS][32];
  const int col = blockIdx.y * 32 + threadIdx.x;
  cudaTriggerProgrammaticLaunchCompletion();

  float sums[SEQUENCES] = {}, weights[SHARE];
  float total = bias ? bias[col] : 0.f;
  load_weights(weights, transposed + col);
  add_products(sums, weights, x, sequences);
  load_weights(weights, transposed + WIDTH * WIDTH + col);
  cudaGridDependencySynchronize();
  add_products(sums, weights, state, sequences);

#pragma unroll
  for (int s = 0; s < SEQUENCES; ++s) parts[s][threadIdx.y][threadIdx.x] = sums[s];
  __syncthreads();
  const size_t sequence = blockIdx.x * SEQUENCES + threadIdx.y;
  if (threadIdx.y < SEQUENCES && sequence < sequences) {
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) total += parts[threadIdx.y][warp][threadIdx.x];
    next[sequence * WIDTH + col] = tanhf(total);
  }
}
