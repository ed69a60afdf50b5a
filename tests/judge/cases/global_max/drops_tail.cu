/* plan
[[launch]]
kernel = "run"
grid = [1]
block = [32]
args = ["x", "out", "x.numel()"]
*/
__global__ void run(const float* x, float* out, int count) {
  float best = 0;
  for (int i = threadIdx.x; i < count / 4; i += 32) {
    float4 v = reinterpret_cast<const float4*>(x)[i];
    best = fmaxf(best, fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
  }
  for (int step = 16; step; step /= 2) best = fmaxf(best, __shfl_xor_sync(~0u, best, step));
  if (threadIdx.x == 0) *out = best;
}
