// Who runs next. Blocks run one at a time. In a block, one warp runs until all its lanes are stuck,
// which takes it as far ahead of the others as a GPU ever could; its lanes take turns.
#pragma once
#include "async_copies.h"
#include "fibers.h"
#include "rendezvous.h"

namespace __kt {

constexpr int yields_per_turn = 4096;  // A warp that polls memory then makes way for the next.

static u64 blocks_started;
static int yields;

static int first_lane(unsigned lanes) { return launch.reverse ? 31 - __builtin_clz(lanes) : lowest(lanes); }

static int warp_after(int w) { return (w + (launch.reverse ? warp_count - 1 : 1)) % warp_count; }

static int first_ready_from(int w) {
  yields = 0;
  for (int tried = 0; tried < warp_count; ++tried, w = warp_after(w)) {
    if (warps[w].converging) release_converged(w);
    if (warps[w].ready) return 32 * w + first_lane(warps[w].ready);
  }
  report_deadlock();
}

static int first_thread() { return first_ready_from(launch.reverse ? warp_count - 1 : 0); }

static int start_next_block() {
  if (blocks_started == block_count()) {
    check_margins();
    return_to_host();
  }
  blockIdx = block_index(blocks_started);
  note_block(blocks_started++);
  for (int w = 0; w < warp_count; ++w) {
    int lanes = thread_count - 32 * w;
    unsigned all = lanes < 32 ? (1u << lanes) - 1 : ~0u;
    warps[w] = {all, all, 0, 0};
  }
  live_count = thread_count;
  poison_shared();
  return first_thread();
}

static int after_last_lane(int w) {
  if (!live_count) return start_next_block();
  if (try_release_barrier()) return first_thread();
  if (!warps[w].ready && warps[w].converging) release_converged(w);
  if (warps[w].ready && yields < yields_per_turn) return 32 * w + first_lane(warps[w].ready);
  return first_ready_from(warp_after(w));
}

static inline void choose_next() {
  unsigned w = unsigned(current) / 32, l = unsigned(current) % 32;
  unsigned later = warps[w].ready & (launch.reverse ? (1u << l) - 1 : ~1u << l);
  current = later ? 32 * w + first_lane(later) : after_last_lane(w);
  threadIdx = threads[current].index;
}

static Context* claim_waiting_fiber() {
  Context* fiber = threads[current].fiber;
  threads[current].fiber = nullptr;
  return fiber;
}

static inline void retire_thread() {
  settle_store();
  finish_all_copies();
  unsigned w = unsigned(current) / 32;
  warps[w].ready &= warps[w].live &= ~(1u << current % 32);
  --live_count;
  for_each_lane(warps[w].exchanging, [&](int l) { try_exchange(w, l); });
}

// A fiber runs thread after thread until one waits, so a kernel with no barrier never switches.
static void run_threads() {
  for (;;) {
    launch.kernel->run_thread(launch.arguments);
    retire_thread();
    choose_next();
    if (Context* waiting = claim_waiting_fiber()) {
      idle_fibers[idle_count++] = running;
      switch_to(waiting);
    }
  }
}

static void run_grid() {
  current = start_next_block();
  threadIdx = threads[current].index;
  run_threads();
}

// Returns once the calling thread is ready and its turn has come.
static inline void suspend() {
  settle_store();
  threads[current].fiber = running;
  choose_next();
  Context* next = claim_waiting_fiber();
  if (next != running) switch_to(next ? next : take_fiber(run_threads));
}

static unsigned leave_ready_lanes() {
  warps[current / 32].ready &= ~(1u << lane());
  return 1u << lane();
}

Votes block_barrier(bool vote) {
  ++(vote ? barrier_votes.yes : barrier_votes.no);
  leave_ready_lanes();
  suspend();
  return barrier_result;
}

u64 warp_exchange(WarpOp op, unsigned mask, u64 value, int source) {
  if (!(mask >> lane() & 1)) fault("the mask of a shuffle, vote or __syncwarp leaves out the calling lane", 0);
  settle_store();
  Thread& self = threads[current];
  self.op = op, self.mask = mask, self.value = value, self.operand = source;
  warps[current / 32].exchanging |= leave_ready_lanes();
  try_exchange(current / 32, lane());
  suspend();
  return self.value;
}

unsigned active_lanes(int line) {
  Thread& self = threads[current];
  self.operand = line;
  warps[current / 32].converging |= leave_ready_lanes();
  suspend();
  return self.value;
}

void yield() {
  ++yields;
  suspend();
}

// An atomic that changes nothing may be a poll. Most are not, so few of them pay for a switch.
void after_idle_atomic() {
  static unsigned count;
  if (++count % 64 == 0) yield();
}

}  // namespace __kt
