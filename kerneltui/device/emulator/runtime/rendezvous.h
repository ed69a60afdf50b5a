// When threads that wait for one another may go on, and what each of them receives.
#pragma once
#include "ordering.h"
#include "shared_memory.h"

namespace __kt {

static Votes barrier_votes, barrier_result;

// Exited threads count as arrived, here and in a warp.
static bool try_release_barrier() {
  int arrived = barrier_votes.yes + barrier_votes.no;
  if (!arrived || arrived != live_count) return false;
  barrier_result = barrier_votes;
  barrier_votes = {};
  note_barrier();
  for (int w = 0; w < warp_count; ++w) warps[w].ready = warps[w].live;
  return true;
}

static u64 fold(WarpOp op, long long a, long long b) {
  switch (op) {
    case WarpOp::add: return a + b;
    case WarpOp::min: return a < b ? a : b;
    case WarpOp::max: return a > b ? a : b;
    case WarpOp::all_bits: return a & b;
    case WarpOp::odd_bits: return a ^ b;
    default: return a | b;
  }
}

static void deliver(WarpOp op, Thread* lanes, unsigned group) {
  u64 given[32];
  for_each_lane(group, [&](int l) { given[l] = lanes[l].value; });
  auto lanes_with = [&](u64 value) {
    unsigned found = 0;
    for_each_lane(group, [&](int l) { found |= unsigned(given[l] == value) << l; });
    return found;
  };
  if (op == WarpOp::shuffle) {
    u64 undefined = poison() * 0x0101010101010101ull;
    return for_each_lane(group, [&](int l) {
      lanes[l].value = group >> lanes[l].operand & 1 ? given[lanes[l].operand] : undefined;
    });
  }
  if (op == WarpOp::match_any)
    return for_each_lane(group, [&](int l) { lanes[l].value = lanes_with(given[l]); });
  u64 result = given[lowest(group)];
  if (op == WarpOp::ballot) result = lanes_with(1);
  else if (op == WarpOp::match_all) result = lanes_with(result) == group;
  else for_each_lane(group & (group - 1), [&](int l) { result = fold(op, result, given[l]); });
  for_each_lane(group, [&](int l) { lanes[l].value = result; });
}

// Completes the warp operation that `waiter` is in, if all the lanes that it names are in it too.
static void try_exchange(int warp_number, int waiter) {
  Warp& warp = warps[warp_number];
  Thread* lanes = threads + 32 * warp_number;
  unsigned group = lanes[waiter].mask & warp.live;
  if (group & ~warp.exchanging) return;
  bool agreed = true;
  for_each_lane(group, [&](int l) {
    agreed &= lanes[l].op == lanes[waiter].op && (lanes[l].mask & warp.live) == group;
  });
  if (!agreed) return;
  if (lanes[waiter].op != WarpOp::sync) deliver(lanes[waiter].op, lanes, group);
  note_meeting(warp_number, group);
  warp.exchanging &= ~group;
  warp.ready |= group;
}

// Only the earliest line goes on: its lanes may yet join those that wait after their branch.
static void release_converged(int warp_number) {
  Warp& warp = warps[warp_number];
  Thread* lanes = threads + 32 * warp_number;
  int line = __INT_MAX__;
  for_each_lane(warp.converging, [&](int l) { line = lanes[l].operand < line ? lanes[l].operand : line; });
  unsigned group = 0;
  for_each_lane(warp.converging, [&](int l) { group |= unsigned(lanes[l].operand == line) << l; });
  for_each_lane(group, [&](int l) { lanes[l].value = group; });
  warp.converging &= ~group;
  warp.ready |= group;
}

// A barrier alone cannot deadlock, so some lane is stuck in a warp operation.
[[noreturn]] static void report_deadlock() {
  int w = 0;
  while (!warps[w].exchanging) ++w;
  Thread& stuck = threads[32 * w + lowest(warps[w].exchanging)];
  unsigned at_barrier = stuck.mask & warps[w].live & ~warps[w].exchanging;
  char what[200];
  if (at_barrier)
    snprintf(what, sizeof what, "deadlock: a shuffle, vote or __syncwarp with mask 0x%08x waits for "
             "lanes 0x%08x, which wait at __syncthreads", stuck.mask, at_barrier);
  else
    snprintf(what, sizeof what, "deadlock: a shuffle, vote or __syncwarp with mask 0x%08x waits for "
             "lanes that are in one of another kind or mask", stuck.mask);
  threadIdx = stuck.index;
  fault(what, 0);
}

}  // namespace __kt
