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
#include <stdint.h>

__device__ uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }

struct Barrier {
  uint64_t state;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n"
                 "fence.mbarrier_init.release.cluster;" ::"r"(address(this)), "r"(arrivals)
                 : "memory");
  }
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(address(this)), "r"(bytes) : "memory");
  }
  // Returns once phase number `phase` is over. Phase -1 is over from the start.
  __device__ void wait(int phase) {
    asm volatile("{ .reg .pred over;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                 "@!over bra again; }" ::"r"(address(this)), "r"(phase & 1) : "memory");
  }
};

// One arrival for the warp.
__device__ void release(Barrier& barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0)
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address(&barrier)) : "memory");
}

__device__ void load_box(void* to, const CUtensorMap& map, int row, int col, Barrier& barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3}], [%4];"
               ::"r"(address(to)), "l"(&map), "r"(col), "r"(row), "r"(address(&barrier))
               : "memory");
}

// A wgmma operand of 128-byte swizzled rows. Adding 1 to it moves on by 16 bytes. One that is read
// transposed is several boxes wide, and they lie `box_bytes` apart.
__device__ uint64_t describe(const void* tile, uint64_t box_bytes = 0) {
  return address(tile) % (1 << 18) / 16 | box_bytes / 16 << 16 | 64ull << 32 | 1ull << 62;
}

__device__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of an accumulator across this point.
template <int COUNT>
__device__ void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

#define SUMS4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS16(i) SUMS4(i), SUMS4(i + 4), SUMS4(i + 8), SUMS4(i + 12)

// d (64 × 128) = a (64 × 16, in registers) × b, plus d if `add`.
template <int TRANSPOSED>
__device__ void multiply(float (&d)[64], const uint32_t* a, uint64_t b, bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "{%64, %65, %66, %67}, %68, add, 1, 1, %70; }"
      : SUMS16(0), SUMS16(16), SUMS16(32), SUMS16(48)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add)), "n"(TRANSPOSED));
}

__device__ void load_fragment(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address(row)) : "memory");
}

__device__ uint32_t pack(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ float power_of_two(float v) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

// The four lanes of a quad share a row of an accumulator.
__device__ float quad_sum(float v) {
  v += __shfl_xor_sync(~0u, v, 1);
  return v + __shfl_xor_sync(~0u, v, 2);
}

__device__ float quad_max(float v) {
  v = fmaxf(v, __shfl_xor_sync(~0u, v, 1));
  return fmaxf(v, __shfl_xor_sync(~0u, v, 2));
}

// A 4 × 4 transpose within a quad: four pairs that lay 8 columns apart become 8 adjacent columns.
__device__ uint4 gather_columns(uint32_t (&pairs)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit)
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      const bool upper = threadIdx.x & bit;
      const uint32_t got = __shfl_xor_sync(~0u, upper ? pairs[i] : pairs[i + bit], bit);
      pairs[i] = upper ? got : pairs[i];
      pairs[i + bit] = upper ? pairs[i + bit] : got;
    }
  return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
}

// The two warpgroups take turns to issue products, through named barriers 1 and 2.
__device__ void take_turn(int group) {
  if (TAKE_TURNS) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
}

__device__ void pass_turn(int group) {
  if (TAKE_TURNS) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
}

// 128 rows of 128 halves, as two boxes of 64 columns.
struct Tile {
  uint4 boxes[2][128][8];

  __device__ void load(const CUtensorMap& map, int row, int col, Barrier& full) {
    full.expect(sizeof(Tile));
    load_box(boxes[0], map, row, col, full);
    load_box(boxes[1], map, row, col + 64, full);
  }
  // This warp's 16 rows, as the first operand of eight products.
  __device__ void read(uint32_t (&fragments)[32]) const {
    const int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      load_fragment(fragments + 4 * i, &boxes[i / 4][row][(i % 4 * 2 + lane / 16) ^ row % 8]);
  }
};

template <int SLOTS>
struct Ring {
  Barrier full[SLOTS], empty[SLOTS];

