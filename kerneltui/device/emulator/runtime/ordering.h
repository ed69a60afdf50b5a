// Whether an earlier access is ordered before the running thread's. A clock ticks at each barrier,
// fence and atomic, and accesses are stamped with it. Where this cannot tell, it answers yes: any
// flag is taken to be the one that guards the data.
#pragma once
#include <string.h>
#include <sys/mman.h>

#include "state.h"

namespace __kt {

enum class Use : unsigned {
  read,
  write,
  agreed,     // A write that an unordered thread repeated, with the same value.
  contested,  // A write over an unordered thread's other value.
  coherent,   // An atomic or volatile write.
  split,      // In a word's record: its bytes have records of their own.
};

constexpr int site_bits = 19;

struct Stamp {
  unsigned time;
  unsigned site : site_bits, thread : 10, use : 3;
};

// When it began, last wrote a flag or fenced, and last called __threadfence().
struct BlockTimes {
  unsigned began, signalled, published;
};

// When all its lanes last met, and when one last wrote a flag or fenced, or read a flag.
struct WarpTimes {
  unsigned met, signalled, observed;
};

constexpr u64 most_watched_blocks = 1 << 24;

static bool watching;  // For races. Bounds are always checked.
static unsigned now, launch_began, barrier_passed, block_observed;
static BlockTimes *block_times, *this_block;
static WarpTimes warp_times[max_threads / 32];
static unsigned lanes_met[max_threads][32];

// Null if there is no room. Only the pages that are used take memory.
static void* reserve(size_t bytes) {
  void* space = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return space == MAP_FAILED ? nullptr : space;
}

static void note_launch() {
  if (launch.watch_races && !block_times)
    block_times = static_cast<BlockTimes*>(reserve(most_watched_blocks * sizeof(BlockTimes)));
  watching = launch.watch_races && block_times;
  launch_began = ++now;
}

static void note_block(u64 number) {
  watching &= number < most_watched_blocks && now < 1u << 31;
  if (!watching) return;
  this_block = block_times + number;
  *this_block = {barrier_passed = ++now, 0, 0};
}

static void note_barrier() {
  if (watching) barrier_passed = ++now;
}

static void note_meeting(int warp_number, unsigned group) {
  if (!watching) return;
  ++now;
  if (group == warps[warp_number].live) return void(warp_times[warp_number].met = now);
  unsigned known[32] = {};
  auto* lanes = lanes_met + 32 * warp_number;
  for_each_lane(group, [&](int l) {
    for (int other = 0; other < 32; ++other) known[other] = known[other] > lanes[l][other] ? known[other] : lanes[l][other];
    known[l] = now;
  });
  for_each_lane(group, [&](int l) { memcpy(lanes[l], known, sizeof known); });
}

static void note_signal() { this_block->signalled = warp_times[current / 32].signalled = ++now; }

static void note_observation() { block_observed = warp_times[current / 32].observed = ++now; }

static const BlockTimes* block_at(unsigned time) {
  const BlockTimes *low = block_times, *high = this_block;
  while (low < high) {
    const BlockTimes* middle = high - (high - low) / 2;
    if (middle->began <= time) low = middle;
    else high = middle - 1;
  }
  return low;
}

static bool is_in_this_warp(Stamp earlier) {
  return earlier.time >= this_block->began && earlier.thread / 32 == current / 32;
}

// With no search, so it may miss an order.
static inline bool is_plainly_ordered(Stamp earlier) {
  if (earlier.time < this_block->began) return earlier.time < launch_began;
  return earlier.time < barrier_passed || earlier.thread == current;
}

static bool is_ordered_otherwise(Stamp earlier) {
  if (earlier.time < this_block->began) {
    if (block_observed < this_block->began) return false;
    const BlockTimes* block = block_at(earlier.time);
    bool needs_fence = Use(earlier.use) != Use::read && Use(earlier.use) != Use::coherent;
    return earlier.time < (needs_fence ? block->published : block->signalled);
  }
  const WarpTimes &theirs = warp_times[earlier.thread / 32], &ours = warp_times[current / 32];
  if (&theirs == &ours && (earlier.time < ours.met || earlier.time < lanes_met[current][earlier.thread % 32])) return true;
  return earlier.time < theirs.signalled && earlier.time < ours.observed;
}

static inline bool is_ordered(Stamp earlier) { return is_plainly_ordered(earlier) || is_ordered_otherwise(earlier); }

}  // namespace __kt
