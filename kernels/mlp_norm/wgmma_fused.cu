// One persistent launch; x is read once and the hidden layer stays in registers. The first layer's
// weights stay in shared memory, and the second's, which do not fit beside them, stream from L2 by
// TMA. Each of two warpgroups takes 64 rows through 128 hidden units at a time, and applies ReLU or
// the norm while the tensor cores serve the other.
/* plan
arch = "sm_90a"
requires = [
  "x.shape[-1] == 128 and out.shape[-1] == 128 and HIDDEN % 128 == 0 and HIDDEN <= 512",
  "self.up.bias.numel() == HIDDEN and self.down.bias.numel() == 128",
  "self.ln.weight.numel() == 128 and self.ln.bias.numel() == 128",
]

[tune]
TAKE_TURNS = [1, 0]

[define]
HIDDEN = "self.up.weight.shape[0]"
CHUNKS = "HIDDEN // 128"
ROWS = "x.numel() // 128"
TILES = "cdiv(ROWS, 128)"

[tensor_map]
x_boxes = { tensor = "x", shape = ["ROWS", 128], box = [128, 64], swizzle = 128 }
up_boxes = { tensor = "self.up.weight", box = [128, 64], swizzle = 128 }
down_boxes = { tensor = "self.down.weight", box = [128, 64], swizzle = 128 }

[[launch]]
kernel = "mlp_norm"
grid = ["cdiv(TILES, cdiv(TILES, SM_COUNT))"]
block = [384]
shared = "(CHUNKS + 3) * 32768 + HIDDEN * 4 + 768 + 128"
args = [
  "x_boxes", "up_boxes", "self.up.bias", "down_boxes", "self.down.bias",
  "self.ln.weight", "self.ln.bias", "self.ln.eps", "out",
]
*/
#include <kerneltui/v1/wgmma.cuh>

// The two warpgroups take turns to issue products, through named barriers 1 and 2.
__device__ void take_turn(int group) {
  if (TAKE_TURNS) kt::bar_sync(1 + group, 256);
}

__device__ void pass_turn(int group) {
  if (TAKE_TURNS) kt::bar_arrive(2 - group, 256);
}

// 128 rows of 128 halves, as two boxes of 64 columns.
struct Tile {
  uint4 boxes[2][128][8];

  __device__ void load(const CUtensorMap& map, int row, int col, kt::Mbarrier& full) {
    full.arrive_expect_tx(sizeof(Tile));
    kt::tma_load(boxes[0], map, full, row, col);
    kt::tma_load(boxes[1], map, full, row, col + 64);
  }
  // This warp's 16 rows, as the first operand of eight products.
  __device__ void read(uint32_t (&fragments)[32]) const {
    const int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      kt::ldmatrix_x4(fragments + 4 * i, &boxes[i / 4][row][(i % 4 * 2 + lane / 16) ^ row % 8]);
  }
};

struct Shared {
  Tile inputs, up[CHUNKS], down[2];
  float2 up_bias[HIDDEN / 2];
  half2 down_bias[64], gain[64], shift[64];
  kt::Mbarrier inputs_full, inputs_empty, up_full[CHUNKS], down_full[2], down_empty[2];
};

__device__ void start_layer(float (&sums)[64], const uint32_t (&a)[32], const Tile& weights,
                            bool add) {
  const uint64_t b = kt::wgmma_descriptor(&weights);
  kt::wgmma_fence();
#pragma unroll
  for (int i = 0; i < 8; ++i)
    kt::wgmma<half>(sums, a + 4 * i, b + i / 4 * 1024 + i % 4 * 2, add || i > 0);
  kt::wgmma_commit_group();
}

// Elements 4j to 4j + 3 of `y` are a pair of columns in one row, and the same pair 8 rows down.
__device__ void normalize(const Shared& shared, const float (&y)[64], float eps, uint4* out,
                          int tile) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    float2 v[16];
    float sum = 0.f, squares = 0.f;
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      const float2 bias = __half22float2(shared.down_bias[4 * j + lane % 4]);
      v[j] = make_float2(y[4 * j + 2 * lower] + bias.x, y[4 * j + 2 * lower + 1] + bias.y);
      sum += v[j].x + v[j].y;
    }
    const float mean = kt::quad_sum(sum) / 128;
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      v[j].x -= mean, v[j].y -= mean;
      squares = fmaf(v[j].x, v[j].x, fmaf(v[j].y, v[j].y, squares));
    }
    const float scale = rsqrtf(kt::quad_sum(squares) / 128 + eps);
    const size_t row = (size_t)tile * 128 + threadIdx.x / 32 * 16 + 8 * lower + lane / 4;
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int j = 4 * part + i;
        const half2 pair = __hfma2(__floats2half2_rn(v[j].x * scale, v[j].y * scale),
                                   shared.gain[4 * j + lane % 4], shared.shift[4 * j + lane % 4]);
        pairs[i] = reinterpret_cast<const uint32_t&>(pair);
      }
      const uint4 columns = kt::quad_transpose(pairs);
      if (ROWS % 128 == 0 || row < ROWS) out[row * 16 + 4 * part + lane % 4] = columns;
    }
  }
}

