// The main loops on TMA and wgmma. One warpgroup loads, and two multiply.
#ifndef KT_V1_SM90
#define KT_V1_SM90
#include <kerneltui/v1/tiles.cuh>
#include <kerneltui/v1/wgmma.cuh>

namespace kerneltui::v1 {

/// The fastest operand: a `const __grid_constant__` parameter, for a [tensor_map] with swizzle = 128
/// and a box of 64 rows × 128 bytes, whatever the tile. It ends where the product does. Rank 3 is [batch, rows, K], with box = [1, 64, 64].
template <class T, int RANK = 2> struct TensorMap : CUtensorMap {};

namespace detail {

template <class Element, int RANK> struct MapOperand {
  static_assert(RANK == 2 || RANK == 3, "an operand's tensor map has 2 or 3 axes");
  static constexpr bool is_transposed = false, is_tma = true;
  const CUtensorMap* map;

  template <class T, int BLOCKS>
  KT_FN void load(Box& box, Mbarrier& full, int batch, int row, int col) const {
    static_assert(same<T, Element>, "the tensor map and the Gemm differ in type");
    if constexpr (RANK == 2) tma_load_multicast<BLOCKS>(&box, *map, full, row, col);
    else tma_load_multicast<BLOCKS>(&box, *map, full, batch, row, col);
  }
};

template <class T, int RANK> struct Wrap<TensorMap<T, RANK>> {
  static KT_FN MapOperand<T, RANK> of(const TensorMap<T, RANK>& map) { return {&map}; }
};

// Each of BLOCKS blocks loads a share of the boxes for all.
template <class T, int BLOCKS, int BOXES, class Any>
KT_FN void load_slab(Box (&boxes)[BOXES], const Any& operand, Mbarrier& full, int batch, int row0, int k) {
  for_boxes<BOXES>(operand, [&](const auto& source, int box, int row) {
    if (BLOCKS > 1 && box % BLOCKS != blockIdx.x % BLOCKS) return;
    if constexpr (Any::is_transposed) source.template load<T, BLOCKS>(boxes[box], full, batch, k, row0 + row);
    else source.template load<T, BLOCKS>(boxes[box], full, batch, row0 + row, k);
  });
}

// The two consumers take turns at the tensor cores, through named barriers 14 and 15.
KT_FN void take_turn(int group) { bar_sync(14 + group, 256); }
KT_FN void pass_turn(int group) { bar_arrive(15 - group, 256); }

}  // namespace detail

namespace sm90 {

/// kt::sm90::Gemm, with block = [384], __launch_bounds__(384, 1) and shared = "SHARED_MAX" (less any
/// static shared memory). TILE_M is 128 or 256, and TILE_M * TILE_N at most 49152. CLUSTER = 2 shares b
/// between two blocks, and needs __cluster_dims__(CLUSTER, 1, 1). With PINGPONG each warpgroup has its
/// own tile (TILE_M is 64 or 128, and the limit 24576), and its epilogue runs behind the other's products:
/// try 128 × 128 or 128 × 192 for a short K or a heavy epilogue. Floats that it copies are cut to TF32, so
/// round them in an earlier launch. FP8 sums keep about 14 bits.
template <class T, int TILE_M = 128, int TILE_N = 256, int CLUSTER = 1, bool PINGPONG = false> struct Gemm {
  ///
  template <class A, class B, class Epilogue>
  static KT_FN void run(Shape shape, const A& a, const B& b, Epilogue epilogue) {
    using Product = detail::Product<T, TILE_N, decltype(detail::operand(a)), decltype(detail::operand(b))>;
    auto job_at = [&](int index) { return Product::job(shape, TILE_M * CLUSTER, index); };
    run(Product::count(shape, TILE_M * CLUSTER), job_at, a, b, epilogue);
  }

  /// For grouped products: job_at(index) gives each Job, which is TILE_M * CLUSTER rows high.
  template <class JobAt, class A, class B, class Epilogue>
  static KT_FN void run(int jobs, JobAt job_at, const A& a, const B& b, Epilogue epilogue) {
    static_assert(TILE_M % GROUP_ROWS == 0 && (ROW_TILES == 1 || ROW_TILES == 2),
                  "TILE_M is 128 or 256, or with PINGPONG 64 or 128");
    static_assert(ROW_TILES * TILE_N <= 384, "TILE_M * TILE_N is at most 49152, or with PINGPONG 24576");
    static_assert(CLUSTER == 1 || CLUSTER == 2, "CLUSTER is 1 or 2");
    const int workers = detail::fewest_workers(jobs, gridDim.x / CLUSTER), worker = blockIdx.x / CLUSTER;
    auto for_jobs = [&](auto f) {
#pragma unroll 1
      for (int index = worker < workers ? worker : jobs; index < jobs; index += workers) {
        Job job = job_at(index);
        if (job.row >= job.rows) continue;
        job.row += blockIdx.x % CLUSTER * TILE_M;
        f(job);
      }
    };
    start(for_jobs, detail::operand(a), detail::operand(b), epilogue);
  }

 private:
  static constexpr int GROUP_ROWS = PINGPONG ? 64 : 128, ROW_TILES = TILE_M / GROUP_ROWS;
  static constexpr int MOST_STAGES = 8, BLOCKS = CLUSTER > 1 ? CLUSTER : 0;

  struct Slab {
    detail::Box a[TILE_M / 64], b[TILE_N / 64];
  };

  struct Shared {
    Mbarrier full[64], empty[64];  // 1024 bytes, which keeps the slabs aligned
    Slab slabs[MOST_STAGES];       // of which those are used that fit
  };

  // A place in the ring.
  struct Stage {
    int count, index = 0, phase = 0;

    KT_FN void advance() {
      if (++index == count) index = 0, ++phase;
    }
    KT_FN void skip(int slabs) { phase += (index + slabs) / count, index = (index + slabs) % count; }
  };

  template <class ForJobs, class A, class B, class Epilogue>
  static KT_FN void start(ForJobs for_jobs, const A& a, const B& b, Epilogue epilogue) {
    constexpr bool all_tma = A::is_tma && B::is_tma;
    // Threads that work out addresses need registers, and the consumers may need more.
    constexpr int lent = all_tma || ROW_TILES * TILE_N > 256 ? 40 : 88;
    Shared& shared = *dynamic_shared<Shared>();
    const int stages = min((int(detail::dynamic_shared_bytes()) - 1024) / int(sizeof(Slab)), MOST_STAGES);
    // The plan's `shared` or `block` is wrong, or the kernel's __cluster_dims__.
    if (stages < 2 || blockDim.x != 384 || cluster_nctarank() != CLUSTER) __trap();
    if (threadIdx.x < MOST_STAGES) {
      shared.full[threadIdx.x].init((A::is_tma || B::is_tma) + (all_tma ? 0 : 128));
      shared.empty[threadIdx.x].init((PINGPONG ? 4 : 8) * CLUSTER);
    }
    if constexpr (CLUSTER > 1) cluster_sync();
    else __syncthreads();
    if (threadIdx.x >= 256) {
      setmaxnreg_dec<lent>();
      if (!all_tma || threadIdx.x == 256) produce(shared, {stages}, for_jobs, a, b);
      __syncwarp();
    } else {
      setmaxnreg_inc<(504 - lent) / 2>();
      consume<A>(shared, {stages}, for_jobs, b, epilogue);
    }
    if constexpr (CLUSTER > 1) cluster_sync();  // no block leaves while another may still signal it
  }

  template <class ForJobs, class A, class B>
  static KT_FN void produce(Shared& shared, Stage stage, ForJobs for_jobs, const A& a, const B& b) {
    using namespace detail;
    using Product = Product<T, TILE_N, A, B>;
    constexpr int tma_bytes = (A::is_tma ? sizeof(Slab::a) : 0) + (B::is_tma ? sizeof(Slab::b) : 0);
    bool backwards = true;  // every other job, to start on the slabs that are still in L2
    for_jobs([&](const Job& job) {
      const int slabs = Product::slabs(job);
      backwards = !backwards;
#pragma unroll 1
      for (int i = 0; i < slabs; ++i, stage.advance()) {
        const int k = job.k_begin + Product::depth * (backwards ? slabs - 1 - i : i);
        Slab& slab = shared.slabs[stage.index];
        Mbarrier& full = shared.full[stage.index];
        shared.empty[stage.index].wait(stage.phase - 1);
        if (tma_bytes && threadIdx.x == 256) {
          full.arrive_expect_tx(tma_bytes);
          if constexpr (A::is_tma) load_slab<T, 1>(slab.a, a, full, job.batch, job.row, k);
          if constexpr (B::is_tma) load_slab<T, CLUSTER>(slab.b, b, full, job.batch, job.col, k);
        }
        if constexpr (!A::is_tma) copy_slab<T, 128>(slab.a, a, job.batch, job.row, job.rows, k, job.k_end);
        if constexpr (!B::is_tma) copy_slab<T, 128>(slab.b, b, job.batch, job.col, job.cols, k, job.k_end);
        if constexpr (tma_bytes < sizeof(Slab)) full.track_cp_async(), full.arrive();
      }
    });
    if constexpr (tma_bytes < sizeof(Slab)) cp_async_commit_group(), cp_async_wait_group<0>();
  }

  template <class A, class ForJobs, class B, class Epilogue>
  static KT_FN void consume(Shared& shared, Stage stage, ForJobs for_jobs, const B& b, Epilogue epilogue) {
    using namespace detail;
    using Product = Product<T, TILE_N, A, B>;
    // Where registers allow, a stored tile leaves during the first slabs of the next one.
    constexpr bool defers = !PINGPONG && ROW_TILES * (2 * TILE_N + Product::width) <= (A::is_tma && B::is_tma ? 768 : 640);
    const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), first_box = PINGPONG ? 0 : group * ROW_TILES;
    Outbox<ROW_TILES, Product::width> outbox;
    int turn = 0;

    if (PINGPONG && group == 1) pass_turn(group);
    for_jobs([&](const Job& job) {
      const int slabs = Product::slabs(job);
      if constexpr (PINGPONG) {
        turn ^= 1;
        if (turn == group) return stage.skip(slabs);
        take_turn(group);
      }
      float sums[ROW_TILES][TILE_N / 2] = {};
      auto start_slab = [&](bool add) {
        Slab& slab = shared.slabs[stage.index];
        const uint64_t left = wgmma_descriptor(slab.a + first_box);
        const uint64_t right = wgmma_descriptor(slab.b, B::is_transposed ? sizeof(Box) : 0);
        shared.full[stage.index].wait(stage.phase);
        if constexpr (!A::is_tma || !B::is_tma) fence_proxy_async();
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < 4; ++step)
#pragma unroll
          for (int r = 0; r < ROW_TILES; ++r)
            wgmma<T, B::is_transposed, A::is_transposed>(
                sums[r], left + r * sizeof(Box) / 16 + step * (A::is_transposed ? 128 : 2),
                right + step * (B::is_transposed ? 128 : 2), add || step > 0);
        wgmma_commit_group();
      };
      start_slab(false);
#pragma unroll 1
      for (int k = 0;; ++k) {
        if (defers && k < outbox.parts && outbox.is_full) {
#pragma unroll
          for (int part = 0; part < outbox.parts; ++part)
            if (part == k || (part > k && k == slabs - 1)) outbox.send(part);
        }
        if (k == slabs - 1) break;
        Mbarrier& empty = shared.empty[stage.index];
        stage.advance();
        start_slab(true);
        wgmma_wait_group<1>();
        empty.warp_arrive<BLOCKS>();
      }
      if constexpr (PINGPONG) pass_turn(group);
      wgmma_wait_group<0>(sums);
      shared.empty[stage.index].template warp_arrive<BLOCKS>();
      stage.advance();
      outbox.is_full = false;
      auto tile = Product::tile(sums, b, job, first_box * 64 + threadIdx.x / 32 % 4 * 16);
      if constexpr (defers) tile.outbox = &outbox;
      epilogue(tile);
    });
    outbox.flush();
    if (PINGPONG && turn == group) take_turn(group);
  }
};

