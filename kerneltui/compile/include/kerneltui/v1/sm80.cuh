// The main loops on cp.async and mma.sync. The emulator runs them too.
#ifndef KT_V1_SM80
#define KT_V1_SM80
#include <kerneltui/v1/tiles.cuh>

namespace kerneltui::v1 {
namespace detail {

// sums += a × the step's 32 bytes of K of a second operand.
template <class T, bool TRANSPOSED, int ROW_TILES, int COUNT>
KT_FN void mma_step(float (&sums)[ROW_TILES][COUNT], const uint32_t (&a)[ROW_TILES][4], Box* boxes,
                    int step) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < COUNT / 8; ++j) {
    uint32_t b[4];
    if constexpr (TRANSPOSED)
      ldmatrix_x4_trans(b, boxes[j / 4].at(16 * step + lane % 16, j % 4 * 2 + lane / 16));
    else
      ldmatrix_x4(b, boxes->at(16 * j + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
    if constexpr (same<T, float>)
      for (uint32_t& word : b) word = cvt_rna_tf32(__uint_as_float(word));
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r)
      mma_sync<T>(sums[r] + 8 * j, a[r], b), mma_sync<T>(sums[r] + 8 * j + 4, a[r], b + 2);
  }
}

}  // namespace detail

namespace sm80 {

/// kt::sm80::Gemm, with block = [256]. TILE_M is 128 or 256, and TILE_M * TILE_N at most 32768.
/// It keeps 2 to 4 stages of 128 * (TILE_M + TILE_N) bytes, as `shared` allows. It rounds float.
template <class T, int TILE_M = 256, int TILE_N = 128> struct Gemm {
  ///
  template <class A, class B, class Epilogue>
  static KT_FN void run(Shape shape, const A& a, const B& b, Epilogue epilogue) {
    using Product = detail::Product<T, TILE_N, decltype(detail::operand(a)), decltype(detail::operand(b))>;
    auto job_at = [&](int index) { return Product::job(shape, TILE_M, index); };
    run(Product::count(shape, TILE_M), job_at, a, b, epilogue);
  }

  /// For grouped products: job_at(index) gives each Job, which is TILE_M rows high.
  template <class JobAt, class A, class B, class Epilogue>
  static KT_FN void run(int jobs, JobAt job_at, const A& a, const B& b, Epilogue epilogue) {
    static_assert((TILE_M == 128 || TILE_M == 256) && TILE_M * TILE_N <= 32768,
                  "TILE_M is 128 or 256, and TILE_M * TILE_N at most 32768");
    const int stages = min(int(detail::dynamic_shared_bytes() / sizeof(Slab)), 4);
    if (stages < 2 || blockDim.x != 256) __trap();  // the plan's `shared` or `block` is wrong
    for (int index = blockIdx.x; index < jobs; index += gridDim.x) {
      const Job job = job_at(index);
      if (job.row < job.rows) multiply(job, stages, detail::operand(a), detail::operand(b), epilogue);
    }
  }

 private:
  static constexpr int ROW_TILES = TILE_M / 128;

  struct Slab {
    detail::Box a[TILE_M / 64], b[TILE_N / 64];
  };

  template <class A, class B, class Epilogue>
  static KT_FN void multiply(const Job& job, int stages, const A& a, const B& b, Epilogue epilogue) {
    using namespace detail;
    using Product = Product<T, TILE_N, A, B>;
    Slab* ring = dynamic_shared<Slab>();
    const int slabs = Product::slabs(job);
    const int warp_row = threadIdx.x / 128 * 64 * ROW_TILES + threadIdx.x / 32 % 4 * 16;
    float sums[ROW_TILES][TILE_N / 2] = {};
    // Turn k starts to copy slab k + stages - 1, and multiplies slab k.
#pragma unroll 1
    for (int k = 1 - stages, stage = 1; k < slabs; ++k, stage = stage + 1 < stages ? stage + 1 : 0) {
      if (stages == 2) cp_async_wait_group<0>();
      else if (stages == 3) cp_async_wait_group<1>();
      else cp_async_wait_group<2>();
      __syncthreads();
      if (k + stages - 1 < slabs) {
        Slab& free = ring[(stage ? stage : stages) - 1];
        const int first = job.k_begin + (k + stages - 1) * Product::depth;
        copy_slab<T, 256>(free.a, a, job.batch, job.row, job.rows, first, job.k_end);
        copy_slab<T, 256>(free.b, b, job.batch, job.col, job.cols, first, job.k_end);
      }
      cp_async_commit_group();
      if (k < 0) continue;
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        uint32_t left[ROW_TILES][4];
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) {
          read_a<A::is_transposed>(left[r], ring[stage].a, warp_row + 64 * r, step);
          if constexpr (same<T, float>)
            for (uint32_t& word : left[r]) word = cvt_rna_tf32(__uint_as_float(word));
        }
        mma_step<T, B::is_transposed>(sums, left, ring[stage].b, step);
      }
    }
    auto tile = Product::tile(sums, b, job, warp_row);
    epilogue(tile);
  }
};

