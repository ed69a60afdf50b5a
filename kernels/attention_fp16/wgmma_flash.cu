// Flash attention with persistent blocks of 128 queries. One thread feeds rings of 128 keys and
// values by TMA. Each of two warpgroups keeps 64 queries in registers, and works out the softmax of
// one tile of scores while the tensor cores apply the previous one to its values, or serve the
// other group.
/* plan
arch = "sm_90a"
requires = [
  "Q.shape[-1] == 128 and K.shape[-1] == 128 and V.numel() == K.numel()",
  "QUERY_COUNT % 128 == 0 and KEY_COUNT % 128 == 0",
  "K.numel() // KEY_COUNT == Q.numel() // QUERY_COUNT",
]

[tune]
STAGES = [3, 2]
TAKE_TURNS = [1, 0]
SKIP_RESCALE = [1, 0]

[define]
QUERY_COUNT = "Q.shape[-2]"
KEY_COUNT = "K.shape[-2]"
TILES = "Q.numel() // (128 * 128)"

[tensor_map]
q_boxes = { tensor = "Q", shape = ["Q.numel() // 128", 128], box = [128, 64], swizzle = 128 }
k_boxes = { tensor = "K", shape = ["K.numel() // 128", 128], box = [128, 64], swizzle = 128 }
v_boxes = { tensor = "V", shape = ["V.numel() // 128", 128], box = [128, 64], swizzle = 128 }

[[launch]]
kernel = "attend"
grid = ["min(TILES, SM_COUNT)"]
block = [384]
shared = "(1 + 2 * STAGES) * 32768 + 128"
args = ["q_boxes", "k_boxes", "v_boxes", "out"]
*/
#include <cfloat>
#include <kerneltui/v1/wgmma.cuh>

__device__ float quad_max(float v) {
  return kt::quad_reduce(v, [](float a, float b) { return fmaxf(a, b); });
}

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

  __device__ void load(const CUtensorMap& map, int row, kt::Mbarrier& full) {
    kt::tma_load(boxes[0], map, full, row, 0);
    kt::tma_load(boxes[1], map, full, row, 64);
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
  Tile queries, keys[STAGES], values[STAGES];
  kt::Pipeline<1> query_ring;
  kt::Pipeline<STAGES> key_ring, value_ring;
};

constexpr int STEPS = KEY_COUNT / 128;
constexpr float SCALE = 0.08838834764831845f * 1.4426950408889634f;  // log2(e) / sqrt(128)

// The running softmax of a thread's two rows. Element i of an accumulator is in row i / 2 % 2.
struct Softmax {
  float top[2] = {-FLT_MAX, -FLT_MAX}, sum[2] = {}, fade[2];

  // Scores become weights. The maximum is subtracted before scaling, which is exact for any size.
  __device__ void absorb(float (&scores)[64]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float even = top[row], odd = top[row];
#pragma unroll
      for (int i = 2 * row; i < 64; i += 4) {
        even = fmaxf(even, scores[i]);
        odd = fmaxf(odd, scores[i + 1]);
      }
      const float best = quad_max(fmaxf(even, odd));
      fade[row] = kt::ex2((top[row] - best) * SCALE);
      top[row] = best;
      sum[row] *= fade[row];
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      scores[i] = kt::ex2((scores[i] - top[i / 2 % 2]) * SCALE);
      sum[i / 2 % 2] += scores[i];
    }
  }
  __device__ void rescale(float (&result)[64]) const {
    if (SKIP_RESCALE && __all_sync(~0u, fade[0] == 1.f && fade[1] == 1.f)) return;
#pragma unroll
    for (int i = 0; i < 64; ++i) result[i] *= fade[i / 2 % 2];
  }
};

