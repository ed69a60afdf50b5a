/* plan
[[launch]]
kernel = "slope"
grid = [1]
block = [32]
args = ["x", "self.weight", "out"]
*/
__global__ void slope(const float* x, const float* weight, float* y) {
  y[threadIdx.x] = 2 * x[threadIdx.x] * weight[threadIdx.x];
}