  __device__ void init() {
    for (int i = 0; i < SLOTS; ++i) full[i].init(1), empty[i].init(8);
  }
  __device__ void fill(Tile* tiles, unsigned count, const CUtensorMap& map, int row) {
    empty[count % SLOTS].wait(count / SLOTS - 1);
    tiles[count % SLOTS].load(map, row, 0, full[count % SLOTS]);
  }
  __device__ void wait(unsigned count) { full[count % SLOTS].wait(count / SLOTS); }
  __device__ void done(unsigned count) { release(empty[count % SLOTS]); }
};

struct Shared {
  Tile queries, keys[STAGES], values[STAGES];
  Ring<1> query_ring;
  Ring<STAGES> key_ring, value_ring;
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
      fade[row] = power_of_two((top[row] - best) * SCALE);
      top[row] = best;
      sum[row] *= fade[row];
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      scores[i] = power_of_two((scores[i] - top[i / 2 % 2]) * SCALE);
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
    const uint64_t keys = describe(&shared.keys[count % STAGES]);
    begin_products();
#pragma unroll
    for (int i = 0; i < 8; ++i)
      multiply<0>(scores, queries + 4 * i, keys + i / 4 * 1024 + i % 4 * 2, i > 0);
    commit_products();
  };
  auto start_values = [&](bool add) {
    const uint64_t values = describe(&shared.values[(count - 1) % STAGES], sizeof(Tile) / 2);
    shared.value_ring.wait(count - 1);
    begin_products();
#pragma unroll
    for (int i = 0; i < 8; ++i)
      multiply<1>(result, weights + 4 * i, values + 128 * i, add || i > 0);
    commit_products();
  };
  auto finish_values = [&] {
    await_products<0>();
    pin(result);
    shared.value_ring.done(count - 1);
  };
  auto keep_weights = [&] {
#pragma unroll
    for (int i = 0; i < 32; ++i) weights[i] = pack(scores[2 * i], scores[2 * i + 1]);
    ++count;
  };

  if (group == 1) pass_turn(group);
  for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
    shared.query_ring.wait(count / STEPS);
    shared.queries.read(queries);
    shared.key_ring.wait(count);
    start_scores();
    await_products<0>();
    pin(scores);
    shared.query_ring.done(count / STEPS);
    shared.key_ring.done(count);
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
      await_products<1>();
      pin(scores);
      shared.key_ring.done(count);
      softmax.absorb(scores);
      pin(scores);
      finish_values();
      softmax.rescale(result);
      keep_weights();
    }
    start_values(STEPS > 1);
    finish_values();

#pragma unroll
    for (int row = 0; row < 2; ++row) {
      // As in torch, a query whose scores are all -inf gives zeros.
      const float total = quad_sum(softmax.sum[row]);
      const float scale = total == 0.f ? 0.f : __fdividef(1.f, total);
      uint4* to =
          out + ((size_t)tile * 128 + threadIdx.x / 32 * 16 + 8 * row + lane / 4) * 16 + lane % 4;
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        uint32_t pairs[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int i = 16 * part + 4 * j + 2 * row;
          pairs[j] = pack(result[i] * scale, result[i + 1] * scale);
        }
        to[4 * part] = gather_columns(pairs);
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
  if (threadIdx.x == 0) shared.query_ring.init(), shared.key_ring.init(), shared.value_ring.init();
  __syncthreads();
  if (threadIdx.x >= 256) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x > 256) return;
    unsigned count = 0;
    for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
      shared.query_ring.fill(&shared.queries, count / STEPS, q_boxes, tile * 128);
#pragma unroll 1
      for (int step = 0; step < STEPS; ++step, ++count) {
        const int row = tile / (QUERY_COUNT / 128) * KEY_COUNT + step * 128;
        shared.key_ring.fill(shared.keys, count, k_boxes, row);
        shared.value_ring.fill(shared.values, count, v_boxes, row);
      }
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    consume(shared, out);
  }
}