__device__ void consume(Shared& shared, uint4* out) {
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), lane = threadIdx.x % 32;
  uint32_t queries[32], weights[32];
  float scores[64], result[64];
  unsigned count = 0;

  auto start_scores = [&] {
    const uint64_t keys = kt::wgmma_descriptor(&shared.keys[count % STAGES]);
    kt::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 8; ++i)
      kt::wgmma<half>(scores, queries + 4 * i, keys + i / 4 * 1024 + i % 4 * 2, i > 0);
    kt::wgmma_commit_group();
  };
  auto start_values = [&](bool add) {
    const uint64_t values =
        kt::wgmma_descriptor(&shared.values[(count - 1) % STAGES], sizeof(Tile) / 2);
    shared.value_ring.wait(count - 1);
    kt::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 8; ++i)
      kt::wgmma<half, true>(result, weights + 4 * i, values + 128 * i, add || i > 0);
    kt::wgmma_commit_group();
  };
  auto finish_values = [&] {
    kt::wgmma_wait_group<0>(result);
    shared.value_ring.release(count - 1);
  };
  auto keep_weights = [&] {
#pragma unroll
    for (int i = 0; i < 32; ++i) weights[i] = kt::pack<half>(scores[2 * i], scores[2 * i + 1]);
    ++count;
  };

  if (group == 1) pass_turn(group);
  for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
    shared.query_ring.wait(count / STEPS);
    shared.queries.read(queries);
    shared.key_ring.wait(count);
    start_scores();
    kt::wgmma_wait_group<0>(scores);
    shared.query_ring.release(count / STEPS);
    shared.key_ring.release(count);
    Softmax softmax;
    softmax.absorb(scores);
    keep_weights();

#pragma unroll 1
    for (int step = 1; step < STEPS; ++step) {
      shared.key_ring.wait(count);
      take_turn(group);
      start_scores();
      start_values(step > 1);
      pass_turn(group);
      kt::wgmma_wait_group<1>(scores);
      shared.key_ring.release(count);
      softmax.absorb(scores);
      kt::wgmma_fence_operands(scores);
      finish_values();
      softmax.rescale(result);
      keep_weights();
    }
    start_values(STEPS > 1);
    finish_values();

#pragma unroll
    for (int row = 0; row < 2; ++row) {
      // As in torch, a query whose scores are all -inf gives zeros.
      const float total = kt::quad_sum(softmax.sum[row]);
      const float scale = total == 0.f ? 0.f : __fdividef(1.f, total);
      uint4* to =
          out + ((size_t)tile * 128 + threadIdx.x / 32 * 16 + 8 * row + lane / 4) * 16 + lane % 4;
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        uint32_t pairs[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int i = 16 * part + 4 * j + 2 * row;
          pairs[j] = kt::pack<half>(result[i] * scale, result[i + 1] * scale);
        }
        to[4 * part] = kt::quad_transpose(pairs);
      }
    }
  }
  if (group == 0) take_turn(group);
}

extern "C" __global__ void __launch_bounds__(384, 1)
    attend(const __grid_constant__ CUtensorMap q_boxes, const __grid_constant__ CUtensorMap k_boxes,
           const __grid_constant__ CUtensorMap v_boxes, uint4* __restrict__ out) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x == 0)
    shared.query_ring.init(8), shared.key_ring.init(8), shared.value_ring.init(8);
  __syncthreads();
  if (threadIdx.x >= 256) {
    kt::setmaxnreg_dec<24>();
    if (threadIdx.x > 256) return;
    unsigned count = 0;
    for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
      shared.queries.load(q_boxes, tile * 128,
                          shared.query_ring.acquire(count / STEPS, sizeof(Tile)));
#pragma unroll 1
      for (int step = 0; step < STEPS; ++step, ++count) {
        const int row = tile / (QUERY_COUNT / 128) * KEY_COUNT + step * 128;
        shared.keys[count % STAGES].load(
            k_boxes, row, shared.key_ring.acquire(count, sizeof(Tile)));
        shared.values[count % STAGES].load(
            v_boxes, row, shared.value_ring.acquire(count, sizeof(Tile)));
      }
    }
  } else {
    kt::setmaxnreg_inc<240>();
    consume(shared, out);
  }
}
