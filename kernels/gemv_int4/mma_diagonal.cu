// Tensor cores as sixteen separate dot products. The rows of A are eight groups of a weight row and
// of the next, the columns of B are the same groups of x, and only the diagonals are kept. So the
// weights are read just as they are stored, and a thread's 32 activations stay in its registers.
// Each thread copies its own weights through a ring in shared memory, which needs no barrier.
/* plan
arch = "sm_80"
requires = [
  "x.numel() == COLS and self.packed.shape[1] * 2 == COLS",
  "self.scales.shape[1] * 128 == COLS",
  "COLS % 1024 == 0 and COLS <= 32768",
  "out.numel() % 2 == 0",
  "SHARED_BYTES <= SHARED_MAX",
]

[tune]
BLOCKS_PER_SM = [8, 4, 2, 6, 12]
STAGES = [4, 2, 3, 6]
EVICT_FIRST = [1, 0]

[define]
COLS = "x.shape[-1]"
PAIRS = "out.numel() // 2"
BLOCKS = "min(PAIRS, BLOCKS_PER_SM * SM_COUNT)"
MOST_ROWS = "2 * cdiv(PAIRS, BLOCKS)"
SHARED_BYTES = "STAGES * COLS + MOST_ROWS * (COLS // 128) * 6"

[[launch]]
kernel = "gemv"
grid = ["BLOCKS"]
block = ["COLS // 32"]
shared = "SHARED_BYTES"
args = ["x", "self.packed", "self.scales", "out"]
*/
#include <kerneltui/v1/vec.cuh>

using kt::bf16;
constexpr int THREADS = COLS / 32, GROUPS = COLS / 128;

// Weights are widened to 1/1024 of their value, so that a group's 128 products cannot overflow
// before they meet their scale. These pairs of bfloat16 are 2^123, 2^119 and -8 / 1024.
constexpr uint32_t LOW_FACTOR = 0x7d007d00, HIGH_FACTOR = 0x7b007b00, OFFSET = 0xbc00bc00;

struct alignas(16) Words { uint32_t at[4]; };

struct Shared {
  Words ring[STAGES * 2 * THREADS];
  float dots[MOST_ROWS * GROUPS];
  bf16 scales[MOST_ROWS * GROUPS];
};
static_assert(sizeof(Shared) == SHARED_BYTES);

__device__ void copy_async(void* to, const void* from) {
  if (EVICT_FIRST) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
                 ::"r"(kt::shared_address(to)), "l"(from), "l"(policy) : "memory");
  } else {
    kt::cp_async(to, from);
  }
}

// Nibbles i and i + 4 of a word, as two bfloat16 weights. A lone low byte is that many 2^-133.
__device__ uint32_t widen(uint32_t word, int i) {
  uint32_t pair = word >> i / 2 * 8 & (i % 2 ? 0x00f000f0 : 0x000f000f);
  asm("fma.rn.bf16x2 %0, %0, %1, %2;"
      : "+r"(pair) : "r"(i % 2 ? HIGH_FACTOR : LOW_FACTOR), "r"(OFFSET));
  return pair;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    gemv(const Words* __restrict__ x, const Words* __restrict__ packed,
         const bf16* __restrict__ scales, bf16* __restrict__ out) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  constexpr int FEWEST = PAIRS / BLOCKS, LONGER = PAIRS % BLOCKS;
  const int pairs = FEWEST + (blockIdx.x < LONGER);
  const size_t first_row = 2 * (blockIdx.x * FEWEST + min(int(blockIdx.x), LONGER));
  packed += first_row * THREADS + threadIdx.x;

  auto fetch = [&](int pair, int slot) {
    if (pair < pairs) {
      copy_async(&shared.ring[slot], packed + 2 * pair * THREADS);
      copy_async(&shared.ring[slot + THREADS], packed + (2 * pair + 1) * THREADS);
    }
    kt::cp_async_commit_group();
  };

  Words own_x[4];
#pragma unroll
  for (int w = 0; w < 4; ++w) own_x[w] = x[4 * threadIdx.x + w];
#pragma unroll 1
  for (int i = 8 * threadIdx.x; i < 2 * pairs * GROUPS; i += 8 * THREADS)
    copy_async(shared.scales + i, scales + first_row * GROUPS + i);
#pragma unroll 1  // or the compiler moves the first use of x, and so its latency, ahead of these
  for (int stage = 0; stage < STAGES; ++stage) fetch(stage, stage * 2 * THREADS + threadIdx.x);

  // x is paired as `widen` pairs the weights.
  uint2 b[4][2];
#pragma unroll
  for (int w = 0; w < 4; ++w)
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t low = own_x[w].at[half], high = own_x[w].at[half + 2];
      b[w][half] = {__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)};
    }

  // Lanes 4g to 4g + 3 hold row g of the result, two columns each.
  const int group = threadIdx.x / 4;
  const bool on_diagonal = threadIdx.x % 4 == group % 8 / 2;
  // The slot differs by thread. CUDA 13.0 makes an illegal copy from a stage that a warp shares.
#pragma unroll 1
  for (int pair = 0, slot = threadIdx.x; pair < pairs; ++pair) {
    kt::cp_async_wait_group<STAGES - 1>();
    const Words upper = shared.ring[slot], lower = shared.ring[slot + THREADS];
    fetch(pair + STAGES, slot);
    slot = slot < (STAGES - 1) * 2 * THREADS ? slot + 2 * THREADS : threadIdx.x;
    float d[2][4] = {};
#pragma unroll
    for (int w = 0; w < 4; ++w)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t a[] = {widen(upper.at[w], 2 * half), widen(lower.at[w], 2 * half),
                              widen(upper.at[w], 2 * half + 1), widen(lower.at[w], 2 * half + 1)};
        kt::mma_sync<bf16>(d[half], a, &b[w][half].x);
      }
    if (on_diagonal) {
      float* dots = shared.dots + 2 * pair * GROUPS + group;
      dots[0] = group % 2 ? d[0][1] + d[1][1] : d[0][0] + d[1][0];
      dots[GROUPS] = group % 2 ? d[0][3] + d[1][3] : d[0][2] + d[1][2];
    }
  }
  __syncthreads();

  // Four lanes scale and add up a row's groups.
#pragma unroll 1
  for (int top = 0; top < 2 * pairs; top += THREADS / 4) {
    const int row = top + threadIdx.x / 4;
    float sum = 0.f;
    if (row < 2 * pairs) {
#pragma unroll
      for (int i = 0; i < GROUPS; i += 8) {
        const int at = row * GROUPS + (i + 8 * row) % GROUPS + threadIdx.x % 4 * 2;  // other banks
        const float2 dot = *reinterpret_cast<const float2*>(shared.dots + at);
        const auto scale = *reinterpret_cast<const __nv_bfloat162*>(shared.scales + at);
        sum = fmaf(dot.x, __low2float(scale), fmaf(dot.y, __high2float(scale), sum));
      }
    }
    sum += __shfl_xor_sync(~0u, sum, 1);
    sum += __shfl_xor_sync(~0u, sum, 2);
    if (row < 2 * pairs && threadIdx.x % 4 == 0) out[first_row + row] = bf16(1024 * sum);
  }
}
