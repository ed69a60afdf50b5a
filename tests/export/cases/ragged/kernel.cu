// The partial sums have a row for each page.
/* plan
[scratch]
partial = { dtype = "float32", shape = ["out.shape[0]", "x.shape[0] // out.shape[0]", 32] }

[[launch]]
kernel = "running_sum"
grid = ["edges.shape[0] - 1"]
block = [32]
args = ["x", "edges", "partial.shape[1]", "partial", "out"]
*/
__global__ void running_sum(const float* x, const float* edges, int pages, float* partial,
                            float* out) {
  float sum = 0;
  for (int page = 0; page < pages; page++) {
    int place = (blockIdx.x * pages + page) * 32 + threadIdx.x;
    partial[place] = sum += x[place];
  }
  out[blockIdx.x * 32 + threadIdx.x] = sum + edges[blockIdx.x + 1];
}