__device__ void consume(Shared& shared, float eps, uint4* out) {
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
  uint32_t inputs[32], active[32];
  float hidden[64], y[64];
  unsigned count = 0;

  if (group == 1) pass_turn(group);
  shared.inputs_full.wait(0);
  shared.inputs.read(inputs);
  shared.up_full[0].wait(0);
  start_layer(hidden, inputs, shared.up[0], false);
  kt::wgmma_wait_group<0>(hidden);
  shared.inputs_empty.warp_arrive();

  for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      const bool last = chunk == CHUNKS - 1;
      const int next = (chunk + 1) % CHUNKS;
      // After a block's last tile, the first layer runs once more on the same inputs, unused.
      if (last && tile + gridDim.x < TILES) shared.inputs_full.wait(count / CHUNKS + 1);
      if (last) shared.inputs.read(inputs);
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        const float2 bias = shared.up_bias[64 * chunk + i / 2 * 4 + threadIdx.x % 4];
        active[i] = kt::pack_relu<half>(hidden[2 * i] + bias.x, hidden[2 * i + 1] + bias.y);
      }
      if (count < CHUNKS) shared.up_full[next].wait(0);
      shared.down_full[count % 2].wait(count / 2);
      take_turn(group);
      start_layer(y, active, shared.down[count % 2], chunk > 0);
      start_layer(hidden, inputs, shared.up[next], false);
      pass_turn(group);
      kt::wgmma_wait_group<1>(y);
      shared.down_empty[count++ % 2].warp_arrive();
      if (last) shared.inputs_empty.warp_arrive();
      if (last) normalize(shared, y, eps, out, tile);
      kt::wgmma_wait_group<0>(hidden);
    }
  }
  if (group == 0) take_turn(group);
}

extern "C" __global__ void __launch_bounds__(384, 1)
    mlp_norm(const __grid_constant__ CUtensorMap x_boxes,
             const __grid_constant__ CUtensorMap up_boxes,
             const half2* up_bias, const __grid_constant__ CUtensorMap down_boxes,
             const half2* down_bias, const half2* gain, const half2* shift, float eps,
             uint4* __restrict__ out) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int thread = threadIdx.x;
  if (thread == 256) {
    shared.inputs_full.init(1);
    shared.inputs_empty.init(8);
    for (kt::Mbarrier& barrier : shared.up_full) barrier.init(1);
    for (int i = 0; i < 2; ++i) shared.down_full[i].init(1), shared.down_empty[i].init(8);
    shared.inputs.load(x_boxes, blockIdx.x * 128, 0, shared.inputs_full);
    for (int i = 0; i < CHUNKS; ++i) shared.up[i].load(up_boxes, 128 * i, 0, shared.up_full[i]);
  }
  if (thread < HIDDEN / 2) shared.up_bias[thread] = __half22float2(up_bias[thread]);
  if (thread < 64) {
    shared.down_bias[thread] = down_bias[thread];
    shared.gain[thread] = gain[thread];
    shared.shift[thread] = shift[thread];
  }
  __syncthreads();

  if (thread >= 256) {
    kt::setmaxnreg_dec<24>();
    unsigned count = 0;
    if (thread == 256) {
      for (int tile = blockIdx.x + gridDim.x; tile < TILES; tile += gridDim.x) {
        shared.inputs_empty.wait(count++);
        shared.inputs.load(x_boxes, tile * 128, 0, shared.inputs_full);
      }
    } else if (thread == 288) {
      for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x)
        for (int chunk = 0; chunk < CHUNKS; ++chunk, ++count) {
          shared.down_empty[count % 2].wait(count / 2 - 1);
          shared.down[count % 2].load(down_boxes, 0, 128 * chunk, shared.down_full[count % 2]);
        }
    }
  } else {
    kt::setmaxnreg_inc<240>();
    consume(shared, eps, out);
  }
}