/// kt::sm90::Attention, launched as that Gemm is, with no cluster. A block takes 128 queries, and KEYS
/// (64 or 128) keys at a time. The tensor maps are [batch, head, row, DIM], with box = [1, 1, 64, 64];
/// give `shape`, `strides` and `offset` for another layout, such as a fused QKV. Masked values are
/// still multiplied by 0, so v's map must end before any that may be NaN.
template <class T, int DIM, int KEYS = (DIM <= 128 ? 128 : 64)> struct Attention {
  ///
  template <class Epilogue, class Score = detail::Nothing, class Prologue = detail::Nothing>
  static KT_FN void run(Heads shape, float scale, Mask mask, const TensorMap<T, 4>& q,
                        const TensorMap<T, 4>& k, const TensorMap<T, 4>& v, Epilogue epilogue,
                        Score score = {}, Prologue prologue = {}) {
    static_assert(KEYS == 64 || (KEYS == 128 && DIM <= 128), "KEYS is 64, or 128 for a head size up to 128");
    // The plan's `shared` or `block` is wrong.
    if (detail::dynamic_shared_bytes() < sizeof(Shared) || blockDim.x != 384) __trap();
    Shared& shared = *dynamic_shared<Shared>();
    const Flash flash = {shape, mask, scale};
    if (threadIdx.x == 0) shared.query_ring.init(8), shared.key_ring.init(8), shared.value_ring.init(8);
    __syncthreads();
    if (threadIdx.x >= 256) {
      setmaxnreg_dec<40>();
      if (threadIdx.x == 256) produce(shared, flash, q, k, v);
    } else {
      setmaxnreg_inc<232>();
      consume(shared, flash, epilogue, score, prologue);
    }
  }

 private:
  using Map = TensorMap<T, 4>;
  using Flash = detail::Flash<T, DIM, 128, KEYS>;
  static constexpr int across = Flash::across, DOWN = KEYS / 64;
  static constexpr int FIT = (28 - 2 * across) / (2 * across * DOWN), STAGES = FIT < 4 ? FIT : 4;

  struct Shared {
    detail::Box queries[across][2], keys[STAGES][across][DOWN], values[STAGES][across][DOWN];
    Pipeline<1> query_ring;
    Pipeline<STAGES> key_ring, value_ring;
  };

  template <int ROWS>
  static KT_FN void load(detail::Box (&to)[across][ROWS], const Map& map, Mbarrier& full, int batch, int head, int row) {
#pragma unroll
    for (int i = 0; i < across * ROWS; ++i)
      tma_load(&to[i / ROWS][i % ROWS], map, full, batch, head, row + i % ROWS * 64, i / ROWS * 64);
  }

  static KT_FN void produce(Shared& shared, const Flash& flash, const Map& q, const Map& k, const Map& v) {
    unsigned strips = 0, n = 0;
    flash.for_strips([&](const detail::Strip& strip) {
      Mbarrier& full = shared.query_ring.acquire(strips++, sizeof(shared.queries));
      load(shared.queries, q, full, strip.batch, strip.head, strip.query);
#pragma unroll 1
      for (int step = 0; step < strip.steps; ++step, ++n) {
        constexpr int bytes = sizeof(shared.keys[0]);
        const int key = (strip.first + step) * KEYS;
        load(shared.keys[n % STAGES], k, shared.key_ring.acquire(n, bytes), strip.batch, strip.kv_head, key);
        load(shared.values[n % STAGES], v, shared.value_ring.acquire(n, bytes), strip.batch, strip.kv_head, key);
      }
    });
  }

  // A warpgroup works out the softmax of one tile of scores while the tensor cores apply the
  // previous one to its values, or serve the other group.
  template <class Epilogue, class Score, class Prologue>
  static KT_FN void consume(Shared& shared, const Flash& flash, Epilogue epilogue, Score score, Prologue prologue) {
    using namespace detail;
    constexpr bool holds_queries = DIM <= 128;  // in registers
    constexpr int box_step = sizeof(Box) / 16;
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), group = warp / 4;
    const float factor = flash.template factor<Score>();
    uint32_t queries[DIM / 4], weights[KEYS / 4];
    float scores[KEYS / 2] = {}, result[1][DIM / 2] = {};
    unsigned strips = 0, n = 0;

    auto start_scores = [&] {
      const uint64_t keys = wgmma_descriptor(shared.keys[n % STAGES]);
      const uint64_t left = wgmma_descriptor(&shared.queries[0][group]);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < DIM / 16; ++i) {
        const uint64_t right = keys + i / 4 * DOWN * box_step + i % 4 * 2;
        if constexpr (holds_queries) wgmma<T>(scores, queries + 4 * i, right, i > 0);
        else wgmma<T>(scores, left + i / 4 * 2 * box_step + i % 4 * 2, right, i > 0);
      }
      wgmma_commit_group();
    };
    auto start_values = [&](bool add) {
      const uint64_t values = wgmma_descriptor(shared.values[(n - 1) % STAGES], DOWN * sizeof(Box));
      shared.value_ring.wait(n - 1);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < KEYS / 16; ++i)
        wgmma<T, true>(result[0], weights + 4 * i, values + 128 * i, add || i > 0);
      wgmma_commit_group();
    };
    auto finish_values = [&] {
      wgmma_wait_group<0>(result);
      shared.value_ring.release(n - 1);
    };
    auto keep_weights = [&] {
#pragma unroll
      for (int i = 0; i < KEYS / 4; ++i) weights[i] = pack<T>(scores[2 * i], scores[2 * i + 1]);
      ++n;
    };

    if (group == 1) pass_turn(group);
    flash.for_strips([&](const Strip& strip) {
      typename Flash::Softmax softmax;
      auto absorb = [&](int step) {
        shared.key_ring.release(n);
        flash.adjust(scores, strip, strip.query + 16 * warp, (strip.first + step) * KEYS, score);
        softmax.absorb(scores, factor);
      };
      shared.query_ring.wait(strips);
      if constexpr (!same<Prologue, Nothing>) {
        flash.template rewrite<1>(shared.queries, strip, prologue);
        fence_proxy_async();
        if constexpr (!holds_queries) bar_sync(12 + group, 128);
      }
      if constexpr (holds_queries) {
#pragma unroll
        for (int i = 0; i < DIM / 16; ++i) read_a<false>(queries + 4 * i, shared.queries[i / 4], 16 * warp, i % 4);
      }
      shared.key_ring.wait(n);
      start_scores();
      wgmma_wait_group<0>(scores);
      if constexpr (holds_queries) shared.query_ring.release(strips++);
      absorb(0);
      keep_weights();

      // Hidden from ptxas, which would flatten a loop of one turn, and then serialise its products.
      const int steps = __shfl_sync(~0u, strip.steps + threadIdx.x % 32, 0);
#pragma unroll 1
      for (int step = 1; step < steps; ++step) {
        shared.key_ring.wait(n);
        take_turn(group);
        start_scores();
        start_values(step > 1);
        pass_turn(group);
        wgmma_wait_group<1>(scores);
        absorb(step);
        wgmma_fence_operands(scores);
        finish_values();
        softmax.rescale(result[0]);
        keep_weights();
      }
      if constexpr (!holds_queries) shared.query_ring.release(strips++);
      start_values(steps > 1);
      finish_values();
      flash.finish(result, &softmax, factor, strip, epilogue);
    });
    if (group == 0) take_turn(group);
  }
};

}  // namespace sm90
}  // namespace kerneltui::v1
#endif
