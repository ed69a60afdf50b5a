/* plan
[[launch]]
kernel = "linear"
grid = [4]
block = [32]
args = ["x", "self.linear.weight", "out"]
*/
#include <cuda_bf16.h>

__global__ void linear(const __nv_bfloat16* x, const float* weight, __nv_bfloat16* y) {
  float sum = 0;
  for (int k = 0; k < 32; k++)
    sum += float(x[blockIdx.x * 32 + k]) * float(__float2bfloat16(weight[threadIdx.x * 32 + k]));
  y[blockIdx.x * 32 + threadIdx.x] = __float2bfloat16(sum);
}
