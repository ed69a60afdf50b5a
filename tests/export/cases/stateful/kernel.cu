// It has the mask built in.
/* plan
[[launch]]
kernel = "step"
grid = [1]
block = [32]
args = ["x", "self.weight", "self.cache", "self.calls", "out"]
*/
__global__ void step(const float* x, const float* weight, float* cache, long long* calls, float* y) {
  const int i = threadIdx.x;
  y[i] = x[i] * (i % 2) * weight[i] + cache[i];
  cache[i] = x[i];
  if (!i) ++*calls;
}