/// kt::sm80::Attention, with block = [128] and shared = "(QUERIES + 128) * cdiv(DIM, 64) * 128".
/// QUERIES is 128 or 64. q, k and v are functions of (batch, head, row) that give the row's address.
template <class T, int DIM, int QUERIES = (DIM <= 128 ? 128 : 64)> struct Attention {
  ///
  template <class Q, class K, class V, class Epilogue, class Score = detail::Nothing, class Prologue = detail::Nothing>
  static KT_FN void run(Heads shape, float scale, Mask mask, Q q, K k, V v, Epilogue epilogue,
                        Score score = {}, Prologue prologue = {}) {
    using namespace detail;
    static_assert(QUERIES == 64 || QUERIES == 128, "QUERIES is 64 or 128");
    // The plan's `shared` or `block` is wrong.
    if (dynamic_shared_bytes() < sizeof(Shared) || blockDim.x != 128) __trap();
    Shared& shared = *dynamic_shared<Shared>();
    const Flash flash = {shape, mask, scale};
    const float factor = flash.template factor<Score>();
    const int warp_row = threadIdx.x / 32 * 16;

    flash.for_strips([&](const Strip& strip) {
      auto fetch_keys = [&](Box(&to)[across][1], auto rows, int step) {
        fetch(to, rows, strip.batch, strip.kv_head, (strip.first + step) * 64, shape.keys);
      };
      fetch(shared.queries, q, strip.batch, strip.head, strip.query, shape.queries);
      fetch_keys(shared.keys, k, 0);
      if constexpr (!same<Prologue, Nothing>) {
        cp_async_wait_group<1>();
        __syncthreads();
        flash.template rewrite<ROW_TILES>(shared.queries, strip, prologue);
      }
      float result[ROW_TILES][DIM / 2] = {};
      typename Flash::Softmax softmax[ROW_TILES];
      uint32_t left[ROW_TILES][4];
#pragma unroll 1
      for (int step = 0; step < strip.steps; ++step) {
        cp_async_wait_group<0>();
        __syncthreads();
        fetch_keys(shared.values, v, step);
        float scores[ROW_TILES][32] = {};
#pragma unroll
        for (int i = 0; i < DIM / 16; ++i) {
#pragma unroll
          for (int r = 0; r < ROW_TILES; ++r)
            read_a<false>(left[r], shared.queries[i / 4], warp_row + 64 * r, i % 4);
          mma_step<T, false>(scores, left, shared.keys[i / 4], i % 4);
        }

        cp_async_wait_group<0>();
        __syncthreads();
        if (step + 1 < strip.steps) fetch_keys(shared.keys, k, step + 1);
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) {
          flash.adjust(scores[r], strip, strip.query + warp_row + 64 * r, (strip.first + step) * 64, score);
          softmax[r].absorb(scores[r], factor);
          softmax[r].rescale(result[r]);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
          for (int j = 0; j < 4 * ROW_TILES; ++j) {
            const float* pair = scores[j / 4] + 8 * i + j % 4 * 2;
            left[j / 4][j % 4] = pack<T>(pair[0], pair[1]);
          }
          mma_step<T, true>(result, left, shared.values[0], i);
        }
      }
      flash.finish(result, softmax, factor, strip, epilogue);
    });
  }

 private:
  using Flash = detail::Flash<T, DIM, QUERIES, 64>;
  static constexpr int ROW_TILES = QUERIES / 64, across = Flash::across;

  struct Shared {
    detail::Box queries[across][ROW_TILES], keys[across][1], values[across][1];
  };

  template <int DOWN, class Rows>
  static KT_FN void fetch(detail::Box (&to)[across][DOWN], Rows rows, int batch, int head, int first, int end) {
    auto source = [&](int row, int col) {
      const T* start = rows(batch, head, row);
      return start ? start + col : nullptr;
    };
#pragma unroll
    for (int i = 0; i < across; ++i)
      detail::copy_box<T, 128, 64 * DOWN>(to[i][0], source, first, 64 * i, end, DIM);
    cp_async_commit_group();
  }
};

}  // namespace sm80
}  // namespace kerneltui::v1
#endif
