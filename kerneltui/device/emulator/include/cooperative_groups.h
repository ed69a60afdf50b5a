// Stands in for cooperative_groups.h with its reduce, scan and memcpy_async: groups within a block.
#pragma once
#include "c_library.h"
#include "integer_intrinsics.h"
#include "synchronization.h"

namespace cooperative_groups {

// A block, or some lanes of a warp.
class thread_group {
 protected:
  unsigned lanes;  // None, for the whole block.
  explicit thread_group(unsigned lanes) : lanes(lanes) {}
  friend thread_group tiled_partition(const thread_group&, unsigned);
  static unsigned tile_lanes(unsigned size) { return ~0u >> (32 - size) << (__kt::lane() & -size); }

 public:
  void sync() const { lanes ? __syncwarp(lanes) : __syncthreads(); }
  unsigned size() const { return lanes ? __popc(lanes) : blockDim.x * blockDim.y * blockDim.z; }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const { return lanes ? __popc(lanes & ((1u << __kt::lane()) - 1)) : rank_in_block(); }
  static unsigned rank_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
};

struct thread_block : thread_group {
  thread_block() : thread_group(0) {}
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return rank_in_block(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

// Lanes are addressed by their rank in the group.
class coalesced_group : public thread_group {
  unsigned as_ranks(unsigned some) const {
    unsigned ranks = 0;
    for (unsigned rank = 0; rank < size(); ++rank) ranks |= (some >> __fns(lanes, 0, rank + 1) & 1) << rank;
    return ranks;
  }
  template <class T> T from_rank(T value, unsigned rank) const {
    return __kt::from_lane(lanes, value, rank < size() ? __fns(lanes, 0, rank + 1) : __kt::lane());
  }

 public:
  explicit coalesced_group(unsigned lanes) : thread_group(lanes) {}
  template <class T> T shfl(T value, unsigned rank) const { return from_rank(value, rank % size()); }
  template <class T> T shfl_up(T value, unsigned delta) const { return from_rank(value, thread_rank() - delta); }
  template <class T> T shfl_down(T value, unsigned delta) const { return from_rank(value, thread_rank() + delta); }
  template <class T> T shfl_xor(T value, unsigned flip) const { return from_rank(value, thread_rank() ^ flip); }
  int any(int vote) const { return __any_sync(lanes, vote); }
  int all(int vote) const { return __all_sync(lanes, vote); }
  unsigned ballot(int vote) const { return as_ranks(__ballot_sync(lanes, vote)); }
  template <class T> unsigned match_any(T value) const { return as_ranks(__match_any_sync(lanes, value)); }
  template <class T> unsigned match_all(T value, int& equal) const { return as_ranks(__match_all_sync(lanes, value, &equal)); }
  template <class T> friend coalesced_group labeled_partition(const coalesced_group&, T);
};

template <unsigned Size>
class __tile : public coalesced_group {
  static_assert(Size <= 32, "a cooperative_groups tile of more than 32 threads");
  unsigned tile_rank, tile_count;

 public:
  explicit __tile(const thread_group& parent)
      : coalesced_group(tile_lanes(Size)),
        tile_rank(parent.thread_rank() / Size),
        tile_count((parent.size() + Size - 1) / Size) {}
  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  static unsigned thread_rank() { return __kt::lane() % Size; }
  unsigned meta_group_rank() const { return tile_rank; }
  unsigned meta_group_size() const { return tile_count; }
};

template <unsigned Size, class Parent = void> using thread_block_tile = __tile<Size>;

template <unsigned Size, class Parent>
inline thread_block_tile<Size> tiled_partition(const Parent& parent) { return thread_block_tile<Size>(parent); }
inline thread_group tiled_partition(const thread_group&, unsigned size) { return thread_group(thread_group::tile_lanes(size)); }
template <class T>
inline coalesced_group labeled_partition(const coalesced_group& group, T label) {
  return coalesced_group(__match_any_sync(group.lanes, label));
}
inline coalesced_group binary_partition(const coalesced_group& group, bool side) { return labeled_partition(group, side); }
inline thread_block this_thread_block() { return {}; }
inline thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }
inline coalesced_group coalesced_threads(int line = __builtin_LINE()) { return coalesced_group(__activemask(line)); }

// For its ranks only: blocks run one after another.
struct grid_group {
  template <bool Emulated = false> static void sync() { static_assert(Emulated, "grid-wide synchronisation"); }
  static __kt::u64 num_blocks() { return __kt::u64(gridDim.x) * gridDim.y * gridDim.z; }
  static __kt::u64 block_rank() { return (__kt::u64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
  static __kt::u64 size() { return num_blocks() * thread_block().size(); }
  static __kt::u64 num_threads() { return size(); }
  static __kt::u64 thread_rank() { return block_rank() * thread_block().size() + thread_block::thread_rank(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
};
inline grid_group this_grid() { return {}; }

template <class Group> inline void sync(const Group& group) { group.sync(); }

#define __KT_COMBINER(name, formula) \
  template <class T> struct name { T operator()(T a, T b) const { return formula; } };
__KT_COMBINER(plus, a + b)
__KT_COMBINER(less, b < a ? b : a)
__KT_COMBINER(greater, a < b ? b : a)
__KT_COMBINER(bit_and, a & b)
__KT_COMBINER(bit_or, a | b)
__KT_COMBINER(bit_xor, a ^ b)

template <class T, class Combine = plus<T>>
inline T inclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  for (unsigned delta = 1; delta < group.size(); delta *= 2) {
    T earlier = group.shfl_up(value, delta);
    if (group.thread_rank() >= delta) value = combine(value, earlier);
  }
  return value;
}

template <class T, class Combine = plus<T>>
inline T exclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? earlier : T{};
}

template <class T, class Combine>
inline T reduce(const coalesced_group& group, T value, Combine combine) {
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}

template <unsigned Size, class T, class Combine>
inline T reduce(const thread_block_tile<Size>& tile, T value, Combine combine) {
  for (unsigned flip = Size / 2; flip; flip /= 2) value = combine(value, tile.shfl_xor(value, flip));
  return value;
}

// Each thread copies its share at once, so a missing wait shows as a missing barrier would.
inline void memcpy_async(const thread_group& group, void* to, const void* from, size_t bytes) {
  size_t share = (bytes + group.size() - 1) / group.size(), start = share * group.thread_rank();
  if (start < bytes) memcpy((char*)to + start, (const char*)from + start, min(share, bytes - start));
}
inline void wait(const thread_group& group) { group.sync(); }
template <unsigned Stage> inline void wait_prior(const thread_group& group) { group.sync(); }

}  // namespace cooperative_groups
