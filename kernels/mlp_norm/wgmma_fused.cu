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
#include <cuda_fp16.h>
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

// A wgmma operand of 128-byte swizzled rows. Adding 1 to it moves on by 16 bytes.
__device__ uint64_t describe(const void* tile) {
  return address(tile) % (1 << 18) / 16 | 64ull << 32 | 1ull << 62;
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
__device__ void multiply(float (&d)[64], const uint32_t* a, uint64_t b, bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "{%64, %65, %66, %67}, %68, add, 1, 1, 0; }"
      : SUMS16(0), SUMS16(16), SUMS16(32), SUMS16(48)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add)));
}

__device__ void load_fragment(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address(row)) : "memory");
}

__device__ uint32_t pack_relu(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// The four lanes of a quad share a row of an accumulator.
__device__ float quad_sum(float v) {
  v += __shfl_xor_sync(~0u, v, 1);
  return v + __shfl_xor_sync(~0u, v, 2);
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

struct Shared {
  Tile inputs, up[CHUNKS], down[2];
  float2 up_bias[HIDDEN / 2];
  half2 down_bias[64], gain[64], shift[64];
  Barrier inputs_full, inputs_empty, up_full[CHUNKS], down_full[2], down_empty[2];
};

__device__ void start_layer(float (&sums)[64], const uint32_t (&a)[32], const Tile& weights,
                            bool add) {
  const uint64_t b = describe(&weights);
  begin_products();
#pragma unroll
  for (int i = 0; i < 8; ++i) multiply(sums, a + 4 * i, b + i / 4 * 1024 + i % 4 * 2, add || i > 0);
  commit_products();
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
    const float mean = quad_sum(sum) / 128;
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      v[j].x -= mean, v[j].y -= mean;
      squares = fmaf(v[j].x, v[j].x, fmaf(v[j].y, v[j].y, squares));
    }
    const float scale = rsqrtf(quad_sum(squares) / 128 + eps);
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
      const uint4 columns = gather_columns(pairs);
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
  await_products<0>();
  pin(hidden);
  release(shared.inputs_empty);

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
        active[i] = pack_relu(hidden[2 * i] + bias.x, hidden[2 * i + 1] + bias.y);
      }
      if (count < CHUNKS) shared.up_full[next].wait(0);
      shared.down_full[count % 2].wait(count / 2);
      take_turn(group);
      start_layer(y, active, shared.down[count % 2], chunk > 0);
      start_layer(hidden, inputs, shared.up[next], false);
      pass_turn(group);
      await_products<1>();
      pin(y);
      release(shared.down_empty[count++ % 2]);
      if (last) release(shared.inputs_empty);
      if (last) normalize(shared, y, eps, out, tile);
      await_products<0>();
      pin(hidden);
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
    for (Barrier& barrier : shared.up_full) barrier.init(1);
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
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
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
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    consume(shared, eps, out);
  }
}
