// Clusters, mbarriers, TMA and a staged pipeline.
#ifndef KT_V1_TMA
#define KT_V1_TMA
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#error TMA and clusters need sm_90 or newer
#endif
#include <cuda.h>
#include <kerneltui/v1/vec.cuh>

namespace kerneltui::v1 {

/// Also cluster_nctarank, the cluster's size.
KT_FN int cluster_ctarank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

KT_FN int cluster_nctarank() {
  int size;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}

/// Needed before a block touches another's shared memory, and before that one exits.
KT_FN void cluster_sync() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

/// The same shared variable in another block of the cluster, to read or write.
template <class T> KT_FN T* mapa(T* shared, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
  return shared;
}

/// Between ordinary writes to shared memory and the barrier before TMA or tensor cores read them.
KT_FN void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The reverse of ldmatrix_x4.
KT_FN void stmatrix_x4(void* row, const uint32_t* from) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(shared_address(row)), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

/// Rounds to nearest, in one instruction.
KT_FN uint32_t cvt_rn_tf32(float v) {
  uint32_t rounded;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(v));
  return rounded;
}

/// Lives in shared memory.
struct Mbarrier {
  uint64_t state;

  /// By one thread, before a __syncthreads() or cluster_sync().
  KT_FN void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n"
                 "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }
  ///
  KT_FN void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  ///
  KT_FN void arrive_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(shared_address(this)), "r"(bytes) : "memory");
  }
  /// One arrival for the whole warp, in each of the cluster's first BLOCKS blocks (0: in this one).
  template <int BLOCKS = 0> KT_FN void warp_arrive() {
    __syncwarp();
    if constexpr (BLOCKS == 0) {
      if (threadIdx.x % 32 == 0) arrive();
    } else if (threadIdx.x % 32 < BLOCKS) {
      asm volatile("{ .reg .b32 remote;\n"
                   "mapa.shared::cluster.u32 remote, %0, %1;\n"
                   "mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
                   ::"r"(shared_address(this)), "r"(threadIdx.x % 32) : "memory");
    }
  }
  /// Holds the phase open until this thread's cp_async copies have landed. It is not an arrival.
  KT_FN void track_cp_async() {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }
  /// Returns once phase number `phase` (0, 1, 2, ...) is over. Phase -1 is over from the start.
  KT_FN void wait(int phase) {
    asm volatile("{ .reg .pred over;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                 "@!over bra again; }" ::"r"(shared_address(this)), "r"(phase & 1) : "memory");
  }
};

/// The barriers of a ring of buffers, in shared memory. Item n = 0, 1, 2, ... uses buffer n % STAGES.
template <int STAGES> struct Pipeline {
  Mbarrier full[STAGES], empty[STAGES];

  /// As Mbarrier::init. The warps are counted over all blocks that a multicast reaches.
  KT_FN void init(int consumer_warps) {
    for (int i = 0; i < STAGES; ++i) full[i].init(1), empty[i].init(consumer_warps);
  }
  /// The producer's one thread waits for the buffer, and gets the barrier for copies of `bytes`.
  KT_FN Mbarrier& acquire(unsigned n, int bytes) {
    empty[n % STAGES].wait(n / STAGES - 1);
    full[n % STAGES].arrive_expect_tx(bytes);
    return full[n % STAGES];
  }
  /// Consumers wait for the data,
  KT_FN void wait(unsigned n) { full[n % STAGES].wait(n / STAGES); }
  /// and each whole warp gives the buffer back, as by warp_arrive.
  template <int BLOCKS = 0> KT_FN void release(unsigned n) {
    empty[n % STAGES].template warp_arrive<BLOCKS>();
  }
};

namespace detail {

// An instruction takes its coordinates innermost first, so `at` is read backwards.
#define KT_TMA(RANK, PLACES, ...)                                                                  \
  KT_FN void tma_load(void* to, const CUtensorMap& map, Mbarrier& full, const int (&at)[RANK]) {   \
    asm volatile("cp.async.bulk.tensor." #RANK "d.shared::cluster.global"                          \
                 ".mbarrier::complete_tx::bytes [%0], [%1, {" PLACES "}], [%2];"                   \
                 ::"r"(shared_address(to)), "l"(&map), "r"(shared_address(&full)), "n"(0),         \
                   __VA_ARGS__ : "memory");                                                        \
  }                                                                                                \
  KT_FN void tma_load(void* to, const CUtensorMap& map, Mbarrier& full, uint16_t mask,             \
                      const int (&at)[RANK]) {                                                     \
    asm volatile("cp.async.bulk.tensor." #RANK "d.shared::cluster.global"                          \
                 ".mbarrier::complete_tx::bytes.multicast::cluster"                                \
                 " [%0], [%1, {" PLACES "}], [%2], %3;"                                            \
                 ::"r"(shared_address(to)), "l"(&map), "r"(shared_address(&full)), "h"(mask),      \
                   __VA_ARGS__ : "memory");                                                        \
  }                                                                                                \
  KT_FN void tma_store(const CUtensorMap& map, const void* from, const int (&at)[RANK]) {          \
    asm volatile("cp.async.bulk.tensor." #RANK "d.global.shared::cta.bulk_group"                   \
                 " [%1, {" PLACES "}], [%0];"                                                      \
                 ::"r"(shared_address(from)), "l"(&map), "n"(0), "n"(0), __VA_ARGS__ : "memory");  \
  }
KT_TMA(1, "%4", "r"(at[0]))
KT_TMA(2, "%4, %5", "r"(at[1]), "r"(at[0]))
KT_TMA(3, "%4, %5, %6", "r"(at[2]), "r"(at[1]), "r"(at[0]))
KT_TMA(4, "%4, %5, %6, %7", "r"(at[3]), "r"(at[2]), "r"(at[1]), "r"(at[0]))
KT_TMA(5, "%4, %5, %6, %7, %8", "r"(at[4]), "r"(at[3]), "r"(at[2]), "r"(at[1]), "r"(at[0]))
#undef KT_TMA

}  // namespace detail

/// One box. `at` has a coordinate for each axis in torch's order, outermost first, as the plan has.
template <class... At>
KT_FN void tma_load(void* shared, const CUtensorMap& map, Mbarrier& full, At... at) {
  const int place[] = {int(at)...};
  detail::tma_load(shared, map, full, place);
}

/// The box lands, and `full` hears of it, in each of the cluster's first BLOCKS blocks.
template <int BLOCKS, class... At>
KT_FN void tma_load_multicast(void* shared, const CUtensorMap& map, Mbarrier& full, At... at) {
  const int place[] = {int(at)...};
  if constexpr (BLOCKS == 1) detail::tma_load(shared, map, full, place);
  else detail::tma_load(shared, map, full, (1 << BLOCKS) - 1, place);
}

///
template <class... At> KT_FN void tma_store(const CUtensorMap& map, const void* shared, At... at) {
  const int place[] = {int(at)...};
  detail::tma_store(map, shared, place);
}

/// Needs no tensor map. Addresses and `bytes` are multiples of 16.
KT_FN void cp_async_bulk(void* shared, const void* global, int bytes, Mbarrier& full) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];"
               ::"r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(shared_address(&full))
               : "memory");
}

/// After tma_store.
KT_FN void cp_async_bulk_commit_group() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Until the stores have read their shared memory: before reusing it, and before the block exits.
template <int PENDING> KT_FN void cp_async_bulk_wait_group_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

///
KT_FN void prefetch_tensormap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

}  // namespace kerneltui::v1
#endif
