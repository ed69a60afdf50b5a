// One launch. A cluster runs all the steps of a sequence, with both layers' weights in its
// registers. Each new state is stored straight into every block's shared memory, where an mbarrier
// counts the bytes; while they travel, the next step's input is projected.
// The defaults take 168 registers, so three blocks share an SM and 32 clusters run at once.
/* plan
arch = "sm_90"
requires = [
  "x.dim() == 3 and x.shape[2] == WIDTH and h.numel() == x.shape[1] * WIDTH",
  "WIDTH % (4 * LANES) == 0 and WIDTH % (CLUSTER * ROWS) == 0 and WIDTH <= 256",
  "ROWS <= LANES",
  "THREADS % 32 == 0 and THREADS <= 1024",
  "WEIGHTS_EACH <= 128 and (WEIGHTS_EACH + 32) * THREADS <= 65536",
]

[tune]
CLUSTER = [8, 4]
LANES = [32, 16, 8]
ROWS = [8, 4, 2]

[define]
WIDTH = "out.shape[-1]"
THREADS = "WIDTH // (CLUSTER * ROWS) * LANES"
WEIGHTS_EACH = "2 * ROWS * WIDTH // LANES"

[[launch]]
kernel = "rnn"
grid = ["x.shape[1] * CLUSTER"]
block = ["THREADS"]
args = ["x", "h", "self.input.weight", "self.input.bias", "self.hidden.weight", "out", "x.shape[0]"]
*/
#include <kerneltui/v1/tma.cuh>

constexpr int ROW_VECTORS = WIDTH / 4, VECTORS = ROW_VECTORS / LANES;
constexpr int CHUNK = 16;  // steps of x that are fetched together

__device__ uint32_t in_block(uint32_t address, int block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

// Unlike Mbarrier::wait, it acquires what other blocks of the cluster wrote.
__device__ void wait_for(const kt::Mbarrier* barrier, int parity) {
  asm volatile("{ .reg .pred done;\n"
               "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra again; }" ::"r"(kt::shared_address(barrier)), "r"(parity) : "memory");
}

__device__ void send(uint32_t to, uint32_t barrier, float value) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];"
               ::"r"(to), "r"(barrier), "f"(value) : "memory");
}

__device__ void add_products(float (&sums)[ROWS], const float4 (&weights)[VECTORS][ROWS],
                             const float4* vector) {
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    const float4 b = vector[v * LANES];
#pragma unroll
    for (int s = 0; s < ROWS; ++s) {
      const float4 a = weights[v][s];
      sums[s] = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sums[s]))));
    }
  }
}

// LANES lanes share ROWS rows. A lane's slot s holds row s ^ mine, so each exchange halves the
// slots with no selecting, and slot 0 ends as the whole sum of row `mine`.
__device__ float sum_across_lanes(float (&sums)[ROWS]) {
#pragma unroll
  for (int d = ROWS / 2; d; d /= 2)
#pragma unroll
    for (int s = 0; s < d; ++s) sums[s] += __shfl_xor_sync(~0u, sums[s + d], d);
#pragma unroll
  for (int d = ROWS; d < LANES; d *= 2) sums[0] += __shfl_xor_sync(~0u, sums[0], d);
  return sums[0];
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREADS, 1)
    rnn(const float4* __restrict__ x, const float4* __restrict__ h,
        const float4* __restrict__ input_weight, const float* __restrict__ input_bias,
        const float4* __restrict__ hidden_weight, float* __restrict__ out, int steps) {
  // Two states are enough: no block can send the one after next until every warp has sent the next.
  __shared__ float4 states[2][ROW_VECTORS], inputs[2 * CHUNK][ROW_VECTORS];
  __shared__ kt::Mbarrier arrived[2];
  const int sequence = blockIdx.x / CLUSTER, lane = threadIdx.x % LANES;
  const int first_row = blockIdx.x % CLUSTER * (WIDTH / CLUSTER) + threadIdx.x / LANES * ROWS;
  const int row = first_row + lane % ROWS;
  const size_t sequences = gridDim.x / CLUSTER;
  out += (size_t)sequence * WIDTH + row;

  if (threadIdx.x < 2) arrived[threadIdx.x].init(1);
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed;");

  auto fetch_chunk = [&](uint32_t first) {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < CHUNK * ROW_VECTORS; i += THREADS) {
      const uint32_t t = first + i / ROW_VECTORS, v = i % ROW_VECTORS;
      if (t < steps)
        kt::cp_async(&inputs[t % (2 * CHUNK)][v], x + (t * sequences + sequence) * ROW_VECTORS + v);
    }
  };
  fetch_chunk(0);

  float4 from_input[VECTORS][ROWS], from_state[VECTORS][ROWS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v)
#pragma unroll
    for (int s = 0; s < ROWS; ++s) {
      from_input[v][s] = input_weight[(row ^ s) * ROW_VECTORS + v * LANES + lane];
      from_state[v][s] = hidden_weight[(row ^ s) * ROW_VECTORS + v * LANES + lane];
    }
  const float bias = input_bias && lane < ROWS ? input_bias[row] : 0.f;
  for (int v = threadIdx.x; v < ROW_VECTORS; v += THREADS)
    states[0][v] = h[(size_t)sequence * ROW_VECTORS + v];
  asm volatile("barrier.cluster.wait;" ::: "memory");

  // The lanes that end with the same row share the sending of it to the blocks.
  constexpr int MESSAGES = ROWS * CLUSTER, MESSAGES_EACH = (MESSAGES + LANES - 1) / LANES;
  uint32_t their_states[MESSAGES_EACH], their_barriers[MESSAGES_EACH];
#pragma unroll
  for (int m = 0; m < MESSAGES_EACH; ++m) {
    const int block = (m * LANES + lane) / ROWS % CLUSTER;
    their_states[m] = in_block(kt::shared_address(states) + 4 * row, block);
    their_barriers[m] = in_block(kt::shared_address(arrived), block);
  }

  auto step = [&](uint32_t t, int now) {
    const int next = 1 - now;
    const bool is_last = t + 1 == steps;
    if (threadIdx.x == 0 && !is_last) arrived[next].arrive_expect_tx(4 * WIDTH);

    float sums[ROWS] = {bias};
    add_products(sums, from_input, inputs[t % (2 * CHUNK)] + lane);
    // Always 0, but it needs the sums, so the compiler cannot put their products after the wait.
    uint32_t projected = uint32_t(steps) >> 31;
#pragma unroll
    for (float sum : sums) projected &= __float_as_uint(sum);
    wait_for(arrived + now, (t - 1) / 2 % 2 + projected);  // a new barrier counts as past phase 1
    add_products(sums, from_state, states[now] + lane);
    const float state = tanhf(sum_across_lanes(sums));

#pragma unroll
    for (int m = 0; m < MESSAGES_EACH; ++m)
      if (m * LANES + lane < MESSAGES && !is_last)
        send(their_states[m] + next * 4 * WIDTH, their_barriers[m] + next * 8, state);
    if (lane < ROWS) *out = state;
    out += sequences * WIDTH;
  };

#pragma unroll 1
  for (uint32_t t = 0; t < steps; t += 2) {
    if (t % CHUNK == 0) {
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      fetch_chunk(t + CHUNK);
    }
    step(t, 0);
    if (t + 1 < steps) step(t + 1, 1);
  }
}
