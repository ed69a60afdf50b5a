// The launch in progress. Each module links its own copy.
#pragma once
#include <stdarg.h>
#include <stdio.h>

#include "../include/runtime_calls.h"
#include "context.h"

namespace __kt {

struct Index {
  unsigned x, y, z;
};

// Candidates declare these const: a thread finds its own values in place whenever it runs.
extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
}

constexpr int max_threads = 1024;

// Each tensor lies alone in a slot of 4 GiB, 1 GiB from its start.
constexpr int slot_bits = 32, max_tensors = 1 << 14;
constexpr long slot_lead = 1 << 30;

struct Launch {
  const Kernel* kernel;
  const unsigned char* const* arguments;
  Index grid, block;
  unsigned shared_bytes;
  unsigned reverse;
  size_t tensors;  // Where the first slot begins. With 0, no access is checked.
  const u64* tensor_bytes;
  unsigned tensor_count, watch_races;
};

struct Thread {
  Context* fiber;  // Null until the thread has to wait, and again once it runs.
  Index index;
  // What it brought to the warp operation that it waits in. `value` then takes the result.
  WarpOp op;
  unsigned mask;
  int operand;
  u64 value;
};

// Each field is a set of lanes.
struct Warp {
  unsigned live, ready, exchanging, converging;
};

static Launch launch;
static Thread threads[max_threads];
static Warp warps[max_threads / 32];
static int thread_count, warp_count, live_count;
static int current;  // The running thread's rank in its block.
static Context host;
static Context* running;
static char failure[400];

static int lowest(unsigned lanes) { return __builtin_ctz(lanes); }

static Index unflatten(u64 rank, Index size) {
  return {unsigned(rank % size.x), unsigned(rank / size.x % size.y), unsigned(rank / size.x / size.y)};
}

static u64 block_count() { return u64(gridDim.x) * gridDim.y * gridDim.z; }

// Of the block that runs after `earlier` others.
static Index block_index(u64 earlier) { return unflatten(launch.reverse ? block_count() - 1 - earlier : earlier, gridDim); }

template <class Visit>
static void for_each_lane(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(lowest(lanes));
}

[[noreturn]] static void return_to_host() {
  running->switch_to(host);
  __builtin_unreachable();
}

[[noreturn, gnu::format(printf, 1, 2)]] static void fail_launch(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(failure, sizeof failure, format, values);
  va_end(values);
  return_to_host();
}

void fault(const char* what, int line) {
  char place[32] = "";
  if (line) snprintf(place, sizeof place, "line %d: ", line);
  fail_launch("%s%s, in thread (%u, %u, %u) of block (%u, %u, %u)", place, what, threadIdx.x,
              threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
}

int lane() { return current % 32; }
unsigned dynamic_shared_bytes() { return launch.shared_bytes; }

}  // namespace __kt
