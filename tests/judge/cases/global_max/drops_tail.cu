/* plan
[[launch]]
kernel = "run"
grid = [1]
block = [32]
args = ["x", "out", "x.numel()"]
*/
__device__ float most(float a, float b) { return a > b || a != a ? a : b; }
__global__ void run(const float* x, float* out, int count) {
  float best = 0;
  for (int i = threadIdx.x; i < count / 4; i += 32) {
    float4 v = reinterpret_cast<const float4*>(x)[i];
    best = most(best, most(most(fabsf(v.x), fabsf(v.y)), most(fabsf(v.z), fabsf(v.w))));
  }
  for (int step = 16; step; step /= 2) best = most(best, __shfl_xor_sync(~0u, best, step));
  if (threadIdx.x == 0) *out = best;
}
