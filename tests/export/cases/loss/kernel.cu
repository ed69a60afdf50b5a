/* plan
launch = [{ kernel = "pick", grid = 1, block = 32, args = ["scores", "labels", "out"] }]
*/
__global__ void pick(const float* scores, const long long* labels, float* out) {
  out[threadIdx.x] = -scores[threadIdx.x * 8 + (labels[threadIdx.x] & 7)];
}
