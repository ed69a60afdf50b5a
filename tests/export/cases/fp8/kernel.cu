/* plan
[[launch]]
kernel = "product"
grid = [16]
block = [64]
args = ["x", "self.weight", "self.scale", "out[0]", "out[1]"]
*/
using Fp8 = unsigned char;

__device__ int bits(const Fp8& v) { return (const unsigned char&)v; }

__device__ float value(const Fp8& v) {
  const int exponent = bits(v) >> 3 & 15, mantissa = bits(v) & 7;
  const float size = exponent ? ldexpf(8 + mantissa, exponent - 10) : ldexpf(mantissa, -9);
  return bits(v) & 128 ? -size : size;
}

__global__ void product(const Fp8* x, const Fp8* weight, const float* scale, float* y, Fp8* minus) {
  const int row = blockIdx.x, i = threadIdx.x;
  (unsigned char&)minus[row * 64 + i] = bits(x[row * 64 + i]) ^ 128;
  if (i >= 32) return;
  float sum = 0;
  for (int k = 0; k < 64; k++) sum += value(x[row * 64 + k]) * value(weight[k * 32 + i]);
  y[row * 32 + i] = sum * *scale * *scale;
}
