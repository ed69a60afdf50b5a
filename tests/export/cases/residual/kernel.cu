/* plan
[[launch]]
kernel = "update"
grid = ["x.shape[0]"]
block = ["x.shape[1]"]
args = ["x", "residual", "out"]
*/
extern "C" __global__ void update(const float* x, float* residual, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = x[i];
  out[i] = (residual[i] += value) * value;
}
