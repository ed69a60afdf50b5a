// Barriers, shuffles, votes and warp reductions.
#pragma once
#include "runtime_calls.h"

inline void __syncthreads() { __kt::block_barrier(false); }
inline int __syncthreads_count(int vote) { return __kt::block_barrier(vote).yes; }
inline int __syncthreads_and(int vote) { return !__kt::block_barrier(vote).no; }
inline int __syncthreads_or(int vote) { return __kt::block_barrier(vote).yes > 0; }
inline void __syncwarp(unsigned mask = ~0u) { __kt::warp_exchange(__kt::WarpOp::sync, mask, 0); }
inline void __nanosleep(unsigned) { __kt::yield(); }

// One thread runs at a time, so these matter only to the search for races.
inline void __threadfence() { __kt::fence(true); }
inline void __threadfence_block() { __kt::fence(false); }
inline void __threadfence_system() { __kt::fence(true); }

// A launch ends before the next begins.
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}

namespace __kt {

template <class T>
inline T from_lane(unsigned mask, T value, int source) {
  u64 words[(sizeof(T) + 7) / 8] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  for (u64& word : words) word = warp_exchange(WarpOp::shuffle, mask, word, source);
  __builtin_memcpy(&value, words, sizeof(T));
  return value;
}

// A lane keeps its own value if `source` is past its segment of `width` lanes.
inline int within_segment(int source, int width) { return source > (lane() | (width - 1)) ? lane() : source; }

template <class T>
inline u64 match(WarpOp op, unsigned mask, T value) {
  static_assert(sizeof(T) <= 8);
  u64 word = 0;
  __builtin_memcpy(&word, &value, sizeof(T));
  return warp_exchange(op, mask, word);
}

}  // namespace __kt

template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return __kt::from_lane(mask, value, ((__kt::lane() & -width) | (source & (width - 1))) & 31);
}
template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  int lane = __kt::lane(), source = lane - int(delta & 31);
  return __kt::from_lane(mask, value, source < (lane & -width) ? lane : source);
}
template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  return __kt::from_lane(mask, value, __kt::within_segment(__kt::lane() + (delta & 31), width) & 31);
}
template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  return __kt::from_lane(mask, value, __kt::within_segment(__kt::lane() ^ (flip & 31), width));
}

inline unsigned __activemask(int line = __builtin_LINE()) { return __kt::active_lanes(line); }
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return __kt::warp_exchange(__kt::WarpOp::ballot, mask, vote != 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline int __uni_sync(unsigned mask, int vote) { return __kt::match(__kt::WarpOp::match_all, mask, !vote); }

template <class T>
inline unsigned __match_any_sync(unsigned mask, T value) {
  return __kt::match(__kt::WarpOp::match_any, mask, value);
}
template <class T>
inline unsigned __match_all_sync(unsigned mask, T value, int* all_equal) {
  *all_equal = __kt::match(__kt::WarpOp::match_all, mask, value);
  return *all_equal ? mask : 0;
}

#define __KT_REDUCE(name, op, T) \
  inline T __reduce_##name##_sync(unsigned mask, T value) { return __kt::warp_exchange(__kt::WarpOp::op, mask, value); }
__KT_REDUCE(add, add, int)
__KT_REDUCE(min, min, int)
__KT_REDUCE(max, max, int)
__KT_REDUCE(add, add, unsigned)
__KT_REDUCE(min, min, unsigned)
__KT_REDUCE(max, max, unsigned)
__KT_REDUCE(and, all_bits, unsigned)
__KT_REDUCE(or, any_bits, unsigned)
__KT_REDUCE(xor, odd_bits, unsigned)
